"""Measures a model's latency, and each kernel's share of it.

With --against, the two runtimes take turns, so that both meet the same load on the machine.

examples:
  berth bench model.berth --threads 2
  berth bench model.onnx --inputs in.npz --against onnxruntime --json
"""

import json
import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from berth import Session
from berth._api import hooks
from berth._plan import Launch, launches
from berth._runtime.devices.base import Bindings
from berth._runtime.machine import usable_cores

from .arguments import add_model, add_session, amount, positive_number
from .opening import Feed, open_session, require_onnx
from .references import NAMES, onnxruntime_runner, require_onnxruntime
from .tables import print_table
from .text import count_text, nodes_text, note, progress

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99}
_TURNS = 5
_MOST_PROFILED_RUNS = 20


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser, or_artifact=True)
    add_session(parser)
    parser.add_argument("--against", choices=["onnxruntime"], help="time it too, on the CPU")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--seconds", type=amount, default=2, help="how long to run (default: 2)")
    length.add_argument("--runs", type=positive_number, metavar="N", help="how often to run")
    parser.add_argument("--json", action="store_true", help="print JSON, not tables")


def main(options: Namespace) -> None:
    if options.against:
        require_onnx(options.model, "ONNX Runtime")
        require_onnxruntime()
    threads = options.threads or usable_cores()
    with open_session(options) as (session, feed), progress("Measuring"):
        if session.device == "sim":
            note("these are the simulator's times, which say nothing of a GPU's")
        runners: dict[str, Callable[[], object]] = {"berth": partial(session.run, None, feed)}
        if options.against:
            runners[options.against] = onnxruntime_runner(
                options.model, hooks.whole_feed(session, feed), threads
            )
        times = _take_turns(runners, options.runs, options.seconds)
        latency = {name: _summary(seconds) for name, seconds in times.items()}
        profiled_runs = min(_MOST_PROFILED_RUNS, 1 + len(times["berth"]) // 4)
        report: dict[str, Any] = {
            "target": session.target,
            "device": session.device,
            "threads": threads,
            "inputs": {name: list(array.shape) for name, array in feed.items()},
            "runs": len(times["berth"]),
            "latency_ms": latency["berth"],
            "kernels": _profile(session, feed, profiled_runs),
        }
    if peer := latency.get(options.against):
        report[options.against] = {
            "latency_ms": peer,
            "ratio": latency["berth"]["p50"] / peer["p50"],
        }
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        _print_kernels(report["kernels"])
        _print_latency(report)


def _seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _take_turns(
    runners: dict[str, Callable[[], object]], runs: int | None, seconds: float
) -> dict[str, list[float]]:
    """Each turn starts with a run that is not counted, which warms the caches."""
    times: dict[str, list[float]] = {name: [] for name in runners}
    for turn in range(_TURNS):
        count = None if runs is None else len(range(turn, runs, _TURNS))
        for name, run in runners.items() if count != 0 else ():
            run()
            if count is not None:
                times[name] += [_seconds(run) for _ in range(count)]
                continue
            first, deadline = len(times[name]), time.perf_counter() + seconds / _TURNS
            while len(times[name]) == first or time.perf_counter() < deadline:
                times[name].append(_seconds(run))
    return times


def _summary(seconds: list[float]) -> dict[str, float]:
    figures = {name: np.percentile(seconds, rank) for name, rank in _PERCENTILES.items()}
    return {name: 1e3 * float(s) for name, s in (figures | {"mean": np.mean(seconds)}).items()}


def _profile(session: Session, feed: Feed, runs: int) -> list[dict[str, Any]]:
    """Each kernel's time in one run, from its launches' medians, longest first."""
    variant, times = hooks.variant_for(session, feed), defaultdict(list)
    kernels = list(variant.kernels)

    def observe(launch: Launch, bindings: Bindings, run: Callable[[], float | None]) -> None:
        if (late := bindings.late) and launch.step not in times:  # with the sizes that data gave
            kernels[launch.kernel] = late.evaluated(late.sizes.plan.variant.kernels[launch.kernel])
        start, on_gpu = time.perf_counter(), run()
        times[launch.step].append(on_gpu or time.perf_counter() - start)

    for _ in range(runs):
        hooks.run_observed(session, feed, observe)
    uses = defaultdict(list)
    for launch in launches(variant.commands):
        if launch.step in times:
            uses[launch.kernel].append(launch)
    rows: list[dict[str, Any]] = []
    for number, ran in uses.items():
        kernel, samples = kernels[number], [times[launch.step] for launch in ran]
        count = round(sum(map(len, samples)) / runs)  # a launch in a loop counts at each trip
        seconds = sum(float(np.median(each)) * len(each) / runs for each in samples)
        rows.append(
            {
                "name": kernel.name,
                "emitter": kernel.emitter,
                "launches": count,
                "ms": 1e3 * seconds,
                "gflops": kernel.flops * count / seconds / 1e9,
                "gigabytes_per_second": kernel.bytes_moved * count / seconds / 1e9,
                "nodes": list(dict.fromkeys(node for launch in ran for node in launch.nodes)),
            }
        )
    return sorted(rows, key=lambda row: -row["ms"])


def _print_kernels(kernels: list[dict[str, Any]]) -> None:
    total = sum(kernel["ms"] for kernel in kernels)
    rows = [
        (
            *(k["name"], k["emitter"], k["launches"], f"{k['ms']:.3f}", f"{k['ms'] / total:.1%}"),
            *(f"{k['gflops']:.1f}", f"{k['gigabytes_per_second']:.1f}", nodes_text(k["nodes"], 1)),
        )
        for k in kernels
    ]
    headings = ("Name", "Emitter", ">Launches", ">ms", ">Share", ">GFLOP/s", ">GB/s", "ONNX nodes")
    print_table("Kernels, each timed alone", headings, rows)


def _print_latency(report: dict[str, Any]) -> None:
    peer = report.get("onnxruntime")
    runtimes = {"Berth": report} | ({NAMES["onnxruntime"]: peer} if peer else {})
    rows = [
        (name, *(f"{ms:.3f}" for ms in each["latency_ms"].values()))
        for name, each in runtimes.items()
    ]
    counts = f"{count_text(report['threads'], 'thread')}, {count_text(report['runs'], 'run')}"
    headings = ("", *(f">{name}" for name in report["latency_ms"]))
    print_table(f"Latency in ms on {report['device']}: {counts}", headings, rows)
    if peer:
        print(f"Berth takes {peer['ratio']:.2f}x ONNX Runtime's time (medians).")
