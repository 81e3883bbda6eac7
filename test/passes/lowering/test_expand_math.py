"""The expansions, compiled and run, against NumPy's extended precision."""

import ctypes
import io
import math
import platform

import ml_dtypes
import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from mlir import ir

from berth._codegen.cpu.machine import NEON, machine_for
from berth._codegen.emitters import backend_for
from berth._codegen.llvm import LlvmTarget, compile_objects, translate
from berth._ir.ops import create_context
from berth._targets import is_amd
from berth.passes import run_passes

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
# Each op's reference, and the units in the last place by which it may be off.
UNARY = {
    "math.exp": (np.exp, 3),
    "math.exp2": (np.exp2, 3),
    "math.expm1": (np.expm1, 2.5),
    "math.log": (np.log, 1.5),
    "math.log1p": (np.log1p, 2),
    "math.erf": (np.vectorize(math.erf), 12),
    "math.tanh": (np.tanh, 7),
    "math.sin": (np.sin, 3),
    "math.cos": (np.cos, 3),
    "math.tan": (np.tan, 5),
    "math.asin": (np.arcsin, 4),
    "math.acos": (np.arccos, 4),
    "math.atan": (np.arctan, 3),
    "math.sinh": (np.sinh, 4),
    "math.cosh": (np.cosh, 3),
    "math.asinh": (np.arcsinh, 3),
    "math.acosh": (np.arccosh, 3),
    "math.atanh": (np.arctanh, 3),
    "math.rsqrt": (lambda x: 1 / np.sqrt(x), 2),
    "math.sqrt": (np.sqrt, 0.501),
    "math.floor": (np.floor, 0),
    "math.ceil": (np.ceil, 0),
    "math.trunc": (np.trunc, 0),
    "math.roundeven": (np.rint, 0),
    "math.absf": (np.abs, 0),
}
BINARY = {"math.powf": (np.power, 8), "arith.remf": (np.fmod, 0), "math.copysign": (np.copysign, 0)}
CONVERSIONS = [(narrow, wide) for narrow in ("f16", "bf16") for wide in ("f32", "f64")]
LANES = 4


def bodies():
    """Each function's op, with FROM and TO for its types, and those types' elements."""
    for kind in ("f32", "f64"):
        yield from ((f"{op} %x : FROM", kind, kind) for op in UNARY)
        yield from ((f"{op} %x, %y : FROM", kind, kind) for op in BINARY)
        yield "math.exp %x fastmath<afn> : FROM", kind, kind
    for narrow, wide in CONVERSIONS:
        yield "arith.extf %x : FROM to TO", narrow, wide
        yield "arith.truncf %x : FROM to TO", wide, narrow
    for narrow in ("f16", "bf16"):
        yield "arith.mulf %x, %y : FROM", narrow, narrow
        yield "math.sqrt %x : FROM", narrow, narrow


def function(number, body, source, result, lanes):
    source, result = (f"vector<{lanes}x{t}>" if lanes > 1 else t for t in (source, result))
    return f"""
    func.func @f{number}(%xs: !llvm.ptr, %ys: !llvm.ptr, %rs: !llvm.ptr, %count: i64) {{
      %zero = arith.constant 0 : i64
      %one = arith.constant 1 : i64
      scf.for %i = %zero to %count step %one : i64 {{
        %xp = llvm.getelementptr %xs[%i] : (!llvm.ptr, i64) -> !llvm.ptr, {source}
        %yp = llvm.getelementptr %ys[%i] : (!llvm.ptr, i64) -> !llvm.ptr, {source}
        %rp = llvm.getelementptr %rs[%i] : (!llvm.ptr, i64) -> !llvm.ptr, {result}
        %x = llvm.load %xp {{alignment = 1}} : !llvm.ptr -> {source}
        %y = llvm.load %yp {{alignment = 1}} : !llvm.ptr -> {source}
        %r = {body.replace("FROM", source).replace("TO", result)}
        llvm.store %r, %rp {{alignment = 1}} : {result}, !llvm.ptr
      }}
      return
    }}"""


