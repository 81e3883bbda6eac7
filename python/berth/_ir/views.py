"""`berth.view` as a value: read one from an op, and build it on any tensor or buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from mlir import ir

from .._sizes import Shape, Size, same
from . import ops
from .attributes import read_sizes
from .layout import Layout, Order
from .types import shape_of, tensor_type


@dataclass(frozen=True)
class View:
    kind: str
    shape: Shape  # of the result
    permutation: Order = ()
    starts: Shape = ()
    steps: tuple[int, ...] = ()

    @classmethod
    def of(cls, op: ops.ViewOp) -> Self:
        permutation, steps = tuple(op.permutation or ()), tuple(op.steps or ())
        return cls(op.kind.value, shape_of(op.result), permutation, read_sizes(op.starts), steps)

    def may_broadcast(self, source: Shape) -> bool:
        """Whether it broadcasts some open size only in the runs where that is 1."""
        sizes = zip(source[::-1], self.shape[::-1], strict=False)
        return self.kind == "broadcast" and any(old not in (1, new) for old, new in sizes)

    def layout(self, source: Layout) -> Layout | None:
        """The result's layout, or None for a reshape that has no strided form."""
        match self.kind:
            case "transpose":
                return source.transposed(self.permutation)
            case "slice":
                return source.sliced(self.starts, self.shape, self.steps)
            case "broadcast":
                return source.broadcast(self.shape)
        return source.reshaped(self.shape)

    def inverse(self, source_shape: Shape) -> "View | None":
        """The view that undoes this one, if it is a reshape or a transpose."""
        if self.kind == "transpose":
            back = tuple(map(self.permutation.index, range(len(self.shape))))
            return View("transpose", source_shape, back)
        return View("reshape", source_shape) if self.kind == "reshape" else None

    def build(self, source: ir.Value) -> ir.Value:
        """Applies the view. On a buffer it must have a strided form."""
        element = source.type.element_type
        if isinstance(source.type, ir.MemRefType):
            layout = self.layout(Layout.of(source))
            assert layout is not None, f"{source.type} has no strided form as {self.shape}"
            result = layout.memref(element)
        else:
            result = tensor_type(self.shape, element)
        details: dict[str, dict[str, Shape]] = {
            "transpose": {"permutation": self.permutation},
            "slice": {"starts": self.starts, "steps": self.steps},
        }
        return ops.ViewOp(result, source, self.kind, **details.get(self.kind, {})).result


def reshape(source: ir.Value, shape: Sequence[Size]) -> ir.Value:
    if same(shape_of(source), shape):
        return source
    return View("reshape", tuple(shape)).build(source)


def transpose(source: ir.Value, permutation: Sequence[int]) -> ir.Value:
    if list(permutation) == sorted(permutation):
        return source
    shape = shape_of(source)
    return View("transpose", tuple(shape[d] for d in permutation), tuple(permutation)).build(source)


def broadcast(source: ir.Value, shape: Sequence[Size]) -> ir.Value:
    if same(shape_of(source), shape):
        return source
    return View("broadcast", tuple(shape)).build(source)


def sliced(
    source: ir.Value, starts: Sequence[Size], shape: Sequence[Size], steps: Sequence[int] = ()
) -> ir.Value:
    if same(shape_of(source), shape):
        return source
    steps = tuple(steps) or (1,) * len(shape)
    return View("slice", tuple(shape), starts=tuple(starts), steps=steps).build(source)


def view_chain(value: ir.Value) -> tuple[ir.Value, list[View]]:
    """The value that the views above `value` start from, and those views in order."""
    chain = []
    while isinstance(value.owner, ops.ViewOp):
        chain.append(View.of(value.owner))
        value = value.owner.source
    return value, chain[::-1]


def weight_source(value: ir.Value) -> tuple[str, Layout] | None:
    """For a weight or a view of one: the key of a stored array, and the elements' place in it.

    None too if the view depends on the run, since such a weight can't be packed.
    """
    root, chain = view_chain(value)
    weight = root.owner
    if not isinstance(weight, ops.WeightOp):
        return None
    strides = Layout.dense(shape_of(root)).strides if weight.strides is None else weight.strides
    start = 0 if weight.start is None else weight.start.value
    layout: Layout | None = Layout(shape_of(root), tuple(strides), start)
    for view in chain:
        layout = layout and view.layout(layout)
    return (weight.source.value, layout) if layout and not layout.is_open else None
