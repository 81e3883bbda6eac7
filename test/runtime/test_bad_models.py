"""What a session makes of files and arguments that are wrong, and of random damage."""

import os
import pickle
import random
from collections import Counter

import numpy as np
import onnx
import pytest

import berth
from support.graphs import normal, parse_model
from support.small_models import adding, rows


def with_external_data(location):
    model = adding(1)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


def text_model(graph):
    return parse_model(graph).SerializeToString()


BAD_FILES = {
    "is empty": b"",
    "not an ONNX model": b"<!DOCTYPE html>",
    "damaged": adding(1).SerializeToString()[:40],
    "is not an ONNX": b"PK\x03\x04 a checkpoint",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "cycle": text_model("g (float[1] x) => (float[1] y) { y = Add(x, z) z = Neg(y) }"),
    "is missing": with_external_data("absent"),
    "outside the model's folder": with_external_data("../outside"),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_model_file_is_named(tmp_path, message):
    path = tmp_path / "folder" / "bad.onnx"
    path.parent.mkdir()
    path.write_bytes(BAD_FILES[message])
    (tmp_path / "outside").write_bytes(bytes(16))
    with pytest.raises(berth.ModelError, match=rf"bad\.onnx.*{message}"):
        berth.Session(path)


def test_paths_that_are_no_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name in ("absent.onnx", "pipe", "", "nul\0"):
        with pytest.raises(berth.ModelError, match="can't read"):
            berth.Session(tmp_path / name)


def test_a_size_beyond_the_limit():
    with pytest.raises(berth.UnsupportedError, match="limit"):
        berth.compile(adding(1), dims={"n": 2**50})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": 3}, berth.InputError, "path, bytes or an onnx.ModelProto"),
        ({"target": "gfx9422"}, berth.InputError, "did you mean"),
        ({"device": "gpu"}, berth.DeviceError, "unknown device"),
        ({"target": "gfx942", "device": "cpu"}, berth.DeviceError, "hip or sim"),
        ({"threads": -1}, berth.InputError, "threads"),
        ({"threads": "2"}, berth.InputError, "threads"),
        ({"env": "shared"}, berth.InputError, "Environment"),
        ({"on_new_shape": "pad"}, berth.InputError, "on_new_shape"),
        ({"dims": [1]}, berth.InputError, "dims"),
    ],
)
def test_a_bad_argument(options, error, message):
    with pytest.raises(error, match=message):
        berth.Session(**{"model": adding(1)} | options)


def test_a_session_is_not_pickled(program):
    with pytest.raises(berth.InputError, match="Program"):
        pickle.dumps(berth.Session(program))


def mutations(data, count, places=None):
    generator = random.Random(0)
    for _ in range(count):
        mutated, place = bytearray(data), generator.choice(places or range(len(data)))
        if generator.random() < 0.8:
            mutated[place] ^= 1 << generator.randrange(8)
        else:
            mutated[place : place + generator.randrange(4)] = generator.randbytes(2)
        yield bytes(mutated)


def test_mutated_artifacts_are_refused_or_give_the_same_result(artifact):
    data, feed = artifact.read_bytes(), {"x": rows(2)}
    expected = berth.Session(data).run(None, feed)
    # The zip file's own records are few bytes, and the only ones that no checksum covers.
    starts = [place for place in range(len(data)) if data.startswith(b"PK", place)]
    records = [start + offset for start in starts for offset in range(64)][:-64]
    outcomes = Counter()
    for mutated in (*mutations(data, 100), *mutations(data, 400, records)):
        try:
            np.testing.assert_equal(berth.Session(berth.load(mutated)).run(None, feed), expected)
            outcomes["ran"] += 1
        except berth.ArtifactError:
            outcomes["refused"] += 1
    assert outcomes["refused"] > outcomes["ran"] > 0


def test_mutated_models_are_refused_or_run():
    model = parse_model(
        """g (float[2, 3] x, int64[2] i) => (float[2, 2] y) {
            p = MatMul(x, w)
            s = Softmax<axis = 1>(p)
            t = Transpose<perm = [1, 0]>(s)
            y = Gather<axis = 1>(t, i)
        }""",
        w=normal(3, 2),
    )
    for node in model.graph.node:
        node.name = ""
    outcomes = Counter()
    for mutated in mutations(model.SerializeToString(), 120):
        try:
            berth.Session(mutated).run(None, {"x": normal(2, 3), "i": [1, 0]})
            outcomes["ran"] += 1
        except (berth.ModelError, berth.UnsupportedError, berth.InputError):
            outcomes["refused"] += 1
    assert outcomes["refused"] > outcomes["ran"] > 0
