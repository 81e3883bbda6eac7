"""The manual's code blocks, run as a newcomer would type them."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import berth
from support.decoders import decoder, write_folder
from support.runtime_only import RuntimeOnly
from support.small_models import assert_runs_two_layers, two_layers

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
# `make` is what runs this test, so it only says what it would do. The tests download nothing: they
# run the container's command themselves, and make up the model that GenAI's builder would write.
PRELUDE = f"""
make() {{ command make -n -C {ROOT} "$@"; }}
docker() {{ :; }}
pip() {{ :; }}
python() {{ [[ $2 == onnxruntime_genai.* ]] || command python "$@"; }}
"""


def run_snippets(page):
    """A block with a title is a file to write. No block may be of a kind that isn't run."""
    scope = {}
    blocks = BLOCK.findall((ROOT / page).read_text())
    assert blocks
    for language, title, text in blocks:
        if title:
            Path(title).write_text(text)
        elif language == "python":
            exec(text, scope)
        else:
            assert language == "sh", text
            subprocess.run(["bash", "-e", "-c", PRELUDE + text], check=True)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return tmp_path


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the guide runs an x86-64 artifact")
def test_the_guide(clone):
    run_snippets("docs/guide.md")
    dockerfile = (ROOT / "examples/Dockerfile").read_text()
    _, *command = json.loads(re.search("^CMD (.*)", dockerfile, re.MULTILINE)[1])
    status, said = RuntimeOnly(clone / "site").berth(*(word.lstrip("/") for word in command))
    assert status == 0 and "scores" in said, said
    assert "berth.launch" in (clone / "repaired.mlir").read_text()


def test_the_readme(clone, capfd):
    subprocess.run(["python", "examples/demo.py", "--save", "model.onnx"], check=True)
    write_folder(decoder(layers=1), clone / "smollm2")
    run_snippets("README.md")
    assert (clone / "arena.html").exists()
    assert re.search(r"^w\d+ w\d+", capfd.readouterr().out, re.MULTILINE)


def test_the_page_on_mlir(clone):
    run_snippets("docs/mlir.md")
    assert "rocdl." in (clone / "lowered.mlir").read_text()


def test_the_page_on_scripting(clone):
    onnx.save(two_layers(), "model.onnx")
    shutil.copy("examples/custom_pass.py", "my_pass.py")
    run_snippets("docs/scripting.md")
    assert_runs_two_layers(berth.Session("model.berth"))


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
