import numpy as np
import pytest

import berth
from berth._codegen.cpu.machine import machine_for
from support.cases import VECTORS, assert_cases_match, case
from support.graphs import normal


def conv(emitter, attributes, x, weights, before="t = Identity(x)"):
    body = f"{before}  c = Conv<{attributes}>(t, W, B)  y = Relu(c)"
    return case(emitter, body, x=x, W=weights, B=weights[:1])


CHANNELS_LAST = "t = Transpose<perm=[0, 3, 1, 2]>(x)"
LANES = machine_for("cpu").lanes
SAME = "pads=[1, 1, 1, 1]"

COMMON = {
    "stem": conv("product", "pads=[3, 3, 3, 3], strides=[2, 2]", (1, 3, 29, 30), (16, 3, 7, 7)),
    "strided": conv(
        "product", f"{SAME}, strides=[2, 2]", (2, 9, 9, 12), (20, 12, 3, 3), CHANNELS_LAST
    ),
    "shortcut": conv("product", "strides=[2, 2]", (1, 8, 8, 16), (32, 16, 1, 1), CHANNELS_LAST),
    "winograd": conv("winograd", SAME, (1, 14, 11, 32), (20, 32, 3, 3), CHANNELS_LAST),
    "depthwise": conv(
        "depthwise", f"{SAME}, group=37", (2, 7, 9, 37), (37, 1, 3, 3), CHANNELS_LAST
    ),
}

DEPTHWISE = {
    "strided_in_blocks": conv(
        "depthwise",
        "pads=[2, 2, 2, 2], strides=[2, 2], group=16",
        (1, 50, 47, 16),
        (16, 1, 5, 5),
        CHANNELS_LAST,
    ),
    "dilated_in_runs_of_channels": conv(
        "depthwise",
        "pads=[1, 4, 2, 3], dilations=[1, 2], group=300",
        (2, 3, 17, 300),
        (300, 1, 2, 3),
        CHANNELS_LAST,
    ),
    "causal_channels_first": conv(
        "depthwise", "pads=[3, 0], group=24", (2, 24, LANES + 3), (24, 1, 4)
    ),
    "filters_as_input": case(
        "depthwise", "y = Conv<group=3>(x, w)", x=(1, 3, 6, 6), w=(3, 1, 2, 3)
    ),
    "two_filters_a_channel": conv("product", f"{SAME}, group=4", (1, 4, 6, 6), (8, 1, 3, 3)),
}

DIRECT = {
    "a_quarter_of_the_lanes": conv("generic", SAME, (2, 3, 4, 3 * LANES), (LANES // 4, 3, 3, 3)),
    "one_dimension_in_blocks": conv("product", "pads=[2, 1]", (1, 5, 230), (8, 5, 4)),
    "three_dimensions": conv(
        "product", "pads=[1, 0, 1, 0, 1, 1]", (1, 2, 4, 5, 6), (9, 2, 2, 3, 3)
    ),
    "dilated": conv("product", "dilations=[2, 3], pads=[2, 3, 2, 3]", (1, 4, 9, 10), (8, 4, 3, 3)),
    "strided_and_dilated": conv(
        "product", "dilations=[2], strides=[2], pads=[3, 3]", (1, 4, 40), (8, 4, 3)
    ),
    "dilated_far": conv(
        "product", "dilations=[9, 30], pads=[9, 30, 9, 30]", (1, 4, 5, 12), (8, 4, 3, 3)
    ),
    "more_padding_than_filter": conv("product", "pads=[3, 3, 3, 3]", (1, 4, 2, 2), (8, 4, 2, 2)),
    "patches": conv("product", "strides=[4, 4]", (1, 3, 16, 16), (24, 3, 4, 4)),
    "transposed_in_squares": case(
        "product", "y = ConvTranspose<strides=[2, 2]>(x, W)", x=(1, 4, 3, 11), W=(4, 19, 2, 2)
    ),
    "lines_of_planes": conv("product", f"{SAME}, group=2", (2, 6, 9, 21), (22, 3, 3, 3)),
    "deep_in_slices": conv("product", f"{SAME}, strides=[2, 2]", (1, 600, 9, 9), (64, 600, 3, 3)),
    "grouped": conv("product", f"{SAME}, group=3", (2, 12, 6, 6), (18, 4, 3, 3)),
    "filters_as_input": case("product", f"y = Conv<{SAME}>(x, w)", x=(1, 3, 8, 8), w=(10, 3, 3, 3)),
    "padded_with_a_constant": case(
        "product",
        "t = Pad(x, PADS, VALUE)  y = Conv(t, W)",
        x=(1, 3, 5, 5),
        W=(8, 3, 2, 2),
        PADS=np.array([0, 0, 1, 1, 0, 0, 1, 1]),
        VALUE=np.float32(1.5),
    ),
    "transposed": case(
        "product", "y = ConvTranspose<strides=[2, 2]>(x, W)", x=(1, 6, 5, 5), W=(6, 4, 3, 3)
    ),
    "transposed_in_groups": case(
        "product",
        "y = ConvTranspose<strides=[3], dilations=[2], group=2>(x, W)",
        x=(2, 6, 9),
        W=(6, 5, 4),
    ),
}


def spoiled(shape, elements):
    array = normal(*shape)
    for position, value in elements.items():
        array[position] = value
    return array


WINOGRAD = {
    "unpadded_channels_first": conv("winograd", "strides=[1, 1]", (1, 16, 13, 17), (16, 16, 3, 3)),
    "blocks_and_chunks": conv("winograd", SAME, (5, 11, 12, 80), (32, 80, 3, 3), CHANNELS_LAST),
    "uneven_padding": conv(
        "winograd", "pads=[0, 2, 3, 1]", (1, 10, 10, 16), (16, 16, 3, 3), CHANNELS_LAST
    ),
    "filters_as_input": case("winograd", "y = Conv(x, w)", x=(1, 16, 14, 14), w=(20, 16, 3, 3)),
    "infinite_and_nan_pixels": case(
        "winograd",
        f"y = Conv<{SAME}>(x, W)",
        x=spoiled((2, 16, 13, 14), {(0, 3, 5, 6): np.inf, (1, 15, 12, 0): np.nan}),
        W=(20, 16, 3, 3),
    ),
    "infinite_weight": case(
        "winograd",
        "y = Conv(x, W)",
        x=(1, 16, 14, 14),
        W=spoiled((16, 16, 3, 3), {(2, 5, 0, 1): -np.inf}),
    ),
    "too_small_to_pay": conv("product", SAME, (1, 16, 3, 3), (16, 16, 3, 3)),
}


@pytest.mark.parametrize(
    "cases", [DIRECT, WINOGRAD, DEPTHWISE], ids=["direct", "winograd", "depthwise"]
)
def test_unusual_convolutions(cases):
    assert_cases_match(cases)


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("cpu", np.float32), (VECTORS, np.float16), ("cpu:x86-64-v2", np.float32)],
    ids=["f32", "f16", "sse"],
)
def test_common_convolutions(target, dtype):
    assert_cases_match(COMMON, target, dtype)


def test_a_patch_leaves_out_what_dilation_skips():
    far = conv(None, "dilations=[40, 40], pads=[40, 40, 40, 40]", (1, 64, 4, 4), (16, 64, 3, 3))
    model, feeds = far.build(np.float32)
    assert berth.compile(model).report()["memory"]["arena_bytes"] < 12 * feeds["x"].nbytes
