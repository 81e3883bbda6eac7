"""One run with a state."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ..._errors import InputError
from ..device_tensor import Resident
from ..names import shape_text
from ..plan import Sizes
from .state import State
from .store import Contents, Shape, Store, with_rows


class Step:
    """Says where a run reads and writes the state's tensors. The state's lock must be held.

    The variant is chosen as if they were fed. If it extends them in place, it is bound again, with
    their rows held and none fed. Any other pair is read from one block and written to another.
    """

    def __init__(self, state: State, wanted: Sequence[int] | None) -> None:
        self._state, self._wanted = state, wanted
        self._written: dict[str, tuple[Store, Contents]] = {}  # by output
        self._next: dict[str, Contents] = {}  # by input

    def completed(self, feed: Mapping[str, Any]) -> Mapping[str, Any]:
        """With what the state holds, unless the feed has that input itself."""
        self._state._check_open()
        if not isinstance(feed, Mapping):
            return feed
        return {name: held.tensor for name, held in self._state._contents.items()} | dict(feed)

    def begin(
        self, sizes: Sizes, feeds: dict[str, Any], out: Collection[str]
    ) -> tuple[Sizes, dict[str, Any], dict[str, Resident]]:
        """The sizes and feeds to run with, and the places of the outputs that the state keeps."""
        self._variant, self._feeds = sizes.plan.variant, feeds
        state, variant, rows = self._state, self._variant, self._rows_in_place()
        in_place = () if rows is None else {variant.inputs[g.input].name for g in variant.growths}
        for name, store in state._stores.items():
            output = store.pair.output
            if output in out:
                raise InputError(f"output {output!r} goes to the state, so it can't be in out too")
            self._check_fits(store, shape := sizes.output_shapes[sizes.plan.output_numbers[output]])
            place = self._extend if name in in_place else self._replace
            self._written[output] = store, place(store, shape)
        kept = {output: contents.tensor for output, (_, contents) in self._written.items()}
        if rows is None:
            return sizes, feeds, kept
        bound = sizes.plan.bind(
            (feeds[spec.name].shape for spec in variant.inputs), rows, state.capacity
        )
        if isinstance(bound, str):
            raise InputError(bound)
        return bound, feeds, kept

    def finish(self, outputs: list[Any]) -> list[Any]:
        """Copies those of the state's outputs that were asked for, and moves the state on."""
        for number in self._wanted or range(len(outputs)):
            if written := self._written.get(self._variant.outputs[number].name):
                outputs[number] = written[0].read(written[1])
        self._state._contents = self._state._contents | self._next
        return outputs

    def _rows_in_place(self) -> int | None:
        """How many rows are held, if the state has all that the variant can extend."""
        variant, rows = self._variant, set()
        for growth in variant.growths:
            name = variant.inputs[growth.input].name
            store, past = self._state._stores.get(name), self._feeds[name]
            if not store or type(past) is not Resident:
                return None
            if (store.pair.output, store.pair.axis) != (
                variant.outputs[growth.output].name,
                growth.axis,
            ):
                return None
            rows.add(past.shape[growth.axis])
        return rows.pop() if len(rows) == 1 else None

    def _check_fits(self, store: Store, shape: Shape) -> None:
        pair, capacity = store.pair, self._state.capacity
        if len(shape) != len(pair.start):
            raise InputError(
                f"output {pair.output!r} has the shape {shape_text(shape)}, "
                f"which input {pair.input!r} can't take"
            )
        if pair.axis is not None and shape[pair.axis] > capacity:
            raise InputError(
                f"output {pair.output!r} would have {shape[pair.axis]} rows, but the state's "
                f"capacity is {capacity}; truncate it, or make a state with a larger capacity"
            )

    def _extend(self, store: Store, shape: Shape) -> Contents:
        name, axis = store.pair.input, store.pair.axis
        assert axis is not None
        held = self._lay_out(store, room := with_rows(shape, axis, self._state.capacity))
        self._feeds[name] = store.tensor(held.tensor.address, with_rows(shape, axis, 0))
        self._next[name] = Contents(store.tensor(held.tensor.address, shape), room)
        return self._next[name]

    def _replace(self, store: Store, shape: Shape) -> Contents:
        name = store.pair.input
        held, past = self._state._contents[name], self._feeds[name]
        if type(past) is Resident:
            held = self._lay_out(store, past.shape)
            self._feeds[name] = held.tensor
        if 0 not in shape or not past.nbytes:
            self._next[name] = store.place(shape, shape, held)
            return self._next[name]
        # Exporters leave an encoder's cache empty in the runs that don't compute it.
        if isinstance(past, np.ndarray):
            self._next[name] = store.write(past, past.shape, held)
        return Contents(store.tensor(held.tensor.address, shape), shape)

    def _lay_out(self, store: Store, room: Shape) -> Contents:
        """This changes nothing that a user can see, so it needn't wait for the run's end."""
        state, name = self._state, store.pair.input
        if (held := state._contents[name]).room != room:
            state._contents[name] = held = store.laid_out(held, room)
            store.keep_only(held)
        return held
