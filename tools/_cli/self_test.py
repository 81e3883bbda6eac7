"""Runs each kind of kernel on a GPU, and compares its results with the CPU's."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from ml_dtypes import float8_e4m3fn

import berth
from berth._runtime.devices import find_device
from berth._targets import check_target, is_amd

from .tables import print_table
from .text import progress

_TYPES = {"float": np.float32, "float16": np.float16}
_TOLERANCES = {"float": 1e-4, "float16": 1e-2}  # as shares of the largest result
_INDEX_LIMIT = 200


@dataclass(frozen=True)
class _Case:
    """`nodes` compute `y`. Operands with capital names are weights, and `at` holds indices."""

    title: str
    emitter: str
    nodes: str
    shapes: dict[str, tuple[int, ...]]
    constants: dict[str, object] = field(default_factory=dict)
    types: tuple[str, ...] = ("float",)
    open_rows: tuple[int, ...] = ()  # other sizes of the first axis of `x`, from one compile


_BOTH = ("float", "float16")
_LAYER = "p = MatMul (x, W) s = Add (p, B) y = Relu (s)"
_LAYER_SHAPES = {"x": (70, 300), "W": (300, 200), "B": (200,)}
_ATTENTION = "s = MatMul (x, k) m = Add (s, mask) p = Softmax (m) y = MatMul (p, v)"
_QUANTIZED = """q = QuantizeLinear (x, STEP, ZERO)  a = DequantizeLinear (q, STEP, ZERO)
    b = DequantizeLinear (CODES, STEP)  y = MatMul (a, b)"""
_BYTES = (np.arange(5120) * 37 % 251).astype(np.uint8).reshape(128, 40)
_CASES = (
    _Case("Elementwise", "elementwise", "s = Mul (x, B) y = Tanh (s)", {"x": (65, 72), "B": (72,)}),
    _Case("Gather", "elementwise", "y = Gather (W, at)", {"at": (33,), "W": (200, 24)}),
    _Case("Transpose", "transpose", "y = Transpose (x)", {"x": (70, 45)}),
    _Case("Softmax", "rows", "y = Softmax (x)", {"x": (9, 1500)}, types=_BOTH),
    _Case("Atomic sum", "rows", "a = Abs (x) y = ReduceSum (a)", {"x": (300_000,)}),
    _Case("Product", "product", _LAYER, _LAYER_SHAPES, types=_BOTH),
    _Case("Open sizes", "product", _LAYER, _LAYER_SHAPES, open_rows=(1, 600)),
    _Case(
        "Normalised product",
        "product",
        "n = LayerNormalization (x, B) y = MatMul (n, W)",
        {"x": (40, 96), "B": (96,), "W": (96, 64)},
    ),
    _Case(
        "Convolution",
        "product",
        "y = Conv <pads = [1, 1, 1, 1]> (x, W)",
        {"x": (1, 16, 13, 11), "W": (24, 16, 3, 3)},
        types=_BOTH,
    ),
    _Case(
        "Attention",
        "attention",
        _ATTENTION,
        {"x": (2, 40, 16), "k": (2, 16, 150), "mask": (40, 150), "v": (2, 150, 32)},
        types=_BOTH,
    ),
    _Case(
        "One query",
        "attention",
        _ATTENTION,
        {"x": (1, 1, 16), "k": (1, 16, 1100), "mask": (1, 1100), "v": (1, 1100, 16)},
    ),
    _Case(
        "Causal attention",
        "attention",
        "mask = Trilu (LOWEST, ONE) " + _ATTENTION,
        {"x": (1, 256, 8), "k": (1, 8, 256), "v": (1, 256, 8)},
        {"LOWEST": np.full((256, 256), -1e9, np.float32), "ONE": 1},
    ),
    _Case(
        "int8 product",
        "product",
        _QUANTIZED,
        {"x": (35, 128)},
        {"STEP": np.float32(2**-5), "ZERO": np.uint8(99), "CODES": _BYTES.view(np.int8)},
    ),
    _Case(
        "fp8 product",
        "product",
        _QUANTIZED,
        {"x": (35, 128)},
        {
            "STEP": np.float32(2**-5),
            "ZERO": float8_e4m3fn(0),
            "CODES": (_BYTES & 0xBF).view(float8_e4m3fn),
        },
    ),
    _Case(
        "4-bit weights",
        "quantized-weights",
        "y = com.microsoft.MatMulNBits <K = 128, N = 40, block_size = 32> (x, CODES, SCALES)",
        {"x": (1, 128), "SCALES": (40, 4)},
        {"CODES": _BYTES[:64].reshape(40, 4, 16)},
        open_rows=(50,),
    ),
    _Case("Short scan", "serial", "y = CumSum (x, AXIS)", {"x": (9, 50)}, {"AXIS": 0}),
    _Case("Long scan", "scan", "y = CumSum (x, AXIS)", {"x": (10_000,)}, {"AXIS": 0}),
    _Case("Top-k", "top_k", "y, places = TopK (x, K)", {"x": (2, 5000)}, {"K": [20]}),
    _Case(
        "Scatter",
        "scatter",
        'y = ScatterElements <reduction = "add"> (x, at, terms)',
        {"x": (200,), "at": (3000,), "terms": (3000,)},
    ),
)


def self_test(device_name: str, target: str | None = None) -> bool:
    """Prints a report, and returns whether all was well."""
    device = find_device(device_name)
    target, rows = check_target(target or device.default_target()), []
    if not is_amd(target):
        raise berth.InputError(f"the self-test is for AMD targets, on hip or sim, not for {target}")
    with progress("Testing") as step:
        for case in _CASES:
            for element in case.types:
                step(case.title)
                rows.append((case.title, element, *_verdict(case, element, device.name, target)))
    title = f"{target} kernels on {device.name} ({device.describe()}), against the CPU"
    print_table(title, ("Kernel", "Type", "State", "Details"), rows, is_prose=True)
    return all(state == "ok" for _, _, state, _ in rows)


def _verdict(case: _Case, element: str, device: str, target: str) -> tuple[str, str]:
    try:
        error = float(np.max(list(_errors(case, element, device, target))))
    except berth.Error as failure:
        return "FAILED", " ".join(str(failure).split())
    state = "ok" if error <= _TOLERANCES[element] else "WRONG"
    return state, f"{case.emitter}; off by {error:.1e} of the largest result"


def _errors(case: _Case, element: str, device: str, target: str) -> Iterator[float]:
    generator = np.random.default_rng(0)

    def array(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name == "at":
            return generator.integers(0, _INDEX_LIMIT, shape)
        return generator.standard_normal(shape).astype(_TYPES[element])

    arrays = {name: array(name, shape) for name, shape in case.shapes.items()}
    feed = {name: values for name, values in arrays.items() if name.islower()}
    model = _model(
        case, element, {n: a for n, a in arrays.items() if n not in feed} | case.constants
    )
    dims = {"rows": berth.Dim(typical=len(feed["x"]))} if case.open_rows else None
    program = berth.compile(model, target=target, dims=dims)
    if case.emitter not in {kernel["emitter"] for kernel in program.report()["kernels"]}:
        raise berth.CompilerError(f"the test was meant for the emitter {case.emitter!r}")
    feeds = [feed, *({"x": array("x", (n, *feed["x"].shape[1:]))} for n in case.open_rows)]
    with berth.Session(model, dims=dims) as cpu, berth.Session(program, device=device) as gpu:
        for each in feeds:
            expected = cpu.run(None, each)[0].astype(np.float64)
            for _ in range(2):  # a GPU launches the second from a graph
                yield np.abs(gpu.run(None, each)[0] - expected).max() / np.abs(expected).max()


def _model(case: _Case, element: str, weights: dict[str, object]) -> bytes:
    import onnx

    def declared(name: str) -> str:
        sizes = list(map(str, case.shapes[name]))
        sizes[0] = "rows" if case.open_rows else sizes[0]
        return f"{'int64' if name == 'at' else element}[{', '.join(sizes)}] {name}"

    inputs = ", ".join(declared(name) for name in case.shapes if name not in weights)
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]> '
        f"self_test ({inputs}) => ({element}[] y) {{ {case.nodes} }}"
    )
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return model.SerializeToString()
