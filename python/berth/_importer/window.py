"""The geometry of a window that slides over spatial axes: convolutions and pooling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from .._ir.generic import Access, loop
from .._sizes import Shape, Size, ceil_div, indicator, known, maximum, minimum, same, typical
from . import structure
from .registry import Call
from .sizing import active_solver, any_open, assume, require, require_all
from .tensor import Tensor


class WindowAxis(NamedTuple):
    size: Size
    kernel: Size
    stride: int
    dilation: int
    low: Size
    high: Size

    @property
    def span(self) -> Size:
        return (self.kernel - 1) * self.dilation + 1


def read_axes(call: Call, sizes: Sequence[Size], kernel: Sequence[Size]) -> list[WindowAxis]:
    """What the node's attributes say, before `auto_pad`."""
    rank = len(sizes)
    require(rank, "its input has no spatial axes")
    strides, dilations = (call[name] or [1] * rank for name in ("strides", "dilations"))
    pads = call["pads"] or [0] * 2 * rank
    for name, values in (("kernel", kernel), ("strides", strides), ("dilations", dilations)):
        require_all(
            (len(values) == rank, *(n if any_open(n) else 0 < n < 2**31 for n in values)),
            f"its {name} {list(values)} must be {rank} positive numbers",
        )
    require(
        len(pads) == 2 * rank and 0 <= min(pads) <= max(pads) < 2**31,
        f"its pads {list(pads)} must be {2 * rank} numbers, none negative",
    )
    return list(map(WindowAxis, sizes, kernel, strides, dilations, pads[:rank], pads[rank:]))


def auto_pad(call: Call) -> str:
    if not call["auto_pad"]:
        return "NOTSET"
    return call.one_of("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class Window:
    axes: tuple[WindowAxis, ...]
    output: Shape

    @classmethod
    def of(cls, call: Call, x: Tensor, kernel: Sequence[Size]) -> Self:
        mode = auto_pad(call)
        axes = tuple(_padded(axis, mode) for axis in read_axes(call, x.shape[2:], kernel))
        return cls(axes, tuple(_count(axis, bool(call["ceil_mode"])) for axis in axes))

    @property
    def kernel(self) -> Shape:
        return tuple(axis.kernel for axis in self.axes)

    def trimmed(self) -> "Window":
        """Without the taps that are padding in every window."""
        return Window(tuple(map(_trimmed, self.axes, self.output)), self.output)

    def pad(self, x: Tensor, value: float) -> Tensor:
        """Pads the last axes as far as the windows reach; `ceil_mode` may take them past `high`."""
        kept: list[Size] = [0] * (x.rank - len(self.axes))
        high = list(map(_overhang, self.axes, self.output))
        return structure.pad(x, kept + [axis.low for axis in self.axes], kept + high, value)

    def access(self, outer: int, inner: int) -> Access:
        """The position in the padded tensor, given the first loops of output and kernel."""
        return tuple(
            loop(outer + dim) * axis.stride + loop(inner + dim) * axis.dilation
            for dim, axis in enumerate(self.axes)
        )


def _padded(axis: WindowAxis, mode: str) -> WindowAxis:
    if mode == "NOTSET":
        return axis
    reach = (ceil_div(axis.size, axis.stride) - 1) * axis.stride + axis.span
    total = 0 if mode == "VALID" else maximum(reach - axis.size, 0)
    low = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return axis._replace(low=low, high=total - low)


def _count(axis: WindowAxis, ceil: bool) -> Size:
    room = axis.low + axis.size + axis.high - axis.span
    count = (ceil_div(room, axis.stride) if ceil else room // axis.stride) + 1
    if ceil:  # a window may not start in the padding
        count -= indicator((count - 1) * axis.stride >= axis.low + axis.size)
    if same(axis.size, 0):
        return maximum(count, 0)
    require(count > 0, f"its window of {axis.span} exceeds an axis of {axis.size}")
    assume(axis.size > 0)
    # Proofs about products of differences are hard, so the count of an open kernel gets a name.
    return active_solver().derive(count, "windows") if any_open(axis.kernel) else count


def _overhang(axis: WindowAxis, count: Size) -> Size:
    """How far to pad the end. A constant that is enough at every size keeps the forms short."""
    needed = (count - 1) * axis.stride + axis.span - axis.low - axis.size
    if any_open(needed) and isinstance(bound := axis.high, int):
        for enough in (0, bound, bound + axis.stride - 1):
            if known(needed <= enough):
                return enough
    return maximum(needed, 0)


def _trimmed(axis: WindowAxis, count: Size) -> WindowAxis:
    first = maximum(axis.low - (count - 1) * axis.stride, 0) // axis.dilation
    stop = minimum(ceil_div(axis.low + axis.size, axis.dilation), axis.kernel)
    # A kernel of open size is worth having only if it saves much.
    first = 0 if any_open(first) else first
    if any_open(stop) and 2 * typical(stop) > typical(axis.kernel):
        stop = axis.kernel
    if not known(first < stop):
        return axis
    return axis._replace(kernel=stop - first, low=axis.low - first * axis.dilation)
