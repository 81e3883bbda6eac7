"""Diagnostics about IR that came from a file, in MLIR's format."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from mlir import ir

from .._errors import ModelError
from .._ir.locations import node_names
from .._ir.source_lines import PARSED_TEXT, source_place
from ..passes._support import PassError

_SEPARATOR = re.compile(r"^// -----[ \t]*\r?$", re.MULTILINE)
_LONGEST_LINE = 400  # that is shown; a constant may take megabytes


@dataclass(frozen=True)
class Source:
    name: str
    text: str
    has_lines: bool = True  # whether its locations are of this very text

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
        return re.sub(rf'"{PARSED_TEXT}"(?=:\d+:\d+)', lambda _: name, printed)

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
        if place := source_place(location):
            return Diagnostic(severity, message, *place)
        nodes = ", ".join(map(repr, node_names(location)))
        return Diagnostic(severity, message, elsewhere=f"node {nodes}" if nodes else str(location))

    def format(self, source: Source) -> str:
        if not self.line or (source.has_lines and self.line > len(source.lines)):
            place = f"{source.name}: {self.elsewhere}" if self.elsewhere else source.name
            return f"{place}: {self.severity}: {self.message}"
        heading = f"{source.name}:{self.line}:{self.column}: {self.severity}: {self.message}"
        if not source.has_lines or len(line := source.lines[self.line - 1]) > _LONGEST_LINE:
            return heading
        return f"{heading}\n{line}\n{'^':>{self.column}}"


def from_mlir(diagnostic: ir.Diagnostic | ir.DiagnosticInfo) -> Iterator[Diagnostic]:
    yield Diagnostic.at(diagnostic.location, diagnostic.severity.name.lower(), diagnostic.message)
    for note in diagnostic.notes:
        if not note.message.startswith("see current operation"):
            yield from from_mlir(note)


def from_pass(error: PassError) -> Iterator[Diagnostic]:
    yield Diagnostic.at(error.location, "error", error.message)
    for location, note in error.notes:
        yield Diagnostic.at(location, "note", note)
