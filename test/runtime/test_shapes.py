import re

import numpy as np
import pytest

import berth
from berth._api.dimensions import resolve_shapes
from berth._plan import DeclaredTensor
from berth._runtime import variants
from support.graphs import normal, parse_model
from support.small_models import (
    LAYERS_WEIGHT_BYTES,
    adding,
    amount_added,
    assert_runs_two_layers,
    two_layers,
)

DECODER = [
    DeclaredTensor("ids", "int64", ("batch", "sequence")),
    DeclaredTensor("mask", "int64", ("batch", "past + sequence")),
]


def test_a_variant_per_signature_and_the_weights_packed_once(compiles, empty_cache):
    with berth.Session(two_layers()) as session:
        assert session.get_inputs()[0].shape == ["batch", 160]
        for batch in (3, 5, 3, 5):
            assert_runs_two_layers(session, batch)
    assert [len(request.known_weights) for request in compiles] == [0, 2]
    assert len(list(empty_cache.glob("*.weight"))) == 2


def test_the_variants_of_a_program_share_their_weights(program, artifact):
    report = program.report()
    assert [each["inputs"][0]["shape"][0] for each in report["variants"]] == [1, 2]
    assert report["memory"] == max(
        (each["memory"] for each in report["variants"]), key=lambda memory: memory["arena_bytes"]
    )
    assert {"MatMul_0", "MatMul_2"} <= {
        node for each in report["kernels"] for node in each["nodes"]
    }
    assert artifact.stat().st_size < 1.5 * LAYERS_WEIGHT_BYTES


def test_a_program_names_its_variants_when_none_fits(program):
    with berth.Session(program) as session:
        with pytest.raises(berth.InputError, match=r"(?s)'x' \[3, 160\].*\[1, 160\].*\[2, 160\]"):
            assert_runs_two_layers(session, 3)
        assert_runs_two_layers(session, 1)


def test_on_new_shape_error_compiles_only_ahead(compiles):
    with berth.Session(adding(1), dims={"n": [1, 2]}, on_new_shape="error") as session:
        assert len(compiles) == 2
        assert amount_added(session, 2) == 1
        with pytest.raises(berth.InputError, match="on_new_shape"):
            amount_added(session, 3)
    assert len(compiles) == 2


def test_the_variant_used_longest_ago_is_unloaded(monkeypatch):
    monkeypatch.setattr(variants, "MAX_VARIANTS", 2)
    with berth.Session(adding(1), dims={"n": 4}) as session:
        for count in (1, 2, 1, 3):
            amount_added(session, count)
        assert {shape[0] for (shape,) in session._variants._leases} == {1, 3, 4}
        assert amount_added(session, 2) == 1


def test_a_growing_cache_that_starts_empty():
    model = parse_model(
        """g (float[past, 2] cache, float[sequence, 2] new)
            => (float["past + sequence", 2] present) { present = Concat<axis = 0>(cache, new) }"""
    )
    cache = np.zeros((0, 2), np.float32)
    with berth.Session(model) as session:
        assert session.run(None, {"cache": cache, "new": cache})[0].shape == (0, 2)
        for step in range(2):
            (cache,) = session.run(None, {"cache": cache, "new": [[step, step]]})
    assert cache.tolist() == [[0, 0], [1, 1]]


def test_dimensions_that_disagree():
    model = parse_model(
        """g (float[n] a, float[n] b, float[?] c, float[?] d) => (float[n] sum, float[?] both) {
            sum = Add(a, b)
            both = Concat<axis = 0>(c, d)
        }"""
    )
    feed = {"a": [1, 2], "b": [3, 4], "c": [5], "d": [6, 7, 8]}
    with berth.Session(model) as session:
        with pytest.raises(berth.InputError, match="'n' is 2 in input 'a', 3 in input 'b'"):
            session.run(None, feed | {"b": [1, 2, 3]})
        assert [y.tolist() for y in session.run(None, feed)] == [[4, 6], [5, 6, 7, 8]]


