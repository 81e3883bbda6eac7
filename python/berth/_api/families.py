"""Builds all the variants that a program needs to serve every size."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from .._compiler.model_compiler import Built
from .._errors import InputError, ShapeError, ValuesNeeded
from .._plan import DeclaredTensor, launches
from .._runtime.machine import usable_cores
from .._runtime.plan import Plan
from .._sizes import Regime
from .dimensions import has_open_axes

# The values of inputs that are one bool each and decide a shape, such as `use_cache_branch`.
Flags = dict[str, np.ndarray]
_MOST_FLAGS = 4  # each doubles the variants
_MOST_OTHERS = 7  # of one variant
_MOST_VARIANTS, _MOST_LAUNCHES = 16, 100  # of a family that still looks for gaps


class _Member(NamedTuple):
    regime: Regime
    flags: Flags
    built: Built

    def covers(self, other: Regime, flags: Flags) -> bool:
        """Whether it is as general, and serves the other's example or shows that nothing can."""
        if not other.example or flags != self.flags or other.is_general > self.regime.is_general:
            return False
        variant = self.built.variant
        try:
            answer = Plan(variant).bind(other.example[spec.name] for spec in variant.inputs)
        except InputError:
            return True
        return not isinstance(answer, str)


def build_all(
    build: Callable[..., Built],
    inputs: Sequence[DeclaredTensor],
    regimes: Sequence[Regime],
    *,
    is_parallel: bool = True,
) -> list[Built]:
    """Each regime, followed by the others that cover what its guards leave out.

    `build` is like `ModelCompiler.build`. Unless `is_parallel`, only this thread calls it.
    """
    family = partial(_Family, build, inputs, is_parallel)
    return [built for regime in regimes for built in _build_family(family, regime)]


def _build_family(family: Callable[[], "_Family"], regime: Regime) -> list[Built]:
    try:
        return family().build(regime)
    except ShapeError:
        if has_open_axes(regime):
            with suppress(ShapeError):  # perhaps axes that share a name can never be equal
                return family().build(replace(regime, is_general=True))
        raise


class _Family:
    """Builds a regime's others beside it, as soon as the importer has named them."""

    def __init__(
        self, build: Callable[..., Built], inputs: Sequence[DeclaredTensor], is_parallel: bool
    ) -> None:
        self._build_one, self._inputs, self._is_parallel = build, inputs, is_parallel
        self._cores = threading.Semaphore(usable_cores())
        self._cancelled = threading.Event()
        self._others: dict[str, Future[list[_Member]]] = {}

    def build(self, regime: Regime) -> list[Built]:
        try:
            with self._cores:
                usual = self._for_all_flags(regime, {}, is_usual=True)
            family = list(usual)
            others = [other for own in usual for other in self._start(own.flags, own.built.others)]
            for other in others:
                _add(family, other)
            self._close_gaps(family, len(usual))
            return [member.built for member in family]
        finally:
            self._cancelled.set()

    def _close_gaps(self, family: list[_Member], first: int) -> None:
        """Adds variants for sizes that are unusual in several ways at once, while that is cheap."""
        for _, flags, built in islice(family, first, None):  # with those that are added meanwhile
            for regime in built.others:
                counts = [len(list(launches(each.built.variant.commands))) for each in family]
                if len(counts) >= _MOST_VARIANTS or sum(counts) >= _MOST_LAUNCHES:
                    return
                if not any(member.covers(regime, flags) for member in family):
                    _add(family, *self._start(flags, [regime]))

    def _for_all_flags(self, regime: Regime, flags: Flags, is_usual: bool = False) -> list[_Member]:
        try:
            start = partial(self._start, flags) if is_usual else None
            built = self._build_one(regime, flags, on_others=start, cancelled=self._cancelled)
            return [_Member(regime, flags, built)]
        except ValuesNeeded as needed:
            bools = {tensor.name for tensor in self._inputs if tensor.dtype == "bool"}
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
                found += self._for_all_flags(regime, flags | {name: chosen}, is_usual)
            except ShapeError as error:
                refusals.append(error)
        if not found:
            raise refusals[0]
        return found

    def _start(self, flags: Flags, regimes: Sequence[Regime]) -> list[Future[list[_Member]]]:
        futures = []
        for regime in regimes[:_MOST_OTHERS]:
            if (key := repr((regime, flags))) not in self._others:
                self._others[key] = Future()
                arguments = regime, flags, self._others[key]
                if self._is_parallel:
                    threading.Thread(target=self._build, args=arguments, daemon=True).start()
                else:
                    self._build(*arguments)
            futures.append(self._others[key])
        return futures

    def _build(self, regime: Regime, flags: Flags, future: Future[list[_Member]]) -> None:
        with self._cores:
            try:
                if self._cancelled.is_set():
                    raise CancelledError
                future.set_result(self._for_all_flags(regime, flags))
            except BaseException as error:
                future.set_exception(error)


def _add(family: list[_Member], other: Future[list[_Member]]) -> None:
    with suppress(ShapeError):  # the model rejects all those sizes
        known = [member.built.variant for member in family]
        family += [member for member in other.result() if member.built.variant not in known]
