"""Turns product, scale, mask, softmax and product into one `berth.attention`.

The match follows single elements through payloads and views, so it doesn't matter how the exporter
spelled them. It takes constant scales on the queries, the keys or the scores; any masks that are
added, or selected with a negative constant; casts between float types, whose rounding it
skips; and a softmax whose NaNs are replaced by zeros. Masks are merged into one bias of their own
size, which layers share. Heads that share keys and values read them through broadcast views.

It declines if anything else reads the scores or the probabilities, if an operand is f64, or if a
head is open or above 256. Where masks are both added and selected, it also declines unless the
constant is so low that no score could be told from it.
"""

from dataclasses import dataclass
from math import inf

from mlir import ir
from mlir.dialects import arith, linalg

from berth._ir import buffers, ops
from berth._ir.contraction import Contraction, as_contraction
from berth._ir.generic import Linear, build_parallel, loop, point, without_unit_dimensions
from berth._ir.kernel import payload, yielded
from berth._ir.locations import fused_location
from berth._ir.pipelines import run_upstream
from berth._ir.types import f32, shape_of, tensor_type
from berth._ir.views import View, view_chain
from berth._sizes import Shape, Size

from .._registry import register_pass
from ._accesses import as_views, compose, loops_of
from ._blocks import erase_unused, program_blocks
from ._chains import count_copies, merged_sizes, viewed
from ._dataflow import Kind, kind_of
from ._generics import Generic, before_widening, unrounded
from ._scores import Add, Scores, build_bias, read_scores, split_scale
from ._terms import TensorElement, Term, term_at, tested_byte

MAX_HEAD = 256
MAX_OPS = 48  # between the two products
_SOFTMAX_KINDS = (Kind.ELEMENTWISE, Kind.REDUCTION)


@dataclass(frozen=True)
class _Operand:
    source: ir.Value
    views: list[View]

    @property
    def element(self) -> ir.Type:
        return self.source.type.element_type

    def before_widening(self) -> "_Operand":
        source, views = view_chain(self.source)
        narrow = before_widening(source)
        return self if narrow is None else _Operand(narrow, views + self.views)

    def build(self, element: ir.Type) -> ir.Value:
        source, shape = self.source, shape_of(self.source)
        if element != self.element:
            inputs = [(source, point(shape))]
            (source,) = build_parallel(shape, inputs, [element], lambda x: x.cast(element))
        return viewed(source, self.views)


@register_pass("recognize-attention")
def recognize_attention(module: ir.Operation) -> None:
    for block in reversed(program_blocks(module)):
        erase_unused(block)
        for op in [op for op in block if kind_of(op) is Kind.CONTRACTION]:
            _recognize(op)
        erase_unused(block)
    run_upstream(module, "cse")


def _recognize(op: linalg.GenericOp) -> None:
    second = as_contraction(op)
    if not second or not (probabilities := _probabilities(second)):
        return
    shape = shape_of(probabilities)
    term, is_safe = _without_nan_guard(term_at(TensorElement(probabilities, point(shape))))
    logits = _softmax_input(term, shape)
    for scores in read_scores(logits, shape) if logits else ():
        between = _ops_between(scores.product.value, op)
        if between and _replace(second, scores, shape, is_safe, between):
            return


def _probabilities(second: Contraction) -> ir.Value | None:
    """The first factor of a batched matrix product, in the batch's shape before any reshape."""
    shape = shape_of(second.op.result)
    if len(shape) < 2 or len(second.extents) != len(shape) + 1 or second.extents[-1] == 1:
        return None
    *batch, rows, _ = shape
    factor, matrix = second.lhs.tensor, (rows, second.extents[-1])
    expected = (*point((*batch, rows)), loop(len(shape)))
    if shape_of(factor) != (*batch, *matrix):
        return None
    if without_unit_dimensions(second.lhs.access, shape_of(factor)) != expected:
        return None
    source, views = view_chain(factor)
    is_rebatched = all(view.kind == "reshape" for view in views) and shape_of(source)[-2:] == matrix
    return source if is_rebatched else factor


def _without_nan_guard(term: Term) -> tuple[Term, bool]:
    match term.operands("arith.select"):
        case [condition, zero, probability] if zero.number == 0:
            test = tested_byte(condition) or condition
            is_nan = (arith.CmpFPredicate.UNE, arith.CmpFPredicate.UNO)
            compares_itself = test.operands("arith.cmpf") == [probability] * 2
            if compares_itself and test.value.owner.predicate.value in is_nan:
                return probability, True
    return term, False


def _softmax_input(term: Term, shape: Shape) -> Term | None:
    """`x`, if the term is `exp(x - max(x)) / sum(exp(x - max(x)))` along the last dimension."""
    key = len(shape) - 1
    match term.operands("arith.divf"):
        case [power, total] if exponent := power.operands("math.exp"):
            shifted = exponent[0].operands("arith.subf")
        case _:
            return None
    if not shifted or key in loops_of(total.position + shifted[1].position):
        return None
    logit, peak = shifted
    is_sum = total.reduced("arith.addf", 0, loop(key), shape[key]) == power
    is_peak = peak.reduced("arith.maximumf", -inf, loop(key), shape[key]) == logit
    return logit if is_sum and is_peak else None


def _ops_between(scores: ir.Value, second: linalg.GenericOp) -> list[ir.OpView] | None:
    """The ops from the first product to the second, if nothing else needs any of them."""
    values = [scores]
    for value in values:
        for user in (buffers.user(use) for use in value.uses):
            if user == second:
                continue
            is_inner = isinstance(user, ops.ViewOp) or kind_of(user) in _SOFTMAX_KINDS
            if not is_inner or len(values) > MAX_OPS:
                return None
            values += [result for result in user.results if result not in values]
    return [*(value.owner for value in values), second]


