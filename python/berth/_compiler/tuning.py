"""The tilings that `berth tune` has found fastest on this machine's card, which compiles use.

A *problem* and a *tiling* go by hashes that the back end gives them. It ignores any that it doesn't
know, so a file from another version does no harm.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from .._runtime.files import write_atomically
from .cache import cache_folder

# In place of a problem: every kernel is to take the tiling of this rank in the cost model.
TRIAL = "trial"

_TRIAL_SYMBOL = re.compile(r".*__([0-9a-f]{16})_([0-9a-f]{8})")


def tuning_file(target: str) -> Path:
    return cache_folder() / "tuning" / f"{target}.json"


def choices_for(target: str, trial: int | None = None) -> dict[str, int]:
    """The tiling of each problem. A file that is absent or damaged has none."""
    if trial is not None:
        return {TRIAL: trial}
    try:
        saved = json.loads(tuning_file(target).read_bytes())
    except (OSError, ValueError):
        return {}
    pairs = saved.items() if isinstance(saved, dict) else ()
    return {
        problem: tiling
        for problem, tiling in pairs
        if re.fullmatch(r"[0-9a-f]{16}", problem) and type(tiling) is int and 0 <= tiling < 1 << 32
    }


def save_choices(target: str, choices: Mapping[str, int]) -> Path:
    """They join those of other models."""
    path, merged = tuning_file(target), choices_for(target) | dict(choices)
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as file:
        file.write(json.dumps(merged, indent=1, sort_keys=True).encode())
    return path


def tried_by(symbol: str) -> tuple[str, int] | None:
    """In a trial, an entry's symbol ends in its problem and its tiling."""
    found = _TRIAL_SYMBOL.fullmatch(symbol)
    return (found[1], int(found[2], 16)) if found else None
