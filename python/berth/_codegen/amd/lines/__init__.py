"""Scatter, scan and top-k, where the lines are too long and too few for a thread each."""

from ...backend import Site
from ...serial import Scan, Scatter, SerialKernel, TopK
from ..base import at_least
from ..targets import Target
from .base import OPEN_LENGTH, LineEmitter
from .scan import ScanEmitter
from .scatter import ScatterEmitter
from .top_k import TopKEmitter

_SHORTEST_LINE = 128


def line_emitter(site: Site, target: Target, kernel: SerialKernel) -> LineEmitter | None:
    """One whose workgroups share each line, if that pays."""
    is_long = at_least(kernel.length, OPEN_LENGTH) >= _SHORTEST_LINE
    if not is_long or at_least(kernel.lines, 1) >= target.lanes:
        return None
    if isinstance(kernel, Scan):
        return ScanEmitter(site, target, kernel) if kernel.combiner else None
    if isinstance(kernel, Scatter):
        return ScatterEmitter(site, target, kernel)
    assert isinstance(kernel, TopK)
    return TopKEmitter(site, target, kernel)
