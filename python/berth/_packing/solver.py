"""Packs greedily first, and searches only while the result is above the lower bound."""

import itertools
import random
from collections.abc import Sequence

import numpy as np

from .problem import Problem, Request, independent_groups, most_live
from .search import Search, attempt_work
from .skyline import place_greedily

_WORK = 400_000_000  # a few seconds
_WORK_PER_BUFFER = 250_000  # where that is more
_DEAD_ENDS = 200  # that end an attempt; a long problem gets one for every other buffer
# Attempts aim in turn at these shares of the way from the goal to the best height so far.
_AMBITIONS = (0, 0.5, 0, 0.25, 0.8)
_NOISE = 0.3


def solve(buffers: Sequence[Request], effort: float) -> list[int]:
    """Packs the independent groups one by one, the fullest first."""
    offsets, goal = [0] * len(buffers), most_live(buffers)
    work = int(effort * max(_WORK, _WORK_PER_BUFFER * len(buffers)))
    groups = [(group, [buffers[n] for n in group]) for group in independent_groups(buffers)]
    groups.sort(key=lambda pair: -most_live(pair[1]))
    solved: dict[tuple[int, bytes], list[int]] = {}  # a model's layers are alike
    for number, (group, members) in enumerate(groups, 1):
        problem = Problem(members)
        key = problem.unit, np.array([problem.starts, problem.ends, problem.sizes]).tobytes()
        if key not in solved:
            share = work if number == len(groups) else work // 2
            found, spent = _solve_group(problem, goal // problem.unit, share)
            solved[key], work = (found * problem.unit).tolist(), work - spent
            goal = max(goal, problem.height(found) * problem.unit)
        for buffer, offset in zip(group, solved[key], strict=True):
            offsets[buffer] = offset
    return offsets


def _solve_group(problem: Problem, goal: int, work: int) -> tuple[np.ndarray, int]:
    """The offsets, and the work that the search took. A height of `goal` is good enough."""
    greedy = []
    for priority in problem.priorities:
        greedy.append(place_greedily(problem, priority))
        if problem.height(greedy[-1]) <= goal:
            return greedy[-1], 0
    best = min(greedy, key=problem.height)
    if attempt_work(problem) > work:
        return best, 0
    search, noise = Search(problem), random.Random(0)
    dead_ends = max(_DEAD_ENDS, problem.count // 2)
    plans = zip(itertools.cycle(_AMBITIONS), itertools.cycle(problem.priorities))
    while (gap := problem.height(best) - goal) > 0 and search.work < work:
        ambition, priority = next(plans)
        jitter = [1 + _NOISE * (2 * noise.random() - 1) for _ in range(problem.count)]
        capacity = goal + int(ambition * gap)
        found = search.attempt(capacity, priority * jitter, dead_ends, work - search.work)
        best, goal = best if found is None else found, max(goal, search.too_small + 1)
    return best, search.work
