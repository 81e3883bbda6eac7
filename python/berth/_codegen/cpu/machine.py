"""What the emitters know of a CPU."""

import platform
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from llvmlite import binding
from mlir import ir

from ..._errors import UnsupportedError
from ..._runtime.machine import cpu_features
from ..llvm import LlvmTarget

_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"

# What each level of x86-64 adds, as /proc/cpuinfo spells it.
_X86_LEVELS = {
    "x86-64-v2": ("cx16", "lahf_lm", "popcnt", "pni", "ssse3", "sse4_1", "sse4_2"),
    "x86-64-v3": ("avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"),
    "x86-64-v4": ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
}

BF16, VNNI, AMX_BF16, AMX_INT8 = "avx512_bf16", "avx512_vnni", "amx_bf16", "amx_int8"
# What the host may have beyond its level, with LLVM's names. Only kernels that use one need it.
EXTENSIONS = {
    BF16: ("+avx512bf16",),
    VNNI: ("+avx512vnni",),
    AMX_BF16: ("+amx-tile", "+amx-bf16", "+avx512bf16"),
    AMX_INT8: ("+amx-tile", "+amx-int8", "+avx512vnni"),
}


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    vector_bytes: int
    registers: int
    has_fma: bool
    features: tuple[str, ...] = ()  # that its code needs
    extensions: tuple[str, ...] = ()
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    tune: str = "generic"  # the CPU whose instruction timings LLVM schedules for
    float_bytes: int = 4  # of the floats that an emitter's tiles and scratch hold

    @property
    def converts_f16(self) -> bool:
        return bool({"f16c", "asimd"} & set(self.features))

    @property
    def lanes(self) -> int:
        return self.vector_bytes // self.float_bytes

    @property
    def float_type(self) -> ir.Type:
        return ir.F64Type.get() if self.float_bytes == 8 else ir.F32Type.get()

    @property
    def is_x86(self) -> bool:
        return self.triple == _X86

    @property
    def has_masked_loads(self) -> bool:
        return "avx" in self.features

    @property
    def has_fast_gathers(self) -> bool:
        """They are slow on AMD's CPUs, and microcode has slowed them on Intel's before AMX."""
        return AMX_BF16 in self.extensions

    @property
    def llvm(self) -> LlvmTarget:
        return LlvmTarget(self.triple, self.cpu)


NEON = Machine(_ARM, "generic", vector_bytes=16, registers=32, has_fma=True, features=("asimd",))


def _x86(level: str) -> Machine:
    levels = list(_X86_LEVELS)
    features = sum((_X86_LEVELS[name] for name in levels[: levels.index(level) + 1]), ())
    vector_bytes = 16 << levels.index(level)
    registers = 32 if vector_bytes == 64 else 16
    return Machine(_X86, level, vector_bytes, registers, "fma" in features, features)


@cache
def machine_for(target: str) -> Machine:
    """The host's code uses a whole level of x86-64, so that a few flags say where it runs."""
    if target == "cpu:aarch64":
        return NEON
    if target != "cpu":
        return _x86(target.removeprefix("cpu:"))
    if platform.machine() == "aarch64":
        machine = NEON
    else:
        usable = [m for m in map(_x86, _X86_LEVELS) if cpu_features().issuperset(m.features)]
        if not usable:
            raise UnsupportedError("Berth's CPU code needs AArch64, or x86-64 with SSE 4.2")
        machine = usable[-1]
        if machine.vector_bytes == 64:
            machine = replace(machine, extensions=tuple(sorted(cpu_features() & set(EXTENSIONS))))
    return replace(
        machine,
        l1_bytes=_cache_bytes(1) or machine.l1_bytes,
        l2_bytes=_cache_bytes(2) or machine.l2_bytes,
        tune=binding.get_host_cpu_name(),
    )


def _cache_bytes(level: int) -> int | None:
    try:
        for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
            found, kind, size = (
                (folder / f).read_text().strip() for f in ("level", "type", "size")
            )
            if int(found) == level and kind != "Instruction":
                return int(size.removesuffix("K")) << 10
    except (OSError, ValueError):
        pass
    return None
