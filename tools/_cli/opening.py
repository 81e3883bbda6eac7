"""From a command's flags to a program, or to a session and its feed."""

import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from berth import ArtifactError, InputError, Program, Session, load
from berth._api import hooks
from berth._api.building import compile_program
from berth._api.opening import is_artifact
from berth._compiler.model_compiler import CompileOptions, ModelCompiler
from berth._compiler.source import is_mlir
from berth._errors import ValuesNeeded
from berth._runtime.devices import find_device
from berth._runtime.files import open_regular
from berth._targets import check_target

from .arrays import read_arrays
from .made_up import choose_inputs, make_feed
from .sizes import session_dims, variant_of_artifact
from .text import progress

Feed = dict[str, np.ndarray]


def require_model(path: Path, reason: str) -> None:
    if is_artifact(path):
        raise InputError(f"{path} is an artifact, but {reason} needs the ONNX model")


def require_onnx(path: Path, reason: str) -> None:
    require_model(path, reason)
    if is_mlir(path.name):
        raise InputError(f"{path} is MLIR, but {reason} needs an ONNX model")


def chosen_target(options: Namespace) -> str | None:
    """That of --target, or else the one that an .mlir file names."""
    if not options.target and is_mlir(options.model.name):
        with suppress(OSError), open_regular(options.model) as file:
            if found := re.search(
                rb'^[^/\n]*berth\.target = "([\w:-]+)"', file.read(), re.MULTILINE
            ):
                return found[1].decode()
    return options.target


def build_program(options: Namespace, **settings: Any) -> Program:
    """`settings` are those of `CompileOptions`."""
    with progress(f"Compiling {options.model.name}") as step:
        how = CompileOptions(progress=step, precision=options.precision, **settings)
        target = chosen_target(options) or "cpu"
        return compile_program(options.model, target, options.shapes, options.dims, how)


def load_program(options: Namespace) -> Program:
    program = load(options.model)
    if options.target and check_target(options.target) != program.target:
        raise ArtifactError(
            f"{options.model} was compiled for {program.target}, not {options.target}; "
            "leave --target out, or compile the model again"
        )
    if options.precision:
        raise InputError(
            f"{options.model} is compiled already; give --precision to `berth compile`"
        )
    return program


@contextmanager
def open_session(
    options: Namespace, *, check_memory: bool = False, trial: int | None = None
) -> Iterator[tuple[Session, Feed]]:
    """The session has compiled what the feed needs."""
    if options.inputs and options.at:
        raise InputError("the arrays of --inputs have their own sizes; drop --at")
    with ExitStack() as cleanup:
        with progress(f"Opening {options.model.name}") as step:
            source: Program | ModelCompiler
            if is_artifact(options.model):
                source, dims = load_program(options), None
            else:
                how = CompileOptions(
                    progress=step,
                    precision=options.precision,
                    may_fix_values=bool(options.inputs),
                    trial=trial,
                )
                source = ModelCompiler(options.model, _target(options), how)
                dims = session_dims(source.inputs, options)
            session = Session(
                source,
                device=options.device,
                threads=options.threads,
                dims=dims,
                check_memory=check_memory,
                seed=options.seed,
            )
            cleanup.enter_context(session)
            feed = _feed(source, session, options)
            hooks.variant_for(session, feed)
        yield session, feed


def _target(options: Namespace) -> str:
    if target := chosen_target(options):
        return check_target(target)
    return find_device(options.device or "cpu").default_target()


def _feed(source: Program | ModelCompiler, session: Session, options: Namespace) -> Feed:
    if options.inputs:
        return read_arrays(options.inputs, hooks.declared_inputs(session))
    if isinstance(source, Program):
        variant = variant_of_artifact(source._bundle, options)
        return make_feed(session, variant.inputs, variant.fixed_values, options.seed)
    specs = choose_inputs(source.inputs, options.shapes, options.dims | options.at, options.dims)
    try:
        return make_feed(session, specs, {}, options.seed)
    except ValuesNeeded as needed:
        raise InputError(
            f"the value of input {needed.names[0]!r} decides a shape, so it can't be made up; "
            "give --inputs"
        ) from None
