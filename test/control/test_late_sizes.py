"""Sizes that depend on data. Each model is compiled once, and runs at sizes from 0 up."""

import numpy as np
import pytest

import berth
from support.graphs import normal, parse_model

TARGETS = ["cpu", "gfx942"]


def ints(*numbers):
    return np.array(numbers, np.int64)


def scalar(number, dtype=np.int64):
    return np.array(number, dtype)


MASKED_ASSIGNMENT = """
    g (float[n, 3] w, float[n, 3] b, float limit) => (float[n, 3] y, int64[2, k] at) {
        m = Greater(b, limit)
        at = NonZero(m)
        rows = Transpose(at)
        picked = GatherND(b, rows)
        y = ScatterND(w, rows, picked)
    }"""


@pytest.mark.parametrize("target", TARGETS)
def test_a_masked_assignment(check, target):
    feeds = [
        {"w": normal(n, 3), "b": normal(n, 3, seed=1), "limit": scalar(limit, np.float32)}
        for n, limit in [(5, 0), (70, -9), (4, 9), (1, 0)]
    ]
    check(parse_model(MASKED_ASSIGNMENT), feeds, target)


def test_a_mask_from_the_longest_length(check):
    model = parse_model(
        """g (int64[b] lengths) => (bool[b, t] mask) {
            longest = ReduceMax<keepdims=0>(lengths)
            steps = Range(zero, longest, one)
            column = Unsqueeze(lengths, last)
            mask = Less(steps, column)
        }""",
        zero=scalar(0),
        one=scalar(1),
        last=ints(1),
    )
    check(model, [{"lengths": n} for n in (ints(2, 7, 3), np.arange(65), ints(0), ints(-4, -2))])


def test_a_product_and_a_concat_on_the_rows_that_a_mask_keeps(check):
    model = parse_model(
        """g (float[n, 40] x, bool[n] keep) => (float[k, 48] y, float[48] total) {
            fixed = Relu(head)
            early = Slice(x, zero, one)
            first = MatMul(early, w)
            kept = Compress<axis=0>(x, keep)
            product = MatMul(kept, w)
            soft = Softmax(product)
            y = Concat<axis=0>(first, soft, fixed)
            total = ReduceSum<keepdims=0>(product, zero)
        }""",
        w=normal(40, 48),
        head=normal(2, 48),
        zero=ints(0),
        one=ints(1),
    )
    masks = (np.arange(300) % 3 > 0, np.zeros(4, bool), np.ones(1, bool))
    check(model, [{"x": normal(len(mask), 40), "keep": mask} for mask in masks])


SIZED_BY_VALUES = {
    "Reshape": ("int64[3] v", "y = Reshape(x, v)", [(2, 3, 4), (-1, 2, 2), (0, -1, 1), (1, 0, 4)]),
    "Expand": ("int64[3] v", "y = Expand(x, v)", [(2, 4, 6), (1, 1, 1), (0, 4, 1)]),
    "Tile": ("int64[2] v", "y = Tile(x, v)", [(2, 3), (1, 1), (0, 2)]),
    "Pad": ("int64[4] v", "y = Pad(x, v)", [(1, 2, 0, 3), (-1, 0, 2, -2), (0, 0, 0, 0)]),
    "TopK": ("int64[1] v", "y, at = TopK(x, v)", [(3,), (6,), (1,)]),
    "ConstantOfShape": ("int64[2] v", "y = ConstantOfShape(v)", [(3, 2), (0, 5)]),
    "Slice": (
        "int64[2] v",
        "a, b = Split<num_outputs=2>(v)\n y = Slice(x, a, b, one, two)",
        [(1, 5), (-4, 2**63 - 1), (4, 2), (-(2**63), -1)],
    ),
    "Slice backwards": (
        "int64[2] v",
        "a, b = Split<num_outputs=2>(v)\n y = Slice(x, a, b, one, back)",
        [(5, 1), (-1, -(2**63)), (1, 4), (2**63 - 1, 0)],
    ),
    "a shape of which one part is computed": (
        "int64[1] v",
        "s = Concat<axis=0>(v, back, two)\n r = Reshape(x, s)\n y = MatMul(r, w)",
        [(3,), (12,), (0,)],
    ),
}


