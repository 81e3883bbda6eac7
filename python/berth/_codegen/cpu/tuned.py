"""Chooses among the tuned emitters."""

from dataclasses import replace

from mlir import ir

from ..._ir import ops
from ..._ir.chain import find_chain
from ..._ir.contraction import Contraction, find_contraction, integer_bits, is_depthwise
from ..._ir.quantized import find_quantized_product
from ..._ir.types import compute_type, itemsize, shape_of
from ..._sizes import indicator, known
from ..backend import Emitter, Site
from ..precision import may_round_to_bf16
from .amx import Factors
from .amx_attention import MatrixAttentionEmitter
from .amx_few_rows import with_few_rows
from .amx_product import MatrixEmitter
from .bfloat_attention import BfloatAttentionEmitter
from .chain import ChainEmitter
from .choice import either
from .code_product import CodeProductEmitter
from .depthwise import DepthwiseEmitter
from .depthwise_pixels import DepthwisePixelsEmitter
from .machine import AMX_BF16, BF16, Machine
from .narrow import BfloatEmitter
from .panel_attention import PanelAttentionEmitter
from .product import ProductEmitter
from .quantized import ByteEmitter, WordEmitter
from .query_attention import QueryAttentionEmitter
from .split_attention import SplitAttentionEmitter
from .winograd import WinogradEmitter

_MIN_ROWS = 3  # fewer rows or queries don't repay the staging of the other operands


def tuned_emitter(site: Site, machine: Machine) -> Emitter | None:
    """None leaves the site to the generic emitter."""
    if isinstance(site.kernel.root, ops.AttentionOp):
        return _attention_emitter(site, machine)
    if found := find_quantized_product(site.kernel):
        codes = CodeProductEmitter(site, machine, found)
        return codes if codes.applies() else None
    if chain := find_chain(site.kernel):
        both = ChainEmitter(site, machine, chain)
        return both if both.applies() else None
    contraction = find_contraction(site.kernel)
    if not contraction or not _sums_in_compute_type(contraction):
        return None
    machine = replace(machine, float_bytes=itemsize(contraction.op.result.type.element_type))
    contraction = _weights_on_the_right(site, contraction)
    if is_depthwise(contraction):
        kinds = (
            kind(site, machine, contraction) for kind in (DepthwisePixelsEmitter, DepthwiseEmitter)
        )
        return next((each for each in kinds if each.applies()), None)
    if not contraction.n or not contraction.k:
        return None
    direct = ProductEmitter(site, machine, contraction)
    if direct.wastes_lanes():
        return None
    # Any further rounding would spoil sums of integers, and the point of f64.
    if integer_bits(contraction, contraction.rhs):
        narrow = _integer_emitter(site, machine, contraction)
    else:
        narrow = _float_emitter(site, machine, contraction) if machine.float_bytes == 4 else None
    is_low = known(contraction.size(contraction.m) < _MIN_ROWS)
    return narrow or (None if is_low and not direct.can_pack else direct)


def _integer_emitter(site: Site, machine: Machine, contraction: Contraction) -> Emitter | None:
    of_bytes = ByteEmitter(site, machine, contraction)
    of_words = WordEmitter(site, machine, contraction)
    matrices = MatrixEmitter(site, machine, contraction, Factors(1))
    if of_bytes.has_bytes and matrices.speed() > (4 if of_bytes.applies() else 1):
        return matrices
    return next((each for each in (of_bytes, of_words) if each.applies()), None)


def _float_emitter(site: Site, machine: Machine, contraction: Contraction) -> Emitter | None:
    """One that beats direct tiles of f32."""
    tensors = contraction.lhs.tensor, contraction.rhs.tensor
    if contraction.lhs.is_byte:
        return None
    may_round = _may_use_bfloats(site, machine, *tensors)
    factors = (
        Factors(2) if may_round else Factors.of_floats(*(t.type.element_type for t in tensors))
    )
    matrices, bfloat = (
        MatrixEmitter(site, machine, contraction, factors),
        BfloatEmitter(site, machine, contraction),
    )
    winograd = WinogradEmitter(site, machine, contraction)
    # The CPUs with AMX multiply vectors of bf16 no faster than those of f32.
    dot_speed = 1.1 if AMX_BF16 in machine.extensions else 2
    speeds = {
        None: 1,
        bfloat: dot_speed if may_round and bfloat.has_groups_of(2) else 0,
        matrices: matrices.speed(),
        winograd: winograd.speed(),
    }
    best = max(speeds, key=speeds.__getitem__)
    return with_few_rows(matrices) if best is matrices else best


def _attention_emitter(site: Site, machine: Machine) -> Emitter:
    op = site.kernel.root
    has_bfloats = _may_use_bfloats(site, machine, op.query, op.key, op.value)
    has_pairs = shape_of(op.key)[-1] % 2 == 0
    many = BfloatAttentionEmitter if has_bfloats and has_pairs else PanelAttentionEmitter
    if many is BfloatAttentionEmitter and MatrixAttentionEmitter(site, machine).applies():
        many = MatrixAttentionEmitter
    has_many = indicator(site.kernel.shape[-2] >= _MIN_ROWS)
    split = SplitAttentionEmitter(site, machine)
    few = split if split.applies() else QueryAttentionEmitter(site, machine)
    return either(has_many, many(site, machine), few)


def _may_use_bfloats(site: Site, machine: Machine, *factors: ir.Value) -> bool:
    are_bfloats = all(isinstance(factor.type.element_type, ir.BF16Type) for factor in factors)
    return BF16 in machine.extensions and (are_bfloats or may_round_to_bf16(site))


def _sums_in_compute_type(contraction: Contraction) -> bool:
    total = contraction.op.result.type.element_type
    floats = (factor for factor in (contraction.lhs, contraction.rhs) if not factor.is_byte)
    return all(compute_type(factor.tensor.type.element_type) == total for factor in floats)


def _weights_on_the_right(site: Site, contraction: Contraction) -> Contraction:
    """Only the right-hand side is packed. A window's input stays on the left all the same."""
    lhs, rhs = contraction.lhs, contraction.rhs
    is_weight = [site.arguments[factor.argument].is_weight for factor in (lhs, rhs)]
    if is_weight != [True, False] or lhs.is_byte or any(len(at.terms) > 1 for at in lhs.access):
        return contraction
    return replace(contraction, lhs=rhs, rhs=lhs, m=contraction.n, n=contraction.m)
