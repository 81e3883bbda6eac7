"""A module's dims, and the guards that its sizes must pass."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from random import Random
from typing import Self

from .functions import evaluate, names_in
from .polynomial import FACTS, Atom, Claim, Condition, Polynomial, Size, named, terms_of
from .proofs import Prover, Sample

_SAMPLES = 48
_REACHES = (0, 2, 8, 8, 300, 100_000)  # how far above its least value a sample takes a dim


@dataclass(frozen=True)
class Axis:
    """Of the variant's input with this number."""

    input: int
    axis: int


# A run's state counts as one more input: the rows that it holds, and that it has room for.
# Both are 0 in a run without state.
HELD, RESERVED = Axis(-1, 0), Axis(-1, 1)


@dataclass(frozen=True)
class Late:
    """The source of a dim that gets its value during the run: from a kernel, or as a counter.

    Dims that get theirs at one point share a stage. Stages count from 1, in the program's order.
    """

    stage: int


@dataclass(frozen=True)
class Dimension:
    """`name` is an identifier, which sizes use, and `label` the model's own name for it.

    The range of one that comes from an axis is checked in each run. That of one that comes from
    earlier dims is a fact, wherever the guards hold. So is that of a late one, whose `min` alone
    may be negative, and whose `label` names the node that it comes from.
    """

    name: str
    source: Axis | Late | Size
    min: int = 0
    max: int | None = None
    typical: int = 1
    label: str = ""


@dataclass(frozen=True)
class Guard:
    """That `size` is at least 0, or with `is_equality` that it is 0, for the sake of `node`.

    If it `is_required`, no variant could serve the sizes that pass the earlier guards and fail
    this one, and `message` says why. `pins` names the dim that it fixes, if it does.
    """

    size: Size
    is_equality: bool = False
    node: str = ""
    message: str = ""
    is_required: bool = False
    pins: str = ""

    def holds(self, values: Mapping[str, int]) -> bool:
        value = evaluate(self.size, values)
        return value == 0 if self.is_equality else value >= 0

    def __str__(self) -> str:
        if isinstance(self.size, Polynomial):
            return str(Condition(self.size, self.is_equality))
        return f"{self.size} {'==' if self.is_equality else '>='} 0"