@pytest.mark.parametrize("case", SIZED_BY_VALUES)
def test_the_values_of_an_input_give_a_size_and_no_variant(check, case):
    argument, nodes, values = SIZED_BY_VALUES[case]
    constants = {"one": ints(1), "two": ints(2), "back": ints(-1), "w": normal(2, 5)}
    model = parse_model(f"g (float[4, 6] x, {argument}) => (float[] y) {{ {nodes} }}", **constants)
    program = check(model, [{"x": normal(4, 6), "v": ints(*v)} for v in values])
    assert len(program.report()["variants"]) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_range_with_a_computed_step(check, dtype):
    name = "float" if dtype == np.float32 else "int32"
    model = parse_model(
        f"g ({name} a, {name} b, {name} c) => ({name}[n] y) {{ y = Range(a, b, c) }}"
    )
    bounds = [(1, 10, 2), (10, 3, -3), (4, 4, 1), (5, 1, 2)]
    check(model, [{n: scalar(v, dtype) for n, v in zip("abc", row, strict=True)} for row in bounds])


@pytest.mark.parametrize("options", ["sorted=1", "sorted=0, axis=0"])
def test_unique(check, options):
    model = parse_model(
        f"""g (float[n, 2] x) => (float[] y, int64[m] first, int64[] group, int64[m] counts) {{
            y, first, group, counts = Unique<{options}>(x)
        }}"""
    )
    check(model, [{"x": normal(n, 2).round() + 0.0} for n in (40, 1, 3)])


def detector(options="", threshold=", least"):
    return parse_model(
        f"""g (float[b, n, 4] boxes, float[b, 3, n] scores, int64[1] most, float[1] least)
            => (int64[k, 3] chosen, float[k, 4] found) {{
            chosen = NonMaxSuppression{options}(boxes, scores, most, overlap{threshold})
            at = Gather<axis=1>(chosen, columns)
            found = GatherND(boxes, at)
        }}""",
        overlap=np.float32([0.3]),
        columns=ints(0, 2),
    )


def detections(images, count, most, least):
    random = np.random.default_rng(count)
    return {
        "boxes": random.random((images, count, 4), np.float32),
        "scores": random.random((images, 3, count), np.float32).round(1),
        "most": ints(most),
        "least": np.float32([least]),
    }


@pytest.mark.parametrize(
    ("model", "target"),
    [(detector(), "cpu"), (detector(), "gfx942"), (detector("<center_point_box=1>", ""), "cpu")],
    ids=["cpu", "gfx942", "centres"],
)
def test_a_detector_with_many_and_with_no_detections(check, model, target):
    cases = [(2, 30, 2**63 - 1, 0.5), (1, 9, 2, 0), (1, 20, 5, 1.5), (1, 5, 0, 0)]
    check(model, [detections(*case) for case in cases], target)


def test_only_the_branch_that_is_taken_needs_a_detection(check):
    model = parse_model(
        """g (float[n] x, float limit) => (float[k] y) {
            keep = Greater(x, limit)
            kept = Compress(x, keep)
            count = Size(kept)
            any = Greater(count, zero)
            y = If(any) <
                then_branch = t () => (float[] a) {
                    second = Gather(kept, zero)
                    more = NonZero(kept)
                    wide = Cast<to=1>(more)
                    flat = Squeeze(wide, axis)
                    a = Mul(flat, second)
                },
                else_branch = e () => (float[] b) { b = Neg(x) }>
        }""",
        zero=scalar(0),
        axis=ints(0),
    )
    check(model, [{"x": normal(9), "limit": scalar(n, np.float32)} for n in (0, 9, -9)])


FILL = "g (int64[2] v) => (float[a, b] y) { y = ConstantOfShape(v) }"


@pytest.mark.parametrize("checks", [False, True])
def test_an_absurd_size_is_an_error_and_the_session_goes_on(checks):
    with berth.Session(parse_model(FILL), check_memory=checks) as session:
        with pytest.raises(berth.OutOfMemoryError):
            session.run(None, {"v": ints(2**24, 2**24)})
        with pytest.raises(berth.InputError, match="too large"):
            session.run(None, {"v": ints(2**40, 2**40)})
        with pytest.raises(berth.InputError, match=r"ConstantOfShape_0.*negative.* is -3"):
            session.run(None, {"v": ints(2, -3)})
        assert session.run(None, {"v": ints(2, 3)})[0].shape == (2, 3)


def test_an_array_of_the_callers_must_have_the_shape_that_the_data_gives():
    with berth.Session(parse_model(FILL)) as session:
        out = {"y": np.ones((2, 3), np.float32)}
        assert session.run(None, {"v": ints(2, 3)}, out=out)[0] is out["y"]
        assert not out["y"].any()
        with pytest.raises(berth.InputError, match=r"out\['y'\] is float32 \[2, 3\].*\[3, 2\]"):
            session.run(None, {"v": ints(3, 2)}, out=out)
