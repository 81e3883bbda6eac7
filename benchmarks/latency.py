"""Berth's CPU latency beside ONNX Runtime's, and OpenVINO's if it is installed.

Berth compiles each model once, with its dimensions open. Where the CPU has bf16 instructions, Berth
and OpenVINO also run with them. An error is a share of ONNX Runtime's largest output.
The engines take turns in one process, and each one's fastest run counts. The peak is the best rate
at which any of them runs one product that fits the cache. A model's share of it counts operations
as the model writes them, so an engine that needs fewer can pass 100%.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import chain
from math import inf
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from models import NAMES, SOURCES, VISION, Feed, load_feed, model_name

import berth
from berth._api import hooks
from berth._plan import launches
from berth._runtime.machine import cpu_features

BERTH, ORT, OPENVINO = "Berth", "ONNX Runtime", "OpenVINO"
BERTH_BF16, OPENVINO_BF16 = "Berth bf16", "OpenVINO bf16"
TURN_SECONDS = 0.15
OTHER_SHAPES = {"minilm": [(8, 128), (1, 16), (1, 512)]}

Run = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Result:
    seconds: dict[str, float]  # by engine
    flops: int
    errors: dict[str, float]

    @property
    def ratio(self) -> float:
        return self.seconds[BERTH] / self.seconds[ORT]

    @property
    def ratio_to_best(self) -> float:
        """To the faster peer in f32."""
        return self.seconds[BERTH] / min(self.seconds[ORT], self.seconds.get(OPENVINO, inf))


def onnxruntime_session(path: Path, threads: int, *, optimizes: bool = True) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def open_onnxruntime(path: Path, feed: Feed, threads: int) -> Run:
    session = onnxruntime_session(path, threads)
    return lambda: session.run(None, feed)[0]


def open_openvino(path: Path, feed: Feed, threads: int, precision: str = "f32") -> Run:
    # OpenVINO reports its use unless this module fails to import.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feed.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]


def wait_until_idle() -> None:
    """An engine's workers spin for a while after a run, and would take cores from the next."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def take_turns(
    runs: dict[str, Run], rounds: int, seconds: float = TURN_SECONDS
) -> dict[str, float]:
    fastest = dict.fromkeys(runs, inf)
    for _ in range(rounds):
        for engine, run in runs.items():
            wait_until_idle()
            run()  # wakes its workers and refills the caches
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                run()
                fastest[engine] = min(fastest[engine], time.perf_counter() - start)
    return fastest


def named_sizes(session: berth.Session, feed: Feed) -> dict[str, int]:
    axes = (zip(each.shape, feed[each.name].shape, strict=True) for each in session.get_inputs())
    return {name: size for name, size in chain(*axes) if isinstance(name, str)}


def measure(
    path: Path, feed: Feed, target: str, threads: int, rounds: int, has_bf16: bool = False
) -> Result:
    with ExitStack() as stack:
        session = stack.enter_context(berth.Session(path, target=target, threads=threads))
        runs = {
            BERTH: lambda: session.run(None, feed)[0],
            ORT: open_onnxruntime(path, feed, threads),
        }
        if find_spec("openvino"):
            runs[OPENVINO] = open_openvino(path, feed, threads)
        if has_bf16:
            rounding = stack.enter_context(berth.Session(path, threads=threads, precision="bf16"))
            runs[BERTH_BF16] = lambda: rounding.run(None, feed)[0]
            runs[OPENVINO_BF16] = open_openvino(path, feed, threads, "bf16")
        outputs = {engine: run().astype(np.float64) for engine, run in runs.items()}
        largest = np.abs(outputs[ORT]).max()
        errors = {e: np.abs(output - outputs[ORT]).max() / largest for e, output in outputs.items()}
        variant = hooks.variant_for(session, feed)
        flops = sum(int(variant.kernels[each.kernel].flops) for each in launches(variant.commands))
        return Result(take_turns(runs, rounds), flops, errors)


