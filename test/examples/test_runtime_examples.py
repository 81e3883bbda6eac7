"""The examples, on tiny models. What needs an optional package is skipped without it."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import berth
from support.graphs import normal, parse_model
from support.small_models import adding, rows, two_layers

EXAMPLES = Path(__file__).parents[2] / "examples"
ONLY_LOOPBACK = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
TABLE = normal(8, 4)


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.fixture
def run_main(monkeypatch, capsys, tmp_path):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        example(name)["main"]()
        return capsys.readouterr().out.splitlines()

    return run


def encoder():
    return parse_model(
        """g (int64[1, n] input_ids, int64[1, n] attention_mask, int64[1, n] token_type_ids)
            => (float[1, n, 4] states) { states = Gather(table, input_ids) }""",
        table=TABLE,
    )


def brightest_channel():
    return parse_model(
        "g (float[1, 3, 224, 224] x) => (float[1, 3] y) { y = ReduceMean<keepdims = 0>(x, axes) }",
        axes=np.int64([2, 3]),
    )


def test_an_embedding_is_the_mean_of_its_tokens():
    embedding = example("sentence_embeddings")["embed"](berth.Session(encoder()), [3, 5])
    total = TABLE[3] + TABLE[5]
    np.testing.assert_allclose(embedding, total / np.linalg.norm(total), rtol=1e-5)


def test_sentence_embeddings(run_main, tmp_path):
    tokenizers = pytest.importorskip("tokenizers", minversion="1")
    words = tokenizers.models.WordLevel({"?": 0, "Knead": 1, "dough": 2}, unk_token="?")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "words.json"))
    onnx.save(encoder(), tmp_path / "model.onnx")
    query = "Knead the dough until it springs back."
    lines = run_main("sentence_embeddings", query, "--model=model.onnx", "--tokenizer=words.json")
    assert lines[0] == f" 1.00  {query}"


def test_classes_come_in_order_of_probability():
    pixels = np.broadcast_to(np.uint8([0, 255, 128]), (224, 224, 3))
    best = example("image_classification")["classify"](berth.Session(brightest_channel()), pixels)
    assert [number for number, _ in best] == [1, 2, 0]
    assert sum(probability for _, probability in best) == pytest.approx(1)


def test_image_classification(run_main, tmp_path):
    pytest.importorskip("PIL.Image").new("RGB", (300, 200), "blue").save(tmp_path / "sky.png")
    (tmp_path / "labels").write_text("red\ngreen\nblue")
    onnx.save(brightest_channel(), tmp_path / "model.onnx")
    lines = run_main("image_classification", "model.onnx", "sky.png", "--labels=labels")
    assert lines[1].endswith("blue")


def test_shared_allocator(run_main, tmp_path):
    onnx.save(two_layers(), tmp_path / "model.onnx")
    np.savez(tmp_path / "feed.npz", x=rows(2))
    lines = run_main("shared_allocator", "model.onnx", "feed.npz")
    in_use = [line.partition(" in use")[0].split()[-1] for line in lines]
    assert in_use == [in_use[0]] * 4 + ["0", "0"]
    assert in_use[0] != "0"


@pytest.fixture
def artifact(tmp_path):
    berth.compile(adding(1)).save(tmp_path / "model.berth")
    return tmp_path / "model.berth"


def test_a_batch_has_any_size(artifact):
    predictor = example("ray_batch_inference")["Predictor"](artifact)
    result = predictor({"row": np.arange(3), "x": normal(3, 4)})
    np.testing.assert_array_equal(result["y"], normal(3, 4) + np.float32([1, 2, 3, 4]))


def local_ray(home):
    """Settings under which Ray talks to nothing but its own processes."""
    # Without a provider's name it asks the clouds' metadata servers, even with its reports off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    return {
        "HOME": str(home),
        "RAY_ADDRESS": "local",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps it on the loopback
        "RAY_USAGE_STATS_ENABLED": "0",
    }


@pytest.mark.skipif("TEST_RAY" not in os.environ, reason="starts a cluster; set TEST_RAY=1")
def test_ray_batch_inference(artifact, tmp_path):
    pytest.importorskip("ray.data")
    np.savez(tmp_path / "rows.npz", x=normal(10, 4))
    command = [
        EXAMPLES / "ray_batch_inference.py",
        artifact,
        "rows.npz",
        "out.npz",
        "--batch-size=4",
    ]
    environment = os.environ | local_ray(tmp_path)
    subprocess.run(
        [*ONLY_LOOPBACK, sys.executable, *command],
        cwd=tmp_path,
        env=environment,
        check=True,
        timeout=300,
    )
    expected = normal(10, 4) + np.float32([1, 2, 3, 4])
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], expected)
