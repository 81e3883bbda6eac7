"""The flags that several subcommands take, and the spellings of their values."""

import math
import re
from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from berth._targets import TARGETS

_BRACKETS = re.compile(r"\[(.*)\]|\((.*)\)|\{(.*)\}", re.DOTALL)
_SEPARATOR = re.compile(r"\s*[,;xX*\N{MULTIPLICATION SIGN}]\s*|\s+")
# No leading zero, so that "1,024" isn't taken for two sizes.
_SIZE = re.compile(r"0|[1-9][0-9]{0,18}")


def add_model(parser: ArgumentParser, *, or_artifact: bool) -> None:
    """The model, and what to compile it for."""
    text = "an ONNX file" + (", or an artifact" if or_artifact else "")
    parser.add_argument("model", type=Path, metavar="MODEL", help=text)
    targets = ", ".join(TARGETS)
    parser.add_argument("--target", metavar="T", help=f"one of {targets} (default: cpu)")
    parser.add_argument(
        "--shape",
        action=_AddShape,
        dest="shapes",
        default={},
        metavar="NAME=1x128",
        help="an input's shape; 1,128 and '[1, 128]' mean the same",
    )
    parser.add_argument(
        "--dim",
        action=_AddDimension,
        dest="dims",
        default={},
        metavar="NAME=N",
        help="the size of a named dimension; N,M,... gives an artifact one variant for each",
    )


def add_session(parser: ArgumentParser) -> None:
    """What to feed the model, and where to run it."""
    parser.add_argument(
        "--inputs",
        type=Path,
        action="append",
        default=[],
        metavar="IN.npz",
        help="an .npz, .npy or .pb file, or a folder of such; may be repeated (default: made up)",
    )
    parser.add_argument("--seed", type=whole_number, default=0, help="for made-up inputs")
    parser.add_argument(
        "--device", metavar="D", help="cpu, hip, hip:N or sim (default: the target's hardware)"
    )
    parser.add_argument(
        "--threads", type=positive_number, metavar="N", help="CPU threads (default: all cores)"
    )


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text.strip()):
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def positive_number(text: str) -> int:
    if not (number := whole_number(text)):
        raise ArgumentTypeError("must be at least 1")
    return number


def amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number of at least 0, such as 1e-3")


def named_sizes(text: str) -> tuple[str, tuple[int, ...]] | None:
    """`name=1x128` in any of its spellings, or None if it is no such thing."""
    name, _, value = text.rpartition("=" if "=" in text else ":")
    value = value.strip().strip("\"'")
    if bracketed := _BRACKETS.fullmatch(value):
        value = "".join(bracketed.groups(""))
    value = value.strip().removesuffix(",").rstrip()
    sizes = _SEPARATOR.split(value) if value else []
    if name.strip() and (sizes or bracketed) and all(map(_SIZE.fullmatch, sizes)):
        return name.strip(), tuple(map(int, sizes))
    return None


class _AddShape(Action):
    def __call__(self, _: ArgumentParser, options: Namespace, text: Any, flag: Any = None) -> None:
        if not (parsed := named_sizes(text)):
            raise ArgumentError(self, f"can't read {text!r}; write it as in input_ids=1x128")
        name, shape = parsed
        if options.shapes.get(name, shape) != shape:
            raise ArgumentError(self, f"{name!r} has two shapes; for variants, use --dim NAME=N,M")
        options.shapes = options.shapes | {name: shape}


class _AddDimension(Action):
    def __call__(self, _: ArgumentParser, options: Namespace, text: Any, flag: Any = None) -> None:
        if not (parsed := named_sizes(text)):
            raise ArgumentError(self, f"can't read {text!r}; write it as in batch=1 or batch=1,8")
        name, sizes = parsed
        options.dims = options.dims | {name: options.dims.get(name, ()) + sizes}
