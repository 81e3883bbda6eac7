"""Single ops beside ONNX Runtime, each as a model of its own, with row-major inputs and outputs.

The engines take turns, and each one's fastest run counts.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from latency import BERTH, ORT, open_onnxruntime, take_turns
from models import Feed
from operator_cases import CASES, Case

import berth

TURN_SECONDS = 0.02
SLOW = 1.25  # of ONNX Runtime's time


def build(case: Case) -> tuple[onnx.ModelProto, Feed]:
    body, operands = case
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    model, feed = onnx.parser.parse_model(f"{header} case () => (y) {{ {body} }}"), {}
    random = np.random.default_rng(0)
    for name, given in operands.items():
        array = random.standard_normal(given, np.float32) if isinstance(given, tuple) else given
        if name.isupper():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        else:
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
            feed[name] = array
    return onnx.shape_inference.infer_shapes(model), feed


def measure(case: Case, target: str, threads: int, rounds: int) -> tuple[dict[str, float], float]:
    """Each engine's seconds, and Berth's error as a share of the largest result."""
    model, feed = build(case)
    with TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "case.onnx"))
        with berth.Session(path, target=target, threads=threads) as session:
            runs = {
                BERTH: lambda: session.run(None, feed)[0],
                ORT: open_onnxruntime(path, feed, threads),
            }
            actual, expected = (run().astype(np.float64) for run in runs.values())
            error = np.abs(actual - expected).max() / np.abs(expected).max()
            return take_turns(runs, rounds, TURN_SECONDS), error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose names hold one of these")
    parser.add_argument("--target", default="cpu", help="Berth's, such as cpu:x86-64-v4")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=6, help="turns per engine")
    arguments, ratios = parser.parse_args(), {}
    print(f"| Case | Berth µs | {ORT} µs | Berth / ORT | Error |\n{'| --- ' * 5}|")
    for name, case in CASES.items():
        if any(word in name for word in arguments.words or [""]):
            seconds, error = measure(case, arguments.target, arguments.threads, arguments.rounds)
            ratios[name] = seconds[BERTH] / seconds[ORT]
            times = " | ".join(f"{1e6 * each:7.0f}" for each in seconds.values())
            print(f"| {name:<24} | {times} | {ratios[name]:5.2f} | {error:.0e} |", flush=True)
    slow = [f"{name} ({ratio:.2f})" for name, ratio in ratios.items() if ratio > SLOW]
    mean = geometric_mean(ratios.values())
    print(f"\nBerth / ORT on {len(ratios)} cases: geometric mean {mean:.2f}.")
    print(f"Above {SLOW}: {'; '.join(slow) or 'none'}.")


if __name__ == "__main__":
    main()
