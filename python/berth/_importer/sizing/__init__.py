"""What the importer may take for granted of open sizes, and the guards that make it true."""

from .claims import (
    any_open,
    assume,
    at_least_zero,
    decide,
    is_zero,
    prefer,
    quotient,
    require,
    require_all,
    require_filled,
    require_shape,
    smaller,
)
from .late import LEAST, Expected, NodePlace
from .solver import Mode, NeedsGuard, Reformed, Solver, active_solver

__all__ = [
    "LEAST",
    "Expected",
    "Mode",
    "NeedsGuard",
    "NodePlace",
    "Reformed",
    "Solver",
    "active_solver",
    "any_open",
    "assume",
    "at_least_zero",
    "decide",
    "is_zero",
    "prefer",
    "quotient",
    "require",
    "require_all",
    "require_filled",
    "require_shape",
    "smaller",
]
