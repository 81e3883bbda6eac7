"""Finds HIP's runtime library, and loads AMD's bindings on it."""

import ctypes
import importlib
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from ...._errors import DeviceError

WAYS_OUT = (
    'Without a GPU, use device="sim" (--device sim) to simulate the AMD program, '
    'or target="cpu" (--target cpu) to compile for the CPU'
)

_NAME = "libamdhip64.so"
_MAJOR_VERSIONS = (7, 6)
_PROBE = f"import mlir.ir, {__name__} as m; m.load_unchecked()"


def _bindings(name: str) -> Any:
    try:
        return importlib.import_module(f"rocm.bindings.{name}")
    except ImportError:
        raise DeviceError(
            "the hip device needs AMD's bindings; on x86-64, run `pip install rocm-bindings-hip`. "
            + WAYS_OUT
        ) from None


def _loaded_library() -> str | None:
    """Such as PyTorch's. A second HIP in the process would know neither its memory nor streams."""
    try:
        maps = Path("/proc/self/maps").read_text(errors="replace")
    except OSError:
        return None
    found = re.search(r" (/.*/libamdhip64[^/]*\.so[.\d]*)$", maps, re.MULTILINE)
    return found[1] if found else None


def installed_library() -> str | None:
    """One that is loaded, else the bindings' choice, else one whose name has a version."""
    if loaded := _loaded_library():
        return loaded
    chosen = Path(os.fsdecode(_bindings("util.paths").get_library_path("amdhip64")))
    if chosen.is_absolute():
        return str(chosen)
    folder = Path(os.environ.get("ROCM_PATH") or os.environ.get("ROCM_HOME") or "/opt/rocm")
    versioned = max(folder.glob(f"lib*/{_NAME}.*"), default=None)
    return str(versioned) if versioned else None


def _on_the_system_path() -> str:
    for name in (_NAME, *(f"{_NAME}.{major}" for major in _MAJOR_VERSIONS)):
        try:
            ctypes.CDLL(name)
        except OSError:
            continue
        return name
    return _NAME


def load_unchecked() -> tuple[Any, int]:
    hip, paths = _bindings("hip"), _bindings("util.paths")
    library, stock = installed_library() or _on_the_system_path(), paths.get_library_path
    # The bindings ask this function at their first call, and can't be told in any other way.
    paths.get_library_path = lambda name, *rest: (
        os.fsencode(library) if name == "amdhip64" else stock(name, *rest)
    )
    try:
        status, count = hip.hipGetDeviceCount()
    except RuntimeError as error:
        # The bindings' message ends in the loader's own, as the `repr` of its bytes.
        reason = re.sub(r"""^.*?: b(['"])(.*)\1$""", r"\2", str(error))
        raise DeviceError(
            f"can't load ROCm's HIP runtime ({reason}); install ROCm, and set ROCM_PATH if it "
            f"is not in /opt/rocm. {WAYS_OUT}"
        ) from None
    finally:
        paths.get_library_path = stock
    if status != hip.hipError_t.hipSuccess or not count:
        raise DeviceError(
            f"HIP finds no AMD GPU ({status.name}); check the amdgpu driver, your access to "
            f"/dev/kfd, and HIP_VISIBLE_DEVICES. {WAYS_OUT}"
        )
    return hip, count


@cache
def _clashes_with_mlir() -> bool:
    """Some builds of HIP abort when they meet the LLVM of MLIR, so another process tries first."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    probe = subprocess.run([sys.executable, "-c", _PROBE], env=environment, capture_output=True)
    return probe.returncode < 0


def load_hip() -> tuple[Any, int]:
    """The bindings' module, and the number of GPUs."""
    if "mlir.ir" in sys.modules and _clashes_with_mlir():
        raise DeviceError(
            "this HIP runtime can't share a process with MLIR, which berth.passes or other code "
            "has imported; save the program, and run it in another process"
        )
    return load_unchecked()
