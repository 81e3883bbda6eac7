"""A stream of MiniLM requests of all sizes, from one compile, beside ONNX Runtime.

Batches of 1 to 16 and lengths of 4 to 256 are drawn evenly. The engines take turns on groups of
requests, and each request's fastest round counts, for both.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from latency import BERTH, ORT, onnxruntime_session, resized, wait_until_idle
from models import Feed, load_feed

import berth

GROUP = 10
Engine = Callable[[Feed], object]


def seconds(run: Engine, feed: Feed) -> float:
    start = time.perf_counter()
    run(feed)
    return time.perf_counter() - start


def time_stream(engines: dict[str, Engine], feeds: Sequence[Feed], rounds: int) -> dict:
    fastest = {name: np.full(len(feeds), np.inf) for name in engines}
    for _, first, name in product(range(rounds), range(0, len(feeds), GROUP), engines):
        wait_until_idle()
        for number, feed in enumerate(feeds[first : first + GROUP], first):
            fastest[name][number] = min(fastest[name][number], seconds(engines[name], feed))
    return fastest


def new_shape_seconds(run: Engine, feed: Feed) -> float:
    """The median by which a shape's first run is slower than its second, on small requests."""
    feeds = [resized(feed, *shape) for shape in product(range(1, 13), repeat=2)]
    run(resized(feed, 13, 13))  # wakes the workers, and gives the allocator its block
    return float(np.median([seconds(run, each) - seconds(run, each) for each in feeds]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, required=True, help="the folder of models.py")
    parser.add_argument("--requests", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    path, feed = arguments.models / "minilm.onnx", load_feed(arguments.models, "minilm")
    sizes = np.random.default_rng(0).integers((1, 4), (17, 257), (arguments.requests, 2))
    feeds = [resized(feed, *shape) for shape in sizes]
    peer = onnxruntime_session(path, arguments.threads)
    with berth.Session(path, threads=arguments.threads, on_new_shape="error") as session:
        engines: dict[str, Engine] = {
            BERTH: lambda each: session.run(None, each),
            ORT: lambda each: peer.run(None, each),
        }
        extra = new_shape_seconds(engines[BERTH], feed)
        times = time_stream(engines, feeds, arguments.rounds)
    ours, theirs = times[BERTH].sum(), times[ORT].sum()
    median, high = np.percentile(times[BERTH] / times[ORT], (50, 99))
    print(
        f"{len(feeds):,} requests: Berth {ours:.1f} s, {ORT} {theirs:.1f} s = {ours / theirs:.2f}"
    )
    print(f"Berth / ORT for one request: median {median:.2f}, 99th percentile {high:.2f}")
    print(f"A new shape costs {1e6 * extra:.0f} microseconds more than a repeated one")


if __name__ == "__main__":
    main()
