"""Which lane holds what, as AMD's instruction set manuals have it.

The compiler has tables of its own. They share nothing with these, so that an error in either shows.
"""

from collections.abc import Callable
from dataclasses import dataclass

_Place = Callable[[int, int], int]  # of a lane and the number of one of its elements


@dataclass(frozen=True)
class MatrixLayout:
    """Lane `l` holds part of row `l % size` of A, and of that column of B, C and D."""

    k: _Place
    row: _Place


def mfma_layout(size: int, inputs: int) -> MatrixLayout:
    """CDNA. Each group of `size` lanes holds the next `inputs` values of k, and the next 4 rows."""
    groups = 64 // size
    return MatrixLayout(
        k=lambda lane, item: lane // size * inputs + item,
        row=lambda lane, item: (item // 4 * groups + lane // size) * 4 + item % 4,
    )


# By the number of inputs per lane: RDNA 3, whose upper half-wave repeats the lower, and RDNA 4.
WMMA_LAYOUTS = {
    16: MatrixLayout(k=lambda lane, item: item, row=lambda lane, item: item * 2 + lane // 16),
    8: MatrixLayout(
        k=lambda lane, item: (item // 4 * 2 + lane // 16) * 4 + item % 4,
        row=lambda lane, item: lane // 16 * 8 + item,
    ),
}


def swizzle_source(pattern: int, lane: int) -> int:
    """The lane that `ds_swizzle_b32` reads."""
    if pattern >> 8 == 0x80:
        return _quad_source(pattern, lane)
    if pattern >> 15:
        raise NotImplementedError(f"the swizzle pattern {pattern:#x}")
    and_mask, or_mask, xor_mask = (pattern >> shift & 31 for shift in (0, 5, 10))
    return lane & 32 | (lane & and_mask | or_mask) ^ xor_mask


def dpp_source(control: int, lane: int) -> int | None:
    """The lane that a DPP operand reads; None if there is none."""
    row, column = lane & ~15, lane & 15
    kind, amount = control & ~15, control & 15
    if control < 0x100:
        return _quad_source(control, lane)
    if kind == 0x100:  # row_shl
        return lane + amount if column + amount < 16 else None
    if kind == 0x110:  # row_shr
        return lane - amount if column >= amount else None
    if kind == 0x120:  # row_ror
        return row + (column - amount) % 16
    if control in (0x140, 0x141):  # row_mirror, row_half_mirror
        return lane ^ (15 if control == 0x140 else 7)
    if control == 0x142:  # row_bcast:15
        return row - 1 if row else None
    if control == 0x143:  # row_bcast:31
        return 31 if lane > 31 else None
    if kind == 0x150:  # row_share, or row_newbcast
        return row + amount
    if kind == 0x160:  # row_xmask
        return lane ^ amount
    raise NotImplementedError(f"the DPP control {control:#x}")


def _quad_source(selectors: int, lane: int) -> int:
    return lane & ~3 | selectors >> 2 * (lane & 3) & 3
