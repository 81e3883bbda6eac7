"""Compares results with a reference, and finds the launch at which they start to differ."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from berth import Session
from berth._api import hooks
from berth._plan import KernelOperand, Launch, Region, Space
from berth._runtime.devices.base import Bindings
from berth._runtime.names import shape_text
from berth._sizes import product


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `absolute`, plus `relative` times the largest expected one."""

    relative: float
    absolute: float
    covers_integers: bool

    def __str__(self) -> str:
        absolute = f"{self.absolute:g} plus " if self.absolute else ""
        return f"{absolute}{self.relative:g} of an output's largest magnitude"


@dataclass(frozen=True)
class Difference:
    largest: float
    allowed: float
    complaint: str  # empty if the arrays match


@dataclass(frozen=True)
class Divergence:
    """`launch` is the first to write a wrong value. Its inputs came through `unchecked`."""

    launch: Launch
    value: str
    complaint: str
    unchecked: tuple[Launch, ...]


def compare(actual: np.ndarray, expected: np.ndarray, tolerance: Tolerance) -> Difference:
    """NaN matches NaN, and an infinity itself."""
    if actual.shape != expected.shape:
        shapes = f"shape {shape_text(actual.shape)}, not {shape_text(expected.shape)}"
        return Difference(np.inf, 0, shapes)
    with np.errstate(all="ignore"):
        found, wanted = actual.astype(np.float64), expected.astype(np.float64)
        is_same = (actual == expected) | (np.isnan(found) & np.isnan(wanted))
        errors = np.where(is_same, 0, np.abs(found - wanted))
    errors[np.isnan(errors)] = np.inf
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    allowed = tolerance.absolute + tolerance.relative * scale
    if _is_integer(actual):
        errors = np.maximum(errors, ~is_same)  # a double can't tell all 64-bit integers apart
        allowed *= tolerance.covers_integers
    if not (wrong := np.count_nonzero(errors > allowed)):
        return Difference(errors.max(initial=0), allowed, "")
    worst = np.unravel_index(errors.argmax(), errors.shape)
    complaint = (
        f"{wrong:,} of {errors.size:,} elements differ; "
        f"at {shape_text(map(int, worst))} it is {actual[worst]!s}, not {expected[worst]!s}"
    )
    return Difference(errors[worst], allowed, complaint)


def first_divergence(
    session: Session,
    feed: Mapping[str, np.ndarray],
    expected: Mapping[str, np.ndarray],
    tolerance: Tolerance,
) -> Divergence | None:
    """Reads what each launch of the very program wrote, so looking changes no fusion."""
    names = [spec.name for spec in hooks.variant_for(session, feed).outputs]
    tracer = _Tracer(session, names, expected, tolerance)
    results = zip(
        session.get_outputs(), hooks.run_observed(session, feed, tracer.observe), strict=True
    )
    outputs = hooks.output_parts(session, {output.name: value for output, value in results})
    return tracer.found or tracer.blame_outputs([outputs[name] for name in names])


class _Tracer:
    def __init__(
        self,
        session: Session,
        outputs: list[str],
        expected: Mapping[str, np.ndarray],
        tolerance: Tolerance,
    ) -> None:
        self._session, self._outputs = session, outputs
        self._expected, self._tolerance = expected, tolerance
        # What could not be checked, with the launches it came through since the last check.
        self._doubts: dict[Region, dict[int, Launch]] = {}
        self.found: Divergence | None = None

    def observe(self, launch: Launch, bindings: Bindings, run: Callable[[], object]) -> None:
        run()
        if self.found:
            return
        suspects = self._suspects([o.region for o in launch.operands if not o.written])
        for operand in (operand for operand in launch.operands if operand.written):
            complaint = self._check(operand, bindings)
            if complaint and not self.found:
                self.found = Divergence(launch, operand.value, complaint, suspects)
            self._doubts = {r: d for r, d in self._doubts.items() if not _holds(operand.region, r)}
            if complaint is None:
                self._doubts[operand.region] = {each.step: each for each in (*suspects, launch)}

    def blame_outputs(self, outputs: list[np.ndarray]) -> Divergence | None:
        """For an output whose writer names no value, such as a copy."""
        for number, (name, actual) in enumerate(zip(self._outputs, outputs, strict=True)):
            complaint = compare(actual, self._expected[name], self._tolerance).complaint
            if complaint and (
                found := self._suspects([Region(Space.OUTPUT, number, 0, actual.nbytes)])
            ):
                return Divergence(found[-1], name, complaint, found[:-1])
        return None

    def _check(self, operand: KernelOperand, bindings: Bindings) -> str | None:
        expected = self._expected.get(operand.value)
        if expected is None or expected.size != product(operand.shape):
            return None
        actual = hooks.read_operand(self._session, bindings, operand).reshape(expected.shape)
        if _is_integer(actual) and _is_integer(expected):
            actual = actual.astype(expected.dtype)  # the plan knows only signed integers
        return compare(actual, expected, self._tolerance).complaint

    def _suspects(self, read: list[Region]) -> tuple[Launch, ...]:
        steps: dict[int, Launch] = {}
        for region, doubted in self._doubts.items():
            if any(_overlap(region, other) for other in read):
                steps |= doubted
        return tuple(steps[step] for step in sorted(steps))


def _is_integer(array: np.ndarray) -> bool:
    return array.dtype.kind in "biu"


def _overlap(a: Region, b: Region) -> bool:
    is_same_buffer = (a.space, a.index) == (b.space, b.index)
    return is_same_buffer and bool(
        a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes
    )


def _holds(a: Region, b: Region) -> bool:
    is_inside = a.offset <= b.offset and b.offset + b.nbytes <= a.offset + a.nbytes
    return _overlap(a, b) and bool(is_inside)
