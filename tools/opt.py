"""The `berth-opt` command: runs passes on IR text, as `mlir-opt` does."""

import argparse
import os
import runpy
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from berth import __version__
from berth._errors import Error
from berth._targets import check_target

from ._opt import driver, pipeline
from ._opt.diagnostics import Source

_EPILOG = """\
Any pass of upstream MLIR may stand beside these, such as --cse or --canonicalize.

examples:
  berth-opt model.mlir --adjust-allocation --cse
  berth-opt model.mlir --plan-memory="reorder=false" --verify-memory -o planned.mlir
  berth-opt --pass-pipeline='builtin.module(func.func(cse),plan-memory)' < model.mlir
"""
_SWITCHES = {
    "--split-input-file": "treat the parts between `// -----` lines as separate inputs",
    "--verify-diagnostics": "check the diagnostics against the input's `expected-error` comments",
    "--allow-unregistered-dialect": "accept ops of unknown dialects",
    "--mlir-print-ir-before-all": "print the IR to standard error before each pass",
    "--mlir-print-ir-after-all": "print the IR to standard error after each pass",
    "--mlir-print-debuginfo": "print locations, which name the ONNX nodes",
    "--mlir-print-local-scope": "print attributes and locations in place, not as aliases",
    "--mlir-print-op-generic": "print ops in their generic form",
    "--mlir-disable-threading": "accepted for mlir-opt's sake; there is only one thread",
    "--mlir-timing": "report the time that each pass takes",
    "--traceback": "show the Python traceback of a pass that fails",
}
_SETTINGS = {
    "--pass-pipeline": ("TEXT", "the passes to run, as in 'builtin.module(cse,plan-memory)'"),
    "--mlir-print-ir-before": ("PASS,...", "print the IR to standard error before these passes"),
    "--mlir-print-ir-after": ("PASS,...", "print the IR to standard error after these passes"),
    "--target": ("T", "set the module's berth.target, such as cpu:x86-64-v3 or gfx942"),
    "--load-pass-plugin": ("FILE.py", "run a Python file that registers passes of its own"),
}
_OPTIONS = ("-h", "--help", "--version", "-o", *_SWITCHES, *_SETTINGS)


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    own, flags = _separate_passes(sys.argv[1:] if argv is None else argv)
    options = parser.parse_args(own)
    try:
        if options.load_pass_plugin:
            runpy.run_path(options.load_pass_plugin)
        if options.help:
            print(f"{parser.format_help()}\npasses:\n{pipeline.describe_passes()}\n\n{_EPILOG}")
            return 0
        steps = _steps(parser, options, flags)
        return _run_in_child(_read(options.input), steps, options)
    except OSError as error:
        print(f"berth-opt: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="berth-opt",
        usage='%(prog)s [FILE.mlir] [-o FILE] [--PASS | --PASS="option=value"]... [options]',
        description="Runs Berth's and upstream's passes on MLIR text, in the order given.",
        add_help=False,
        allow_abbrev=False,
    )
    parser.add_argument("input", nargs="?", default="-", help="the IR (default: standard input)")
    parser.add_argument("-h", "--help", action="store_true", help="show this, with the passes")
    parser.add_argument("--version", action="version", version=f"berth-opt {__version__}")
    parser.add_argument("-o", dest="output", default="-", metavar="FILE", help="where to write")
    for name, (metavar, text) in _SETTINGS.items():
        parser.add_argument(name, metavar=metavar, help=text)
    for name, text in _SWITCHES.items():
        parser.add_argument(name, action="store_true", help=text)
    return parser


def _separate_passes(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """The tool's own arguments, and the rest. As in LLVM's tools, one dash does for two."""
    own, flags = [], []
    for argument in argv:
        name = argument.partition("=")[0]
        if name in _OPTIONS or argument == "-" or not argument.startswith("-"):
            own.append(argument)
        elif f"-{name}" in _OPTIONS:
            own.append(f"-{argument}")
        else:
            flags.append(argument.lstrip("-"))
    return own, flags


def _steps(
    parser: argparse.ArgumentParser, options: argparse.Namespace, flags: list[str]
) -> list[pipeline.Step]:
    try:
        if options.target is not None:
            check_target(options.target)
        steps = [pipeline.parse_flag(flag, _OPTIONS) for flag in flags]
        if options.pass_pipeline is None:
            return steps
        if steps:
            parser.error("--pass-pipeline can't be combined with single passes")
        return pipeline.parse_pipeline(options.pass_pipeline)
    except Error as error:
        parser.error(str(error))


def _read(path: str) -> Source:
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    return Source("<stdin>" if path == "-" else path, data.decode("utf-8-sig", "replace"))


def _run_in_child(source: Source, steps: list[pipeline.Step], options: argparse.Namespace) -> int:
    """MLIR ends the process on some bad input, and only a parent can report that."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = driver.run(source, steps, options)
            sys.stdout.flush()
        except OSError as error:
            status = 1
            print(f"berth-opt: error: {error}", file=sys.stderr)
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        reason = signal.strsignal(-status)
        print(f"{source.name}:1:1: error: MLIR gave up on this input ({reason})", file=sys.stderr)
    return 1 if status else 0
