"""The variants that the importer makes for open dimensions, against ONNX Runtime's shapes."""

from itertools import product

import numpy as np
import pytest

import berth
from berth._importer import load_model
from berth._sizes import OpenAxis, Regime
from support.graphs import normal
from support.open_sizes import (
    ImportedVariant,
    assert_shapes_match_onnxruntime,
    import_variants,
    open_model,
)

SIZE = "s = Shape(x) n = Gather(s, Zero)"
WEIGHTS = {"Zero": [0], "One": [1], "Two": [2], "Three": [3], "Rest": [-1]}


def vectors(sizes, inputs=1):
    return [[(size,) for size in case] for case in product(sizes, repeat=inputs)]


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [
        *((1, 4, 1), (-3, 2**63 - 1, 1), (2, -1, 2), (-5, -2, 3), (0, 10**9, 1), (3, 1, 1)),
        *((-1, -(2**63), -1), (4, 0, -2), (-2, 1, -3), (2**62, -4, -1), (-9, -20, -1)),
    ],
)
def test_slice_clamps_only_sometimes(start, end, step):
    model = open_model("y = Slice(x, S, E, , T)", {"x": "n"}, S=[start], E=[end], T=[step])
    assert_shapes_match_onnxruntime(model, vectors(range(9)))


@pytest.mark.parametrize(
    "nodes",
    [
        "m = Sub(n, Three) y = Slice(x, m, n)",
        "m = Neg(n) k = Div(m, Two) y = Slice(x, k, n)",
        "m = Sub(n, Three) k = Div(m, Two) y = Slice(x, Zero, k)",
        "m = Mod(n, Three) y = Tile(x, m)",
        "m = Sub(Three, n) k = Mod <fmod = 1> (m, Two) a = Abs(k) y = ConstantOfShape(a)",
        "c = Less(n, Three) m = Where(c, Two, n) y = ConstantOfShape(m)",
        "c = Equal(n, Two) d = Not(c) m = Cast <to = 7> (d) y = Tile(x, m)",
        "t = Concat <axis = 0> (n, Two, n) m = ReduceProd(t) y = ConstantOfShape(m)",
        "m = Min(n, Three) k = Max(m, One) y, y1 = TopK(x, k)",
        "f = Cast <to = 1> (n) g = Mul(f, Odd) h = Floor(g) m = Cast <to = 7> (h) y = Tile(x, m)",
        "f = Cast <to = 1> (n) g = Div(f, F3) h = Ceil(g) m = Cast <to = 7> (h) y = Tile(x, m)",
        "f = Cast <to = 1> (n) g = Sub(f, F3) h = Mul(g, Half) m = Cast <to = 7> (h) "
        "y = Slice(x, m, n)",
        "k = Squeeze(n) y = Range(Scalar, k, Scalar)",
        "m = Sub(Two, n) p = Concat <axis = 0> (Zero, m) y = Pad(x, p)",
        "o = ConstantOfShape <value = int64[1] {1}> (n) y = NonZero(o)",
        "y = Gather(x, Two)",
        "y = Squeeze(x)",
        "t = Concat <axis = 0> (Rest, Three) y = Reshape(x, t)",
        "y, y1 = Split <num_outputs = 2> (x) t = Concat <axis = 0> (Two, n) y2 = Expand(x, t)",
    ],
)
def test_arithmetic_on_sizes(nodes):
    floats = {"Odd": np.float32([0.7]), "F3": np.float32([3]), "Half": np.float32([0.5])}
    model = open_model(f"{SIZE} {nodes}", {"x": "n"}, **WEIGHTS, **floats, Scalar=2)
    least = 2 if "Split" in nodes else 0  # ONNX Runtime alone refuses empty parts
    assert_shapes_match_onnxruntime(model, vectors(range(least, 12)))


@pytest.mark.parametrize("names", ["nnn", "abc"])
def test_axes_broadcast_when_they_happen_to_be_1(names):
    model = open_model("t = Add(x, z) y = Mul(w, t)", dict(zip("xzw", names, strict=True)))
    usual, _ = assert_shapes_match_onnxruntime(model, vectors(range(4), inputs=3))
    assert len({spec.shape for spec in usual.inputs}) == 1


def test_a_zero_among_reshapes_sizes_copies_the_inputs():
    model = open_model("s = Shape(z) y = Reshape(x, s)", {"x": "a,b", "z": "c,d"})
    cases = [[(2, 3), z] for z in [(3, 2), (0, 3), (2, 0), (6, 1), (6, 0), (4, 2)]]
    assert_shapes_match_onnxruntime(model, [*cases, [(0, 3), (0, 5)]])


