"""The names of the targets. What each one can do is in its back end."""

from ._errors import InputError, did_you_mean

CPU_TARGETS = ("cpu", "cpu:x86-64-v2", "cpu:x86-64-v3", "cpu:x86-64-v4")
AMD_TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")


def is_amd(target: str) -> bool:
    return target in AMD_TARGETS


def check_target(target: str) -> str:
    known = CPU_TARGETS + AMD_TARGETS
    if target not in known:
        hint = did_you_mean(target, known)
        raise InputError(f"unknown target {target!r}{hint} The targets are {', '.join(known)}")
    return target
