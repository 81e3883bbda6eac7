"""Finds a target's back end, and the emitter of each launch."""

from dataclasses import replace
from functools import cache
from pkgutil import resolve_name

from mlir import ir
from mlir.dialects import func

from .._ir import ops
from .._ir.kernel import KernelFunction
from .._targets import check_target, kind_of
from .backend import Backend, Emitter, Site

TARGET = "berth.target"  # the module's attribute


@cache
def backend_for(target: str) -> Backend:
    """A compile needs one back end, so only that is imported."""
    return resolve_name(kind_of(check_target(target)).backend)(target)


class Emitters:
    """Finds the emitters of a module's launches, and reads each kernel function once."""

    def __init__(self, module: ir.Operation, may_pack: bool = True) -> None:
        self._may_pack = may_pack
        attributes = module.attributes
        self.backend = backend_for(attributes[TARGET].value if TARGET in attributes else "cpu")
        self._symbols = ir.SymbolTable(module)
        self._kernels: dict[str, KernelFunction] = {}

    def kernel(self, launch: ops.LaunchOp) -> KernelFunction:
        name = launch.kernel.value
        if name not in self._kernels:
            function: func.FuncOp = self._symbols[name]
            self._kernels[name] = KernelFunction(function)
        return self._kernels[name]

    def site(self, launch: ops.LaunchOp) -> Site:
        return replace(Site.of(launch, self.kernel(launch)), may_pack=self._may_pack)

    def emitter(self, launch: ops.LaunchOp) -> Emitter:
        return self.backend.emitter(self.site(launch))
