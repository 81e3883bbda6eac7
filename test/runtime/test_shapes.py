import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import berth
from berth._api import hooks
from berth._api.dimensions import resolve_regimes
from berth._compiler.model_compiler import CompileOptions, ModelCompiler
from berth._plan import DeclaredTensor
from berth._runtime import variants
from berth._sizes import OpenAxis
from support.graphs import normal, parse_model
from support.small_models import (
    LAYERS_WEIGHT_BYTES,
    adding,
    amount_added,
    assert_runs_two_layers,
    rows,
    two_layers,
)

DECODER = [
    DeclaredTensor("ids", "int64", ("batch", "sequence")),
    DeclaredTensor("mask", "int64", ("batch", "past + sequence")),
]


def test_one_compile_serves_every_size(compiles):
    with berth.Session(two_layers()) as session:
        assert len(compiles) == 1
        assert session.get_inputs()[0].shape == ["batch", 160]
        for batch in (3, 5, 0, 1, 200):
            assert_runs_two_layers(session, batch)
    assert len(compiles) == 1


def test_listed_sizes_are_static_and_others_share_one_more_variant(compiles, empty_cache):
    with berth.Session(two_layers(), dims={"batch": [3, 5]}) as session:
        for batch in (3, 4, 5, 6):
            assert_runs_two_layers(session, batch)
        open_dims = [hooks.sizes_for(session, {"x": rows(n)}).of_dims for n in (3, 4)]
    assert open_dims == [{}, {"batch": 4}]
    assert [len(request.known_weights) for request in compiles] == [0, 2, 2]
    assert len(list(empty_cache.glob("*.weight"))) == 2


@pytest.mark.parametrize("key", ["n", "x:0", "x[0]"])
def test_a_range(key):
    dims = {key: berth.Dim(2, 9, typical=4)}
    program = berth.compile(adding(1), dims=dims)
    (described,) = program.report()["dims"]
    assert [described[name] for name in ("name", "min", "max", "size")] == ["n", 2, 9, 4]
    for session in (berth.Session(program), berth.Session(adding(1), dims=dims)):
        assert amount_added(session, 2) == amount_added(session, 9) == 1
        for count in (1, 10):
            with pytest.raises(berth.InputError, match=f"'n' is {count} in input 'x'.* 2 to 9"):
                amount_added(session, count)


def test_unnamed_axes_an_unknown_rank_and_inferred_outputs(compiles):
    model = parse_model("g (float[n, ?, 3] x) => (float[] y) { y = Transpose(x) }")
    assert berth.Session(model).get_outputs()[0].shape == [3, None, "n"]
    model.graph.input[0].type.tensor_type.ClearField("shape")
    with berth.Session(model) as session:
        for shape in [(2, 3), (4,), (5, 1), (), (6,)]:
            np.testing.assert_array_equal(
                session.run(None, {"x": normal(*shape)})[0], normal(*shape).T
            )
    assert len(compiles) == 1 + 3
    with pytest.raises(berth.InputError, match="not even its rank is known"):
        berth.compile(model)
    session = berth.Session(berth.compile(model, shapes={"x": [berth.Dim(), 3]}))
    assert session.run(None, {"x": normal(7, 3)})[0].shape == (3, 7)


@pytest.mark.parametrize("form", ["session", "program", "on_new_shape"])
def test_axes_that_share_a_name_but_differ_or_broadcast(form):
    model = parse_model("g (float[n] a, float[n] b) => (float[n] sum) { sum = Add(a, b) }")
    options = {"on_new_shape": "error"} if form == "on_new_shape" else {}
    with berth.Session(berth.compile(model) if form == "program" else model, **options) as session:
        for a, b in [(3, 3), (1, 4), (2, 1), (0, 1), (3, 3)]:
            (total,) = session.run(None, {"a": normal(a), "b": normal(b)})
            np.testing.assert_array_equal(total, normal(a) + normal(b))
        with pytest.raises(berth.InputError, match=r"'Add_0'.* 2 in input 'a'.* 3 in input 'b'"):
            session.run(None, {"a": normal(2), "b": normal(3)})


def test_sizes_that_contradict_each_other_name_the_node():
    model = parse_model("g (float[a, k] x, float[j, n] w) => (float[a, n] y) { y = MatMul(x, w) }")
    with pytest.raises(berth.InputError, match=r"'MatMul_0'.*'k' is 3 in input 'x'.*'j' is 4 in"):
        berth.Session(berth.compile(model)).run(None, {"x": normal(2, 3), "w": normal(4, 5)})


PINNED = "g (float[n, n] x) => (float y) { y = Det(x) }"


