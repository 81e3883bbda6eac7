"""Sizes against Python's own integers, on random expressions."""

import itertools
import operator
import pickle
import random

import numpy as np
import pytest

from berth._sizes import (
    Axis,
    Dimension,
    Dims,
    Guard,
    Undecided,
    ceil_div,
    equals,
    evaluate,
    exact_quotient,
    indicator,
    known,
    least,
    maximum,
    minimum,
    most,
    multiple_of,
    named,
    parse,
    same,
    scaled,
    strictly,
    typical,
)

a, b, c = map(named, "abc")
RANGES = {"a": range(9), "b": range(1, 8), "c": range(7)}


def dims(*claims):
    dimensions = [
        Dimension("a", Axis(0, 0), typical=4),
        Dimension("b", Axis(0, 1), 1, 7, typical=2),
        Dimension("c", Axis(0, 2), typical=5),
    ]
    return Dims(dimensions, [Guard(claim.size, claim.is_equality) for claim in claims]).active()


BINARY = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (minimum, np.minimum),
    (maximum, np.maximum),
    (lambda x, y: indicator(x >= y), lambda x, y: 1 * (x >= y)),
    (lambda x, y: indicator(equals(x, y)), lambda x, y: 1 * (x == y)),
]
GRID = dict(zip(RANGES, np.array(list(itertools.product(*RANGES.values()))).T, strict=True))


def expression(rng, depth):
    """A size, and its values on the grid."""
    if not depth or rng.random() < 0.15:
        leaf = rng.choice([*RANGES, rng.randrange(-3, 9)])
        return (named(leaf), GRID[leaf]) if leaf in RANGES else (leaf, GRID["a"] * 0 + leaf)
    size, values = expression(rng, depth - 1)
    if rng.random() < 0.3:
        function = rng.choice([operator.floordiv, operator.mod])
        divisor, divisors = rng.choice([(2, 2), (3, 3), (4, 4), (-2, -2), (b, GRID["b"])])
        return function(size, divisor), function(values, divisors)
    other, other_values = expression(rng, depth - 1)
    symbolic, numeric = rng.choice(BINARY)
    return symbolic(size, other), numeric(values, other_values)


@pytest.mark.parametrize("seed", range(4))
def test_values_and_proofs_agree_with_integers(seed):
    rng, proved = random.Random(seed), 0
    allowed = (GRID["a"] + GRID["b"] <= GRID["c"] + 2) | (seed % 2 == 0)
    with dims(*[a + b <= c + 2][: seed % 2]):
        for _ in range(150):
            size, values = expression(rng, 3)
            for point in rng.sample(list(np.flatnonzero(allowed)), 4):
                assert evaluate(size, {n: int(v[point]) for n, v in GRID.items()}) == values[point]
            values = values[allowed]
            low, high = int(values.min()), int(values.max())
            assert not known(size > low) and not known(size < high)
            assert least(size) is None or least(size) <= low
            assert most(size) is None or most(size) >= high
            assert not multiple_of(size) or not (values % multiple_of(size)).any()
            assert parse(str(size)) == size == pickle.loads(pickle.dumps(size))
            proved += known(size >= low)
    assert proved > 75


def test_equal_sizes_have_one_form():
    with dims():
        assert ((a - 1) // 2 + 1 - 1) // 2 + 1 == ceil_div(a, 4) == -(-a // 4)
        assert (384 * a * b) // (12 * b) == 32 * a
        assert exact_quotient(a * a - c * c, a + c) == a - c
        assert exact_quotient(a + 1, 2) is None
        assert (minimum(b, 512), maximum(b - 1, 0), scaled(a, 0.5)) == (b, b - 1, a // 2)
        assert evaluate(scaled(a, 0.7), {"a": 10}) == int(np.float32(0.7) * np.float32(10))
        assert typical(3 * a * c + b) == 62


def test_proofs_use_guards_and_assumptions():
    with dims():
        assert known(2 * (a // 2) <= a) and known(ceil_div(a, 8) * 8 >= a)
        assert known(minimum(a, c) * b <= a * b) and known(ceil_div(a, b) * b >= a)
        assert not known(a * c >= c) and known(a * c >= c, given=[a >= 1])
        assert known(a >= 1, given=[a * c >= 1]) and not known(a + b <= c)
    with dims(a + b <= c + 1, (a - 2) // 2 >= 1):
        assert known(64 * b * (a + b) <= 64 * b * (c + 1)) and least(a) == 4


@pytest.mark.parametrize("ask", [int, range, lambda n: bool(n > 2), lambda n: min(n, 3), float])
def test_a_question_that_depends_on_the_run_raises(ask):
    with dims(), pytest.raises(Undecided):
        ask(a)


def test_equality_is_strict_on_request():
    with dims():
        assert a != c and a != 0
        with strictly():
            assert b != 0 and a != a + 1 and not same((a, b), (c, b))
            with pytest.raises(Undecided):
                _ = a == c


@pytest.mark.parametrize("text", ["", "a/2", "1.5", "f(a)", "min(a)", "a b", "scale(a, b, 0)"])
def test_text_that_is_no_size_is_refused(text):
    with pytest.raises(ValueError, match="is not a size"):
        parse(text)


def test_facts_of_a_high_degree_do_not_hide_a_short_proof():
    names = "held", "room", "n", "m"
    guards = [
        Guard(parse("3 - n")),
        Guard(parse("24*n - 8*n*n - 8*n*m"), is_equality=True),
        Guard(parse("3 - n - m"), is_equality=True),
        Guard(parse("n - held")),
    ]
    sizes = zip(names, (0, 9, 1, 2), strict=True)
    every = [Dimension(name, Axis(0, k), typical=size) for k, (name, size) in enumerate(sizes)]
    with Dims(every, guards).active():
        assert known(parse("held") <= parse("room"), [parse("room") >= parse("n + 8")])


def test_a_dict_tells_sizes_apart_whose_numbers_have_one_hash():
    with dims(), strictly():
        assert len({a - c, a - 2 * c, *(a * (2**70 + k * (2**61 - 1)) - c for k in (0, 1))}) == 4


def test_many_facts_do_not_hide_what_one_argument_of_a_maximum_proves():
    names = ["held", "room", "rows", *(f"past{n}" for n in range(12))]
    held, room, length, *pasts = map(named, names)
    dimensions = [Dimension(name, Axis(0, axis), typical=1) for axis, name in enumerate(names)]
    guards = [Guard(size - held) for size in (*pasts, length)]
    # These leave no sample that would refute a wrong turn.
    guards += [Guard(past * past - 1, is_equality=True) for past in pasts]
    guards += [Guard(length * length - 1, is_equality=True)]
    guards += [Guard(x - y) for x, y in itertools.permutations(pasts, 2)]
    with Dims(dimensions, guards).active():
        assert known(held <= maximum(length, room))
