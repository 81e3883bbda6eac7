"""ONNX Runtime's attention for decoders, with rotary positions and a cache.

The cache grows by a Concat, which a state does in place. A scatter then puts the new rows right
after each sequence's own, which in a padded batch are fewer than the cache has.

A *windowed* cache keeps its size. Each step drops its oldest rows, and so copies the others.
"""

import math
from functools import partial

from ..._ir.generic import identity, loop
from ..._sizes import Size, equals
from .. import structure
from ..dtypes import INT64, compute_dtype
from ..element import Element, where
from ..faults import Unsupported
from ..operands import Lookup, Position, Read, Table, positions
from ..primitives import compute, elementwise, stored_as
from ..registry import Call
from ..sizing import assume, decide, quotient, require
from ..tensor import Span, Tensor, full, replaced
from ..vendor import imports_vendor_op
from .attention import attend, join_heads, split_heads, weights_of
from .normalization import rms_normalized
from .rotary import angles_at, rotate


@imports_vendor_op(
    "com.microsoft.GroupQueryAttention",
    "query:T key:T? value:T? past_key:A? past_value:A? seqlens_k:int32 total_length:int32 "
    "cos_cache:T? sin_cache:T? position_ids:int64? attention_bias:T? head_sink:T? "
    "k_scale:T1? v_scale:T1? q_norm_weight:T? k_norm_weight:T? query_seqlens:int32?",
    4,
    num_heads=int,
    kv_num_heads=int,
    scale=0.0,
    softcap=0.0,
    causal=1,
    local_window_size=-1,
    do_rotary=0,
    rotary_interleaved=0,
    smooth_softmax=-1,
    qk_output=0,
    qk_norm_epsilon=1e-6,
    q_norm_epsilon=float | None,
    k_norm_epsilon=float | None,
    sliding_window_cache=0,
    kv_cache_bit_width=0,
    k_quant_type="NONE",
    v_quant_type="NONE",
)
def group_query_attention(call: Call, x: Tensor, *inputs: Tensor | None) -> list[Tensor]:
    given: list[Tensor | None] = [*inputs, *[None] * 16]
    key, value, past_key, past_value, last, length, cos, sin = given[:8]
    ids, mask, sinks, key_scale, _, query_norm, key_norm, chunks = given[8:16]
    assert last and length
    if key_scale or chunks or call["qk_output"]:
        raise Unsupported("a quantised cache, query_seqlens or qk_output")
    query, key, value = _heads(call, x, key, value)
    batch, heads, rows, _ = query.shape
    (total,) = length.scalar().sizes()
    require(total >= rows, f"its total length {total} is less than its {rows} new rows")
    last = last.reshape([last.size]).conformed([batch], "it needs a length for each sequence")
    places = _places(last, rows, total)
    if query_norm and key_norm:
        query, key = (
            rms_normalized(each, weight, 3, call.get(name, call["qk_norm_epsilon"]))[0]
            for each, weight, name in (
                (query, query_norm, "q_norm_epsilon"),
                (key, key_norm, "k_norm_epsilon"),
            )
        )
    if call["do_rotary"]:
        require(cos and sin, "do_rotary needs the caches of cosines and sines")
        at = _given_positions(ids, batch, rows, total) if ids else places
        angles = [angles_at(table, at) for table in (cos, sin) if table]
        is_interleaved = bool(call["rotary_interleaved"])
        query, key = (rotate(each, *angles, is_interleaved=is_interleaved) for each in (query, key))
    require(bool(past_key) == bool(past_value), "it needs past keys and past values, or neither")
    window = None
    if call["sliding_window_cache"]:
        if mask:
            raise Unsupported("a windowed cache together with attention_bias")
        window = _Window(past_key, call["local_window_size"], last, rows, total)
        places, last, total = window.inside(places), window.inside(last), window.size + rows
    caches = [_cache(*pair, places, total) for pair in ((past_key, key), (past_value, value))]
    key, value = (cache.slice({2: Span(0, total)}) for cache in caches)
    bias = _bias(call, places, last, mask, (batch, heads, rows, total), x)
    if not sinks and call["smooth_softmax"] == 1:
        sinks = full([heads], 0, x.dtype)
    weigh = partial(weights_of, sinks=sinks and sinks.conformed([heads], f"it needs {heads} sinks"))
    result, _ = attend(query, key, value, bias, call["scale"] or None, call["softcap"], weigh)
    return [join_heads(result), *(map(window.kept, caches) if window else caches)]


def _heads(call: Call, x: Tensor, key: Tensor | None, value: Tensor | None) -> list[Tensor]:
    """Without keys and values, `x` holds all three side by side."""
    heads, shared = call["num_heads"], call["kv_num_heads"]
    require(heads > 0 and shared > 0, f"it has {heads} heads, and {shared} of keys")
    require(bool(key) == bool(value), "it needs keys and values, or neither")
    if not key or not value:
        packed = split_heads(x, heads + 2 * shared)
        spans = Span(0, heads), Span(heads, shared), Span(heads + shared, shared)
        return [packed.slice({1: span}) for span in spans]
    batch, rows, width = x.dims(3)
    shape = batch, rows, shared * quotient(width, heads, f"{width} is not {heads} heads")
    message = f"its keys and values need the shape {list(shape)}"
    others = (split_heads(each.conformed(shape, message), shared) for each in (key, value))
    return [split_heads(x, heads), *others]


