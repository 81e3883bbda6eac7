"""Artifacts that were written once must load for ever, and the manual must describe them.

Each file in `data/` is `picking_rows()` compiled with `dims={"n": [1, 3]}`. None is ever made
again: a change that breaks one needs a new format version, and a reader for the old one.
"""

import json
import platform
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

import berth
from support.small_models import PICKED_TABLE, PICKED_WEIGHT

CPU_FIXTURE = Path(__file__).parent / "data" / "version-1.berth"
AMD_FIXTURE = CPU_FIXTURE.with_stem("version-1-gfx942")


@pytest.mark.parametrize("check_memory", [False, True])
@pytest.mark.parametrize(("fixture", "device"), [(CPU_FIXTURE, "cpu"), (AMD_FIXTURE, "sim")])
def test_version_1_still_runs(fixture, device, check_memory):
    if device == "cpu" and platform.machine() != "x86_64":
        pytest.skip("its code is for x86-64")
    with berth.Session(fixture, device=device, check_memory=check_memory) as session:
        for ids in ([4], [9, 0, -2]):
            product = PICKED_TABLE[ids] @ PICKED_WEIGHT
            for negate, expected in ((True, -product), (False, np.maximum(product, 0))):
                (y,) = session.run(None, {"ids": ids, "negate": negate})
                np.testing.assert_array_equal(y, expected)
        with pytest.raises(berth.InputError, match="Gather_0"):
            session.run(None, {"ids": [10], "negate": True})


def fields(value):
    if isinstance(value, list):
        return {name for item in value for name in fields(item)}
    if not isinstance(value, dict):
        return set()
    nested = [item for name, item in value.items() if name != "statistics"]
    return {name for name in value if not re.fullmatch("[0-9a-f]{32}", name)} | fields(nested)


@pytest.mark.parametrize("fixture", [CPU_FIXTURE, AMD_FIXTURE])
def test_no_field_is_lost_and_the_manual_names_each(fixture, tmp_path):
    berth.load(fixture).save(tmp_path / "today.berth")
    old, new = (
        fields(json.loads(zipfile.Path(path, "manifest.json").read_text()))
        for path in (fixture, tmp_path / "today.berth")
    )
    manual = (Path(__file__).parents[2] / "docs/artifacts.md").read_text()
    assert old <= new <= set(re.findall(r"`(\w+)`", manual))
