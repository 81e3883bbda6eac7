"""ONNX Runtime's normalisations of embeddings and of groups of channels."""

from collections.abc import Callable
from dataclasses import replace
from itertools import starmap

from ..dtypes import INT32, compute_dtype
from ..primitives import SUM, compute, elementwise, reduce, stored_as
from ..registry import Call
from ..sizing import require
from ..tensor import Span, Tensor, full
from ..vendor import channels_first, imports_vendor_op, standard
from .activations import sigmoid
from .gather import take


@imports_vendor_op(
    "com.microsoft.EmbedLayerNormalization",
    "ids:int32 segment_ids:int32? words:T places:T segments:T? scale:T bias:T mask:int32? "
    "position_ids:int32?",
    3,
    epsilon=1e-12,
    mask_index_type=1,
)
def embed_layer_normalization(call: Call, ids: Tensor, *operands: Tensor) -> list[Tensor]:
    return _embedded(call, ids, *operands)


@imports_vendor_op(
    "com.microsoft.QEmbedLayerNormalization",
    "ids:int32 segment_ids:int32? words:Q places:Q segments:Q? scale:Q bias:Q mask:int32? "
    "words_scale:T places_scale:T segments_scale:T? scale_scale:T bias_scale:T "
    "words_zero:Q places_zero:Q segments_zero:Q? scale_zero:Q bias_zero:Q",
    2,
    epsilon=1e-12,
)
def quantized_embed_layer_normalization(call: Call, ids: Tensor, *operands: Tensor) -> list[Tensor]:
    segment_ids, mask = operands[0], operands[6]
    scales, zeros = operands[7:12], operands[12:]
    require(not operands[3] or (scales[2] and zeros[2]), "its segments lack a scale or zero point")

    def real(number: int, codes: Tensor) -> Tensor:
        scale, zero = scales[number].scalar(), zeros[number].scalar()
        return standard(call, "DequantizeLinear", codes, scale, zero)

    words, places, segments, scale, bias = operands[1:6]
    tensors = words, places, segments, real(3, scale), real(4, bias)
    return _embedded(call, ids, segment_ids, *tensors, mask, real=real)


def _embedded(
    call: Call,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    bias: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    real: Callable[[int, Tensor], Tensor] = lambda table, rows: rows,
) -> list[Tensor]:
    """`real` gives the values of rows that were taken from the first, second or third table."""
    (batch, length), width = ids.dims(2), words.dims(2)[1]
    require(
        bool(segment_ids) == bool(segments), "it needs both segments and their table, or neither"
    )
    if position_ids:
        terms = [take(places, places.axis(0), position_ids)]
    else:
        require(length <= places.dims(2)[0], f"it has only {places.shape[0]} positions")
        terms = [places.slice({0: Span(0, length)})]
    terms += [take(segments, segments.axis(0), segment_ids)] if segments and segment_ids else []
    total = compute(
        (batch, length, width),
        scale.dtype,
        lambda word, *others: sum(others, word),
        *starmap(real, enumerate([take(words, 0, ids), *terms])),
    )
    result = standard(replace(call, outputs=()), "LayerNormalization", total, scale, bias)[0]
    flags = mask.conformed(ids.shape) if mask else full(ids.shape, 0, INT32)
    return [result, reduce(SUM, [1], lambda flag: flag.eq(1), flags, keepdims=False), total]


_GROUPS = {"groups": int, "activation": int, "channels_last": 1, "epsilon": 1e-5}


@imports_vendor_op("com.microsoft.GroupNorm", "x:T scale:T1 bias:T1", **_GROUPS)
def group_norm(call: Call, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    def normalized(x: Tensor) -> Tensor:
        operands = (stored_as(each, compute_dtype(x.dtype)) for each in (x, scale, bias))
        y = standard(call, "GroupNormalization", *operands, num_groups=call["groups"])
        return elementwise(lambda y: y * sigmoid(y) if call["activation"] else y, y, dtype=x.dtype)

    return channels_first(call, x, normalized)


@imports_vendor_op(
    "com.microsoft.SkipGroupNorm", "x:T scale:T1 bias:T1 skip:T skip_bias:T?", 2, **_GROUPS
)
def skip_group_norm(
    call: Call, x: Tensor, scale: Tensor, bias: Tensor, skip: Tensor, extra: Tensor | None = None
) -> list[Tensor]:
    def per_pixel(term: Tensor) -> Tensor:
        """A skip may have only the axes of the batch and the channels, and a bias only the last."""
        if term.rank > 2:
            return term
        *batch, channels = term.dims(max(term.rank, 1))
        last = call["channels_last"]
        return term.reshape((*batch, *((1, 1, channels) if last else (channels, 1, 1))))

    terms = map(per_pixel, filter(None, (skip, extra)))
    total = compute(x.dims(4), x.dtype, lambda x, *others: sum(others, x), x, *terms)
    return [group_norm(call, total, scale, bias), total]
