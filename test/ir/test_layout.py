"""Layouts against NumPy's strided arrays, and against the dialect's own verifier."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from mlir import ir

from berth._ir import buffers, ops, views
from berth._ir.layout import Layout
from berth._ir.types import f32


@st.composite
def reshapes(draw):
    """A strided array whose elements are their own addresses, and a shape of as many elements."""
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 4, 6]), max_size=4))
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2])) for _ in shape]
    whole = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    array = whole.transpose(order)[(*(slice(None, None, step) for step in steps), ...)]
    new_shape, rest = [], array.size
    while rest > 1:
        new_shape.append(draw(st.sampled_from([n for n in range(1, rest + 1) if rest % n == 0])))
        rest //= new_shape[-1]
    return shape, order, steps, array, new_shape[:5] if len(new_shape) <= 5 else [array.size]


def addresses(layout):
    grids = np.indices(layout.shape)
    return layout.offset + sum(grid * s for grid, s in zip(grids, layout.strides, strict=True))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(reshapes())
def test_views_address_the_elements_that_numpy_does(case):
    shape, order, steps, array, new_shape = case
    layout = Layout.dense(shape).transposed(order).sliced([0] * len(shape), array.shape, steps)
    np.testing.assert_array_equal(addresses(layout), array)
    reshaped = layout.reshaped(new_shape)
    assert (reshaped is not None) == np.shares_memory(array, array.reshape(new_shape))
    if reshaped:
        np.testing.assert_array_equal(addresses(reshaped), array.reshape(new_shape))


CONTEXT = ops.create_context()


@settings(max_examples=100, derandomize=True, deadline=None)
@given(reshapes())
def test_the_verifier_derives_the_same_layouts(case):
    shape, order, steps, array, new_shape = case
    with CONTEXT, ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            view = views.transpose(buffers.alloc(Layout.dense(shape), f32()), order)
            view = views.sliced(view, [0] * len(shape), array.shape, steps)
            if Layout.of(view).reshaped(new_shape):
                views.broadcast(views.reshape(view, new_shape), [2, *new_shape])
        assert module.operation.verify()


def test_strides_of_unit_dimensions_and_of_empty_buffers_do_not_count():
    assert Layout((4, 1, 2), (2, 99, 1)) == Layout.dense((4, 1, 2))
    assert Layout((0, 3), (1, 7), offset=5) == Layout.dense((0, 3))
    assert Layout((4, 2), (1, 4)) != Layout.dense((4, 2))