def _replace(
    second: Contraction, scores: Scores, shape: Shape, is_safe: bool, between: list[ir.OpView]
) -> bool:
    factors, value = _query_and_key(scores.product, scores.shape), _values(second, shape)
    if not factors or not value:
        return False
    query, key, scale = factors
    matrices, element = _in_one_type([query, key, value])
    if any(each.element.width > 32 for each in matrices) or not scores.fits_one_bias(element):
        return False
    if not 1e-30 < scale * scores.scale < 1e30:
        return False
    result = _narrowed_result(second.op.result)
    with ir.InsertionPoint(second.op), fused_location(between):
        operands = [each.build(element) for each in matrices]
        operands = [viewed(v, [View("broadcast", shape[:-2] + shape_of(v)[-2:])]) for v in operands]
        operands += _bias(scores, shape)
        batch = _shared_heads(operands[2]) or shape[:-2]
        operands = [viewed(v, [View("reshape", batch + shape_of(v)[-2:])]) for v in operands]
        own = batch + shape_of(result)[-2:]
        attention = ops.AttentionOp(
            tensor_type(own, result.type.element_type),
            *operands[:3],
            scale * scores.scale,
            bias=operands[3] if scores.bias else None,
            zero_masked_rows=is_safe,
            fill_level=scores.fill_level,
        )
        result.replace_all_uses_with(viewed(attention.result, [View("reshape", shape_of(result))]))
    return True


def _in_one_type(operands: list[_Operand]) -> tuple[list[_Operand], ir.Type]:
    """If their types differ, undoing casts may settle that. Otherwise all become f32."""
    for choice in (operands, [each.before_widening() for each in operands]):
        if len({each.element for each in choice}) == 1:
            return choice, choice[0].element
    return operands, f32()


def _query_and_key(product: Term, shape: Shape) -> tuple[_Operand, _Operand, float] | None:
    first = as_contraction(product.value.owner)
    if not first or len(first.extents) != len(product.position) + 1:
        return None
    *batch, rows, keys = shape
    depth, loops = first.extents[-1], (*product.position, loop(len(shape)))
    lhs, rhs = (TensorElement(f.tensor, compose(f.access, loops)) for f in (first.lhs, first.rhs))
    query = _matrices(lhs, (*batch, rows, depth), (len(batch), len(shape)))
    key = _matrices(rhs, (*batch, keys, depth), (len(batch) + 1, len(shape)))
    if not query or not key or not _is_head(depth):
        return None
    (query, query_scale), (key, key_scale) = _unscaled(query), _unscaled(key)
    return query, key, query_scale * key_scale


def _is_head(size: Size) -> bool:
    return isinstance(size, int) and size <= MAX_HEAD


def _unscaled(operand: _Operand) -> tuple[_Operand, float]:
    """The operand before a constant scaled it, and that constant."""
    source, later = view_chain(operand.source)
    shape = shape_of(source)
    match split_scale(term_at(TensorElement(source, point(shape)))):
        case (Term(stored=TensorElement(tensor, position)), scale):
            earlier = as_views(position, shape)
            if earlier and tensor.type.element_type == source.type.element_type:
                return _Operand(tensor, earlier + later + operand.views), scale
    return operand, 1.0


def _values(second: Contraction, shape: Shape) -> _Operand | None:
    *batch, _, width, keys = second.extents
    element = TensorElement(second.rhs.tensor, compose(second.rhs.access, point(second.extents)))
    found = _matrices(element, (*batch, keys, width), (len(batch) + 2, len(batch) + 1))
    if not found or not _is_head(width):
        return None
    return _Operand(found.source, [*found.views, View("reshape", (*shape[:-2], keys, width))])


def _matrices(element: TensorElement, shape: Shape, matrix: tuple[int, int]) -> _Operand | None:
    """The element's tensor as a batch of matrices whose rows and columns these two loops count."""
    batch = len(shape) - 2
    order = [*range(batch), *matrix]
    if not loops_of(element.position) <= set(order):
        return None
    renamed = [loop(order.index(n)) if n in order else Linear() for n in range(batch + 3)]
    views = as_views(compose(element.position, renamed), shape)
    return _Operand(element.tensor, views) if views else None


def _bias(scores: Scores, shape: Shape) -> list[ir.Value]:
    match scores.bias:
        case ():
            return []
        case [Add(mask)] if views := as_views(mask.position, shape):
            return [viewed(mask.tensor, views)]
    return [viewed(build_bias(scores.bias, shape), [View("broadcast", shape)])]


def _shared_heads(value: ir.Value) -> Shape | None:
    """The batch with its heads in groups, if repeating the values for each would take a copy."""
    source, views = view_chain(value)
    sizes = merged_sizes(shape_of(source), views) if count_copies(shape_of(source), views) else None
    return tuple(size for group in sizes[:-2] for size in group or (1,)) if sizes else None


def _narrowed_result(total: ir.Value) -> ir.Value:
    """The total's one user if that only narrows it, and otherwise the total."""
    user, *others = (buffers.user(use) for use in total.uses)
    if others or kind_of(user) is not Kind.ELEMENTWISE or len(user.results) > 1:
        return total
    generic, (element,) = Generic.of(user), yielded(payload(user))
    for each in generic.inputs:
        if unrounded(element) == each.argument and generic.reads_in_step(total, each.access):
            return user.result if each.tensor == total else total
    return total
