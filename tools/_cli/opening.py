"""From a command's flags to a program, or to a session and its feed."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from berth import ArtifactError, InputError, Program, Session, load
from berth._api import hooks
from berth._api.building import compile_program
from berth._api.dimensions import named_sizes
from berth._api.opening import is_artifact
from berth._compiler.model_compiler import CompileOptions, ModelCompiler
from berth._errors import ValuesNeeded
from berth._plan import Code, Variant
from berth._runtime.bundle import Bundle
from berth._runtime.devices import find_device
from berth._runtime.names import unknown_name
from berth._sizes import Regime
from berth._targets import check_target

from .arrays import read_arrays
from .made_up import choose_inputs, make_feed
from .text import progress

Feed = dict[str, np.ndarray]


def require_model(path: Path, reason: str) -> None:
    if is_artifact(path):
        raise InputError(f"{path} is an artifact, but {reason} needs the ONNX model")


def build_program(
    options: Namespace, dump_ir: Path | None = None, disabled_passes: tuple[str, ...] = ()
) -> Program:
    with progress(f"Compiling {options.model.name}") as step:
        settings = CompileOptions(dump_ir, disabled_passes, step)
        target = check_target(options.target or "cpu")
        return compile_program(options.model, target, options.shapes, options.dims, settings)


def load_program(options: Namespace) -> Program:
    program = load(options.model)
    if options.target and check_target(options.target) != program.target:
        raise ArtifactError(
            f"{options.model} was compiled for {program.target}, not {options.target}; "
            "leave --target out, or compile the model again"
        )
    return program


def allowed_variants(program: Program, options: Namespace) -> tuple[tuple[Variant, Code], ...]:
    """Those of an artifact that have the sizes of --shape and --dim."""
    bundle = program._bundle
    allowed = tuple(pair for pair in bundle.variants if _has_sizes(bundle, pair[0], options))
    if not allowed:
        raise InputError(
            f"{options.model} has no variant of these sizes; `berth inspect` lists them"
        )
    return allowed


def _has_sizes(bundle: Bundle, variant: Variant, options: Namespace) -> bool:
    shapes = {spec.name: spec.shape for spec in variant.inputs}
    sizes = named_sizes(bundle.inputs, shapes)
    if unknown := options.shapes.keys() - shapes.keys():
        raise unknown_name("input", min(unknown), shapes)
    if unknown := options.dims.keys() - sizes.keys():
        raise unknown_name("open dimension", min(unknown), sizes)
    return options.shapes.items() <= shapes.items() and all(
        set(sizes[name].values()) <= set(allowed) for name, allowed in options.dims.items()
    )


@contextmanager
def open_session(
    options: Namespace, *, check_memory: bool = False
) -> Iterator[tuple[Session, Feed]]:
    """The session has compiled what the feed needs."""
    if options.inputs and (options.shapes or options.dims):
        raise InputError("the arrays of --inputs have their own sizes; drop --shape and --dim")
    with ExitStack() as cleanup:
        with progress(f"Opening {options.model.name}") as step:
            source: Program | ModelCompiler
            if is_artifact(options.model):
                source = load_program(options)
            else:
                source = ModelCompiler(
                    options.model, _target(options), CompileOptions(progress=step)
                )
            session = Session(
                source, device=options.device, threads=options.threads, check_memory=check_memory
            )
            cleanup.enter_context(session)
            feed = _feed(source, session, options)
            hooks.variant_for(session, feed)
        yield session, feed


def _target(options: Namespace) -> str:
    if options.target:
        return check_target(options.target)
    return find_device(options.device or "cpu").default_target()


def _feed(source: Program | ModelCompiler, session: Session, options: Namespace) -> Feed:
    if options.inputs:
        return read_arrays(options.inputs, hooks.declared_inputs(session))
    if isinstance(source, Program):
        variant, _ = max(allowed_variants(source, options), key=lambda pair: pair[0].arena_bytes)
        return make_feed(session, variant.inputs, variant.fixed_values, options.seed)
    specs = choose_inputs(source.inputs, options.shapes, options.dims)
    try:
        source.build(Regime({spec.name: spec.shape for spec in specs}), {})
    except ValuesNeeded as needed:
        raise InputError(
            f"the value of input {needed.names[0]!r} decides a shape, so it can't be made up; "
            "give --inputs"
        ) from None
    return make_feed(session, specs, {}, options.seed)
