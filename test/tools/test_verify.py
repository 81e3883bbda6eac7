import re

import numpy as np
import onnx
import pytest

from berth._compiler.model_compiler import ModelCompiler
from berth.tools._cli.comparison import Tolerance, compare
from support.graphs import normal, parse_model

ORACLES = ["reference", "onnxruntime"]


@pytest.fixture
def plant_fault(monkeypatch):
    """Makes Berth, but not the reference, compute Sin where the model says Tanh."""

    def compiler(path, *arguments):
        model = onnx.load(path)
        for graph in (model.graph, *model.functions):
            for node in graph.node:
                node.op_type = node.op_type.replace("Tanh", "Sin")
        return ModelCompiler(model, *arguments)

    return lambda: monkeypatch.setattr("berth.tools._cli.opening.ModelCompiler", compiler)


@pytest.mark.parametrize("against", ORACLES)
def test_a_planted_fault_is_traced_to_its_node(berth_command, model_path, plant_fault, against):
    command = "verify", model_path, "--dim", "batch=3", "--against", against
    outcome = berth_command(*command)
    assert outcome.status == 0 and "All outputs match" in outcome.out
    plant_fault()
    outcome = berth_command(*command)
    assert outcome.status == 3
    assert "'Tanh_2'" in outcome.out and "its result 'hidden'" in outcome.out
    assert "MatMul_3" not in outcome.out and "Gather_0" not in outcome.out
    assert berth_command(*command, "--atol", 100).status == 0


def test_a_fault_is_traced_on_the_simulator(berth_command, model_path, plant_fault):
    plant_fault()
    outcome = berth_command("verify", model_path, "--target", "gfx942", "--device", "sim")
    assert outcome.status == 3 and "'Tanh_2'" in outcome.out and "MatMul_3" not in outcome.out


def test_kernels_that_cannot_be_checked_are_named_too(berth_command, plant_fault, tmp_path):
    """The reference doesn't show the values inside a function."""
    model = parse_model(
        """g (float[4, 16] x) => (float[4, 16] y) { y = local.Block(x, w) }
        <domain: "local", opset_import: ["" : 20]>
        Block (x, w) => (y) {
            [inner_product] product = MatMul(x, w)
            [inner_tanh] hidden = Tanh(product)
            [outer_product] y = MatMul(hidden, w)
        }""",
        w=normal(16, 16),
    )
    model.opset_import.add(domain="local", version=1)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    plant_fault()
    for against in ORACLES:
        outcome = berth_command("verify", tmp_path / "m.onnx", "--against", against)
        assert outcome.status == 3, outcome.err
        assert "the reference has no value for" in outcome.out


@pytest.mark.parametrize(
    ("actual", "expected", "matches"),
    [
        ([100.0, 0.09], [100.0, 0.0], True),
        ([100.0, 0.11], [100.0, 0.0], False),
        ([np.nan, np.inf], [np.nan, np.inf], True),
        ([np.nan], [1.0], False),
        ([1.0], [np.nan], False),
        ([-np.inf], [np.inf], False),
        ([np.inf, 2.0], [np.inf, 1.0], False),
        ([2**62 + 1], [2**62], False),
        ([True], [False], False),
        ([[1.0]], [1.0], False),
        (2.0, 1.0, False),
        ([], [], True),
    ],
)
def test_what_counts_as_a_match(actual, expected, matches):
    difference = compare(np.array(actual), np.array(expected), Tolerance(1e-3, 0, False))
    assert (not difference.complaint) == matches


@pytest.mark.parametrize("against", ORACLES)
def test_a_model_whose_files_are_links_into_a_hubs_cache(
    berth_command, model_path, tmp_path, against
):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    onnx.save(onnx.load(model_path), blobs / "m.onnx", save_as_external_data=True, location="data")
    for name in ("m.onnx", "data"):
        (snapshot / name).symlink_to(blobs / name)
    assert berth_command("verify", snapshot / "m.onnx", "--against", against).status == 0


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = Neg(x)", "0.0005 of an output's largest magnitude, the default"),
        ("h = Cast<to = 10>(x) y = Cast<to = 1>(h)", "0.02 of .* has 16-bit floats"),
        (
            "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)",
            "0.02 of .* quantises",
        ),
    ],
)
def test_it_says_which_tolerance_holds_and_why(berth_command, tmp_path, body, reason):
    onnx.save(parse_model(f"g (float[8] x) => (float[8] y) {{ {body} }}"), tmp_path / "m.onnx")
    assert re.search(f"Allowed: {reason}", berth_command("verify", tmp_path / "m.onnx").out)
