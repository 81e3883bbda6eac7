"""A node test with every dimension of its inputs declared open."""

import random
from enum import StrEnum

import numpy as np
import onnx

import berth
from berth._api import hooks
from support.graphs import assert_close, onnxruntime_session

_TRIES = 30


class Sizing(StrEnum):
    """How the variant that ran a test came by its sizes."""

    OPEN = "open"
    CHECKED = "open, and checked at other sizes"
    PINNED = "pinned"
    BY_VALUE = "from an input's values"


def opened(model):
    """Each axis gets a name of its own, and the outputs lose their shapes."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    del model.graph.value_info[:]
    for number, value in enumerate(model.graph.input):
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            dimension.dim_param = f"input{number}_{axis}"
    for value in model.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    return model


def sizing(session, model, feeds):
    """Where it can, it also compares the variant with ONNX Runtime at sizes that the test lacks."""
    plan = hooks.sizes_for(session, feeds).plan
    # A variant is also for one length of each sequence, and for the values that are present.
    if plan.variant.fixed_values or not all(isinstance(a, np.ndarray) for a in feeds.values()):
        return Sizing.BY_VALUE
    has_open_inputs = any(array.ndim for array in feeds.values())
    if any(guard.pins for guard in plan.variant.guards) or has_open_inputs > bool(
        plan.variant.dims
    ):
        return Sizing.PINNED
    other = _other_feeds(plan, feeds)
    try:
        peer = onnxruntime_session(model)
        _compare(session.run(None, feeds), peer.run(None, feeds))
        expected = other and peer.run(None, other)
    except Exception:  # it lacks the op or the type, fails the test itself, or rejects the feeds
        return Sizing.OPEN
    if not expected:
        return Sizing.OPEN
    _compare(session.run(None, other), expected)
    return Sizing.CHECKED


def _compare(outputs, expected):
    for actual, wanted in zip(outputs, expected, strict=True):
        assert_close(actual, wanted)


def _other_feeds(plan, feeds):
    """Axes of equal size grow alike, by repeating their elements, until the variant takes them."""
    sizes, rng = (
        sorted({size for array in feeds.values() for size in array.shape}),
        random.Random(0),
    )
    for _ in range(_TRIES):
        grown = {size: size and size + rng.choice([0, 1, 3, size, 17]) for size in sizes}
        shapes = {name: [grown[size] for size in array.shape] for name, array in feeds.items()}
        if all(size == new for size, new in grown.items()) or not _binds(plan, shapes):
            continue
        return {name: _grown(array, shapes[name]) for name, array in feeds.items()}
    return None


def _binds(plan, shapes):
    try:
        fed = (shapes.get(spec.name, spec.shape) for spec in plan.variant.inputs)  # or a seed
        return not isinstance(plan.bind(fed), str)
    except berth.InputError:
        return False


def _grown(array, shape):
    for axis, size in enumerate(shape):
        array = array.take(np.arange(size), axis, mode="wrap") if array.shape[axis] else array
    return array
