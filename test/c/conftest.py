"""Builds C programs against the native runtime.

With SANITIZE=address,undefined or SANITIZE=thread, the runtime is built anew under those.
"""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import pytest

from berth._native import check_library

ROOT = Path(__file__).parents[2]
RUNTIME = ROOT / "native/runtime"
SANITIZERS = os.environ.get("SANITIZE")
FLAGS = ["-Wall", "-Wextra", "-Werror", "-pthread", f"-I{RUNTIME}"]
if SANITIZERS:
    FLAGS += ["-g", "-O1", f"-fsanitize={SANITIZERS}", "-fno-sanitize-recover=all"]


@pytest.fixture(scope="session")
def build_c(tmp_path_factory):
    """Gives a function from the paths of sources, in the repository, to that of a program."""
    folder = tmp_path_factory.mktemp("c")

    @cache
    def compile_object(source):
        is_c = source.suffix == ".c"
        command = ["cc", "-std=gnu99"] if is_c else ["c++", "-std=c++17", "-fPIC"]
        result = folder / f"{source.parent.name}-{source.name}.o"
        subprocess.run([*command, *FLAGS, "-c", source, "-o", result], check=True)
        return result

    def link(result, sources, *options):
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            objects = list(threads.map(compile_object, sources))
        subprocess.run(["c++", *FLAGS, *objects, *options, "-o", result], check=True)
        return result

    library = check_library("runtime")
    if SANITIZERS:
        library = link(folder / "libberth.so", RUNTIME.glob("*.cpp"), "-shared")
    return lambda *names: link(folder / Path(names[0]).stem, map(ROOT.joinpath, names), library)
