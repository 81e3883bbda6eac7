"""Classifies photographs with an ImageNet model such as ResNet-50.

pip install pillow
python examples/image_classification.py resnet50.onnx photo.jpg --labels labels.txt
"""

import argparse
from pathlib import Path

import numpy as np

import berth

SIZE = 224
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def classify(session: berth.Session, pixels: np.ndarray, count: int = 3) -> list[tuple[int, float]]:
    """The likeliest classes of a SIZE x SIZE x 3 image of bytes, with their probabilities."""
    image = (pixels.astype(np.float32) / 255 - MEAN) / DEVIATION
    # A feed may have any layout, so the transposed view will do.
    feed = {session.get_inputs()[0].name: image.transpose(2, 0, 1)[np.newaxis]}
    logits = session.run(None, feed)[0][0]
    odds = np.exp(logits - logits.max())
    return [(int(best), float(odds[best] / odds.sum())) for best in np.argsort(-odds)[:count]]


def read_image(path: Path) -> np.ndarray:
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        return np.asarray(ImageOps.fit(image.convert("RGB"), (SIZE, SIZE)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints the likeliest classes of each image.")
    parser.add_argument("model", type=Path, help="an ONNX file or an artifact")
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--labels", type=Path, help="a text file with one class on each line")
    options = parser.parse_args()

    labels = options.labels.read_text().splitlines() if options.labels else None
    with berth.Session(options.model) as session:
        for path in options.images:
            print(path)
            for number, probability in classify(session, read_image(path)):
                print(f"  {probability:6.1%}  {labels[number] if labels else f'class {number}'}")


if __name__ == "__main__":
    main()
