"""Cases whose operands have named sizes, run at many sizes from one compile."""

from dataclasses import replace

import numpy as np
import onnx

import berth
from berth._api import hooks
from berth._plan import launches

from .cases import merged
from .graphs import assert_close, open_session, run_onnxruntime


def _at(each, sizes):
    """A shape holds ints and names. An operand may also be a function of the sizes."""

    def operand(given):
        if callable(given):
            return given(**sizes)
        return tuple(sizes.get(n, n) for n in given) if isinstance(given, tuple) else given

    return replace(each, operands={name: operand(given) for name, given in each.operands.items()})


def _open_model(cases, typical, dtype):
    """Finds the open axes by building the model at sizes that nothing else has."""
    marks = {name: 41 + 2 * number for number, name in enumerate(typical)}
    model, _ = merged({name: _at(each, marks) for name, each in cases.items()}, dtype)
    names = {mark: name for name, mark in marks.items()}
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value in names:
                dim.dim_param = names[dim.dim_value]
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    return onnx.shape_inference.infer_shapes(model)


def emitters_by_case(session, feeds):
    variant = hooks.sizes_for(session, feeds).plan.variant
    return {
        (node.partition("/")[0], variant.kernels[launch.kernel].emitter)
        for launch in launches(variant.commands)
        for node in launch.nodes
    }


def assert_open_cases_match(cases, typical, runs, target="cpu", dtype=np.float32):
    """`runs` has the sizes of each run, in the order of `typical`. One variant must serve all."""
    model, variants = _open_model(cases, typical, dtype), set()
    dims = {name: berth.Dim(min=0, typical=size) for name, size in typical.items()}
    with open_session(model, target, threads=2, dims=dims) as session:
        for run in runs:
            sizes = dict(zip(typical, run, strict=True))
            _, feeds = merged({name: _at(each, sizes) for name, each in cases.items()}, dtype)
            outputs, variant = (
                session.run(None, feeds),
                hooks.sizes_for(session, feeds).plan.variant,
            )
            variants.add(id(variant))
            assert len(variants) == 1, f"{sizes} needed another variant"
            expected = run_onnxruntime(model, feeds)
            for name, actual, right in zip(cases, outputs, expected, strict=True):
                try:
                    assert_close(actual, right)
                except AssertionError as error:
                    raise AssertionError(f"{name} at {sizes}: {error}") from None
        used = emitters_by_case(session, feeds)
    missed = [name for name, c in cases.items() if c.emitter and (name, c.emitter) not in used]
    assert not missed, f"other emitters took {[pair for pair in used if pair[0] in missed]}"
