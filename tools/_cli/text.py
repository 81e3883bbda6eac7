"""Figures and names as people read them, and progress on a terminal."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_ERASE_LINE = "\x1b[K"
_REDRAW_SECONDS = 0.2


def size_text(nbytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if nbytes < 1024 or unit == "GiB":
            break
        nbytes /= 1024
    return f"{nbytes:.0f} B" if unit == "B" else f"{nbytes:.2f} {unit}"


def count_text(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def nodes_text(nodes: Sequence[str], most: int = 2) -> str:
    rest = f" and {len(nodes) - most} more" if len(nodes) > most else ""
    return ", ".join(nodes[:most]) + rest


def printable(text: str) -> str:
    """A name from a model must not be able to steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(
        printable(line.removesuffix("\r").replace("\t", " ")) for line in text.split("\n")
    )


def note(message: str) -> None:
    erase = _ERASE_LINE if sys.stderr.isatty() else ""
    print(f"{erase}berth: note: {printable(message)}", file=sys.stderr)


@contextmanager
def progress(title: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that is told each step. It shows nothing unless it has a terminal."""
    if not sys.stderr.isatty():
        yield lambda step: None
        return
    steps, start, has_ended = [""], time.monotonic(), threading.Event()

    def show() -> None:
        while True:
            line = printable(f"{time.monotonic() - start:3.0f} s  {title}{steps[-1]}")
            width = shutil.get_terminal_size().columns - 1
            # The cursor goes back to the margin, so that a note takes the line's place.
            print(f"{line[:width]}{_ERASE_LINE}", end="\r", file=sys.stderr, flush=True)
            if has_ended.wait(_REDRAW_SECONDS):
                return

    display = threading.Thread(target=show, daemon=True)
    display.start()
    try:
        yield lambda step: steps.append(f": {step}")
    finally:
        has_ended.set()
        display.join()
        print(end=_ERASE_LINE, file=sys.stderr, flush=True)
