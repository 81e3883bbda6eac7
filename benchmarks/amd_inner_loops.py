"""Sets the inner loops of Berth's gfx942 products beside IREE's. It counts; it doesn't time.

    python benchmarks/amd_inner_loops.py [--iree BIN] [--objdump COMMAND]

BIN holds `iree-import-onnx` and `iree-compile` (`pip install iree-base-compiler onnx`, in an
environment of their own); without it they come from PATH. Both compilers get the same ONNX file.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
import onnx

import berth
from berth._codegen.amd.code_object import kernel_statistics
from berth._codegen.amd.targets import TARGETS

TARGET = "gfx942"
ELEMENTS = {"float32": "float", "float16": "float16"}
# Counts are in 16 x 16 instructions of this depth, whichever size a compiler chose.
DEPTHS = {"f32": 4, "f16": 16}
COLUMNS = "Per global load", "Per LDS access", "Per barrier", "Occupancy", "Workgroups"


@dataclass(frozen=True)
class Kernel:
    code_object: Path
    symbol: str
    workgroups: int


def model_of(graph: str, weight: tuple[int, ...], dtype: str) -> onnx.ModelProto:
    text = graph.replace("TYPE", ELEMENTS[dtype])
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17]> {text}')
    values = np.random.default_rng(0).standard_normal(weight).astype(dtype)
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, "w"))
    return model


def product(m: int, k: int, n: int, dtype: str) -> tuple[str, onnx.ModelProto]:
    graph = f"g (TYPE[{m}, {k}] x) => (TYPE[{m}, {n}] y) {{ y = MatMul (x, w) }}"
    return f"{m}x{k}x{n} {dtype}", model_of(graph, (k, n), dtype)


def convolution(size: int, channels: int, dtype: str) -> tuple[str, onnx.ModelProto]:
    """Channels last, as both compilers keep them inside a network."""
    image = f"TYPE[1, {size}, {size}, {channels}]"
    graph = f"""g ({image} x) => ({image} y) {{
        first = Transpose <perm = [0, 3, 1, 2]> (x)
        filtered = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (first, w)
        y = Transpose <perm = [0, 2, 3, 1]> (filtered)
    }}"""
    name = f"3x3 conv {size}x{size}x{channels} {dtype}"
    return name, model_of(graph, (channels, channels, 3, 3), dtype)


def cases() -> Iterator[tuple[str, onnx.ModelProto]]:
    yield product(128, 384, 1536, "float32")
    yield product(128, 768, 3072, "float16")
    yield product(4096, 2048, 4096, "float16")
    yield convolution(56, 64, "float16")


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def compile_with_berth(model: Path) -> list[Kernel]:
    ((variant, code),) = berth.compile(model, target=TARGET)._bundle.variants
    path = model.with_suffix(".hsaco")
    path.write_bytes(code.binary)
    return [Kernel(path, e.symbol, prod(e.grid)) for k in variant.kernels for e in k.entries]


def compile_with_iree(model: Path, tools: Path) -> list[Kernel]:
    imported, dumps = model.with_suffix(".mlir"), model.with_suffix(".iree")
    run(tools / "iree-import-onnx", model, "-o", imported)
    flags = ["--iree-hal-target-device=hip", f"--iree-rocm-target={TARGET}"]
    compiler = [tools / "iree-compile", imported, *flags]
    run(
        *compiler,
        f"--iree-hal-dump-executable-binaries-to={dumps}",
        "-o",
        dumps.with_suffix(".vmfb"),
    )
    lowered = run(*compiler, "--compile-to=executable-targets")
    grids = {}
    for symbol, body, sizes in re.findall(
        r"hal\.executable\.export public @(\S+) (.*?)hal\.return ([^:]*):", lowered, re.DOTALL
    ):
        constants = dict(re.findall(r"(%\w+) = arith\.constant (\d+)", body))
        grids[symbol] = prod(int(constants[size.strip()]) for size in sizes.split(","))
    return [
        Kernel(path, symbol, grids[symbol])
        for path in dumps.glob("*.hsaco")
        for symbol in kernel_statistics(path.read_bytes(), TARGETS[TARGET])
    ]


def matrix_instructions(code: list[str]) -> float:
    shapes = (re.match(r"v_mfma_f32_(\d+)x(\d+)x(\d+)_?(f\d+)", line) for line in code)
    return sum(prod(map(int, s.groups()[:3])) / (256 * DEPTHS[s[4]]) for s in shapes if s)


def inner_loop(kernel: Kernel, objdump: str) -> list[str]:
    """The loop with the most matrix instructions, or all of a kernel that has no such loop."""
    listing = run(objdump, f"--disassemble-symbols={kernel.symbol}", kernel.code_object)
    lines = re.findall(r"^\s+(\S.*?)\s*// ([0-9A-F]+):", listing, re.MULTILINE)
    code, addresses = [text for text, _ in lines], [int(at, 16) for _, at in lines]
    loops = []
    for end, text in enumerate(code):
        # A branch counts words from the next instruction, in 16 bits.
        if (branch := re.fullmatch(r"s_c?branch\w* (\d+)", text)) and int(branch[1]) >= 1 << 15:
            start = addresses.index(addresses[end] + 4 * (int(branch[1]) - (1 << 16) + 1))
            loops.append(code[start : end + 1])
    return max(filter(matrix_instructions, loops), key=matrix_instructions, default=code)


def describe(kernels: list[Kernel], objdump: str) -> list[str]:
    loops = {kernel: inner_loop(kernel, objdump) for kernel in kernels}
    kernel = max(loops, key=lambda each: matrix_instructions(loops[each]))
    multiplies = matrix_instructions(loops[kernel])

    def per(*prefixes: str) -> str:
        count = sum(line.startswith(prefixes) for line in loops[kernel])
        return f"{multiplies / count:.2f}" if count else "none"

    facts = kernel_statistics(kernel.code_object.read_bytes(), TARGETS[TARGET])[kernel.symbol]
    ratios = per("global_load", "buffer_load"), per("ds_"), per("s_barrier")
    return [*ratios, f"{facts['occupancy']:g}", str(kernel.workgroups)]


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    on_path = shutil.which("iree-compile")
    parser.add_argument(
        "--iree", type=Path, default=on_path and Path(on_path).parent, required=not on_path
    )
    parser.add_argument("--objdump", default="llvm-objdump", help="one that knows gfx942")
    arguments = parser.parse_args()
    compilers: dict[str, Callable[[Path], list[Kernel]]] = {
        "Berth": compile_with_berth,
        "IREE": lambda model: compile_with_iree(model, arguments.iree),
    }
    print_row("Case", "Compiler", *COLUMNS)
    print_row(*["---"] * (2 + len(COLUMNS)))
    with tempfile.TemporaryDirectory() as folder:
        for number, (name, model) in enumerate(cases()):
            path = Path(folder, f"case{number}.onnx")
            onnx.save(model, path)
            for compiler, compile_with in compilers.items():
                print_row(name, compiler, *describe(compile_with(path), arguments.objdump))


if __name__ == "__main__":
    main()
