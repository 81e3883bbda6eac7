"""The checks of a run's shapes, with what to say when each fails."""

from collections.abc import Iterable, Iterator
from string import Formatter

from .._plan import Variant
from .._sizes import (
    HELD,
    RESERVED,
    Axis,
    Dimension,
    Guard,
    Late,
    Polynomial,
    Size,
    named,
    names_in,
    parse,
)
from .axes import axis_name
from .instructions import Instructions, Opcode, Slot
from .names import shape_text

# Text, and the slots whose sizes stand between.
Message = list[str | Slot]
_LEAST = -(2**63)


def input_dims(variant: Variant) -> list[Dimension]:
    """Those that come from an input's axis. A state's own two are not the user's business."""
    return [
        d for d in variant.dims if isinstance(d.source, Axis) and d.source not in (HELD, RESERVED)
    ]


def dim_title(variant: Variant, dim: Dimension) -> str:
    """The name that a user knows the dim by, and can give in `dims`."""
    if isinstance(dim.source, Axis) and not dim.label:
        return axis_name(variant.inputs[dim.source.input].name, dim.source.axis)
    return dim.label or dim.name


def pinned(variant: Variant) -> list[dict[str, str]]:
    """Each `dim` that had to be fixed, with the `node` that fixed it."""
    titles = {dim.name: dim_title(variant, dim) for dim in variant.dims}
    return [{"dim": titles.get(g.pins, g.pins), "node": g.node} for g in variant.guards if g.pins]


def message_parts(guard: Guard) -> list[str | Size]:
    """Its text, and the sizes that stand in it between braces."""
    if not guard.message:
        return [f"the program needs {guard}"]
    parts: list[str | Size] = []
    for text, size, *_ in Formatter().parse(guard.message):
        parts += [text] if size is None else [text, parse(size)]
    return parts


class Guards:
    """Emits the checks in order: ranks, fixed axes, ranges, axes that follow, then the model's."""

    def __init__(self, variant: Variant, instructions: Instructions) -> None:
        self.records: list[tuple[bool, Message]] = []  # whether it is required, and what to say
        self._variant, self._code = variant, instructions
        self._sources = {dim.name: dim for dim in input_dims(variant)}
        self._late = {d.name: d for d in variant.dims if isinstance(d.source, Late)}
        self._roots: dict[str, set[str]] = {}  # those of both kinds on which each dim depends
        for dim in variant.dims:
            source = dim.source
            self._roots[dim.name] = (
                {dim.name} if isinstance(source, Axis | Late) else self._under(source)
            )

        self._check_ranks()
        self._check_axes((axis, size) for axis, size in self._axes() if isinstance(size, int))
        for dim in self._sources.values():
            self._check_range(dim)
        sources = {dim.source for dim in self._sources.values()}
        following = [(axis, size) for axis, size in self._axes() if isinstance(size, Polynomial)]
        self._check_axes(pair for pair in following if pair[0] not in sources)
        for dim in self._late.values():
            if dim.min > _LEAST or dim.max is not None:
                self._check_range(dim)
        for guard in variant.guards:
            self._check_guard(guard)
        # A guard has made each of these dims equal to something else, and it knows the node.
        self._check_axes(pair for pair in following if pair[0] in sources)
        too_large = "the sizes are too large: a count of bytes or elements would pass 2**63"
        self.overflow = self._add(True, [too_large, *self._where(self._sources)])

    def _axes(self) -> Iterator[tuple[Axis, Size]]:
        """Those whose size is not a dim of their own."""
        own = {(dim.source, named(dim.name)) for dim in self._sources.values()}
        for number, spec in enumerate(self._variant.inputs):
            pairs = ((Axis(number, axis), size) for axis, size in enumerate(spec.shape))
            yield from (pair for pair in pairs if pair not in own)

    def _check_ranks(self) -> None:
        for number, spec in enumerate(self._variant.inputs):
            rank, wanted = self._code.rank(number), len(spec.shape)
            message: Message = [f"input {spec.name!r} has rank ", rank, f", not {wanted}"]
            self._expect(Opcode.EXPECT_ZERO, self._code.difference(rank, wanted), False, message)

    def _check_axes(self, axes: Iterable[tuple[Axis, Size]]) -> None:
        for axis, size in axes:
            slot, spec = self._code.axis(axis), self._variant.inputs[axis.input]
            message: Message = [f"axis {axis.axis} of input {spec.name!r} is ", slot]
            message += [f", but the program takes {shape_text(map(self._text, spec.shape))}"]
            message += self._where(self._under(size))
            self._expect(Opcode.EXPECT_ZERO, self._code.difference(slot, size), False, message)

    def _check_range(self, dim: Dimension) -> None:
        size = named(dim.name)
        takes = f"at least {dim.min}" if dim.max is None else f"{dim.min} to {dim.max}"
        message = [*self._describe(dim), f", but the program was compiled for {takes}"]
        for margin in (size - dim.min, *([] if dim.max is None else [dim.max - size])):
            self._expect(Opcode.EXPECT_NOT_NEGATIVE, self._code.slot(margin), True, message)

    def _check_guard(self, guard: Guard) -> None:
        message: Message = [f"node {guard.node!r}: "] if guard.node else []
        for part in message_parts(guard):
            message.append(part if isinstance(part, str) else self._code.slot(part))
        kind = Opcode.EXPECT_ZERO if guard.is_equality else Opcode.EXPECT_NOT_NEGATIVE
        slot = self._code.slot(guard.size)
        self._expect(kind, slot, guard.is_required, message + self._where(self._under(guard.size)))

    def _expect(self, kind: Opcode, slot: Slot, is_required: bool, message: Message) -> None:
        self._code.emit(kind, slot, self._add(is_required, message))

    def _add(self, is_required: bool, message: Message) -> int:
        self.records.append((is_required, message))
        return len(self.records) - 1

    def _under(self, size: Size) -> set[str]:
        return {root for name in names_in(size) for root in self._roots[name]}

    def _where(self, names: Iterable[str]) -> Message:
        message: Message = []
        for dim in (self._sources | self._late).values():
            if dim.name in names:
                message += [", and " if message else "; here ", *self._describe(dim)]
        return message

    def _describe(self, dim: Dimension) -> Message:
        if not isinstance(dim.source, Axis):
            slot = self._code.dim_slots[dim.name]
            return [f"{dim.name} is ", slot, f" (computed for node {dim.label!r})"]
        title = repr(dim_title(self._variant, dim))
        place = f"input {self._variant.inputs[dim.source.input].name!r} (axis {dim.source.axis})"
        return [f"dimension {title} is ", self._code.axis(dim.source), f" in {place}"]

    def _text(self, size: Size) -> str:
        dim = self._sources.get(str(size))
        return (dim and dim.label) or str(size)
