"""Packs hard problems with `berth.packing.pack`, and with `omnimalloc` if that is installed.

The folder holds files such as those of github.com/google/minimalloc, benchmarks/challenging: each
is named NAME.CAPACITY.csv and has the columns lower, upper and size. The arena may be at most 1.10
times the capacity in the geometric mean, and a problem may take at most 10 s.
"""

import argparse
import csv
import importlib.util
import sys
import time
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from statistics import geometric_mean

from berth.packing import lower_bound, pack

MOST_OF_CAPACITY, MOST_SECONDS = 1.10, 10
Buffers = list[tuple[int, int, int]]


def read_problem(path: Path) -> Buffers:
    with path.open(newline="") as file:
        return [(int(r["lower"]), int(r["upper"]), int(r["size"])) for r in csv.DictReader(file)]


def pack_with_omnimalloc(buffers: Buffers) -> list[int]:
    import omnimalloc

    allocations = tuple(
        omnimalloc.Allocation(id=number, size=size, start=start, end=end)
        for number, (start, end, size) in enumerate(buffers)
    )
    pool = omnimalloc.allocate(omnimalloc.Pool(id=0, allocations=allocations), "supermalloc")
    return [each.offset for each in sorted(pool.allocations, key=lambda each: each.id)]


def measure(packer: Callable[[Buffers], list[int]], buffers: Buffers) -> tuple[int, float]:
    """The arena's size, and the seconds that it took."""
    began = time.perf_counter()
    offsets = packer(buffers)
    seconds = time.perf_counter() - began
    boxes = [(s, e, at, at + size) for (s, e, size), at in zip(buffers, offsets, strict=True)]
    for a, b in combinations(boxes, 2):
        if a[0] < b[1] and b[0] < a[1] and a[2] < b[3] and b[2] < a[3]:
            sys.exit(f"{packer.__name__} made {a} and {b} overlap")
    return max(box[3] for box in boxes), seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    if not (paths := sorted(parser.parse_args().folder.glob("*.[0-9]*.csv"))):
        parser.error("the folder has no file named NAME.CAPACITY.csv")
    packers: dict[str, Callable[[Buffers], list[int]]] = {"Berth": pack}
    if importlib.util.find_spec("omnimalloc"):
        packers["omnimalloc"] = pack_with_omnimalloc
    print("Sizes are shares of the capacity.\n")
    print("| Problem | Buffers | Lower bound |", *(f"{name} | Seconds |" for name in packers))
    print("| --- " * (3 + 2 * len(packers)) + "|")
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in packers}
    for path in paths:
        problem, _, capacity = path.stem.rpartition(".")
        buffers = read_problem(path)
        for name, packer in packers.items():
            arena, seconds = measure(packer, buffers)
            results[name].append((arena / int(capacity), seconds))
        cells = ("{:.3f} | {:.2f} |".format(*each[-1]) for each in results.values())
        bound = lower_bound(buffers) / int(capacity)
        print(f"| {problem} | {len(buffers)} | {bound:.3f} |", *cells, flush=True)
    summaries = [
        (geometric_mean(share for share, _ in each), max(seconds for _, seconds in each))
        for each in results.values()
    ]
    print("| Geometric mean; longest | | |", *(f"{m:.3f} | {s:.2f} |" for m, s in summaries))
    mean, longest = summaries[0]
    return int(mean > MOST_OF_CAPACITY or longest > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
