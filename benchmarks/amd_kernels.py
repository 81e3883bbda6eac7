"""Compiles the benchmarks' models for the AMD targets, and checks what needs no GPU.

    python benchmarks/amd_kernels.py FOLDER [NAME...] [--target T]... [--simulate]

Fails if a kernel spills or uses scratch memory, or if a simulated run differs from ONNX Runtime's.
`benchmarks/models.py` fills the folder.
"""

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from models import SOURCES, Feed, load_feed

import berth
from berth._targets import AMD_TARGETS

COLUMNS = "model", "target", "launches", "kernels", "arena bytes", "most VGPRs", "spilling"


def simulate(program: berth.Program, path: Path, feed: Feed) -> tuple[float, float]:
    """The error as a share of the largest output, and the seconds that loading and running took."""
    import onnxruntime

    start = time.perf_counter()
    with berth.Session(program, device="sim") as session:
        outputs = session.run(None, feed)
    seconds = time.perf_counter() - start
    errors = [
        np.abs(actual.astype(np.float64) - expected).max() / np.abs(expected).max()
        for actual, expected in zip(
            outputs, onnxruntime.InferenceSession(path).run(None, feed), strict=True
        )
    ]
    return float(np.max(errors)), seconds


def print_row(*cells: Any) -> None:
    print(f"{cells[0]:<22}" + "".join(f"{cell:>13}" for cell in cells[1:]), flush=True)


def check(folder: Path, name: str, target: str, simulates: bool) -> bool:
    path, feed = folder / f"{name}.onnx", load_feed(folder, name)
    program = berth.compile(path, target=target, shapes={n: a.shape for n, a in feed.items()})
    report = program.report()
    kernels = report["kernels"]
    spilling = sum(bool(kernel["spills"] or kernel["scratch_bytes"]) for kernel in kernels)
    registers = max(kernel["vgprs"] + kernel["agprs"] for kernel in kernels)
    arena = report["memory"]["arena_bytes"]
    cells = [name, target, report["launches"], len(kernels), arena, registers, spilling]
    if not simulates:
        print_row(*cells)
        return not spilling
    error, seconds = simulate(program, path, feed)
    print_row(*cells, f"{error:.1e}", f"{seconds:.1f}")
    return not spilling and error <= (2e-2 if SOURCES[name].dtype == "float16" else 5e-4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(SOURCES))
    parser.add_argument("--target", action="append", choices=AMD_TARGETS)
    parser.add_argument("--simulate", action="store_true", help="also run each model on `sim`")
    arguments = parser.parse_args()
    print_row(*COLUMNS, *(("error", "sim seconds") if arguments.simulate else ()))
    passed = [
        check(arguments.folder, name, target, arguments.simulate)
        for name in arguments.names
        for target in arguments.target or AMD_TARGETS
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
