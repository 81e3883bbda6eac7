"""What each AMD target can do. No emitter asks for a target's name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from mlir import ir

from ..._sizes import Size, known
from ..._targets import CARDS, Card
from .instructions import TILE, WMMA_RDNA3, WMMA_RDNA4, WMMA_RDNA4_BYTES, MatrixInstruction, mfma

SIMDS = 4  # in a unit
ACCESS_BYTES = 16  # the most that a lane loads or stores with one instruction


@dataclass(frozen=True, eq=False)
class Target:
    """A *unit* runs a workgroup and has one LDS: a compute unit, or on RDNA a pair of them.

    The card's counts and rates steer the choice of tiles, and the estimates.
    """

    card: Card
    wave_size: int
    matrix: Mapping[str, MatrixInstruction]  # by the factors' element type
    vector_flops: int  # of f32, per SIMD and cycle
    dies: int = 1  # which take workgroups in turn, and have an L2 cache each
    unit_lds_bytes: int = 64 << 10
    workgroup_lds_bytes: int = 64 << 10
    register_granule: int = 8
    has_own_agprs: bool = False  # as many again, where other targets take them from `registers`
    barriers_wait_for_loads: bool = False
    # RDNA has buffer loads too, but the emulator could not check them there.
    uses_buffer_loads: bool = True
    # What a tiling may plan for, of the 256 that an instruction can name. LLVM needs some room,
    # and more where operands are vectors of eight registers.
    register_budget: int = 232
    max_waves: int = 8  # per SIMD

    def instruction(self, element: ir.Type) -> MatrixInstruction | None:
        return self.matrix.get(str(element))

    def register_share(self, threads: int) -> float:
        """Of the 256 that a wave can name, if a unit is to hold a workgroup of this size."""
        waves = -(-threads // (self.wave_size * SIMDS))
        return min(self.card.registers // waves / 256, 1)

    @property
    def lanes(self) -> int:
        """How many threads give every SIMD one wave."""
        return self.card.units * SIMDS * self.wave_size

    @property
    def launch_elements(self) -> int:
        """A pass over fewer takes less time than a launch."""
        return self.card.units * 2048

    def workgroup_size(self, threads: Size) -> int:
        """For this many independent threads. Small workgroups spread few over more units."""
        return self.wave_size if known(threads <= self.lanes) else 256

    def resident_workgroups(self, threads: int, registers: int, lds_bytes: int) -> int:
        """How many workgroups a unit holds at once."""
        granules = max(-(-registers // self.register_granule), 1)
        waves = min(self.card.registers // (granules * self.register_granule), self.max_waves)
        fitting = waves * SIMDS // -(-threads // self.wave_size)
        return min(fitting, self.unit_lds_bytes // lds_bytes) if lds_bytes else fitting

    def flops_per_second(self, element: str) -> float:
        instruction = self.matrix.get(element)
        per_simd = self.vector_flops
        if instruction:
            per_simd = 2 * TILE * TILE * instruction.depth // instruction.cycles
        return per_simd * SIMDS * self.card.units * self.card.gigahertz * 1e9


def _rdna(card: Card, matrix: Mapping[str, MatrixInstruction], vector_flops: int = 128) -> Target:
    return Target(
        card,
        wave_size=32,
        matrix=matrix,
        vector_flops=vector_flops,
        unit_lds_bytes=128 << 10,
        register_granule=card.registers // 64,
        uses_buffer_loads=False,
        register_budget=200,
        max_waves=16,
    )


def _mfmas(cycles: int, **depths: int) -> dict[str, MatrixInstruction]:
    narrow = {element: mfma(depth, cycles=cycles) for element, depth in depths.items()}
    return {"f32": mfma(4, cycles=32), **narrow}


_cdna = partial(Target, wave_size=64)
_FAMILIES: dict[str, Callable[[Card], Target]] = {
    "CDNA1": partial(
        _cdna,
        matrix=_mfmas(32, f16=16, bf16=8, i8=16),
        vector_flops=32,
        register_granule=4,
        has_own_agprs=True,
        barriers_wait_for_loads=True,
        register_budget=200,
        max_waves=10,
    ),
    "CDNA2": partial(_cdna, matrix=_mfmas(32, f16=16, bf16=16, i8=16), vector_flops=32),
    "CDNA3": partial(
        _cdna, matrix=_mfmas(16, f16=16, bf16=16, i8=32, f8E4M3FNUZ=32), vector_flops=64, dies=8
    ),
    "CDNA4": partial(
        _cdna,
        matrix=_mfmas(16, f16=32, bf16=32, i8=64, f8E4M3FN=32),
        vector_flops=64,
        dies=8,
        unit_lds_bytes=160 << 10,
        workgroup_lds_bytes=160 << 10,
    ),
    "RDNA2": partial(_rdna, matrix={}, vector_flops=64),
    "RDNA3": partial(_rdna, matrix=dict.fromkeys(("f16", "bf16", "i8"), WMMA_RDNA3)),
    "RDNA4": partial(
        _rdna,
        matrix=dict.fromkeys(("f16", "bf16"), WMMA_RDNA4)
        | dict.fromkeys(("i8", "f8E4M3FN"), WMMA_RDNA4_BYTES),
    ),
}

TARGETS = {name: _FAMILIES[card.family](card) for name, card in CARDS.items()}
