"""Gets the language models of the generation benchmarks, each as a folder.

    python benchmarks/decoders.py FOLDER [NAME...]

The weights come from Hugging Face. The exporters want different versions of transformers, so each
runs in its own Python: OPTIMUM_PYTHON needs optimum-onnx, and GENAI_PYTHON needs torch,
transformers, onnxscript and onnxruntime-genai. By default both are this one.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

_SMOLLM2, _GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"

# The repository, and a precision for GenAI's builder or None for Optimum.
DECODERS = {
    "smollm2_genai_int4": (_SMOLLM2, "int4"),
    "smollm2_genai_f32": (_SMOLLM2, "fp32"),
    "smollm2": (_SMOLLM2, None),
    "distilgpt2_past": (_GPT2, None),
}


def fetch(models: Path, name: str) -> Path:
    folder, (repository, precision) = models / name, DECODERS[name]
    if (folder / "model.onnx").exists():
        return folder
    from huggingface_hub import snapshot_download

    weights = snapshot_download(repository, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    if precision:
        python, module = "GENAI_PYTHON", "onnxruntime_genai.models.builder"
        arguments = ["-i", weights, "-o", folder, "-c", folder / "work", "-p", precision]
        arguments += ["-e", "cpu", "--extra_options", "hf_token=false"]
    else:
        python, module = "OPTIMUM_PYTHON", "optimum.exporters.onnx"
        arguments = ["-m", weights, "--task", "text-generation-with-past", folder]
    command = [os.environ.get(python, sys.executable), "-m", module, *arguments]
    subprocess.run(command, check=True, env={"ORT_DISABLE_TELEMETRY": "1", **os.environ})
    return folder


def decoder_name(name: str) -> str:
    """An argument type for `argparse`."""
    if name not in DECODERS:
        raise argparse.ArgumentTypeError(f"no model {name!r}; there are {', '.join(DECODERS)}")
    return name


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", type=decoder_name, help="by default all")
    arguments = parser.parse_args()
    for name in arguments.names or DECODERS:
        fetch(arguments.folder, name)


if __name__ == "__main__":
    main()
