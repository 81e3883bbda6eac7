"""The targets' names, and the kind of each. What a target can do is in its back end."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from ._errors import InputError, did_you_mean

CPU_TARGETS = ("cpu", "cpu:x86-64-v2", "cpu:x86-64-v3", "cpu:x86-64-v4", "cpu:aarch64")


class Card(NamedTuple):
    """The card that an AMD target is tuned for. Its code is right on any card of that target."""

    name: str
    family: str  # of instruction sets, in `_codegen/amd/targets.py`
    units: int  # that each run a workgroup
    gigahertz: float
    gigabytes_per_second: int
    registers: int  # that the waves of a SIMD share, per lane
    aliases: str  # a pattern for the names of all the target's cards


CARDS = {
    "gfx908": Card("MI100", "CDNA1", 120, 1.5, 1229, 256, "mi100"),
    "gfx90a": Card("MI210", "CDNA2", 104, 1.7, 1600, 512, "mi2[15]0x?"),
    "gfx942": Card("MI300X", "CDNA3", 304, 2.1, 5300, 512, "mi30[08][ax]?|mi325x?"),
    "gfx950": Card("MI355X", "CDNA4", 256, 2.4, 8000, 512, "mi35[05]x?"),
    "gfx1030": Card("RX 6900 XT", "RDNA2", 40, 2.25, 512, 1024, "(rx)?6(800|900|950)(xt)?|w6800"),
    "gfx1100": Card("RX 7900 XTX", "RDNA3", 48, 2.5, 960, 1536, "(rx)?7900(xtx?|gre)?|w7[89]00"),
    "gfx1101": Card("RX 7800 XT", "RDNA3", 30, 2.43, 624, 1536, "(rx)?7[78]00(xt)?|w7700"),
    "gfx1102": Card("RX 7600", "RDNA3", 16, 2.66, 288, 1024, "(rx)?7600(xt)?|w7[56]00"),
    "gfx1150": Card("Radeon 890M", "RDNA3", 8, 2.9, 120, 1024, "8[89]0m"),
    "gfx1151": Card("Radeon 8060S", "RDNA3", 20, 2.9, 256, 1536, "80[456]0s"),
    "gfx1200": Card("RX 9060 XT", "RDNA4", 16, 3.13, 320, 1536, "(rx)?9060(xt)?"),
    "gfx1201": Card("RX 9070 XT", "RDNA4", 32, 2.97, 640, 1536, "(rx)?9070(xt|gre)?|r9700"),
}
AMD_TARGETS = tuple(CARDS)
TARGETS = CPU_TARGETS + AMD_TARGETS


@dataclass(frozen=True)
class TargetKind:
    """All that differs between kinds of target, outside their back ends and devices."""

    backend: str  # its class, as `pkgutil.resolve_name` takes it
    devices: tuple[str, ...]  # those that run its code; the first is the default
    code_suffix: str


CPU = TargetKind("berth._codegen.cpu.backend:CpuBackend", ("cpu",), ".so")
AMD = TargetKind("berth._codegen.amd.backend:AmdBackend", ("hip", "sim"), ".hsaco")

# As `rocminfo` prints it. Berth's code runs with either setting of these features.
_TARGET_ID = re.compile(r"(?:amdgcn-amd-amdhsa--)?(gfx\w+)(?::(?:xnack|sramecc)[+-])*")
_SOME_GPU = re.compile(r"gfx([6-8][01]|9[045]|10[13]|11[057]|12[05])[0-9a-f]")


def kind_of(target: str) -> TargetKind:
    return CPU if target.startswith("cpu") else AMD


def is_amd(target: str) -> bool:
    return target in AMD_TARGETS


def check_target(target: str) -> str:
    """The one spelling of a target's name. A card's name stands for its target."""
    name = _usual_spelling(str(target))
    if name in TARGETS:
        return name
    # The nearest name would be another GPU's, whose code doesn't run on this one.
    if _SOME_GPU.fullmatch(name):
        problem = f"Berth can't compile for the GPU {name}."
    else:
        problem = f"unknown target {target!r}{did_you_mean(name, TARGETS)}"
    raise InputError(f"{problem} The targets are {', '.join(TARGETS)}")


def _usual_spelling(target: str) -> str:
    name = target.strip().lower().replace("x86_64", "x86-64").replace("arm64", "aarch64")
    if found := _TARGET_ID.fullmatch(name):
        return found[1]
    bare = re.sub(r"amd|instinct|radeon|pro|ai|[\s_-]", "", name)
    return next((gfx for gfx, card in CARDS.items() if re.fullmatch(card.aliases, bare)), name)
