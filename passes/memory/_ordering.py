"""Orders tasks so that few bytes are live at once. Finding the best order is NP-hard.

Two quick orders come first: the given one, and a depth-first one that does the hungriest operand
first (Sethi and Ullman). In both, a task that frees as much as it takes runs as soon as it can.
A beam search follows, which is exact where few tasks are ever ready at once.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from typing import NamedTuple

_BEAM_WIDTH = 48
_BEAM_TASKS = 2000  # its sets are bit masks, which grow with the program
_BEAM_STEPS = 60_000


@dataclass(frozen=True)
class Task:
    """A buffer is live from the first task that uses it to the last."""

    after: frozenset[int]  # the numbers of earlier tasks
    buffers: frozenset[int]


def best_order(tasks: Sequence[Task], sizes: Sequence[int]) -> list[int]:
    """The given order, unless one with a lower peak is found."""
    graph, given = _Graph(tasks, sizes), list(range(len(tasks)))
    unbeatable = max((graph.size_of(task.buffers) for task in tasks), default=0)
    if graph.peak(given) == unbeatable:
        return given
    best = min(given, *map(graph.freeing_early, (given, graph.depth_first())), key=graph.peak)
    if len(tasks) > _BEAM_TASKS or graph.peak(best) == unbeatable:
        return best
    return _Beam(graph).order_below(graph.peak(best)) or best


class _Graph:
    def __init__(self, tasks: Sequence[Task], sizes: Sequence[int]) -> None:
        self.tasks, self.sizes = tasks, sizes
        self.followers: list[list[int]] = [[] for _ in tasks]
        self.users: list[list[int]] = [[] for _ in sizes]
        for number, task in enumerate(tasks):
            for earlier in task.after:
                self.followers[earlier].append(number)
            for buffer in task.buffers:
                self.users[buffer].append(number)

    def size_of(self, buffers: Iterable[int]) -> int:
        return sum(self.sizes[buffer] for buffer in buffers)

    def taken_and_freed(self, task: int, users_left: Sequence[int]) -> tuple[int, int]:
        buffers = self.tasks[task].buffers
        taken = self.size_of(b for b in buffers if users_left[b] == len(self.users[b]))
        return taken, self.size_of(b for b in buffers if users_left[b] == 1)

    def peak(self, order: Iterable[int]) -> int:
        users_left, live, peak = [*map(len, self.users)], 0, 0
        for task in order:
            taken, freed = self.taken_and_freed(task, users_left)
            peak, live = max(peak, live + taken), live + taken - freed
            for buffer in self.tasks[task].buffers:
                users_left[buffer] -= 1
        return peak

    def freeing_early(self, order: Iterable[int]) -> list[int]:
        users_left = [set(users) for users in self.users]
        counts, waiting = [*map(len, users_left)], [len(task.after) for task in self.tasks]
        done: dict[int, None] = {}
        for due in order:
            pending = [due]
            while pending:
                if (task := pending.pop()) in done or waiting[task]:
                    continue
                taken, freed = self.taken_and_freed(task, counts)
                if task != due and taken > freed:
                    continue
                done[task] = None
                for follower in reversed(self.followers[task]):
                    waiting[follower] -= 1
                    if not waiting[follower]:
                        pending.append(follower)
                for buffer in self.tasks[task].buffers:
                    users_left[buffer].remove(task)
                    counts[buffer] -= 1
                    if counts[buffer] == 1:
                        pending += users_left[buffer]
        return list(done)

    def depth_first(self) -> list[int]:
        """It estimates each task's needs as if the graph were a tree."""
        peaks: list[int] = []
        kept: list[int] = []
        operands: list[list[int]] = []
        for number, task in enumerate(self.tasks):
            operands.append(sorted(task.after, key=lambda t: (kept[t] - peaks[t], t)))
            peak, held = self.size_of(task.buffers), 0
            for operand in operands[number]:
                peak, held = max(peak, held + peaks[operand]), held + kept[operand]
            peaks.append(peak)
            kept.append(self.size_of(b for b in task.buffers if self.users[b][-1] != number))
        done: dict[int, None] = {}
        last = [number for number, followers in enumerate(self.followers) if not followers]
        stack = [(-1, iter(last))]
        while stack:
            if (operand := next((t for t in stack[-1][1] if t not in done), -1)) < 0:
                done[stack.pop()[0]] = None
            else:
                stack.append((operand, iter(operands[operand])))
        return list(done)[:-1]


class _State(NamedTuple):
    live: int
    peak: int
    ready: tuple[int, ...]
    last: int = -1
    before: "_State | None" = None


class _Beam:
    """Keeps, of the sets of tasks that could have run so far, those that hold the fewest bytes."""

    def __init__(self, graph: _Graph) -> None:
        self._graph = graph
        self._after = [_mask(task.after) for task in graph.tasks]
        users = [*map(_mask, graph.users)]
        self._uses = [[(users[b], graph.sizes[b]) for b in task.buffers] for task in graph.tasks]

    def order_below(self, limit: int) -> list[int] | None:
        first = tuple(task for task, after in enumerate(self._after) if not after)
        states, steps = {0: _State(0, 0, first)}, 0
        for _ in self._after:
            steps += sum(len(state.ready) for state in states.values())
            if steps > _BEAM_STEPS or not (states := self._advance(states, limit)):
                return None
        (state,), order = states.values(), []
        while state.before:
            order.append(state.last)
            state = state.before
        return order[::-1]

    def _advance(self, states: dict[int, _State], limit: int) -> dict[int, _State]:
        reached: dict[int, _State] = {}
        for done, state in states.items():
            for task in state.ready:
                now, uses = done | 1 << task, self._uses[task]
                during = state.live + sum(size for users, size in uses if not users & done)
                peak = max(state.peak, during)
                if peak < (reached[now].peak if now in reached else limit):
                    live = during - sum(size for users, size in uses if not users & ~now)
                    reached[now] = _State(live, peak, (), task, state)
        kept = nsmallest(_BEAM_WIDTH, reached.items(), key=lambda item: item[1][:2])
        return {now: state._replace(ready=self._ready(now, state)) for now, state in kept}

    def _ready(self, done: int, state: _State) -> tuple[int, ...]:
        assert state.before
        freed = (t for t in self._graph.followers[state.last] if not self._after[t] & ~done)
        return (*(task for task in state.before.ready if task != state.last), *freed)


def _mask(numbers: Iterable[int]) -> int:
    return sum(1 << number for number in numbers)
