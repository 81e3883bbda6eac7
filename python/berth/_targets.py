"""The targets' names, and the kind of each. What a target can do is in its back end."""

import re
from dataclasses import dataclass

from ._errors import InputError, did_you_mean

CPU_TARGETS = ("cpu", "cpu:x86-64-v2", "cpu:x86-64-v3", "cpu:x86-64-v4", "cpu:aarch64")
AMD_TARGETS = (
    *("gfx908", "gfx90a", "gfx942", "gfx950"),
    *("gfx1030", "gfx1100", "gfx1101", "gfx1102", "gfx1150", "gfx1151", "gfx1200", "gfx1201"),
)
TARGETS = CPU_TARGETS + AMD_TARGETS


@dataclass(frozen=True)
class TargetKind:
    """All that differs between kinds of target, outside their back ends and devices."""

    backend: str  # its class, as `pkgutil.resolve_name` takes it
    devices: tuple[str, ...]  # those that run its code; the first is the default
    code_suffix: str


CPU = TargetKind("berth._codegen.cpu.backend:CpuBackend", ("cpu",), ".so")
AMD = TargetKind("berth._codegen.amd.backend:AmdBackend", ("hip", "sim"), ".hsaco")

_CARDS = {
    "gfx908": r"mi100",
    "gfx90a": r"mi2[15]0x?",
    "gfx942": r"mi30[08][ax]?|mi325x?",
    "gfx950": r"mi35[05]x?",
    "gfx1030": r"(rx)?6(800|900|950)(xt)?|w6800",
    "gfx1100": r"(rx)?7900(xtx?|gre)?|w7[89]00",
    "gfx1101": r"(rx)?7[78]00(xt)?|w7700",
    "gfx1102": r"(rx)?7600(xt)?|w7[56]00",
    "gfx1150": r"8[89]0m",
    "gfx1151": r"80[456]0s",
    "gfx1200": r"(rx)?9060(xt)?",
    "gfx1201": r"(rx)?9070(xt|gre)?|r9700",
}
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
    card = re.sub(r"amd|instinct|radeon|pro|ai|[\s_-]", "", name)
    return next((gfx for gfx, names in _CARDS.items() if re.fullmatch(names, card)), name)
