"""Builds all the variants that a program needs to serve every size."""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from .._compiler.model_compiler import Built, ModelCompiler
from .._errors import ShapeError, ValuesNeeded
from .._runtime.machine import usable_cores
from .._sizes import Regime
from .dimensions import has_open_axes

# The values of inputs that are one bool each and decide a shape, such as `use_cache_branch`.
_Flags = dict[str, np.ndarray]
_MOST_FLAGS = 4  # each doubles the variants


def build_all(compiler: ModelCompiler, regimes: Sequence[Regime]) -> list[Built]:
    """Each regime, followed by the others that cover what its guards leave out."""
    return [built for regime in regimes for built in _build_family(compiler, regime)]


def _build_family(compiler: ModelCompiler, regime: Regime) -> list[Built]:
    try:
        return _Family(compiler).build(regime)
    except ShapeError:
        if has_open_axes(regime):
            with suppress(ShapeError):  # perhaps axes that share a name can never be equal
                return _Family(compiler).build(replace(regime, is_general=True))
        raise


class _Family:
    """Builds a regime's others beside it, as soon as the importer has named them."""

    def __init__(self, compiler: ModelCompiler) -> None:
        self._compiler = compiler
        self._cores = threading.Semaphore(usable_cores())
        self._cancelled = threading.Event()
        self._others: dict[str, Future[list[Built]]] = {}

    def build(self, regime: Regime) -> list[Built]:
        try:
            with self._cores:
                usual = self._for_all_flags(regime, {})
            family = [built for _, built in usual]
            others = [other for flags, built in usual for other in self._start(flags, built.others)]
            for other in others:
                with suppress(ShapeError):  # the model rejects all those sizes
                    known = [built.variant for built in family]
                    family += [built for built in other.result() if built.variant not in known]
            return family
        finally:
            self._cancelled.set()

    def _for_all_flags(self, regime: Regime, flags: _Flags) -> list[tuple[_Flags, Built]]:
        try:
            start = partial(self._start, flags)
            built = self._compiler.build(regime, flags, on_others=start, cancelled=self._cancelled)
            return [(flags, built)]
        except ValuesNeeded as needed:
            bools = {tensor.name for tensor in self._compiler.inputs if tensor.dtype == "bool"}
            shapes = {
                name: tuple(regime.shapes[name]) for name in needed.names if name not in flags
            }
            are_flags = all(n in bools and shape in ((), (1,)) for n, shape in shapes.items())
            if not shapes or not are_flags or len(flags) + len(shapes) > _MOST_FLAGS:
                raise
        name = next(iter(shapes))
        found, refusals = [], []
        for value in (False, True):
            try:
                chosen = np.array(value, ndmin=len(shapes[name]))
                found += self._for_all_flags(regime, flags | {name: chosen})
            except ShapeError as error:
                refusals.append(error)
        if not found:
            raise refusals[0]
        return found

    def _start(self, flags: _Flags, regimes: Iterable[Regime]) -> list[Future[list[Built]]]:
        futures = []
        for regime in regimes:
            if (key := repr((regime, flags))) not in self._others:
                self._others[key] = Future()
                arguments = regime, flags, self._others[key]
                threading.Thread(target=self._build, args=arguments, daemon=True).start()
            futures.append(self._others[key])
        return futures

    def _build(self, regime: Regime, flags: _Flags, future: Future[list[Built]]) -> None:
        with self._cores:
            try:
                if self._cancelled.is_set():
                    raise CancelledError
                future.set_result([built for _, built in self._for_all_flags(regime, flags)])
            except BaseException as error:
                future.set_exception(error)
