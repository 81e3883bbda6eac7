"""The page of `berth inspect --html`. Its script draws the data that this file gives it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from importlib import resources
from typing import Any

from berth import Program
from berth._plan import ALIGNMENT, Variant, launches
from berth._runtime.choice import main_variant, variants_for
from berth._runtime.guards import dim_title
from berth._runtime.names import shape_text
from berth._sizes import Axis, Dimension, Late, Polynomial, Size, named, names_in

from .text import nodes_text


def arena_page(title: str, program: Program, sizes: Mapping[str, int]) -> str:
    """It opens at these sizes of the dims, and at typical ones of the others."""
    bundle = program._bundle
    served = variants_for(bundle, sizes)
    data = {
        "title": title,
        "target": program.target,
        "alignment": ALIGNMENT,
        "first": main_variant(bundle, served),
        "variants": [
            _describe(variant, served.get(number, {}))
            for number, (variant, _) in enumerate(bundle.variants)
        ],
    }
    files = resources.files(__package__)
    template, script = (
        files.joinpath(f"arena_page.{kind}").read_text("utf-8") for kind in ("html", "js")
    )
    # With no "<" in the data, no name can end the element that holds it.
    text = json.dumps(data, default=_terms).replace("<", r"\u003c")
    return template.replace("{{SCRIPT}}", script).replace("{{DATA}}", text)


def variant_text(variant: Variant) -> str:
    return ", ".join(f"{spec.name!r} {shape_text(spec.shape)}" for spec in variant.inputs)


def _describe(variant: Variant, sizes: Mapping[str, int]) -> dict[str, Any]:
    return {
        "name": variant_text(variant),
        "dims": [_dimension(variant, dim, sizes) for dim in variant.dims],
        "guards": [vars(guard) | {"condition": str(guard)} for guard in variant.guards],
        "arena_bytes": variant.arena_bytes,
        "unshared_bytes": variant.unshared_bytes,
        "weight_bytes": sum(weight.nbytes for weight in variant.weights),
        "launches": [
            nodes_text(launch.nodes, 3) or variant.kernels[launch.kernel].name
            for launch in launches(variant.commands)
        ],
        "buffers": list(map(vars, variant.buffers)),
    }


def _dimension(variant: Variant, dim: Dimension, sizes: Mapping[str, int]) -> dict[str, Any]:
    """The reader picks those that have no formula. An axis has one if others decide its size."""
    source = dim.source
    if isinstance(source, Axis):
        formula = variant.inputs[source.input].shape[source.axis]
    else:
        formula = named(dim.name) if isinstance(source, Late) else source
    for guard in variant.guards:
        rest = named(dim.name) - guard.size
        is_solved = guard.is_equality and guard.is_required and isinstance(source, Axis)
        if is_solved and dim.name not in _roots(variant, rest):
            formula = rest
    if formula != named(dim.name):
        return {"name": dim.name, "formula": formula}
    bounds = {"min": dim.min, "max": dim.max, "size": sizes.get(dim.name, dim.typical)}
    namesake = next(each for each in variant.dims if each.label == dim.label)
    title = dim_title(variant, dim if namesake is dim else replace(dim, label=""))
    return {"name": dim.name, "title": title, "typical": dim.typical, **bounds}


def _roots(variant: Variant, size: Size) -> set[str]:
    """The dims that it names, and those that they come from."""
    names = set(names_in(size))
    for dim in reversed(variant.dims):
        if dim.name in names and not isinstance(dim.source, Axis | Late):
            names.update(names_in(dim.source))
    return names


def _terms(size: Polynomial) -> dict[str, Any]:
    """A term is its coefficient and its factors: names, or a function with its arguments."""
    return {
        "terms": [
            [coefficient, *([a.function, *a.arguments] if a.function else a for a in monomial)]
            for monomial, coefficient in size.terms
        ]
    }
