"""Products with weights that stay quantised, on the simulator, against the exact result."""

import pytest

from support.quantized_weights import FORMS, assert_products_match


@pytest.mark.parametrize(("target", "forms"), [("gfx942", FORMS[::2]), ("gfx1100", FORMS[3:4])])
def test_a_few_rows_and_many(target, forms):
    emitters = assert_products_match(target, [(1, 1), (2, 2), (0, 2), (1, 5), (3, 23)], forms)
    assert emitters == {"quantized-weights"}
