"""What the memory passes ask about a launch's kernel. A mere declaration promises nothing."""

from mlir import ir

from berth._ir import ops
from berth._ir.kernel import KernelFunction

from .._support import functions


class KernelFacts:
    def __init__(self, module: ir.Operation) -> None:
        self._functions = functions(module)
        self._read: dict[str, KernelFunction | None] = {}

    def overwritable(self, launch: ops.LaunchOp) -> frozenset[int]:
        """The inputs that a result with the same addresses may overwrite."""
        kernel = self._kernel(launch)
        return kernel.overwritable if kernel else frozenset()

    def is_elementwise(self, launch: ops.LaunchOp) -> bool:
        kernel = self._kernel(launch)
        return kernel is not None and kernel.root is None and not kernel.reductions

    def _kernel(self, launch: ops.LaunchOp) -> KernelFunction | None:
        name = launch.kernel.value
        if name not in self._read:
            function = self._functions[name]
            self._read[name] = None if function.is_external else KernelFunction(function)
        return self._read[name]
