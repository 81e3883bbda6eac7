"""Fills a session's table of variants."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from .._errors import InputError
from .._plan import Code, DeclaredTensor, Metadata, Variant
from .._runtime.blob import Blob
from .._runtime.bundle import Bundle
from .._runtime.feeds import FixedShape, Signature, check_shape, signature_of
from .._runtime.guards import pinned
from .._runtime.loaded import LoadedVariant, Venue
from .._runtime.names import shapes_text
from .._runtime.narrowing import narrow
from .._runtime.plan import Plan
from .._runtime.run import Run
from .._runtime.variants import Match, VariantTable

if TYPE_CHECKING:
    from .dimensions import DimChoices

_MOST_LISTED = 8


class Loader(ABC):
    inputs: tuple[DeclaredTensor, ...]
    outputs: tuple[DeclaredTensor, ...]
    metadata: Metadata

    def __init__(self, placement: Venue) -> None:
        self.target, self.device = placement.target, placement.memory.device
        self.variants = VariantTable()
        self._placement: Venue | None = placement
        self.prepared: list[Variant] = []

    @abstractmethod
    def prepare(self, dims: "DimChoices", *, may_compile_later: bool) -> None:
        """Loads the variants that are known before any run."""

    @abstractmethod
    def serve(self, signature: Signature, feeds: dict[str, np.ndarray], run: Run) -> Match:
        """Called for a feed that no loaded variant serves."""

    def close(self) -> None:
        """Keeps only what describes the model, so that memory, threads and files are let go."""
        self.variants.close()
        self._placement = None

    def open_placement(self) -> Venue:
        if placement := self._placement:
            return placement
        raise InputError("the session is closed")

    def _add(self, plan: Plan, code: Code, weights: Mapping[str, Blob], *, evictable: bool) -> None:
        shapes = {spec.name: spec.shape for spec in plan.variant.inputs}
        signature = None if plan.variant.dims else signature_of(self.inputs, shapes)
        loaded = LoadedVariant(plan, code, weights, self.open_placement())
        self.variants.add(loaded, signature, evictable=evictable)

    def _add_prepared(self, variant: Variant, code: Code, weights: Mapping[str, Blob]) -> None:
        self._add(Plan(variant), code, weights, evictable=False)
        self.prepared.append(variant)

    def _checked_shapes(self, feeds: Mapping[str, np.ndarray]) -> dict[str, FixedShape]:
        for tensor in self.inputs:
            if tensor.name in feeds:
                check_shape(tensor, feeds[tensor.name].shape)
        return {name: array.shape for name, array in feeds.items()}

    def _serve_as_it_is(self, feeds: dict[str, np.ndarray], run: Run, advice: str) -> Match:
        """With no compiler, all that can help is to read a shape of [1] as a scalar."""
        try:
            shapes = self._checked_shapes(feeds)
        except InputError as error:
            raise InputError(f"{error}{self._pins()}") from None
        feeds |= {
            t.name: feeds[t.name].reshape(())
            for t in self.inputs
            if t.shape == () and t.name in feeds
        }
        signature = signature_of(self.inputs, {name: a.shape for name, a in feeds.items()})
        if match := self.variants.acquire(signature, feeds, run):
            return match
        raise self._no_variant(shapes, self.variants.refusals(feeds), advice)

    def _pins(self) -> str:
        pins = {pin["dim"]: pin["node"] for variant in self.prepared for pin in pinned(variant)}
        return "".join(
            f"; node {node!r} pinned dimension {dim!r}, so give its sizes in dims"
            for dim, node in pins.items()
        )

    def _no_variant(
        self, shapes: dict[str, FixedShape], refusals: list[str], advice: str
    ) -> InputError:
        known = [{spec.name: spec.shape for spec in variant.inputs} for variant in self.prepared]
        for name in (t.name for t in self.inputs if t.has_default and t.name in shapes):
            if known and not any(name in each for each in known):
                return InputError(
                    f"the initializer {name!r} was compiled in as a constant; to feed it, name it "
                    "in berth.compile's shapes (--shape), or use a session that may compile"
                )
        lines = [
            f"no variant was compiled for the inputs {shapes_text(shapes)}{self._pins()}; {advice}"
        ]
        if listed := refusals or [*map(shapes_text, known)]:
            lines[0] += ". In its variants:" if refusals else ". There are variants for:"
            lines += listed[:_MOST_LISTED] + ["..."] * (len(listed) > _MOST_LISTED)
        return InputError("\n  ".join(lines))


class ProgramLoader(Loader):
    """Loads all of a program's variants at once."""

    def __init__(self, bundle: Bundle, placement: Venue) -> None:
        super().__init__(placement)
        self._bundle: Bundle | None = bundle
        variants = [variant for variant, _ in bundle.variants]
        self.inputs, self.outputs = narrow(bundle.inputs, bundle.outputs, variants)
        self.metadata = bundle.metadata

    def prepare(self, dims: "DimChoices", *, may_compile_later: bool) -> None:
        bundle, self._bundle = self._bundle, None
        assert bundle
        if dims:
            raise InputError("a compiled program's dimensions are set; pass dims to berth.compile")
        for variant, code in bundle.variants:
            self._add_prepared(variant, code, bundle.weights)

    def serve(self, signature: Signature, feeds: dict[str, np.ndarray], run: Run) -> Match:
        advice = "compile for these shapes too, or open the model itself"
        return self._serve_as_it_is(feeds, run, advice)
