"""The page of `berth inspect --html`. Its script draws the data that this file gives it."""

import json
from dataclasses import asdict
from importlib import resources
from typing import Any

from berth import Program
from berth._plan import Variant, aligned, launches
from berth._runtime.names import shapes_text

from .text import nodes_text


def arena_page(title: str, program: Program) -> str:
    pairs = zip(program._bundle.variants, program.report()["variants"], strict=True)
    variants = [_describe(variant, report) for (variant, _), report in pairs]
    data = json.dumps({"title": title, "target": program.target, "variants": variants})
    template = resources.files(__package__).joinpath("arena_page.html").read_text("utf-8")
    # With no "<" in the data, no name can end the element that holds it.
    return template.replace("{{DATA}}", data.replace("<", r"\u003c"))


def _describe(variant: Variant, report: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": shapes_text({spec.name: spec.shape for spec in variant.inputs}),
        "memory": report["memory"],
        "launches": [
            nodes_text(launch.nodes, 3) or variant.kernels[launch.kernel].name
            for launch in launches(variant.commands)
        ],
        "buffers": [asdict(b) | {"reserved": aligned(b.nbytes)} for b in variant.buffers],
    }
