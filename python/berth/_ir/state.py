"""State: an output whose first rows hold data on entry, so that it can grow in place."""

from dataclasses import dataclass
from typing import Self

from mlir import ir

from .._sizes import Shape, Size
from .attributes import read_size, size_attribute
from .views import View

STATE = "berth.state"  # an argument's attribute


@dataclass(frozen=True)
class TiedPair:
    """Output number `output` extends input number `input` along `axis`.

    Its buffer has `capacity` rows on that axis. The first `held` have data on entry, and the first
    `length` on return. Before `bufferize`, a last argument stands for the rows that are held.
    """

    input: int
    output: int
    axis: int
    held: Size
    length: Size
    capacity: Size

    @classmethod
    def of(cls, value: ir.Value) -> Self | None:
        if not isinstance(value, ir.BlockArgument):
            return None
        every = value.owner.owner.attributes.get("arg_attrs")
        if every is None or STATE not in (own := every[value.arg_number]):
            return None
        return cls(**{field.name: read_size(field.attr) for field in own[STATE]})  # type: ignore[arg-type]

    def attribute(self) -> ir.Attribute:
        return ir.DictAttr.get({name: size_attribute(size) for name, size in vars(self).items()})

    def with_rows(self, shape: Shape, rows: Size) -> Shape:
        return (*shape[: self.axis], rows, *shape[self.axis + 1 :])

    def first_rows(self, shape: Shape, rows: Size) -> View:
        starts, steps = (0,) * len(shape), (1,) * len(shape)
        return View("slice", self.with_rows(shape, rows), starts=starts, steps=steps)
