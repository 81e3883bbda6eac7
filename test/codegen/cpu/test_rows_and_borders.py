"""The paths of the generic emitter that only the CPU has."""

import numpy as np

from support.cases import assert_cases_match, case
from support.graphs import normal


def generic(body, **operands):
    return case("generic", body, **operands)


def test_kept_rows_borders_and_transposes():
    assert_cases_match(
        {
            "softmax_keeps_its_exponentials": generic("y = Softmax(x)", x=(3, 95)),
            "log_softmax": generic("y = LogSoftmax(x)", x=(3, 64)),
            "kept_before_another_reduction": generic(
                "t = Tanh(x)  y = LayerNormalization(t, G)", x=(2, 77), G=(77,)
            ),
            "strided_window_with_borders": generic(
                "y = MaxPool<kernel_shape=[5], strides=[2], pads=[4, 3]>(x)", x=(1, 2, 101)
            ),
            "masked_borders": generic(
                "y = MaxPool<kernel_shape=[5, 5], pads=[2, 2, 2, 2]>(x)", x=(1, 2, 6, 45)
            ),
            "window_wider_than_its_input": generic(
                "y = AveragePool<kernel_shape=[9], pads=[4, 4]>(x)", x=(1, 1, 5)
            ),
            "padding_in_several_runs": generic(
                "y = Pad(x, PADS)", x=(2, 2500), PADS=np.array([1, 3, 0, 2])
            ),
            "scans_in_lanes": case(
                "serial",
                "y = CumSum<reverse=1, exclusive=1>(x, AXIS)",
                x=(2, 5, 75),
                AXIS=np.array(1),
            ),
            "scatters_in_lanes": case(
                "serial",
                'y = ScatterND<reduction="add">(x, at, rows)',
                x=(5, 39),
                at=np.array([[3], [-1], [3], [0]]),
                rows=(4, 39),
            ),
            "transpose_of_bytes": generic(
                "y = Transpose(x)", x=np.arange(17 * 35).astype(np.uint8).reshape(17, 35)
            ),
            "transpose_of_doubles": generic("y = Transpose(x)", x=normal(19, 17, dtype=np.float64)),
            "depthwise_along_long_lines": generic(
                "y = Conv<pads=[2, 1], group=3>(x, W)", x=(2, 3, 150), W=(3, 1, 4)
            ),
            "top_k_that_skips_vectors": case(
                "serial", "v, y = TopK(x, K)", x=normal(3, 203).round(1), K=np.array([5])
            ),
            "ragged_transpose": generic(
                "t = Transpose<perm=[2, 1, 0]>(x)  y = Concat<axis=1>(t, z)",
                x=(21, 2, 37),
                z=(37, 1, 21),
            ),
        }
    )
