"""A cold `berth compile` beside IREE's import and compile, as wall time of whole commands.

Berth leaves the dimensions open and builds every variant; IREE compiles for one shape.
IREE's commands come from the package iree-base-compiler and must be on PATH. The two compilers
take turns, and each one's fastest round counts.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from models import load_feed, model_name

Shapes = dict[str, tuple[int, ...]]

IREE_FLAGS = {
    "cpu": [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
    ],
    "gfx942": ["--iree-hal-target-device=hip", "--iree-rocm-target=gfx942"],
}


def seconds(*commands: list[str | Path], **environment: str) -> float:
    start = time.perf_counter()
    for command in commands:
        subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
    return time.perf_counter() - start


def time_berth(model: Path, shapes: Shapes, target: str) -> float:
    flags = [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in shapes.items()]
    with TemporaryDirectory() as folder:
        command = ["berth", "compile", model, "--target", target, *flags, "-o", f"{folder}/m.berth"]
        return seconds(command, BERTH_CACHE_DIR=f"{folder}/cache")


def time_iree(model: Path, target: str) -> float:
    text, output = model.with_suffix(".mlir"), model.with_suffix(".vmfb")
    return seconds(
        ["iree-import-onnx", model, "--opset-version", "17", "-o", text],
        ["iree-compile", text, "-o", output, *IREE_FLAGS[target]],
    )


def save_with_shapes(source: Path, shapes: Shapes, path: Path) -> None:
    """IREE takes its shapes from the file."""
    model = onnx.load(source)
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
            dim.dim_value = size
    onnx.save(model, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=model_name, help="by default minilm and resnet50")
    parser.add_argument("--models", type=Path, required=True, help="the folder of models.py")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    if not shutil.which("iree-compile"):
        sys.exit("iree-compile is not on PATH; run `pip install iree-base-compiler`")
    print("| Model | Target | Berth s | IREE s | Berth / IREE |\n| --- | --- | --- | --- | --- |")
    for name in arguments.names or ("minilm", "resnet50"):
        model = arguments.models / f"{name}.onnx"
        shapes = {key: array.shape for key, array in load_feed(arguments.models, name).items()}
        with TemporaryDirectory() as folder:
            save_with_shapes(model, shapes, static := Path(folder, model.name))
            for target in IREE_FLAGS:
                rounds = [
                    (time_berth(model, {}, target), time_iree(static, target))
                    for _ in range(arguments.rounds)
                ]
                ours, theirs = map(min, zip(*rounds, strict=True))
                print(f"| {name} | {target} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
