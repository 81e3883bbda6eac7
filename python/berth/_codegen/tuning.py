"""Lets measurements overrule the cost models. `berth tune` makes them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import xxhash
from mlir import ir

from .._ir.types import i
from .backend import Site

TUNING = "berth.tuning"  # the module's attribute: each problem's tiling, or the rank of a trial
_TRIAL = "trial"

_Tiling = TypeVar("_Tiling")


def write_tuning(module: ir.Operation, choices: Mapping[str, int]) -> None:
    numbers = {problem: ir.IntegerAttr.get(i(64), choice) for problem, choice in choices.items()}
    module.attributes[TUNING] = ir.DictAttr.get(numbers)


def _numbers(value: Any) -> Any:
    """Only what is the same in every process."""
    if is_dataclass(value):
        return [_numbers(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, tuple):
        return list(map(_numbers, value))
    return None if callable(value) else value


def _problem_id(problem: Any) -> str:
    return xxhash.xxh3_64_hexdigest(repr(_numbers(problem)).encode())


def _tiling_id(tiling: Any) -> int:
    return xxhash.xxh32_intdigest(repr(_numbers(tiling)).encode())


class Tuning:
    def __init__(self, site: Site) -> None:
        attributes = site.kernel.function.operation.parent.attributes
        self._choices: dict[str, int] = {}
        if TUNING in attributes:
            self._choices = {each.name: each.attr.value for each in attributes[TUNING]}

    def choose(
        self,
        problem: Any,
        best: _Tiling,
        candidates: Callable[[], Iterable[_Tiling]],
        cost: Callable[[_Tiling], float],
    ) -> _Tiling:
        """`best` is the cost model's choice."""
        if rank := self._choices.get(_TRIAL):
            others = sorted((each for each in candidates() if each != best), key=cost)
            return others[rank - 1] if rank <= len(others) else best
        if (wanted := self._choices.get(_problem_id(problem)) if self._choices else None) is None:
            return best
        return next((each for each in candidates() if _tiling_id(each) == wanted), best)

    def label(self, problem: Any, tiling: Any) -> str:
        """In a trial, the end of the entry's symbol, which tells the tuner what it is timing."""
        return (
            f"__{_problem_id(problem)}_{_tiling_id(tiling):08x}" if _TRIAL in self._choices else ""
        )
