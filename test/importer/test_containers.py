"""Sequences and optional values as inputs and outputs."""

import numpy as np
import onnx
import pytest

import berth
from berth.tools.cli import main
from support.graphs import assert_close, normal, open_session, parse_model, run_onnxruntime

SEQUENCES = parse_model(
    """g (seq(float) xs, seq(float) ys, float[2] z)
        => (seq(float) longer, int64 n, seq(float) same) {
        doubled = SequenceMap(xs) <body = b (float[] x) => (float[] y) { y = Add(x, x) }>
        longer = SequenceInsert(doubled, z)
        n = SequenceLength(xs)
        same = Identity(ys)
    }"""
)
OPTIONALS = parse_model(
    """g (optional(float[2]) x, optional(seq(float)) xs)
        => (float[2] y, optional(seq(float)) same) {
        has = OptionalHasElement(x)
        y = If(has) <
            then_branch = t () => (float[2] a) { a = OptionalGetElement(x) },
            else_branch = e () => (float[2] b) { b = Constant<value = float[2] {7, 8}>() }>
        same = Identity(xs)
    }"""
)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif expected is not None:
        assert_close(actual, expected)


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
def test_sequences_of_several_lengths(target):
    a, b = normal(3), normal(2, 5)
    with open_session(SEQUENCES, target) as session:
        assert session.get_inputs()[0].type == session.get_outputs()[0].type == "seq(tensor(float))"
        for xs, ys in ([a, b], [b]), ([a], [b, b]), ([normal(7)], [b, b]), ([], []):
            feed = {"xs": xs, "ys": ys, "z": normal(2)}
            assert_same(session.run(None, feed), run_onnxruntime(SEQUENCES, feed))


def test_an_optional_input_may_be_none_or_left_out():
    x, default = normal(2), np.float32([7, 8])
    with open_session(OPTIONALS) as session:
        assert session.get_inputs()[1].type == "optional(seq(tensor(float)))"
        assert_same(session.run(None, {"x": x, "xs": [x]}), [x, [x]])
        assert_same(session.run(None, {"x": None, "xs": []}), [default, []])
        assert_same(session.run(["same", "y"], {}), [None, default])


def test_a_program_is_for_the_parts_that_its_shapes_name(tmp_path):
    with pytest.raises(berth.InputError, match=r"'xs' is a sequence, so .* --shape 'xs\[0\]'=1x3"):
        berth.compile(SEQUENCES)
    shapes = {"xs[0]": [berth.Dim()], "xs[1]": [2, 5], "ys[]": [0]}
    berth.compile(SEQUENCES, shapes=shapes).save(tmp_path / "model.berth")
    session = berth.Session(tmp_path / "model.berth")
    feed = {"xs": [normal(9), normal(2, 5)], "ys": [], "z": normal(2)}
    assert_same(session.run(None, feed), run_onnxruntime(SEQUENCES, feed))
    with pytest.raises(berth.InputError, match="no variant was compiled"):
        session.run(None, feed | {"xs": [normal(9)]})
    with pytest.raises(berth.InputError, match="'xs' is a sequence, so it takes a list"):
        session.run(None, feed | {"xs": normal(9)})
    with pytest.raises(berth.InputError, match="lacks the input 'xs'"):
        session.run(None, {"ys": [], "z": normal(2)})


def test_the_commands_take_parts(tmp_path):
    onnx.save(SEQUENCES, model := tmp_path / "model.onnx")
    shapes = ["--shape", "xs[0]=2x3", "--shape", "ys[]=0"]
    assert main(["verify", str(model), "--against", "onnxruntime", *shapes]) == 0
    program = berth.compile(SEQUENCES, shapes={"xs[0]": [berth.Dim(), 3], "ys[]": [0]})
    program.save(artifact := tmp_path / "model.berth")
    assert main(["run", str(artifact), "-o", str(tmp_path / "out.npz"), *shapes]) == 0
    assert np.load(tmp_path / "out.npz")["longer[0]"].shape == (2, 3)
