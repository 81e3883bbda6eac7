"""Products with weights that stay quantised, on the simulator, against the exact result."""

import pytest

import berth
from support.decoders import quantized
from support.graphs import assert_close, normal, open_session, run_onnxruntime
from support.node_models import vendor_model
from support.quantized_weights import FORMS, assert_products_match


@pytest.mark.parametrize(("target", "forms"), [("gfx942", FORMS[::2]), ("gfx1100", FORMS[3:4])])
def test_a_few_rows_and_many(target, forms):
    emitters = assert_products_match(target, [(1, 1), (2, 2), (0, 2), (1, 5), (3, 23)], forms)
    assert emitters == {"quantized-weights"}


def test_rows_whose_blocks_lie_apart():
    """As they do after an attention whose heads are as long as a block."""
    x = normal(1, 3, 9, 32)
    model = vendor_model(
        """turned = Transpose <perm = [0, 2, 1, 3]> (x)  rows = Reshape (turned, shape)
        y = ms.MatMulNBits <K = 96, N = 40, block_size = 32> (rows, W, W_scales)""",
        {"x": x},
        shape=[0, 0, 96],
        **quantized("W", 40, 96),
    )
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "tokens"
    program = berth.compile(model, target="gfx942")
    assert [kernel["emitter"] for kernel in program.report()["kernels"]] == ["quantized-weights"]
    with open_session(program, "gfx942") as session:
        for feeds in ({"x": x}, {"x": x[:, :, :2]}):
            assert_close(session.run(None, feeds)[0], run_onnxruntime(model, feeds)[0])
