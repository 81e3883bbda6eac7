"""Shows the inputs, outputs, kernels and memory of an artifact, or of a model once compiled.

examples:
  berth inspect model.berth
  berth inspect model.onnx --target gfx942 --dim batch=1 --json
  berth inspect model.berth --html arena.html
"""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import Any

from berth import Program
from berth._api.opening import is_artifact
from berth._runtime.names import shape_text, shapes_text

from .arena_page import arena_page
from .arguments import add_model
from .files import choose_output, output_file
from .opening import allowed_variants, build_program, load_program
from .tables import print_table
from .text import count_text, nodes_text, size_text

_MEMORY = {
    "arena_bytes": "Arena",
    "lower_bound_bytes": "Lower bound",
    "unshared_bytes": "Without reuse",
    "weight_bytes": "Weights",
}
_STATISTICS = {
    "vgprs": "VGPRs",
    "agprs": "AGPRs",
    "sgprs": "SGPRs",
    "lds_bytes": "LDS",
    "spills": "Spills",
    "occupancy": "Occupancy",
    "roofline_estimate_us": "Estimated us",
}


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser, or_artifact=True)
    parser.add_argument("--json", action="store_true", help="print the whole report as JSON")
    parser.add_argument("--html", metavar="FILE", help="draw the arena on one page")


def main(options: Namespace) -> None:
    page = options.html and choose_output(options.html, [".html"], options.model)
    if is_artifact(options.model):
        whole = load_program(options)
        program = Program(replace(whole._bundle, variants=allowed_variants(whole, options)))
    else:
        program = build_program(options)
    if page:
        with output_file(page) as file:
            file.write(arena_page(options.model.name, program).encode())
    if options.json:
        print(json.dumps(program.report(), indent=2))
    elif page:
        print(f"Wrote {page}")
    else:
        _print_report(program.report())


def _print_report(report: dict[str, Any]) -> None:
    if len(report["variants"]) > 1:
        _print_variants(report["variants"])
    for side in ("inputs", "outputs"):
        rows = [(t["name"], t["dtype"], shape_text(t["shape"])) for t in report[side]]
        print_table(side.capitalize(), ("Name", "Type", "Shape"), rows)
    _print_kernels(report)
    memory = report["memory"]
    rows = [(label, size_text(memory[key]), f"{memory[key]:,}") for key, label in _MEMORY.items()]
    print_table("Memory", ("", ">Size", ">Bytes"), rows)


def _print_variants(variants: list[dict[str, Any]]) -> None:
    rows = [
        (
            shapes_text({tensor["name"]: tensor["shape"] for tensor in variant["inputs"]}),
            variant["launches"],
            size_text(variant["memory"]["arena_bytes"]),
        )
        for variant in variants
    ]
    title = "Variants (the other tables describe the one with the largest arena)"
    print_table(title, ("Inputs", ">Launches", ">Arena"), rows)


def _print_kernels(report: dict[str, Any]) -> None:
    kernels = report["kernels"]
    rows = [
        (
            k["name"],
            k["emitter"],
            k["launches"],
            f"{k['flops'] / 1e6:.2f}",
            size_text(k["bytes_moved"]),
        )
        for k in kernels
    ]
    title = f"Kernels for {report['target']}: {count_text(report['launches'], 'launch')} a run"
    print_table(title, ("Name", "Emitter", ">Launches", ">MFLOP each", ">Traffic each"), rows)
    if keys := [key for key in _STATISTICS if any(key in kernel for kernel in kernels)]:
        figures = [(k["name"], *(f"{k.get(key, 0):g}" for key in keys)) for k in kernels]
        print_table("GPU resources", ("Name", *(f">{_STATISTICS[key]}" for key in keys)), figures)
    nodes = [(kernel["name"], nodes_text(kernel["nodes"])) for kernel in kernels]
    print_table("ONNX nodes (--json lists them all)", ("Name", "Nodes"), nodes)
