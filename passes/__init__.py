"""Run Berth's passes in this process, and write your own. `berth.dialect` has the IR."""

from ._pipeline import PIPELINE, run_passes
from ._queries import Aliases
from ._registry import register_pass
from ._support import MATCHED, NO_MATCH, PassError, rewrite_each

__all__ = [
    "MATCHED",
    "NO_MATCH",
    "PIPELINE",
    "Aliases",
    "PassError",
    "register_pass",
    "rewrite_each",
    "run_passes",
]
