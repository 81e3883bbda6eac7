"""Sequences and optional values. A variant knows how many tensors each of them holds."""

from collections.abc import Sequence

from .. import limits, structure
from ..dtypes import BOOL, FLOAT32, INT64, from_onnx
from ..registry import Call, imports
from ..sizing import active_solver, require
from ..tensor import Absent, Tensor, TensorList, constant, normalize_axes
from .shapes import split_into


def _sequence(model: Tensor, items: Sequence[Tensor]) -> TensorList:
    require(all(item.dtype == model.dtype for item in items), "its tensors differ in type")
    return TensorList(model.dtype, (), items=tuple(items))


def _position(position: Tensor | None, sequence: TensorList, last: int) -> int:
    length, at = len(sequence.items), position.number() if position else last
    require(-length <= at <= last and last >= 0, f"a sequence of {length} has no position {at}")
    return at + length if at < 0 else at


@imports("SequenceEmpty")
def sequence_empty(call: Call) -> Tensor:
    return TensorList(from_onnx(call["dtype"]) if call["dtype"] else FLOAT32, ())


@imports("SequenceConstruct")
def sequence_construct(call: Call, *items: Tensor) -> Tensor:
    return _sequence(items[0], items)


@imports("SequenceLength")
def sequence_length(call: Call, sequence: TensorList) -> Tensor:
    return constant(len(sequence.items), INT64)


@imports("SequenceAt")
def sequence_at(call: Call, sequence: TensorList, position: Tensor) -> Tensor:
    return sequence.items[_position(position, sequence, len(sequence.items) - 1)]


@imports("SequenceInsert")
def sequence_insert(
    call: Call, sequence: TensorList, item: Tensor, position: Tensor | None = None
) -> Tensor:
    at = _position(position, sequence, len(sequence.items))
    return _sequence(sequence, (*sequence.items[:at], item, *sequence.items[at:]))


@imports("SequenceErase")
def sequence_erase(call: Call, sequence: TensorList, position: Tensor | None = None) -> Tensor:
    at = _position(position, sequence, len(sequence.items) - 1)
    return _sequence(sequence, sequence.items[:at] + sequence.items[at + 1 :])


@imports("SplitToSequence")
def split_to_sequence(call: Call, x: Tensor, split: Tensor | None = None) -> Tensor:
    axis = x.axis(call["axis"])
    if split and split.rank:
        return _sequence(x, split_into(x, axis, split.sizes()))
    size, step = int(x.shape[axis]), split.number() if split else 1
    require(step > 0, "its split is not positive")
    limits.check_unrolling(size // step)
    if not split and not call["keepdims"]:
        return _sequence(x, [x.select(axis, position) for position in range(size)])
    return _sequence(x, split_into(x, axis, [min(step, size - at) for at in range(0, size, step)]))


@imports("ConcatFromSequence")
def concat_from_sequence(call: Call, sequence: TensorList) -> Tensor:
    require(sequence.items, "its sequence is empty")
    (axis,) = normalize_axes([call["axis"]], sequence.items[0].rank + bool(call["new_axis"]))
    return (structure.stack if call["new_axis"] else structure.concat)(sequence.items, axis)


@imports("SequenceMap")
def sequence_map(call: Call, sequence: TensorList, *others: Tensor) -> list[Tensor]:
    body, length, rows = call["body"], len(sequence.items), []
    require(len(body.outputs) == len(call.outputs), "its body has another number of outputs")
    lengths = {len(other.items) for other in others if isinstance(other, TensorList)}
    require(lengths <= {length}, "its sequences differ in length")
    for at in range(length):
        operands = [x.items[at] if isinstance(x, TensorList) else x for x in (sequence, *others)]
        with active_solver().late.within(at):
            rows.append(call.run(body, operands))
    if not rows:
        return [TensorList(from_onnx(number), ()) for number in body.output_types]
    return [_sequence(column[0], column) for column in zip(*rows, strict=True)]


@imports("Optional")
def optional(call: Call, value: Tensor | None = None) -> Tensor:
    if value:
        return value
    require(call["type"] is not None, "it needs an input or a type")
    is_sequence = call["type"].HasField("sequence_type")
    held = call["type"].sequence_type.elem_type if is_sequence else call["type"]
    return Absent(from_onnx(held.tensor_type.elem_type), (), is_sequence=is_sequence)


@imports("OptionalHasElement")
def optional_has_element(call: Call, value: Tensor | None = None) -> Tensor:
    return constant(value is not None and not isinstance(value, Absent), BOOL)


@imports("OptionalGetElement")
def optional_get_element(call: Call, value: Tensor) -> Tensor:
    require(not isinstance(value, Absent), "its input holds nothing")
    return value
