"""Checks the installation, the CPU and the GPUs, and says how to mend what is missing.

The exit status is 1 if Berth can't compile and run on this CPU. A GPU is optional, and so
is the whole compiler: artifacts run without it. With --self-test it is also 1 if a kernel fails on
the GPU; the output is then what a bug report needs.
"""

import itertools
import os
import platform
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path

import numpy as np

import berth
from berth._compiler import toolchain
from berth._compiler.cache import Cache, cache_folder, cache_limit
from berth._native import check_library
from berth._runtime.devices import find_device
from berth._runtime.devices.hip.library import installed_library
from berth._runtime.machine import cpu_features, cpu_name, usable_cores

from .tables import print_table
from .text import count_text, progress, size_text

_PACKAGES = ("onnx", "llvmlite", "xtc-mlir-python-bindings")
_VECTOR_FEATURES = ("sse4_2", "avx2", "fma", "f16c", "avx512f", "asimd")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--self-test", action="store_true", help="also check each kind of kernel on a GPU"
    )
    parser.add_argument("--device", metavar="D", help="for that: hip (the default), hip:N or sim")
    parser.add_argument("--target", metavar="T", help="for that (default: the device's)")


def main(options: Namespace) -> int:
    if (options.device or options.target) and not options.self_test:
        raise berth.InputError("--device and --target are for --self-test")
    required: dict[str, Callable[[], str]] = {
        "Berth": lambda: f"{berth.__version__} in {Path(berth.__file__).parent}",
        "Python": lambda: f"{platform.python_version()} on {platform.platform()}",
        "numpy": lambda: np.__version__,
        "Runtime": partial(_native_libraries, "runtime"),
        "CPU": _cpu,
    }
    optional: dict[str, Callable[[], str]] = {"ROCm": _rocm, "GPUs": _gpus}
    if toolchain.is_absent():
        optional["Compiler"] = _compiler
    else:
        required |= {
            **{name: partial(_version, name) for name in _PACKAGES},
            "Compiler": _compiler,
            "Linker": _linker,
            "Trial run": _trial_run,
        }
        optional["Cache"] = _cache
        optional["onnxruntime"] = partial(_version, "onnxruntime", " for --against onnxruntime")
    rows = []
    with progress("Checking") as step:
        for name, check in (required | optional).items():
            step(name)
            try:
                rows.append((name, "ok", check()))
            except berth.Error as error:
                verdict = "BROKEN" if name in required else "missing"
                rows.append((name, verdict, " ".join(str(error).split())))
    print_table("Berth on this machine", ("Part", "State", "Details"), rows, is_prose=True)
    is_well = all(verdict != "BROKEN" for _, verdict, _ in rows)
    if options.self_test:
        from .self_test import self_test  # it needs the compiler's dependencies

        is_well &= self_test(options.device or "hip", options.target)
    return int(not is_well)


def _version(package: str, purpose: str = "") -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        raise berth.Error(f"run `pip install {package}`{purpose}") from None


def _native_libraries(*names: str) -> str:
    return ", ".join(check_library(name).name for name in names)


def _compiler() -> str:
    toolchain.require()
    return _native_libraries("dialect", "simulator")


def _linker() -> str:
    from berth._codegen.linker import find_linker

    return shlex.join(find_linker())


def _cpu() -> str:
    features = " ".join(name for name in _VECTOR_FEATURES if name in cpu_features())
    return f"{cpu_name()}; {count_text(usable_cores(), 'usable core')}; {features}"


def _trial_run() -> str:
    try:
        from onnx import parser
    except ImportError as error:
        raise berth.Error(f"onnx doesn't import ({error}); install it again") from None

    # A new name each time, or the cache would answer in the compiler's place.
    model = parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 20]>
        trial_{os.urandom(8).hex()} (float[64] x) => (float[64] y) {{ y = Tanh(x) }}""")
    x = np.linspace(-3, 3, 64, dtype=np.float32)
    with berth.Session(model) as session:
        (y,) = session.run(None, {"x": x})
    if not np.allclose(y, np.tanh(x), atol=1e-5):
        raise berth.CompilerError("a small model gave a wrong result; please report this")
    return "compiled a small model for this CPU, and it gave the right result"


def _cache() -> str:
    cache = Cache(cache_folder())
    if not cache.is_writable():
        raise berth.Error(f"can't write to {cache.folder}; set BERTH_CACHE_DIR to another folder")
    return f"{cache.folder} holds {size_text(cache.size())} of at most {size_text(cache_limit())}"


def _rocm() -> str:
    if library := installed_library():
        return str(Path(library).resolve())
    raise berth.Error(
        "no HIP runtime in ROCM_PATH, /opt/rocm or pip's rocm_sdk; to run on an AMD GPU, install "
        "ROCm or set ROCM_PATH. Compiling for one doesn't need it"
    )


def _gpus() -> str:
    found: list[str] = []
    for ordinal in itertools.count():
        try:
            device = find_device(f"hip:{ordinal}")
            device.default_target()
            found.append(f"{device.name} ({device.describe()})")
        except berth.DeviceError:
            if not found:
                raise
            break
    return ", ".join(found)
