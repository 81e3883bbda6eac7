"""Builds a small network, compiles it for an AMD GPU and for this CPU, and checks both.

Nothing is downloaded, and no GPU is needed: the gfx942 program runs on Berth's simulator.
"""

import argparse
import sys

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import berth

# A residual convolution block whose pixels then attend to each other, and a classifier.
NETWORK = """
<ir_version: 10, opset_import: ["" : 20]>
demo (float[batch, 3, 32, 32] image) => (float[batch, 10] scores) {
    stem = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, stem_filter)
    features = Relu (stem)
    mixed = Conv <pads = [1, 1, 1, 1]> (features, block_filter)
    residual = Add (mixed, features)
    active = Relu (residual)
    token_shape = Constant <value_ints = [0, 64, 256]> ()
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
    feeds = {"image": random.normal(size=(1, 3, 32, 32)).astype(np.float32)}
    (expected,) = ReferenceEvaluator(model).run(None, feeds)

    worst = 0.0
    for target, device in (("cpu", "cpu"), ("gfx942", "sim")):
        program = berth.compile(model, target=target, dims={"batch": 1})
        with berth.Session(program, device=device) as session:
            (scores,) = session.run(None, feeds)
        error = np.abs(scores - expected).max() / np.abs(expected).max()
        worst = np.maximum(worst, error)
        report = program.report()
        memory = report["memory"]
        print(f"{target} on {device}: {len(model.graph.node)} nodes, {report['launches']} launches")
        print(f"  error against ONNX's reference: {error:.1e} of the largest output")
        print(
            f"  arena: {memory['arena_bytes']:,} bytes (lower bound "
            f"{memory['lower_bound_bytes']:,}); without reuse {memory['unshared_bytes']:,}, "
            f"so {1 - memory['arena_bytes'] / memory['unshared_bytes']:.0%} saved"
        )
    print("Both match." if worst <= TOLERANCE else "MISMATCH")
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
