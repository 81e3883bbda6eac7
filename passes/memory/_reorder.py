"""Moves a function's commands into the order that `_ordering.py` finds for them."""

from collections import defaultdict
from collections.abc import Iterator

from mlir import ir
from mlir.dialects import func

from berth._ir import ops
from berth._ir.flow import HOST_STEPS, is_barrier, with_nested
from berth.packing import lower_bound

from ._aliases import AliasAnalysis
from ._ordering import Task, best_order
from ._rectangles import rectangles

_COMMANDS = (ops.LaunchOp, ops.FillOp, ops.CopyOp, ops.IfOp, ops.LoopOp, *HOST_STEPS)
# These only name memory, and go wherever their first user does.
_DECLARATIONS = (ops.AllocOp, ops.WeightOp, ops.ViewOp, ops.JoinOp)


def reorder_commands(function: func.FuncOp, aliases: AliasAnalysis) -> bool:
    """Says whether it changed anything. An If or a loop moves whole, and keeps its order."""
    *body, terminator = function.entry_block
    if not all(isinstance(op, _COMMANDS + _DECLARATIONS) for op in body):
        return False
    order = best_order(*_tasks(body, aliases))
    if order == sorted(order):
        return False
    unmoved = {op.result: op for op in body if isinstance(op, _DECLARATIONS)}
    tasks = [op for op in body if isinstance(op, _COMMANDS)]
    for number in order:
        _move_with_declarations(tasks[number], unmoved, terminator)
    for declaration in unmoved.values():
        declaration.move_before(terminator)
    return True


def _tasks(body: list[ir.OpView], aliases: AliasAnalysis) -> tuple[list[Task], list[int]]:
    after, task_at = _value_dependencies(body)
    for earlier, later in (*_memory_dependencies(aliases, task_at), *_barrier_dependencies(body)):
        if earlier != later:
            after[later].add(earlier)
    used: list[set[int]] = [set() for _ in after]
    sizes: list[int] = []
    for users, size in _sizes_by_users(aliases, task_at):
        for task in users:
            used[task].add(len(sizes))
        sizes.append(size)
    return [Task(frozenset(a), frozenset(u)) for a, u in zip(after, used, strict=True)], sizes


def _memory_dependencies(aliases: AliasAnalysis, task_at: list[int]) -> Iterator[tuple[int, int]]:
    """A write ends the life of older aliases, so it keeps its place among a buffer's accesses."""
    for buffer in aliases.buffers:
        writer: list[int] = []
        readers: list[int] = []
        for access in buffer.during(range(len(task_at))):
            task = task_at[access.time]
            yield from ((earlier, task) for earlier in writer)
            if access.is_write:
                yield from ((earlier, task) for earlier in readers)
                writer, readers = [task], []
            else:
                readers.append(task)


def _sizes_by_users(aliases: AliasAnalysis, task_at: list[int]) -> Iterator[tuple[set[int], int]]:
    """A command's own buffers count as one, because an If's are not all live at once."""
    private = defaultdict(list)
    for buffer, rectangle in rectangles(aliases).items():
        users = {task_at[access.time] for access in buffer.during(range(len(task_at)))}
        if len(users) == 1:
            private[users.pop()].append(rectangle)
        else:
            yield users, rectangle[2]
    yield from (({task}, lower_bound(own)) for task, own in private.items())


def _value_dependencies(body: list[ir.OpView]) -> tuple[list[set[int]], list[int]]:
    """For each command those whose results it uses, and for each time its command."""
    after: list[set[int]] = []
    task_at: list[int] = []
    sources: dict[ir.Value, set[int]] = {}
    for op in body:
        inner = list(with_nested(op))
        needed = {task for each in inner for v in each.operands for task in sources.get(v, ())}
        task_at += [len(after)] * len(inner)
        if isinstance(op, _COMMANDS):
            after.append(needed)
            needed = {len(after) - 1}
        sources.update(dict.fromkeys(op.results, needed))
    return after, task_at


def _barrier_dependencies(body: list[ir.OpView]) -> Iterator[tuple[int, int]]:
    barrier = -1
    for task, op in enumerate(op for op in body if isinstance(op, _COMMANDS)):
        if is_barrier(op):
            yield from ((earlier, task) for earlier in range(max(barrier, 0), task))
            barrier = task
        elif barrier >= 0:
            yield barrier, task


def _move_with_declarations(
    op: ir.OpView, unmoved: dict[ir.Value, ir.OpView], terminator: ir.OpView
) -> None:
    def operands(user: ir.OpView) -> Iterator[ir.Value]:
        return (value for each in with_nested(user) for value in each.operands)

    stack = [(op, operands(op))]
    while stack:
        if (value := next((v for v in stack[-1][1] if v in unmoved), None)) is None:
            stack.pop()[0].move_before(terminator)
        else:
            stack.append((unmoved.pop(value), operands(value.owner)))
