"""Builds all the variants that a program needs to serve every size."""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import suppress

from .._compiler.model_compiler import Built, ModelCompiler
from .._errors import ShapeError
from .._runtime.machine import usable_cores
from .._sizes import Regime


def build_all(compiler: ModelCompiler, regimes: Sequence[Regime]) -> list[Built]:
    """Each regime, followed by the others that cover what its guards leave out."""
    return [built for regime in regimes for built in _Family(compiler).build(regime)]


class _Family:
    """Builds a regime's others beside it, as soon as the importer has named them."""

    def __init__(self, compiler: ModelCompiler) -> None:
        self._compiler = compiler
        self._cores = threading.Semaphore(usable_cores())
        self._cancelled = threading.Event()
        self._others: dict[str, Future[Built]] = {}

    def build(self, regime: Regime) -> list[Built]:
        try:
            with self._cores:
                family = [self._compiler.build(regime, {}, on_others=self._start)]
            self._start(family[0].others)
            for other in family[0].others:
                with suppress(ShapeError):  # the model rejects all those sizes
                    family.append(self._others[repr(other)].result())
            return family
        finally:
            self._cancelled.set()

    def _start(self, regimes: Iterable[Regime]) -> None:
        for regime in regimes:
            if repr(regime) not in self._others:
                future = self._others[repr(regime)] = Future()
                threading.Thread(target=self._build, args=(regime, future), daemon=True).start()

    def _build(self, regime: Regime, future: Future[Built]) -> None:
        with self._cores:
            try:
                if self._cancelled.is_set():
                    raise CancelledError
                future.set_result(self._compiler.build(regime, {}, cancelled=self._cancelled))
            except BaseException as error:
                future.set_exception(error)
