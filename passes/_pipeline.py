"""The order of the passes, and the driver that runs them."""

from collections.abc import Callable, Iterable

from mlir import ir

from berth._errors import InputError

from ._steps import parse_steps

GRAPH = (
    "simplify-graph",
    "tie-state",
    "hoist-slices",
    "sink-views",
    "recognize-attention",
    "fuse-kernels",
    "merge-products",
    "absorb-normalizations",
    "chain-convolutions",
    "narrow-factors",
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
# A compile checks its stage before these, and before its first pass. Later, verify-memory does.
_STAGE_STARTS = ("simplify-graph", "bufferize")


def run_passes(
    module: ir.Module,
    names: Iterable[str],
    after_each: Callable[[str, ir.Module], None] | None = None,
) -> None:
    """Runs Berth's or upstream's passes by name, and verifies the IR after each.

    If they go on to generate code, `verify-stage` also checks each stage that they start from.
    """
    if isinstance(names, str):
        raise InputError(f"the passes must be a list of names, such as [{names!r}]")
    steps = [step for name in names for step in parse_steps(name)]
    is_compile = any(step.name == "split-host-device" for step in steps)
    checked = (*_STAGE_STARTS, *{steps[0].name} & {*GRAPH, *MEMORY}) if is_compile else ()
    (stage_check,) = parse_steps("verify-stage")
    with module.context, ir.Location.unknown():
        for step in steps:
            if step.name in checked:
                stage_check.run(module.operation)
            step.run(module.operation)
            if after_each:
                after_each(step.name, module)
            module.operation.verify()
