"""Finds LLD, and links objects into a shared library or an AMD code object."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from .._errors import CompilerError

_OLDEST_LLD = 19  # the first that knows version 6 of AMD's code objects


@cache
def find_linker() -> tuple[str, ...]:
    """The command: `BERTH_LINKER`, a recent LLD of ROCm or the system, or the one in `ziglang`."""
    if setting := os.environ.get("BERTH_LINKER"):
        return tuple(shlex.split(setting))
    rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "llvm", "bin", "ld.lld")
    for candidate in (shutil.which(rocm), shutil.which("ld.lld")):
        if candidate and _lld_version(candidate) >= _OLDEST_LLD:
            return (candidate,)
    zig = importlib.util.find_spec("ziglang")
    if zig and zig.origin:
        return (str(Path(zig.origin).with_name("zig")), "ld.lld")
    raise CompilerError(
        f"no linker found; run `pip install ziglang`, or set BERTH_LINKER to an ld.lld of "
        f"version {_OLDEST_LLD} or later"
    )


def _lld_version(command: str) -> int:
    try:
        banner = subprocess.run([command, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return 0
    found = re.search(r"LLD (\d+)", banner)
    return int(found[1]) if found else 0


def link(objects: Sequence[bytes], flags: Sequence[str] = ("--no-undefined",)) -> bytes:
    """A shared object; with the default flags, one that needs no other library."""
    if not objects:
        return b""
    with tempfile.TemporaryDirectory(prefix="berth-link-") as folder:
        names = [f"{number}.o" for number in range(len(objects))]
        for name, data in zip(names, objects, strict=True):
            Path(folder, name).write_bytes(data)
        command = [*find_linker(), "-shared", "--threads=1", "-o", "code", *names, *flags]
        try:
            result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        except OSError as error:
            raise CompilerError(f"can't run the linker {command[0]}: {error.strerror}") from None
        if result.returncode:
            raise CompilerError(f"linking failed: {shlex.join(command)}\n{result.stderr}")
        return Path(folder, "code").read_bytes()
