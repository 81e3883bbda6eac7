"""What `berth-opt --help` and the reference say of each pass."""

import inspect
import textwrap

from berth.passes._registry import Pass, registered_passes
from berth.passes._steps import pass_options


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
