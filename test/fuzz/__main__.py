"""Compiles random graphs, runs each at several sizes against the oracle, and shrinks what fails."""

import argparse
import random
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import onnx

from .case import judge
from .isolation import Isolated
from .shrink import shrink
from .steps import random_case

TARGETS = {
    "cpu": ["cpu", "cpu", "cpu", "cpu:x86-64-v3", "cpu:x86-64-v2"],
    "sim": ["gfx942", "gfx942", "gfx1100", "gfx90a", "gfx1201"],
}


def _arguments():
    parser = argparse.ArgumentParser(prog="make fuzz ARGS=", description=__doc__)
    add = parser.add_argument
    add(
        "--on",
        choices=TARGETS,
        default="cpu",
        help="the device; each seed picks one of its targets",
    )
    add("--minutes", type=float, help="how long to go on (default: 5, unless --seeds is given)")
    add("--seeds", type=int, help="how many to try")
    add("--first", type=int, help="the first seed (default: a fresh one)")
    add("--steps", type=int, help="by which each graph grows (default: 2 to 7)")
    add("--no-shrink", action="store_true")
    add(
        "--save",
        type=Path,
        metavar="FOLDER",
        help="where to write each failing model and its feeds",
    )
    return parser.parse_args()


def _save(case, folder):
    """In the form of ONNX's own test data, which `berth run --inputs` takes."""
    for number, feed in enumerate(case.feeds):
        (data := folder / f"test_data_set_{number}").mkdir(parents=True, exist_ok=True)
        for place, (name, array) in enumerate(feed.items()):
            onnx.save_tensor(onnx.numpy_helper.from_array(array, name), data / f"input_{place}.pb")
    onnx.save(case.model(), folder / "model.onnx")


def main():
    options, counts = _arguments(), Counter()
    first = random.randrange(10**9) if options.first is None else options.first
    minutes = options.minutes or (float("inf") if options.seeds else 5)
    deadline, targets, faults = time.monotonic() + 60 * minutes, TARGETS[options.on], []
    with Isolated() as call:
        for seed in range(first, first + (options.seeds or 10**9)):
            case = random_case(seed, targets[seed % len(targets)], options.steps)
            counts[(verdict := call(judge, case)).kind] += 1
            if verdict.is_fault:
                faults.append(seed)
                if not options.no_shrink:
                    case, verdict = shrink(case, verdict, partial(call, judge))
                print(f"\nSeed {seed}: {verdict.kind}: {verdict.detail}\n{case}\n", flush=True)
                if options.save:
                    _save(case, options.save / str(seed))
            is_last = time.monotonic() > deadline or counts.total() == options.seeds
            if is_last or counts.total() % 50 == 0:
                print(f"Seeds {first} to {seed} on {options.on}: {dict(counts)}", flush=True)
            if is_last:
                break
    if faults:
        print(f"To repeat one: make fuzz ARGS='--on {options.on} --first {faults[0]} --seeds 1'")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
