"""Builds a program from a model, with the options that only the tools have."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from .._compiler.model_compiler import Built, CompileOptions, ModelCompiler
from .._errors import ModelError, ShapeError
from .._runtime.bundle import Bundle
from .._runtime.machine import usable_cores
from .._runtime.program import Program
from .._sizes import Regime
from .._targets import check_target
from .dimensions import Dims, Shapes, resolve_regimes
from .opening import is_artifact


def compile_program(
    model: Any,
    target: str,
    shapes: Shapes | None,
    dims: Dims | None,
    options: CompileOptions | None = None,
) -> Program:
    if is_artifact(model):
        raise ModelError("this is an artifact, not an ONNX model; `berth.load` opens it")
    compiler = ModelCompiler(model, check_target(target), options)
    built = list(build_all(compiler, resolve_regimes(compiler.inputs, shapes, dims)))
    variants = tuple((each.variant, each.code) for each in built)
    weights = {key: blob for each in built for key, blob in each.weights.items()}
    return Program(Bundle(compiler.target, compiler.inputs, compiler.outputs, variants, weights))


def build_all(compiler: ModelCompiler, regimes: Sequence[Regime]) -> Iterator[Built]:
    """Each regime, and then the others that cover what its guards leave out."""
    for regime in regimes:
        yield (built := compiler.build(regime, {}))
        cores = threading.Semaphore(usable_cores())
        for other in [_start(compiler, each, cores) for each in built.others]:
            with suppress(ShapeError):  # the model rejects all those sizes
                yield other.result()


def _start(compiler: ModelCompiler, regime: Regime, cores: threading.Semaphore) -> Future[Built]:
    """An executor would hold up the end of the process, and so Ctrl-C, until its work is done."""
    future: Future[Built] = Future()

    def build() -> None:
        with cores:
            try:
                future.set_result(compiler.build(regime, {}))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=build, name="berth-compile", daemon=True).start()
    return future
