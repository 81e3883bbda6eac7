"""If, and the loops whose trip count is known at compile time, which are unrolled."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import count

from .. import limits, structure
from ..branching import branch
from ..dtypes import BOOL, INT64
from ..faults import Mismatch, NotConstant, Unsupported
from ..graph import Graph
from ..registry import Call, imports
from ..sizing import NeedsGuard, active_solver, decide, require
from ..tensor import Tensor, constant, full, normalize_axes, replaced


@imports("If")
def if_(call: Call, condition: Tensor) -> list[Tensor]:
    graphs, condition = (call["then_branch"], call["else_branch"]), condition.scalar()
    require(
        all(len(graph.outputs) == len(call.outputs) for graph in graphs),
        f"a branch doesn't have its {len(call.outputs)} outputs",
    )
    if condition.array is not None:
        return call.run(graphs[0 if condition.number() else 1], [])
    if condition.entries is not None:
        return _if_on_sizes(call, condition, graphs)
    with active_solver().in_branch(is_chosen_by_data=True):
        return branch(condition, *(partial(call.run, graph, []) for graph in graphs))


def _if_on_sizes(call: Call, condition: Tensor, graphs: Sequence[Graph]) -> list[Tensor]:
    """A branch's guards would hold for the other too, so with any the variant takes one side."""
    solver, (flag,) = active_solver(), condition.sizes()
    if not (solver.is_known(flag > 0) or solver.is_known(flag < 1)):
        with suppress(NeedsGuard, NotConstant, Mismatch), solver.in_branch(is_chosen_by_data=False):
            return branch(condition, *(partial(call.run, graph, []) for graph in graphs))
    return call.run(graphs[0 if decide(flag > 0) else 1], [])


@imports("Loop")
def loop(call: Call, trips: Tensor | None, going: Tensor | None, *state: Tensor) -> list[Tensor]:
    body, carried = call["body"], len(state)
    require(len(body.outputs) > carried, "its body has too few outputs")
    require(None not in state, "an initial value is missing")
    limit, size = trips.number() if trips else None, _node_count(body)
    is_going, history = going.number() if going else True, []
    for step in count():
        if not is_going or (limit is not None and step >= limit):
            break
        limits.check_unrolling((step + 1) * size)
        again, *results = call.run(body, [constant(step, INT64), constant(True, BOOL), *state])
        if going and again.listed is None:
            raise Unsupported("a trip count that depends on the data")
        is_going, state = again.number() if going else True, tuple(results[:carried])
        history.append(results[carried:])
    if not history and len(body.outputs) > carried + 1:
        samples = call.run(body, [constant(0, INT64), constant(True, BOOL), *state])[carried + 1 :]
        return [*state, *(full((0, *sample.shape), 0, sample.dtype) for sample in samples)]
    return [*state, *(structure.stack(steps, 0) for steps in zip(*history, strict=True))]


@imports("Scan")
def scan(call: Call, *operands: Tensor) -> list[Tensor]:
    if call.version < 9:
        raise Unsupported("the batched form of opset 8")
    body, carried = call["body"], len(operands) - call["num_scan_inputs"]
    require(0 <= carried < len(operands), "its num_scan_inputs is out of range")
    require(len(body.outputs) >= carried, "its body has too few outputs")
    state, scanned = list(operands[:carried]), operands[carried:]
    sources = [
        (x, x.axis(axis), back)
        for x, (axis, back) in zip(scanned, _ways(call, "input", len(scanned)), strict=True)
    ]
    length, *others = {int(x.shape[axis]) for x, axis, _ in sources}
    require(not others, "its inputs differ in length")
    limits.check_unrolling(length * _node_count(body))
    history = []
    for step in range(length):
        items = [x.select(axis, length - 1 - step if back else step) for x, axis, back in sources]
        results = call.run(body, state + items)
        state = results[:carried]
        history.append(results[carried:])
    if not history:
        items = [full(replaced(x.shape, axis), 0, x.dtype) for x, axis, _ in sources]
        history.append(call.run(body, state + items)[carried:])
    ways = _ways(call, "output", len(history[0]))
    for steps, (axis, back) in zip(zip(*history, strict=True), ways, strict=True):
        (axis,) = normalize_axes([axis], steps[0].rank + 1)
        state.append(
            structure.stack(steps[::-1] if back else steps, axis).slice({axis: range(length)})
        )
    return state


def _ways(call: Call, role: str, number: int) -> list[tuple[int, int]]:
    """The axis and the direction of each scanned input or output."""
    axes, directions = (
        call[f"scan_{role}_{name}"] or [0] * number for name in ("axes", "directions")
    )
    require(len(axes) == len(directions) == number, f"it needs {number} {role} axes and directions")
    return list(zip(axes, directions, strict=True))


def _node_count(body: Graph) -> int:
    return 1 + sum(1 for _ in body.walk())