def measure_peak(target: str, threads: int, rounds: int) -> float:
    """The product is deep, so that making its result costs next to nothing."""
    rows, depth, columns = 192 * threads, 2048, 512
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 20]>
        product (float[{rows}, {depth}] x) => (float[{rows}, {columns}] y) {{ y = MatMul(x, w) }}"""
    )
    random = np.random.default_rng(0)
    weights = random.standard_normal((depth, columns), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    with TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "product.onnx"))
        feed = {"x": random.standard_normal((rows, depth), np.float32)}
        result = measure(path, feed, target, threads, rounds)
    return result.flops / min(result.seconds.values())


def resized(feed: Feed, batch: int, length: int) -> Feed:
    """Without padding, which an engine might skip."""
    tokens = int(feed["attention_mask"].sum())
    return {key: np.resize(row[0, :tokens], (batch, length)) for key, row in feed.items()}


def other_feeds(name: str, feed: Feed) -> Iterator[tuple[str, Feed]]:
    for batch, length in OTHER_SHAPES.get(name, ()):
        yield f"{name}, {batch}x{length}", resized(feed, batch, length)


def print_row(*cells: str) -> None:
    print(f"| {cells[0]:<22} | {' | '.join(f'{cell:>15}' for cell in cells[1:])} |", flush=True)


def print_result(label: str, result: Result, peak: float) -> None:
    seconds = result.seconds
    times = (f"{1e3 * seconds[e]:.2f}" if e in seconds else "-" for e in (BERTH, ORT, OPENVINO))
    share = result.flops / seconds[BERTH] / peak
    ratios = f"{result.ratio:.2f}", f"{result.ratio_to_best:.2f}"
    print_row(label, *times, *ratios, f"{share:.0%}", f"{result.errors[BERTH]:.0e}")


def print_bf16(results: dict[str, Result]) -> None:
    engines, ratios = (BERTH_BF16, OPENVINO_BF16), []
    print()
    print_row("Model", *(f"{e} ms" for e in engines), "Ratio", "Berth's error", "OpenVINO's error")
    print_row(*["---"] * 6)
    for name, result in results.items():
        ours, theirs = (result.seconds[engine] for engine in engines)
        ratios.append(ours / theirs)
        errors = (f"{result.errors[engine]:.1e}" for engine in engines)
        print_row(name, f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}", f"{ratios[-1]:.2f}", *errors)
    print(f"\nBerth / OpenVINO in bf16: geometric mean {geometric_mean(ratios):.2f}.")


def compare(folder: Path, names: list[str], target: str, threads: int, rounds: int) -> None:
    results, peak = {}, 0.0
    has_bf16 = target == "cpu" and "avx512_bf16" in cpu_features() and bool(find_spec("openvino"))
    for number, name in enumerate(names):
        print(f"Timing {name}", file=sys.stderr)
        # Sampled throughout, since a shared machine can be slow for many seconds on end.
        if number % 4 == 0:
            peak = max(peak, measure_peak(target, threads, max(rounds // 2, 1)))
        path, feed = folder / f"{name}.onnx", load_feed(folder, name)
        results[name] = measure(path, feed, target, threads, rounds, has_bf16)
        for label, each in other_feeds(name, feed):
            results[label] = measure(path, each, target, threads, rounds)
    print(f"\nThreads: {threads}. Peak: {peak / 1e9:.0f} GFLOP/s.\n")
    times = (f"{engine} ms" for engine in (BERTH, ORT, OPENVINO))
    print_row("Model", *times, "Berth / ORT", "Berth / faster", "Share of peak", "Error")
    print_row(*["---"] * 8)
    for label, result in results.items():
        print_result(label, result, peak)
    for group, members in (("reference", SOURCES), ("vision", VISION)):
        if ratios := [results[name].ratio for name in names if name in members]:
            summary = f"geometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}"
            print(f"\nBerth / ORT on the {group} models' own inputs: {summary}.")
    if has_bf16:
        print_bf16({name: results[name] for name in names})
    else:
        print("\nbf16 was not timed: that needs OpenVINO, AVX-512 BF16 and the target cpu.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=model_name, help="by default all")
    parser.add_argument("--models", type=Path, required=True, help="the folder of models.py")
    parser.add_argument("--target", default="cpu", help="Berth's, such as cpu:x86-64-v4")
    parser.add_argument("--threads", type=int, action="append", help="by default 2")
    parser.add_argument("--rounds", type=int, default=6, help="turns per engine")
    arguments = parser.parse_args()
    for threads in arguments.threads or (2,):
        names = arguments.names or list(NAMES)
        compare(arguments.models, names, arguments.target, threads, arguments.rounds)


if __name__ == "__main__":
    main()
