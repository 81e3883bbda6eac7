"""Compiles for an AMD target in the test's own process, where a test can steer the emitters."""

import numpy as np

from berth._driver.compile import compile_variant
from berth._importer import load_model
from berth._runtime.devices import find_device
from berth._runtime.devices.base import Bindings
from berth._runtime.devices.host import aligned_bytes
from berth._runtime.thread_pool import ThreadPool
from berth._sizes import Regime

# One for each set of matrix instructions. The other targets differ from these only in their counts.
FAMILIES = ("gfx908", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201")


def compile_here(model, target, **options):
    shapes = {
        value.name: tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)
        for value in model.graph.input
    }
    return compile_variant(
        load_model(model.SerializeToString()), target, Regime(shapes), {}, **options
    )


def simulate(compiled, target, feeds):
    """The outputs. The simulator checks bounds and races, and unwritten memory holds NaN."""
    variant = compiled.variant
    inputs = [_stored(feeds[spec.name]) for spec in variant.inputs]
    weights = [_stored(weight.pack()) for weight in compiled.weights]
    outputs = [_stored(np.empty(spec.shape, spec.dtype)) for spec in variant.outputs]
    for output in outputs:
        output.reshape(-1).view(np.uint8).fill(0xFF)
    arena = _stored(np.full(variant.arena_bytes + 1, 0xFF, np.uint8))
    addresses = ([array.ctypes.data for array in arrays] for arrays in (inputs, outputs, weights))
    executable = find_device("sim").load(
        target, variant, compiled.code, pool=ThreadPool(1), check_memory=True
    )
    try:
        executable.run(Bindings(*addresses, arena.ctypes.data, 0))
    finally:
        executable.close()
    return outputs


def _stored(array):
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
