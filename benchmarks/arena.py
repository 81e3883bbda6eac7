"""Sets the arena for gfx942 beside its lower bound and beside IREE's scratch memory.

Berth keeps some temporaries in its outputs, so the ratio to IREE counts the outputs on both sides.
The arena may be at most 1.02 times its bound. That ratio may never pass 1, nor 0.8 in the geometric
mean. Get the models with `benchmarks/models.py`.
"""

import argparse
import sys
from math import prod
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from models import load_feed

import berth

# IREE 3.14.0 for gfx942, at batch 1 and 128 tokens: the least over several sets of flags, without
# outputs and repacked weights. Recorded once; bytes don't depend on the machine.
IREE_SCRATCH_BYTES = {
    "minilm": 2_163_712,
    "resnet50": 8_947_712,
    "bert_base_cased_fp16": 1_376_256,
    "distilgpt2": 2_752_640,
}
MOST_OVER_BOUND, MOST_OF_IREE = 1.02, 0.8


def measure(folder: Path, name: str) -> dict[str, int]:
    shapes = {input_name: array.shape for input_name, array in load_feed(folder, name).items()}
    report = berth.compile(folder / f"{name}.onnx", target="gfx942", shapes=shapes).report()
    outputs = sum(prod(out["shape"]) * np.dtype(out["dtype"]).itemsize for out in report["outputs"])
    return report["memory"] | {"output_bytes": outputs}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds NAME.onnx and NAME.inputs.npz")
    folder = parser.parse_args().folder
    print(
        "| Model | No reuse | Arena | Lower bound | Arena / bound | IREE | Outputs | Berth / IREE |"
    )
    print("| --- " * 8 + "|")
    over_bound, of_iree = [], []
    for name, iree in IREE_SCRATCH_BYTES.items():
        memory = measure(folder, name)
        arena, bound = memory["arena_bytes"], memory["lower_bound_bytes"]
        over_bound.append(arena / bound)
        outputs = memory["output_bytes"]
        of_iree.append((arena + outputs) / (iree + outputs))
        print(
            f"| {name} | {memory['unshared_bytes']:,} | {arena:,} | {bound:,} "
            f"| {over_bound[-1]:.3f} | {iree:,} | {outputs:,} | {of_iree[-1]:.2f} |",
            flush=True,
        )
    mean = geometric_mean(of_iree)
    print(f"\nBerth / IREE, with the outputs, in the geometric mean: {mean:.2f}")
    return int(max(over_bound) > MOST_OVER_BOUND or max(of_iree) > 1 or mean > MOST_OF_IREE)


if __name__ == "__main__":
    sys.exit(main())
