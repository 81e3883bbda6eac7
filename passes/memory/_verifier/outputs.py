"""Checks that the caller finds each result, whole, in the output argument that it passed."""

from mlir.dialects import func

from berth._ir.buffers import is_output

from .replay import Alias, Replay, coincide


def check_outputs(replay: Replay, is_planned: bool) -> None:
    """The replay has already read what the function returns."""
    function, block = replay.function, replay.function.entry_block
    terminator = block.operations[len(block.operations) - 1]
    if not isinstance(terminator, func.ReturnOp):
        replay.fail(terminator, "ends a program, which only a return may do")
    outputs = [replay.aliases[value] for value in function.arguments if is_output(value)]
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
        output = outputs[number] if len(results) == len(outputs) else by_buffer.get(result.buffer)
        if output and not coincide(result, output):
            where = f"where the caller reads it, in all of {output.buffer.description}"
            replay.fail(terminator, f"has a result {number} that doesn't lie {where}")


def _check_written(replay: Replay, output: Alias) -> None:
    """A write in a branch may not happen, so only the If's own results count."""
    block, name = replay.function.entry_block, output.buffer.description
    writes = [write for write in replay.writes if write.alias.buffer is output.buffer]
    certain = [write.alias.place for write in writes if write.op.operation.block == block]
    if not output.place.is_covered_by(certain):
        message = f"leaves part of {name} unwritten" if writes else f"never writes {name}"
        replay.fail(replay.function, message)
