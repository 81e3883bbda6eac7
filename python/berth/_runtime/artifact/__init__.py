"""Reads and writes `.berth` files. docs/artifacts.md describes the format."""

from .reader import HEADER_BYTES, has_artifact_header, load
from .writer import save, write

__all__ = ["HEADER_BYTES", "has_artifact_header", "load", "save", "write"]