def lowered(target, lanes):
    """A device module with a function for each body. It needs a context."""
    text = "".join(function(number, *case, lanes) for number, case in enumerate(bodies()))
    kind = "gpu.module" if is_amd(target) else "module"
    text = f"{kind} @device attributes {{berth.kernel}} {{ {text} }}"
    module = ir.Module.parse(f'module attributes {{berth.target = "{target}"}} {{ {text} }}')
    run_passes(module, ["expand-math", "lower-to-llvm"])
    return module


@pytest.mark.parametrize(
    ("target", "machine", "lanes"),
    [
        ("cpu:x86-64-v3", NEON.llvm, 4),
        ("cpu:x86-64-v2", machine_for("cpu:x86-64-v2").llvm, 4),
        ("gfx942", LlvmTarget("amdgcn-amd-amdhsa", "gfx942"), 1),
    ],
    ids=["aarch64", "sse", "amdgpu"],
)
def test_no_target_needs_a_library(target, machine, lanes):
    with create_context():
        module = lowered(target, lanes)
        text = translate(module.body.operations[0])
    (compiled,) = compile_objects([text], machine)
    symbols = ELFFile(io.BytesIO(compiled.data)).get_section_by_name(".symtab").iter_symbols()
    defined = {symbol.name: symbol["st_shndx"] != "SHN_UNDEF" for symbol in symbols if symbol.name}
    assert defined["f0"] and all(defined.values())


# The oldest target has neither FMA nor f16 conversions.
@pytest.fixture(scope="module", params=[("cpu", LANES), ("cpu:x86-64-v2", 1)], ids=str)
def run(request, tmp_path_factory):
    target, lanes = request.param
    if target != "cpu" and platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 host")
    cases = list(bodies())
    with create_context():
        module = lowered(target, lanes)
        code, _ = backend_for(target).compile(list(module.body))
    path = tmp_path_factory.mktemp("math") / "functions.so"
    path.write_bytes(code.binary)
    library = ctypes.CDLL(str(path))

    def run(body, source, result, x, y=None):
        count = -(-len(x) // LANES) * LANES
        arrays = [np.resize(a, count).astype(TYPES[source]) for a in (x, x if y is None else y)]
        arrays.append(np.empty(count, TYPES[result]))
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in arrays)
        library[f"f{cases.index((body, source, result))}"](
            *pointers, ctypes.c_int64(count // lanes)
        )
        return arrays[-1][: len(x)]

    with np.errstate(all="ignore"):
        yield run


def special_values(kind):
    info = np.finfo(TYPES[kind])
    sizes = [0, 0.5, 1, 2, 3, 2.5, 1 + info.eps, 1 - info.epsneg, 2**24 - 1, np.inf, np.nan]
    sizes += [info.max, info.tiny, info.smallest_subnormal]
    return np.array(sizes + [-float(size) for size in sizes], TYPES[kind])


def samples(kind, seed=0):
    """Of every exponent, and more where the functions bend, overflow or cross zero."""
    random, dtype = np.random.default_rng(seed), np.dtype(TYPES[kind])
    anything = np.frombuffer(random.bytes(4000 * dtype.itemsize), dtype)
    ranges = [random.uniform(-limit, limit, 4000) for limit in (1, 3, 10, 110, 1100, 3e6)]
    turns = np.pi / 2 * np.concatenate([np.arange(500), random.integers(2**30, size=500)])
    return np.concatenate([special_values(kind), anything, *ranges, turns]).astype(dtype)


def assert_within(actual, exact, units):
    rounded = exact.astype(actual.dtype)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(rounded))
    is_exact = np.isinf(rounded) | (exact == 0)
    np.testing.assert_array_equal(actual[is_exact], rounded[is_exact])
    np.testing.assert_array_equal(np.signbit(actual[is_exact]), np.signbit(rounded[is_exact]))
    unit = np.spacing(np.minimum(np.abs(rounded), np.finfo(actual.dtype).max * 0.75))
    assert (np.abs(actual - exact) / unit)[np.isfinite(rounded)].max() <= units


