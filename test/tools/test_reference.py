import runpy
from pathlib import Path


def test_the_reference_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "make_reference.py"))
    assert script["PAGE"].read_text() == script["reference"](), "run docs/make_reference.py"
