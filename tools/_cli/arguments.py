"""The flags that several subcommands take, and the spellings of their values."""

import math
import re
from argparse import Action, ArgumentError, ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from berth import Dim, InputError
from berth._targets import TARGETS

_BRACKETS = re.compile(r"\[(.*)\]|\((.*)\)|\{(.*)\}", re.DOTALL)
_SEPARATOR = re.compile(r"\s*[,;xX*\N{MULTIPLICATION SIGN}]\s*|\s+")
# No leading zero, so that "1,024" isn't taken for two sizes.
_SIZE = re.compile(r"0|[1-9][0-9]{0,18}")
_RANGE = re.compile(
    r"(?P<min>[0-9]{1,19})?\s*\.\.\.?\s*(?P<max>[0-9]{1,19})?(\s*@\s*(?P<typical>[0-9]{1,19}))?"
)


def add_model(parser: ArgumentParser, *, or_artifact: bool) -> None:
    """The model, and what to compile it for."""
    text = "an ONNX or MLIR file" + (", or an artifact" if or_artifact else "")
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
        help="fix an open dimension at N, or at each of N,M,...; or bound it with MIN..MAX, and "
        "tune it with MIN..MAX@TYPICAL. INPUT:AXIS names any axis",
    )
    parser.add_argument(
        "--precision", choices=["bf16"], help="let products round their factors to this type"
    )


def add_at(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--at",
        action=_AddSize,
        default={},
        metavar="NAME=N",
        help="take an open dimension at this size, but leave it open in the code",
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
    add_at(parser)
    parser.add_argument(
        "--seed", type=whole_number, default=0, help="for made-up inputs and random ops"
    )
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


def named_range(text: str) -> tuple[str, Dim] | None:
    """`name=1..512@128`, of which any number may be left out; None if it is no such thing."""
    name, _, value = text.rpartition("=")
    if not name.strip() or not (found := _RANGE.fullmatch(value.strip().strip("\"'"))):
        return None
    return name.strip(), Dim(**{key: int(n) for key, n in found.groupdict().items() if n})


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
        try:
            parsed = named_range(text) or named_sizes(text)
        except InputError as error:
            raise ArgumentError(self, f"{text!r} is no range: {error}") from None
        if not parsed:
            raise ArgumentError(
                self, f"can't read {text!r}; write it as in batch=1, batch=1,8 or batch=1..64"
            )
        name, sizes = parsed
        if earlier := options.dims.get(name):
            if isinstance(sizes, Dim) or isinstance(earlier, Dim):
                raise ArgumentError(self, f"{name!r} has a range, and so can have nothing else")
            sizes = earlier + sizes
        options.dims = options.dims | {name: sizes}


class _AddSize(Action):
    def __call__(self, _: ArgumentParser, options: Namespace, text: Any, flag: Any = None) -> None:
        if not (parsed := named_sizes(text)) or len(parsed[1]) != 1:
            raise ArgumentError(self, f"can't read {text!r}; write it as in sequence=37")
        options.at = options.at | dict([parsed])
