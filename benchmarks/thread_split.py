"""Counts how evenly a model's tasks divide among more threads than this machine may have.

Each launch is timed on one thread. With `n` threads it is taken to last as long as the thread
with the most tasks, as if all its tasks were equal and threads didn't slow each other.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from math import ceil, inf
from pathlib import Path

from models import load_feed, model_name

import berth
from berth._api import hooks
from berth._plan import Launch

THREADS, RUNS = (2, 16, 64), 5


def launch_times(folder: Path, name: str) -> list[tuple[str, int, float]]:
    """The emitter, tasks and seconds of each launch."""
    feed, fastest = load_feed(folder, name), dict[tuple[int, int], float]()

    def observe(launch: Launch, _: object, run: Callable[[], None]) -> None:
        start, key = time.thread_time(), (launch.step, launch.kernel)
        run()
        fastest[key] = min(fastest.get(key, inf), time.thread_time() - start)

    with berth.Session(folder / f"{name}.onnx", threads=1) as session:
        for _ in range(RUNS):
            hooks.run_observed(session, feed, observe)
        kernels = hooks.variant_for(session, feed).kernels
    return [
        (kernels[k].emitter, sum(int(entry.grid[0]) for entry in kernels[k].entries), seconds)
        for (_, k), seconds in fastest.items()
    ]


def idle_share(launches: list[tuple[str, int, float]], threads: int) -> str:
    idle: dict[str, float] = Counter()
    for emitter, tasks, seconds in launches:
        idle[emitter] += seconds * (ceil(tasks / threads) * threads / tasks - 1)
    total = sum(seconds for _, _, seconds in launches) + sum(idle.values())
    worst = max(idle, key=idle.__getitem__)
    return f"{sum(idle.values()) / total:.0%} ({idle[worst] / total:.0%} in {worst})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=model_name, help="by default minilm and resnet50")
    parser.add_argument("--models", type=Path, required=True, help="the folder of models.py")
    arguments = parser.parse_args()
    print(f"| Model | {' | '.join(f'Idle at {n} threads' for n in THREADS)} |")
    print("| --- " * (1 + len(THREADS)) + "|")
    for name in arguments.names or ("minilm", "resnet50"):
        launches = launch_times(arguments.models, name)
        print(f"| {name} | {' | '.join(idle_share(launches, n) for n in THREADS)} |")


if __name__ == "__main__":
    main()
