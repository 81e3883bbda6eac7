"""Single ops at the sizes that real models give them.

A case is ONNX text that computes `y`, and its operands. Those with capital names are constants.
An operand is an array, or the shape of one with normal values.
"""

import numpy as np

Case = tuple[str, dict]

TOKENS, WIDE, IMAGE, MAP = (8, 128, 768), (4, 128, 3072), (1, 3, 480, 640), (1, 64, 112, 112)
SMALL_MAP, SCORES = (1, 512, 14, 14), (4, 12, 128, 128)
SAME, HALVED = "pads=[1, 1, 1, 1]", "strides=[2, 2]"


def op(text: str, **operands: object) -> Case:
    """`text` is the op with its attributes. Lists become int64 arrays."""
    arrays = {name: np.array(o) if isinstance(o, list) else o for name, o in operands.items()}
    return f"y = {text}({', '.join(operands)})", arrays


def integers(high: int, *shape: int, dtype: type = np.int64) -> np.ndarray:
    return np.random.default_rng(0).integers(0, high, shape).astype(dtype)


def positive(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32) + 0.5


def resize(attributes: str, shape: tuple[int, ...], scale: float) -> Case:
    scales = np.array([1, 1, scale, scale], np.float32)
    return f'y = Resize<{attributes}>(x, "", S)', {"x": shape, "S": scales}


def conv(attributes: str, x: tuple[int, ...], weights: tuple[int, ...]) -> Case:
    return op(f"Conv<{attributes}>", x=x, W=weights, B=weights[:1])


def transpose(x: object, *order: int) -> Case:
    return op(f"Transpose<perm={list(order)}>", x=x)


STEP, ZERO = np.float32(0.05), np.uint8(128)

