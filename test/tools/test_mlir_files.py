"""MLIR as a model: upstream's dialects against NumPy, and Berth's own from each stage."""

import re

import numpy as np
import onnx
import pytest

import berth
from berth import dialect, passes
from support.graphs import assert_close, normal, parse_model, run_onnxruntime
from support.linalg_programs import PROGRAMS


def made_up(session, shapes, seed):
    random, arrays = np.random.default_rng(seed), []
    for tensor, shape in zip(session._loader.inputs, shapes, strict=True):
        if "float" in tensor.dtype:
            arrays.append(np.asarray(random.normal(size=shape), tensor.dtype))
        elif shape:
            arrays.append(
                random.integers(-9, 9, shape)
                .clip(0 if tensor.dtype == "bool" else -9)
                .astype(tensor.dtype)
            )
        else:
            arrays.append(np.array(-seed).astype(tensor.dtype))  # so that each branch gets a run
    return arrays


def run(session, *arrays):
    return session.run(None, {f"arg{number}": array for number, array in enumerate(arrays)})


@pytest.fixture
def file_of(tmp_path):
    def write(text):
        (tmp_path / "kernel.mlir").write_text(text)
        return tmp_path / "kernel.mlir"

    return write


@pytest.mark.parametrize(("target", "device"), [("cpu", "cpu"), ("gfx942", "sim")])
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_matches_numpy(file_of, name, target, device):
    text, expected, sizes = PROGRAMS[name]
    program = berth.compile(file_of(text), target=target)
    with berth.Session(program, device=device, check_memory=True) as session:
        declared = [tensor.shape for tensor in session.get_inputs()]
        for seed, shapes in enumerate(sizes or [declared] * 2):
            arrays = made_up(session, shapes, seed)
            for actual, wanted in zip(run(session, *arrays), expected(*arrays), strict=True):
                assert_close(actual, np.asarray(wanted))


def test_sizes_that_disagree_are_traced_to_their_line(file_of):
    path = file_of(PROGRAMS["open_sizes"].text)
    with berth.Session(berth.compile(path)) as session:
        with pytest.raises(berth.InputError, match="line 12"):
            run(session, normal(3, 5), normal(6, 4), normal(2, 4))
        with pytest.raises(berth.InputError, match="line 15"):
            run(session, normal(3, 5), normal(5, 3), normal(2, 3))
    with pytest.raises(berth.InputError, match=r"kernel.mlir:12:14: error: .* are 5 and 6"):
        berth.compile(path, shapes={"arg0": (3, 5), "arg1": (6, 4)})


def test_what_needs_static_sizes_gets_them_from_a_sessions_feed(file_of):
    path = file_of("""func.func @main(%x: tensor<?xi32>) -> tensor<?xi32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = tensor.dim %x, %c0 : tensor<?xi32>
      %y = scf.for %i = %c0 to %n step %c1 iter_args(%so_far = %x) -> tensor<?xi32> {
        %twice = arith.addi %so_far, %so_far : tensor<?xi32>
        scf.yield %twice : tensor<?xi32>
      }
      return %y : tensor<?xi32> }""")
    assert run(berth.Session(path), np.int32([1, 2, 3]))[0].tolist() == [8, 16, 24]
    with pytest.raises(berth.InputError, match=r"(?s):5:12: error: .* with --shape"):
        berth.compile(path)


def test_an_index_out_of_range_is_traced_to_its_line(file_of):
    path = file_of("""func.func @main(%x: tensor<4xui8>, %at: index) -> ui8 {
      %element = tensor.extract %x[%at] : tensor<4xui8>
      return %element : ui8 }""")
    with berth.Session(path) as session:
        assert run(session, np.uint8([1, 2, 200, 4]), 2) == [200]
        with pytest.raises(berth.InputError, match="line 2"):
            run(session, np.uint8([1, 2, 200, 4]), 4)


WEIGHT = """!t = tensor<2xf32>
module attributes {berth.weights = {w = dense<[%d.0, 2.0]> : !t}} {
  func.func @main(%%x: !t) -> !t {
    %%w = berth.weight "w" %s : !t
    %%y = arith.addf %%x, %%w : !t
    return %%y : !t
  }
}"""
OVERLAP = """!v = memref<8xf32>
func.func @main(%x: !v, %o: !v {berth.output}) -> !v
    attributes {berth.arena_bytes = 64, berth.lower_bound_bytes = 0} {
  %a = berth.alloc at 0 : !v
  %b = berth.alloc at 0 : !v
  %1 = berth.copy %x to %a : !v to !v
  %2 = berth.fill %b with 0.0 : f32 -> !v
  %3 = berth.copy %1 to %o : !v to !v
  return %3 : !v
}"""


