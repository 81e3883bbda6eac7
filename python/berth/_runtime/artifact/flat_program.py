"""Writes `program.bin`, which is all that `native/runtime/Artifact.cpp` parses."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import xxhash

from ..._errors import InputError
from ..._plan import DeclaredTensor, TensorSpec, Variant, as_parts
from ..._sizes import Dims, evaluate
from ..dtypes import numpy_dtype, onnx_number
from ..flat_plan import FlatPlan
from ..narrowing import narrow
from ..state.pairs import find_pairs, usual_pairs
from ..tables import Record, TableWriter
from .manifest import Manifest


def flat_program(manifest: Manifest, checksums: Mapping[str, int]) -> bytes:
    """`checksums` has the XXH64 of each other member. The result ends in its own."""
    writer, first = TableWriter(), manifest.variants[0]
    typical = Dims(first.dims).values()
    axes: list[Record] = []

    def tensors(declared: Sequence[DeclaredTensor], specs: Sequence[TensorSpec]) -> list[Record]:
        shapes = {tensor.name: tensor.shape or () for tensor in declared}
        records: list[Record] = []
        for spec in specs:
            known = shapes[spec.name]
            for axis, size in enumerate(spec.shape):
                found = known[axis] if len(known) == len(spec.shape) else None
                name = writer.text(found if isinstance(found, str) else "")
                axes.append(
                    (found if isinstance(found, int) else -1, evaluate(size, typical), *name)
                )
            element = onnx_number(spec.dtype), numpy_dtype(spec.dtype).itemsize
            rank = len(spec.shape)
            records.append((*writer.text(spec.name), *element, len(axes) - rank, rank))
        return records

    weights: list[Record] = []
    growths: list[Record] = []
    flags: list[Record] = []
    variants, plans = [], bytearray()
    for variant, code in zip(manifest.variants, manifest.code, strict=True):
        plan = FlatPlan(variant).tables
        texts = code.target, " ".join(code.cpu_features), code.binary
        names = [word for text in texts for word in writer.text(text)]
        own = _flags(variant)
        parts = (weights, variant.weights), (growths, variant.growths), (flags, own), (plans, plan)
        variants.append((*names, *(len(each) for pair in parts for each in pair)))
        growths += [(growth.input, growth.output, growth.axis) for growth in variant.growths]
        flags += own
        places = (manifest.weights[weight.key] for weight in variant.weights)
        weights += [(place.offset, place.nbytes) for place in places]
        plans += plan
    inputs, outputs = narrow(
        as_parts(manifest.inputs, {spec.name for spec in first.inputs}),
        as_parts(manifest.outputs, {spec.name for spec in first.outputs}),
        manifest.variants,
    )
    described = tensors(inputs, first.inputs), tensors(outputs, first.outputs)
    properties = manifest.metadata.custom_metadata_map
    tables = writer.write(
        [(manifest.format_version, manifest.runtime_abi)],
        [(*writer.text(name), _signed(checksum)) for name, checksum in checksums.items()],
        axes,
        *described,
        [(*writer.text(key), *writer.text(value)) for key, value in properties.items()],
        *_pairs(inputs, outputs, manifest.variants),
        weights,
        growths,
        flags,
        variants,
        bytes(plans),
    )
    return tables + xxhash.xxh64_intdigest(tables).to_bytes(8, "little")


def _flags(variant: Variant) -> list[Record]:
    """A program fixes the values of no other inputs than single bools."""
    values = enumerate(variant.fixed_values.get(spec.name) for spec in variant.inputs)
    return [(number, int(value == "01")) for number, value in values if value in ("00", "01")]


def _pairs(
    inputs: Sequence[DeclaredTensor], outputs: Sequence[DeclaredTensor], variants: Sequence[Variant]
) -> tuple[list[Record], list[Record]]:
    """The sizes at which a state's usual pairs start, and those pairs."""
    fed, given = [spec.name for spec in variants[0].inputs], [tensor.name for tensor in outputs]
    names = usual_pairs((tensor for tensor in inputs if tensor.name in fed), outputs)
    sizes: list[Record] = []
    records: list[Record] = []
    with suppress(InputError):  # the names only look like a cache's
        for pair in find_pairs(inputs, outputs, variants, names):
            ends = fed.index(pair.input), given.index(pair.output)
            records.append(
                (*ends, -1 if pair.axis is None else pair.axis, len(sizes), len(pair.start))
            )
            sizes += [(size,) for size in pair.start]
    return sizes, records


def _signed(word: int) -> int:
    return word - (word >> 63 << 64)
