"""Lets the workgroups of a split reduction add their parts into the result."""

from mlir import ir
from mlir.dialects import arith, linalg, llvm, memref

from ..._ir.generic import Access
from ..._ir.kernel import KernelFunction, combiner
from ..._ir.scalar import Scalar
from ..backend import Site
from ..evaluator import Evaluator
from ..indexing import address, extract

# Of one result. Each addition rounds, and so many stay within 1e-5 of the exact sum.
MOST_PARTS = 128

_Kind = arith.AtomicRMWKind

# What takes one instruction, by combining op and element type. gfx1030 adds floats in a loop.
_NATIVE = {("arith.addf", "f32"): _Kind.addf} | {
    (f"arith.{op}", element): kind
    for element in ("i32", "i64")
    for op, kind in (
        ("addi", _Kind.addi),
        ("maxsi", _Kind.maxs),
        ("minsi", _Kind.mins),
        ("maxui", _Kind.maxu),
        ("minui", _Kind.minu),
    )
}


def _kind(op: linalg.GenericOp) -> arith.AtomicRMWKind | None:
    combine = combiner(op)
    return _NATIVE.get((combine.name, str(op.result.type.element_type))) if combine else None


def can_split(kernel: KernelFunction) -> bool:
    """Whether the one result is the one reduction, and an atomic instruction combines it."""
    if len(kernel.reductions) != 1:
        return False
    (op,) = kernel.reductions
    return kernel.results == list(op.results) and _kind(op) is not None


def may_add_atomically(site: Site) -> bool:
    """Whether the result already holds what the reduction starts from, and nothing reads it."""
    kernel = site.kernel
    if not site.accumulates or not can_split(kernel):
        return False
    held = kernel.arguments[-1]
    return kernel.reductions[0].outputs[0] == held and len(list(held.uses)) == 1


def add_atomically(evaluator: Evaluator, position: Access, part: Scalar) -> None:
    kind = _kind(evaluator.kernel.reductions[0])
    at = address(evaluator.site.results[0].layout, position)
    for lane in range(evaluator.lanes(at) or 1):
        indices = [evaluator.value(evaluator.in_lane(at, lane)).value]
        memref.atomic_rmw(kind, extract(part, lane).value, evaluator.results[0].flat, indices)


def make_native(op: ir.Operation) -> ir.WalkResult:
    """Without these promises, LLVM turns a lowered atomic into a compare-and-swap loop."""
    atomic = op.opview
    if isinstance(atomic, llvm.AtomicRMWOp):
        atomic.syncscope = ir.StringAttr.get("agent")
        atomic.ordering = ir.IntegerAttr.get(
            atomic.ordering.type, int(llvm.AtomicOrdering.monotonic)
        )
        for promise in ("no_fine_grained_memory", "no_remote_memory", "ignore_denormal_mode"):
            atomic.attributes[f"rocdl.{promise}"] = ir.UnitAttr.get()
    return ir.WalkResult.ADVANCE
