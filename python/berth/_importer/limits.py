"""How large a model may be. docs/onnx.md states these numbers."""

from collections.abc import Sequence
from math import prod

from .._sizes import Size, known
from .faults import Unsupported
from .sizing import require

MAX_NODES = 200_000  # with every call of a local function expanded
MAX_NESTING = 24  # subgraphs and function calls inside one another
MAX_RANK = 24
MAX_ELEMENTS = 2**35  # of one tensor
MAX_STEPS = 2**48  # of one op: its result's elements times the terms of each
MAX_UNROLLED_NODES = 20_000  # of one loop or recurrent layer
MAX_FIXED_ELEMENTS = 64  # of an input whose value becomes part of the signature
MAX_TABLE_ELEMENTS = 2**26  # of a constant that an op derives from shapes and attributes

# An op on constants is folded if it takes at most this many steps, or no more steps than its
# operands have elements. Any other runs as a kernel.
MAX_FOLDED_STEPS = 2**22
MAX_FOLDED_BYTES = 2**32  # in all; past it, only shape arithmetic is folded


def check_sizes(shape: Sequence[Size]) -> None:
    for size in shape:
        if not known(size >= 0):
            require(size >= 0, f"the shape {list(shape)} has a negative dimension")


def check_shape(shape: Sequence[Size]) -> None:
    check_sizes(shape)
    if _static_count(shape) > MAX_ELEMENTS:
        raise Unsupported(f"shape {list(shape)} exceeds the limit of {MAX_ELEMENTS:,} elements")


def check_steps(extents: Sequence[Size]) -> None:
    if _static_count(extents) > MAX_STEPS:
        raise Unsupported(f"loops of {list(extents)} exceed the limit of {MAX_STEPS:,} steps")


def _static_count(sizes: Sequence[Size]) -> int:
    """Open sizes are checked in each run."""
    return prod(size for size in sizes if isinstance(size, int) and size)


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise Unsupported(f"rank {rank} exceeds the limit of {MAX_RANK}")


def check_table(elements: int) -> None:
    if elements > MAX_TABLE_ELEMENTS:
        raise Unsupported(
            f"a constant of {elements:,} elements exceeds the limit of {MAX_TABLE_ELEMENTS:,}"
        )


def check_unrolling(nodes: int) -> None:
    if nodes > MAX_UNROLLED_NODES:
        raise Unsupported(f"unrolling it exceeds the limit of {MAX_UNROLLED_NODES:,} nodes")
