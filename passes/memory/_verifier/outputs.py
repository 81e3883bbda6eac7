"""Checks that the caller finds each result, whole, in the output argument that it passed."""

from mlir import ir
from mlir.dialects import func

from berth._ir import ops
from berth._ir.buffers import accumulated, is_output
from berth._ir.state import TiedPair

from .replay import Alias, Replay, coincide


def check_outputs(replay: Replay, is_planned: bool) -> None:
    """The replay has already read what the function returns."""
    function, block = replay.function, replay.function.entry_block
    terminator = block.operations[len(block.operations) - 1]
    if not isinstance(terminator, func.ReturnOp):
        replay.fail(terminator, "ends a program, which only a return may do")
    outputs = [_output(replay, value) for value in function.arguments if is_output(value)]
    results = [replay.aliases[value] for value in terminator.operands if value in replay.aliases]
    for output in outputs:
        if not any(coincide(result, output) for result in results):
            _check_written(replay, output)
    by_buffer = {output.buffer: output for output in outputs}
    for number, result in enumerate(results):
        origin = result.buffer.origin
        if is_planned and origin != function:
            note = (origin, "the buffer comes from here")
            replay.fail(terminator, "returns a buffer that the caller doesn't own", note)
        own = outputs[number] if len(results) == len(outputs) else by_buffer.get(result.buffer)
        if own and not coincide(result, own):
            where = f"where the caller reads it, in all of {own.buffer.description}"
            replay.fail(terminator, f"has a result {number} that doesn't lie {where}")


def _output(replay: Replay, argument: ir.Value) -> Alias:
    """What the caller reads of it. A failed run must leave a state's held rows as they were."""
    if not (state := TiedPair.of(argument)):
        return replay.aliases[argument]
    held = replay.first_rows(argument, state.held)
    for op, alias in replay.writes:
        is_update = isinstance(op, ops.LaunchOp) and accumulated(op)
        may_restore = is_update or isinstance(op, ops.CopyOp | ops.IfOp)
        if alias.buffer is held.buffer and not may_restore and alias.place.overlaps(held.place):
            replay.fail(op, f"overwrites the rows that {held.buffer.description} holds as a state")
    return replay.first_rows(argument, state.length)


def _check_written(replay: Replay, output: Alias) -> None:
    """A write in a branch may not happen, so only the If's own results count."""
    block, name = replay.function.entry_block, output.buffer.description
    writes = [write for write in replay.writes if write.alias.buffer is output.buffer]
    certain = [write.alias.place for write in writes if write.op.operation.block == block]
    if not output.place.is_covered_by([*certain, *(output.written or ())]):
        message = f"leaves part of {name} unwritten" if writes else f"never writes {name}"
        replay.fail(replay.function, message)
