"""RNN, GRU and LSTM, unrolled. The inputs' share of the gates is one product for all steps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from .. import limits, structure
from ..dtypes import compute_dtype
from ..element import Element, where
from ..faults import require
from ..primitives import elementwise, stored_as
from ..registry import Call, imports
from ..tensor import Tensor, full
from .activations import elu, sigmoid, softplus
from .products import matmul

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
_NODES_PER_STEP = 4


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
        return [x.slice({axis: range(at, at + size)}) for at in range(0, x.shape[axis], size)]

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
        first = range((3 if resets_late else 2) * size)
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


# The step, the number of gates and of states, and the default activations.
_KINDS: dict[str, tuple[Callable[..., list[Tensor]], int, int, list[str]]] = {
    "RNN": (_Cell.rnn, 1, 1, ["Tanh"]),
    "GRU": (_Cell.gru, 3, 1, ["Sigmoid", "Tanh"]),
    "LSTM": (_Cell.lstm, 4, 2, ["Sigmoid", "Tanh", "Tanh"]),
}


@imports(*_KINDS)
def recurrent(call: Call, x: Tensor, w: Tensor, r: Tensor, *rest: Tensor | None) -> list[Tensor]:
    bias, lengths, *initial, peepholes = (*rest, *[None] * 5)[:5]
    _, gates, states, defaults = _KINDS[call.op_type]
    ways = call.choose("direction", {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]})
    order = (1, 0, 2) if call["layout"] else (0, 1, 2)
    x = x.transpose(*order)
    (steps, batch, width), size, count = x.shape, r.dims(3)[2], len(ways)
    require(steps and size, "its sequence or its state is empty")
    limits.check_unrolling(steps * count * _NODES_PER_STEP)
    dtype, wide = x.dtype, compute_dtype(x.dtype)

    def widened(operand: Tensor | None, *shape: int) -> Tensor:
        operand = operand or full(shape, 0, wide)
        require(operand.shape == shape, f"it needs {list(shape)}, not {list(operand.shape)}")
        return stored_as(operand, wide)

    w, r = widened(w, count, gates * size, width), widened(r, count, gates * size, size)
    biases = widened(bias, count, 2 * gates * size).reshape((count, 2, gates * size))
    starts = [widened(s and s.transpose(*order), count, batch, size) for s in initial[:states]]
    peeps, activations = widened(peepholes, count, 3 * size), _activations(call, defaults * count)
    lengths, x, passes = lengths and lengths.reshape((batch, 1)), stored_as(x, wide), []
    for side, way in enumerate(ways):
        input_bias, own_bias = (biases.select(0, side).select(0, half) for half in (0, 1))
        shares = elementwise(
            Element.__add__, matmul(x, w.select(0, side).transpose(1, 0)), input_bias
        )
        functions = [next(activations) for _ in defaults]
        cell = _Cell(
            call, r.select(0, side).transpose(1, 0), own_bias, peeps.select(0, side), functions
        )
        passes.append(_unroll(cell, shares, [s.select(0, side) for s in starts], lengths, way))
    history, *finals = zip(*passes, strict=True)
    y = structure.stack(history, 1).move_axis(2, 0 if call["layout"] else 2)
    results = [y, *(structure.stack(final, 0).transpose(*order) for final in finals)]
    return [stored_as(result, dtype) for result in results]


def _unroll(
    cell: _Cell, shares: Tensor, state: list[Tensor], lengths: Tensor | None, way: int
) -> list[Tensor]:
    """The hidden state of every step, and then the last states."""
    step, history = _KINDS[cell.call.op_type][0], []
    for time in range(shares.shape[0])[::way]:
        new = step(cell, shares.select(0, time), *state)
        history.append(_within(lengths, time, new[0], full((), 0, new[0].dtype)))
        state = [_within(lengths, time, *pair) for pair in zip(new, state, strict=True)]
    # A sequence of no steps ends in zeros, as in ONNX Runtime.
    finals = [_within(lengths, 0, last, full((), 0, last.dtype)) for last in state]
    return [structure.stack(history[::way], 0), *finals]


def _within(lengths: Tensor | None, time: int, inside: Tensor, after: Tensor) -> Tensor:
    if not lengths or (lengths.array is not None and (lengths.array > time).all()):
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
