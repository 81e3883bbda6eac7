"""The memory that compiling and running a model with gigabytes of external weights takes.

It builds a chain of square products, then has a new process compile it from a cold cache, save it,
and run the artifact. Memory is the sum over that process and its compiler workers, mapped files
included, sampled as they run. It needs three times the weights' size on disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

WIDTH = 8192
LAYER_BYTES = 4 * WIDTH * WIDTH
GOAL = 1.5  # times the weights' size
INPUT = np.linspace(-1, 1, WIDTH, dtype=np.float32)[None]


def build(folder: Path, layers: int) -> np.ndarray:
    """Writes the model, and returns what it should compute."""
    import onnx
    from onnx import TensorProto, helper

    generator, expected, weights, nodes = np.random.default_rng(0), INPUT, [], []
    with open(folder / "weights.bin", "wb") as data:
        for layer in range(layers):
            weight = generator.random((WIDTH, WIDTH), np.float32)
            weight -= 0.5
            weight *= (12 / WIDTH) ** 0.5
            expected = expected @ weight
            tensor = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=weight.shape)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": "weights.bin", "offset": data.tell(), "length": LAYER_BYTES}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            data.write(weight.data)
            weights.append(tensor)
            nodes.append(helper.make_node("MatMul", [f"x{layer}", tensor.name], [f"x{layer + 1}"]))
    first, last = (
        helper.make_tensor_value_info(f"x{layer}", TensorProto.FLOAT, INPUT.shape)
        for layer in (0, layers)
    )
    graph = helper.make_graph(nodes, "large", [first], [last], weights)
    opsets = [helper.make_opsetid("", 20)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), folder / "model.onnx")
    return expected


def compile_and_run(folder: Path) -> None:
    import berth

    berth.compile(folder / "model.onnx").save(folder / "model.berth")
    with berth.Session(folder / "model.berth") as session:
        for _ in range(2):
            (output,) = session.run(None, {"x0": INPUT})
        np.save(folder / "output.npy", output)
        time.sleep(1)  # every weight is resident now; let the sampler see that


def tree_bytes(root: int) -> int:
    """The proportional set size of a process and its descendants: a shared page counts once."""
    children = defaultdict(list)
    for process in Path("/proc").glob("[0-9]*"):
        children[read_number(process / "status", "PPid")].append(int(process.name))
    tree = [root]
    for pid in tree:
        tree += children[pid]
    return sum(1024 * read_number(Path(f"/proc/{pid}/smaps_rollup"), "Pss") for pid in tree)


def read_number(path: Path, field: str) -> int:
    try:
        return int(path.read_text().partition(f"\n{field}:")[2].split()[0])
    except (FileNotFoundError, ProcessLookupError, IndexError):  # the process has just ended
        return 0


def measure(folder: Path) -> int:
    command = [sys.executable, __file__, "--child", str(folder)]
    environment = os.environ | {"BERTH_CACHE_DIR": str(folder / "cache")}
    peak = 0
    with subprocess.Popen(command, env=environment) as child:
        while child.poll() is None:
            peak = max(peak, tree_bytes(child.pid))
            time.sleep(0.2)
    if child.returncode:
        sys.exit("compiling or running failed")
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--folder", type=Path, help="where to put the files for the time being")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        compile_and_run(options.child)
        return
    layers = max(1, round(options.gigabytes * 1e9 / LAYER_BYTES))
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        expected = build(Path(name), layers)
        start = time.perf_counter()
        peak = measure(Path(name))
        seconds = time.perf_counter() - start
        error = np.abs(np.load(Path(name, "output.npy")) - expected).max() / np.abs(expected).max()
    weights = layers * LAYER_BYTES
    print(f"weights      {weights / 1e9:.2f} GB")
    print(
        f"peak memory  {peak / 1e9:.2f} GB, {peak / weights:.2f} times the weights (goal: {GOAL})"
    )
    print(f"time         {seconds:.0f} s")
    print(f"error        {error:.1e} of the largest output")
    sys.exit(0 if error <= 5e-4 and peak <= GOAL * weights else 1)


if __name__ == "__main__":
    main()
