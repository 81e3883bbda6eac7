"""Feeds tokens to a decoder whose cache is a state, and chooses the next from its logits."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from berth import InputError, ModelError, Session
from berth._api import hooks
from berth._api.opening import is_artifact
from berth._compiler.model_compiler import CompileOptions, ModelCompiler
from berth._runtime.devices import find_device

_CHUNK = 512  # tokens of a prompt in one run, which bounds the arena
_COUNTS = ("num_logits_to_keep", "logits_to_keep")  # inputs of some exports


def open_decoder(
    model: Path,
    target: str | None = None,
    device: str | None = None,
    threads: int | None = None,
    **options: Any,
) -> Session:
    """A model is compiled for one sequence, and for the logits of its last position only."""
    if is_artifact(model):
        return Session(model, target=target, device=device, threads=threads)
    target = target or find_device(device or "cpu").default_target()
    compiler = ModelCompiler(model, target, CompileOptions(for_generation=True, **options))
    batches = (each.shape[0] for each in compiler.inputs if each.name == "input_ids" and each.shape)
    dims = {name: 1 for name in batches if isinstance(name, str)}
    return Session(compiler, device=device, threads=threads, dims=dims)


class Decoder:
    """One sequence of at most `capacity` tokens."""

    def __init__(self, session: Session, capacity: int) -> None:
        self._session = session
        self.length = 0  # in tokens, which a windowed or recurrent state doesn't count
        inputs = [each for each in hooks.declared_inputs(session) if not each.has_default]
        self._types = {i.name: i.dtype for i in inputs if not i.name.startswith("past")}
        self._counts = {
            i.name: np.ones([1] * len(i.shape or ())) for i in inputs if i.name in _COUNTS
        }
        if unknown := self._types.keys() - self._values([]).keys():
            raise ModelError(f"the model needs {min(unknown)!r}, which a prompt doesn't give")
        if len(self._types) == len(inputs):
            raise ModelError(
                "the model has no cache (past_key_values.*); "
                "export it with the task text-generation-with-past"
            )
        self._state = session.new_state(capacity=capacity)

    def reset(self) -> None:
        self._state.reset()
        self.length = 0

    def feed(self, tokens: Sequence[int]) -> np.ndarray:
        """The logits of the token that follows these."""
        if not tokens:
            raise InputError("the prompt has no tokens")
        for first in range(0, len(tokens), _CHUNK):
            values = self._values(part := tokens[first : first + _CHUNK])
            feed = {name: np.asarray(values[name], dtype) for name, dtype in self._types.items()}
            (logits,) = self._session.run(["logits"], feed, state=self._state)
            self.length += len(part)
        return logits[0, -1]

    def _values(self, tokens: Sequence[int]) -> dict[str, Any]:
        held = self.length
        positions = np.arange(held, held + len(tokens))
        return {
            "input_ids": [tokens],
            "attention_mask": np.ones((1, held + len(tokens)), np.int64),
            "position_ids": positions[None],
            "cache_position": positions,
            "use_cache_branch": [held > 0],
            **self._counts,
        }


class Sampler:
    """Draws from the fewest tokens whose shares reach `top_p`. Temperature 0 is greedy."""

    def __init__(self, temperature: float = 0, top_p: float = 1, seed: int | None = None) -> None:
        self._temperature, self._top_p = temperature, top_p
        self._random = np.random.default_rng(seed)

    def __call__(self, logits: np.ndarray) -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise ModelError(f"the model's largest logit is {logits[best]}")
        if not self._temperature:
            return best
        with np.errstate(over="ignore"):
            weights = np.exp((logits.astype(np.float64) - logits[best]) / self._temperature)
        tokens = np.arange(len(weights))
        if self._top_p < 1:
            # The tokens below this weight all fit into what is left out, so they need no sorting.
            total = weights.sum()
            (tokens,) = np.nonzero(weights >= min((1 - self._top_p) * total / len(weights), 1))
            tokens = tokens[np.argsort(-weights[tokens], stable=True)]
            tokens = tokens[: np.searchsorted(weights[tokens].cumsum(), self._top_p * total) + 1]
        sums = weights[tokens].cumsum()
        return int(tokens[np.searchsorted(sums, self._random.random() * sums[-1], "right")])