ELEMENTWISE = {
    **{name: op(name, x=WIDE) for name in ("Relu", "Sigmoid", "Tanh", "Erf", "Gelu", "Exp")},
    **{name: op(name, x=WIDE) for name in ("Softplus", "HardSwish", "Mish", "Elu", "Sin")},
    **{name: op(name, x=positive(*WIDE)) for name in ("Log", "Sqrt")},
    "Pow": op("Pow", x=positive(*TOKENS), P=np.float32(1.7)),
    "Add": op("Add", x=TOKENS, z=TOKENS),
    "Add, a bias": op("Add", x=TOKENS, B=(768,)),
    "Mul, by channel": op("Mul", x=SMALL_MAP, z=(1, 512, 1, 1)),
    "Div, three columns": op("Div", x=(480, 640, 3), B=positive(3)),
    "PRelu": op("PRelu", x=MAP, S=(64, 1, 1)),
    "Where": op("Where", c=integers(2, 4, 1, 128, 128, dtype=bool), x=SCORES, z=(1,)),
    "Greater": op("Greater", x=TOKENS, z=TOKENS),
    "Cast to f16": op("Cast<to=10>", x=WIDE),
    "Cast from bytes": op("Cast<to=1>", x=integers(256, *IMAGE, dtype=np.uint8)),
    "QuantizeLinear": op("QuantizeLinear", x=MAP, S=STEP, Z=ZERO),
    "DequantizeLinear": op(
        "DequantizeLinear", x=integers(256, *MAP, dtype=np.uint8), S=STEP, Z=ZERO
    ),
}
REDUCTIONS = {
    "Softmax": op("Softmax", x=SCORES),
    "Softmax, a vocabulary": op("Softmax", x=(4, 50257)),
    "Softmax, of channels": op("Softmax<axis=1>", x=(1, 21, 128, 128)),
    "Softmax, of pairs": op("Softmax", x=(20000, 2)),
    "LogSoftmax": op("LogSoftmax", x=(256, 1000)),
    "LayerNormalization": op("LayerNormalization", x=TOKENS, G=(768,), B=(768,)),
    "InstanceNormalization": op("InstanceNormalization", x=MAP, G=(64,), B=(64,)),
    "GroupNormalization": op(
        "GroupNormalization<num_groups=32>", x=(1, 320, 64, 64), G=(320,), B=(320,)
    ),
    "BatchNormalization": op(
        "BatchNormalization", x=MAP, G=(64,), B=(64,), M=(64,), V=positive(64)
    ),
    "ReduceSum, of all": op("ReduceSum", x=WIDE),
    "ReduceSum, of columns": op("ReduceSum", x=(4096, 256), A=[0]),
    "ReduceMean, of tokens": op("ReduceMean", x=TOKENS, A=[1]),
    "ReduceMax": op("ReduceMax", x=(8400, 80), A=[1]),
    "ReduceL2": op("ReduceL2", x=(1024, 384), A=[1]),
    "ArgMax, a vocabulary": op("ArgMax<axis=1>", x=(4, 50257)),
    "ArgMax, of channels": op("ArgMax<axis=1>", x=(1, 21, 128, 128)),
    "CumSum": op("CumSum", x=(64, 4096), A=np.array(1)),
    "TopK": ("y, at = TopK(x, K)", {"x": (4, 50257), "K": np.array([50])}),
    "TopK, of many": ("y, at = TopK(x, K)", {"x": (1, 24000), "K": np.array([1000])}),
}
WINDOWS = {
    "MaxPool, 3x3": op(f"MaxPool<kernel_shape=[3, 3], {HALVED}, {SAME}>", x=MAP),
    "MaxPool, 2x2": op(f"MaxPool<kernel_shape=[2, 2], {HALVED}>", x=MAP),
    "MaxPool, 5x5": op("MaxPool<kernel_shape=[5, 5], pads=[2, 2, 2, 2]>", x=(1, 256, 20, 20)),
    "AveragePool": op(f"AveragePool<kernel_shape=[3, 3], {SAME}>", x=(1, 192, 35, 35)),
    "GlobalAveragePool": op("GlobalAveragePool", x=(1, 2048, 7, 7)),
    "Resize, nearest": resize('mode="nearest"', (1, 128, 40, 40), 2),
    "Resize, linear": resize('mode="linear"', (1, 64, 64, 64), 2),
    "Resize, smaller": resize('mode="linear"', IMAGE, 0.45),
    "Resize, cubic": resize('mode="cubic"', (1, 16, 64, 64), 2),
    "GridSample": op("GridSample", x=(1, 32, 64, 64), grid=positive(1, 64, 64, 2) * 2 - 2),
}
MOVES = {
    "Transpose, a matrix": transpose((1024, 1024), 1, 0),
    "Transpose, of heads": transpose((8, 128, 12, 64), 0, 2, 1, 3),
    "Transpose, to planes": transpose((1, 480, 640, 3), 0, 3, 1, 2),
    "Transpose, to pixels": transpose(IMAGE, 0, 2, 3, 1),
    "Transpose, of bytes": transpose(integers(256, 1024, 1024, dtype=np.uint8), 1, 0),
    "Transpose, of f16": transpose(positive(1024, 1024).astype(np.float16), 1, 0),
    "Concat": op("Concat<axis=1>", x=MAP, z=MAP),
    "Concat, of columns": op("Concat<axis=1>", x=(25200, 4), z=(25200, 2)),
    "Slice, every other": op("Slice", x=IMAGE, S=[0, 1], E=[480, 640], A=[2, 3], T=[2, 2]),
    "Pad": op("Pad", x=MAP, P=[0, 0, 1, 1, 0, 0, 1, 1]),
    "Pad, reflected": op('Pad<mode="reflect">', x=MAP, P=[0, 0, 3, 3, 0, 0, 3, 3]),
    "Tile": op("Tile", x=(1, 128, 768), R=[4, 1, 2]),
    "Expand": op("Expand", x=(1, 4, 1, 512, 64), S=[1, 4, 4, 512, 64]),
    "DepthToSpace": op('DepthToSpace<blocksize=2, mode="CRD">', x=MAP),
    "Gather, of rows": op("Gather", T=(30522, 768), at=integers(30522, 8, 128)),
    "Gather, of columns": op("Gather<axis=1>", x=(512, 1024), at=integers(1024, 512)),
    "GatherElements": op("GatherElements<axis=1>", x=(512, 1024), at=integers(1024, 512, 512)),
    "ScatterND": op("ScatterND", x=(2048, 256), at=np.arange(0, 2048, 4)[:, None], z=(512, 256)),
    "Trilu": op("Trilu", x=(1024, 1024)),
}
PRODUCTS = {
    "MatMul": op("MatMul", x=(128, 768), W=(768, 3072)),
    "MatMul, one row": op("MatMul", x=(1, 2048), W=(2048, 2048)),
    "MatMul, of activations": op("MatMul", x=(12, 128, 64), z=(12, 64, 128)),
    "MatMul, one column": op("MatMul", x=(4096, 384), z=(384, 1)),
    "MatMul, small matrices": op("MatMul", x=(4096, 4, 4), z=(4096, 4, 4)),
    "MatMulInteger": op(
        "MatMulInteger",
        x=integers(256, 128, 768, dtype=np.uint8),
        W=integers(64, 768, 768, dtype=np.int8),
        Z=ZERO,
    ),
    "Conv, a stem": conv(f"{SAME}, {HALVED}", (1, 3, 224, 224), (32, 3, 3, 3)),
    "Conv, 1x1": conv("group=1", (1, 24, 56, 56), (144, 24, 1, 1)),
    "Conv, 3x3": conv(SAME, (1, 64, 56, 56), (64, 64, 3, 3)),
    "Conv, to three channels": conv(SAME, (1, 64, 128, 128), (3, 64, 3, 3)),
    "Conv, in groups": conv(f"{SAME}, group=32", (1, 128, 56, 56), (128, 4, 3, 3)),
    "Conv, depthwise": conv(f"{SAME}, group=144", (1, 144, 56, 56), (144, 1, 3, 3)),
    "Conv, depthwise 7x7": conv("pads=[3, 3, 3, 3], group=384", (1, 384, 14, 14), (384, 1, 7, 7)),
    "Conv, 1-D": conv("pads=[9, 9], dilations=[3]", (1, 64, 4000), (64, 64, 7)),
    "Conv, 1-D depthwise": conv("pads=[15, 15], group=256", (1, 256, 500), (256, 1, 31)),
    "ConvTranspose": op(f"ConvTranspose<{HALVED}>", x=(1, 128, 32, 32), W=(128, 64, 2, 2)),
    "ConvTranspose, 4x4": op(
        f"ConvTranspose<{HALVED}, {SAME}>", x=(1, 128, 32, 32), W=(128, 64, 4, 4)
    ),
    "ConvTranspose, 1-D": op(
        "ConvTranspose<strides=[8], pads=[4, 4]>", x=(1, 256, 200), W=(256, 128, 16)
    ),
}

CASES: dict[str, Case] = ELEMENTWISE | REDUCTIONS | WINDOWS | MOVES | PRODUCTS
