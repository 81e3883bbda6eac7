"""Many independent cases in one model, since each compile costs."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from berth._api import hooks
from berth._codegen.cpu.machine import machine_for
from berth._plan import launches
from berth._runtime.machine import cpu_features

from .graphs import assert_close, normal, open_session, parse_model, run_onnxruntime

# The host without AMX, which would take the larger cases from the vector emitters.
VECTORS = "cpu:x86-64-v4" if "amx_bf16" in cpu_features() else "cpu"
X86 = pytest.mark.skipif(not machine_for("cpu").is_x86, reason="runs x86 code")
SSE = pytest.param("cpu:x86-64-v2", marks=X86)


@dataclass
class Case:
    """`body` computes `y` from the operands. Those with capital names are weights.

    An operand is an array, or the shape of one with normal values.
    """

    emitter: str | None
    body: str
    operands: dict

    def build(self, dtype):
        arrays = {
            name: normal(*given, dtype=dtype, seed=seed) if isinstance(given, tuple) else given
            for seed, (name, given) in enumerate(self.operands.items())
        }
        feeds = {name: array for name, array in arrays.items() if name.islower()}
        weights = {name: array for name, array in arrays.items() if name not in feeds}
        model = parse_model(f"case () => (y) {{ {self.body} }}", opset=23, **weights)
        for name, array in feeds.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
        return onnx.shape_inference.infer_shapes(model), feeds


def case(emitter, body, **operands):
    return Case(emitter, body, operands)


def merged(cases, dtype=np.float32):
    """One model with an output per case, and its feeds."""
    whole, all_feeds = parse_model("cases () => () {}", opset=23), {}
    for name, each in cases.items():
        model, feeds = each.build(dtype)
        part = onnx.compose.add_prefix_graph(model.graph, f"{name}/")
        for field in ("node", "input", "output", "initializer"):
            getattr(whole.graph, field).extend(getattr(part, field))
        all_feeds |= {f"{name}/{key}": array for key, array in feeds.items()}
    return whole, all_feeds


def assert_cases_match(cases, target="cpu", dtype=np.float32):
    """Each case must run on the emitter that it names, if any, and agree with ONNX Runtime."""
    model, feeds = merged(cases, dtype)
    with open_session(model, target, threads=2) as session:
        outputs, variant = session.run(None, feeds), hooks.variant_for(session, feeds)
    used = {
        (node.partition("/")[0], variant.kernels[launch.kernel].emitter)
        for launch in launches(variant.commands)
        for node in launch.nodes
    }
    for name, actual, expected in zip(cases, outputs, run_onnxruntime(model, feeds), strict=True):
        try:
            assert_close(actual, expected)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None
    missed = [
        name for name, each in cases.items() if each.emitter and (name, each.emitter) not in used
    ]
    assert not missed, f"other emitters took {[pair for pair in used if pair[0] in missed]}"
