"""Products with a weight that stays quantised, in the order in which the model has its codes.

For a few rows, a team of lanes streams each column, and unpacks its codes in registers. For more,
the tiled product unpacks each block of the weight on its way into LDS.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd

from mlir import ir
from mlir.dialects import vector

from ..._ir.contraction import Factor
from ..._ir.generic import Linear, identity, splat_value
from ..._ir.layout import Layout, Packing
from ..._ir.quantized import Dequantization, PerBlock, QuantizedProduct
from ..._ir.scalar import Scalar, constant, fma, select
from ..._ir.types import compute_type, f32
from ..._sizes import ceil_div, indicator, product
from ..backend import Port, Site
from ..evaluator import Evaluator
from ..indexing import address, reduce_lanes
from .base import Alternative, next_power_of_two
from .box import LoopBox, below, both, guarded
from .factors import FactorMatrix
from .packing import Numbers
from .product import AmdProductEmitter
from .supplies import Load, StagedSupply
from .targets import ACCESS_BYTES, Target
from .workgroup import Workgroup

_FEW_ROWS = 4  # each streams the weight for itself, and all but the first find it in the cache
_THREADS = 256
_BUSY_THREADS = 2048  # for each unit
_MOST_COLUMNS = 4  # of a team, which share its loads of the row
_CHUNK_MULTIPLE = 8  # no chunk of a tile has more steps, so none crosses a block's end


@dataclass(frozen=True)
class _Codes:
    """Some neighbouring bytes of one block, as they were loaded."""

    bytes: Scalar
    scale: Scalar
    zero: Scalar

    @classmethod
    def load(
        cls, evaluator: Evaluator, weight: Dequantization, column: Linear, first: Scalar, count: int
    ) -> "_Codes":
        """The bytes from `first * count` on."""
        pieces = weight.block_bytes // count
        block, piece = evaluator.unflatten(first, (weight.blocks, pieces))

        def of_block(values: PerBlock) -> Scalar:
            if isinstance(values, ir.Value):
                return evaluator.element(values, (column, block))
            return constant(values, f32())

        codes = evaluator.element(
            weight.codes, (column, block, piece * count + evaluator.lane(count))
        )
        return cls(codes.spread(count).unsigned(), of_block(weight.scales), of_block(weight.zeros))

    def centered(self, weight: Dequantization) -> Scalar:
        """A lane for each code, less the zero point."""
        mask = (1 << weight.bits) - 1
        parts = [self.bytes >> n * weight.bits & mask for n in range(weight.parts)]
        parts = [part.cast(f32()) for part in parts]
        while len(parts) > 1:
            half = len(parts) // 2
            pairs = zip(parts[:half], parts[half:], strict=True)
            parts = [Scalar(vector.interleave(a.value, b.value)) for a, b in pairs]
        return parts[0] - self.zero.unsigned().cast(f32())


@dataclass(frozen=True, eq=False)
class _FlatMatrix(FactorMatrix):
    """Its port has one axis for the bytes and parts of a block."""

    weight: Dequantization

    def padded_dimensions(self) -> list[int]:
        return []


@dataclass(frozen=True)
class _CodeLoad(Load):
    codes: _Codes | None = None


class _CodeSupply(StagedSupply):
    matrix: _FlatMatrix

    def _load(
        self, row: dict[int, Linear], depth: dict[int, Linear], inside: Scalar | None
    ) -> Load:
        evaluator, width, weight = self.evaluator, self.depth.width, self.matrix.weight
        (block, within), column = depth.values(), next(iter(row.values()), Linear())
        k = block * weight.block_size + within
        piece = evaluator.value(evaluator.in_lane(k, 0)).unsigned() / width
        piece = piece if inside is None else piece.minimum(self.depth.pieces - 1)
        codes = _Codes.load(evaluator, weight, column, piece, width // weight.parts)
        return _CodeLoad(codes.bytes, inside, codes=codes)

    def _element(self, load: Load) -> Scalar:
        assert isinstance(load, _CodeLoad) and load.codes
        weights = load.codes.centered(self.matrix.weight) * load.codes.scale.widened()
        return weights if load.inside_depth is None else select(load.inside_depth, weights, 0)


def can_unpack(site: Site, found: QuantizedProduct) -> bool:
    lhs = site.arguments[found.contraction.lhs.argument]
    fits = found.weight.block_size % _CHUNK_MULTIPLE == 0 and found.weight.columns > 1
    return fits and compute_type(lhs.element) == f32() and _flat_rows(site, found) is not None


def _flat_rows(site: Site, found: QuantizedProduct) -> Layout | None:
    """The left-hand side as `[*rows, blocks, steps]`, if the steps of a block are evenly spaced."""
    lhs, shape = found.contraction.lhs, site.kernel.shape
    walk = address(site.arguments[lhs.argument].layout, lhs.access)
    loops = [number for number in range(len(shape) + 3) if number != len(shape) - 1]
    extents = tuple(found.contraction.extents[number] for number in loops)
    layout = Layout(extents, tuple(map(walk.coefficient, loops)), walk.constant)
    return layout.reshaped((*shape[:-1], extents[-3], product(extents[-2:])))


class AmdCodeProductEmitter(AmdProductEmitter):
    name = "quantized-weights"

    def __init__(self, site: Site, target: Target, found: QuantizedProduct) -> None:
        self.weight = weight = found.weight
        steps, rank = (weight.blocks, weight.block_size), len(site.kernel.shape)
        *rows, column, block, within = identity(rank + 2)
        lhs, layout = found.contraction.lhs, _flat_rows(site, found)
        assert layout
        contraction = replace(
            found.contraction,
            extents=(*site.kernel.shape, *steps),
            lhs=Factor(lhs.tensor, lhs.tensor, (*rows, block, within), (0,) * (rank + 1)),
            rhs=Factor(weight.codes, weight.codes, (column, block, within), (0, 0, 0)),
            k=(rank, rank + 1),
        )
        left = replace(site.arguments[lhs.argument], layout=layout, is_weight=False)
        # The weights take the type of the rows, so that a model in f16 uses that type's cores.
        right = Port(Layout.dense((weight.columns, *steps)), left.element)
        sides = (contraction.lhs, left, contraction.m), (contraction.rhs, right, contraction.n)
        matrices = [
            _FlatMatrix(contraction, factor, port, LoopBox.of(loops, contraction.extents), weight)
            for factor, port, loops in sides
        ]
        super().__init__(site, target, contraction, matrices=matrices)

    def weight_layouts(self) -> dict[int, Layout | Packing]:
        ports = {v.arg_number: self.site.arguments[v.arg_number] for v in self.weight.tensors}
        return {n: Layout.dense(port.layout.shape) for n, port in ports.items() if port.is_weight}

    @cached_property
    def _depth(self) -> Numbers:
        return self.contraction.k

    def wants_split(self) -> bool:
        return False

    def staged_supply(self, matrix: FactorMatrix) -> type[StagedSupply]:
        return _CodeSupply if matrix is self.rhs else StagedSupply

    def alternatives(self) -> list[Alternative]:
        rows = product(self.site.kernel.shape[:-1])
        has_few = indicator(rows <= _FEW_ROWS)
        streaming = Alternative(rows * self._workgroups_of_a_row, _THREADS, self._stream, has_few)
        tiled = [] if has_few == 1 else super().alternatives()
        return [streaming, *(replace(each, runs=each.runs * (1 - has_few)) for each in tiled)]

    @cached_property
    def _piece_bytes(self) -> int:
        """Of one load."""
        return gcd(self.weight.block_bytes, ACCESS_BYTES)

    @cached_property
    def _pieces(self) -> int:
        return self.weight.blocks * self.weight.block_bytes // self._piece_bytes

    @cached_property
    def _team(self) -> tuple[int, int]:
        """Its lanes and columns. Only where the GPU is full anyway does it spare idle lanes."""
        lanes, columns = min(next_power_of_two(self._pieces), self.target.wave_size), 1
        spare = self.weight.columns * lanes // (self.target.card.units * _BUSY_THREADS)
        while spare >= 2 and lanes > 4 and -self._pieces % lanes > self._pieces // 4:
            lanes, spare = lanes // 2, spare // 2
        while spare >= 2 and columns < _MOST_COLUMNS:
            columns, spare = 2 * columns, spare // 2
        return lanes, columns

    @property
    def _workgroups_of_a_row(self) -> int:
        lanes, columns = self._team
        return int(ceil_div(self.weight.columns, _THREADS // lanes * columns))

    def _stream(self, group: Workgroup) -> None:
        evaluator, weight, (lanes, count) = group.evaluator, self.weight, self._team
        shape, size = self.site.kernel.shape, self._piece_bytes * weight.parts
        *row, part = evaluator.unflatten(group.id, (*shape[:-1], self._workgroups_of_a_row))
        first = (
            evaluator.value(part).unsigned() * (_THREADS // lanes) + group.thread / lanes
        ) * count
        columns = [
            evaluator.variable((first + n).minimum(weight.columns - 1)) for n in range(count)
        ]
        lane, steps = group.thread % lanes, int(ceil_div(self._pieces, lanes))

        def add_piece(step: Sequence[Linear], totals: list[Scalar]) -> list[Scalar]:
            piece = lane + evaluator.value(step[0]) * lanes
            inside = below(piece, self._pieces, steps * lanes)
            piece = piece if inside is None else piece.minimum(self._pieces - 1)
            loaded = [_Codes.load(evaluator, weight, c, piece, self._piece_bytes) for c in columns]
            block, within = evaluator.unflatten(piece, (weight.blocks, weight.block_size // size))
            at = address(self.lhs.port.layout, (*row, block, within * size + evaluator.lane(size)))
            x = evaluator.arguments[self.lhs.factor.argument].load(at).widened()
            sums = [
                fma(_dot(x, codes.centered(weight)), codes.scale.widened(), total)
                for codes, total in zip(loaded, totals, strict=True)
            ]
            pairs = zip(sums, totals, strict=True)
            return sums if inside is None else [select(inside, *pair) for pair in pairs]

        totals = evaluator.fold([steps], [constant(0, f32())] * count, add_piece)
        totals = [group.all_reduce(total, Scalar.__add__, lanes) for total in totals]
        reach, op = self._workgroups_of_a_row * (_THREADS // lanes) * count, self.contraction.op
        for number, (column, total) in enumerate(zip(columns, totals, strict=True)):
            with guarded(both(lane.eq(0), below(first + number, weight.columns, reach))):
                if (initial := splat_value(op.outputs[0])) is None or initial.value != 0:
                    total += evaluator.element(op.outputs[0], (*row, column))
                evaluator.bind(op.result, (*row, column), total)
                evaluator.store_results((*row, column))


def _dot(a: Scalar, b: Scalar) -> Scalar:
    """In pairs, for the GPUs that have an instruction for two f32 at once."""
    total = constant(0, f32(), 2)
    for first in range(0, b.lanes or 1, 2):
        x, y = (Scalar(vector.shuffle(v.value, v.value, [first, first + 1])) for v in (a, b))
        total = fma(x, y, total)
    return reduce_lanes(total, Scalar.__add__)
