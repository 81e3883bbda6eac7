"""Fills a session's table of variants."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._errors import InputError
from .._plan import Code, DeclaredTensor, TensorSpec, Variant
from .._runtime.blob import Blob
from .._runtime.bundle import Bundle
from .._runtime.feeds import Shape, Signature, check_shape
from .._runtime.loaded import LoadedVariant, Placement
from .._runtime.names import shapes_text
from .._runtime.variants import Lease, VariantTable

if TYPE_CHECKING:
    from .dimensions import Dims

_MOST_LISTED = 8


class Loader(ABC):
    inputs: tuple[DeclaredTensor, ...]
    outputs: tuple[DeclaredTensor, ...]

    def __init__(self, placement: Placement) -> None:
        self.target, self.device = placement.target, placement.memory.device
        self.variants = VariantTable()
        self._placement: Placement | None = placement
        self._prepared: list[Variant] = []

    @abstractmethod
    def prepare(self, dims: "Dims", *, may_compile_later: bool) -> None:
        """Loads the variants that are known before any run."""

    @abstractmethod
    def load(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Lease:
        """Called for a feed that no loaded variant serves."""

    def close(self) -> None:
        """Keeps only what describes the model, so that memory, threads and files are let go."""
        self.variants.close()
        self._placement = None

    def _open_placement(self) -> Placement:
        if placement := self._placement:
            return placement
        raise InputError("the session is closed")

    def _add(
        self, variant: Variant, code: Code, weights: Mapping[str, Blob], *, evictable: bool
    ) -> Lease:
        shapes = _input_shapes(variant)
        signature = tuple(shapes.get(tensor.name) for tensor in self.inputs)
        loaded = LoadedVariant(variant, code, weights, self._open_placement())
        return self.variants.add(signature, loaded, evictable=evictable)

    def _add_prepared(self, variant: Variant, code: Code, weights: Mapping[str, Blob]) -> None:
        self.variants.release(self._add(variant, code, weights, evictable=False))
        self._prepared.append(variant)

    def _checked_shapes(self, signature: Signature) -> dict[str, Shape]:
        shapes = {}
        for tensor, shape in zip(self.inputs, signature, strict=True):
            if shape is not None:
                check_shape(tensor, shape)
                shapes[tensor.name] = shape
        return shapes

    def _no_variant(self, signature: Signature, advice: str) -> InputError:
        shapes, known = self._checked_shapes(signature), list(map(_input_shapes, self._prepared))
        for name in shapes:
            if known and not any(name in each for each in known):
                return InputError(
                    f"the initializer {name!r} was compiled in as a constant; to feed it, name it "
                    "in berth.compile's shapes (--shape), or use a session that may compile"
                )
        lines = [f"no variant was compiled for the inputs {shapes_text(shapes)}; {advice}"]
        if known:
            lines[0] += ". There are variants for:"
            lines += map(shapes_text, known[:_MOST_LISTED])
        if len(known) > _MOST_LISTED:
            lines.append("...")
        return InputError("\n  ".join(lines))


class ProgramLoader(Loader):
    """Loads all of a program's variants at once."""

    def __init__(self, bundle: Bundle, placement: Placement) -> None:
        super().__init__(placement)
        self._bundle: Bundle | None = bundle
        variants = [variant for variant, _ in bundle.variants]
        self.inputs = narrow(bundle.inputs, [variant.inputs for variant in variants])
        self.outputs = narrow(bundle.outputs, [variant.outputs for variant in variants])

    def prepare(self, dims: "Dims", *, may_compile_later: bool) -> None:
        bundle, self._bundle = self._bundle, None
        assert bundle
        if dims:
            raise InputError("a compiled program's dimensions are set; pass dims to berth.compile")
        for variant, code in bundle.variants:
            self._add_prepared(variant, code, bundle.weights)

    def load(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Lease:
        raise self._no_variant(signature, "compile for these shapes too, or open the ONNX model")


def _input_shapes(variant: Variant) -> dict[str, Shape]:
    return {spec.name: spec.shape for spec in variant.inputs}


def narrow(
    tensors: Sequence[DeclaredTensor], variants: Sequence[Sequence[TensorSpec]]
) -> tuple[DeclaredTensor, ...]:
    """Replaces each open dimension on which all variants agree by its size.

    An initializer that they take as an input no longer has its default.
    """
    shapes: dict[str, list[Shape]] = {}
    for specs in variants:
        for spec in specs:
            shapes.setdefault(spec.name, []).append(spec.shape)
    return tuple(_narrowed(tensor, shapes.get(tensor.name, [])) for tensor in tensors)


def _narrowed(tensor: DeclaredTensor, shapes: list[Shape]) -> DeclaredTensor:
    if len({len(shape) for shape in shapes}) != 1:
        return tensor
    rank = len(shapes[0])
    declared = tensor.shape if tensor.shape and len(tensor.shape) == rank else (None,) * rank
    sizes = zip(declared, *shapes, strict=True)
    shape = tuple(found[0] if len(set(found)) == 1 else name for name, *found in sizes)
    return dataclasses.replace(tensor, shape=shape, has_default=False)
