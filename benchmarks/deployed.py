"""Optimised, quantised and speech models, and an LSTM, beside ONNX Runtime on the CPU.

Each is compiled once with its dimensions open, saved, and run from the artifact. The engines take
turns, and each one's fastest run counts. A model's distance is relative, in the 2-norm, and the
largest over several sizes:

- An optimised or quantised model's is from the f32 model that it was made of.
- Piper's is from ONNX Runtime's waveform, with the noise turned off.
- Kokoro's is between spectrograms. It takes the phases of a spectrum whose upper bins hold only
  rounding errors, so two runtimes never agree closely.

For speech, ONNX Runtime's own distance is that between its runs with and without its optimiser.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from compile_time import time_berth
from latency import BERTH, ORT, onnxruntime_session, print_row, resized, take_turns
from models import Feed, load_feed
from workloads import fetch, one_of

import berth

DERIVED = ("resnet50_qdq", "resnet50_qoperator", "minilm_int8", "minilm_q4", "minilm_optimized")
SPEECH = ("piper", "kokoro")
NAMES = (*DERIVED, *SPEECH, "lstm")
SOUNDS = "feri krosiz de stret twais a dei"
# Steps, batch, and the size of both the input and the state.
LSTM_CASES = ((5000, 1, 128), (500, 1, 256), (200, 16, 256))


@dataclass(frozen=True)
class Case:
    feeds: list[Feed]  # the first one is timed
    reference: Any  # a session
    compared: Callable[[np.ndarray], np.ndarray] = np.asarray


def piper_feed(count: int) -> Feed:
    """The scales are those of the noise, the length, and the noise of the durations."""
    ids = np.random.default_rng(count).integers(14, 60, (1, count))
    ids[:, 1::2] = 0  # a pad follows each phoneme
    return {"input": ids, "input_lengths": np.int64([count]), "scales": np.float32([0, 1, 0])}


def kokoro_feed(count: int, styles: np.ndarray) -> Feed:
    """Its tokens are 16 for a space, and 43 on for the letters."""
    ids = [16 if letter == " " else ord(letter) - ord("a") + 43 for letter in SOUNDS[:count]]
    return {"input_ids": np.int64([[0, *ids, 0]]), "style": styles[count], "speed": np.float32([1])}


def kokoro_styles(voice: Path) -> np.ndarray:
    if voice.exists():
        return np.fromfile(voice, np.float32).reshape(-1, 1, 256)
    print(f"Without {voice}, kokoro makes noise and its distances mean little.", file=sys.stderr)
    return np.zeros((len(SOUNDS) + 1, 1, 256), np.float32)


def spectrogram(waveform: np.ndarray) -> np.ndarray:
    frames = np.lib.stride_tricks.sliding_window_view(waveform.ravel(), 1024)[::256]
    return np.abs(np.fft.rfft(frames * np.hanning(1024)))


def case_of(folder: Path, name: str, threads: int) -> Case:
    if name in SPEECH:
        plain = onnxruntime_session(fetch(folder, name) / "model.onnx", threads, optimizes=False)
        if name == "piper":
            return Case([piper_feed(count) for count in (101, 9, 250)], plain)
        styles = kokoro_styles(folder / name / "voice.bin")
        return Case([kokoro_feed(count, styles) for count in (30, 4, 11)], plain, spectrogram)
    original = name.partition("_")[0]
    feed = load_feed(folder, original)
    if original == "minilm":
        others = [resized(feed, 3, 17), resized(feed, 1, 300)]
    else:
        others = [{key: np.concatenate([x, x[..., ::-1]]) for key, x in feed.items()}]
    return Case([feed, *others], onnxruntime_session(folder / f"{original}.onnx", threads))


def distances(case: Case, sessions: list[Any]) -> list[float]:
    rows = []
    for feed in case.feeds:
        wanted, *got = (case.compared(s.run(None, feed)[0]) for s in (case.reference, *sessions))
        if any(each.shape != wanted.shape for each in got):
            raise SystemExit(f"the shapes {[each.shape for each in got]} should be {wanted.shape}")
        rows.append([np.linalg.norm(each - wanted) / np.linalg.norm(wanted) for each in got])
    return np.max(rows, axis=0).tolist()


def compare(label: str, path: Path, case: Case, threads: int, rounds: int) -> float:
    """Prints a row, and gives Berth's time as a share of ONNX Runtime's."""
    with TemporaryDirectory() as folder:
        berth.compile(path).save(artifact := Path(folder, "model.berth"))
        with berth.Session(artifact, threads=threads) as session:
            sessions = {BERTH: session, ORT: onnxruntime_session(path, threads)}
            apart = distances(case, [*sessions.values()])
            runs = {engine: partial(s.run, None, case.feeds[0]) for engine, s in sessions.items()}
            seconds = take_turns(runs, rounds)
    ratio = seconds[BERTH] / seconds[ORT]
    times = (f"{1e3 * seconds[engine]:.2f}" for engine in sessions)
    print_row(label, *times, f"{ratio:.2f}", *(f"{each:.1e}" for each in apart))
    return ratio


def save_lstm(path: Path, steps: int | str, batch: int | str, size: int) -> Path:
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 20]>
        lstm (float[{steps}, {batch}, {size}] x) => (float[{steps}, 1, {batch}, {size}] y) {{
            y = LSTM<hidden_size={size}>(x, w, r, b)
        }}"""
    )
    random = np.random.default_rng(0)
    shapes = {"w": (1, 4 * size, size), "r": (1, 4 * size, size), "b": (1, 8 * size)}
    for name, shape in shapes.items():
        weights = random.standard_normal(shape, np.float32) / size**0.5
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)
    return path


