"""What this machine's CPU offers."""

import math
import os
from functools import cache
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")


@cache
def _cpu_info() -> dict[str, str]:
    fields = {}
    with open("/proc/cpuinfo") as lines:
        for line in lines:
            if not line.strip():
                break  # the first core speaks for all
            name, _, value = line.partition(":")
            fields[name.strip()] = value.strip()
    return fields


def cpu_features() -> frozenset[str]:
    info = _cpu_info()
    return frozenset(info.get("flags", info.get("Features", "")).split())


def cpu_name() -> str:
    info = _cpu_info()
    return info.get("model name") or f"{os.uname().machine} {info.get('CPU part', '')}".strip()


def usable_cores() -> int:
    """The cores that this process may run on, or its container's quota if that is less."""
    cores = len(os.sched_getaffinity(0))
    return max(1, math.ceil(min(cores, _quota(_CGROUPS))))


@cache
def _quota(root: Path) -> float:
    """The tightest CPU limit, in cores, of this process's control group and those above it."""
    limits = [_words(root / "cpu/cpu.cfs_quota_us") + _words(root / "cpu/cpu.cfs_period_us")]
    groups = [word[4:] for word in _words(Path("/proc/self/cgroup")) if word.startswith("0::/")]
    group = Path(groups[0] if groups else "")
    limits += [_words(root / folder / "cpu.max") for folder in (group, *group.parents)]
    shares = [int(pair[0]) / int(pair[1]) for pair in limits if pair and pair[0].isdigit()]
    return min(shares, default=math.inf)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
