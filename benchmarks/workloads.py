"""Gets models as people deploy them: with caches, optimised, quantised, or for speech.

    python benchmarks/workloads.py FOLDER [NAME...]

Each gets a folder of its own, and those that FOLDER already holds are skipped. Optimum needs
transformers 4 where GenAI's builder needs 5, so it is installed in FOLDER/.optimum, unless
OPTIMUM_PYTHON names a Python that has it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import venv
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

import models
import onnx

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
_PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def _checkpoint(repository: str) -> str:
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.txt", "*.model", "model.safetensors"]
    return snapshot_download(repository, allow_patterns=patterns)


def _optimum_python(home: Path) -> str | Path:
    if python := os.environ.get("OPTIMUM_PYTHON"):
        return python
    venv.create(home, with_pip=True)
    packages = ["torch", "optimum-onnx", "onnxruntime", "onnxscript"]
    subprocess.run([home / "bin/python", "-m", "pip", "install", "--quiet", *packages], check=True)
    return home / "bin/python"


def _with_optimum(repository: str, task: str, folder: Path) -> None:
    """Standard ops only. The cache is a Concat of `past_key_values.*` into `present.*`."""
    script = (
        "import sys; from optimum.exporters.onnx import main_export; "
        "main_export(*sys.argv[1:], do_validation=False, library_name='transformers')"
    )
    python = _optimum_python(folder.parent / ".optimum")
    subprocess.run([python, "-c", script, _checkpoint(repository), folder, task], check=True)


def _with_genai(repository: str, precision: str, folder: Path) -> None:
    """GroupQueryAttention and SkipSimplifiedLayerNormalization; in int4 also MatMulNBits."""
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    paths = ["-i", _checkpoint(repository), "-o", folder, "-c", folder / "work"]
    options = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
    subprocess.run([*builder, *paths, *options], check=True)


def _download(repository: str, file: str, folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), folder / "model.onnx")


def _kokoro(folder: Path) -> None:
    """With a voice, if the hub has it: a style for each number of tokens."""
    from huggingface_hub import hf_hub_download

    _download(_KOKORO, "onnx/model.onnx", folder)
    with suppress(OSError):
        shutil.copyfile(hf_hub_download(_KOKORO, "voices/af_heart.bin"), folder / "voice.bin")


def _original(name: str, folder: Path) -> Path:
    models.fetch(folder.parent, name)
    return folder.parent / f"{name}.onnx"


def _minilm_optimized(folder: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(_original("minilm", folder)), "bert", num_heads=12, hidden_size=384)
    model.save_model_to_file(str(folder / "model.onnx"))


def _minilm_q4(folder: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(_original("minilm", folder))
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, folder / "model.onnx")


def _static_int8(name: str, form: str, folder: Path) -> None:
    """Seven-bit weights, since ONNX Runtime's sums saturate on AVX2 with eight."""
    from onnxruntime import quantization

    original = _original(name, folder)
    feeds = iter([models.load_feed(folder.parent, name)])

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self) -> models.Feed | None:
            return next(feeds, None)

    quantization.quantize_static(
        original,
        folder / "model.onnx",
        Calibration(),
        quant_format=quantization.QuantFormat[form],
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )


MAKERS: dict[str, Callable[[Path], None]] = {
    "smollm2": partial(_with_optimum, _SMOLLM2, "text-generation-with-past"),
    "distilgpt2_past": partial(_with_optimum, "distilbert/distilgpt2", "text-generation-with-past"),
    "whisper_tiny": partial(
        _with_optimum, "openai/whisper-tiny", "automatic-speech-recognition-with-past"
    ),
    "smollm2_genai_f32": partial(_with_genai, _SMOLLM2, "fp32"),
    "smollm2_genai_int4": partial(_with_genai, _SMOLLM2, "int4"),
    "minilm_int8": partial(_download, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "minilm_optimized": _minilm_optimized,
    "minilm_q4": _minilm_q4,
    "resnet50_qdq": partial(_static_int8, "resnet50", "QDQ"),
    "resnet50_qoperator": partial(_static_int8, "resnet50", "QOperator"),
    "piper": partial(_download, "rhasspy/piper-voices", _PIPER_VOICE),
    "kokoro": _kokoro,
}
DECODERS = ("smollm2_genai_int4", "smollm2_genai_f32", "smollm2", "distilgpt2_past")


def fetch_gguf(folder: Path) -> Path:
    """SmolLM2 for llama.cpp."""
    from gguf_file import write_q4_0

    if not (path := folder / "smollm2_q4_0.gguf").exists():
        write_q4_0(Path(_checkpoint(_SMOLLM2)), path)
    return path


def fetch(folder: Path, name: str) -> Path:
    """The workload's own folder."""
    if not (own := folder / name).exists():
        print(f"getting {name}", flush=True)
        # Renamed last, so that an interrupted export is done again.
        (draft := folder / f"{name}.partial").mkdir(parents=True, exist_ok=True)
        MAKERS[name](draft)
        draft.rename(own)
    return own


def one_of(names: Collection[str]) -> Callable[[str], str]:
    """An argument type for `argparse`."""

    def checked(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"no model {name!r}; there are {', '.join(names)}")
        return name

    return checked


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", type=one_of(MAKERS), help="by default all")
    arguments = parser.parse_args()
    for name in arguments.names or MAKERS:
        fetch(arguments.folder, name)


if __name__ == "__main__":
    main()
