"""What open dimensions cost beside a static compile, at batch 1 and 128 tokens.

Compile times are the wall times of whole commands with an empty cache. `berth compile` builds every
variant, and a session only the usual one. The arena is set against its lower bound at sizes from
1x1 to 32x512.
"""

import argparse
import json
import sys
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from compile_time import seconds, time_berth
from latency import named_sizes, take_turns
from models import SOURCES, load_feed, model_name

import berth

BATCHES, LENGTHS = (1, 2, 3, 8, 32), (1, 2, 7, 16, 37, 64, 128, 200, 512)
_OPEN_SESSION = "import berth, json, sys; berth.Session(sys.argv[1], dims=json.loads(sys.argv[2]))"


def time_session(path: Path, dims: dict[str, int]) -> float:
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _OPEN_SESSION, path, json.dumps(dims)]
        return seconds(command, BERTH_CACHE_DIR=folder)


def worst_arena(program: berth.Program, names: list[str]) -> float:
    points = product(*(BATCHES, LENGTHS)[: len(names)])
    reports = (program.report(dims=dict(zip(names, at, strict=True)))["memory"] for at in points)
    return max(memory["arena_bytes"] / memory["lower_bound_bytes"] for memory in reports)


def measure(folder: Path, name: str, rounds: int) -> list[float]:
    path, feed = folder / f"{name}.onnx", load_feed(folder, name)
    shapes = {key: array.shape for key, array in feed.items()}
    programs = {"open": berth.compile(path), "static": berth.compile(path, shapes=shapes)}
    sessions = {kind: berth.Session(program, threads=2) for kind, program in programs.items()}
    latency = take_turns({k: partial(s.run, None, feed) for k, s in sessions.items()}, 4 * rounds)
    dims = named_sizes(sessions["open"], feed)
    timers = [partial(time_berth, path, each, "cpu") for each in ({}, shapes)]
    timers += [partial(time_session, path, each) for each in ({}, dims)]
    turns = [[timer() for timer in timers] for _ in range(rounds)]
    whole, static, usual, static_session = map(min, zip(*turns, strict=True))
    report = programs["open"].report(dims=dims)
    return [
        latency["open"] / latency["static"],
        usual / static_session,
        whole / static,
        len(programs["open"].report()["variants"]),
        report["launches"] - programs["static"].report()["launches"],
        worst_arena(programs["open"], list(dims)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=model_name, help="by default all")
    parser.add_argument("--models", type=Path, required=True, help="the folder of models.py")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    titles = ["Latency", "Opening a session", "`berth compile`", "Variants", "Further launches"]
    print(f"| Model | {' | '.join(titles)} | Arena / bound, worst |\n{'| --- ' * 7}|")
    rows = []
    for name in arguments.names or SOURCES:
        rows.append(row := measure(arguments.models, name, arguments.rounds))
        print("| {} | {:.2f} | {:.2f} | {:.2f} | {} | {} | {:.3f} |".format(name, *row), flush=True)
    means = [geometric_mean(column) for column in list(zip(*rows, strict=True))[:3]]
    print("| Geometric mean | {:.2f} | {:.2f} | {:.2f} | | | |".format(*means))


if __name__ == "__main__":
    main()
