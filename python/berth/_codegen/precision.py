"""How far a module lets products round their factors."""

from .backend import Site

PRECISION = "berth.precision"  # the module's attribute


def may_round_to_bf16(site: Site) -> bool:
    attributes = site.kernel.function.operation.parent.attributes
    return PRECISION in attributes and attributes[PRECISION].value == "bf16"
