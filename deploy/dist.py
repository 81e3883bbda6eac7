"""Builds the two wheels and the C archive.

The runtime is compiled by Zig's Clang against an old glibc, and carries its own C++ library, so it
loads on older systems than this one. The dialect must match the MLIR wheels, so the whole package
is built by this machine's compiler. auditwheel gives each wheel the tag that is true of it.
"""

import argparse
import importlib.resources
import os
import platform
import runpy
import shlex
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = runpy.run_path(str(ROOT / "python/berth/_version.py"))["__version__"]
GLIBC = "2.28"
# The package's dependencies bring these, and it loads them before its own library.
MLIR_LIBRARIES = ("libMLIRPythonCAPI.so*", "libLLVM.so*")


def run(*command: object, **environment: str) -> None:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(
        list(map(str, command)), env=os.environ | environment | {"PATH": path}, check=True
    )


def portable_compiler(work: Path, machine: str) -> dict[str, str]:
    """The variables that make CMake use it."""
    script = work / "zig-c++"
    zig = str(importlib.resources.files("ziglang") / "zig")
    # Zig builds its C++ library anew for each set of such flags, so CMake's probes get them too.
    command = [zig, "c++", "-target", f"{machine}-linux-gnu.{GLIBC}", "-O3", "-fPIC", "-g0", "-s"]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    script.chmod(0o755)
    return {"CXX": str(script)}


def build_wheel(project: Path, work: Path, output: Path, **environment: str) -> None:
    folder = work / project.name
    run(
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "-q",
        "--no-deps",
        "-w",
        folder,
        project,
        **environment,
    )
    excluded = [f"--exclude={name}" for name in MLIR_LIBRARIES]
    run(
        sys.executable, "-m", "auditwheel", "repair", *excluded, "-w", output, *folder.glob("*.whl")
    )


def build_archive(work: Path, output: Path, machine: str) -> None:
    name, build = f"berth-c-{VERSION}-linux-{machine}", work / "c"
    options = ["-DCMAKE_BUILD_TYPE=Release", "--log-level=WARNING"]
    run("cmake", "-S", ROOT / "deploy/c", "-B", build, *options, **portable_compiler(work, machine))
    run("cmake", "--build", build, "--parallel", os.cpu_count())
    run("cmake", "--install", build, "--prefix", work / name)
    with tarfile.open(output / f"{name}.tar.gz", "w:gz") as archive:
        archive.add(work / name, name, filter=_anonymous)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main() -> None:
    parts = ["c", "runtime", "compiler"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--output", type=Path, default=ROOT / "dist")
    parser.add_argument("--c-machine", choices=["x86_64", "aarch64"], default=platform.machine())
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="berth-dist-") as folder:
        work = Path(folder)
        if "c" in options.only:
            build_archive(work, options.output, options.c_machine)
        if "runtime" in options.only:
            compiler = portable_compiler(work, platform.machine())
            build_wheel(ROOT / "deploy/runtime", work, options.output, **compiler)
        if "compiler" in options.only:
            build_wheel(ROOT, work, options.output)


if __name__ == "__main__":
    main()
