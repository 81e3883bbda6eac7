"""The logits of every step of a generation, beside ONNX Runtime's.

Berth runs each step twice, with a state and with the cache fed back, from one compile. All engines
are fed the reference's greedy tokens. An error is a share of the step's largest logit, and the
worst step counts. A model that lets its products round their inputs to bytes is judged against the
same model without that leave, and ONNX Runtime's own error stands beside Berth's.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
from latency import onnxruntime_session
from models import SENTENCE
from workloads import DECODERS, fetch, one_of

import berth
from berth._api import hooks
from berth.tools._generation.folder import Folder

Step = tuple[np.ndarray | None, np.ndarray]  # the tokens, unless they are chosen, and their mask


class Sequence:
    """One engine's way through a generation."""

    def __init__(self, session: Any, batch: int, head_size: int, state: Any = None) -> None:
        self._session, self._state = session, state
        self._names = [each.name for each in session.get_inputs()]
        self._cache = {
            each.name: np.zeros((batch, each.shape[1], 0, head_size), np.float32)
            for each in session.get_inputs()
            if each.name.startswith("past") and not state
        }

    def logits(self, tokens: np.ndarray, mask: np.ndarray) -> np.ndarray:
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -tokens.shape[1] :]
        values = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}
        feed = {name: values[name] for name in self._names if name in values}
        if self._state:
            return self._session.run(["logits"], feed, state=self._state)[0]
        presents = [name.replace("past_key_values", "present") for name in self._cache]
        logits, *cache = self._session.run(["logits", *presents], feed | self._cache)
        self._cache = dict(zip(self._cache, cache, strict=True))
        return logits


def scenarios(prompt: list[int], steps: int, pads_right: bool) -> Iterator[tuple[str, list[Step]]]:
    tokens, ones = np.array([prompt]), np.ones((1, len(prompt)), np.int64)
    greedy, few = (None, ones[:, :1]), min(steps, 8)
    yield f"{steps} tokens", [(tokens, ones), *[greedy] * (steps - 1)]
    yield "Second prompt", [(tokens, ones), greedy, (tokens[:, 3:], ones[:, 3:]), *[greedy] * few]
    mask = np.concatenate([ones, ones * (np.arange(len(prompt)) < 5)])[
        :, :: 1 if pads_right else -1
    ]
    yield "Padded batch", [(tokens.repeat(2, 0), mask), *[(None, np.ones((2, 1), np.int64))] * few]


def worst_errors(reference: Sequence, others: list[Sequence], steps: list[Step]) -> np.ndarray:
    mask, errors, chosen = steps[0][1][:, :0], [], np.zeros(0)
    for given, new in steps:
        tokens, mask = chosen if given is None else given, np.concatenate([mask, new], 1)
        right = reference.logits(tokens, mask)
        distances = [abs(each.logits(tokens, mask) - right)[new > 0].max() for each in others]
        errors.append(np.array(distances) / abs(right[new > 0]).max())
        last = new.shape[1] - 1 - new[:, ::-1].argmax(1)
        chosen = right[np.arange(len(new)), last].argmax(-1)[:, None]
    return np.max(errors, 0)


def exact_session(path: Path) -> Any:
    """None if the model allows no rounding anyway."""
    model = onnx.load(path, load_external_data=False)
    levels = [a for node in model.graph.node for a in node.attribute if a.name == "accuracy_level"]
    if not levels:
        return None
    for level in levels:
        level.i = 0
    onnx.load_external_data_for_model(model, str(path.parent))
    with TemporaryDirectory() as folder:
        onnx.save(model, exact := Path(folder) / "exact.onnx")
        return onnxruntime_session(exact, 1)


def check(folder: Path, steps: int, target: str, device: str | None) -> None:
    path, prompt = folder / "model.onnx", Folder(folder).encode(SENTENCE, is_raw=True)
    peer, exact = onnxruntime_session(path, 1), exact_session(path)
    size = next(each.shape[3] for each in peer.get_inputs() if each.name.startswith("past"))
    # GroupQueryAttention counts a mask's ones, so its padding must come last.
    if pads_right := (settings := folder / "genai_config.json").exists():
        size = json.loads(settings.read_text())["model"]["decoder"]["head_size"]
    with berth.Session(path, target=target, device=device) as session:
        for name, scenario in scenarios(prompt, steps, pads_right):
            batch = len(scenario[0][1])
            state = session.new_state(sum(new.shape[1] for _, new in scenario), batch)
            others = [Sequence(session, batch, size, each) for each in (state, None)]
            others += [Sequence(peer, batch, size)] if exact else []
            errors = worst_errors(Sequence(exact or peer, batch, size), others, scenario)
            cells = [f"{error:.1e}" for error in errors] + [""] * (3 - len(errors))
            compiles = len(hooks.variants(session))
            print(f"| {folder.name} | {name} | {' | '.join(cells)} | {compiles} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", type=one_of(DECODERS), help="by default all")
    parser.add_argument("--models", type=Path, required=True, help="the folder of workloads.py")
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--device")
    arguments = parser.parse_args()
    print("| Model | Case | With state | Without | ONNX Runtime | Compiles |")
    print("| --- " * 6 + "|")
    for name in arguments.names or DECODERS:
        check(fetch(arguments.models, name), arguments.steps, arguments.target, arguments.device)


if __name__ == "__main__":
    main()
