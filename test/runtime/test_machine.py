import platform
import re
from pathlib import Path

import pytest

from berth._runtime import machine

V1 = "sys/fs/cgroup/cpu,cpuacct"


def v1_limit(group, quota):
    return {f"{V1}{group}/cpu.cfs_quota_us": quota, f"{V1}{group}/cpu.cfs_period_us": "100000"}


def siblings(*lists):
    folder = "sys/devices/system/cpu"
    return {f"{folder}/cpu{n}/topology/thread_siblings_list": each for n, each in enumerate(lists)}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"sys/fs/cgroup/cpu.max": "150000 100000"}, 2),
        ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ("0::/a/b", {"sys/fs/cgroup/a/cpu.max": "3 1", "sys/fs/cgroup/a/b/cpu.max": "5 1"}, 3),
        ("4:cpu,cpuacct:/outside/of/the/container", v1_limit("", "300000"), 3),
        ("5:cpuset:/\n4:cpu,cpuacct:/a/b", v1_limit("", "-1") | v1_limit("/a", "50000"), 1),
        ("4:cpu,cpuacct:/a", v1_limit("/a", "-1") | v1_limit("/other", "50000"), 8),
        ("", siblings(*["0,4", "1,5", "2,6", "3,7"] * 2), 4),
        ("", siblings("0-1", "0-1", "2-3", "2-3", "4", "5", "6", "7"), 6),
    ],
)
def test_quotas_and_hyperthreads(tmp_path, groups, files, cores):
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine._cores(frozenset(range(8)), str(tmp_path)) == cores


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it lists x86's features")
def test_the_cpu_and_the_kernel_agree_on_the_features():
    listed = set(Path("/proc/cpuinfo").read_text().split())
    source = (Path(__file__).parents[2] / "native/runtime/Features.cpp").read_text()
    probed = set(re.findall(r'\{"(\w+)", \d', source))
    assert {"sse4_2", "avx2", "avx512f"} < probed
    assert machine.cpu_features() == probed & listed
