"""Checks diagnostics against a file's `expected-error` comments."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from berth._driver.diagnostics import Diagnostic, Source

_EXPECTATION = re.compile(
    r"expected-(?P<severity>error|warning|remark|note)(?P<regex>-re)?\s*"
    r"(?:@(?P<place>[+-]\d+|above|below|unknown))?\s*\{\{(?P<text>.*)\}\}\s*$"
)


def unexpected(source: Source, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """An error for each diagnostic that no comment expects, and each comment that none meets."""
    expectations = list(_expectations(source))
    unmet, errors = dict.fromkeys(expectations), []
    for found in diagnostics:
        if matches := [e for e in expectations if e.matches(found)]:
            unmet.pop(next((e for e in matches if e in unmet), matches[0]), None)
        else:
            message = f"unexpected {found.severity}: {found.message}"
            errors.append(Diagnostic("error", message, found.line, found.column, found.elsewhere))
    return errors + [
        Diagnostic("error", f'expected {e.severity} "{e.text}" was not produced', e.comment_line)
        for e in unmet
    ]


@dataclass(frozen=True)
class _Expectation:
    severity: str
    text: str
    is_regex: bool
    line: int
    comment_line: int

    def matches(self, diagnostic: Diagnostic) -> bool:
        if (self.severity, self.line) != (diagnostic.severity, diagnostic.line):
            return False
        # With `-re`, the parts in double braces are regular expressions.
        parts = re.split(r"\{\{(.*?)\}\}", self.text) if self.is_regex else [self.text]
        pattern = "".join(f"(?:{p})" if n % 2 else re.escape(p) for n, p in enumerate(parts))
        return re.search(pattern, diagnostic.message) is not None


def _expectations(source: Source) -> Iterator[_Expectation]:
    comments = {n: m for n, line in enumerate(source.lines, 1) if (m := _EXPECTATION.search(line))}
    for number, comment in comments.items():
        place, line = comment["place"], number
        if place in ("above", "below"):
            while line in comments:
                line += 1 if place == "below" else -1
        elif place:
            line = 0 if place == "unknown" else number + int(place)
        yield _Expectation(
            comment["severity"], comment["text"], bool(comment["regex"]), line, number
        )
