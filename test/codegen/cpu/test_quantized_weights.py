"""Products with weights that stay quantised, against the exact result."""

import numpy as np
import pytest

from berth._codegen.cpu.machine import machine_for
from support.graphs import open_session
from support.node_models import vendor_model
from support.quantized_weights import assert_products_match

X86 = pytest.mark.skipif(not machine_for("cpu").is_x86, reason="runs x86 code")


@pytest.mark.parametrize("target", ["cpu", pytest.param("cpu:x86-64-v3", marks=X86)])
def test_every_form_at_many_sizes(target):
    emitters = assert_products_match(target, [(1, 1), (2, 1), (1, 3), (0, 2), (3, 7), (1, 70)])
    assert emitters == {"quantized-weights"}


@X86
@pytest.mark.parametrize("bits", [2, 4])
def test_the_largest_sums_of_bytes_fit_without_vnni(bits):
    nodes = f"y = ms.MatMulNBits<K=128, N=3, bits={bits}, block_size=128, accuracy_level=4>"
    feeds = {"x": np.float32([[127], [-127]]).repeat(128, 1)}
    codes, scales = np.full((3, 1, 16 * bits), 255, np.uint8), np.ones((3, 1), np.float32)
    model = vendor_model(f"{nodes}(x, W, S)", feeds, W=codes, S=scales)
    with open_session(model, "cpu:x86-64-v2") as session:
        (y,) = session.run(None, feeds)
    assert (y == feeds["x"][:, :3] * 128 * (2 ** (bits - 1) - 1)).all()
