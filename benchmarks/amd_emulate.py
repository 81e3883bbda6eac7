"""Runs whole models as AMD machine code, and compares them with ONNX Runtime.

    TINYGRAD_SRC=... PYTHONPATH=test python benchmarks/amd_emulate.py FOLDER [CASE...] [--target T]

The hip device launches the code, a stand-in takes HIP's place, and tinygrad's emulator executes it.
Each case runs with the workgroups in both orders, which shows any that depend on one another.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import onnx
from amd_kernels import error_of, print_row, resized
from models import Feed, load_feed

import berth
from support.decoders import decoder, empty_cache
from support.graphs import run_onnxruntime
from support.hip.emulator import HAS_EMULATOR, NEEDS, emulate
from support.hip.runtime import StandIn, build_library

# Gives the error of each run, as a share of the largest output.
Case = Callable[[Path, str], Iterator[float]]


def _at_two_sizes(name: str, folder: Path, target: str) -> Iterator[float]:
    path, feed = folder / f"{name}.onnx", load_feed(folder, name)
    with berth.Session(berth.compile(path, target=target), device="hip") as session:
        yield from (error_of(session, path, resized(feed, *sizes)) for sizes in ((1, 7), (2, 33)))


def _at_its_size(path: Path, feed: Feed, target: str) -> Iterator[float]:
    shapes = {key: array.shape for key, array in feed.items()}
    with berth.Session(berth.compile(path, target=target, shapes=shapes), device="hip") as session:
        yield error_of(session, path, feed)


def _in_f16(folder: Path, target: str) -> Iterator[float]:
    return _at_its_size(folder / "resnet50_fp16.onnx", load_feed(folder, "resnet50_fp16"), target)


def _in_bytes(folder: Path, target: str) -> Iterator[float]:
    """Quantises ResNet-50 the first time, with its own feed for calibration."""
    path, feed = folder / "resnet50_qdq" / "model.onnx", load_feed(folder, "resnet50")
    if not path.exists():
        from onnxruntime.quantization import quantize_static

        path.parent.mkdir(exist_ok=True)
        reader = SimpleNamespace(get_next=partial(next, iter([feed]), None))
        quantize_static(folder / "resnet50.onnx", path, reader)
    (name,) = (value.name for value in onnx.load(path).graph.input)
    return _at_its_size(path, dict(zip([name], feed.values(), strict=True)), target)


def _decoding(_: Path, target: str) -> Iterator[float]:
    """A prompt and then a token. Berth keeps the cache in a state, and ONNX Runtime is fed it."""
    model, length = decoder(is_quantized=True), 0
    cache = empty_cache(model, 1)
    with berth.Session(berth.compile(model, target=target), device="hip") as session:
        state = session.new_state(capacity=16)
        for tokens in ([3, 14, 15, 9, 26, 5], [35]):
            length += len(tokens)
            feed = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, length), int)}
            (logits,) = session.run(["logits"], feed, state=state)
            expected, *present = run_onnxruntime(model, feed | cache)
            cache = dict(zip(cache, present, strict=True))
            yield float(np.abs(logits - expected).max() / np.abs(expected).max())
        state.close()


# With the error that each may have. Rounding to bytes magnifies any difference in the last bits.
CASES: dict[str, tuple[Case, float]] = {
    "minilm": (partial(_at_two_sizes, "minilm"), 2e-5),
    "resnet50_fp16": (_in_f16, 5e-3),
    "resnet50_qdq": (_in_bytes, 5e-2),
    "int4_decoder": (_decoding, 2e-5),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="CASE", default=list(CASES))
    parser.add_argument("--target", default="gfx942")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; the cases are {', '.join(CASES)}")
    if not HAS_EMULATOR:
        sys.exit(f"this {NEEDS}")
    failures = 0
    with TemporaryDirectory() as rocm:
        build_library(rocm)
        os.environ["ROCM_PATH"] = rocm
        stand_in = StandIn([arguments.target], None)
        print_row("case", "workgroups", "error", "allowed", "seconds")
        for name in arguments.names:
            case, allowed = CASES[name]
            for order in ("forwards", "backwards"):
                stand_in.run_kernel = partial(emulate, backwards=order == "backwards")
                start = time.perf_counter()
                try:
                    errors = list(case(arguments.folder, arguments.target))
                finally:
                    assert not stand_in.misuses, stand_in.misuses[0]
                failures += not all(error <= allowed for error in errors)
                seconds = time.perf_counter() - start
                print_row(name, order, f"{max(errors):.1e}", f"{allowed:.0e}", f"{seconds:.0f}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
