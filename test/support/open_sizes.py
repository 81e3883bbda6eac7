"""Models with open dimensions: what the importer makes of them, and their runs at many sizes."""

import numpy as np
import onnx
import pytest
from mlir import ir

import berth
from berth._importer import import_model, load_model
from berth._ir.ops import create_context
from berth._ir.sizes import read_dims
from berth._sizes import Axis, OpenAxis, Regime, evaluate
from berth._weights import WeightStore

from .graphs import assert_close, normal, run_onnxruntime
from .node_models import model_of


def open_model(nodes, shapes, opset=21, **weights):
    """`shapes` has each f32 input's sizes and names, as in "b,3,h"."""
    model = model_of(nodes, {}, opset, **weights)
    for name, text in shapes.items():
        shape = [int(size) if size.isdigit() else size for size in text.split(",")]
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, shape))
    return model


def feeds_of(model, shapes):
    pairs = enumerate(zip(model.graph.input, shapes, strict=True))
    return {value.name: normal(*shape, seed=number) for number, (value, shape) in pairs}


def expected_outputs(model, feeds):
    """None if ONNX Runtime rejects the feeds."""
    try:
        return run_onnxruntime(model, feeds)
    except Exception:
        return None


class ImportedVariant:
    """All that the importer says of a regime, but for the IR, which is only verified."""

    def __init__(self, model, regime):
        with create_context(), ir.Location.unknown():
            imported = import_model(model, regime, {}, WeightStore())
            imported.module.operation.verify()
            self.dims = read_dims(imported.module.operation)
        self.inputs, self.outputs, self.others = imported.inputs, imported.outputs, imported.others

    def output_shapes(self, shapes):
        """For the inputs' shapes, in order. None if the variant doesn't take them."""
        sources = {name: d.source for name, d in self.dims.dimensions.items()}
        chosen = {n: shapes[s.input][s.axis] for n, s in sources.items() if isinstance(s, Axis)}
        values = self.dims.values(chosen)

        def at(specs):
            return [tuple(evaluate(size, values) for size in spec.shape) for spec in specs]

        holds = all(guard.holds(values) for guard in self.dims.guards)
        return at(self.outputs) if holds and at(self.inputs) == list(map(tuple, shapes)) else None


def import_variants(model, **options):
    """That of the usual regime, and then those of the others that the model doesn't reject."""
    loaded = load_model(model if isinstance(model, bytes) else model.SerializeToString())
    shapes = {
        tensor.name: tuple(n if isinstance(n, int) else OpenAxis(n) for n in tensor.shape)
        for tensor in loaded.inputs
        if tensor.shape is not None and not tensor.has_default
    }
    variants = [ImportedVariant(loaded, Regime(shapes, **options))]
    for regime in variants[0].others:
        try:
            variants.append(ImportedVariant(loaded, regime))
        except berth.InputError:
            if not regime.example:
                raise
    return variants


def assert_shapes_match_onnxruntime(model, cases):
    """With nothing pinned, the variants take the cases that ONNX Runtime takes, and no others."""
    variants = import_variants(model, may_pin=False)
    for shapes in cases:
        expected = expected_outputs(model, feeds_of(model, shapes))
        found = [outputs for v in variants if (outputs := v.output_shapes(shapes)) is not None]
        wanted = [] if expected is None else [list(map(np.shape, expected))]
        assert found == wanted * max(len(found), 1), shapes
    return variants


def assert_runs_match_onnxruntime(model, cases):
    """From one compile, with no compiler at hand."""
    names = {d.dim_param for value in model.graph.input for d in value.type.tensor_type.shape.dim}
    program = berth.compile(model, dims=dict.fromkeys(filter(None, names), berth.Dim(min=0)))
    with berth.Session(program, check_memory=True, threads=1) as session:
        for shapes in cases:
            feeds = feeds_of(model, shapes)
            if (expected := expected_outputs(model, feeds)) is None:
                with pytest.raises(berth.InputError):
                    session.run(None, feeds)
                continue
            for actual, wanted in zip(session.run(None, feeds), expected, strict=True):
                assert_close(actual, wanted)
