"""One run with a state."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._errors import InputError
from ..device_tensor import Resident
from ..feeds import FixedShape
from ..names import shape_text
from ..plan import Growing, Sizes
from ..run import Run
from ..variants import Match, VariantTable
from .holding import Holding, Tie
from .state import State
from .store import Contents, Store, with_rows


class Step:
    """Says where a run reads and writes the state's tensors. The state's lock must be held.

    At first the variant is chosen as if they were fed. The pairs that it extends in place are then
    tied: it is bound with their rows held and none fed, and so are later runs while it serves them.
    Any other pair is read from one block and written to another.
    """

    def __init__(self, state: State) -> None:
        state._check_open()
        self._state = state
        self._written: dict[str, Contents] = {}  # by input, for the pairs that aren't tied
        self._next: dict[str, Contents] = {}
        self._rows: list[int] = []  # of the tied outputs

    def completed(self, feed: Mapping[str, Any]) -> Mapping[str, Any]:
        """With what the state holds, unless the feed has that input itself."""
        if not isinstance(feed, Mapping):
            return feed
        if (tie := self._state._holding.tie) and not tie.inputs.keys().isdisjoint(feed):
            self.untie()
        holding = self._state._holding
        loose = {name: held.tensor for name, held in holding.loose.items()}
        return {**(holding.tie.inputs if holding.tie else {}), **loose, **feed}

    def resume(self, variants: VariantTable, feeds: Mapping[str, Any], run: Run) -> Match | None:
        """The variant for a run in which the tied pairs stay so."""
        holding, capacity = self._state._holding, self._state.capacity
        if not holding.tie:
            return None
        return variants.acquire_extending(holding.tie.growing, holding.rows, capacity, feeds, run)

    def untie(self) -> None:
        self._state._holding = self._state._holding.untied()

    def tie(self, sizes: Sizes, feeds: dict[str, Any]) -> Sizes:
        """Ties all that the variant can extend, if the state has it. Gives the sizes to run at."""
        state, plan = self._state, sizes.plan
        if (rows := self._rows_in_place(plan.growing, feeds)) is None:
            return sizes
        for name, _, axis in plan.growing:
            self._lay_out(name, with_rows(feeds[name].shape, axis, state.capacity))
        tie = Tie(plan.growing, state._stores, state._holding.loose)
        loose = {
            name: held for name, held in state._holding.loose.items() if name not in tie.inputs
        }
        state._holding = Holding(loose, tie, rows)
        feeds |= tie.inputs
        bound = plan.bind(
            (feeds[spec.name].shape for spec in plan.variant.inputs), rows, state.capacity
        )
        if isinstance(bound, str):
            raise InputError(bound)
        return bound

    def place(
        self, sizes: Sizes, feeds: dict[str, Any], out: Collection[str]
    ) -> dict[str, Resident]:
        """Where the outputs that the state keeps go, by their names."""
        state, tie = self._state, self._state._holding.tie
        shapes, numbers = sizes.output_shapes, sizes.plan.output_numbers
        self._rows = (
            [shapes[numbers[output]][axis] for _, output, axis in tie.growing] if tie else []
        )
        places = dict(tie.outputs) if tie else {}
        if tie and (most := max(self._rows)) > state.capacity:
            raise self._too_long(tie.growing[self._rows.index(most)][1], most)
        for name in list(state._holding.loose):
            store = state._stores[name]
            self._check_fits(store, shape := shapes[numbers[store.pair.output]])
            self._written[name] = self._replace(store, shape, feeds)
            places[store.pair.output] = self._written[name].tensor
        for name in out:
            if name in places:
                raise InputError(f"output {name!r} goes to the state, so it can't be in out too")
        return places

    def finish(self, sizes: Sizes, outputs: list[Any], wanted: Sequence[str] | None) -> None:
        """Copies those of the state's outputs that were asked for, and moves the state on."""
        state, tie = self._state, self._state._holding.tie
        specs, stores = sizes.plan.variant.outputs, state._stores_by_output
        if copied := {name for name in wanted or stores if name in stores}:
            written = self._written | self._extended()
            for number in (n for n, spec in enumerate(specs) if spec.name in copied):
                store = stores[specs[number].name]
                outputs[number] = store.read(written[store.pair.input])
        loose = {**state._holding.loose, **self._next}
        if tie and len(set(self._rows)) == 1:
            state._holding = Holding(loose, tie, self._rows[0])
        else:
            state._holding = Holding(loose | self._extended())

    def _extended(self) -> dict[str, Contents]:
        if not (tie := self._state._holding.tie):
            return {}
        return {name: tie.contents(name, n) for name, n in zip(tie.inputs, self._rows, strict=True)}

    def _rows_in_place(self, growing: Growing, feeds: Mapping[str, Any]) -> int | None:
        rows = set()
        for name, output, axis in growing:
            store = self._state._stores.get(name)
            if not store or type(feeds[name]) is not Resident:
                return None
            if (store.pair.output, store.pair.axis) != (output, axis):
                return None
            rows.add(feeds[name].shape[axis])
        return rows.pop() if len(rows) == 1 else None

    def _check_fits(self, store: Store, shape: FixedShape) -> None:
        pair = store.pair
        if len(shape) != len(pair.start):
            raise InputError(
                f"output {pair.output!r} has the shape {shape_text(shape)}, "
                f"which input {pair.input!r} can't take"
            )
        if pair.axis is not None and shape[pair.axis] > self._state.capacity:
            raise self._too_long(pair.output, shape[pair.axis])

    def _too_long(self, output: str, rows: int) -> InputError:
        return InputError(
            f"output {output!r} would have {rows} rows, but the state's capacity is "
            f"{self._state.capacity}; truncate it, or make a state with a larger capacity"
        )

    def _replace(self, store: Store, shape: FixedShape, feeds: dict[str, Any]) -> Contents:
        name = store.pair.input
        held, past = self._state._holding.loose[name], feeds[name]
        if type(past) is Resident:
            held = self._lay_out(name, past.shape)
            feeds[name] = held.tensor
        if 0 not in shape or not past.nbytes:
            self._next[name] = store.place(shape, shape, held)
            return self._next[name]
        # Exporters leave an encoder's cache empty in the runs that don't compute it.
        if isinstance(past, np.ndarray):
            self._next[name] = store.write(past, past.shape, held)
        return Contents(store.tensor(held.tensor.address, shape), shape)

    def _lay_out(self, name: str, room: FixedShape) -> Contents:
        """Like tying, this changes nothing that a user can see, so it needn't wait for the end."""
        state, store = self._state, self._state._stores[name]
        if (held := state._holding.loose[name]).room != room:
            held = store.laid_out(held, room)
            state._holding = replace(state._holding, loose={**state._holding.loose, name: held})
            store.keep_only(held)
        return held
