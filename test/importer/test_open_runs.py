"""One compile with open dimensions, run at many sizes against ONNX Runtime."""

import numpy as np
import pytest

from support.graphs import assert_close, normal, open_session, run_onnxruntime
from support.open_sizes import assert_runs_match_onnxruntime, open_model
from support.quantized_weights import launched

IMAGES = [[(1, 2, 5, 8)], [(2, 2, 12, 7)], [(1, 2, 3, 3)], [(0, 2, 4, 4)]]


def test_windows_at_odd_and_even_sizes():
    nodes = """y0 = Conv <auto_pad = "SAME_LOWER", strides = [2, 2]> (x, W)
        y1 = ConvTranspose <strides = [2, 3], pads = [1, 0, 1, 1]> (x, W)
        y2, y3 = MaxPool <kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1> (x)
        y4 = AveragePool <kernel_shape = [3, 3], strides = [2, 1], pads = [1, 1, 2, 0]> (x)
        y5 = AveragePool <kernel_shape = [999, 999], strides = [999, 999], ceil_mode = 1> (x)"""
    model = open_model(nodes, {"x": "n,2,h,w"}, 22, W=normal(2, 2, 3, 3))
    assert_runs_match_onnxruntime(model, IMAGES)


def test_resize_and_pad():
    nodes = """s = Shape(x) t = Add(s, More)
        y0 = Resize <mode = "nearest"> (x, , , t) y1 = Resize <mode = "cubic"> (x, , S)
        y2 = Resize <mode = "linear", antialias = 1, axes = [2, 3]> (x, , , To)
        y3 = Pad <mode = "reflect"> (x, P) y4 = Pad <mode = "wrap"> (x, P)"""
    weights = {"More": [0, 0, 5, -2], "S": np.float32([1, 1, 0.7, 2]), "To": [4, 2]}
    model = open_model(nodes, {"x": "n,2,h,w"}, P=[0, 0, 2, 1, 0, 0, 0, 2], **weights)
    assert_runs_match_onnxruntime(model, IMAGES[:3])


def test_broadcasts_slices_and_pads_of_any_size():
    nodes = """y0 = Add(x, z) y1 = Slice(x, S, E, , T) y2 = Pad(z, P)
               y3 = Concat <axis = 0> (z, y1)"""
    model = open_model(nodes, {"x": "n", "z": "n"}, S=[4], E=[-9], T=[-2], P=[1, 2])
    sizes = [(6, 6), (3, 1), (1, 4), (0, 0), (1, 0), (2, 3), (12, 12)]
    assert_runs_match_onnxruntime(model, [[(a,), (b,)] for a, b in sizes])


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
def test_attention_stays_fused_where_its_mask_may_have_the_larger_batch(target):
    nodes = """k = Transpose <perm = [0, 2, 1]> (x) s = MatMul(x, k) t = Mul(s, Half)
               m = Add(t, mask) p = Softmax(m) y = MatMul(p, x)"""
    model = open_model(nodes, {"x": "b,5,8", "mask": "c,1,5"}, Half=np.float32(0.5))
    with open_session(model, target) as session:
        for own, masks in ((1, 3), (3, 1), (2, 2)):
            feeds = {"x": normal(own, 5, 8), "mask": normal(masks, 1, 5)}
            assert_close(*session.run(None, feeds), *run_onnxruntime(model, feeds))
            assert len(launched(session, feeds)[0]) == 1


def test_sizes_as_data():
    nodes = """y0 = Shape(x) n = Gather(y0, Last) f = Cast <to = 1> (y0) y1 = Div(f, Three)
        y2 = Range(n, Last, Last) y3 = ReduceMean <keepdims = 0> (x, Axes) y4 = Trilu(x)
        m = Add(n, Last) y5 = Gather <axis = 1> (x, m) y6 = Less(y0, n)"""
    model = open_model(nodes, {"x": "a,b"}, Last=-1, Three=np.float32(3), Axes=[1])
    assert_runs_match_onnxruntime(model, [[(2, 5)], [(7, 1)], [(0, 3)], [(2, 0)]])


def test_a_reshape_whose_equality_has_no_solution():
    model = open_model("t = Transpose(x) r = Reshape(t, S) y = Exp(r)", {"x": "a,b"}, S=[3, 4])
    assert_runs_match_onnxruntime(model, [[(2, 6)], [(12, 1)], [(4, 3)], [(2, 5)]])
