"""Let a launch overwrite an input that dies there, so that two buffers become one.

The kernel must allow it, and input and result must have the same addresses and element type.
A chain of such launches that ends in an output lives in that output, and needs no arena at all.
Part of a larger buffer is never reused, since the result would keep all of it alive.
"""

from collections.abc import Iterator

from mlir import ir
from mlir.rewrite import PatternRewriter

from berth._ir import buffers, ops
from berth._ir.layout import Layout

from .._registry import register_pass
from .._support import MATCHED, NO_MATCH, host_functions, rewrite_each
from ._aliases import AliasAnalysis
from ._kernels import KernelFacts
from ._placement import Placement


class _Reuser:
    def __init__(self, module: ir.Operation) -> None:
        self.aliases, self.kernels = AliasAnalysis(*host_functions(module)), KernelFacts(module)

    def reuse(self, launch: ops.LaunchOp, rewriter: PatternRewriter) -> bool:
        # The threads of an accumulating launch visit an element several times.
        if not launch.results or buffers.accumulated(launch):
            return NO_MATCH
        outcome = NO_MATCH
        for number in range(len(launch.results)):
            if placement := next(self._placements(launch, launch.destinations[number]), None):
                placement.apply(rewriter)
                outcome = MATCHED
        return outcome

    def _placements(self, launch: ops.LaunchOp, destination: ir.Value) -> Iterator[Placement]:
        """The ways to give `destination` and a dying input one memory, the best first."""
        aliases, time = self.aliases, self.aliases.time(launch)
        written = aliases.buffer(destination)
        for value in self._dying_inputs(launch, destination):
            life = aliases.lifetime(value)
            if written.lifetime.start == time and len(written.during(range(time + 1))) == 1:
                placement = Placement.find(aliases, launch, destination, value)
                if placement:
                    yield placement
            # An output is free at any time, but an allocation only while it lives anyway.
            if written.is_output or written.lifetime.start <= life.start:
                placement = Placement.find(aliases, launch, value, destination)
                if placement and not _is_occupied(placement, launch, range(life.start, time)):
                    yield placement

    def _dying_inputs(self, launch: ops.LaunchOp, destination: ir.Value) -> list[ir.Value]:
        """The inputs that may be overwritten as `destination` is written, the oldest first."""
        time, allowed = self.aliases.time(launch), self.kernels.overwritable(launch)
        wanted = Layout.of(destination).at_offset(0)
        found = []
        for value in (launch.operands[number] for number in sorted(allowed)):
            buffer = self.aliases.buffer(value)
            if not buffer.is_allocation or buffer.lifetime.stop != time + 1:
                continue
            if Layout.of(buffer.root).count == wanted.count and all(
                access.operand in allowed and Layout.of(access.value) == wanted
                for access in buffer.during(range(time, time + 1))
            ):
                found.append(value)
        return sorted(found, key=lambda value: self.aliases.lifetime(value).start)


def _is_occupied(placement: Placement, launch: ops.LaunchOp, times: range) -> bool:
    """Whether the destination's memory is in use before the launch, or as one of its inputs."""
    overlap = placement.aliases.overlap
    is_read = any(overlap(value, placement.target) for value in launch.inputs)
    return is_read or placement.is_target_used(times)


@register_pass("reuse-in-place")
def reuse_in_place(module: ir.Operation) -> None:
    rewrite_each(module, ops.LaunchOp, _Reuser(module).reuse)
