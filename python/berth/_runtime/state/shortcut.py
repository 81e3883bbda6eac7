"""Steps that differ from the last only in what is fed and in the state's length.

A decoder's state has scores of tensors. Each step pushes their objects out of the CPU's caches, so
merely looking at them all again would take a tenth of a small model's step.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..._errors import InputError
from ..arrays import address_of
from ..feeds import Feeds
from ..plan import Sizes
from ..run import Run
from ..variants import Lease
from .holding import Holding


class Shortcut:
    """Has the shapes and addresses of a tie's tensors ready, in the order of a variant's."""

    def __init__(self, lease: Lease, holding: Holding, feeds: Feeds) -> None:
        assert holding.tie
        self.lease, self._tie = lease, holding.tie
        variant, inputs, outputs = lease.loaded.variant, self._tie.inputs, self._tie.outputs
        self._fed = {s.name: n for n, s in enumerate(variant.inputs) if s.name not in inputs}
        self._made = [n for n, spec in enumerate(variant.outputs) if spec.name not in outputs]
        self._feeds, self._growth = feeds.only(self._fed), variant.growths[0]
        tied = [inputs.get(spec.name) for spec in variant.inputs]
        self._shapes = [tensor.shape if tensor else () for tensor in tied]
        self._inputs = [tensor.address if tensor else 0 for tensor in tied]
        self._outputs = [t.address if (t := outputs.get(s.name)) else 0 for s in variant.outputs]

    @classmethod
    def after(cls, lease: Lease, holding: Holding, feeds: Feeds) -> Self | None:
        """For the steps after one that left `holding`, if all pairs are tied and grow alike."""
        loaded, outputs = lease.loaded, lease.loaded.variant.outputs
        if not loaded.takes_addresses or not holding.tie or holding.loose:
            return None
        lengths = {outputs[each.output].shape[each.axis] for each in loaded.variant.growths}
        is_plain = len(lengths) == 1 and len(loaded.plan.output_numbers) == len(outputs)
        return cls(lease, holding, feeds) if is_plain else None

    def is_for(self, lease: Lease, holding: Holding) -> bool:
        return lease is self.lease and holding.tie is self._tie

    def read(
        self, holding: Holding, wanted: Sequence[int] | None, feed: Mapping[str, Any]
    ) -> dict[str, np.ndarray] | None:
        """The feed's arrays, unless the run asks for more than another such step."""
        if holding.tie is not self._tie or not wanted or not set(wanted).issubset(self._made):
            return None
        if type(feed) is not dict or feed.keys() != self._fed.keys():
            return None
        return self._feeds.read(feed)[0]

    def run(
        self, holding: Holding, capacity: int, arrays: Mapping[str, np.ndarray], run: Run
    ) -> tuple[list[Any], Holding] | None:
        """None leaves it to a whole `Step` to find another variant, or to say what is wrong."""
        loaded, outputs = self.lease.loaded, list[Any]([None] * len(self._outputs))
        for name, number in self._fed.items():
            self._shapes[number] = arrays[name].shape
            self._inputs[number] = address_of(arrays[name])
        try:
            sizes = loaded.plan.bind(self._shapes, holding.rows, capacity)
        except InputError:
            return None
        if not isinstance(sizes, Sizes):
            return None
        if (rows := sizes.output_shapes[self._growth.output][self._growth.axis]) > capacity:
            return None
        for number in self._made:
            outputs[number] = loaded.new_output(sizes, number)
            self._outputs[number] = address_of(outputs[number])
        loaded.run_at(sizes, self._inputs, self._outputs, run)
        return outputs, Holding(holding.loose, holding.tie, rows)
