import re
from pathlib import Path

import onnx
import pytest

from support.graphs import normal, parse_model
from support.processes import run_python

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["api.md", "migrating.md"])
def test_the_snippets_run_as_written(page, tmp_path, monkeypatch):
    model = parse_model(
        """g (int64[batch, sequence] input_ids) => (float[batch, sequence, 4] states) {
            states = Gather(table, input_ids)
        }""",
        table=normal(8000, 4),
    )
    onnx.save(model, tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert snippets
    run_python("\n".join(snippets))