def _first_place(last: Element, rows: Size, total: Size) -> Element:
    """A first prompt starts at 0, and is padded on the right."""
    last = last.to(INT64)
    return where(last.like(total - rows).eq(0), 0, last + 1 - rows)


def _places(last: Tensor, rows: Size, total: Size) -> Tensor:
    """Where the new rows go."""

    def place(last: Element, row: Element) -> Element:
        first = _first_place(last, rows, total)
        return where(first < 0, total, first).checked_index(total - rows + 1) + row

    shape = (*last.shape, rows)
    return compute(shape, INT64, place, Read(last, (loop(0),)), Position(loop(1)))


class _Window:
    """A full one drops all but the last `reach - 1` rows at once. Its first row is the oldest."""

    def __init__(
        self, past: Tensor | None, reach: int, last: Tensor, rows: Size, total: Size
    ) -> None:
        require(past and reach > 0, "a windowed cache needs a past and a local_window_size")
        assert past
        self.size, self._reach, self._last = past.dims(4)[2], reach, last
        require(self.size >= reach, f"its windowed cache needs {reach} rows or more")

        def origin(last: Element) -> Element:
            return self._dropped(_first_place(last, rows, total).clamp(0, total - rows))

        self._origins = elementwise(origin, last, dtype=INT64)

    def _dropped(self, tokens: Element) -> Element:
        step = self.size - self._reach + 1
        return ((tokens - self.size).maximum(0) + (step - 1)) / step * step

    def inside(self, places: Tensor) -> Tensor:
        """Counted from the first row that the past has."""
        origins = Read(self._origins, (loop(0),))
        return compute(places.shape, INT64, lambda at, first: at.to(INT64) - first, places, origins)

    def kept(self, grown: Tensor) -> Tensor:
        def element(rows: Table, last: Element, first: Element, *at: Element) -> Element:
            row = at[2] + self._dropped(last.to(INT64) + 1) - first
            return rows(*replaced(at, 2, row.clamp(0, grown.shape[2] - 1)))

        own = (Read(each, (loop(0),)) for each in (self._last, self._origins))
        shape = replaced(grown.shape, 2, self.size)
        return compute(shape, grown.dtype, element, Lookup(grown), *own, *positions(4))


def _given_positions(ids: Tensor, batch: Size, rows: Size, total: Size) -> Tensor:
    """For a first prompt, ONNX Runtime counts on from the very first."""
    ids = ids.conformed((batch, rows), f"its position_ids need the shape {[batch, rows]}")

    def position(given: Element, first: Element, row: Element) -> Element:
        return where(row.like(total - rows).eq(0), first + row, given)

    first = ids.slice({0: Span(0, 1), 1: Span(0, 1)})
    return compute(ids.shape, INT64, position, ids, first, Position(loop(1)))


def _cache(past: Tensor | None, new: Tensor, places: Tensor, total: Size) -> Tensor:
    """A past that is longer than its contents is a buffer with room for the new rows."""
    batch, heads, rows, size = new.shape
    if not past:
        require(equals(total, rows), f"it has no past, but a total of {total} for {rows} rows")
        return new
    held = past.dims(4)[2]
    message = f"its past of {list(past.shape)} doesn't fit new rows of {list(new.shape)}"
    require(past.dtype == new.dtype, f"its past is {past.dtype}, but its new rows are {new.dtype}")
    past = past.conformed((batch, heads, held, size), message)
    if assume(equals(total, held + rows)):
        added = rows
    else:
        added = 0 if decide(total <= held) else total - held
    grown = structure.concat([past, full((batch, heads, added, size), 0, new.dtype)], 2)

    def number(place: Element, b: Element, h: Element, _: Element, at: Element) -> Element:
        return ((b * heads + h) * (held + added) + place) * size + at

    b, _, row, _ = identity(4)
    numbers = compute(new.shape, INT64, number, Read(places, (b, row)), *positions(4))
    return structure.scatter(grown, numbers, new, None, range(4))


def _bias(
    call: Call,
    places: Tensor,
    last: Tensor,
    mask: Tensor | None,
    shape: tuple[Size, ...],
    x: Tensor,
) -> Tensor:
    (batch, _, rows, total), window = shape, call["local_window_size"]
    dtype = compute_dtype(x.dtype)

    def hide(place: Element, last: Element, column: Element) -> Element:
        newest = last.to(INT64).minimum(place) if call["causal"] else last.to(INT64)
        visible = column <= newest
        if window >= 0:
            visible = visible & (column > place - window)
        return where(visible, 0, column.to(dtype).like(-math.inf))

    b, _, row, column = identity(4)
    operands = Read(places, (b, row)), Read(last, (b,)), Position(column)
    bias = compute((batch, 1, rows, total), dtype, hide, *operands)
    if not mask:
        return bias
    mask.dims(4)
    mask = stored_as(mask.slice({3: Span(0, total)}).fitted(shape), dtype)
    return elementwise(Element.__add__, bias, mask)
