"""Finds LLD, and links objects into a shared library or an AMD code object."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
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
    # Nothing goes through the file system, where an interrupted compile would leave it.
    with open(os.memfd_create("berth-objects"), "wb") as archive:
        archive.write(_archive(objects))
        archive.flush()
        inputs = ["--whole-archive", f"/proc/self/fd/{archive.fileno()}", "--no-whole-archive"]
        command = [*find_linker(), "-shared", "--threads=1", "-o", "-", *inputs, *flags]
        try:
            result = subprocess.run(command, pass_fds=[archive.fileno()], capture_output=True)
        except OSError as error:
            raise CompilerError(f"can't run the linker {command[0]}: {error.strerror}") from None
    if result.returncode:
        complaint = result.stderr.decode(errors="replace")
        raise CompilerError(f"linking failed: {shlex.join(command)}\n{complaint}")
    return result.stdout


def _archive(objects: Sequence[bytes]) -> bytes:
    """In the format of `ar`, so that any number of objects take one descriptor."""
    parts = [b"!<arch>\n"]
    for number, data in enumerate(objects):
        header = f"{f'{number}.o/':<16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n"
        parts += [header.encode(), data, b"\n" * (len(data) % 2)]
    return b"".join(parts)
