# ruff: noqa: F821
"""Lets `lit test` run every .mlir file. `config` is lit's."""

import os
import sys
from pathlib import Path

import lit.formats
import llvm

from berth._runtime.machine import cpu_features

config.name = "berth"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = str(Path(__file__).parent.parent / "build" / "lit")
config.available_features.update(cpu_features())
config.substitutions.append(("%python", sys.executable))
config.substitutions.append((r"\bFileCheck\b", f"{sys.executable} -m filecheck"))

# `not` comes with the LLVM wheel that Berth depends on.
tools = [str(Path(sys.executable).parent), *(str(Path(path, "bin")) for path in llvm.__path__)]
config.environment["PATH"] = os.pathsep.join([*tools, config.environment["PATH"]])
for name in ("PYTHONPATH", "BERTH_CACHE_DIR", "OPENBLAS_NUM_THREADS"):
    if name in os.environ:
        config.environment[name] = os.environ[name]
