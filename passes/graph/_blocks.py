"""Housekeeping for the blocks of a program on tensors, where no op has a side effect."""

from collections.abc import Iterator, Sequence

from mlir import ir
from mlir.dialects import scf

from .._support import host_functions


def program_blocks(module: ir.Operation) -> list[ir.Block]:
    """The bodies of the programs and of their branches, each before those that it holds."""
    blocks = [function.entry_block for function in host_functions(module)]
    for block in blocks:
        branching = (op for op in block if isinstance(op, scf.IfOp))
        blocks += [region.blocks[0] for op in branching for region in op.regions]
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
        if not any(map(is_used, op.results)):
            op.operation.erase()


def replace_results(op: ir.OpView, values: Sequence[ir.Value]) -> None:
    for old, new in zip(op.results, values, strict=True):
        old.replace_all_uses_with(new)


def sort_and_prune(block: ir.Block) -> None:
    """Erases what the terminator doesn't need, and moves each op up to before its first user."""
    *body, terminator = block
    producer = {result: op for op in body for result in op.results}
    needs: dict[ir.OpView, list[ir.OpView]] = {}
    pending = [terminator]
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
