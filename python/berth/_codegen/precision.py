"""How far a module lets products round their factors."""

from mlir import ir

from .backend import Site

PRECISION = "berth.precision"  # the module's attribute


def allows_bf16(module: ir.Operation) -> bool:
    return PRECISION in module.attributes and module.attributes[PRECISION].value == "bf16"


def may_round_to_bf16(site: Site) -> bool:
    return allows_bf16(site.kernel.function.operation.parent)
