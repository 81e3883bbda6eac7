"""Tables on standard output."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from .text import printable

_UNLIMITED = 10_000  # columns, so that a file or a pipe gets one line per row
_PROSE_WIDTH = 120
_LEAST_FOLDED_WIDTH = 24


def print_table(
    title: str, headings: Sequence[str], rows: Iterable[Sequence[object]], *, is_prose: bool = False
) -> None:
    """A heading that starts with ">" is that of a column of figures.

    On a narrow terminal a last column of text is folded, and with `is_prose` in a file too.
    Nothing is ever cut off.
    """
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        side: JustifyMethod = "right" if heading.startswith(">") else "left"
        table.add_column(heading.removeprefix(">"), justify=side, overflow="fold", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console, last = Console(width=_UNLIMITED), table.columns[-1]
    if (sys.stdout.isatty() or is_prose) and last.justify == "left":
        width = Console().width if sys.stdout.isatty() else _PROSE_WIDTH
        excess = console.measure(table).maximum - width
        widest = max(console.measure(cell).maximum for cell in (last.header, *last.cells))
        last.no_wrap, last.max_width = False, max(widest - excess, _LEAST_FOLDED_WIDTH)
    with console.capture() as capture:
        console.print(Text(printable(title), style="bold"), table)
    print(*(line.rstrip() for line in capture.get().splitlines()), sep="\n", end="\n\n")
