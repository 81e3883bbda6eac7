"""MLIR's greedy driver, for the passes whose rewrites leave ops unused."""

from collections.abc import Callable, Mapping
from typing import Any

from mlir import ir
from mlir.rewrite import PatternRewriter, RewritePatternSet, apply_patterns_and_fold_greedily

from .._support import host_functions

Pattern = Callable[[Any, PatternRewriter], bool]


def rewrite_greedily(module: ir.Operation, patterns: Mapping[type[ir.OpView], Pattern]) -> None:
    """Offers the ops of the module's programs to the patterns, last to first, until none matches.

    On the way the driver erases every op that has neither a use nor a write.
    """
    pattern_set = RewritePatternSet()
    for kind, pattern in patterns.items():
        pattern_set.add(kind, pattern)
    frozen = pattern_set.freeze()
    for function in host_functions(module):
        apply_patterns_and_fold_greedily(function, frozen)
