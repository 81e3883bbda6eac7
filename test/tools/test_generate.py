"""`berth generate` on a small made-up decoder, against ONNX Runtime's greedy tokens."""

import json
import shutil

import numpy as np
import onnx
import pytest

from berth._api import hooks
from berth.tools._generation import decoder as decoding
from berth.tools.cli import main
from support.decoders import POSITIONS, VOCABULARY, decoder, empty_cache, write_folder
from support.graphs import assert_close, parse_model, run_onnxruntime

MODEL = decoder(layers=1)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_folder(MODEL, tmp_path_factory.mktemp("decoder"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "decoder")


def last_logits(tokens, model=MODEL, rows=0):
    feeds = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
    return run_onnxruntime(model, feeds | empty_cache(model, 1, rows))[0][0, -1]


def greedy(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(last_logits(tokens).argmax()))
    return tokens[len(prompt) :]


def generate(capsys, *arguments):
    assert main(["generate", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_text_streams_until_the_limit_or_an_end_token(folder, capsys):
    expected = greedy([1, 7, 30, 2], 9)
    assert main(["generate", str(folder), "--prompt", "w7 w30", "--max-tokens", "9"]) == 0
    text, speed = capsys.readouterr()
    assert text == " ".join(f"w{token}" for token in expected) + "\n"
    assert "prompt: 4 tokens" in speed and "generated: 9 tokens" in speed
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [expected[-1]]}))
    result = generate(capsys, folder, "--prompt", "w7 w30")
    assert result["tokens"] == expected[: expected.index(expected[-1])]
    assert result["stop_reason"] == "end_token"


def test_a_full_context_ends_the_text(folder, capsys):
    result = generate(capsys, folder, "--raw", "--prompt", "w5 w6 " * (POSITIONS // 2 - 1))
    assert result["tokens"] == greedy([5, 6] * (POSITIONS // 2 - 1), 3)
    assert result["stop_reason"] == "context_length"


def test_a_seed_repeats_a_draw(folder, capsys):
    flags = folder, "--prompt", "w3", "--max-tokens", 12, "--temperature", 2, "--seed"
    first, again, other = (generate(capsys, *flags, seed)["tokens"] for seed in (1, 1, 2))
    assert first == again != other


def test_a_long_prompt_goes_in_parts_and_only_its_last_logits_are_computed(folder, monkeypatch):
    monkeypatch.setattr(decoding, "_CHUNK", 7)
    with decoding.open_decoder(folder / "model.onnx") as session:
        assert_close(decoding.Decoder(session, 20).feed([*range(20)]), last_logits(range(20)))
        (variant,) = hooks.variants(session)
    assert variant.outputs[0].shape == (1, 1, VOCABULARY)
    assert not any(buffer.shape[-1:] == (VOCABULARY,) for buffer in variant.buffers)


def test_a_windowed_cache_is_kept_whole(tmp_path):
    onnx.save(model := decoder(layers=1, window=4), tmp_path / "model.onnx")
    with decoding.open_decoder(tmp_path / "model.onnx") as session:
        sequence = decoding.Decoder(session, 20)
        sequence.feed([*range(9)])
        assert_close(sequence.feed([9]), last_logits(range(10), model, 4))
        (variant,) = hooks.variants(session)
    assert len(variant.growths) == 2


def test_a_decoder_whose_state_counts_no_tokens(folder, capsys):
    model = parse_model(
        """g (int64[1, s] input_ids, int64[1, s] position_ids, int64 num_logits_to_keep,
              int64[1, 1] past_sum) => (float[1, 1, 80] logits, int64[1, 1] present_sum) {
            both = Add(input_ids, position_ids)
            new = ReduceSum(both)
            present_sum = Add(past_sum, new)
            token = Mul(present_sum, num_logits_to_keep)
            logits = Gather(table, token)
        }""",
        table=np.eye(VOCABULARY, dtype=np.float32),
    )
    onnx.save(model, folder / "model.onnx")
    result = generate(capsys, folder, "--raw", "--prompt", "w1 w2", "--max-tokens", 3)
    assert result["tokens"] == [4, 10, 23]


def test_top_p_keeps_the_fewest_tokens_that_reach_it():
    logits, sample = np.log([0.15, 0.5, 0.05, 0.3]), decoding.Sampler(1, 0.7, seed=0)
    counts = np.bincount([sample(logits) for _ in range(2000)], minlength=4)
    np.testing.assert_allclose(counts / 2000, [0, 0.625, 0, 0.375], rtol=0.1)


@pytest.mark.parametrize(
    ("file", "contents", "prompt", "message"),
    [
        (
            "config.json",
            '{"n_positions": 4}',
            "w1 w2 w3",
            "it has 5 tokens, and the model takes at",
        ),
        ("config.json", "{", "w1", "config.json is not valid JSON"),
        ("tokenizer_config.json", "{}", "", "the prompt is empty"),
        ("tokenizer.json", "[]", "w1", "tokenizer.json is not a tokenizer"),
        ("tokenizer.json", None, "w1", "--tokenizer"),
        ("model.onnx", None, "w1", "has no model.onnx"),
        ("chat_template.jinja", "{{ raise_exception('no system') }}", "w1", "fails: no system"),
    ],
)
def test_bad_input(folder, capsys, file, contents, prompt, message):
    (folder / file).unlink() if contents is None else (folder / file).write_text(contents)
    assert main(["generate", str(folder), "--prompt", prompt]) == 1
    assert message in capsys.readouterr().err


def test_an_artifact_takes_the_place_of_the_model(folder, capsys):
    flags = "--dim", "batch=1", "--for-generation", "-o", str(artifact := folder / "model.berth")
    assert main(["compile", str(folder / "model.onnx"), *flags]) == 0
    capsys.readouterr()
    (folder / "model.onnx").unlink()
    result = generate(capsys, artifact, "--raw", "--prompt", "w7 w30", "--max-tokens", 3)
    assert result["tokens"] == greedy([7, 30], 3)
