"""Runs the importer in this process."""

import numpy as np
from mlir import ir

from berth._importer import import_model, load_model
from berth._importer.constants import ConstantPool
from berth._importer.converter import Converter
from berth._importer.sizing import Solver
from berth._importer.tensor import constant
from berth._ir.ops import create_context
from berth._sizes import Regime
from berth._weights import WeightStore


def imported_ops(data, feeds):
    """Imports and verifies a serialised model; returns the names of the ops in its function."""
    model = load_model(data)
    feeds = {tensor.name: feeds[tensor.name] for tensor in model.inputs if tensor.name in feeds}
    shapes = {name: array.shape for name, array in feeds.items()}
    with create_context(), ir.Location.unknown():
        module = import_model(model, Regime(shapes), feeds, WeightStore()).module
        module.operation.verify()
        return [op.operation.name for op in module.body.operations[0].entry_block]


def fold(model, feeds):
    """The outputs as constant folding gives them. No kernel is compiled, so this is quick."""
    loaded = load_model(model.SerializeToString())
    converter = Converter(loaded.functions, frozenset())
    arguments = {name: constant(np.asarray(array)) for name, array in feeds.items()}
    with (
        create_context(),
        ir.Location.unknown(),
        ConstantPool(WeightStore()).active(),
        Solver().active(),
    ):
        return [tensor.known() for tensor in converter.run(loaded.graph, arguments)]
