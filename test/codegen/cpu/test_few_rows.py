"""A decoding step's products, with weights that are packed for a prompt's."""

import ml_dtypes
import numpy as np

from berth._codegen.cpu.machine import AMX_BF16, machine_for
from support.graphs import assert_close, normal, open_session, parse_model
from support.quantized_weights import launched


def test_steps_and_prompts_share_their_weights():
    weights = {"plain": normal(250, 200), "halved": normal(250, 200, seed=1)}
    weights["halved"] = np.float32(weights["halved"].astype(ml_dtypes.bfloat16))
    model = parse_model(
        """g (float[b, s, 250] x, float[b, held, 250] past)
            => (float[b, s, 200] y, float[b, s, 200] z, float[b, total, 250] present) {
            present = Concat<axis = 1>(past, x)
            y = MatMul(x, plain)
            product = MatMul(x, halved)
            z = Neg(product)
        }""",
        **weights,
    )
    with open_session(model) as session:
        for rows in ((1, 1), (3, 1), (1, 2), (0, 1), (2, 2), (1, 40)):
            feeds = {"x": (x := normal(*rows, 250)), "past": x}
            y, z, _ = session.run(None, feeds)
            assert_close(y, x @ weights["plain"])
            assert_close(z, -x @ weights["halved"])
        kernels, _ = launched(session, feeds)
    if AMX_BF16 in machine_for("cpu").extensions:
        assert [len(each.entries) for each in kernels if "matmul" in each.name] == [2, 2]
