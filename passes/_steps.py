"""Reads passes and their options from text, as `berth-opt` and `run_passes` take them."""

import inspect
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.passmanager import PassManager

from berth._errors import InputError, did_you_mean
from berth._ir.pipelines import run_upstream

from ._registry import Pass, find_pass, registered_passes

_NESTING = re.compile(r"([\w.]+)\s*\((.*)\)", re.DOTALL)
_ELEMENT = re.compile(r"([\w.-]+)\s*(?:\{(.*)\})?", re.DOTALL)
_FLAG = re.compile(r"""-{0,2}([\w.-]+)(?:=(["']?)(.*)\2)?""", re.DOTALL)
_BOOLEANS = {"": True, "true": True, "1": True, "false": False, "0": False}
# The bindings can't list upstream's passes, so only the usual ones are suggested.
_USUAL_UPSTREAM = ("canonicalize", "cse", "inline", "symbol-dce")


@dataclass(frozen=True)
class PassStep:
    name: str  # of one of Berth's passes, or else upstream's text for the step
    run: Callable[[ir.Operation], None]


def parse_steps(text: str, suggestions: Iterable[str] = ()) -> list[PassStep]:
    """`name`, `name=option=value`, or a pipeline such as `func.func(cse),name{option=value}`.

    A misspelt name may have meant one of `suggestions`.
    """
    if flag := _FLAG.fullmatch(text := text.strip()):
        name, _, options = flag.groups("")
        element = f"{name}{{{options}}}" if options else name
        return [_own_step(element) or _upstream_step(element, suggestions)]
    nesting = _NESTING.fullmatch(text)
    is_anchored = nesting and nesting[1] in ("builtin.module", "any")
    elements = _split_at_commas(nesting[2] if nesting and is_anchored else text)
    return [step for element in elements for step in _element_steps(element)]


def _element_steps(element: str) -> list[PassStep]:
    nesting = _NESTING.fullmatch(element)
    if nesting and nesting[1] == "func.func":
        # Berth's passes visit each function by themselves.
        inner = _split_at_commas(nesting[2])
        return [_own_step(each) or _upstream_step(f"func.func({each})") for each in inner]
    return [_own_step(element) or _upstream_step(element)]


def _own_step(element: str) -> PassStep | None:
    named = _ELEMENT.fullmatch(element)
    if named and (function := find_pass(named[1])):
        return _python_step(named[1], function, named[2] or "")
    return None


def pass_options(function: Pass) -> dict[str, object]:
    """The defaults of a pass's options, by their names on the command line."""
    parameters = inspect.signature(function).parameters.values()
    return {p.name.replace("_", "-"): p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def _split_at_commas(text: str) -> Iterator[str]:
    depth = start = 0
    for position, character in enumerate(text):
        depth += (character in "({") - (character in ")}")
        if character == "," and depth == 0:
            yield text[start:position].strip()
            start = position + 1
    if last := text[start:].strip():
        yield last


def _python_step(name: str, function: Pass, text: str) -> PassStep:
    defaults, values = pass_options(function), {}
    try:
        settings = [setting.partition("=") for setting in shlex.split(text)]
    except ValueError as error:
        raise InputError(f"can't read the options of {name}: {error}") from None
    for option, _, value in settings:
        if option not in defaults:
            known = ", ".join(defaults) or "none"
            raise InputError(f"{name} has no option {option!r}; its options are: {known}")
        kind: type = type(defaults[option])
        try:
            converted = _BOOLEANS[value] if kind is bool else kind(value)
        except TypeError:
            converted = value
        except (KeyError, ValueError):
            raise InputError(
                f"option {option!r} of {name} takes a value of type {kind.__name__}, not {value!r}"
            ) from None
        values[option.replace("-", "_")] = converted
    return PassStep(name, partial(function, **values))


def _upstream_step(element: str, suggestions: Iterable[str] = ()) -> PassStep:
    try:
        PassManager.parse(f"builtin.module({element})", ir.Context())
    except ValueError as error:
        if nested := re.search(r"restricted to '(.+?)' on a .* 'builtin.module'", str(error)):
            return _upstream_step(f"{nested[1]}({element})")
        if unknown := re.search(r"'(.*?)' does not refer to a registered pass", str(error)):
            raise InputError(_unknown_pass(unknown[1], suggestions)) from None
        raise InputError(f"can't read the pass {element!r}: {str(error).strip()}") from None
    return PassStep(element, partial(run_upstream, pipeline=element))


def _unknown_pass(name: str, suggestions: Iterable[str]) -> str:
    if find_pass(name):
        return f"{name} runs on the whole module, so only func.func(...) may stand around it"
    known = [*registered_passes(), *_USUAL_UPSTREAM, *suggestions]
    return (
        f"unknown pass or option {name!r}{did_you_mean(name, known)} `berth-opt --help` lists them"
    )
