"""The ops that exporters of language models write, against ONNX Runtime."""

from math import prod

import ml_dtypes
import numpy as np
import pytest

import berth
from berth._plan import launches
from support.decoders import VOCABULARY, decoder, empty_cache, quantized
from support.graphs import (
    assert_close,
    assert_matches_onnxruntime,
    normal,
    open_session,
    run_onnxruntime,
)
from support.node_models import vendor_model


def check(nodes, feeds, opset=21, **weights):
    assert_matches_onnxruntime(vendor_model(nodes, feeds, opset, **weights), feeds)


def test_normalizations():
    nodes = """
        y0, y1 = SimplifiedLayerNormalization<epsilon=0.1, axis=1>(x, WIDE)
        y2, "", "", y3 = ms.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, skip, G, B)
        y4, "", "", y5 = ms.SkipLayerNormalization<epsilon=0.1>(x, row, G, B, G)
        y6 = ms.SkipLayerNormalization(x, skip, G)
    """
    feeds = {"x": normal(2, 3, 8), "skip": normal(2, 3, 8, seed=1), "row": normal(3, 8, seed=2)}
    check(nodes, feeds, G=normal(8, seed=3), B=normal(8, seed=4), WIDE=normal(3, 8, seed=5))


def test_rotary_embeddings():
    nodes = """
        y0 = ms.RotaryEmbedding(flat, at, COS, SIN)
        y1 = ms.RotaryEmbedding<interleaved=1>(split, first, COS, SIN)
        y2 = ms.RotaryEmbedding<num_heads=2, rotary_embedding_dim=8>(flat, at, COS, SIN)
        y3 = RotaryEmbedding<num_heads=2, rotary_embedding_dim=8, interleaved=1>(flat, COS, SIN, at)
    """
    feeds = {"flat": normal(2, 3, 24), "split": normal(2, 5, 3, 8), "first": np.array([4])}
    feeds["at"] = np.array([[6, 0, 2], [1, 1, 5]])
    check(nodes, feeds, 23, COS=normal(7, 4, seed=1), SIN=normal(7, 4, seed=2))


@pytest.mark.parametrize(
    ("attributes", "extra", "rows", "held", "lengths"),
    [
        ("do_rotary=1, rotary_interleaved=1, scale=0.3", "COS, SIN", 1, 6, [7, 3]),
        ("local_window_size=3, do_rotary=1", "COS, SIN", 4, 5, [9]),
        ("softcap=1.5, do_rotary=1", "COS, SIN, at, bias", 1, 4, [5, 5]),
        ("smooth_softmax=1", '"", "", "", "", SINKS', 5, 0, [5, 5]),
    ],
)
def test_group_query_attention(attributes, extra, rows, held, lengths):
    batch, total = len(lengths), max(lengths)
    nodes = (
        f"y, y_key, y_value = ms.GroupQueryAttention<num_heads=6, kv_num_heads=2, {attributes}>"
        f"(q, k, v, past_key, past_value, last, TOTAL, {extra})"
    )
    shapes = {"q": (batch, rows, 192), "k": (batch, rows, 64), "v": (batch, rows, 64)}
    shapes |= dict.fromkeys(["past_key", "past_value"], (batch, 2, held, 32))
    shapes["bias"] = (1, 6, rows, total)
    feeds = {name: normal(*shape, seed=n) for n, (name, shape) in enumerate(shapes.items())}
    for number, length in enumerate(lengths):
        feeds["past_key"][number, :, length - rows :] = 0
        feeds["past_value"][number, :, length - rows :] = 0
    feeds |= {"last": np.int32(lengths) - 1, "at": np.arange(batch * rows).reshape(batch, rows)}
    tables = {"COS": normal(12, 8, seed=7), "SIN": normal(12, 8, seed=8), "SINKS": normal(6)}
    check(nodes, feeds, TOTAL=np.array(total, np.int32), **tables)


def test_a_past_with_room_for_the_new_rows():
    nodes = (
        "y, y_key, y_value = ms.GroupQueryAttention<num_heads=2, kv_num_heads=1>"
        '(x, "", "", past, past, last, TOTAL)'
    )
    feeds = {"x": normal(1, 2, 32), "past": normal(1, 1, 9, 8), "last": np.int32([4])}
    feeds["past"][:, :, 3:] = 0
    check(nodes, feeds, TOTAL=np.array(5, np.int32))


