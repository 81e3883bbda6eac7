"""Allocate the memory that a kernel needs only while it runs, so that the arena holds it too."""

from mlir import ir
from mlir.rewrite import PatternRewriter

from berth._codegen.emitters import Emitters
from berth._ir import buffers, ops
from berth._ir.layout import Layout
from berth._ir.types import i
from berth._sizes import maximum

from .._registry import register_pass
from .._support import MATCHED, NO_MATCH, rewrite_each


@register_pass("reserve-scratch")
def reserve_scratch(module: ir.Operation) -> None:
    emitters = Emitters(module, may_pack=False)

    def add_scratch(launch: ops.LaunchOp, rewriter: PatternRewriter) -> bool:
        emitter = emitters.emitter(launch)
        needs = {"workspace": emitter.workspace_bytes(), "scratch": emitter.scratch_bytes()}
        # A need may be negative in a run that skips the launch.
        missing = {
            name: maximum(n, 0) for name, n in needs.items() if n and getattr(launch, name) is None
        }
        if not missing:
            return NO_MATCH
        with rewriter.ip, launch.location:
            added = {name: buffers.alloc(Layout.dense([n]), i(8)) for name, n in missing.items()}
            rewriter.replace_op(launch, buffers.relaunch(launch, **added))
        return MATCHED

    rewrite_each(module, ops.LaunchOp, add_scratch)
