"""Index arithmetic that stays symbolic until a load or store needs an address."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from math import gcd

from mlir import ir
from mlir.dialects import arith, memref, vector

from .._ir.control import as_index, counted, fold
from .._ir.generic import Access, Linear
from .._ir.layout import Layout
from .._ir.scalar import Scalar, constant, select, shaped
from .._ir.types import i, index, itemsize
from .._sizes import Size, known, multiple_of

# Up to this step between lanes, loading the gaps too beats a load per lane.
WIDEST_SHUFFLED_STEP = 3

# The body of a nest of loops: from where they stand and the carried values, the next such values.
NestStep = Callable[[Sequence[Linear], list[Scalar]], list[Scalar]]


class Variables:
    """The SSA values that the "loops" of `Linear` expressions stand for in one function.

    A *lane* variable takes all its values at once: an expression that holds one is a vector.
    If it is *masked*, only its first lanes are live. The others repeat lane 0, so whatever is
    computed from it is valid in every lane, and only a reduction across lanes must mind the mask.
    """

    def __init__(self) -> None:
        self.has_gathers = (
            False  # whether an instruction loads computed addresses faster than lanes do
        )
        self._values: list[Scalar | None] = []
        self._extents: list[Size | None] = []
        self._lanes: dict[tuple[int, Size], Linear] = {}
        self._widths: dict[int, int] = {}  # of the lane variables, whose extents are the live lanes

    def variable(self, value: Scalar, extent: Size | None = None) -> Linear:
        """An index value, with the promise that it is in `range(extent)`."""
        return Linear() if extent == 1 else self._add(value, extent)

    def lane(self, count: int, live: Size | None = None) -> Linear:
        """0, 1, ..., count - 1. Where it is used, `live` must be from 1 to `count`."""
        live = count if live is None else live
        if count == 1 or live == 1:
            return Linear()
        if (count, live) not in self._lanes:
            self._widths[len(self._values)] = count
            self._lanes[count, live] = self._add(None, live)
        return self._lanes[count, live]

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

    def fold(self, extents: Sequence[Size], initial: list[Scalar], body: NestStep) -> list[Scalar]:
        """Builds a nest of loops that carries values."""
        if not extents:
            return body((), initial)

        def inner(first: Linear, values: list[Scalar]) -> list[Scalar]:
            return self.fold(extents[1:], values, lambda rest, values: body((first, *rest), values))

        if extents[0] == 1:
            return inner(Linear(), initial)
        return fold(0, extents[0], initial, lambda k, v: inner(self.variable(k, extents[0]), v))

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
                if count := self._widths[number] if value is None else value.lanes:
                    return count
        return None

    def live_lanes(self, at: Linear) -> Size | None:
        """How many they are, if the expression holds a masked variable."""
        extents = ((self._extents[n], self._widths[n]) for n in at.loops if n in self._widths)
        return next((live for live, width in extents if live != width), None)

    def mask(self, at: Linear) -> Scalar:
        """Which lanes of a masked expression are live."""
        live, lanes = self.live_lanes(at), self.lanes(at)
        assert live is not None and lanes
        return _iota(lanes, i(32)) < live

    def in_lane(self, at: Linear, lane: int) -> Linear:
        """The scalar expression for one lane."""
        result = Linear((), at.constant)
        for number, coefficient in at.terms:
            value = self._values[number]
            if value is None:
                result += self._lane_value(number, lane) * coefficient
            elif value.lanes:
                result += self._add(extract(value, lane), self._extents[number]) * coefficient
            else:
                result += Linear(((number, coefficient),))
        return result

    def _lane_value(self, number: int, lane: int) -> Linear:
        live = self._extents[number]
        assert live is not None
        if isinstance(live, int) or lane == 0:
            return Linear((), lane if known(lane < live) else 0)
        return self.variable(select(as_index(live) > lane, as_index(lane), 0), live)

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
            term = self._lane_values(number) if term is None else Scalar(term.value)
            term = term if element is None else term.cast(element)
            term = term if coefficient == 1 else term * coefficient
            total = term if total is None else total + term
        if total is None:
            return constant(at.constant, element or index())
        return total + at.constant if at.constant else total

    def _lane_values(self, number: int) -> Scalar:
        values, variable = _iota(self._widths[number], index()), Linear(((number, 1),))
        is_masked = self.live_lanes(variable) is not None
        return select(self.mask(variable), values, 0) if is_masked else values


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
        if step is None and variables.has_gathers and itemsize(self.element) >= 4 and lanes >= 8:
            return self._gather(variables.value(address), lanes)
        if not isinstance(step, int) or not 1 <= step <= WIDEST_SHUFFLED_STEP:
            return assemble([self.load(variables.in_lane(address, n)) for n in range(lanes)])
        start, live = variables.in_lane(address, 0), variables.live_lanes(address)
        if step > 1:
            spanned = variables.lane((lanes - 1) * step + 1, ((live or lanes) - 1) * step + 1)
            run = self.load(start + spanned).value
            return Scalar(vector.shuffle(run, run, list(range(0, lanes * step, step))))
        if live is not None:
            return self._load_where(start, variables.mask(address), self.load(start))
        loaded, indices = shaped(self.element, lanes), [variables.value(start).value]
        return Scalar(vector.load(loaded, self.flat, indices, alignment=self._alignment(start)))

    def _gather(self, addresses: Scalar, lanes: int) -> Scalar:
        every, rest = constant(1, i(1), lanes).value, constant(0, self.element, lanes).value
        return Scalar(
            vector.gather(rest.type, self.flat, [as_index(0).value], addresses.value, every, rest)
        )

    def masked_load(self, address: Linear, mask: Scalar, otherwise: Scalar) -> Scalar:
        """Of neighbouring elements. Lanes that are masked off may lie outside the buffer."""
        start = self.variables.in_lane(address, 0)
        if self.variables.live_lanes(address) is None:
            return self._load_where(start, mask, otherwise)
        live = self.variables.mask(address)
        loaded = self._load_where(start, mask & live, otherwise)
        return select(live, loaded, extract(loaded, 0))

    def _load_where(self, start: Linear, mask: Scalar, otherwise: Scalar) -> Scalar:
        indices, rest = [self.variables.value(start).value], otherwise.spread(mask.lanes).value
        return Scalar(vector.maskedload(rest.type, self.flat, indices, mask.value, rest))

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
            if variables.live_lanes(address) is None:
                vector.store(stored, self.flat, indices, alignment=self._alignment(start))
            else:
                vector.maskedstore(self.flat, indices, variables.mask(address).value, stored)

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


def halves(value: Scalar) -> list[Scalar]:
    """Of a vector, without its last lane if it has an odd number."""
    half = (value.lanes or 1) // 2
    parts = (list(range(start, start + half)) for start in (0, half))
    return [Scalar(vector.shuffle(value.value, value.value, lanes)) for lanes in parts]


def reduce_lanes(value: Scalar, combine: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
    """Combines a vector's lanes into a scalar, half with half."""
    odd_lanes = []
    while (lanes := value.lanes or 1) > 1:
        if lanes % 2:
            odd_lanes.append(extract(value, lanes - 1))
        value = combine(*halves(value))
    return reduce(combine, odd_lanes, extract(value, 0))


def _iota(count: int, element: ir.Type) -> Scalar:
    numbers = [ir.IntegerAttr.get(element, lane) for lane in range(count)]
    dense = ir.DenseElementsAttr.get(numbers, shaped(element, count))
    return Scalar(arith.ConstantOp(dense.type, dense).result)
