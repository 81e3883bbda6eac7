import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "docs" / "make_reference.py"


def test_the_reference_is_current():
    """In a process of its own, since other tests register passes."""
    code = f"import runpy; print(runpy.run_path({str(SCRIPT)!r})['reference'](), end='')"
    written = subprocess.check_output([sys.executable, "-X", "utf8", "-c", code], encoding="utf-8")
    assert SCRIPT.with_name("reference.md").read_text("utf-8") == written, f"run {SCRIPT}"
