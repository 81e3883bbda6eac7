"""Packs one problem: greedily first, and by search only while the result is above its goal."""

import itertools
import random

import numpy as np

from .problem import Problem
from .search import Search, attempt_work
from .skyline import place_greedily

_DEAD_ENDS = 200  # in one attempt
# Attempts aim in turn at these shares of the way from the goal to the best height so far.
_AMBITIONS = (0, 0.5, 0, 0.25, 0.8)
_NOISE = 0.3


def solve(problem: Problem, goal: int, work: int) -> tuple[np.ndarray, int]:
    """The offsets, and how much of the work it took. A height of `goal` is good enough."""
    best = None
    for priority in problem.priorities:
        offsets = place_greedily(problem, priority)
        if best is None or problem.height(offsets) < problem.height(best):
            best = offsets
        if problem.height(best) <= goal:
            return best, 0
    if attempt_work(problem) > work:
        return best, 0
    search, noise = Search(problem), random.Random(0)
    plans = zip(itertools.cycle(_AMBITIONS), itertools.cycle(problem.priorities))
    while (gap := problem.height(best) - goal) > 0 and search.work < work:
        ambition, priority = next(plans)
        jitter = [1 + _NOISE * (2 * noise.random() - 1) for _ in range(problem.count)]
        capacity = goal + int(ambition * gap)
        found = search.attempt(capacity, priority * jitter, _DEAD_ENDS, work - search.work)
        best = best if found is None else found
    return best, search.work
