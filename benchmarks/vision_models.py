"""Five vision networks with random weights, for models.py. Nothing is downloaded."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import nn

IMAGE_SHAPE = (1, 3, 224, 224)


class Classifier(nn.Module):
    def __init__(self, config: transformers.PretrainedConfig) -> None:
        super().__init__()
        config.num_labels = 1000
        self.network = transformers.AutoModelForImageClassification.from_config(config)
        # EfficientNet's window is larger than its map, which OpenVINO refuses.
        if isinstance(getattr(self.network.base_model, "pooler", None), nn.AvgPool2d):
            self.network.base_model.pooler = nn.AdaptiveAvgPool2d(1)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network(pixels).logits


def _two_convolutions(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNetLevel(nn.Module):
    def __init__(self, inputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.first = _two_convolutions(inputs, width)
        self.last = _two_convolutions(2 * width, width)
        kind = (
            UNetLevel(width, 2 * width, depth - 1) if depth else _two_convolutions(width, 2 * width)
        )
        self.inner = nn.Sequential(
            nn.MaxPool2d(2), kind, nn.ConvTranspose2d(2 * width, width, 2, 2)
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        skipped = self.first(image)
        return self.last(torch.cat([skipped, self.inner(skipped)], 1))


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "mobilenet_v2": lambda: Classifier(transformers.MobileNetV2Config(tf_padding=False)),
    "efficientnet_b0": lambda: Classifier(
        transformers.EfficientNetConfig(
            width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280
        )
    ),
    "convnext_tiny": lambda: Classifier(transformers.ConvNextConfig(layer_scale_init_value=0.1)),
    "swin_tiny": lambda: Classifier(transformers.SwinConfig()),
    "unet": lambda: nn.Sequential(UNetLevel(3, 32, 3), nn.Conv2d(32, 2, 1)),
}


def _calibrated(network: nn.Module) -> nn.Module:
    """Random layers would shrink their activations to subnormals, which no trained network has."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()
            layer.momentum = None
    with torch.no_grad():
        network.train()(torch.randn(2, *IMAGE_SHAPE[1:]))
    return network.eval()


def export(name: str, path: Path) -> dict[str, np.ndarray]:
    """Returns a feed for the model."""
    print(f"exporting {name}", flush=True)
    torch.manual_seed(0)
    torch.onnx.export(
        _calibrated(NETWORKS[name]()),
        (torch.randn(2, *IMAGE_SHAPE[1:]),),
        path,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_axes={"pixel_values": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    return {"pixel_values": np.random.default_rng(0).standard_normal(IMAGE_SHAPE, np.float32)}
