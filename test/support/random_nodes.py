"""Nodes with random shapes and attributes. Each generator returns (text, feeds, opset, weights)."""

import numpy as np

from .graphs import normal


def _node(op_type, inputs, outputs="y", **attributes):
    def text(value):
        return f'"{value}"' if isinstance(value, str) else str(np.asarray(value).tolist())

    listed = ", ".join(f"{name} = {text(v)}" for name, v in attributes.items() if v is not None)
    return f"{outputs} = {op_type} {f'<{listed}>' if listed else ''} ({inputs})"


def _pick(rng, *options):
    return options[rng.integers(len(options))]


def _window(rng, rank):
    kernel = rng.integers(1, 4, rank)
    attributes = {
        "kernel_shape": kernel,
        "strides": rng.integers(1, 4, rank),
        "auto_pad": _pick(rng, None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID"),
    }
    if attributes["auto_pad"] is None:
        attributes |= {
            "pads": rng.integers(0, np.tile(kernel, 2)),
            "dilations": rng.integers(1, 3, rank),
        }
    elif attributes["auto_pad"] != "VALID":
        # With a stride longer than the kernel, ONNX Runtime pads by a negative amount.
        attributes["strides"] = np.minimum(attributes["strides"], kernel)
    return rng.integers(5, 9, rank), attributes


def conv(rng):
    sizes, attributes = _window(rng, rng.integers(1, 4))
    groups, depth, outputs = rng.integers(1, 4, 3)
    weights = {
        "W": normal(groups * outputs, depth, *attributes["kernel_shape"]),
        "B": normal(groups * outputs),
    }
    feeds = {"x": normal(2, groups * depth, *sizes)}
    return _node("Conv", "x, W, B", group=groups, **attributes), feeds, 11, weights


def conv_transpose(rng):
    sizes, attributes = _window(rng, rng.integers(1, 4))
    groups, depth, outputs = rng.integers(1, 3, 3)
    if not attributes["auto_pad"]:
        attributes["output_padding"] = rng.integers(0, attributes["strides"])
    weights = {
        "W": normal(groups * depth, outputs, *attributes["kernel_shape"]),
        "B": normal(groups * outputs),
    }
    feeds = {"x": normal(2, groups * depth, *sizes)}
    return _node("ConvTranspose", "x, W, B", group=groups, **attributes), feeds, 11, weights


def pool(rng):
    sizes, attributes = _window(rng, rng.integers(1, 4))
    attributes["ceil_mode"] = 0 if attributes["auto_pad"] else rng.integers(2)
    text = _pick(
        rng,
        _node("MaxPool", "x", "y, y1", storage_order=rng.integers(2), **attributes),
        _node("AveragePool", "x", count_include_pad=rng.integers(2), **attributes),
        _node("LpPool", "x", p=rng.integers(1, 4), **attributes),
    )
    return text, {"x": normal(2, 2, *sizes)}, 22, {}


def resize(rng):
    mode = _pick(rng, "nearest", "linear", "cubic")
    transforms = (
        "half_pixel",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "half_pixel_symmetric",
    )
    attributes = {"mode": mode, "coordinate_transformation_mode": _pick(rng, *transforms)}
    if mode == "nearest":
        attributes["nearest_mode"] = _pick(
            rng, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
        )
    feeds = {"x": normal(1, 2, *rng.integers(4, 10, 2))}
    if rng.integers(2):
        return (
            _node("Resize", "x, , , S", **attributes),
            feeds,
            19,
            {"S": [1, 2, *rng.integers(1, 20, 2)]},
        )
    scales = np.float32([1, 1, *rng.choice([0.5, 0.75, 1.25, 1.5, 2, 3], 2)])
    return _node("Resize", "x, , S", **attributes), feeds, 19, {"S": scales}


def old_resize(rng):
    op_type, opset = _pick(rng, ("Upsample", 9), ("Resize", 10))
    scales = np.float32([1, 1, *rng.choice([1.5, 2, 3] + [0.5, 0.75] * (opset > 9), 2)])
    text = _node(op_type, "x, S", mode=_pick(rng, "nearest", "linear"))
    return text, {"x": normal(1, 2, *rng.integers(4, 10, 2))}, opset, {"S": scales}


def pad(rng):
    mode = _pick(rng, "constant", "edge", "reflect", "wrap")
    feeds = {"x": normal(5, 6, 7), "value": normal()}
    pads = rng.integers(0 if mode == "wrap" else -1, 3, 6)
    return _node("Pad", "x, P, value", mode=mode), feeds, 19, {"P": pads}


def slice_(rng):
    starts, ends = rng.choice([-(2**62), -9, -4, -1, 0, 1, 3, 9, 2**62], (2, 2))
    weights = {
        "S": starts,
        "E": ends,
        "A": rng.permutation([-1, 0, 1])[:2],
        "T": rng.choice([-3, -1, 1, 2], 2),
    }
    return _node("Slice", "x, S, E, A, T"), {"x": normal(4, 5, 6)}, 13, weights


def einsum(rng):
    sizes = dict(zip("abcde", rng.integers(1, 4, 5), strict=True))
    terms = [
        "".join(rng.permutation(list(sizes))[: rng.integers(1, 4)])
        for _ in range(rng.integers(1, 4))
    ]
    used = sorted(set("".join(terms)))
    kept = "".join(rng.permutation(used)[: rng.integers(len(used) + 1)])
    dots = _pick(rng, "", "...")
    equation = ",".join(dots + term for term in terms) + _pick(rng, "", f"->{dots}{kept}")
    feeds = {
        f"x{n}": normal(*[2] * bool(dots), *map(sizes.get, term), seed=n)
        for n, term in enumerate(terms)
    }
    return _node("Einsum", ", ".join(feeds), equation=equation), feeds, 12, {}


def recurrent(rng):
    op_type, gates = _pick(rng, ("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, ways = _pick(rng, ("forward", 1), ("reverse", 1), ("bidirectional", 2))
    attributes = {"hidden_size": 3, "direction": direction}
    weights = {
        "W": normal(ways, 3 * gates, 4),
        "R": normal(ways, 3 * gates, 3),
        "B": normal(ways, 6 * gates),
    }
    feeds = {"x": normal(3, 2, 4), "h": normal(ways, 2, 3), "n": np.int32(rng.integers(1, 4, 2))}
    if op_type == "GRU":
        attributes["linear_before_reset"] = rng.integers(2)
    if op_type != "LSTM":
        return _node(op_type, "x, W, R, B, n, h", "y, y1", **attributes), feeds, 14, weights
    text = _node(
        op_type, "x, W, R, B, n, h, h, P", "y, y1, y2", input_forget=rng.integers(2), **attributes
    )
    return text, feeds, 14, weights | {"P": normal(ways, 9)}


def grid_sample(rng):
    attributes = {
        "mode": _pick(rng, "linear", "nearest", "cubic"),
        "padding_mode": _pick(rng, "zeros", "border", "reflection"),
        "align_corners": rng.integers(2),
    }
    feeds = {
        "x": normal(2, 2, *rng.integers(2, 7, 2)),
        "grid": normal(2, 3, 4, 2, seed=rng.integers(99)),
    }
    return _node("GridSample", "x, grid", **attributes), feeds, 20, {}


GENERATORS = [
    conv,
    conv_transpose,
    pool,
    resize,
    old_resize,
    pad,
    slice_,
    einsum,
    recurrent,
    grid_sample,
]
