"""Tables of records made of 64-bit words, as `native/runtime/Tables.h` reads them."""

import struct
from collections.abc import Iterable, Sequence
from itertools import chain

Record = Sequence[int]


class TableWriter:
    def __init__(self) -> None:
        self._text = bytearray()
        self._places: dict[str, tuple[int, int]] = {}

    def text(self, text: str) -> tuple[int, int]:
        """Its first byte in the table of text, and its number of bytes."""
        if text not in self._places:
            data = text.encode(errors="backslashreplace")
            self._places[text] = len(self._text), len(data)
            self._text += data
        return self._places[text]

    def write(self, *tables: Iterable[Record] | bytes) -> bytes:
        """The text and then the tables, each after its number of bytes."""
        parts = [table if isinstance(table, bytes) else _pack(table) for table in tables]
        parts.insert(0, bytes(self._text))
        return b"".join(struct.pack("<Q", len(part)) + part for part in parts)


def _pack(records: Iterable[Record]) -> bytes:
    words = list(chain.from_iterable(records))
    return struct.pack(f"<{len(words)}q", *words)
