"""The steps by which a random graph grows. To fuzz another op, add one to its family's file.

A step takes the builder and a value, and returns a new value or several. It need not check types or
shapes: if the oracle finds a node unsuitable, the step is dropped and another is tried.
"""

from contextlib import suppress

from ..builder import Builder
from ..oracle import Unsuitable
from .common import DTYPE_WEIGHTS, DTYPES, STEPS
from .control import compress, computed_size, loop  # which brings in all the other steps


def random_case(seed, target="cpu", steps=None, *, has_late_dims=True):
    """Without late dims, the graph has no loop and no size that depends on data."""
    g = Builder(seed, has_late_dims)
    dtype = g.choices(DTYPES, DTYPE_WEIGHTS)[0]
    while not g.values:
        with suppress(Unsuitable):
            g.values.append(g.input([g.any_size() for _ in range(g.randint(1, 4))], dtype))
    unused = []
    for _ in range(steps or g.randint(2, 7)):
        x, results = _grow(g)
        unused = [value for value in unused if value != x] + results
    repeated = g.choices(g.values, k=g.choice([0, 0, 1, 2]))
    return g.case([*unused[-3:], *(g.node("Identity", value) for value in repeated)], target)


def _grow(g):
    """Mostly on a recent value."""
    late = () if g.has_late_dims else (compress, computed_size, loop)
    steps = {function: weight for function, weight in STEPS.items() if function not in late}
    while True:
        x = g.choice(g.values[-2:] if g.chance(0.75) else g.values)
        with suppress(Unsuitable):
            results = g.choices([*steps], [*steps.values()])[0](g, x)
            g.values += (results := results if isinstance(results, list) else [results])
            return x, results
