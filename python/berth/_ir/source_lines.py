"""Locations in IR that was read from a file.

An op's line serves as the name of its node, so that reports and errors can point to it however
the op has been rewritten since.
"""

import re

from mlir import ir

from .locations import node_location, node_names

PARSED_TEXT = "-"  # what the bindings call the file that a string came from


def named_by_line(location: ir.Location) -> ir.Location:
    if node_names(location) or not (place := source_place(location)):
        return location
    return node_location(f"line {place[0]}")


def source_place(location: ir.Location) -> tuple[int, int] | None:
    """The line and the column in the parsed text."""
    if location.is_a_file():
        is_here = location.filename == PARSED_TEXT
        return (location.start_line, location.start_col) if is_here else None
    if location.is_a_name():
        line = re.fullmatch(r"line (\d+)", location.name_str)
        return (int(line[1]), 1) if line else source_place(location.child_loc)
    if location.is_a_fused():
        return next(filter(None, map(source_place, location.locations)), None)
    return source_place(location.callee) if location.is_a_callsite() else None
