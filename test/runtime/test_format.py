"""Artifacts that were written once must load for ever, and the manual must describe them.

`data/version-1.berth` is `berth.compile(MODEL, target="cpu:x86-64-v2", dims={"n": [1, 3]})`. It is
never made again: a change that breaks it needs a new format version, and a reader for this one.
"""

import json
import platform
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

import berth
from support.graphs import parse_model

FIXTURE = Path(__file__).parent / "data" / "version-1.berth"
TABLE = np.arange(80, dtype=np.float32).reshape(10, 8) % 7
WEIGHT = np.arange(128, dtype=np.float32).reshape(8, 16) % 5 - 2
MODEL = parse_model(
    """fixture (int64[n] ids, bool negate) => (float[n, 16] y) {
        rows = Gather(table, ids)
        product = MatMul(rows, weight)
        y = If(negate) <
            then_branch = a () => (float[n, 16] negated) { negated = Neg(product) },
            else_branch = b () => (float[n, 16] rectified) { rectified = Relu(product) }>
    }""",
    table=TABLE,
    weight=WEIGHT,
)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="its code is for x86-64")
@pytest.mark.parametrize("check_memory", [False, True])
def test_version_1_still_runs(check_memory):
    with berth.Session(FIXTURE, check_memory=check_memory) as session:
        for ids in ([4], [9, 0, -2]):
            product = TABLE[ids] @ WEIGHT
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


def test_no_field_is_lost_and_the_manual_names_each(tmp_path):
    berth.load(FIXTURE).save(tmp_path / "today.berth")
    old, new = (
        fields(json.loads(zipfile.Path(path, "manifest.json").read_text()))
        for path in (FIXTURE, tmp_path / "today.berth")
    )
    manual = (Path(__file__).parents[2] / "docs/artifacts.md").read_text()
    assert old <= new <= set(re.findall(r"`(\w+)`", manual))
