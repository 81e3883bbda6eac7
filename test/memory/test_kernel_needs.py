"""`verify-memory` refuses a launch that gives its kernel's code less than that code relies on.

The plans are the compiler's own with one change, so the tests hold whatever an emitter needs.
"""

import re

import pytest

from berth import dialect, passes
from support.graphs import normal, parse_model

PLANNING = passes.PIPELINE[: passes.PIPELINE.index("verify-memory") + 1]
PRODUCT = "g (float[8, 64] x, float[64, 16] w) => (float[8, 16] y) { y = MatMul (x, w) }"
WEIGHTED = "g (float[8, 64] x) => (float[8, 32] y) { y = MatMul (x, W) }"
WEIGHTED_F16 = "g (float16[8, 64] x) => (float16[8, 32] y) { y = MatMul (x, W) }"
GATHER = "g (float[8, 4] x, int64[3] rows) => (float[3, 4] y) { y = Gather (x, rows) }"


def planned(graph, target="cpu", **weights):
    module = dialect.from_onnx(parse_model(graph, **weights), target=target)
    passes.run_passes(module, PLANNING)
    return str(module)


def assert_refused(text, pattern, replacement, message):
    changed = re.sub(pattern, replacement, text)
    assert changed != text
    with pytest.raises(passes.PassError, match=message):
        passes.run_passes(dialect.parse(changed), ["verify-memory"])


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"memref<\d+xi8>", "memref<64xi8>", "has 64 bytes of scratch, but its kernel uses"),
        (r"scratch\(.*?\)", "", "has no scratch, but its kernel uses"),
        (r"scratch\(", "workspace(", "has a workspace, but its kernel takes none"),
    ],
)
def test_scratch_must_fit(pattern, replacement, message):
    assert_refused(planned(PRODUCT), pattern, replacement, message)


@pytest.mark.parametrize(
    ("graph", "dtype", "target"),
    [(WEIGHTED, "float32", "cpu"), (WEIGHTED_F16, "float16", "gfx942")],
)
def test_a_weight_must_have_the_packing_that_its_kernel_reads(graph, dtype, target):
    text = planned(graph, target, W=normal(64, 32, dtype=dtype))
    message = "has the packing .* for input 1, but its kernel reads"
    assert_refused(text, r'(#berth.packed<"\w+", \[)', r"\g<1>1", message)
    assert_refused(text, r'#berth.packed<"\w+"', '#berth.packed<"other"', message)


def test_a_kernel_that_checks_indices_needs_its_status_word():
    assert_refused(
        planned(GATHER), r"checks = \[.*?\], ", "", "names 0 checks, but its kernel has 1"
    )