def test_a_pinned_dim_is_reported_and_a_session_compiles_for_each_of_its_sizes(monkeypatch):
    program = berth.compile(parse_model(PINNED), dims={"n": berth.Dim(typical=2)})
    assert {"dim": "n", "node": "Det_0"} in program.report()["pinned"]
    with pytest.raises(berth.InputError, match=r"'x' has the shape .*'Det_0' pinned dimension 'n'"):
        berth.Session(program).run(None, {"x": np.eye(3)})

    monkeypatch.setattr(variants, "MAX_VARIANTS", 2)
    with berth.Session(parse_model(PINNED)) as session:
        for count in (1, 2, 1, 3):
            assert session.run(None, {"x": 2 * np.eye(count)})[0] == 2**count
        kept = [lease.loaded.variant.at().inputs[0] for lease in session._variants._evictable]
        assert [spec.shape for spec in kept] == [(1, 1), (3, 3)]  # 2 was used longest ago


def test_threads_that_need_one_variant_wait_for_one_compile_and_others_do_not(compiles):
    def progress(step):
        if step == "import" and len(compiles) == 2:
            during.append(callers.submit(amount_added, session, 1).result(60))

    compiler, during = ModelCompiler(adding(1), "cpu", CompileOptions(progress=progress)), []
    with berth.Session(compiler, dims={"n": 1}) as session, ThreadPoolExecutor(4) as callers:
        assert list(callers.map(amount_added, [session] * 3, (2, 3, 4))) == [1, 1, 1]
    assert (len(compiles), during) == (2, [1])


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
        "g (float[6] x, int64[1] axes) => (float[?, ?] y) { y = Unsqueeze(x, axes) }"
    )
    with berth.Session(model) as session:
        for axis in (0, 1, 0):
            (y,) = session.run(None, {"x": normal(6), "axes": [axis]})
            np.testing.assert_array_equal(y, np.expand_dims(normal(6), axis), strict=True)
        with pytest.raises(berth.InputError, match="Unsqueeze_0"):
            session.run(None, {"x": normal(6), "axes": [4]})
    assert [list(request.values["axes"]) for request in compiles[1:]] == [[0], [1], [4]]
    with pytest.raises(berth.InputError, match="value of input 'axes' decides a shape"):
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
    assert [each.shapes["mask"] for each in resolve_regimes(DECODER, shapes, dims)] == masks


def test_names_that_are_not_sums():
    inputs = [DeclaredTensor("x", "float32", ("2*floor(h/2) - 1", "Max(1, h//8)", "batch size"))]
    (regime,) = resolve_regimes(inputs, None, {"h": 7, "batch size": 3})
    assert regime.shapes == {"x": (5, 1, 3)}


@pytest.mark.parametrize(
    ("shapes", "dims", "message"),
    [
        (None, {"ids:2": 1}, "no open dimension 'ids:2'"),
        (None, {"batch": range(10**12)}, "more than 4096 sizes"),
        (None, {"batch": [1, berth.Dim()]}, "or one Dim"),
        (None, {"bach": 1}, "did you mean 'batch'"),
        (None, {"batch": -1}, "not negative"),
        (None, {"batch": 1.5}, "whole numbers"),
        (None, {"batch": "12"}, "whole numbers"),
        (None, {"batch": []}, "no size for 'batch'"),
        (None, {"batch": range(100), "past": range(100)}, "10000 variants"),
        ({"id": (1, 1)}, None, "did you mean 'ids'"),
        ({"ids": (1,)}, None, "the model takes [batch, sequence]"),
        ({"ids": (1, 1)}, {"batch": 2}, "makes it 1"),
        ({"ids": (1, 1)}, {"ids:0": 2}, "whole shape is given too"),
    ],
)
def test_bad_dimensions(shapes, dims, message):
    with pytest.raises(berth.InputError, match=re.escape(message)):
        resolve_regimes(DECODER, shapes, dims)


def test_an_expression_of_an_open_dimension_is_open():
    (regime,) = resolve_regimes(DECODER, None, {"past": 3, "sequence": berth.Dim(typical=8)})
    assert regime.shapes["mask"] == (OpenAxis("batch"), OpenAxis("past + sequence", typical=11))


@pytest.mark.parametrize("sizes", [(-1,), (1.5,), (5, 4), (1, 4, 5), (None,)])
def test_a_bad_dim(sizes):
    with pytest.raises(berth.InputError, match="a Dim"):
        berth.Dim(*sizes)


def test_a_program_takes_an_initializer_only_if_shapes_named_it():
    graph = "g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }"
    model, feed = parse_model(graph, w=np.float32([1, 2])), {"x": [1, 1], "w": [5, 6]}
    with pytest.raises(berth.InputError, match=r"initializer 'w' .* name it in .* shapes"):
        berth.Session(berth.compile(model)).run(None, feed)
    session = berth.Session(berth.compile(model, shapes={"w": [2]}))
    assert [tensor.name for tensor in session.get_inputs()] == ["x", "w"]
    assert session.run(None, feed)[0].tolist() == [6, 7]
