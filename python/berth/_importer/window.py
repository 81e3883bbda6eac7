"""The geometry of a window that slides over spatial axes: convolutions and pooling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from .._ir.generic import Access, loop
from . import structure
from .faults import require
from .registry import Call
from .tensor import Tensor


class Axis(NamedTuple):
    size: int
    kernel: int
    stride: int
    dilation: int
    low: int
    high: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def read_axes(call: Call, sizes: Sequence[int], kernel: Sequence[int]) -> list[Axis]:
    """What the node's attributes say, before `auto_pad`."""
    rank = len(sizes)
    require(rank, "its input has no spatial axes")
    strides, dilations = (call[name] or [1] * rank for name in ("strides", "dilations"))
    pads = call["pads"] or [0] * 2 * rank
    for name, values in (("kernel", kernel), ("strides", strides), ("dilations", dilations)):
        require(
            len(values) == rank and 0 < min(values) <= max(values) < 2**31,
            f"its {name} {list(values)} must be {rank} positive numbers",
        )
    require(
        len(pads) == 2 * rank and 0 <= min(pads) <= max(pads) < 2**31,
        f"its pads {list(pads)} must be {2 * rank} numbers, none negative",
    )
    return list(map(Axis, sizes, kernel, strides, dilations, pads[:rank], pads[rank:]))


def auto_pad(call: Call) -> str:
    if not call["auto_pad"]:
        return "NOTSET"
    return call.one_of("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Window:
    axes: tuple[Axis, ...]
    output: tuple[int, ...]

    @classmethod
    def of(cls, call: Call, x: Tensor, kernel: Sequence[int]) -> Self:
        mode = auto_pad(call)
        axes = tuple(_padded(axis, mode) for axis in read_axes(call, x.shape[2:], kernel))
        return cls(axes, tuple(_count(axis, bool(call["ceil_mode"])) for axis in axes))

    @property
    def kernel(self) -> tuple[int, ...]:
        return tuple(axis.kernel for axis in self.axes)

    def pad(self, x: Tensor, value: float) -> Tensor:
        """Pads the last axes as far as the windows reach; `ceil_mode` may take them past `high`."""
        kept = [0] * (x.rank - len(self.axes))
        high = [
            max((count - 1) * axis.stride + axis.span - axis.low - axis.size, 0)
            for axis, count in zip(self.axes, self.output, strict=True)
        ]
        return structure.pad(x, kept + [axis.low for axis in self.axes], kept + high, value)

    def access(self, outer: int, inner: int) -> Access:
        """The position in the padded tensor, given the first loops of output and kernel."""
        return tuple(
            loop(outer + dim) * axis.stride + loop(inner + dim) * axis.dilation
            for dim, axis in enumerate(self.axes)
        )


def _padded(axis: Axis, mode: str) -> Axis:
    if mode == "NOTSET":
        return axis
    reach = (-(-axis.size // axis.stride) - 1) * axis.stride + axis.span
    total = 0 if mode == "VALID" else max(reach - axis.size, 0)
    low = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return axis._replace(low=low, high=total - low)


def _count(axis: Axis, ceil: bool) -> int:
    room = axis.low + axis.size + axis.high - axis.span
    count = (-(-room // axis.stride) if ceil else room // axis.stride) + 1
    if ceil and (count - 1) * axis.stride >= axis.low + axis.size:
        count -= 1  # a window may not start in the padding
    require(count > 0 or not axis.size, f"its window of {axis.span} exceeds an axis of {axis.size}")
    return max(count, 0)
