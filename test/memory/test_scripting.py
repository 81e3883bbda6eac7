"""`berth.dialect` and `berth.passes`, as a user's script sees them."""

import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import func

import berth
from berth import dialect, passes
from support.graphs import normal, parse_model

ROOT = Path(__file__).parents[2]
INTERLEAVED = """
!all = memref<4x4xf32>
!even = memref<4x2xf32, strided<[4, 2]>>
!odd = memref<4x2xf32, strided<[4, 2], offset: 1>>
func.func @main(%x: memref<4x2xf32>, %out: !all {berth.output}) -> !all {
  %a = berth.alloc : !all
  %even = berth.view slice %a from [0, 0] step [1, 2] : !all to !even
  %odd = berth.view slice %a from [0, 1] step [1, 2] : !all to !odd
  %zeros = berth.fill %even with 0.0 : f32 -> !even
  %data = berth.copy %x to %odd : memref<4x2xf32> to !odd
  %both = berth.join %a parts(%zeros, %data : !even, !odd) -> !all
  %result = berth.copy %both to %out : !all to !all
  return %result : !all
}
"""


def main_ops(module):
    return list(ir.SymbolTable(module.operation)["main"].entry_block)


def test_the_example_runs_its_pattern_among_ours(capsys):
    runpy.run_path(str(ROOT / "examples" / "custom_pass.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "Without the pass, the arena has 1024 bytes" in printed
    assert "memref<256xf32> lives from op" in printed
    assert "With the pass, the arena has 0 bytes" in printed
    assert printed.count("berth.fill") == 2
    assert "berth.copy" not in printed


def test_the_manual_runs_as_written(tmp_path, monkeypatch):
    model = parse_model("g (float[batch, 8] x) => (float[batch, 8] y) { y = Softmax(x) }")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs/scripting.md").read_text(), re.S)
    scope = {}
    exec("\n".join(snippets), scope)
    assert "berth.arena_bytes" in str(scope["module"])


def test_aliases_and_lifetimes():
    module = dialect.parse(INTERLEAVED)
    alloc, _, _, zeros, data, both, result, _ = main_ops(module)
    aliases = passes.Aliases(module)
    assert aliases.root(data.result) == aliases.root(both.result) == alloc.result
    assert aliases.root(result.result) == result.destination
    assert not aliases.overlap(zeros.result, data.result)
    assert aliases.overlap(both.result, data.result)
    assert not aliases.overlap(both.result, result.result)
    assert aliases.lifetime(both.result) == range(aliases.time(zeros), aliases.time(result) + 1)


def test_a_model_can_be_taken_to_any_stage():
    model = parse_model("g (float[n, 8] x) => (float[n, 8] y) { y = Exp(x) }")
    module = dialect.from_onnx(model, target="gfx942", dims={"n": 3})
    passes.run_passes(module, passes.PIPELINE[: passes.PIPELINE.index("bufferize") + 1])
    kinds = [type(op) for op in main_ops(module)]
    assert kinds == [dialect.AllocOp, dialect.LaunchOp, dialect.CopyOp, func.ReturnOp]
    assert "memref<3x8xf32>" in str(module)
    with pytest.raises(berth.InputError, match="one variant"):
        dialect.from_onnx(model, dims={"n": [1, 2]})


@pytest.mark.parametrize(("target", "device"), [("cpu", "cpu"), ("gfx942", "sim")])
def test_a_program_runs_what_the_users_pass_made(target, device):
    @passes.register_pass("swap-operands")
    def swap_operands(module):
        def swap(op):
            if op.name == "arith.subf":
                op.operands[0], op.operands[1] = op.operands[1], op.operands[0]
            return ir.WalkResult.ADVANCE

        module.walk(swap)

    w = normal(8)
    model = parse_model("g (float[n, 8] x) => (float[n, 8] y) { y = Sub(x, w) }", w=w)
    pipeline = ["swap-operands", *passes.PIPELINE]
    program = dialect.compile(model, pipeline, target=target, dims={"n": [1, 3]})
    session = berth.Session(pickle.loads(pickle.dumps(program)), device=device)
    for x in (normal(1, 8), normal(3, 8)):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], w - x)


def test_a_pipeline_cannot_skip_the_verifier():
    model = parse_model("g (float[8] x) => (float[8] y) { y = Exp(x) }")
    with pytest.raises(berth.InputError, match=r"needs these passes.*verify-memory"):
        dialect.compile(model, (name for name in passes.PIPELINE if name != "verify-memory"))


def test_bad_text_is_a_located_error():
    with pytest.raises(berth.InputError, match=r":4:3: .*copies 8 elements to 16"):
        dialect.parse(
            "\n\nfunc.func @f(%x: memref<8xf32>, %y: memref<16xf32>) {\n"
            "  berth.copy %x to %y : memref<8xf32> to memref<16xf32>\n  return\n}"
        )


def test_a_chain_far_longer_than_the_recursion_limit_is_followed():
    with dialect.context():
        module = dialect.parse(
            "func.func private @add(tensor<2x3xf32>) -> tensor<2x3xf32>\n"
            "func.func @main() { return }"
        )
        rows = ir.Type.parse("memref<2x3xf32>")
        columns = ir.Type.parse("memref<2x3xf32, strided<[1, 2]>>")
        with ir.InsertionPoint(main_ops(module)[0]):
            value = dialect.AllocOp(rows).result
            assert dialect.reshape(dialect.transpose(value, [1, 0]), [6]) is None
            for number in range(1000):
                value = dialect.reshape(dialect.reshape(value, [6]), [2, 3])
                value = dialect.fill(value, ir.FloatAttr.get_f32(number))
            launch = dialect.LaunchOp([columns], "add", [], [value], accumulates=[0])
        passes.run_passes(module, ["adjust-allocation", "verify-memory"])
        (fill,) = (op for op in main_ops(module) if isinstance(op, dialect.FillOp))
        assert (fill.value.value, fill.result.type) == (999, columns)
        assert list(launch.destinations) == [fill.result]


def test_a_flag_that_chooses_a_shape_gets_a_variant_for_each_value():
    model = parse_model(
        """g (float[3] x, bool twice) => (float[?] y) {
            y = If (twice) <
                then_branch = yes () => (float[6] both) { both = Concat <axis = 0> (x, x) },
                else_branch = no () => (float[3] negated) { negated = Neg (x) }>
        }"""
    )
    with berth.Session(dialect.compile(model)) as session:
        feeds = ({"x": np.ones(3, np.float32), "twice": np.array(flag)} for flag in (False, True))
        assert [session.run(None, feed)[0].sum() for feed in feeds] == [-3, 6]
