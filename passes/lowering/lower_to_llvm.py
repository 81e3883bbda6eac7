"""Lower each device module to the `llvm` dialect, for AMD targets through `rocdl`."""

from mlir import ir

from berth._codegen.device_module import device_modules
from berth._codegen.emitters import Emitters

from .._registry import register_pass


@register_pass("lower-to-llvm")
def lower_to_llvm(module: ir.Operation) -> None:
    backend = Emitters(module).backend
    for device_module in device_modules(module):
        backend.lower(device_module)
