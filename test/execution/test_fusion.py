"""How the graph passes group ONNX nodes into launches, and that the results stay right."""

from functools import cache

import numpy as np
import pytest

from berth._api import hooks
from berth._plan import launches
from support.cases import case, merged
from support.graphs import assert_close, normal, open_session, run_onnxruntime

ATTENTION = "MatMul Softmax"
KEEP = np.tril(np.ones((5, 7), bool), -1)  # its first row masks every key
QKV = {"q": (2, 3, 5, 8), "k": (2, 3, 8, 7), "v": (2, 3, 7, 4)}
LOWEST = np.finfo(np.float32).min
SELECTING = "s = MatMul (q, k) w = Where (keep, s, LOW) p = Softmax (w) y = MatMul (p, v)"
SPOILED_KEYS = normal(2, 3, 8, 7) * np.array([1, np.nan, 1, np.inf, 1, 1, 1], np.float32)


def launching(groups, body, **operands):
    """`groups` lists the launches in order, each by some of its op types."""
    return [set(group.split()) for group in groups.split(";")], case("any", body, **operands)


CASES = {
    "epilogue_across_a_reshape": launching(
        "Gemm Erf Mul Add",
        "p = Gemm (x, W, B) r = Reshape (p, S) e = Erf (r) m = Mul (r, e) y = Add (m, skip)",
        x=(6, 8),
        W=(8, 8),
        B=(8,),
        S=np.array([2, 3, 8]),
        skip=(2, 3, 8),
    ),
    "epilogue_of_a_grouped_convolution": launching(
        "Conv Relu",
        "c = Conv <group = 2, pads = [1, 1, 1, 1]> (x, W, B) y = Relu (c)",
        x=(2, 4, 5, 5),
        W=(6, 2, 3, 3),
        B=(6,),
    ),
    "epilogue_of_the_later_product": launching(
        "MatMul Sigmoid; MatMul Mul",
        "a = MatMul (x, W) b = MatMul (x, V) gate = Sigmoid (a) y = Mul (gate, b)",
        x=(4, 8),
        W=(8, 8),
        V=(8, 8),
    ),
    "residual_stays_with_its_product": launching(
        "MatMul Add; Mul ReduceMean Sqrt Div; MatMul Sub",
        """p = MatMul (x, W) r = Add (p, x) rr = Mul (r, r) m = ReduceMean (rr, LAST)
        d = Sqrt (m) n = Div (r, d) o = MatMul (n, W) y = Sub (o, r)""",
        x=(4, 8),
        W=(8, 8),
        LAST=np.array([1]),
    ),
    "gather_before_a_normalisation": launching(
        "Gather Add LayerNormalization Relu",
        "g = Gather (T, ids) s = Add (g, P) n = LayerNormalization (s, G) y = Relu (n)",
        T=(10, 8),
        ids=np.array([[3, 0, 9]]),
        P=(3, 8),
        G=(8,),
    ),
    "group_normalisation_between_reshapes": launching(
        "InstanceNormalization Mul Sigmoid",
        """g = Reshape (x, GROUPS) n = InstanceNormalization (g, G, G) r = Reshape (n, BACK)
        m = Mul (r, C) y = Sigmoid (m)""",
        x=(2, 6, 4, 4),
        GROUPS=np.array([2, 2, 48]),
        G=(2,),
        BACK=np.array([2, 6, 4, 4]),
        C=(6, 1, 1),
    ),
    "reductions_along_different_axes": launching(
        "ReduceMax; ReduceMin Sub Mul",
        "a = ReduceMax (x, ROWS) b = ReduceMin (x, COLUMNS) d = Sub (x, a) y = Mul (d, b)",
        x=(4, 8),
        ROWS=np.array([1]),
        COLUMNS=np.array([0]),
    ),
    "costly_op_before_overlapping_windows": launching(
        "Tanh; MaxPool", "t = Tanh (x) y = MaxPool <kernel_shape = [3, 3]> (t)", x=(1, 2, 8, 8)
    ),
    "costly_op_before_disjoint_windows": launching(
        "Tanh MaxPool",
        "t = Tanh (x) y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (t)",
        x=(1, 2, 8, 8),
    ),
    "costly_op_before_a_broadcast": launching(
        "Tanh; Add", "t = Tanh (row) y = Add (x, t)", row=(8,), x=(4, 8)
    ),
    "rotary_embedding": launching(
        "Neg Concat Mul Add",
        """a, b = Split <axis = 2, num_outputs = 2> (x) n = Neg (b) r = Concat <axis = 2> (n, a)
        c = Mul (x, COS) s = Mul (r, SIN) y = Add (c, s)""",
        x=(3, 5, 16),
        COS=(5, 16),
        SIN=(5, 16),
    ),
    "attention_with_scaled_operands_and_a_nan_guard": launching(
        ATTENTION,
        """qs = Mul (q, S) ks = Mul (k, S) s = MatMul (qs, ks) m = Add (s, MASK) p = Softmax (m)
        nan = IsNaN (p) safe = Where (nan, ZERO, p) y = MatMul (safe, v)""",
        **QKV,
        S=np.float32(0.6),
        MASK=np.where(KEEP, 0, -np.inf).astype(np.float32),
        ZERO=np.float32(0),
    ),
    "attention_that_selects_and_adds_masks": launching(
        f"Where; {ATTENTION}",
        """s = MatMul (q, k) w = Where (keep, s, LOWEST) m = Add (w, bias) p = Softmax (m)
        y = MatMul (p, v)""",
        **QKV,
        keep=KEEP,
        LOWEST=LOWEST,
        bias=(2, 1, 1, 7),
    ),
    "attention_that_selects_minus_a_billion": launching(
        f"Where; {ATTENTION}",
        """s = MatMul (q, k) t = Mul (s, S) w = Where (drop, LOW, t) p = Softmax (w)
        y = MatMul (p, v)""",
        **QKV,
        S=np.float32(9),
        drop=~KEEP,
        LOW=np.float32(-1e9),
    ),
    "attention_with_heads_merged_into_the_batch": launching(
        ATTENTION,
        """s = MatMul (q, k) r = Reshape (s, HEADS) m = Add (r, mask) f = Reshape (m, FLAT)
        p = Softmax (f) y = MatMul (p, v)""",
        q=(6, 5, 8),
        k=(6, 8, 7),
        v=(6, 7, 4),
        mask=(2, 1, 5, 7),
        HEADS=np.array([2, 3, 5, 7]),
        FLAT=np.array([6, 5, 7]),
    ),
    "attention_with_shared_heads": launching(
        ATTENTION,
        """ke = Expand (k, GROUPS) kr = Reshape (ke, HEADS) kt = Transpose <perm = [0, 2, 1]> (kr)
        ks = Mul (kt, S) ve = Expand (v, GROUPS) vr = Reshape (ve, HEADS)
        s = MatMul (q, ks) p = Softmax (s) y = MatMul (p, vr)""",
        q=(6, 5, 8),
        k=(2, 1, 7, 8),
        v=(2, 1, 7, 8),
        S=np.float32(0.5),
        GROUPS=np.array([2, 3, 7, 8]),
        HEADS=np.array([6, 7, 8]),
    ),
    "attention_that_widens_its_values": launching(
        f"{ATTENTION}; Cast",
        """s = MatMul (q, k) wide = Cast <to = 1> (s) p = Softmax (wide) w = Cast <to = 1> (v)
        o = MatMul (p, w) y = Cast <to = 10> (o)""",
        **{name: normal(*shape, dtype=np.float16) for name, shape in QKV.items()},
    ),
    "attention_that_narrows_its_probabilities": launching(
        f"Cast; {ATTENTION}",
        "s = MatMul (q, k) p = Softmax (s) h = Cast <to = 10> (p) y = MatMul (h, v)",
        **QKV | {"v": normal(*QKV["v"], dtype=np.float16)},
    ),
    "softmax_over_the_queries_is_no_attention": launching(
        "MatMul; Softmax; MatMul",
        "s = MatMul (q, k) p = Softmax <axis = 2> (s) y = MatMul (p, v)",
        **QKV,
    ),
    "attention_that_selects_a_mild_constant": launching(
        f"Where; {ATTENTION}", SELECTING, **QKV, keep=KEEP, LOW=np.float32(-2)
    ),
    **{
        f"attention_of_{queries}_queries_that_selects_nan_away": launching(
            f"Where; {ATTENTION}",
            SELECTING,
            **QKV | {"q": (2, 3, queries, 8), "k": SPOILED_KEYS},
            keep=np.isfinite(SPOILED_KEYS[0, 0, 0]),
            LOW=np.float32(-np.inf),
        )
        for queries in (1, 20)
    },
    "adding_to_a_mild_constant_is_no_attention": launching(
        "MatMul Where Add; Softmax; MatMul",
        """s = MatMul (q, k) w = Where (keep, s, LOW) m = Add (w, bias) p = Softmax (m)
        y = MatMul (p, v)""",
        **QKV,
        keep=KEEP,
        LOW=np.float32(-2),
        bias=(5, 7),
    ),
}


@cache
def outcomes(target):
    """For each case: its result, ONNX Runtime's, and the op types of each of its launches."""
    model, feeds = merged({name: each for name, (_, each) in CASES.items()})
    types = {node.name: node.op_type for node in model.graph.node}
    with open_session(model, target) as session:
        results, variant = session.run(None, feeds), hooks.variant_for(session, feeds)
    groups = {name: [] for name in CASES}
    for launch in launches(variant.commands):
        groups[launch.nodes[0].partition("/")[0]].append({types[node] for node in launch.nodes})
    rows = zip(results, run_onnxruntime(model, feeds), groups.values(), strict=True)
    return dict(zip(CASES, rows, strict=True))


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
@pytest.mark.parametrize("name", CASES)
def test_values(name, target):
    actual, expected, _ = outcomes(target)[name]
    assert_close(actual, expected)


@pytest.mark.parametrize("name", CASES)
def test_groups(name):
    """On a GPU, later passes merge some of these launches."""
    groups, wanted = outcomes("cpu")[name][2], CASES[name][0]
    assert len(groups) == len(wanted), groups
    assert all(types <= group for types, group in zip(wanted, groups, strict=True)), groups