def test_a_value_that_decides_a_shape_is_part_of_the_signature(compiles):
    model = parse_model(
        "g (float[6] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }"
    )
    with berth.Session(model) as session:
        for shape in ([2, 3], [3, 2], [2, 3]):
            (y,) = session.run(None, {"x": normal(6), "shape": shape})
            np.testing.assert_array_equal(y, normal(6).reshape(shape))
        with pytest.raises(berth.InputError, match="Reshape_0"):
            session.run(None, {"x": normal(6), "shape": [4, 4]})
    assert [list(request.values["shape"]) for request in compiles[1:]] == [[2, 3], [3, 2], [4, 4]]
    with pytest.raises(berth.InputError, match="value of input 'shape' decides a shape"):
        berth.compile(model)


def test_an_initializer_may_be_overridden():
    model = parse_model(
        "g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=np.float32([1, 2])
    )
    with berth.Session(model) as session:
        assert [each.name for each in session.get_inputs()] == ["x"]
        assert [each.name for each in session.get_overridable_initializers()] == ["w"]
        assert session.run(None, {"x": [0, 0], "w": [5, 6]})[0].tolist() == [5, 6]
        assert session.run(None, {"x": [0, 0]})[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("shapes", "dims", "masks"),
    [
        (None, {"batch": 1, "sequence": [1, 8], "past": 3}, [(1, 4), (1, 11)]),
        (
            None,
            {"batch": np.int64(2), "sequence": 1, "past + sequence": range(2)},
            [(2, 0), (2, 1)],
        ),
        ({"ids": (2, 5)}, {"past": [0, 0]}, [(2, 5)]),
    ],
)
def test_expressions_in_dimension_names(shapes, dims, masks):
    assert [variant["mask"] for variant in resolve_shapes(DECODER, shapes, dims)] == masks


def test_names_that_are_not_sums():
    inputs = [DeclaredTensor("x", "float32", ("2*floor(h/2) - 1", "Max(1, h//8)", "batch size"))]
    assert resolve_shapes(inputs, None, {"h": 7, "batch size": 3}) == [{"x": (5, 1, 3)}]


@pytest.mark.parametrize(
    ("shapes", "dims", "message"),
    [
        (None, {"batch": 1}, "--dim sequence=N --dim past=N"),
        (None, {"bach": 1}, "did you mean 'batch'"),
        (None, {"batch": -1}, "not negative"),
        (None, {"batch": 1.5}, "whole numbers"),
        (None, {"batch": "12"}, "whole numbers"),
        (None, {"batch": []}, "no size for 'batch'"),
        (None, {"batch": range(100), "past": range(100)}, "10000 variants"),
        ({"id": (1, 1)}, None, "did you mean 'ids'"),
        ({"ids": (1,)}, None, "the model takes [batch, sequence]"),
        ({"ids": (1, 1)}, {"batch": 2}, "makes it 1"),
    ],
)
def test_bad_dimensions(shapes, dims, message):
    with pytest.raises(berth.InputError, match=re.escape(message)):
        resolve_shapes(DECODER, shapes, dims)


def test_an_unnamed_dimension_asks_for_a_shape():
    with pytest.raises(berth.InputError, match="--dim x:0=N"):
        resolve_shapes([DeclaredTensor("x", "float32", (None, 3))], None, None)


def test_a_program_takes_an_initializer_only_if_shapes_named_it():
    graph = "g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }"
    model, feed = parse_model(graph, w=np.float32([1, 2])), {"x": [1, 1], "w": [5, 6]}
    with pytest.raises(berth.InputError, match=r"initializer 'w' .* name it in .* shapes"):
        berth.Session(berth.compile(model)).run(None, feed)
    session = berth.Session(berth.compile(model, shapes={"w": [2]}))
    assert [tensor.name for tensor in session.get_inputs()] == ["x", "w"]
    assert session.run(None, feed)[0].tolist() == [6, 7]
