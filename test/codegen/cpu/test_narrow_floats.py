"""A 16-bit float for which the CPU has no instructions must need no library either."""

import platform

import numpy as np
import pytest
from ml_dtypes import bfloat16

from support.graphs import normal, open_session, parse_model

X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("cpu", bfloat16), pytest.param("cpu:x86-64-v2", np.float16, marks=X86)],
)
def test_elements_move_through_branches_and_loops(target, dtype):
    name = np.dtype(dtype).name
    model = parse_model(
        f"""
        g ({name}[5, 19] x, {name}[2, 19] rows)
          => ({name}[5, 19] scattered, {name}[7, 23] padded, {name}[5, 3] top) {{
            negated = Neg (rows)
            scattered = ScatterND (x, places, negated)
            padded = Pad (x, margins, negative)
            top, indices = TopK (x, three)
        }}""",
        opset=24,
        places=[[3], [0]],
        margins=[1, 2, 1, 2],
        negative=dtype(-1.5),
        three=[3],
    )
    x, rows = normal(5, 19, dtype=dtype), normal(2, 19, dtype=dtype)
    with open_session(model, target) as session:
        scattered, padded, top = session.run(None, {"x": x, "rows": rows})
    np.testing.assert_array_equal(padded, np.pad(x, [(1, 1), (2, 2)], constant_values=-1.5))
    np.testing.assert_array_equal(top, -np.sort(-x.astype(np.float32))[:, :3].astype(dtype))
    x[[3, 0]] = -rows
    np.testing.assert_array_equal(scattered, x)
