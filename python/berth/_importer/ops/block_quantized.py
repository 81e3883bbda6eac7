"""ONNX Runtime's product and gather of weights that are quantised in blocks."""

from typing import Any

import numpy as np

from ..._ir.generic import identity
from ..._sizes import ceil_div, equals
from ..dtypes import FLOAT32, UINT8, bits, finite_bounds, is_float
from ..element import Element
from ..exact_halves import halved
from ..faults import Unsupported
from ..operands import Lookup, Position, Read, Table
from ..primitives import compute, elementwise, stored_as
from ..quantized_weights import QuantizedMatrix, code_in, pack_codes, unpack_codes
from ..registry import Call
from ..sizing import require
from ..tensor import Span, Tensor, constant, full, replaced
from ..vendor import imports_vendor_op
from .gather import check_if_constant, safe_index, take
from .products import matmul

_INT8_ACCURACY = 4  # the level at which activations may be rounded to bytes


def _bits_and_block(call: Call) -> tuple[int, int]:
    width, block = call["bits"], call["block_size"]
    require(width in (2, 4, 8), f"its bits are {width}, not 2, 4 or 8")
    is_power = block >= 16 and not block & (block - 1)
    require(is_power, f"its block_size is {block}, not a power of two from 16 on")
    return width, block


def _shaped(x: Tensor, name: str, *shape: int) -> Tensor:
    message = f"its {name} have the shape {list(x.shape)}, but it needs {list(shape)}"
    require(equals(x.size, int(np.prod(shape))), message)
    return x.reshape(shape)


@imports_vendor_op(
    "com.microsoft.MatMulNBits",
    "A:T B:uint8 scales:T zero_points:A? g_idx:int32? bias:T?",
    K=int,
    N=int,
    bits=4,
    block_size=int,
    accuracy_level=0,
    weight_prepacked=0,
)
def matmul_nbits(
    call: Call,
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    if call["weight_prepacked"]:
        raise Unsupported("weights that are packed for another runtime's kernels")
    (width, block), columns, depth = _bits_and_block(call), call["N"], call["K"]
    require(columns > 0 and depth > 0, f"its N and K are {columns} and {depth}")
    blocks = ceil_div(depth, block)
    if not zeros:
        zeros = full((columns, blocks), 1 << width - 1, UINT8)
    elif zeros.dtype == UINT8:
        packed = _shaped(zeros, "zero points", columns, ceil_div(blocks * width, 8))
        zeros = unpack_codes(packed, width).slice({1: Span(0, blocks)})
    else:
        require(is_float(zeros.dtype), f"its zero points can't be {zeros.dtype}")
        zeros = _shaped(zeros, "zero points", columns, blocks)
    codes = _shaped(codes, "weights", columns, blocks, block * width // 8)
    matrix = QuantizedMatrix(codes, _shaped(scales, "scales", columns, blocks), zeros, width, depth)
    if groups:
        product = matmul(stored_as(x, FLOAT32), _regrouped(matrix, groups))
    else:
        product = matrix.multiplied(x, may_quantize=call["accuracy_level"] >= _INT8_ACCURACY)
    if not bias:
        return stored_as(product, x.dtype)
    return compute(
        product.shape,
        x.dtype,
        lambda p, b: p + b.to(FLOAT32),
        product,
        _shaped(bias, "biases", columns),
    )


def _regrouped(matrix: QuantizedMatrix, groups: Tensor) -> Tensor:
    """The plain matrix, where a table gives each row's block."""
    require(groups.size >= matrix.depth, f"its g_idx has fewer than {matrix.depth} elements")
    rows = Span(0, matrix.depth)
    groups = groups.reshape([groups.size]).slice({0: rows})
    codes = unpack_codes(matrix.codes, matrix.bits)
    codes = codes.reshape((codes.shape[0], codes.shape[1] * codes.shape[2])).slice({1: rows})
    scales, zeros = (take(values, 1, groups) for values in (matrix.scales, matrix.zeros))
    return elementwise(_dequantized, codes, scales, zeros, dtype=FLOAT32).transpose(1, 0)


def _dequantized(code: Element, scale: Element, zero: Element) -> Element:
    return (code.to(FLOAT32) - zero.to(FLOAT32)) * scale.to(FLOAT32)


@imports_vendor_op(
    "com.microsoft.GatherBlockQuantized",
    "data:A indices:I scales:T zero_points:A?",
    bits=4,
    block_size=128,
    gather_axis=0,
    quantize_axis=1,
)
def gather_block_quantized(
    call: Call, data: Tensor, indices: Tensor, scales: Tensor, zeros: Tensor | None = None
) -> Tensor:
    require(data.dtype == UINT8 or bits(data.dtype) == 4, f"its data can't be {data.dtype}")
    (width, block), rank = _bits_and_block(call), data.rank
    axis, along, last = data.axis(call["gather_axis"]), data.axis(call["quantize_axis"]), rank - 1
    is_packed = data.dtype == UINT8
    parts = 8 // width if is_packed else 1
    shape = replaced(data.shape, last, data.shape[last] * parts)
    each = replaced(shape, along, ceil_div(shape[along], block))
    scales = scales.conformed(
        each, f"its scales have the shape {list(scales.shape)}, not {list(each)}"
    )
    if zeros and is_packed:
        zeros = unpack_codes(zeros, width).slice({last: Span(0, each[last])})
    zeros = zeros or full(each, 1 << width - 1 if is_packed else 0, data.dtype)
    zeros = zeros.conformed(each, f"its zero points don't fit scales of the shape {list(each)}")
    if not is_packed and data.array is not None and data.array.shape[last] % 2 == 0:
        data, zeros, width, parts = *_as_nibbles(data.array, zeros), 4, 2
    check_if_constant(indices, shape[axis])
    result = replaced(shape, axis, *indices.shape)
    loops, shared = identity(len(result)), zeros.uniform

    def element(codes: Table, index: Element, *rest: Any) -> Element:
        others, (scales, *zeros) = rest[:last], rest[last:]
        at = (*others[:axis], safe_index(index, indices, shape[axis]), *others[axis:])
        code = codes(*at[:last], at[last] / parts)
        code = code_in(code, at[last] % parts, width) if parts > 1 else code
        own = replaced(at, along, at[along] / block)
        zero = zeros[0](*own) if shared is None else code.like(shared)
        return _dequantized(code, scales(*own), zero)

    chosen = Read(indices, loops[axis : axis + indices.rank])
    others = map(Position, loops[:axis] + loops[axis + indices.rank :])
    tables = [Lookup(halved(scales)), *([Lookup(zeros)] if shared is None else [])]
    return compute(result, scales.dtype, element, Lookup(data), chosen, *others, *tables)


def _as_nibbles(values: np.ndarray, zeros: Tensor) -> tuple[Tensor, Tensor]:
    """NumPy spends a byte on each element. Signed ones are raised, and their zero points too."""
    low = finite_bounds(values.dtype)[0]
    codes = pack_codes((values.astype(np.int8) - low).astype(UINT8), 4)
    return constant(codes), elementwise(lambda zero: zero - low, zeros, dtype=UINT8)
