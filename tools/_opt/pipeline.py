"""Reads passes and their options from the command line."""

import inspect
import re
import shlex
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from mlir import ir
from mlir.passmanager import PassManager

from berth._errors import InputError, did_you_mean
from berth._ir.pipelines import run_upstream
from berth.passes._registry import Pass, find_pass, registered_passes

_NESTING = re.compile(r"([\w.]+)\s*\((.*)\)", re.DOTALL)
_ELEMENT = re.compile(r"([\w.-]+)\s*(?:\{(.*)\})?", re.DOTALL)
_BOOLEANS = {"": True, "true": True, "1": True, "false": False, "0": False}
# The bindings can't list upstream's passes, so only the usual ones are suggested.
_USUAL_UPSTREAM = ("canonicalize", "cse", "inline", "symbol-dce")


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[ir.Operation], None]

    def is_among(self, names: str | None) -> bool:
        """Whether one of these names, which stand between commas, is that of its pass."""
        return not set(re.findall(r"[\w-]+", self.name)).isdisjoint((names or "").split(","))


def parse_flag(flag: str, other_flags: Iterable[str]) -> Step:
    """`name` or `name=option=value ...`. A misspelt one may have meant one of `other_flags`."""
    name, _, options = flag.partition("=")
    if function := find_pass(name):
        return _python_step(name, function, options)
    suggestions = [other.lstrip("-") for other in other_flags]
    return _upstream_step(f"{name}{{{options}}}" if options else name, suggestions)


def parse_pipeline(text: str) -> list[Step]:
    """Passes between commas, with or without `builtin.module(...)` around them."""
    nesting = _NESTING.fullmatch(text.strip())
    is_anchored = nesting and nesting[1] in ("builtin.module", "any")
    elements = _split_at_commas(nesting[2] if nesting and is_anchored else text)
    return [step for element in elements for step in _element_steps(element)]


def _element_steps(element: str) -> list[Step]:
    nesting = _NESTING.fullmatch(element)
    if nesting and nesting[1] == "func.func":
        # Berth's passes visit each function by themselves.
        inner = _split_at_commas(nesting[2])
        return [_own_step(each) or _upstream_step(f"func.func({each})") for each in inner]
    return [_own_step(element) or _upstream_step(element)]


def _own_step(element: str) -> Step | None:
    named = _ELEMENT.fullmatch(element)
    if named and (function := find_pass(named[1])):
        return _python_step(named[1], function, named[2] or "")
    return None


def pass_options(function: Pass) -> dict[str, object]:
    """The defaults of a pass's options, by their names on the command line."""
    parameters = inspect.signature(function).parameters.values()
    return {p.name.replace("_", "-"): p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def pass_documentation(function: Pass) -> str:
    return inspect.getdoc(inspect.getmodule(function)) or inspect.getdoc(function) or ""


def spell_option(name: str, value: object) -> str:
    return f"{name}={str(value).lower() if isinstance(value, bool) else value}"


def describe_passes() -> str:
    lines = []
    for name, function in registered_passes().items():
        summary = pass_documentation(function).partition("\n\n")[0]
        if options := [spell_option(*option) for option in pass_options(function).items()]:
            summary += f" Options: {' '.join(options)}"
        flag = f"  --{name} ".ljust(26)
        lines.append(textwrap.fill(summary, 100, initial_indent=flag, subsequent_indent=" " * 26))
    return "\n".join(lines)


def _split_at_commas(text: str) -> Iterator[str]:
    depth = start = 0
    for position, character in enumerate(text):
        depth += (character in "({") - (character in ")}")
        if character == "," and depth == 0:
            yield text[start:position].strip()
            start = position + 1
    if last := text[start:].strip():
        yield last


def _python_step(name: str, function: Pass, text: str) -> Step:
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
    return Step(name, partial(function, **values))


def _upstream_step(element: str, suggestions: Iterable[str] = ()) -> Step:
    try:
        PassManager.parse(f"builtin.module({element})", ir.Context())
    except ValueError as error:
        if nested := re.search(r"restricted to '(.+?)' on a .* 'builtin.module'", str(error)):
            return _upstream_step(f"{nested[1]}({element})")
        if unknown := re.search(r"'(.*?)' does not refer to a registered pass", str(error)):
            raise InputError(_unknown_pass(unknown[1], suggestions)) from None
        raise InputError(f"can't read the pass {element!r}: {str(error).strip()}") from None
    return Step(element, partial(run_upstream, pipeline=element))


def _unknown_pass(name: str, suggestions: Iterable[str]) -> str:
    if find_pass(name):
        return f"{name} runs on the whole module, so only func.func(...) may stand around it"
    known = [*registered_passes(), *_USUAL_UPSTREAM, *suggestions]
    return f"unknown pass or option {name!r}{did_you_mean(name, known)} --help lists them"