@pytest.mark.parametrize("kind", ["f32", "f64"])
@pytest.mark.parametrize("op", UNARY)
def test_unary_function(run, op, kind):
    reference, units = UNARY[op]
    x = samples(kind)
    assert_within(run(f"{op} %x : FROM", kind, kind, x), reference(x.astype(np.longdouble)), units)


@pytest.mark.parametrize("kind", ["f32", "f64"])
@pytest.mark.parametrize("op", BINARY)
def test_binary_function(run, op, kind):
    reference, units = BINARY[op]
    pairs = np.meshgrid(special_values(kind), special_values(kind))
    x, y = samples(kind), np.random.default_rng(0).permutation(samples(kind, seed=1))
    x = np.concatenate([pairs[0].ravel(), x, np.abs(x), x])
    y = np.concatenate([pairs[1].ravel(), y, y, np.rint(y)])
    exact = reference(x.astype(np.longdouble), y.astype(np.longdouble))
    assert_within(run(f"{op} %x, %y : FROM", kind, kind, x, y), exact, units)


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_powers_that_fit_are_exact(run, kind):
    limit = 2 ** np.finfo(TYPES[kind]).nmant
    cases = [(x, y, x**y) for x in range(-300, 300) for y in range(54) if abs(x**y) < limit]
    x, y, expected = np.array(cases, TYPES[kind]).T
    np.testing.assert_array_equal(run("math.powf %x, %y : FROM", kind, kind, x, y), expected)


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_approximate_exp_differs_only_near_zero(run, kind):
    x = samples(kind)
    flushed, usual = (run(f"math.exp %x{f} : FROM", kind, kind, x) for f in (" fastmath<afn>", ""))
    is_flushed = (flushed == 0) & (usual < 1.5 * np.finfo(x.dtype).tiny)
    np.testing.assert_array_equal(flushed[~is_flushed], usual[~is_flushed])


@pytest.mark.parametrize("op", ["math.erf", "math.tanh"])
def test_activations_end_at_exactly_one(run, op):
    x = np.geomspace(10, 1e38, 100)
    np.testing.assert_array_equal(run(f"{op} %x : FROM", "f32", "f32", -x), -1)


def every_value(narrow):
    return np.arange(2**16, dtype=np.uint16).view(TYPES[narrow])


def assert_same_bits(actual, expected):
    is_nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(actual), is_nan)
    assert actual[~is_nan].tobytes() == expected[~is_nan].tobytes()


@pytest.mark.parametrize(("narrow", "wide"), CONVERSIONS)
def test_conversions_round_once_to_nearest_even(run, narrow, wide):
    values = every_value(narrow)
    exact = values.astype(TYPES[wide])
    assert_same_bits(run("arith.extf %x : FROM to TO", narrow, wide, values), exact)

    def narrowed(x):
        return run("arith.truncf %x : FROM to TO", wide, narrow, x)

    assert_same_bits(narrowed(exact), values)
    assert_same_bits(narrowed(samples("f32")), samples("f32").astype(values.dtype))
    low = np.flatnonzero(np.isfinite(exact[:-1]) & np.isfinite(exact[1:]))
    ties = exact[low] + (exact[low + 1] - exact[low]) / 2
    assert_same_bits(narrowed(ties), values[low + low % 2])
    assert_same_bits(narrowed(np.nextafter(ties, exact[low])), values[low])
    assert_same_bits(narrowed(np.nextafter(ties, exact[low + 1])), values[low + 1])


@pytest.mark.parametrize("narrow", ["f16", "bf16"])
def test_arithmetic_in_a_storage_type(run, narrow):
    x = every_value(narrow)
    y = np.random.default_rng(0).permutation(x)
    assert_same_bits(run("arith.mulf %x, %y : FROM", narrow, narrow, x, y), x * y)
    assert_same_bits(run("math.sqrt %x : FROM", narrow, narrow, x), np.sqrt(x))
