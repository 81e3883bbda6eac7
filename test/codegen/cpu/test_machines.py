"""The tiles of every machine, this one or not, must fit its registers."""

import re
from dataclasses import replace

import numpy as np
import pytest
from llvmlite import binding

from berth._codegen import llvm
from berth._codegen.cpu import backend
from berth._codegen.cpu.machine import NEON, machine_for
from berth._codegen.emitters import backend_for
from berth._driver.compile import compile_variant
from berth._importer import load_model
from berth._sizes import OpenAxis, Regime
from support.cases import case, merged

MACHINES = {level: machine_for(f"cpu:x86-64-{level}") for level in ("v2", "v3", "v4")}
MACHINES["neon"] = NEON

CASES = {
    "product": case(None, "y = MatMul(x, W)", x=(23, 64), W=(64, 128)),
    "winograd": case(None, "y = Conv(x, W)", x=(1, 32, 18, 18), W=(64, 32, 3, 3)),
    "attention": case(
        None,
        "s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v)",
        q=(2, 64, 32),
        k=(2, 32, 64),
        v=(2, 64, 32),
    ),
}


def assembly(cases, machine, monkeypatch, batch=()):
    """Of each kernel. `batch` may hold what takes the place of each input's first size."""
    objects = []

    def compile_and_keep(*arguments):
        objects.extend(llvm.compile_objects(*arguments))
        return objects

    monkeypatch.setattr(backend_for("cpu"), "machine", machine)
    monkeypatch.setattr(backend, "compile_objects", compile_and_keep)
    model, feeds = merged(cases)
    shapes = {name: (*batch, *array.shape[len(batch) :]) for name, array in feeds.items()}
    for value in (*model.graph.input, *model.graph.output) if batch else ():
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    compile_variant(load_model(model.SerializeToString()), "cpu", Regime(shapes), {})
    target = llvm.target_machine(machine.llvm)
    return [target.emit_assembly(binding.parse_assembly(each.optimized_ir)) for each in objects]


def tile_loops(text):
    """The one-block loops that multiply much and, unlike transforms and `exp`, never subtract."""
    loops = re.findall(r"^(\.LBB\w+):(?s:((?:(?!^\.LBB).)*?))\t\1$", text, re.MULTILINE)
    products = r"\t(?:vfmadd231ps|mulps|vpmaddwd|fmla)\t"
    return [
        body
        for _, body in loops
        if len(re.findall(products, body)) >= 10 and not re.search("subps|fsub", body)
    ]


@pytest.mark.parametrize("name", MACHINES)
def test_tiles_stay_in_registers(name, monkeypatch):
    assert_no_spills(CASES, MACHINES[name], monkeypatch)


STRIDED = (
    "t = Transpose<perm=[0, 3, 1, 2]>(x)  c = Conv<strides=[2, 2]>(t, W)"
    "  y = Transpose<perm=[0, 2, 3, 1]>(c)"
)
TEMPTING = {
    "early_loads": case(None, "y = MatMul(x, W)", x=(1, 56, 56, 384), W=(384, 96)),
    "late_addresses": case(None, STRIDED, x=(1, 56, 56, 256), W=(512, 256, 1, 1)),
}


@pytest.mark.parametrize("name", TEMPTING)
def test_llvm_moves_no_work_into_a_step(name, monkeypatch):
    machine, batch = replace(MACHINES["v4"], tune="znver5"), [OpenAxis("batch")]
    (text,) = assembly({name: TEMPTING[name]}, machine, monkeypatch, batch)
    assert (loops := tile_loops(text))
    assert not [body for body in loops if re.search(r"cmov|mm\d+.*\(%rsp", body)]


@pytest.mark.parametrize("name", ["v3", "v4"])
def test_integer_tiles_stay_in_registers(name, monkeypatch):
    weights = np.arange(64 * 128).astype(np.int8).reshape(64, 128)
    product = case(None, "y = MatMulInteger(x, W)", x=np.zeros((23, 64), np.uint8), W=weights)
    assert_no_spills({"product": product}, MACHINES[name], monkeypatch)


def assert_no_spills(cases, machine, monkeypatch):
    texts = assembly(cases, machine, monkeypatch)
    kernels = [loops for text in texts if (loops := tile_loops(text))]
    assert len(kernels) == len(cases)
    vector = (
        "v[0-9]+.4s" if machine is NEON else {16: "xmm", 32: "ymm", 64: "zmm"}[machine.vector_bytes]
    )
    for body in (body for loops in kernels for body in loops):
        assert re.search(vector, body)
        assert not re.search(r"mm\d+.*\(%rsp|\(%rsp.*mm\d+|\tst[rp]\tq", body), body
