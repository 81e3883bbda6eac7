"""Counts each model's launches, and how many times in series it waits for memory.

    TINYGRAD_SRC=... PYTHONPATH=test python benchmarks/amd_waits.py FOLDER [NAME...] [--target T]

The count follows the first wave of each launch through the emulator. A global load completes one
unit of time after it is issued, and a wait moves the clock to the loads that it waits for. So loads
that are in flight together count once. At batch 1 such waits and the launches take most of a run.
"""

import argparse
import os
import sys
from collections import Counter, deque
from pathlib import Path
from tempfile import TemporaryDirectory

from models import load_feed

import berth
from support.hip.emulator import HAS_EMULATOR, NEEDS, emulate
from support.hip.runtime import StandIn, build_library

MODELS = ("minilm", "bert_base_cased_fp16", "resnet50_fp16", "distilgpt2")
_MEMORY = ("GLOBAL_", "BUFFER_")


class Clock:
    def __init__(self, target: str) -> None:
        self.now = 0
        self._is_cdna = target.startswith("gfx9")
        self._arrivals: deque[int] = deque()

    def execute(self, name: str, words: tuple[int, int]) -> None:
        if name.startswith(_MEMORY) and "_LOAD" in name:
            self._arrivals.append(self.now + 1)
        elif name.startswith(_MEMORY) and self._is_cdna:
            self._arrivals.append(self.now)  # there, stores take places in the same counter
        elif (allowed := self._left_in_flight(name, words[0] & 0xFFFF)) is not None:
            while len(self._arrivals) > allowed:
                self.now = max(self.now, self._arrivals.popleft())

    def _left_in_flight(self, name: str, field: int) -> int | None:
        if name == "S_WAITCNT":
            return field & 15 | field >> 14 << 4 if self._is_cdna else field >> 10
        return {"S_WAIT_LOADCNT": field, "S_WAIT_LOADCNT_DSCNT": field >> 8 & 63}.get(name)


def measure(folder: Path, name: str, target: str, stand_in: StandIn) -> tuple[Counter, Counter]:
    """The launches and the waits, by kernel."""
    launches, waits, known = Counter[str](), Counter[str](), {}

    def first_workgroup(binary, symbol, architecture, grid, block, addresses) -> None:  # type: ignore[no-untyped-def]
        if symbol not in known:
            clock = Clock(target)
            emulate(binary, symbol, architecture, (1, 1, 1), block, addresses, trace=clock.execute)
            known[symbol] = clock.now
        launches[symbol] += 1
        waits[symbol] += known[symbol]

    stand_in.run_kernel, feed = first_workgroup, load_feed(folder, name)
    shapes = {key: array.shape for key, array in feed.items()}
    program = berth.compile(folder / f"{name}.onnx", target=target, shapes=shapes)
    try:
        with berth.Session(program, device="hip") as session:
            session.run(None, feed)
    finally:
        assert not stand_in.misuses, stand_in.misuses[0]
    return launches, waits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", default=MODELS)
    parser.add_argument("--target", default="gfx942")
    parser.add_argument("--kernels", action="store_true", help="also list each kernel")
    arguments = parser.parse_args()
    if not HAS_EMULATOR:
        sys.exit(f"this {NEEDS}")
    with TemporaryDirectory() as rocm:
        build_library(rocm)
        os.environ["ROCM_PATH"] = rocm
        stand_in = StandIn([arguments.target], None)
        print(f"{'model':<30}{'launches':>10}{'waits':>10}")
        for name in arguments.names:
            launches, waits = measure(arguments.folder, name, arguments.target, stand_in)
            print(f"{name:<30}{launches.total():>10}{waits.total():>10}", flush=True)
            for symbol in launches if arguments.kernels else ():
                print(f"  {symbol:<28}{launches[symbol]:>10}{waits[symbol]:>10}")


if __name__ == "__main__":
    main()
