"""If, Loop and Scan."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ..._sizes import Size, equals, is_late, maximum
from .. import limits, structure
from ..branching import OwnDims, branch
from ..dtypes import BOOL, INT64
from ..faults import Mismatch, NotConstant, Unsupported
from ..graph import Graph
from ..looping import ENDLESS, Trip, iterate
from ..registry import Call, imports
from ..sizing import NeedsGuard, active_solver, decide, require, require_all
from ..tensor import Tensor, constant, from_sizes, full, normalize_axes, replaced


@imports("If")
def if_(call: Call, condition: Tensor) -> list[Tensor]:
    graphs, condition = (call["then_branch"], call["else_branch"]), condition.scalar()
    require(
        all(len(graph.outputs) == len(call.outputs) for graph in graphs),
        f"a branch doesn't have its {len(call.outputs)} outputs",
    )
    if condition.array is not None:
        return call.run(graphs[0 if condition.number() else 1], [])
    if condition.entries is not None and not is_late(*condition.sizes()):
        return _if_on_sizes(call, condition, graphs)
    solver = active_solver()
    if solver.dims.has_stages and (results := _without_guards(call, condition, graphs)):
        return results
    with solver.in_branch(is_chosen_by_data=True):
        return branch(condition, *(partial(_run_branch, call, graph) for graph in graphs))


def _without_guards(call: Call, condition: Tensor, graphs: Sequence[Graph]) -> list[Tensor]:
    """A branch's guards would hold for the other too. Gives nothing if either needs one."""
    solver = active_solver()
    saved = solver.saved()
    with suppress(NeedsGuard, NotConstant, Mismatch), solver.in_branch(is_chosen_by_data=False):
        return branch(condition, *(partial(call.run, graph, []) for graph in graphs))
    solver.restore(saved)
    return []


def _run_branch(call: Call, graph: Graph) -> list[Tensor]:
    dims = OwnDims()
    return dims.outward(call.run(graph, [], dims.inward))


def _if_on_sizes(call: Call, condition: Tensor, graphs: Sequence[Graph]) -> list[Tensor]:
    """If a branch needs a guard, the variant takes one side."""
    solver, (flag,) = active_solver(), condition.sizes()
    is_decided = solver.is_known(flag > 0) or solver.is_known(flag < 1)
    if not is_decided and (results := _without_guards(call, condition, graphs)):
        return results
    return call.run(graphs[0 if decide(flag > 0) else 1], [])


@imports("Loop")
def loop(
    call: Call, limit: Tensor | None = None, starts: Tensor | None = None, *state: Tensor
) -> list[Tensor]:
    body, count = call["body"], len(state)
    require(len(body.outputs) > count, "its body has too few outputs")
    require(None not in state, "an initial value is missing")
    if not limit and not starts:
        starts = constant(True, BOOL)  # by the specification it could never end
    trips = maximum(limit.scalar().sizes()[0], 0) if limit else ENDLESS
    if isinstance(trips, int) and trips > limits.MAX_ELEMENTS:
        trips = ENDLESS  # as exporters write a while loop

    def trip(counter: Size, carried: Sequence[Tensor]) -> Trip:
        number = from_sizes([counter], INT64).scalar()
        again, *results = call.run(body, [number, constant(True, BOOL), *carried])
        require(again.dtype == BOOL, "its body's condition is not a bool")
        return Trip(results[:count], results[count:], again.scalar() if starts else None)

    starts = starts and starts.scalar()
    return iterate(trips, state, trip, starts=starts, body_nodes=_node_count(body))


@imports("Scan")
def scan(call: Call, *operands: Tensor) -> list[Tensor]:
    if call.version < 9:
        return _batched_scan(call, *operands)
    count = _carried_count(call, operands)
    ways = _ways(call, "input", len(operands) - count)
    sources = [
        (x, x.axis(axis), back) for x, (axis, back) in zip(operands[count:], ways, strict=True)
    ]
    results = _scan(call, operands[:count], sources)
    stacks = results[count:]
    for number, (axis, back) in enumerate(_ways(call, "output", len(stacks))):
        (axis,) = normalize_axes([axis], stacks[number].rank)
        stacks[number] = structure.flip(stacks[number], [0] * bool(back)).move_axis(0, axis)
    return results[:count] + stacks


def _batched_scan(call: Call, lengths: Tensor | None, *operands: Tensor) -> list[Tensor]:
    """Opset 8 has a batch axis first, and scans the second."""
    if lengths:
        raise Unsupported("the sequence_lens of opset 8")
    count, batch = _carried_count(call, operands), operands[0].shape[:1]
    require_all((x.rank and equals(x.shape[0], batch[0]) for x in operands), "its batches differ")
    directions = call["directions"] or [0] * (len(operands) - count)
    require(len(directions) == len(operands) - count, "it needs a direction for each input")

    def one(number: Size, _: Sequence[Tensor]) -> Trip:
        own = [x.select(0, number) for x in operands]
        sources = [(x, x.axis(0), back) for x, back in zip(own[count:], directions, strict=True)]
        return Trip([], _scan(call, own[:count], sources))

    return iterate(batch[0], [], one)


def _carried_count(call: Call, operands: Sequence[Tensor]) -> int:
    count = len(operands) - call["num_scan_inputs"]
    require(0 <= count < len(operands), "its num_scan_inputs is out of range")
    require(len(call["body"].outputs) >= count, "its body has too few outputs")
    return count


def _scan(
    call: Call, state: Sequence[Tensor], sources: Sequence[tuple[Tensor, int, int]]
) -> list[Tensor]:
    """Each source is a tensor, the axis to scan, and whether to start at its end."""
    length, *others = (x.shape[axis] for x, axis, _ in sources)
    require_all((equals(length, other) for other in others), "its inputs differ in length")

    def item(x: Tensor, axis: int, position: Size) -> Tensor:
        if x.is_empty:
            return full(replaced(x.shape, axis), 0, x.dtype)
        return x.select(axis, position)

    def trip(step: Size, carried: Sequence[Tensor]) -> Trip:
        items = [item(x, axis, length - 1 - step if back else step) for x, axis, back in sources]
        results = call.run(call["body"], [*carried, *items])
        return Trip(results[: len(state)], results[len(state) :])

    return iterate(length, state, trip, body_nodes=_node_count(call["body"]))


def _ways(call: Call, role: str, number: int) -> list[tuple[int, int]]:
    """The axis and the direction of each scanned input or output."""
    axes, directions = (
        call[f"scan_{role}_{name}"] or [0] * number for name in ("axes", "directions")
    )
    require(len(axes) == len(directions) == number, f"it needs {number} {role} axes and directions")
    return list(zip(axes, directions, strict=True))


def _node_count(body: Graph) -> int:
    return 1 + sum(1 for _ in body.walk())
