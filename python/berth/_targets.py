"""The names of the targets. What each one can do is in its back end."""

import difflib

from ._errors import InputError

CPU_TARGETS = ("cpu", "cpu:x86-64-v2", "cpu:x86-64-v3", "cpu:x86-64-v4")
AMD_TARGETS = ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201")


def is_amd(target: str) -> bool:
    return target in AMD_TARGETS


def check_target(target: str) -> str:
    known = CPU_TARGETS + AMD_TARGETS
    if target not in known:
        close = difflib.get_close_matches(str(target), known, 1)
        hint = f"did you mean {close[0]!r}? " if close else ""
        raise InputError(f"unknown target {target!r}; {hint}The targets are {', '.join(known)}")
    return target