def compare_lstms(folder: Path, threads: int, rounds: int) -> None:
    for steps, batch, size in LSTM_CASES:
        path = save_lstm(folder / "lstm.onnx", "steps", "batch", size)
        feed = {"x": np.random.default_rng(0).standard_normal((steps, batch, size), np.float32)}
        case = Case([feed], onnxruntime_session(path, threads, optimizes=False))
        compare(f"lstm, {steps}x{batch}x{size}", path, case, threads, rounds)


def time_lstm_compiles(folder: Path) -> None:
    fastest = dict.fromkeys((5, 5000), np.inf)
    for _ in range(2):
        for steps in fastest:
            path = save_lstm(folder / "lstm.onnx", steps, 1, 128)
            fastest[steps] = min(fastest[steps], time_berth(path, {}, "cpu"))
    few, many = fastest.values()
    print(f"\nAn LSTM compiles in {few:.2f} s for 5 steps, and in {many:.2f} s for 5,000.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", type=one_of(NAMES), help="by default all")
    parser.add_argument("--models", type=Path, required=True, help="the folder of workloads.py")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=6, help="turns per engine")
    arguments = parser.parse_args()
    names, threads, rounds = arguments.names or NAMES, arguments.threads, arguments.rounds
    times, apart = (f"{BERTH} ms", f"{ORT} ms"), ("Berth's distance", "ORT's distance")
    print_row("Model", *times, "Berth / ORT", *apart)
    print_row(*["---"] * 6)
    ratios = {}
    for name in (name for name in names if name != "lstm"):
        path = fetch(arguments.models, name) / "model.onnx"
        ratios[name] = compare(
            name, path, case_of(arguments.models, name, threads), threads, rounds
        )
    if "lstm" in names:
        with TemporaryDirectory() as folder:
            compare_lstms(Path(folder), threads, rounds)
            time_lstm_compiles(Path(folder))
    if derived := [ratios[name] for name in DERIVED if name in ratios]:
        print(f"\nOptimised and quantised models: geometric mean {geometric_mean(derived):.2f}.")


if __name__ == "__main__":
    main()
