"""Products with weights that stay quantised, against the exact result."""

import pytest

from berth._codegen.cpu.machine import machine_for
from support.quantized_weights import assert_products_match

X86 = pytest.mark.skipif(not machine_for("cpu").is_x86, reason="runs x86 code")


@pytest.mark.parametrize("target", ["cpu", pytest.param("cpu:x86-64-v3", marks=X86)])
def test_every_form_at_many_sizes(target):
    emitters = assert_products_match(target, [(1, 1), (2, 1), (1, 3), (0, 2), (3, 7), (1, 70)])
    assert emitters == {"quantized-weights"}
