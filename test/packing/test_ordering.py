import random
from functools import cache

import pytest

from berth.passes.memory._ordering import Task, best_order


def random_program(seed, count):
    """Task `n` writes buffer `n`, and reads those of some earlier tasks."""
    generator, tasks = random.Random(seed), []
    for number in range(count):
        read = frozenset(generator.sample(range(number), min(number, generator.randint(0, 2))))
        tasks.append(Task(read, read | {number}))
    return tasks, [generator.choice([1, 2, 5, 20]) for _ in tasks]


def bytes_during(tasks, sizes, done, task):
    started = set().union(*(tasks[t].buffers for t in (*done, task)))
    needed = set().union(*(tasks[t].buffers for t in range(len(tasks)) if t not in done))
    return sum(sizes[buffer] for buffer in started & needed)


def checked_peak(tasks, sizes, order):
    assert sorted(order) == list(range(len(tasks)))
    assert all(tasks[task].after <= set(order[:place]) for place, task in enumerate(order))
    return max(bytes_during(tasks, sizes, set(order[:n]), task) for n, task in enumerate(order))


def least_peak(tasks, sizes):
    @cache
    def after(done):
        ready = [t for t, task in enumerate(tasks) if t not in done and task.after <= done]
        peaks = (max(bytes_during(tasks, sizes, done, t), after(done | {t})) for t in ready)
        return min(peaks, default=0)

    return after(frozenset())


def test_small_programs_get_the_best_order():
    for seed in range(150):
        tasks, sizes = random_program(seed, 9)
        order = best_order(tasks, sizes)
        assert checked_peak(tasks, sizes, order) == least_peak(tasks, sizes), seed


@pytest.mark.parametrize("seed", range(5))
def test_the_order_changes_only_for_a_lower_peak(seed):
    tasks, sizes = random_program(seed, 60)
    given, order = list(range(60)), best_order(tasks, sizes)
    assert checked_peak(tasks, sizes, order) < checked_peak(tasks, sizes, given)
    assert best_order(tasks, [0] * 60) == given


def test_thousands_of_branches_run_one_by_one():
    """All the wide steps come first, then the narrow steps that read them, then one sum."""
    count = 3000
    tasks = [Task(frozenset(), frozenset([n])) for n in range(count)]
    tasks += [Task(frozenset([n]), frozenset([n, count + n])) for n in range(count)]
    tasks.append(Task(*[frozenset(range(count, 2 * count))] * 2))
    order = best_order(tasks, [100] * count + [1] * count)
    assert order == [*(task for n in range(count) for task in (n, count + n)), 2 * count]
