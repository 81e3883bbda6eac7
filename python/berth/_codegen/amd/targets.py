"""What each AMD target can do. No emitter asks for a target's name."""

from collections.abc import Mapping
from dataclasses import dataclass

from mlir import ir

from ..._sizes import Size, known
from .instructions import TILE, WMMA_RDNA3, WMMA_RDNA4, WMMA_RDNA4_BYTES, MatrixInstruction, mfma

SIMDS = 4  # in a unit
ACCESS_BYTES = 16  # the most that a lane loads or stores with one instruction


@dataclass(frozen=True, eq=False)
class Target:
    """A *unit* runs a workgroup and has one LDS: a compute unit, or on RDNA a pair of them.

    The counts and rates are those of `card`. They steer the choice of tiles and the estimates;
    the code is right on any card with this instruction set.
    """

    name: str
    card: str
    wave_size: int
    matrix: Mapping[str, MatrixInstruction]  # by the factors' element type
    units: int
    gigahertz: float
    gigabytes_per_second: int
    vector_flops: int  # of f32, per SIMD and cycle
    dies: int = 1  # which take workgroups in turn, and have an L2 cache each
    unit_lds_bytes: int = 64 << 10
    workgroup_lds_bytes: int = 64 << 10
    registers: int = 512  # that the waves of a SIMD share, per lane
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
        return min(self.registers // waves / 256, 1)

    @property
    def lanes(self) -> int:
        """How many threads give every SIMD one wave."""
        return self.units * SIMDS * self.wave_size

    @property
    def launch_elements(self) -> int:
        """A pass over fewer takes less time than a launch."""
        return self.units * 2048

    def workgroup_size(self, threads: Size) -> int:
        """For this many independent threads. Small workgroups spread few over more units."""
        return self.wave_size if known(threads <= self.lanes) else 256

    def resident_workgroups(self, threads: int, registers: int, lds_bytes: int) -> int:
        """How many workgroups a unit holds at once."""
        granules = max(-(-registers // self.register_granule), 1)
        waves = min(self.registers // (granules * self.register_granule), self.max_waves)
        fitting = waves * SIMDS // -(-threads // self.wave_size)
        return min(fitting, self.unit_lds_bytes // lds_bytes) if lds_bytes else fitting

    def flops_per_second(self, element: str) -> float:
        instruction = self.matrix.get(element)
        per_simd = self.vector_flops
        if instruction:
            per_simd = 2 * TILE * TILE * instruction.depth // instruction.cycles
        return per_simd * SIMDS * self.units * self.gigahertz * 1e9


def _radeon(
    name: str,
    card: str,
    matrix: Mapping[str, MatrixInstruction],
    units: int,
    gigahertz: float,
    gigabytes_per_second: int,
    registers: int = 1536,
    vector_flops: int = 128,
) -> Target:
    return Target(
        name,
        card,
        wave_size=32,
        matrix=matrix,
        units=units,
        gigahertz=gigahertz,
        gigabytes_per_second=gigabytes_per_second,
        vector_flops=vector_flops,
        unit_lds_bytes=128 << 10,
        registers=registers,
        register_granule=registers // 64,
        uses_buffer_loads=False,
        register_budget=200,
        max_waves=16,
    )


_RDNA3 = dict.fromkeys(("f16", "bf16", "i8"), WMMA_RDNA3)
_RDNA4 = {
    "f16": WMMA_RDNA4,
    "bf16": WMMA_RDNA4,
    "i8": WMMA_RDNA4_BYTES,
    "f8E4M3FN": WMMA_RDNA4_BYTES,
}

_ROWS = (
    Target(
        "gfx908",
        card="MI100",
        wave_size=64,
        matrix={
            "f32": mfma(4, cycles=32),
            "f16": mfma(16, cycles=32),
            "bf16": mfma(8, cycles=32),
            "i8": mfma(16, cycles=32),
        },
        units=120,
        gigahertz=1.5,
        gigabytes_per_second=1229,
        vector_flops=32,
        registers=256,
        register_granule=4,
        has_own_agprs=True,
        barriers_wait_for_loads=True,
        register_budget=200,
        max_waves=10,
    ),
    Target(
        "gfx90a",
        card="MI210",
        wave_size=64,
        matrix={
            "f32": mfma(4, cycles=32),
            "f16": mfma(16, cycles=32),
            "bf16": mfma(16, cycles=32),
            "i8": mfma(16, cycles=32),
        },
        units=104,
        gigahertz=1.7,
        gigabytes_per_second=1600,
        vector_flops=32,
    ),
    Target(
        "gfx942",
        card="MI300X",
        wave_size=64,
        matrix={
            "f32": mfma(4, cycles=32),
            "f16": mfma(16, cycles=16),
            "bf16": mfma(16, cycles=16),
            "i8": mfma(32, cycles=16),
            "f8E4M3FNUZ": mfma(32, cycles=16),
        },
        units=304,
        gigahertz=2.1,
        gigabytes_per_second=5300,
        vector_flops=64,
        dies=8,
    ),
    Target(
        "gfx950",
        card="MI355X",
        wave_size=64,
        matrix={
            "f32": mfma(4, cycles=32),
            "f16": mfma(32, cycles=16),
            "bf16": mfma(32, cycles=16),
            "i8": mfma(64, cycles=16),
            "f8E4M3FN": mfma(32, cycles=16),
        },
        units=256,
        gigahertz=2.4,
        gigabytes_per_second=8000,
        vector_flops=64,
        dies=8,
        unit_lds_bytes=160 << 10,
        workgroup_lds_bytes=160 << 10,
    ),
    _radeon("gfx1030", "RX 6900 XT", {}, 40, 2.25, 512, registers=1024, vector_flops=64),
    _radeon("gfx1100", "RX 7900 XTX", _RDNA3, 48, 2.5, 960),
    _radeon("gfx1101", "RX 7800 XT", _RDNA3, 30, 2.43, 624),
    _radeon("gfx1102", "RX 7600", _RDNA3, 16, 2.66, 288, registers=1024),
    _radeon("gfx1150", "Radeon 890M", _RDNA3, 8, 2.9, 120, registers=1024),
    _radeon("gfx1151", "Radeon 8060S", _RDNA3, 20, 2.9, 256),
    _radeon("gfx1200", "RX 9060 XT", _RDNA4, 16, 3.13, 320),
    _radeon("gfx1201", "RX 9070 XT", _RDNA4, 32, 2.97, 640),
)

TARGETS = {target.name: target for target in _ROWS}
