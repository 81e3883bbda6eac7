"""Which of a program's variants serve the sizes that a user names, with no feed at hand."""

from collections.abc import Iterator, Mapping

from .._errors import InputError
from .._plan import Variant
from .._sizes import Axis, Dims, evaluate
from .axes import axis_name, by_axis_names, dimension_parts, size_of, whole_number
from .bundle import Bundle
from .plan import Plan

Chosen = Mapping[str, int]  # sizes, by the names that a user gives or by those of a variant's dims


def variant_at(bundle: Bundle, dims: Chosen | None = None) -> Variant:
    """The variant that the top level of a report describes, with ints for its sizes."""
    served = variants_for(bundle, dims)
    number = main_variant(bundle, served)
    return bundle.variants[number][0].at(served[number])


def main_variant(bundle: Bundle, served: Mapping[int, Chosen]) -> int:
    """The first with open dims, which a run tries first, or else that with the largest arena."""
    variants = {number: bundle.variants[number][0] for number in served}
    if with_dims := [number for number, variant in variants.items() if variant.dims]:
        return with_dims[0]
    return max(variants, key=lambda number: int(variants[number].arena_bytes))


def variants_for(bundle: Bundle, dims: Chosen | None) -> dict[int, Chosen]:
    """Those that take these sizes, by their numbers, each with the sizes of its own dims."""
    asked = by_axis_names(bundle.input_parts, {} if dims is None else dims)
    asked = {name: whole_number(f"dimension {name!r}", size) for name, size in asked.items()}
    if not asked:
        return {number: {} for number in range(len(bundle.variants))}
    served: dict[int, Chosen] = {}
    refusal = ""
    for number, (variant, _) in enumerate(bundle.variants):
        try:
            answer = Plan(variant).bind(_shapes(bundle, variant, asked))
        except InputError as error:
            if not served:
                raise
            answer = str(error)
        if isinstance(answer, str):
            refusal = answer
        else:
            served[number] = answer.of_dims
    if not served:
        raise InputError(f"no variant was compiled for {asked}: {refusal}")
    return served


def _shapes(bundle: Bundle, variant: Variant, asked: Chosen) -> list[list[int]]:
    """An axis that wasn't asked for follows from those that were, or else is typical."""
    given = dict(_given_axes(bundle, variant, asked))
    chosen = {
        dim.name: size for dim in variant.dims for at, size in given.items() if at == dim.source
    }
    values = Dims(variant.dims).values(chosen)
    return [
        [given.get(Axis(number, axis), evaluate(size, values)) for axis, size in enumerate(s.shape)]
        for number, s in enumerate(variant.inputs)
    ]


def _given_axes(bundle: Bundle, variant: Variant, asked: Chosen) -> Iterator[tuple[Axis, int]]:
    declared = {tensor.name: tensor.shape or () for tensor in bundle.input_parts}
    values, labels, known = Dims(variant.dims).values(), {}, {}
    for number, spec in enumerate(variant.inputs):
        for axis, (name, size) in enumerate(zip(declared[spec.name], spec.shape, strict=False)):
            if isinstance(name, str):
                labels[Axis(number, axis)] = name
                if dimension_parts(name) == [name]:
                    known[name] = evaluate(size, values)
    known |= asked
    for labelled, label in labels.items():
        is_asked = asked.keys() & {label, *dimension_parts(label)}
        if is_asked and (found := size_of(label, known)) is not None:
            yield labelled, found
    for number, spec in enumerate(variant.inputs):
        for place in range(len(spec.shape)):
            if (key := axis_name(spec.name, place)) in asked:
                yield Axis(number, place), asked[key]
