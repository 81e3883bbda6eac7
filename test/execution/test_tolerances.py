"""The comparison that the execution tests rely on is tight enough to see a lost precision."""

import numpy as np
import pytest

from support.graphs import assert_close, normal


@pytest.mark.parametrize(("dtype", "narrower"), [("float64", "float32"), ("float32", "float16")])
def test_a_result_rounded_to_a_narrower_type_fails(dtype, narrower):
    expected = normal(4, 8, dtype=dtype)
    assert_close(np.nextafter(expected, np.inf), expected)
    with pytest.raises(AssertionError):
        assert_close(expected.astype(narrower).astype(dtype), expected)
