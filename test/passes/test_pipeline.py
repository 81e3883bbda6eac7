import pytest

import berth
from berth import dialect, passes


@pytest.mark.parametrize(
    ("names", "message"),
    [(["adjust-alocation"], "did you mean 'adjust-allocation'"), ("cse", "list of names")],
)
def test_a_wrong_pass_name_says_what_was_meant(names, message):
    with pytest.raises(berth.InputError, match=message):
        passes.run_passes(dialect.parse("module {}"), names)
