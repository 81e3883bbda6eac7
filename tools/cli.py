"""The `berth` command. Each subcommand is a module with `add_arguments` and `main`."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence

import berth
from berth._errors import did_you_mean

from ._cli.text import printable_lines

_COMMANDS = {
    "compile": "compile a model to an artifact",
    "run": "run a model or an artifact once",
    "generate": "generate text with a language model",
    "verify": "compare a model's results with a reference, and find the kernel at fault",
    "bench": "measure latency, in all and by kernel",
    "inspect": "show inputs, outputs, kernels and the memory plan",
    "tune": "time the tilings of a model's kernels on this GPU, and keep the fastest",
    "doctor": "check the installation, the CPU and the GPUs",
}
_EPILOG = """\
examples:
  berth compile model.onnx --target gfx942 --dim batch=1 -o model.berth
  berth run model.onnx --inputs in.npz -o out.npz
  berth inspect model.berth --html arena.html

`berth COMMAND --help` has more. The exit status is 0, 1 for an error, 2 for wrong usage, or 3 for
a mismatch in `verify`.
"""


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(list(sys.argv[1:] if argv is None else argv))
    try:
        status = options.main(options)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Whoever read the output has gone. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        if options.traceback:
            raise
        is_expected = isinstance(error, berth.Error | OSError)
        message = str(error) if is_expected else f"unexpected {error!r}; --traceback shows where"
        print(f"berth: error: {printable_lines(message)}", file=sys.stderr)
        return 1


def _parse(argv: list[str]) -> argparse.Namespace:
    keep_lines = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="berth", description=berth.__doc__, epilog=_EPILOG, formatter_class=keep_lines
    )
    parser.add_argument("--version", action="version", version=f"berth {berth.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    chosen = next((argument for argument in argv if not argument.startswith("-")), "")
    if chosen and chosen not in _COMMANDS:
        hint = did_you_mean(chosen, _COMMANDS)
        parser.error(f"unknown command {chosen!r}{hint} The commands are {', '.join(_COMMANDS)}")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=keep_lines)
        if name == chosen:  # the others' imports would only cost time
            module = importlib.import_module(f"{__package__}._cli.{name}")
            command.description, _, examples = (module.__doc__ or "").partition("\nexamples:")
            command.epilog = f"examples:{examples}" if examples else None
            module.add_arguments(command)
            command.add_argument(
                "--traceback", action="store_true", help="show where an error arose"
            )
            command.set_defaults(main=module.main)
    return parser.parse_args(argv)
