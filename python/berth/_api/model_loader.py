"""Compiles the variants that a session needs."""

import threading
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from .._compiler.model_compiler import ModelCompiler
from .._errors import InputError, ShapeError, SizesNeeded, ValuesNeeded
from .._runtime.dim import Dim
from .._runtime.feeds import FixedShape, Signature
from .._runtime.loaded import Venue
from .._runtime.locks import new_lock
from .._runtime.narrowing import narrow
from .._runtime.plan import Plan
from .._runtime.run import Run
from .._runtime.variants import Match
from .._sizes import Regime
from .dimensions import (
    DimChoices,
    find_conflict,
    has_open_axes,
    is_static,
    regime_for,
    resolve_regimes,
)
from .families import build_all
from .loader import Loader


class ModelLoader(Loader):
    def __init__(self, compiler: ModelCompiler, placement: Venue) -> None:
        super().__init__(placement)
        self.inputs, self.outputs = compiler.inputs, compiler.outputs
        self.metadata = compiler.metadata
        self._compiler: ModelCompiler | None = compiler
        self._dims: DimChoices = {}
        self._lock = new_lock()
        # These two are by a regime's text. Threads that need one regime wait for one compile.
        self._compiling: weakref.WeakValueDictionary[str, threading.RLock]
        self._compiling = weakref.WeakValueDictionary()
        self._settled: set[str] = set()  # what is loaded for good, or can't be compiled

    def prepare(self, dims: DimChoices, *, may_compile_later: bool) -> None:
        assert self._compiler
        self._dims = dict(dims)
        required = [tensor for tensor in self.inputs if not tensor.has_default]
        regimes = []
        if may_compile_later and any(tensor.shape is None for tensor in required):
            regime_for(self.inputs, {}, dims)  # checks the names; the ranks come with a feed
        else:
            regimes = resolve_regimes(self.inputs, None, dims)
        if may_compile_later:
            for regime in regimes:
                self._prepare_if_possible(self._compiler, _unpinned(regime))
        else:
            for built in build_all(self._compiler.build, self._compiler.inputs, regimes):
                self._add_prepared(built.variant, built.code, built.weights)

        is_typical = bool(self.prepared) and not any(
            t.has_default or t.is_optional for t in self.inputs
        )
        if is_typical and all(isinstance(size, Dim) for size in dims.values()):
            _, self.outputs = narrow(self.inputs, self.outputs, self.prepared)
        # A scalar may yet be fed with the shape [1].
        is_complete = is_typical and all(is_static(t) and t.shape for t in self.inputs)
        if is_complete or not may_compile_later:
            self._compiler = None  # and with it the model's bytes or open files

    def _prepare_if_possible(self, compiler: ModelCompiler, regime: Regime) -> None:
        try:
            built = compiler.build(regime, {})
        except ValuesNeeded:
            return
        except (SizesNeeded, ShapeError):
            if not has_open_axes(regime):
                raise
        else:
            self._add_prepared(built.variant, built.code, built.weights)
        self._settled.add(repr(regime))

    def serve(self, signature: Signature, feeds: dict[str, np.ndarray], run: Run) -> Match:
        compiler = self._compiler
        self.variants.check_open()
        if not compiler:
            advice = 'add them to dims, or drop on_new_shape="error"'
            return self._serve_as_it_is(feeds, run, advice)
        shapes = self._checked_shapes(feeds)
        try:
            for regime in self._regimes_for(shapes):
                with self._lock:
                    compiling = self._compiling.setdefault(repr(regime), new_lock())
                with compiling:
                    if match := self.variants.acquire(signature, feeds, run):
                        return match
                    self._load(compiler, regime, feeds)
                    if match := self.variants.acquire(signature, feeds, run):
                        return match
        except InputError as error:
            # Models do use one name for unequal sizes, so that alone is no fault.
            if conflict := find_conflict(self.inputs, shapes):
                raise InputError(f"{conflict}: {error}") from None
            raise
        raise self._no_variant(shapes, self.variants.refusals(feeds), "try again")

    def _regimes_for(self, shapes: dict[str, FixedShape]) -> Iterator[Regime]:
        """From the one that serves the most other feeds, to the one that serves only this."""
        usual = regime_for(self.inputs, shapes, self._dims)
        if has_open_axes(usual):
            yield _unpinned(usual)
            yield _unpinned(replace(usual, is_general=True))
            has_conflict = find_conflict(self.inputs, shapes) is not None
            yield replace(usual, example=shapes, is_general=has_conflict)
        yield Regime(shapes)

    def _load(
        self, compiler: ModelCompiler, regime: Regime, feeds: Mapping[str, np.ndarray]
    ) -> None:
        if repr(regime) in self._settled:
            return
        try:
            built = compiler.build(regime, feeds)
        except (SizesNeeded, ShapeError):
            if not has_open_axes(regime):
                raise
            return
        plan = Plan(built.variant)
        if not regime.may_pin and not built.variant.fixed_values:
            self._add(plan, built.code, built.weights, evictable=False)
            self._settled.add(repr(regime))
        elif not isinstance(plan.bind(feeds[spec.name].shape for spec in plan.variant.inputs), str):
            self._add(plan, built.code, built.weights, evictable=True)

    def close(self) -> None:
        super().close()
        self._compiler = None


def _unpinned(regime: Regime) -> Regime:
    """Before a feed has come, a pinned size would be a guess."""
    return replace(regime, may_pin=False) if has_open_axes(regime) else regime