def test_gathers_of_quantized_tables():
    nodes = """
        y0 = ms.GatherBlockQuantized<block_size=16>(BYTES, at, S3, PACKED)
        y1 = ms.GatherBlockQuantized<block_size=16, bits=8>(BYTES, at, S2)
        y2 = ms.GatherBlockQuantized<block_size=16>(SIGNED, at, S2, ZEROS)
        y3 = ms.GatherBlockQuantized<block_size=16, gather_axis=1, quantize_axis=0>(SIGNED, at, S1)
    """
    random = np.random.default_rng(0)
    weights = {f"S{blocks}": normal(5, blocks) for blocks in (2, 3)} | {"S1": normal(1, 20)}
    for name, size in (("BYTES", 24), ("PACKED", 2)):
        weights[name] = random.integers(0, 256, (5, size), np.uint8)
    for name, size in (("SIGNED", 20), ("ZEROS", 2)):
        weights[name] = random.integers(-8, 8, (5, size)).astype(ml_dtypes.int4)
    check(nodes, {"at": np.array([[4, 0, -2], [1, 1, 3]])}, **weights)


def test_blocks_that_a_table_assigns():
    groups = np.random.default_rng(0).permutation(np.arange(64, dtype=np.int32) // 32)
    nodes = 'y = ms.MatMulNBits<K=64, N=5, block_size=32>(x, W, W_scales, "", GROUPS)'
    check(nodes, {"x": normal(3, 64)}, GROUPS=groups, **quantized("W", 5, 64))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("K=64, N=6, block_size=32", "its weights have the shape"),
        ("K=64, N=5, block_size=24", "not a power of two"),
        ("K=64, N=5, block_size=32, bits=3", "not 2, 4 or 8"),
        ("K=60, N=5, block_size=32", "a weight of 60 rows"),
    ],
)
def test_a_quantized_product_that_does_not_fit(attributes, message):
    nodes = f"y = ms.MatMulNBits<{attributes}>(x, W, W_scales)"
    with pytest.raises(berth.ModelError, match=message):
        berth.compile(vendor_model(nodes, {"x": normal(3, 64)}, **quantized("W", 5, 64)))


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_padded_batch_and_a_second_prompt_from_one_compile(is_quantized):
    model, random = decoder(is_quantized, layers=1), np.random.default_rng(0)
    padded = [[[1] * 5, [1, 1, 1, 0, 0]], [[1], [1]], [[1], [1]]]
    with open_session(model) as session:
        for steps in (padded, [[[1] * 19], [[1]], [[1] * 4]]):
            cache, mask = empty_cache(model, len(steps[0])), np.zeros((len(steps[0]), 0), int)
            for new in map(np.array, steps):
                mask = np.concatenate([mask, new], 1)
                feeds = {"input_ids": random.integers(0, VOCABULARY, new.shape), **cache}
                feeds["attention_mask"] = mask
                logits, *present = session.run(None, feeds)
                assert_close(logits[new > 0], run_onnxruntime(model, feeds)[0][new > 0])
                cache = dict(zip(cache, present, strict=True))
        feeds["attention_mask"] = 0 * mask
        with pytest.raises(berth.InputError, match="GroupQueryAttention"):
            session.run(None, feeds)


def test_a_windowed_cache():
    model, random = decoder(layers=1, window=4), np.random.default_rng(0)
    with open_session(model) as session:
        for size, counts in ((4, [3, 1, 1, 6, 1]), (6, [8, 1, 1, 2, 1, 1])):
            cache, state, total = empty_cache(model, 1, size), session.new_state(1), 0
            for count in counts:
                total += count
                feeds = {"input_ids": random.integers(0, VOCABULARY, (1, count))}
                feeds["attention_mask"] = np.ones((1, total), np.int64)
                logits, *present = run_onnxruntime(model, feeds | cache)
                actual, *own = session.run(None, feeds | cache)
                assert_close(actual, logits)
                assert_close(session.run(["logits"], feeds, state=state)[0], logits)
                kept = min(total, 4)  # rows past the last token are unspecified
                assert_close(np.stack(own)[..., :kept, :], np.stack(present)[..., :kept, :])
                cache = dict(zip(cache, own, strict=True))
        with pytest.raises(berth.InputError, match="windowed cache needs 4 rows"):
            session.run(None, feeds | empty_cache(model, 1, 3))


@pytest.mark.parametrize("batch", [1, "open"])
def test_a_step_with_state_writes_no_more_for_a_longer_cache(batch):
    program = berth.compile(decoder(layers=1), dims={"batch": 1} if batch == 1 else None)
    ((variant, _), *_) = program._bundle.variants

    def written(held):
        sizes = {"held": held, "reserved": 64, "fed_past": 0, "sequence": 1, "total": held + 1}
        step = variant.at(sizes | {"batch": 1})
        kinds = ((step.kernels[each.kernel].name, each) for each in launches(step.commands))
        copies = [each for name, each in kinds if "copy" in name or "fill" in name]
        return sum(prod(o.shape) for each in copies for o in each.operands if o.written)

    assert written(5) == written(50) > 0