def test_weights_of_one_name_in_two_files_stay_apart(file_of):
    for first in (1, 5):
        with berth.Session(file_of(WEIGHT % (first, ""))) as session:
            assert run(session, np.zeros(2, np.float32))[0].tolist() == [first, 2]


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("\nfunc.func @main(", berth.ModelError, r"kernel.mlir:2:\d+: error: expected"),
        ("", berth.ModelError, "no function @main"),
        (WEIGHT % (1, "start 1 strides [1]"), berth.ModelError, ":4:10: error: reaches beyond"),
        (WEIGHT.replace("{w =", "{v =") % (1, ""), berth.ModelError, ":4:10: error: has no bytes"),
        ("func.func @main(%x: memref<2xf32>) { return }", berth.ModelError, "on tensors only"),
        ("func.func @main(%x: tensor<*xf32>) { return }", berth.UnsupportedError, ":1:1: .*ranked"),
        (OVERLAP, berth.ModelError, r":7:8: error: .* overlaps"),
    ],
)
def test_what_is_wrong_is_said_at_its_line(file_of, text, kind, message):
    with pytest.raises(kind, match=message):
        berth.compile(file_of(text))


def test_no_start_is_late_enough_to_escape_the_verifier(berth_command, file_of, tmp_path):
    flags = "--from-pass", "outline-transfers", "-o", tmp_path / "k.berth"
    assert "overlaps" in berth_command("compile", file_of(OVERLAP), *flags).err
    with pytest.raises(berth.InputError, match="verify-memory"):
        dialect.compile(dialect.parse(OVERLAP), passes.PIPELINE[-4:])


@pytest.fixture(scope="module")
def small_model():
    return parse_model(
        """g (float[n, 8] x) => (float[n, 8] y) {
            product = MatMul(x, w)
            odds = Softmax(product)
            y = Add(odds, x)
        }""",
        w=normal(8, 8),
    )


def assert_runs(program, model):
    x = normal(3, 8)
    assert_close(run(berth.Session(program), x)[0], run_onnxruntime(model, {"x": x})[0])


def test_stages_that_are_dumped_run_with_their_weights(berth_command, small_model, tmp_path):
    onnx.save(small_model, tmp_path / "m.onnx")
    berth_command("compile", tmp_path / "m.onnx", "--dump-ir", tmp_path / "ir", "-o", tmp_path)
    names = (
        "import",
        "fuse-kernels",
        "borrow-outputs",
        "pack-weights",
        "plan-memory",
        "lower-to-llvm",
    )
    stages = [next((tmp_path / "ir").glob(f"*-{name}.mlir")) for name in names]
    for path in stages:
        assert_runs(berth.compile(path), small_model)

    (bufferized,) = (tmp_path / "ir").glob("*-bufferize.mlir")
    moved = bufferized.rename(tmp_path / "moved.mlir")
    flags = "--from-pass", "pack-weights", "--dump-ir", tmp_path / "again", "-o", tmp_path
    assert berth_command("compile", moved, *flags).status == 0
    assert (tmp_path / "again" / "01-pack-weights.mlir").exists()
    assert_runs(tmp_path / "moved.berth", small_model)
    refusal = berth_command("compile", moved, "--from-pass", "sink-views", "-o", tmp_path).err
    assert "is IR on buffers" in refusal
    refusal = berth_command("compile", stages[-1], "--target", "gfx942", "-o", tmp_path).err
    assert "planned for cpu" in refusal


def test_a_module_compiles_with_the_weights_that_it_was_imported_with(small_model):
    module = dialect.from_onnx(small_model)
    passes.run_passes(module, passes.PIPELINE[: passes.PIPELINE.index("bufferize") + 1])
    before = str(module)
    pipeline = [name.replace("plan-memory", "plan-memory{effort=0}") for name in passes.PIPELINE]
    assert_runs(dialect.compile(module, pipeline), small_model)
    assert str(module) == before and re.search(r"memref<\?x8", before)


def test_a_plugins_pass_runs_where_it_is_told_to(berth_command, model_path, tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(
        "from berth.passes import register_pass\n"
        "register_pass('look')(lambda module: print('saw', 'berth.launch' in str(module)))"
    )
    command = (
        "compile",
        model_path,
        "--dim",
        "batch=1",
        "--load-pass-plugin",
        plugin,
        "-o",
        tmp_path,
    )
    assert "saw True" in berth_command(*command).out
    assert "saw False" in berth_command(*command, "--pass-after", "sink-views=look").out
    plugin.write_text("\n1 / 0")
    assert "plugin.py:2 failed: ZeroDivisionError" in berth_command(*command).err
