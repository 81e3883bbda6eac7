"""Let the producers of a copy's source write straight into its destination.

The source's allocation becomes a view of the destination, through whatever reshapes and transposes
lay between, and its launches and readers take the types that follow. The destination then lives
from the first of those writes, which can raise the peak when a Concat's parts are made far apart.

A copy whose two sides have the same addresses goes too. That is what becomes of the rows that a
state holds, once their Concat lies in the state's own buffer. A launch may also write a value
that a loop carries over its old one, if the kernel can work in place.
"""

from mlir import ir
from mlir.rewrite import PatternRewriter

from berth._ir import buffers, ops, views
from berth._ir.layout import Layout
from berth._ir.types import shape_of

from .._registry import register_pass
from .._support import MATCHED, NO_MATCH, host_functions, rewrite_greedily
from ._aliases import AliasAnalysis, RootBuffer, Touch
from ._kernels import KernelFacts
from ._overlap import are_side_by_side
from ._placement import Placement


class _Elider:
    def __init__(self, module: ir.Operation) -> None:
        self.aliases, self.kernels = AliasAnalysis(*host_functions(module)), KernelFacts(module)
        self.written_once: dict[RootBuffer, bool] = {}
        for time, op in enumerate(self.aliases.ops):
            if isinstance(op, ops.LaunchOp) and not op.results:
                self.aliases.forget(time)  # the driver erases it, as it has no effect

    def elide(self, copy: ops.CopyOp, rewriter: PatternRewriter) -> bool:
        time = self.aliases.time(copy)
        if self._moves_nothing(copy):
            self.aliases.forget(time)
            rewriter.replace_op(copy, [copy.source])
            return MATCHED
        placement = Placement.find(self.aliases, copy, copy.source, copy.destination)
        if not (placement and self._is_safe(placement, time) and self._is_fast(placement, time)):
            return NO_MATCH
        self.written_once[placement.host] &= self._is_written_once(placement.guest)
        self.aliases.forget(time)
        placement.apply(rewriter)
        with rewriter.ip, copy.location:
            written = views.reshape(copy.source, shape_of(copy.result))
        if written != copy.source:
            self.aliases.add(written, placement.host, time)
        buffers.retype(copy.result, written.type)
        rewriter.replace_op(copy, [written])
        return MATCHED

    def _moves_nothing(self, copy: ops.CopyOp) -> bool:
        buffer = self.aliases.buffer(copy.source)
        is_same = buffer is self.aliases.buffer(copy.destination) and not buffer.is_stale
        return is_same and copy.source.type == copy.destination.type

    def _is_safe(self, placement: Placement, time: int) -> bool:
        """Whether nothing can tell that the two sides of the copy at `time` are one memory."""
        life = placement.guest.lifetime
        before, after = range(life.start, time), range(time + 1, life.stop)
        if any(access.is_write for access in placement.guest.during(after)):
            return False
        # Then the copy is the target's only write, and a wide Concat needs no search per part.
        if self._is_written_once(placement.host):
            return True
        # If the guest's writes are apart, no other can reach what a needless copy reads.
        are_apart = self._is_written_once(placement.guest)

        def is_in_the_way(access: Touch) -> bool:
            is_needless = are_apart and placement.makes_needless(access)
            return not is_needless and not self._is_read_in_place(placement, access)

        return not (
            placement.is_target_used(before, is_in_the_way)
            or placement.is_target_used(after, lambda access: access.is_write)
        )

    def _is_read_in_place(self, placement: Placement, access: Touch) -> bool:
        """Whether the guest's first writer reads it, and may overwrite it: a loop's update."""
        launch, (first, *others) = access.op, placement.guest.accesses
        if access.time != first.time or not isinstance(launch, ops.LaunchOp):
            return False
        if buffers.accumulated(launch) or any(other.time == first.time for other in others):
            return False
        landing = placement.layouts.get(first.value, Layout.of(first.value))
        is_allowed = access.operand in self.kernels.overwritable(launch)
        return is_allowed and landing == Layout.of(access.value)

    def _is_written_once(self, buffer: RootBuffer) -> bool:
        if buffer not in self.written_once:
            writes = [Layout.of(access.value) for access in buffer.accesses if access.is_write]
            self.written_once[buffer] = not buffer.is_state and are_side_by_side(writes)
        return self.written_once[buffer]

    def _is_fast(self, placement: Placement, time: int) -> bool:
        """Kernels are tuned for their innermost dimension, so that seldom may change.

        It may where the source has no other reader, and the destination is an output or the
        producers are elementwise, which makes them no worse than the copy.
        """
        root = placement.guest.root
        old = Layout.of(root)
        if placement.host.is_state:  # its copy would grow with every step
            return True
        if old.count == 1 or placement.layouts.get(root, old).strides[old.order[-1]] == 1:
            return True
        writers = {a.time: a.op for a in placement.guest.accesses if a.is_write}
        if any(a.time not in writers and a.time != time for a in placement.guest.accesses):
            return False
        launches = (op for op in writers.values() if isinstance(op, ops.LaunchOp))
        return placement.host.is_output or all(map(self.kernels.is_elementwise, launches))


@register_pass("elide-copies")
def elide_copies(module: ir.Operation) -> None:
    # Last to first, so that a nested Concat's parts move once, to their final place.
    rewrite_greedily(module, {ops.CopyOp: _Elider(module).elide})
