"""The `berth-opt` command: runs passes on IR text, as `mlir-opt` does."""

import argparse
import signal
import sys
from collections.abc import Sequence

from berth import __version__
from berth._compiler import toolchain
from berth._errors import Error
from berth._native import check_library

from ._cli.text import printable_lines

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
        toolchain.require()
        check_library("dialect")
        from ._opt.command import run  # which loads MLIR, so only once that is known to work

        return run(parser, options, flags, _OPTIONS)
    except (OSError, Error) as error:
        print(f"berth-opt: error: {printable_lines(str(error))}", file=sys.stderr)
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
