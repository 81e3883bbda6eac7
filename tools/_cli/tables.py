"""Tables on standard output. They need no library, since an artifact's host may have none."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

from .text import printable

_GAP = "  "
_PROSE_WIDTH = 120
_LEAST_FOLDED_WIDTH = 24


def print_table(
    title: str, headings: Sequence[str], rows: Iterable[Sequence[object]], *, is_prose: bool = False
) -> None:
    """A heading that starts with ">" is that of a column of figures.

    On a narrow terminal a last column of text is folded, and with `is_prose` in a file too.
    Nothing is ever cut off.
    """
    lines = [[heading.removeprefix(">") for heading in headings]]
    lines += [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    start = sum(widths[:-1]) + len(_GAP) * (len(widths) - 1)
    if (sys.stdout.isatty() or is_prose) and not headings[-1].startswith(">"):
        screen = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PROSE_WIDTH
        widths[-1] = min(widths[-1], max(screen - start, _LEAST_FOLDED_WIDTH))
    print(f"\x1b[1m{printable(title)}\x1b[0m" if sys.stdout.isatty() else printable(title))
    for number, cells in enumerate(lines):
        folded = textwrap.wrap(cells[-1], widths[-1]) if len(cells[-1]) > widths[-1] else cells[-1:]
        padded = (
            cell.rjust(width) if heading.startswith(">") else cell.ljust(width)
            for cell, width, heading in zip([*cells[:-1], *folded], widths, headings, strict=False)
        )
        print(_GAP.join(padded).rstrip(), *(" " * start + rest for rest in folded[1:]), sep="\n")
        if number == 0:
            print("-" * (start + widths[-1]))
    print()
