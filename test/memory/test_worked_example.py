"""The manual's example of the memory passes shows what they really do."""

import re
from pathlib import Path

from berth import dialect, passes


def test_the_passes_turn_the_first_listing_into_the_second():
    page = (Path(__file__).parents[2] / "docs/memory.md").read_text()
    section = page.partition("### A worked example")[2]
    before, after = re.findall(r"```mlir\n(.*?)```", section, re.DOTALL)[:2]
    module = dialect.parse(before)
    passes.run_passes(module, re.search(r"`berth-opt (.*?)`", section)[1].replace("--", "").split())
    assert str(module) == str(dialect.parse(before.partition("func.func @main")[0] + after))
