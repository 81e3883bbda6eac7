"""Compiles the benchmarks' models for the AMD targets, and checks what needs no GPU.

    python benchmarks/amd_kernels.py FOLDER [NAME...] [--target T]... [--open] [--simulate]

Fails if a kernel spills or uses scratch memory, or if a simulated run differs from ONNX Runtime's.
`benchmarks/models.py` fills the folder.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from models import SOURCES, Feed, load_feed

import berth
from berth._targets import AMD_TARGETS

COLUMNS = "model", "target", "variants", "launches", "arena bytes", "most VGPRs", "spilling"
_TOLERANCES = {"float32": 5e-5, "float16": 2e-2}  # as shares of the largest output


def resized(feed: Feed, batch: int, tokens: int) -> Feed:
    """Its rows differ. Images keep their size."""
    return {
        name: np.concatenate([np.roll(array, row, -1) for row in range(batch)])[
            :, : tokens if array.ndim == 2 else None
        ]
        for name, array in feed.items()
    }


def error_of(session: berth.Session, path: Path, feed: Feed) -> float:
    """Against ONNX Runtime, as a share of the largest output."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    reference = onnxruntime.InferenceSession(path, options).run(None, feed)
    errors = [
        np.abs(actual.astype(np.float64) - expected).max() / np.abs(expected).max()
        for actual, expected in zip(session.run(None, feed), reference, strict=True)
    ]
    return float(np.max(errors))


def print_row(*cells: Any) -> None:
    print(f"{cells[0]:<22}" + "".join(f"{cell:>13}" for cell in cells[1:]), flush=True)


def check(folder: Path, name: str, target: str, is_open: bool, simulates: bool) -> bool:
    path, feed = folder / f"{name}.onnx", load_feed(folder, name)
    shapes = None if is_open else {key: array.shape for key, array in feed.items()}
    program = berth.compile(path, target=target, shapes=shapes)
    variants = program.report()["variants"]
    kernels = [kernel for variant in variants for kernel in variant["kernels"]]
    spilling = sum(bool(kernel["spills"] or kernel["scratch_bytes"]) for kernel in kernels)
    registers = max(kernel["vgprs"] + kernel["agprs"] for kernel in kernels)
    launches, arena = variants[0]["launches"], variants[0]["memory"]["arena_bytes"]
    cells = [name, target, len(variants), launches, arena, registers, spilling]
    if not simulates:
        print_row(*cells)
        return not spilling
    is_text = all(array.ndim == 2 for array in feed.values())
    feeds = [resized(feed, 1, 1), resized(feed, 2, 9)] if is_open and is_text else [feed]
    with berth.Session(program, device="sim", check_memory=is_open) as session:
        error = float(np.max([error_of(session, path, each) for each in feeds]))
    print_row(*cells, f"{error:.1e}")
    return not spilling and error <= _TOLERANCES[SOURCES[name].dtype]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(SOURCES))
    parser.add_argument("--target", action="append", choices=AMD_TARGETS)
    parser.add_argument("--open", action="store_true", help="give no sizes; simulate small ones")
    parser.add_argument("--simulate", action="store_true", help="also run each model on `sim`")
    arguments = parser.parse_args()
    print_row(*COLUMNS, *(["error"] if arguments.simulate else []))
    passed = [
        check(arguments.folder, name, target, arguments.open, arguments.simulate)
        for name in arguments.names
        for target in arguments.target or AMD_TARGETS
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
