"""Housekeeping for the blocks of a program on tensors, where only a barrier has a side effect."""

from collections.abc import Iterator, Sequence

from mlir import ir

from berth._ir.flow import bodies, dims_set_by, is_barrier, with_nested

from .._support import host_functions


def program_blocks(module: ir.Operation) -> list[ir.Block]:
    """The bodies of the programs, branches and loops, each before those that it holds."""
    blocks = [function.entry_block for function in host_functions(module)]
    for block in blocks:
        blocks += [body for op in block for body in bodies(op)]
    return blocks


def captured(op: ir.OpView) -> list[ir.Value]:
    """The values from outside `op` that its regions use."""
    used: dict[ir.Value, None] = {}
    for region in op.regions:
        block = region.blocks[0]
        defined = set(block.arguments)
        for inner in block:
            used.update((value, None) for value in sources(inner) if value not in defined)
            defined.update(inner.results)
    return list(used)


def sources(op: ir.OpView) -> Iterator[ir.Value]:
    yield from op.operands
    if len(op.regions):
        yield from captured(op)


def is_used(value: ir.Value) -> bool:
    return next(iter(value.uses), None) is not None


def erase_unused(block: ir.Block) -> None:
    for op in reversed(list(block)[:-1]):
        if not any(map(is_used, op.results)) and not is_barrier(op):
            op.operation.erase()


def replace_results(op: ir.OpView, values: Sequence[ir.Value]) -> None:
    for old, new in zip(op.results, values, strict=True):
        old.replace_all_uses_with(new)


def postpone_past_barriers(block: ir.Block) -> None:
    """Leaves before each barrier only what that needs, so that the rest can fuse with its users.

    What begins a stage stays too, since stages are numbered in the order in which they begin.
    """
    waiting: dict[ir.OpView, int] = {}  # with their places in the block
    producer: dict[ir.Value, ir.OpView] = {}
    *body, terminator = block
    for place, op in enumerate(body if any(map(is_barrier, body)) else ()):
        waiting[op] = place
        producer.update(dict.fromkeys(op.results, op))
        needed, pending = {}, [op, *filter(_begins_a_stage, waiting)] if is_barrier(op) else []
        while pending:
            if (each := pending.pop()) in waiting:
                needed[waiting.pop(each)] = each
                pending += [producer[value] for value in sources(each) if value in producer]
        for number in sorted(needed):
            needed[number].move_before(terminator)
    for op in waiting:
        op.move_before(terminator)


def _begins_a_stage(op: ir.OpView) -> bool:
    return any(map(dims_set_by, with_nested(op)))


def sort_and_prune(block: ir.Block) -> None:
    """Erases what no barrier or terminator needs, and moves each op up to before its first user."""
    *body, terminator = block
    producer = {result: op for op in body for result in op.results}
    needs: dict[ir.OpView, list[ir.OpView]] = {}
    pending = [*filter(is_barrier, body), terminator]
    while pending:
        if (op := pending.pop()) not in needs:
            needs[op] = [producer[value] for value in sources(op) if value in producer]
            pending += needs[op]
    placed = set()
    pending = [op for op in reversed(body) if op in needs]
    while pending:
        if missing := [op for op in needs[pending[-1]] if op not in placed]:
            pending += reversed(missing)
        elif (op := pending.pop()) not in placed:
            placed.add(op)
            op.move_before(terminator)
    for op in reversed(body):
        if op not in needs:
            op.operation.erase()
