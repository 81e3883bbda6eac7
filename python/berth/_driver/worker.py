"""The process in which the compiler runs. It has one thread, because code generation forks.

    python -m berth._driver.worker FILE.request

repeats a request that failed, with nothing to catch its exceptions.
"""

import errno
import faulthandler
import fcntl
import gc
import os
import pickle
import sys
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .._compiler.cache import Cache
from .._compiler.messages import (
    Compile,
    Describe,
    Description,
    Failed,
    Listener,
    News,
    NoRoom,
    weight_entry,
)
from .._errors import ArtifactError, CompilerError, Error, OutOfMemoryError
from .._plan import Code, Variant
from .._sizes import Regime
from .._weights import PackedWeight

if TYPE_CHECKING:
    from .compile import AnyModel

_PIECE_BYTES = 4 << 20
_IDLE_SECONDS = 20
# LLVM keeps some memory from each compile, which only the end of the process gives back.
_MOST_COMPILES = 100
_SHARED_MODULES = (Error.__module__, NoRoom.__module__)


class _Compiler:
    """Keeps the last model, as its next variant often follows."""

    def __init__(self, tell: Listener) -> None:
        self._tell = tell
        self._models: dict[bytes, AnyModel] = {}

    def has_model(self) -> bool:
        return bool(self._models)

    def answer(
        self, request: Describe | Compile
    ) -> Description | tuple[Variant, Code, tuple[Regime, ...]]:
        if isinstance(request, Compile):
            return self._compile(request)
        model = self._load(request)
        return Description(model.inputs, model.outputs, model.external_files, model.metadata)

    def _progress(self, step: str) -> None:
        self._tell(News(step))

    def _load(self, request: Describe) -> "AnyModel":
        if request.token in self._models:
            return self._models[request.token]
        self._progress("read-model")
        from .compile import read_model

        self._models.clear()
        model = read_model(request.contents, request.name)
        if not model.external_files:  # those would stay mapped
            self._models[request.token] = model
        return model

    def _compile(self, request: Compile) -> tuple[Variant, Code, tuple[Regime, ...]]:
        model = self._load(request.model)
        from .compile import choose_passes, compile_variant

        compiled = compile_variant(
            model,
            request.target,
            request.regime,
            request.values,
            passes=choose_passes(model, request.disabled_passes, request.from_pass),
            dump_ir=request.dump_ir,
            precision=request.precision,
            for_generation=request.for_generation,
            tuning=request.tuning,
            progress=self._progress,
            on_others=lambda others: self._tell(News(others=others)),
        )
        self._progress("write-weights")
        for weight in compiled.weights:
            if weight.key not in request.known_weights:
                _store(weight, Cache(request.folder), weight_entry(request.fingerprint, weight.key))
        return compiled.variant, compiled.code, compiled.others


def _store(weight: PackedWeight, cache: Cache, name: str) -> None:
    if cache.touch(name):
        return
    packed = weight.pack()
    assert packed.nbytes == weight.nbytes, f"packed {packed.nbytes} bytes, not {weight.nbytes}"
    try:
        cache.write(name, _pieces(packed))
    except OSError as error:
        raise NoRoom(error.strerror) from None


def _pieces(array: np.ndarray) -> Iterator[memoryview]:
    """The elements in row-major order, without a dense copy of them all."""
    if array.nbytes <= _PIECE_BYTES:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    elif len(array) == 1:
        yield from _pieces(array[0])
    else:
        rows = max(1, _PIECE_BYTES * len(array) // array.nbytes)
        for start in range(0, len(array), rows):
            yield from _pieces(array[start : start + rows])


def _failure(error: Exception) -> Failed:
    if isinstance(error, MemoryError):
        error = OutOfMemoryError(f"the compiler ran out of memory: {error}")
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        error = ArtifactError(f"the compiler can't write its files: {error.strerror}")
    elif not isinstance(error, Error | NoRoom):
        error = CompilerError(f"the compiler failed: {type(error).__name__}: {error}")
    # A subclass may come from a module that the asker must not import.
    public = next(kind for kind in type(error).__mro__ if kind.__module__ in _SHARED_MODULES)
    return Failed(error if type(error) is public else public(str(error)), traceback.format_exc())


def _end_with_parent(lifeline: int) -> None:
    """The parent holds the pipe's other end. When that closes, SIGIO ends this process group."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def serve(socket: int, lifeline: int) -> None:
    _end_with_parent(lifeline)
    faulthandler.enable()
    gc.set_threshold(100_000)  # a compile makes many objects and few cycles
    connection = Connection(socket)
    os.register_at_fork(after_in_child=connection.close)  # or a child would hide this one's death
    ticket, compiles = b"", 0
    compiler = _Compiler(lambda news: connection.send((ticket, news)))
    while compiles < _MOST_COMPILES and connection.poll(_IDLE_SECONDS):
        ticket, request = connection.recv()
        try:
            connection.send((ticket, request and compiler.answer(request)))  # None asks if it lives
        except Exception as error:
            connection.send((ticket, _failure(error)))
        compiles += isinstance(request, Compile)
        if isinstance(request, Compile) and not compiler.has_model():
            gc.collect()  # a cycle could keep gigabytes of external data mapped
        del request
    os._exit(0)  # tearing MLIR down takes a while, and the parent may be waiting to learn of this


if __name__ == "__main__":
    faulthandler.enable()
    _Compiler(print).answer(pickle.loads(Path(sys.argv[1]).read_bytes()))
