"""Index arithmetic that stays symbolic until a load or store needs an address."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from math import gcd

from mlir import ir
from mlir.dialects import arith, memref, vector

from .._ir.control import counted
from .._ir.generic import Access, Linear
from .._ir.layout import Layout
from .._ir.scalar import Scalar, constant, shaped
from .._ir.types import index, itemsize
from .._sizes import Size, known, multiple_of

# Up to this step between lanes, loading the gaps too beats a load per lane.
_WIDEST_SHUFFLED_STEP = 3


class Variables:
    """The SSA values that the "loops" of `Linear` expressions stand for in one function.

    A *lane* variable takes all its values at once: an expression that holds one is a vector.
    """

    def __init__(self) -> None:
        self._values: list[Scalar | None] = []
        self._extents: list[Size | None] = []
        self._lanes: dict[int, Linear] = {}

    def variable(self, value: Scalar, extent: Size | None = None) -> Linear:
        """An index value, with the promise that it is in `range(extent)`."""
        return Linear() if extent == 1 else self._add(value, extent)

    def lane(self, count: int) -> Linear:
        """0, 1, ..., count - 1."""
        if count not in self._lanes:
            self._lanes[count] = Linear() if count == 1 else self._add(None, count)
        return self._lanes[count]

    def _add(self, value: Scalar | None, extent: Size | None) -> Linear:
        self._values.append(value)
        self._extents.append(extent)
        return Linear(((len(self._values) - 1, 1),))

    def unflatten(self, flat: Scalar, extents: Sequence[Size]) -> list[Linear]:
        """The position that is number `flat` in a row-major box."""
        position: list[Linear] = []
        rest = flat.unsigned()
        for dim in reversed(range(len(extents))):
            outermost = all(extent == 1 for extent in extents[:dim])
            position.insert(
                0, self.variable(rest if outermost else rest % extents[dim], extents[dim])
            )
            rest = rest if outermost else rest / extents[dim]
        return position

    @contextmanager
    def loops(self, *extents: Size) -> Iterator[list[Linear]]:
        """`with variables.loops(4, 8) as (i, j):` builds the body of a loop nest."""
        with ExitStack() as nest:
            yield [
                self.variable(nest.enter_context(counted(0, extent)), extent)
                if extent != 1
                else Linear()
                for extent in extents
            ]

    def bounds(self, at: Linear) -> tuple[Size, Size] | None:
        """The least and greatest value, if they are known."""
        low = high = at.constant
        for number, coefficient in at.terms:
            extent, rises = self._extents[number], known(coefficient >= 0)
            if extent is None or not (rises or known(coefficient <= 0)):
                return None
            reach = coefficient * (extent - 1)
            low, high = (low, high + reach) if rises else (low + reach, high)
        return low, high

    def may_leave(self, at: Linear, size: Size) -> bool:
        """Unless it is known to stay in `range(size)`."""
        bounds = self.bounds(at)
        return not (bounds and known(bounds[0] >= 0) and known(bounds[1] < size))

    def lanes(self, *expressions: Linear) -> int | None:
        """The vector width of the expressions; None if they are all scalars."""
        for at in expressions:
            for number in at.loops:
                value = self._values[number]
                if count := self._lane_count(number) if value is None else value.lanes:
                    return count
        return None

    def _lane_count(self, number: int) -> int:
        return int(self._extents[number] or 1)

    def in_lane(self, at: Linear, lane: int) -> Linear:
        """The scalar expression for one lane."""
        result = Linear((), at.constant)
        for number, coefficient in at.terms:
            value = self._values[number]
            if value is None:
                result += coefficient * lane
            elif value.lanes:
                result += self._add(extract(value, lane), self._extents[number]) * coefficient
            else:
                result += Linear(((number, coefficient),))
        return result

    def lane_step(self, at: Linear) -> Size | None:
        """How far apart neighbouring lanes are; None if that depends on data."""
        step: Size = 0
        for number, coefficient in at.terms:
            value = self._values[number]
            if value is None:
                step += coefficient
            elif value.lanes:
                return None
        return step

    def value(self, at: Linear, element: ir.Type | None = None) -> Scalar:
        """Builds the arithmetic, on indices unless told.

        The constant comes last, where addressing modes absorb it.
        """
        total: Scalar | None = None
        for number, coefficient in at.terms:
            term = self._values[number]
            term = _iota(self._lane_count(number)) if term is None else Scalar(term.value)
            term = term if element is None else term.cast(element)
            term = term if coefficient == 1 else term * coefficient
            total = term if total is None else total + term
        if total is None:
            return constant(at.constant, element or index())
        return total + at.constant if at.constant else total


class Buffer:
    """A flat memref, addressed by `Linear` expressions that count elements."""

    def __init__(self, variables: Variables, flat: ir.Value, alignment: int = 1) -> None:
        self.variables, self.flat = variables, flat
        self.element = flat.type.element_type
        self.alignment = max(alignment, itemsize(self.element))

    def load(self, address: Linear) -> Scalar:
        """A scalar, or a vector if the address holds a lane variable."""
        variables = self.variables
        lanes = variables.lanes(address)
        if lanes is None:
            return Scalar(memref.load(self.flat, [variables.value(address).value]))
        step = variables.lane_step(address)
        if not isinstance(step, int) or not 1 <= step <= _WIDEST_SHUFFLED_STEP:
            return assemble([self.load(variables.in_lane(address, n)) for n in range(lanes)])
        start = variables.in_lane(address, 0)
        if step > 1:
            run = self.load(start + variables.lane((lanes - 1) * step + 1)).value
            return Scalar(vector.shuffle(run, run, list(range(0, lanes * step, step))))
        loaded, indices = shaped(self.element, lanes), [variables.value(start).value]
        return Scalar(vector.load(loaded, self.flat, indices, alignment=self._alignment(start)))

    def masked_load(self, address: Linear, mask: Scalar, otherwise: Scalar) -> Scalar:
        """Of neighbouring elements. Lanes that are masked off may lie outside the buffer."""
        start = self.variables.value(self.variables.in_lane(address, 0)).value
        rest = otherwise.spread(mask.lanes).value
        return Scalar(vector.maskedload(rest.type, self.flat, [start], mask.value, rest))

    def store(self, address: Linear, value: Scalar) -> None:
        variables = self.variables
        lanes = variables.lanes(address)
        if lanes is None:
            memref.store(value.value, self.flat, [variables.value(address).value])
        elif variables.lane_step(address) != 1:
            for lane in range(lanes):
                self.store(variables.in_lane(address, lane), extract(value, lane))
        else:
            start = variables.in_lane(address, 0)
            stored, indices = value.spread(lanes).value, [variables.value(start).value]
            vector.store(stored, self.flat, indices, alignment=self._alignment(start))

    def _alignment(self, address: Linear) -> int:
        elements = gcd(multiple_of(address.constant), *(multiple_of(c) for _, c in address.terms))
        return gcd(self.alignment, elements * itemsize(self.element))


def address(layout: Layout, position: Access) -> Linear:
    terms = (at * stride for at, stride in zip(position, layout.strides, strict=True))
    return sum(terms, Linear((), layout.offset))


def extract(value: Scalar, lane: Scalar | int) -> Scalar:
    """One lane of a vector. A scalar is the same in every lane."""
    if value.lanes is None:
        return value
    if isinstance(lane, int):
        return Scalar(vector.extract(value.value, [], [lane]))
    return Scalar(vector.extract(value.value, [lane.value], [ir.ShapedType.get_dynamic_size()]))


def assemble(lanes: Sequence[Scalar]) -> Scalar:
    result = shaped(lanes[0].element, len(lanes))
    return Scalar(vector.from_elements(result, [lane.value for lane in lanes]))


def reduce_lanes(value: Scalar, combine: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
    """Combines a vector's lanes into a scalar, half with half."""
    odd_lanes = []
    while (lanes := value.lanes or 1) > 1:
        half = lanes // 2
        if lanes % 2:
            odd_lanes.append(extract(value, lanes - 1))
        low, high = (
            Scalar(vector.shuffle(value.value, value.value, list(range(start, start + half))))
            for start in (0, half)
        )
        value = combine(low, high)
    return reduce(combine, odd_lanes, extract(value, 0))


def _iota(count: int) -> Scalar:
    numbers = [ir.IntegerAttr.get(index(), lane) for lane in range(count)]
    dense = ir.DenseElementsAttr.get(numbers, shaped(index(), count))
    return Scalar(arith.ConstantOp(dense.type, dense).result)
