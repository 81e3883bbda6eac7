"""RNN, GRU and LSTM: one product for the inputs' share of all steps' gates, and then a loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..._sizes import Size, known
from .. import structure
from ..dtypes import compute_dtype
from ..element import Element, where
from ..looping import Trip, iterate
from ..primitives import elementwise, stored_as
from ..registry import Call, imports
from ..sizing import active_solver, require, require_all
from ..tensor import Span, Tensor, full
from .activations import elu, sigmoid, softplus
from .products import matmul
from .shapes import split_into

Activation = Callable[[Element], Element]

# The function of x, alpha and beta, and the defaults of as many of those two as it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Element], tuple[float, ...]]] = {
    "relu": (lambda x: x.maximum(0), ()),
    "tanh": (lambda x: x.apply("tanh"), ()),
    "sigmoid": (sigmoid, ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "leakyrelu": (lambda x, alpha: where(x < 0, x * alpha, x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: where(x > alpha, x, 0), (1,)),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).apply("tanh") * alpha, (1, 1)),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clamp(0, 1), (0.2, 0.5)),
    "elu": (elu, (1,)),
    "softsign": (lambda x: x / (abs(x) + 1), ()),
    "softplus": (softplus, ()),
}


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. Each method is a step from the inputs' share of the gates."""

    call: Call
    weights: Tensor  # [hidden, gates * hidden]
    bias: Tensor  # of the recurrence
    peepholes: Tensor
    activations: Sequence[Activation]

    def _gates(self, x: Tensor) -> list[Tensor]:
        size, axis = self.weights.shape[0], x.rank - 1
        return split_into(x, axis, [size] * int(x.shape[axis] // size))

    def _clip(self, x: Element) -> Element:
        limit = self.call["clip"]
        return x if limit is None else x.clamp(-limit, limit)

    def _summed(self, share: Tensor, hidden: Tensor) -> Tensor:
        product = matmul(hidden, self.weights)
        return elementwise(lambda a, b, bias: a + b + bias, product, share, self.bias)

    def rnn(self, share: Tensor, hidden: Tensor) -> list[Tensor]:
        (f,) = self.activations
        return [elementwise(lambda x: f(self._clip(x)), self._summed(share, hidden))]

    def gru(self, share: Tensor, hidden: Tensor) -> list[Tensor]:
        (f, g), size = self.activations, self.weights.shape[0]
        resets_late = self.call["linear_before_reset"]
        first = Span(0, (3 if resets_late else 2) * size)
        product = matmul(hidden, self.weights.slice({1: first}))
        own = self._gates(elementwise(Element.__add__, product, self.bias.slice({0: first})))
        shares = self._gates(share)
        update, reset = (
            elementwise(lambda a, b: f(self._clip(a + b)), shares[n], own[n]) for n in (0, 1)
        )
        memory = elementwise(Element.__mul__, reset, own[2] if resets_late else hidden)
        if not resets_late:
            memory = matmul(memory, self._gates(self.weights)[2])
            memory = elementwise(Element.__add__, memory, self._gates(self.bias)[2])

        def blend(update: Element, share: Element, memory: Element, hidden: Element) -> Element:
            return (1 - update) * g(self._clip(share + memory)) + update * hidden

        return [elementwise(blend, update, shares[2], memory, hidden)]

    def lstm(self, share: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        f, g, h = self.activations
        admit, emit, keep, candidate = self._gates(self._summed(share, hidden))
        peep_admit, peep_emit, peep_keep = self._gates(self.peepholes)

        def gate(x: Tensor, peephole: Tensor, cell: Tensor) -> Tensor:
            return elementwise(lambda x, p, c: f(self._clip(x + p * c)), x, peephole, cell)

        admit = gate(admit, peep_admit, cell)
        coupled = self.call["input_forget"]
        keep = elementwise(lambda i: 1 - i, admit) if coupled else gate(keep, peep_keep, cell)
        cell = elementwise(
            lambda k, c, a, x: k * c + a * g(self._clip(x)), keep, cell, admit, candidate
        )
        return [elementwise(lambda e, c: e * h(c), gate(emit, peep_emit, cell), cell), cell]


class _Kind(NamedTuple):
    step: Callable[..., list[Tensor]]
    gates: int
    states: int
    activations: list[str]


_KINDS = {
    "RNN": _Kind(_Cell.rnn, 1, 1, ["Tanh"]),
    "GRU": _Kind(_Cell.gru, 3, 1, ["Sigmoid", "Tanh"]),
    "LSTM": _Kind(_Cell.lstm, 4, 2, ["Sigmoid", "Tanh", "Tanh"]),
}


@imports(*_KINDS)
def recurrent(call: Call, x: Tensor, w: Tensor, r: Tensor, *rest: Tensor | None) -> list[Tensor]:
    bias, lengths, *initial, peepholes = (*rest, *[None] * 5)[:5]
    ways = call.choose("direction", {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]})
    order = (1, 0, 2) if call["layout"] else (0, 1, 2)
    x = x.transpose(*order)
    (steps, batch, _), size = x.shape, r.dims(3)[2]
    require_all((steps, size), "its sequence or its state is empty")
    starts = [
        _sides(state and state.transpose(*order), x, len(ways), batch, size)
        for state in initial[: _KINDS[call.op_type].states]
    ]
    cells = _cells(call, len(ways), x, w, r, bias, peepholes)
    lengths = lengths and lengths.reshape((batch, 1))
    passes = [
        _run(cell, shares, state, lengths, way)
        for (cell, shares), way, *state in zip(cells, ways, *starts, strict=True)
    ]
    history, *finals = zip(*passes, strict=True)
    y = structure.stack(history, 1).move_axis(2, 0 if call["layout"] else 2)
    results = [y, *(structure.stack(final, 0).transpose(*order) for final in finals)]
    return [stored_as(result, x.dtype) for result in results]


def _sides(operand: Tensor | None, x: Tensor, *shape: Size) -> list[Tensor]:
    """Each direction's part of an operand, or of zeros, in the type in which `x` is computed."""
    operand = operand or full(shape, 0, x.dtype)
    operand = operand.conformed(shape, f"it needs {list(shape)}, not {list(operand.shape)}")
    wide = stored_as(operand, compute_dtype(x.dtype))
    return [wide.select(0, side) for side in range(shape[0])]


def _cells(
    call: Call, sides: int, x: Tensor, w: Tensor, r: Tensor, b: Tensor | None, p: Tensor | None
) -> Iterator[tuple[_Cell, Tensor]]:
    """Each direction's cell, and the inputs' share of its gates at all steps."""
    kind, size = _KINDS[call.op_type], r.shape[2]
    activations, width = _activations(call, kind.activations * sides), kind.gates * size
    for inward, onward, biases, peepholes in zip(
        _sides(w, x, sides, width, x.shape[2]),
        _sides(r, x, sides, width, size),
        _sides(b, x, sides, 2 * width),
        _sides(p, x, sides, 3 * size),
        strict=True,
    ):
        input_bias, own_bias = split_into(biases, 0, [width, width])
        product = matmul(stored_as(x, inward.dtype), inward.transpose(1, 0))
        functions = [next(activations) for _ in kind.activations]
        cell = _Cell(call, onward.transpose(1, 0), own_bias, peepholes, functions)
        yield cell, elementwise(Element.__add__, product, input_bias)


def _run(
    cell: _Cell, shares: Tensor, state: list[Tensor], lengths: Tensor | None, way: int
) -> list[Tensor]:
    """The hidden state of every step, and then the last states."""
    step, zero = _KINDS[cell.call.op_type].step, full((), 0, shares.dtype)

    def trip(time: Size, old: Sequence[Tensor]) -> Trip:
        new = step(cell, shares.select(0, time), *old)
        kept = [_within(lengths, time, *pair) for pair in zip(new, old, strict=True)]
        return Trip(kept, [_within(lengths, time, new[0], zero)])

    with active_solver().late.within(way):
        *lasts, history = iterate(shares.shape[0], state, trip, is_backward=way < 0)
    # A sequence of no steps ends in zeros, as in ONNX Runtime.
    return [history, *(_within(lengths, 0, last, zero) for last in lasts)]


def _within(lengths: Tensor | None, time: Size, inside: Tensor, after: Tensor) -> Tensor:
    if not lengths or (lengths.array is not None and known(time < int(lengths.array.min()))):
        return inside
    return elementwise(lambda a, b, length: where(length > time, a, b), inside, after, lengths)


def _activations(call: Call, defaults: list[str]) -> Iterator[Activation]:
    names = call["activations"] or defaults
    require(len(names) >= len(defaults), f"it needs {len(defaults)} activations")
    given = [iter(call[name] or ()) for name in ("activation_alpha", "activation_beta")]
    for name in names:
        require(name.lower() in _ACTIVATIONS, f"{name!r} is not an activation")
        function, fallbacks = _ACTIVATIONS[name.lower()]
        parameters = [next(values, other) for values, other in zip(given, fallbacks, strict=False)]
        yield _bound(function, parameters)


def _bound(function: Callable[..., Element], parameters: Sequence[float]) -> Activation:
    return lambda x: function(x, *parameters)
