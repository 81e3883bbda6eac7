"""The `berth` dialect's generated op classes, and contexts that know the dialect."""

import ctypes
from functools import cache

from mlir import ir
from mlir.dialects._ods_common import _cext

from .. import _native
from .._native._berth_ops_gen import (
    AllocOp,
    AttentionOp,
    CheckIndexOp,
    CopyOp,
    FillOp,
    IfOp,
    IterateOp,
    JoinOp,
    LaunchOp,
    LoopOp,
    MeasureOp,
    PutOp,
    ScanOp,
    ScatterOp,
    SizeOp,
    SplatOp,
    TakeOp,
    TopKOp,
    ViewOp,
    WeightOp,
    YieldOp,
)
from .attributes import forget_types, unwrap

__all__ = [
    "AllocOp",
    "AttentionOp",
    "CheckIndexOp",
    "CopyOp",
    "FillOp",
    "IfOp",
    "IterateOp",
    "JoinOp",
    "LaunchOp",
    "LoopOp",
    "MeasureOp",
    "PutOp",
    "ScanOp",
    "ScatterOp",
    "SizeOp",
    "SplatOp",
    "TakeOp",
    "TopKOp",
    "ViewOp",
    "WeightOp",
    "YieldOp",
    "create_context",
]

_cext.globals.append_dialect_search_prefix(_native.__name__)


@cache
def _registry() -> ir.DialectRegistry:
    registry = ir.DialectRegistry()
    pointer = unwrap(registry._CAPIPtr, b"mlir.ir.DialectRegistry._CAPIPtr")
    _native.load_library("dialect").berth_register_dialect(ctypes.c_void_p(pointer))
    return registry


def create_context() -> ir.Context:
    """A context with `berth` and upstream's dialects."""
    forget_types()
    context = ir.Context()
    # Python passes hold the GIL, and the compiler forks to generate code.
    context.enable_multithreading(False)
    context.append_dialect_registry(_registry())
    context.load_all_available_dialects()
    return context
