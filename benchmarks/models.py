"""Gets the benchmarks' models: NAME.onnx, and a feed for it in NAME.inputs.npz.

    python benchmarks/models.py FOLDER [NAME...]

The weights come from Hugging Face. Exporting needs torch, transformers and onnxscript; models that
the folder already holds are skipped, and need none of them.
"""

import argparse
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

TOKENS, PADDING = 128, 24
IMAGE_SHAPE = (1, 3, 224, 224)
SENTENCE = "A ferry crosses the strait twice a day, unless fog keeps it at its berth. "

Feed = dict[str, np.ndarray]


@dataclass(frozen=True)
class Source:
    """`task` names a class of `transformers`; without one, the repository has the ONNX file."""

    repository: str
    task: str | None = None
    dtype: str = "float32"
    # PyTorch's two exporters spell the same layers with different operators, so both take part.
    dynamo: bool = True


_RESNET = ("microsoft/resnet-50", "AutoModelForImageClassification")
_BERT = ("google-bert/bert-base-cased", "AutoModel")
_GPT2 = ("distilbert/distilgpt2", "AutoModelForCausalLM")

SOURCES = {
    "minilm": Source("Xenova/all-MiniLM-L6-v2"),
    "resnet50": Source(*_RESNET, dynamo=False),
    "resnet50_fp16": Source(*_RESNET, "float16"),
    "bert_base_cased": Source(*_BERT, dynamo=False),
    "bert_base_cased_fp16": Source(*_BERT, "float16"),
    "distilgpt2": Source(*_GPT2),
    "distilgpt2_fp16": Source(*_GPT2, "float16"),
    "vit_base": Source("google/vit-base-patch16-224", "AutoModelForImageClassification"),
}
# These have random weights, and vision_models.py builds them.
VISION = ("mobilenet_v2", "efficientnet_b0", "convnext_tiny", "swin_tiny", "unet")
NAMES = (*SOURCES, *VISION)


def load_feed(folder: Path, name: str) -> Feed:
    with np.load(folder / f"{name}.inputs.npz") as arrays:
        return dict(arrays)


def _make_feed(source: Source) -> Feed:
    if source.task == "AutoModelForImageClassification":
        pixels = np.random.default_rng(0).standard_normal(IMAGE_SHAPE)
        return {"pixel_values": pixels.astype(source.dtype)}
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(source.repository)
    encoded = tokenizer(SENTENCE * TOKENS, truncation=True, max_length=TOKENS - PADDING)
    return {name: np.array([row + [0] * PADDING], np.int64) for name, row in encoded.items()}


def _export(source: Source, task: str, feed: Feed, path: Path) -> None:
    import torch
    import transformers

    settings = {"use_cache": False} if task == "AutoModelForCausalLM" else {}
    network = getattr(transformers, task).from_pretrained(
        source.repository, dtype=getattr(torch, source.dtype), **settings
    )

    class FirstResult(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            return self.network(**dict(zip(feed, inputs, strict=True)))[0]

    open_axes = {
        name: dict(enumerate(["batch", "sequence"] if array.ndim == 2 else ["batch"]))
        for name, array in feed.items()
    }
    options: dict[str, Any] = {"opset_version": 17, "dynamic_axes": open_axes}
    if source.dynamo:
        options = {"opset_version": 20, "dynamic_shapes": (tuple(open_axes.values()),)}
    # An example with a batch of one would fix that dimension.
    example = tuple(torch.from_numpy(array.repeat(2, axis=0)) for array in feed.values())
    torch.onnx.export(
        FirstResult().eval(),
        example,
        path,
        input_names=list(feed),
        output_names=["last_hidden_state" if task == "AutoModel" else "logits"],
        dynamo=source.dynamo,
        external_data=False,
        **options,
    )


def fetch(folder: Path, name: str) -> None:
    path, feed_path = folder / f"{name}.onnx", folder / f"{name}.inputs.npz"
    if path.exists() and feed_path.exists():
        return
    if name in VISION:
        from vision_models import export

        np.savez(feed_path, allow_pickle=False, **export(name, path))
        return
    source = SOURCES[name]
    print(f"getting {name} from {source.repository}", flush=True)
    feed = _make_feed(source)
    if source.task:
        _export(source, source.task, feed, path)
    else:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(source.repository, "onnx/model.onnx"), path)
    # Last, so that an interrupted export is done again.
    np.savez(feed_path, allow_pickle=False, **feed)


def model_name(name: str) -> str:
    """An argument type for `argparse`."""
    if name not in NAMES:
        raise argparse.ArgumentTypeError(f"no model {name!r}; there are {', '.join(NAMES)}")
    return name


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", type=model_name, help="by default all")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or NAMES:
        fetch(arguments.folder, name)


if __name__ == "__main__":
    main()
