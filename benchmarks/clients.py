"""Runs libraries that import ONNX Runtime, as they are published, on it and on Berth.

Each job has a process for each runtime. Opening takes in Berth's compile, unless the cache has it;
the job's time is the best of its rounds. The models come from Hugging Face, or with the library.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Work = Callable[[], Any]

ENCODER = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TEXT = "the tide lifts each boat at its berth while gulls circle over the quiet harbour"
WORDS = TEXT.split()
TOLERANCE = 1e-3  # of the largest value


def sentences(count: int) -> list[str]:
    random = np.random.default_rng(0)
    return [" ".join(random.choice(WORDS, random.integers(3, 60))) for _ in range(count)]


def fastembed(models: Path) -> Work:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(ENCODER, PoolingType.MEAN, True, ModelSource(hf=ENCODER), 384)
    model = TextEmbedding(ENCODER, cache_dir=str(models / "fastembed"))
    return lambda: np.array(list(model.embed(sentences(60), batch_size=4)))


def sentence_transformers(models: Path) -> Work:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        ENCODER, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"}
    )
    return lambda: model.encode(sentences(60), batch_size=4)


def optimum(models: Path) -> Work:
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    name, folder = "distilbert/distilgpt2", models / "optimum_distilgpt2"
    if not (folder / "model.onnx").exists():
        ORTModelForCausalLM.from_pretrained(name, export=True).save_pretrained(folder)
    model, tokenizer = (
        ORTModelForCausalLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(name),
    )
    prompt = tokenizer(TEXT, return_tensors="pt")
    return lambda: model.generate(
        **prompt, min_new_tokens=20, max_new_tokens=20, pad_token_id=0
    ).tolist()


def rapidocr(models: Path) -> Work:
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    engine, images = RapidOCR(), []
    for lines in (2, 3, 5):
        image = Image.new("RGB", (420 + 50 * lines, 70 * lines), "white")
        text = "\n".join(" ".join(WORDS[n : n + 4]) for n in range(lines))
        ImageDraw.Draw(image).multiline_text((20, 10), text, "black", spacing=24, font_size=32)
        images.append(np.asarray(image))
    return lambda: [engine(image).txts for image in images]


def piper(models: Path) -> Work:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", f) for f in (VOICE, f"{VOICE}.json"))
    )
    quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # or no two runs would agree
    text = "The tide lifts each boat. Gulls circle over the quiet harbour."
    return lambda: np.concatenate([c.audio_float_array for c in voice.synthesize(text, quiet)])


JOBS = {job.__name__: job for job in (fastembed, sentence_transformers, optimum, rapidocr, piper)}


def work(job: str, runtime: str, models: Path, rounds: int) -> tuple[Any, float, float]:
    """The result, the seconds until the first one, and those of the fastest further round."""
    if runtime == "berth":
        import berth.ort

        berth.ort.install()
        warnings.simplefilter("ignore", berth.ort.IgnoredOptionWarning)
    start = time.perf_counter()
    run = JOBS[job](models)
    result, marks = run(), [time.perf_counter()]
    for _ in range(rounds):
        run()
        marks.append(time.perf_counter())
    assert runtime != "berth" or "onnxruntime.capi._pybind_state" not in sys.modules
    return result, marks[0] - start, np.diff(marks).min()


def in_new_process(job: str, runtime: str, options: argparse.Namespace) -> tuple[Any, float, float]:
    with tempfile.NamedTemporaryFile() as answer:
        flags = [f"--models={options.models}", f"--rounds={options.rounds}"]
        command = [sys.executable, __file__, job, *flags, "--child", runtime, answer.name]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"on {runtime}:\n" + "\n".join(done.stderr.splitlines()[-12:]))
        return pickle.load(answer)


def difference(actual: Any, expected: Any) -> float:
    if isinstance(expected, np.ndarray) and np.shape(actual) == expected.shape:
        return np.abs(actual - expected).max() / np.abs(expected).max()
    return 0 if not isinstance(expected, np.ndarray) and actual == expected else np.inf


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)}; by default all")
    parser.add_argument("--models", type=Path, default=Path("models"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    if options.child:
        runtime, answer = options.child
        outcome = work(options.jobs[0], runtime, options.models, options.rounds)
        Path(answer).write_bytes(pickle.dumps(outcome))
        return 0

    print("| Client | Result | First, s: Berth | ORT | Again, s: Berth | ORT | Ratio |")
    print("| --- | --- | --- | --- | --- | --- | --- |", flush=True)
    failures = 0
    for job in options.jobs or JOBS:
        try:
            peer, own = (in_new_process(job, name, options) for name in ("onnxruntime", "berth"))
        except RuntimeError as error:
            failures += 1
            print(f"| {job} | FAILS | | | | | |", flush=True)
            print(f"{job} fails {error}", file=sys.stderr)
            continue
        error = difference(own[0], peer[0])
        failures += not error <= TOLERANCE
        result = (
            "the same"
            if error == 0
            else f"{'within' if error <= TOLERANCE else 'DIFFERS by'} {error:.0e}"
        )
        times = f"{own[1]:.1f} | {peer[1]:.1f} | {own[2]:.2f} | {peer[2]:.2f}"
        print(f"| {job} | {result} | {times} | {own[2] / peer[2]:.2f} |", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
