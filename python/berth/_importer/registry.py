"""The table of op importers, and what an importer learns about its node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from .faults import Invalid
from .graph import Graph
from .tensor import Tensor

_Choice = TypeVar("_Choice")
Adapter = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]


class Runner(Protocol):
    def __call__(
        self, graph: Graph, arguments: Sequence[Tensor], adapt: Adapter = dict
    ) -> list[Tensor]:
        """Imports a subgraph of the node. `adapt` may change the values that it captures."""


@dataclass(frozen=True)
class Call:
    """One node. `call["axis"]` is an attribute, the schema's default for it, or None."""

    op_type: str
    version: int  # the opset that last changed the op
    attributes: Mapping[str, Any]
    outputs: tuple[str, ...]
    run: Runner
    seeds: Tensor | None  # the session's seed and the run's number, if the model draws any

    def __getitem__(self, name: str) -> Any:
        return self.attributes.get(name)

    def get(self, name: str, default: Any) -> Any:
        return self.attributes.get(name, default)

    def one_of(self, name: str, *allowed: str) -> str:
        """A string attribute. Versions of the op that lack it behave like the first value."""
        value = self.get(name, allowed[0])
        if value not in allowed:
            raise Invalid(f"its {name} is {value!r}, not one of {', '.join(allowed)}")
        return value

    def choose(self, name: str, choices: Mapping[str, _Choice]) -> _Choice:
        return choices[self.one_of(name, *choices)]

    def wants(self, output: int) -> bool:
        return any(self.outputs[output : output + 1])


# Takes the call and then the node's inputs, with None for those that it omits.
Importer = Callable[..., Tensor | Sequence[Tensor | None]]
_Function = TypeVar("_Function", bound=Importer)

IMPORTERS: dict[str, Importer] = {}  # by the op's name, after its domain if it has one
# For operands that hold open sizes. Such an importer gives None to leave the node to the usual one.
SIZE_IMPORTERS: dict[str, Callable[..., Tensor | None]] = {}
REFUSED: dict[str, str] = {}  # why


def imports(*op_types: str) -> Callable[[_Function], _Function]:
    """Registers an importer. An op without one is expanded to its schema's function body."""

    def register(importer: _Function) -> _Function:
        for op_type in op_types:
            assert op_type not in IMPORTERS, f"{op_type} has two importers"
            IMPORTERS[op_type] = importer
        return importer

    return register


def refuse(reason: str, *op_types: str) -> None:
    REFUSED.update(dict.fromkeys(op_types, reason))
