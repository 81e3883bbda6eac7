"""Fused attention on the simulator, against NumPy in double precision."""

import random

import ml_dtypes
import numpy as np
import pytest

from berth._codegen.amd.attention import emitter, tiling
from support.amd import FAMILIES, simulate
from support.attention import AttentionCase
from support.graphs import assert_close, normal


def check(case, target):
    compiled = case.compile(target)
    (kernel,) = (kernel for kernel in compiled.variant.kernels if kernel.emitter == "attention")
    (result,) = simulate(compiled, target, case.stored_feeds())
    assert_close(result, case.expected())
    assert (kernel.statistics["spills"], kernel.statistics["scratch_bytes"]) == (0, 0)
    return compiled


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("target", FAMILIES)
def test_ragged_sizes(target, dtype):
    case = AttentionCase.random((2, 2), 37, 150, 24, 20, dtype, bias=(2, 1, 37, 150))
    (code,) = check(case, target).code.llvm_ir
    has_instruction = target.startswith("gfx9") or (dtype is np.float16 and target != "gfx1030")
    assert ("amdgcn.mfma" in code or "amdgcn.wmma" in code) == has_instruction


@pytest.mark.parametrize("target", ["gfx950", "gfx1100"])
def test_bfloat16(target):
    check(AttentionCase.random((2,), 16, 64, 64, 64, ml_dtypes.bfloat16, bias=(64,)), target)


def test_operands_of_different_types():
    case = AttentionCase.random((3,), 5, 9, 8, 8, np.float16, bias=(5, 1))
    case.feeds |= {"value": normal(3, 9, 8), "bias": normal(5, 1, dtype=np.float64)}
    check(case, "gfx942")


@pytest.mark.parametrize(("target", "dtype"), [("gfx90a", np.float32), ("gfx1100", np.float16)])
@pytest.mark.parametrize("size", [256, 1100])
def test_large_heads(size, target, dtype):
    check(AttentionCase.random((), 20, 40, size, size, dtype), target)


@pytest.mark.parametrize("zero_masked_rows", [False, True])
def test_masks(zero_masked_rows):
    case = AttentionCase.random((), 6, 300, 8, 8, np.float32, (6, 300))
    case.zero_masked_rows, bias = zero_masked_rows, case.feeds["bias"]
    bias[0] = bias[1, :290] = bias[2, 3:] = -np.inf
    bias[3] = np.finfo(np.float32).min  # absorbs the scores, so all keys weigh the same
    bias[4, 77] = np.nan
    check(case, "gfx942")


def test_an_infinite_last_value_does_not_meet_the_padding():
    case = AttentionCase.random((), 3, 5, 4, 4, np.float32)
    case.feeds["value"][-1, 0] = np.inf
    check(case, "gfx942")


def tiled_at_random(seed, monkeypatch):
    """Small problems never get large tiles from the cost model, so this overrules it."""
    generator = random.Random(seed)

    def any_tiling(*problem):
        return random.Random(seed).choice(list(tiling.candidates(*problem)))

    monkeypatch.setattr(emitter, "choose_tiling", any_tiling)
    queries, keys = (generator.choice([1, 64, 128, generator.randrange(2, 200)]) for _ in "qk")
    depth, values = (generator.choice([32, 64, 80, generator.randrange(1, 130)]) for _ in "dv")
    bias = generator.choice([None, (queries, keys), (1, keys)])
    names = ["query", "key", "value"] + ["bias"] * bool(bias)
    transposed = tuple(name for name in names if generator.random() < 0.3)
    dtype = generator.choice([np.float32, np.float16])
    case = AttentionCase.random((2,), queries, keys, depth, values, dtype, bias)
    case.transposed = transposed
    return case, FAMILIES[seed % len(FAMILIES)]


@pytest.mark.parametrize("seed", range(10))
def test_any_tiling_is_right(seed, monkeypatch):
    check(*tiled_at_random(seed, monkeypatch))


def with_shared_heads(case, members):
    for name in ("key", "value"):
        case.feeds[name] = case.feeds[name][:, :1]
    assert case.feeds["query"].shape[1] == members
    return case


@pytest.mark.parametrize(
    ("target", "dtype", "splits"), [("gfx942", np.float16, 32), ("gfx1030", np.float32, 20)]
)
def test_one_query_splits_its_keys_and_reads_each_shared_head_once(target, dtype, splits):
    case = AttentionCase.random((2, 3), 1, 8192, 16, 22, dtype, bias=(2, 3, 1, 8192))
    case.feeds["bias"][0, 1, 0, :5000] = -np.inf
    (kernel,) = check(with_shared_heads(case, 3), target).variant.kernels
    main, _ = kernel.entries
    assert main.grid == (2 * splits, 1, 1) and main.grid[0] * main.block[0] >= 1024


def test_many_queries_of_heads_that_share_their_keys():
    case = AttentionCase.random((2, 3), 21, 40, 8, 8, np.float32, bias=(3, 21, 40))
    case.transposed = ("query",)
    check(with_shared_heads(case, 3), "gfx942")


def causal(dtype, masked, **options):
    case = AttentionCase.random((), 260, 520, 8, 8, dtype, (260, 520), **options)
    case.feeds["bias"] = np.triu(np.full((260, 520), masked, dtype), 1)
    return case


@pytest.mark.parametrize(
    ("target", "dtype", "masked", "transposed"),
    [("gfx942", np.float32, -np.inf, ()), ("gfx1100", np.float16, -10_000, ("key",))],
)
def test_masked_blocks_are_skipped(target, dtype, masked, transposed):
    case = causal(dtype, masked, transposed=transposed)
    expected = case.expected()
    case.feeds["value"][-1] = np.nan  # which even a weight of 0 would pass on
    (result,) = simulate(case.compile(target), target, case.stored_feeds())
    assert_close(result, expected)


def test_a_mask_that_a_score_outweighs_or_that_covers_a_row_is_not_skipped():
    case = causal(np.float32, -10_000)
    compiled, feeds = case.compile("gfx942"), case.feeds
    for name, at, value in [("bias", 7, np.finfo(np.float32).min), ("key", (-1, 0), 1e7)]:
        case.feeds = feeds | {name: feeds[name].copy()}
        case.feeds[name][at] = value
        assert_close(simulate(compiled, "gfx942", case.feeds)[0], case.expected())
