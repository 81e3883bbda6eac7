"""Which outputs become the next run's inputs, and how each pair starts and grows."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..._errors import InputError
from ..._plan import DeclaredTensor, TensorSpec, Variant
from ..._sizes import Dims, Size, evaluate, names_in
from ..names import unknown_name

_PAST = re.compile(r"past(?:_key_values)?(?=[._]|$)")
BATCH = -1


@dataclass(frozen=True)
class Pair:
    input: str
    output: str
    dtype: str
    start: tuple[int, ...]  # the shape in a new state, with BATCH for that size
    axis: int | None  # on which it grows, up to the state's capacity


def usual_pairs(
    inputs: Iterable[DeclaredTensor], outputs: Iterable[DeclaredTensor]
) -> dict[str, str]:
    """As exporters name a cache: `past_key_values.0.key` or `past_0` comes back as `present...`."""
    names = {tensor.name for tensor in outputs}
    pairs: dict[str, str] = {}
    for tensor in inputs:
        for spelling in (
            _PAST.sub("present", tensor.name, 1),
            tensor.name.replace("past", "present"),
        ):
            if spelling != tensor.name and spelling in names:
                pairs.setdefault(tensor.name, spelling)
    return pairs


def find_pairs(
    inputs: Sequence[DeclaredTensor],
    outputs: Sequence[DeclaredTensor],
    variants: Sequence[Variant],
    names: Mapping[str, str],
) -> list[Pair]:
    """The variants, if there are any yet, know more than the model declares."""
    if not isinstance(names, Mapping) or not all(isinstance(n, str) for n in names.values()):
        raise InputError(f"pairs must map names of inputs to names of outputs, not {names!r:.80}")
    if len(set(names.values())) < len(names):
        raise InputError("pairs names an output twice")
    return [
        _pair(_find("input", inputs, past), _find("output", outputs, present), variants)
        for past, present in names.items()
    ]


def _find(kind: str, tensors: Sequence[DeclaredTensor], name: str) -> DeclaredTensor:
    for tensor in tensors:
        if tensor.name == name:
            return tensor
    raise unknown_name(kind, name, (tensor.name for tensor in tensors))


def _pair(past: DeclaredTensor, present: DeclaredTensor, variants: Sequence[Variant]) -> Pair:
    if past.is_container or present.is_container:
        raise InputError(f"a state holds only tensors, so it can't pair {past.name!r}")
    if past.dtype != present.dtype:
        raise InputError(
            f"input {past.name!r} is {past.dtype}, so it can't take output {present.name!r}, "
            f"which is {present.dtype}"
        )
    if past.shape is None:
        raise InputError(f"input {past.name!r} has no declared shape, so a state can't start it")
    variant = next((v for v in variants if _shape(v.inputs, past.name) is not None), None)
    axis = _growing_axis(past, present, variant)
    others = [n for n, size in enumerate(past.shape) if n != axis and not isinstance(size, int)]
    batch = next((n for n in others if _is_batch(past.shape[n])), others[0] if others else None)

    def start(number: int, declared: int | str | None) -> int:
        if isinstance(declared, int):
            return declared
        if number == batch:
            return BATCH
        if number == axis or variant is None:
            return 0
        size = (_shape(variant.inputs, past.name) or ())[number]
        # Such as a head's width, which some exporters leave open. An encoder's length is not.
        is_forced = axis is not None or _is_forced(size, variant)
        return evaluate(size, Dims(variant.dims).values()) if is_forced else 0

    shape = tuple(start(*each) for each in enumerate(past.shape))
    return Pair(past.name, present.name, past.dtype, shape, axis)


def _growing_axis(
    past: DeclaredTensor, present: DeclaredTensor, variant: Variant | None
) -> int | None:
    """The last open axis on which the output is not the input's size."""
    assert past.shape is not None
    axes = [
        n for n, size in enumerate(past.shape) if not (isinstance(size, int) or _is_batch(size))
    ]
    if variant:
        for growth in variant.growths:
            if variant.inputs[growth.input].name == past.name:
                return growth.axis
        before, after = _shape(variant.inputs, past.name), _shape(variant.outputs, present.name)
        if before is not None and after is not None and len(before) == len(after):
            for axis in reversed(axes):
                # The output may take its size from another input, whose own is equal by a guard.
                is_related = set(names_in(before[axis])) & set(names_in(after[axis]))
                if before[axis] != after[axis] and (is_related or _is_renamed(past, present, axis)):
                    return axis
            return None
    return next((n for n in reversed(axes) if _is_renamed(past, present, n)), None)


def _is_renamed(past: DeclaredTensor, present: DeclaredTensor, axis: int) -> bool:
    if past.shape is None or present.shape is None or len(past.shape) != len(present.shape):
        return False
    before, after = past.shape[axis], present.shape[axis]
    return isinstance(before, str) and isinstance(after, str) and before != after


def _is_batch(name: int | str | None) -> bool:
    return "batch" in str(name).lower()


def _is_forced(size: Size, variant: Variant) -> bool:
    """Whether it must have one size, or at least some, as a windowed cache must."""
    names = set(names_in(size))
    own = (guard for guard in variant.guards if set(names_in(guard.size)) == names)
    return not names or any(g.is_equality or not g.holds(dict.fromkeys(names, 1)) for g in own)


def _shape(specs: Iterable[TensorSpec], name: str) -> tuple[Size, ...] | None:
    return next((spec.shape for spec in specs if spec.name == name), None)
