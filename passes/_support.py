"""What every pass needs: pattern results, diagnostics, and ways to find ops."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from mlir import ir
from mlir.dialects import func
from mlir.rewrite import (
    GreedyRewriteConfig,
    PatternRewriter,
    RewritePatternSet,
    apply_patterns_and_fold_greedily,
    walk_and_apply_patterns,
)

from berth._errors import CompilerError
from berth._ir import ops
from berth._ir.flow import with_nested
from berth._ir.locations import node_names

_Op = TypeVar("_Op", bound=ir.OpView)
_Patterns = Mapping[type[ir.OpView], Callable[[Any, PatternRewriter], bool]]

# What a rewrite pattern returns. The bindings take a false value for success.
MATCHED = False
NO_MATCH = True


class PassError(CompilerError):
    """A diagnostic at an op, with notes at others. `berth-opt` prints it as MLIR does."""

    def __init__(
        self, op: ir.OpView, message: str, notes: Sequence[tuple[ir.OpView, str]] = ()
    ) -> None:
        self.message, self.location = message, op.location
        self.notes = [(other.location, note) for other, note in notes]
        lines = [f"{describe(op)}: {message}", *(f"{describe(o)}: {note}" for o, note in notes)]
        super().__init__("\n  ".join(lines))


def describe(op: ir.OpView) -> str:
    """The op's name and its ONNX nodes."""
    nodes = ", ".join(map(repr, node_names(op.location)))
    return f"{op.operation.name} of node {nodes}" if nodes else op.operation.name


def functions(module: ir.Operation) -> dict[str, func.FuncOp]:
    body = module.regions[0].blocks[0]
    return {op.sym_name.value: op for op in body if isinstance(op, func.FuncOp)}


def host_functions(module: ir.Operation) -> list[func.FuncOp]:
    """The programs of a module. Kernels are private, and these are not."""
    programs = [f for f in functions(module).values() if not _is_private(f)]
    for program in programs:
        if len(program.body.blocks) != 1:
            raise PassError(program, "must have one block; use berth.if to branch")
    return programs


def main_function(module: ir.Operation) -> func.FuncOp:
    """The program of a module that somebody wrote: `@main`, or else the only public function."""
    bodied = {name: f for name, f in functions(module).items() if not f.is_external}
    public = [f for f in bodied.values() if not _is_private(f)]
    if "main" not in bodied and len(public) != 1:
        found = f"{len(public)} public functions" if public else "no public function"
        raise PassError(module.opview, f"has no function @main, and {found} to stand for it")
    return bodied["main"] if "main" in bodied else public[0]


def _is_private(function: func.FuncOp) -> bool:
    attributes = function.attributes
    return "sym_visibility" in attributes and attributes["sym_visibility"].value == "private"


def commands(block: ir.Block) -> Iterator[ir.OpView]:
    """The ops of `block` in order, each If or loop followed by the ops that it holds."""
    for op in list(block):
        yield from with_nested(op)


def host_ops(module: ir.Operation, kind: type[_Op]) -> list[_Op]:
    """Every op of one class in the module's programs, in order."""
    blocks = (function.entry_block for function in host_functions(module))
    return [op for block in blocks for op in commands(block) if isinstance(op, kind)]


def rewrite_each(
    module: ir.Operation, kind: type[_Op], pattern: Callable[[_Op, PatternRewriter], bool]
) -> None:
    """Offers each op of one class in the module's programs to `pattern`, once and in order."""
    _rewrite(module, {kind: pattern}, walk_and_apply_patterns)


def rewrite_greedily(module: ir.Operation, patterns: _Patterns) -> None:
    """Offers the ops of the module's programs to the patterns, last to first, until none matches.

    On the way MLIR's driver erases every op that has neither a use nor a write.
    """
    config = GreedyRewriteConfig()
    config.enable_folding = False  # it would look at all of a join's parts whenever one changes
    _rewrite(module, patterns, partial(apply_patterns_and_fold_greedily, config=config))


def _rewrite(module: ir.Operation, patterns: _Patterns, driver: Callable[..., None]) -> None:
    pattern_set = RewritePatternSet()
    for kind, pattern in patterns.items():
        pattern_set.add(kind, pattern)
    frozen = pattern_set.freeze()
    for function in host_functions(module):
        driver(function, frozen)


def erase_unused(value: ir.Value) -> None:
    """Erases a view or weight that nothing uses, and then those that only it used."""
    while isinstance(op := value.owner, ops.ViewOp | ops.WeightOp) and not list(value.uses):
        source = op.source if isinstance(op, ops.ViewOp) else None
        op.erase()
        if source is None:
            return
        value = source