class Dims:
    """Like MLIR's context, the active one is implicit.

    The typical sizes must pass the guards of stage 0, which are those that name no late dim.
    """

    def __init__(self, dimensions: Iterable[Dimension] = (), guards: Iterable[Guard] = ()) -> None:
        self.dimensions: dict[str, Dimension] = {}
        self.guards = list(guards)
        self._stages: dict[str, frozenset[int]] = {}  # of the dims that rest on late ones
        self._provers: dict[frozenset[int], Prover] = {}
        for dimension in dimensions:
            self.add(dimension)
        # Functions of sizes that a guard has made equal to something else, with what to build.
        self.rewrites: dict[Atom, Size] = {}

    @contextmanager
    def active(self) -> Iterator[Self]:
        token = FACTS.set(self)
        try:
            yield self
        finally:
            FACTS.reset(token)

    def add(self, dimension: Dimension) -> Polynomial:
        self.dimensions[dimension.name] = dimension
        if isinstance(source := dimension.source, Late):
            self._stages[dimension.name] = frozenset({source.stage})
        elif not isinstance(source, Axis) and (stages := self.stages_in(source)):
            self._stages[dimension.name] = stages
        self._forget_proofs()
        return named(dimension.name)

    def add_guard(self, guard: Guard) -> None:
        self.guards.append(guard)
        self._forget_proofs()

    def copy(self) -> "Dims":
        copied = Dims(self.dimensions.values(), self.guards)
        copied.rewrites = self.rewrites
        return copied

    def restore(self, earlier: "Dims") -> None:
        """Becomes what an earlier copy is."""
        vars(self).clear()
        vars(self).update(vars(earlier.copy()))

    def _forget_proofs(self) -> None:
        self.__dict__.pop("prover", None)
        self._provers.clear()

    @property
    def has_stages(self) -> bool:
        return bool(self._stages)

    @property
    def last_stage(self) -> int:
        return max(map(max, self._stages.values()), default=0)

    def stages_in(self, *sizes: Size) -> frozenset[int]:
        """Those of the late dims on which the sizes rest."""
        names = (name for size in sizes for name in names_in(size)) if self._stages else ()
        return frozenset(stage for name in names for stage in self._stages.get(name, ()))

    def stage_of(self, *sizes: Size) -> int:
        """The stage at which all the sizes are known; 0 if the inputs' shapes decide them."""
        return max(self.stages_in(*sizes), default=0)

    def unused_name(self, stem: str) -> str:
        names = (f"{stem}{number or ''}" for number in count())
        return next(name for name in names if name not in self.dimensions)

    def values(self, chosen: Mapping[str, int] | None = None) -> dict[str, int]:
        """Every dim's size. One that follows from no others is typical unless it is `chosen`."""
        values: dict[str, int] = {}
        for name, dimension in self.dimensions.items():
            if isinstance(dimension.source, Axis | Late):
                values[name] = (chosen or {}).get(name, dimension.typical)
            else:
                values[name] = evaluate(dimension.source, values)
        return values

    def nearest(self, name: str, size: int) -> int:
        """The size, moved into the range that the dim is known to have."""
        low, high = self.prover_for(named(name)).bounds(named(name))
        return int(min(max(size, low), high))

    def proves(self, size: Size, given: tuple[Size, ...]) -> bool:
        return self.prover_for(size, *given).assuming(given).proves(size)

    def prover_for(self, *sizes: Size) -> Prover:
        """It knows a stage's facts only if the sizes rest on that stage, which a run has then
        reached. Otherwise `0 <= counter < trips` would prove that every loop has a trip.
        """
        if not (stages := self.stages_in(*sizes)):
            return self.prover
        if stages not in self._provers:
            reached, facts = set(stages), []
            for fact in sorted(self._facts(), key=self.stage_of, reverse=True):
                if self.stage_of(fact) in reached:
                    reached |= self.stages_in(fact)
                    facts.append(fact)
            self._provers[stages] = self.prover.assuming(tuple(sorted(facts, key=self.stage_of)))
        return self._provers[stages]

    @cached_property
    def prover(self) -> Prover:
        facts = [fact for fact in self._facts() if not self.stage_of(fact)]
        signed = {name for name, dimension in self.dimensions.items() if dimension.min < 0}
        prover = Prover([], signed).assuming(tuple(facts))
        prover.samples = self._samples(prover, facts)
        return prover

    def _facts(self) -> list[Size]:
        facts: list[Size] = []
        for name, dimension in self.dimensions.items():
            facts += [named(name) - dimension.min]
            facts += [] if dimension.max is None else [dimension.max - named(name)]
        for guard in self.guards:
            facts += [guard.size, -guard.size] if guard.is_equality else [guard.size]
        return facts

    def _samples(self, prover: Prover, facts: list[Size]) -> list[Sample]:
        """The typical sizes, and then others that pass the guards, to refute claims quickly."""
        samples, random = [Sample(self.values())], Random(0)
        ranges = {name: prover.bounds(named(name)) for name in self.dimensions}
        free = [name for name, d in self.dimensions.items() if isinstance(d.source, Axis | Late)]
        forms = self._equal_forms()

        def draw(name: str, reach: int) -> int:
            low, high = ranges[name]
            return int(min(max(low, -1) + random.randint(0, reach), high))

        def passes(chosen: dict[str, int]) -> bool:
            sample = self._sample(chosen, forms)
            if holds := all(sample.value(fact) >= 0 for fact in facts):
                samples.append(sample)
            return holds

        for number in range(_SAMPLES if free else 0):
            reaches = _REACHES if number else (0,)
            if not passes({name: draw(name, random.choice(reaches)) for name in free}):
                # Where guards tie many dims together, move one, or all that are equal to it.
                start, name = random.choice(samples), random.choice(free)
                tied = [n for n in free if start[n] == start[name]] if number % 2 else [name]
                moved = dict.fromkeys(tied, draw(name, random.choice(reaches)))
                passes({name: start[name] for name in free} | moved)
        return samples

    def _equal_forms(self) -> dict[str, Size]:
        """What equalities make of dims that come from axes, those of later guards first."""
        forms: dict[str, Size] = {}
        for guard in (g for g in self.guards if g.is_equality and not self.stage_of(g.size)):
            for name, dimension in reversed(self.dimensions.items()):
                sign = dict(terms_of(guard.size)).get((Atom(name),), 0)
                if abs(sign) == 1 and isinstance(dimension.source, Axis) and name not in forms:
                    forms[name] = named(name) - guard.size * sign
                    break
        return dict(reversed(forms.items()))

    def _sample(self, chosen: dict[str, int], forms: Mapping[str, Size]) -> Sample:
        def completed() -> Sample:
            sample = Sample(chosen)
            for name, dimension in self.dimensions.items():
                if not isinstance(dimension.source, Axis | Late):
                    sample[name] = sample.value(dimension.source)
            return sample

        if forms:
            sample = completed()
            for name, form in forms.items():
                chosen[name] = sample[name] = sample.value(form)
        return completed()


def active_dims() -> Dims:
    dims = FACTS.get()
    return dims if isinstance(dims, Dims) else Dims()


def typical(size: Size) -> int:
    """For heuristics only: what is chosen by it must be right at every size."""
    return active_dims().prover.samples[0].value(size) if isinstance(size, Polynomial) else size


def evident(claim: Claim) -> bool:
    """Like `known`, but it soon gives up. For when a False only leaves a needless check."""
    if not isinstance(claim, Condition):
        return claim
    return not claim.is_equality and active_dims().prover_for(claim.size).proves_quickly(claim.size)


def least(size: Size) -> int | None:
    """A number that the size is never below, if one is known."""
    return _bound(size, 0) if isinstance(size, Polynomial) else size


def most(size: Size) -> int | None:
    """A number that the size is never above, if one is known."""
    return _bound(size, 1) if isinstance(size, Polynomial) else size


def is_late(*sizes: Size) -> bool:
    """Whether any of them is known only during the run."""
    return bool(active_dims().stages_in(*sizes))


def _bound(size: Size, side: int) -> int | None:
    bound = active_dims().prover_for(size).bounds(size)[side]
    return bound if isinstance(bound, int) else None
