"""The order of the passes, and the driver that runs them."""

from collections.abc import Callable, Iterable

from mlir import ir

from berth._errors import InputError, did_you_mean
from berth._ir.pipelines import run_upstream

from ._registry import find_pass

GRAPH = (
    "simplify-graph",
    "sink-views",
    "recognize-attention",
    "fuse-kernels",
    "bufferize",
)
MEMORY = (
    "split-reductions",
    "choose-layouts",
    "adjust-allocation",
    "erase-dead-writes",
    "elide-copies",
    "reuse-in-place",
    "borrow-outputs",
    "pack-weights",
    "reserve-scratch",
    "plan-memory",
    "verify-memory",
)
LOWERING = (
    "outline-transfers",
    "split-host-device",
    "expand-math",
    "lower-to-llvm",
)
PIPELINE = GRAPH + MEMORY + LOWERING
# Without one of these there is no code, or none that has been checked.
_ESSENTIAL = (
    "fuse-kernels",
    "bufferize",
    "reserve-scratch",
    "plan-memory",
    "verify-memory",
    *LOWERING,
)
OPTIONAL = tuple(name for name in PIPELINE if name not in _ESSENTIAL)


def _run_upstream_pass(module: ir.Module, name: str) -> None:
    try:
        run_upstream(module.operation, name)
    except ValueError as error:
        hint = did_you_mean(name, PIPELINE)
        raise InputError(f"can't run the pass {name!r}{hint} MLIR says: {error}") from None


def run_passes(
    module: ir.Module,
    names: Iterable[str],
    after_each: Callable[[str, ir.Module], None] | None = None,
) -> None:
    """Runs Berth's or upstream's passes by name, and verifies the IR after each."""
    if isinstance(names, str):
        raise InputError(f"the passes must be a list of names, such as [{names!r}]")
    with module.context, ir.Location.unknown():
        for name in names:
            if python_pass := find_pass(name):
                python_pass(module.operation)
            else:
                _run_upstream_pass(module, name)
            if after_each:
                after_each(name, module)
            module.operation.verify()
