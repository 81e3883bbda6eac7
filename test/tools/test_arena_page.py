import html
import json
import os
import re
import shutil
import subprocess

import onnx
import pytest

import berth

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
HOSTILE = "</script><img src=x onerror=alert(1)><!-- [red]&amp;\x1b[2J"
# Points at each buffer, as a user would, in each variant, and writes down what the page shows.
PROBE = """<script>
const seen = data.variants.map((_, number) => {
  menu.selectedIndex = number;
  menu.dispatchEvent(new Event("change"));
  const boxes = [...document.querySelectorAll("rect")].map((box) => {
    box.dispatchEvent(new MouseEvent("mousemove"));
    const { x, y, width, height } = box.getBBox();
    return { x, y, width, height, peak: box.matches(".peak"), details: find("#details").innerText };
  });
  return { boxes, bound: find(".bound").getBBox().y, images: document.images.length };
});
document.body.replaceChildren(html("pre", JSON.stringify(seen)));
</script>"""
# Types sizes into the box, and writes down the plan that the page then shows.
TYPIST = """<script>
const seen = [1, 37, 65].map((size) => {
  const box = find("#sizes [type=number]");
  box.value = size;
  box.dispatchEvent(new Event("input"));
  const shown = find(find("main").hidden ? "#refusal" : "#peak").innerText;
  return { ...atPickedSizes(data.variants[0]), shown };
});
document.body.replaceChildren(html("pre", JSON.stringify(seen)));
</script>"""


@pytest.fixture(scope="module")
def program_path(model_path, tmp_path_factory):
    model = onnx.load(model_path)
    for node in model.graph.node:
        node.name += HOSTILE
    path = tmp_path_factory.mktemp("page") / "m.berth"
    berth.compile(model, dims={"batch": [1, 3]}).save(path)
    return path


def probed(berth_command, artifact, probe, folder):
    page = folder / "arena.html"
    assert berth_command("inspect", artifact, "--html", page).status == 0
    assert not re.search(r"https?:|\bhref=", page.read_text())
    page.write_text(page.read_text() + probe)
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={folder}/profile", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom)[1]))


def test_names_stay_text_in_tables(berth_command, program_path):
    assert HOSTILE.replace("\x1b", r"\x1b") in berth_command("inspect", program_path).out


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_draws_the_plan(berth_command, program_path, tmp_path):
    seen = probed(berth_command, program_path, PROBE, tmp_path)
    for shown, (variant, _) in zip(seen, berth.load(program_path)._bundle.variants, strict=True):
        boxes = shown["boxes"]
        assert len(boxes) == len(variant.buffers) > 1 and shown["images"] == 0
        assert sum(box["peak"] for box in boxes) >= 2
        assert variant.arena_bytes == variant.lower_bound_bytes
        top, bottom = min(b["y"] for b in boxes), max(b["y"] + b["height"] for b in boxes)
        assert shown["bound"] == pytest.approx(top, abs=15)
        batch = variant.inputs[0].shape[0]
        # The kernel's scratch, if it has any, names the same node.
        words = (f"Tanh_2{HOSTILE}", f"[{batch}, 6, 32]")
        [hidden] = [box for box in boxes if all(word in box["details"] for word in words)]
        share = batch * 6 * 32 * 4 / variant.arena_bytes
        assert hidden["height"] / (bottom - shown["bound"]) == pytest.approx(share, rel=0.01)
        for word in ("float32", "strides", "Fills", "Aliases"):
            assert word in hidden["details"]


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_follows_the_sizes_that_are_typed(berth_command, model_path, tmp_path):
    program = berth.compile(model_path, dims={"batch": berth.Dim(1, 64, 4)})
    program.save(tmp_path / "m.berth")
    *seen, beyond = probed(berth_command, tmp_path / "m.berth", TYPIST, tmp_path)
    for size, page in zip((1, 37), seen, strict=True):
        plan = program._bundle.variants[0][0].at({"batch": size})
        assert page["arena_bytes"] == plan.arena_bytes and f"[{size}, 6, 32]" in page["shown"]
        assert [(b["offset"], b["nbytes"]) for b in page["buffers"]] == [
            (b.offset, b.nbytes) for b in plan.buffers
        ]
    assert "1..64" in beyond["shown"]
