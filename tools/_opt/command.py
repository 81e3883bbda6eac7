"""Turns `berth-opt`'s flags into steps, and runs them where a crash can be reported."""

import os
import signal
import sys
import traceback
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from berth._driver.diagnostics import Source
from berth._errors import Error, InputError
from berth._targets import check_target
from berth.passes._registry import load_plugin
from berth.passes._steps import PassStep, parse_steps

from . import driver
from .help import describe_passes

_WHOLE = "berth-pipeline"
_EPILOG = """\
--berth-pipeline stands for all the passes that a compile would run on the IR as it is by then.
Any pass of upstream MLIR may stand beside these, such as --cse or --canonicalize.

examples:
  berth-opt model.mlir --adjust-allocation --cse
  berth-opt kernel.mlir --target gfx942 --berth-pipeline
  berth-opt model.mlir --plan-memory="reorder=false" --verify-memory -o planned.mlir
  berth-opt --pass-pipeline='builtin.module(func.func(cse),plan-memory)' < model.mlir
"""


def run(
    parser: ArgumentParser, options: Namespace, flags: list[str], own_flags: Sequence[str]
) -> int:
    """`flags` name the passes. Returns the exit status."""
    if options.load_pass_plugin:
        load_plugin(Path(options.load_pass_plugin))
    if options.help:
        print(f"{parser.format_help()}\npasses:\n{describe_passes()}\n\n{_EPILOG}")
        return 0
    try:
        options.target = options.target and check_target(options.target)
        steps = _steps(options, flags, [flag.lstrip("-") for flag in own_flags])
    except Error as error:
        parser.error(str(error))
    return _run_in_child(_read(options.input), steps, options)


def _steps(options: Namespace, flags: list[str], suggestions: list[str]) -> list[PassStep | None]:
    """None stands for the rest of a compile, which depends on the IR."""
    steps: list[PassStep | None] = []
    for flag in flags:
        steps += [None] if flag == _WHOLE else parse_steps(flag, [*suggestions, _WHOLE])
    if options.pass_pipeline is None:
        return steps
    if steps:
        raise InputError("--pass-pipeline can't be combined with single passes")
    return [*parse_steps(options.pass_pipeline)]


def _read(path: str) -> Source:
    name = "<stdin>" if path == "-" else path
    return Source.decode(name, sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes())


def _run_in_child(source: Source, steps: list[PassStep | None], options: Namespace) -> int:
    """MLIR ends the process on some bad input, and only a parent can report that."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = driver.run(source, steps, options)
            sys.stdout.flush()
        except (OSError, Error) as error:
            status = 1
            print(f"berth-opt: error: {error}", file=sys.stderr)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        reason = signal.strsignal(-status)
        print(f"{source.name}:1:1: error: MLIR gave up on this input ({reason})", file=sys.stderr)
    return 1 if status else 0
