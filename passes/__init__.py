"""Run Berth's passes, and write your own."""

from ._pipeline import PIPELINE, run_passes
from ._registry import register_pass
from ._support import MATCHED, NO_MATCH, PassError

__all__ = ["MATCHED", "NO_MATCH", "PIPELINE", "PassError", "register_pass", "run_passes"]
