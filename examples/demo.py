"""Builds a small network, compiles it once for this CPU and once for an AMD GPU, and checks both
at several sizes.

Nothing is downloaded, and no GPU is needed: the gfx942 program runs on Berth's simulator.
"""

import argparse
import sys
import time

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import berth

# A residual convolution block whose pixels then attend to each other, and a classifier.
NETWORK = """
<ir_version: 10, opset_import: ["" : 20]>
demo (float[batch, 3, height, width] image) => (float[batch, 10] scores) {
    stem = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, stem_filter)
    features = Relu (stem)
    mixed = Conv <pads = [1, 1, 1, 1]> (features, block_filter)
    residual = Add (mixed, features)
    active = Relu (residual)
    token_shape = Constant <value_ints = [0, 64, -1]> ()
    flat = Reshape (active, token_shape)
    tokens = Transpose <perm = [0, 2, 1]> (flat)
    normal = LayerNormalization (tokens, gain)
    query = MatMul (normal, query_weight)
    key = Transpose <perm = [0, 2, 1]> (normal)
    similarity = MatMul (query, key)
    attention = Softmax (similarity)
    attended = MatMul (attention, normal)
    hidden = MatMul (attended, up_weight)
    gated = Gelu (hidden)
    update = MatMul (gated, down_weight)
    encoded = Add (update, tokens)
    token_axis = Constant <value_ints = [1]> ()
    pooled = ReduceMean <keepdims = 0> (encoded, token_axis)
    scores = MatMul (pooled, head_weight)
}
"""
WEIGHTS = {
    "stem_filter": (64, 3, 3, 3),
    "block_filter": (64, 64, 3, 3),
    "gain": (64,),
    "query_weight": (64, 64),
    "up_weight": (64, 128),
    "down_weight": (128, 64),
    "head_weight": (64, 10),
}
DIMS = ("batch", "height", "width")
SIZES = [(1, 32, 32), (3, 17, 23), (2, 8, 40)]
TOLERANCE = 5e-4  # of the largest output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", metavar="FILE", help="also write the network as an ONNX file")
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(NETWORK)
    for name, shape in WEIGHTS.items():
        weight = random.normal(scale=0.1, size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    if arguments.save:
        onnx.save(model, arguments.save)
    reference = ReferenceEvaluator(model)
    images = [random.normal(size=(n, 3, h, w)).astype(np.float32) for n, h, w in SIZES]
    expected = [reference.run(None, {"image": image})[0] for image in images]

    worst = 0.0
    for target, device in (("cpu", "cpu"), ("gfx942", "sim")):
        print(f"Compiling {len(model.graph.node)} nodes for {target}...", end=" ", flush=True)
        start = time.monotonic()
        program = berth.compile(model, target=target)
        print(f"{program.report()['launches']} launches, in {time.monotonic() - start:.1f} s")
        print(f"  {'run on ' + device:<18}   error      arena  lower bound  without reuse")
        with berth.Session(program, device=device) as session:
            for sizes, image, wanted in zip(SIZES, images, expected, strict=True):
                (scores,) = session.run(None, {"image": image})
                error = np.abs(scores - wanted).max() / np.abs(wanted).max()
                worst = np.maximum(worst, error)
                memory = program.report(dims=dict(zip(DIMS, sizes, strict=True)))["memory"]
                print(
                    f"  {list(image.shape)!s:<18}{error:8.1e}{memory['arena_bytes']:11,}"
                    f"{memory['lower_bound_bytes']:13,}{memory['unshared_bytes']:15,}",
                    flush=True,
                )
    print("Errors are against ONNX's reference, relative to the largest output; sizes are bytes.")
    print("Both match." if worst <= TOLERANCE else "MISMATCH")
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
