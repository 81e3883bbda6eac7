"""Diagnostics in MLIR's format, and their check against `expected-error` comments."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from mlir import ir

from berth._errors import ModelError
from berth._ir.locations import node_names
from berth.passes._support import PassError

_EXPECTATION = re.compile(
    r"expected-(?P<severity>error|warning|remark|note)(?P<regex>-re)?\s*"
    r"(?:@(?P<place>[+-]\d+|above|below|unknown))?\s*\{\{(?P<text>.*)\}\}\s*$"
)
_SEPARATOR = re.compile(r"^// -----[ \t]*\r?$", re.MULTILINE)
_PARSED_TEXT = "-"  # what the bindings call the file that a string came from


@dataclass(frozen=True)
class Source:
    name: str
    text: str

    @staticmethod
    def decode(name: str, data: bytes) -> Source:
        try:
            return Source(name, data.decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ModelError(
                f"{name}:{line}: the byte {error.object[error.start]:#04x} is not UTF-8, "
                "which MLIR's text must be"
            ) from None

    def split(self) -> Iterator[Source]:
        """The parts between separators, padded so that each line keeps its number."""
        line = 0
        for part in _SEPARATOR.split(self.text):
            yield Source(self.name, "\n" * line + part)
            line += part.count("\n")

    def name_locations(self, printed: str) -> str:
        """Puts this file's name in the locations of IR that was parsed from its text."""
        name = str(ir.StringAttr.get(self.name))
        return re.sub(rf'"{_PARSED_TEXT}"(?=:\d+:\d+)', lambda _: name, printed)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")


@dataclass(frozen=True)
class Diagnostic:
    """`line` is 0 where the location is not in the input; `elsewhere` then says what it is."""

    severity: str
    message: str
    line: int = 0
    column: int = 1
    elsewhere: str = ""

    @staticmethod
    def at(location: ir.Location, severity: str, message: str) -> Diagnostic:
        if (place := _file_location(location)) and place.filename == _PARSED_TEXT:
            return Diagnostic(severity, message, place.start_line, place.start_col)
        nodes = ", ".join(map(repr, node_names(location)))
        return Diagnostic(severity, message, elsewhere=f"node {nodes}" if nodes else str(location))

    def format(self, source: Source) -> str:
        if not 0 < self.line <= len(source.lines):
            place = f"{source.name}: {self.elsewhere}" if self.elsewhere else source.name
            return f"{place}: {self.severity}: {self.message}"
        heading = f"{source.name}:{self.line}:{self.column}: {self.severity}: {self.message}"
        return f"{heading}\n{source.lines[self.line - 1]}\n{'^':>{self.column}}"


def from_mlir(diagnostic: ir.Diagnostic | ir.DiagnosticInfo) -> Iterator[Diagnostic]:
    yield Diagnostic.at(diagnostic.location, diagnostic.severity.name.lower(), diagnostic.message)
    for note in diagnostic.notes:
        if not note.message.startswith("see current operation"):
            yield from from_mlir(note)


def from_pass(error: PassError) -> Iterator[Diagnostic]:
    yield Diagnostic.at(error.location, "error", error.message)
    for location, note in error.notes:
        yield Diagnostic.at(location, "note", note)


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


def _file_location(location: ir.Location) -> ir.Location | None:
    if location.is_a_file():
        return location
    if location.is_a_name():
        return _file_location(location.child_loc)
    if location.is_a_fused():
        return next(filter(None, map(_file_location, location.locations)), None)
    return _file_location(location.callee) if location.is_a_callsite() else None
