"""What Berth costs apart from its kernels, beside ONNX Runtime.

Measures the time to open a saved artifact and run it once, the peak resident memory of doing so,
and the cost of a call on a model of one op. The runtimes take turns, each time in a new process,
and the table has the best of the rounds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

RUNTIMES = ("berth", "onnxruntime")
CALLS = 2000


def import_runtime(runtime: str, threads: int) -> Callable[[Any], Any]:
    """Returns the function that opens a session."""
    if runtime == "berth":
        import berth

        return partial(berth.Session, threads=threads)
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return partial(onnxruntime.InferenceSession, sess_options=options)


def start_once(runtime: str, model: str, inputs: str, threads: str) -> None:
    """Runs in the new process."""
    feeds = dict(np.load(inputs))
    start = time.perf_counter()
    open_session = import_runtime(runtime, int(threads))
    imported = time.perf_counter()
    session = open_session(model)
    session.run(None, feeds)
    end = time.perf_counter()
    for _ in range(2):
        session.run(None, feeds)
    peak_kib = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    print(json.dumps([(end - imported) * 1e3, (end - start) * 1e3, peak_kib / 1024]))


def measure_start(model: Path, threads: int, rounds: int) -> list[np.ndarray]:
    import berth

    inputs = model.with_suffix(".inputs.npz")
    results: dict[str, list[list[float]]] = {runtime: [] for runtime in RUNTIMES}
    with tempfile.TemporaryDirectory() as folder:
        artifact = Path(folder, "model.berth")
        berth.compile(model).save(artifact)
        for _ in range(rounds):
            for runtime, path in zip(RUNTIMES, (artifact, model), strict=True):
                arguments = ["--child", runtime, str(path), str(inputs), str(threads)]
                output = subprocess.check_output([sys.executable, __file__, *arguments])
                results[runtime].append(json.loads(output))
    return [np.min(results[runtime], axis=0) for runtime in RUNTIMES]


def measure_call(threads: int) -> list[float]:
    import onnx.parser

    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 20]>'
        "one_op (float[16] a, float[16] b) => (float[16] y) { y = Add(a, b) }"
    ).SerializeToString()
    feeds = {name: np.ones(16, np.float32) for name in "ab"}
    sessions = [import_runtime(runtime, threads)(model) for runtime in RUNTIMES]
    rounds = [
        [timeit.timeit(partial(session.run, None, feeds), number=CALLS) for session in sessions]
        for _ in range(15)
    ]
    return list(np.min(rounds, axis=0) / CALLS * 1e6)


def compared(ours: float, theirs: float) -> str:
    return f"{ours:.1f} / {theirs:.1f} = {ours / theirs:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="models to measure; by default all")
    parser.add_argument("--models", type=Path, default=Path("models"), metavar="DIR")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--child", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        start_once(*options.child)
        return
    print("Each cell is Berth / ONNX Runtime = ratio.\n")
    print(f"One call on a model of one op, in µs: {compared(*measure_call(options.threads))}\n")
    print("| Model | Open and run once, ms | With the import, ms | Peak resident, MiB |")
    print("| --- | --- | --- | --- |")
    for name in options.names or sorted(path.stem for path in options.models.glob("*.onnx")):
        ours, theirs = measure_start(
            options.models / f"{name}.onnx", options.threads, options.rounds
        )
        print(f"| {name} | {' | '.join(map(compared, ours, theirs))} |", flush=True)


if __name__ == "__main__":
    main()
