"""The guide and the README, run as a newcomer would type them."""

import platform
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the guide runs an x86-64 artifact")
def test_every_snippet_runs_as_written(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    for page in ("docs/guide.md", "README.md"):
        scope = {}
        snippets = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
        assert snippets
        for language, text in snippets:
            if language == "python":
                exec(text, scope)
            elif not text.startswith("make"):  # which is what runs this test
                subprocess.run(["bash", "-e", "-c", text], check=True)
    assert "berth.launch" in (tmp_path / "repaired.mlir").read_text()
    assert (tmp_path / "arena.html").exists()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