@pytest.mark.parametrize("otherwise", ["Neg(x)", "Concat <axis = 0> (x, x)"])
def test_if_on_a_size(otherwise):
    nodes = f"""{SIZE} c = Greater(n, Two)
        y = If(c) <then_branch = a () => (float t) {{ t = Exp(x) }},
                   else_branch = b () => (float e) {{ e = {otherwise} }}>"""
    model = open_model(nodes, {"x": "n"}, **WEIGHTS)
    variants = assert_shapes_match_onnxruntime(model, vectors(range(5)))
    assert len(variants) == (1 if otherwise == "Neg(x)" else 2)


def test_a_masks_length_is_solved_for():
    nodes = "keys = Concat <axis = 0> (past, x) y = Add(keys, mask)"
    model = open_model(nodes, {"past": "past", "x": "s", "mask": "total"})
    usual, _ = assert_shapes_match_onnxruntime(model, vectors(range(4), inputs=3))
    assert str(usual.inputs[2].shape) == "(past + s,)"
    assert usual.output_shapes([(0,), (1,), (1,)]) == [(1,)]


def test_skip_connections_make_a_size_divisible():
    down = "MaxPool <kernel_shape = [2], strides = [2]>"
    nodes = f"""a = {down} (x) b = {down} (a) c = Resize(b, , S) d = Concat <axis = 1> (a, c)
                e = Resize(d, , S) y = Concat <axis = 1> (x, e)"""
    model = open_model(nodes, {"x": "1,1,w"}, S=np.float32([1, 1, 2]))
    (usual,) = assert_shapes_match_onnxruntime(model, [[(1, 1, w)] for w in range(4, 14)])
    assert str(usual.outputs[0].shape) == "(1, 3, 4*q)"


@pytest.mark.parametrize(
    ("nodes", "shape", "typical"),
    [
        ("n = Shape <end = 1> (x) t = Slice(Table, Zero, n) y = Add(x, t)", "sequence", [77]),
        ("y = MaxPool <kernel_shape = [300, 2]> (x)", "n,c,height,width", [1, 3, 300, 224]),
        ("f = Flatten(x) y = MatMul(f, Table)", "batch,1,h,w", [1, 77, 1]),
        ("y = Neg(x)", "batch,samples", [1, 16_000]),
    ],
)
def test_made_up_sizes_pass_the_guards(nodes, shape, typical):
    usual = import_variants(open_model(nodes, {"x": shape}, Table=normal(77), **WEIGHTS))[0]
    assert sorted(usual.dims.values().values()) == sorted(typical)


def test_only_what_an_op_cannot_take_is_pinned():
    model = open_model("y = Det(x)", {"x": "batch,n,n"})
    with pytest.raises(berth.InputError, match="'Det_0' needs a fixed size for the dimension 'n'"):
        import_variants(model, may_pin=False)
    for variant in import_variants(model, example={"x": (5, 3, 3)}):
        assert [(g.pins, g.node) for g in variant.dims.guards if g.pins] == [("n", "Det_0")]
        assert variant.output_shapes([(9, 3, 3)]) == [(9,)]
        assert variant.output_shapes([(9, 2, 2)]) is None


def test_an_index_that_no_size_can_hold_is_refused():
    model = open_model("y = Gather(x, At)", {"x": "n"}, At=[-(2**63)])
    with pytest.raises(berth.InputError, match="Gather_0"):
        import_variants(model)


def test_a_constant_that_a_size_decides_is_pinned():
    nodes = f"{SIZE} f = Cast <to = 1> (n) r = Sqrt(f) m = Cast <to = 7> (r) y = Unsqueeze(x, m)"
    (variant,) = import_variants(open_model(nodes, {"x": "n"}, **WEIGHTS), example={"x": (3,)})
    assert variant.outputs[0].shape == (3, 1)


def test_a_guard_is_required_only_where_the_model_fails():
    model = load_model(
        open_model(
            "t = MatMul(x, w) y = Add(t, z)", {"x": "k", "w": "j,n", "z": "m"}
        ).SerializeToString()
    )
    shapes = {tensor.name: tuple(map(OpenAxis, tensor.shape)) for tensor in model.inputs}
    guards = ImportedVariant(model, Regime(shapes)).dims.guards
    assert [(g.node, g.is_required) for g in guards] == [("MatMul_0", True), ("Add_1", False)]
