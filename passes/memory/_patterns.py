"""Runs rewrite patterns on a function with one of MLIR's two drivers."""

from collections.abc import Callable, Mapping
from typing import Any

from mlir import ir
from mlir.rewrite import (
    FrozenRewritePatternSet,
    PatternRewriter,
    RewritePatternSet,
    apply_patterns_and_fold_greedily,
    walk_and_apply_patterns,
)

Patterns = Mapping[type[ir.OpView], Callable[[Any, PatternRewriter], bool]]


def apply_in_order(op: ir.OpView, patterns: Patterns) -> None:
    """Visits each op once, first to last. A pattern may erase its op and earlier ones only."""
    walk_and_apply_patterns(op, _freeze(patterns))


def apply_greedily(op: ir.OpView, patterns: Patterns) -> None:
    """Visits the ops last to first until none matches, and erases those with no use or effect."""
    apply_patterns_and_fold_greedily(op, _freeze(patterns))


def _freeze(patterns: Patterns) -> FrozenRewritePatternSet:
    pattern_set = RewritePatternSet()
    for kind, pattern in patterns.items():
        pattern_set.add(kind, pattern)
    return pattern_set.freeze()
