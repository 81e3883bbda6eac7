"""Shows the inputs, dims, kernels and memory of an artifact, or of a model once compiled.

examples:
  berth inspect model.berth
  berth inspect model.berth --at sequence=37
  berth inspect model.onnx --target gfx942 --dim batch=1 --json
  berth inspect model.berth --html arena.html
"""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import Any

from berth import Program
from berth._api.opening import is_artifact
from berth._plan import Variant
from berth._runtime.choice import main_variant, variants_for
from berth._runtime.names import shape_text

from .arena_page import arena_page, variant_text
from .arguments import add_at, add_model
from .files import choose_output, output_file
from .opening import build_program, load_program
from .sizes import sizes_asked
from .tables import print_table
from .text import count_text, nodes_text, size_text

_MOST_GUARDS = 24
_MEMORY = {
    "arena_bytes": "Arena",
    "lower_bound_bytes": "Lower bound",
    "unshared_bytes": "Without reuse",
    "thread_scratch_bytes": "Each further thread",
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
    add_at(parser)
    parser.add_argument("--json", action="store_true", help="print the whole report as JSON")
    parser.add_argument("--html", metavar="FILE", help="draw the arena on one page")


def main(options: Namespace) -> None:
    page = options.html and choose_output(options.html, [".html"], options.model)
    program, sizes = _choose(options)
    if page:
        with output_file(page) as file:
            file.write(arena_page(options.model.name, program, sizes).encode())
    if options.json:
        print(json.dumps(program.report(dims=sizes), indent=2))
    elif page:
        print(f"Wrote {page}")
    else:
        bundle = program._bundle
        variant, _ = bundle.variants[main_variant(bundle, variants_for(bundle, sizes))]
        _print_report(program.report(dims=sizes), variant, [each for each, _ in bundle.variants])


def _choose(options: Namespace) -> tuple[Program, dict[str, int]]:
    """The program without the static variants that the flags rule out, and the sizes to show."""
    if not is_artifact(options.model):
        return build_program(options), {name: size for name, (size,) in options.at.items()}
    bundle = load_program(options)._bundle
    asked = sizes_asked(bundle, options)
    served = {number for sizes in asked for number in variants_for(bundle, sizes)}
    kept = tuple(pair for n, pair in enumerate(bundle.variants) if n in served or pair[0].dims)
    has_dims = any(variant.dims for variant, _ in kept)
    return Program(replace(bundle, variants=kept)), asked[-1] if has_dims else {}


def _print_report(report: dict[str, Any], variant: Variant, variants: list[Variant]) -> None:
    if len(variants) > 1:
        _print_variants(variants, report["variants"], variant)
    for side in ("inputs", "outputs"):
        rows = [
            (t["name"], t["dtype"], shape_text(spec.shape), shape_text(t["shape"]))
            for t, spec in zip(report[side], getattr(variant, side), strict=True)
        ]
        headings = ("Name", "Type", "Shape", "As shown")[: 4 if variant.dims else 3]
        print_table(side.capitalize(), headings, [row[: len(headings)] for row in rows])
    _print_sizes(report)
    _print_kernels(report)
    memory = report["memory"]
    figures = [
        (label, size_text(memory[key]), f"{memory[key]:,}") for key, label in _MEMORY.items()
    ]
    print_table("Memory", ("", ">Size", ">Bytes"), figures)


def _print_sizes(report: dict[str, Any]) -> None:
    if dims := report["dims"]:
        rows = [
            (
                d["name"],
                d["symbol"],
                f"{d['min']}..{'' if d['max'] is None else d['max']}",
                d["typical"],
                d["size"],
            )
            for d in dims
        ]
        title = "Open dimensions (--at NAME=N shows the program at other sizes)"
        print_table(title, ("Name", "Symbol", "Range", ">Typical", ">Shown"), rows)
    if pinned := report["pinned"]:
        print_table(
            "Pinned dimensions", ("Name", "By node"), [(p["dim"], p["node"]) for p in pinned]
        )
    if guards := report["guards"]:
        conditions = [
            (
                g["condition"],
                g["node"],
                f"error: {g['message']}" if g["required"] else "another variant",
            )
            for g in guards[:_MOST_GUARDS]
        ]
        rest = (
            f" (the first {_MOST_GUARDS}; --json lists all)" if len(guards) > _MOST_GUARDS else ""
        )
        print_table(
            f"Guards{rest}", ("Condition", "Node", "If it fails"), conditions, is_prose=True
        )


def _print_variants(variants: list[Variant], reports: list[dict[str, Any]], shown: Variant) -> None:
    rows = [
        (
            "*" if variant is shown else "",
            report["launches"],
            size_text(report["memory"]["arena_bytes"]),
            variant_text(variant),
        )
        for variant, report in zip(variants, reports, strict=True)
    ]
    title = "Variants (the other tables describe the one with a star)"
    print_table(title, ("", ">Launches", ">Arena", "Inputs"), rows)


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
