"""The public face of the memory passes' alias analysis."""

from mlir import ir

from berth._ir.sizes import read_dims

from ._support import host_functions
from .memory import _aliases


class Aliases:
    """Which values of a bufferized module share memory, and when it is in use.

    It knows the values that existed when it was made. Make a new one after changing which buffer
    a value belongs to, or the order of the ops.
    """

    def __init__(self, module: ir.Module | ir.Operation) -> None:
        self._dims = read_dims(module.operation)
        with self._dims.active():
            self._analysis = _aliases.AliasAnalysis(*host_functions(module.operation))

    def root(self, value: ir.Value) -> ir.Value:
        """The allocation, weight or argument whose memory `value` is."""
        return self._analysis.root(value)

    def overlap(self, a: ir.Value, b: ir.Value) -> bool:
        """Whether two values have an element of one root in common."""
        with self._dims.active():
            return self._analysis.overlap(a, b)

    def lifetime(self, value: ir.Value) -> range:
        """The times from the first read or write of `value`'s root to the last."""
        return self._analysis.lifetime(value)

    def time(self, op: ir.OpView) -> int:
        """The op's place in the program. An If's branches follow it, one after the other."""
        return self._analysis.time(op)
