"""Runs ONNX's node tests. A run of all of them without a failure also writes docs/operators.md."""

import argparse
import json
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import table
from .suite import DEVICES, OPEN, PEER, Outcome, Status, load_cases, run_case

ROOT = Path(__file__).parents[2]
RUNNERS = (*DEVICES, *OPEN, PEER)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the tests whose names match")
    parser.add_argument("--on", nargs="+", choices=RUNNERS, default=RUNNERS)
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count(), 8))
    parser.add_argument(
        "--results",
        type=Path,
        default=ROOT / "build" / "conformance.json",
        help="where the outcomes are kept between runs",
    )
    parser.add_argument(
        "--resume", action="store_true", help="run only the tests that have failed or not yet run"
    )
    return parser.parse_args()


def read_outcomes(path):
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {
        runner: {
            name: Outcome(Status(s), detail) for name, (s, detail) in saved.get(runner, {}).items()
        }
        for runner in RUNNERS
    }


def run_cases(cases, runner, results, jobs):
    pool = ThreadPoolExecutor(jobs)
    try:
        outcomes = pool.map(lambda case: run_case(case, runner), cases)
        for case, outcome in zip(cases, outcomes, strict=True):
            results[case.name] = outcome
            if outcome.status == Status.FAILED and runner != PEER:
                print(f"{runner} {case.name}: {outcome.detail}", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)


def main():
    arguments, cases = parse_arguments(), load_cases()
    outcomes = read_outcomes(arguments.results)
    chosen = [name for name in cases if re.search(arguments.pattern, name)]
    try:
        for runner in arguments.on:
            results = outcomes[runner]
            settled = {name for name, outcome in results.items() if outcome.status != Status.FAILED}
            pending = [cases[n] for n in chosen if not (arguments.resume and n in settled)]
            run_cases(pending, runner, results, arguments.jobs)
    finally:
        arguments.results.parent.mkdir(parents=True, exist_ok=True)
        arguments.results.write_text(json.dumps(outcomes))
    shown = {runner: {name: outcomes[runner][name] for name in chosen} for runner in arguments.on}
    print(table.totals(shown), table.sizings(shown), sep="\n")
    ours = [outcome for runner in shown if runner != PEER for outcome in shown[runner].values()]
    if any(outcome.status == Status.FAILED for outcome in ours):
        return 1
    if len(chosen) == len(cases) and PEER in shown and len(shown) > 1:
        (ROOT / "docs" / "operators.md").write_text(table.render(cases, shown))
    return 0


# Thousands of one-op programs would only push real ones out of the user's cache.
with tempfile.TemporaryDirectory(prefix="berth-conformance-") as folder:
    os.environ["BERTH_CACHE_DIR"] = folder
    sys.exit(main())
