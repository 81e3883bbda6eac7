"""The native interpreter's sizes, against Python's own arithmetic."""

import random

import numpy as np
import pytest

import berth
from berth._plan import (
    Code,
    DeclaredTensor,
    Entry,
    Kernel,
    KernelOperand,
    Launch,
    Region,
    Space,
    TensorSpec,
    Variant,
)
from berth._runtime.bundle import Bundle
from berth._runtime.plan import Plan
from berth._sizes import Axis, Dimension, Guard, evaluate, maximum, minimum, named, parse, scaled
from support import handmade

A, B = named("a"), named("b")
DIMS = (Dimension("a", Axis(0, 0), label="rows"), Dimension("b", Axis(0, 1), max=2**62))


def plan_of(sizes, guards=(), dims=DIMS):
    """Its output's shape is these sizes, and then a 0 that keeps it from being too large."""
    x, y = TensorSpec("x", "int8", (A, B, 0)), TensorSpec("y", "int8", (*sizes, 0))
    return Plan(Variant((x,), (y,), {}, (), (), (), (), 0, 0, 0, dims=dims, guards=guards))


def random_size(choose, depth):
    if not depth:
        return choose.choice([A, B, choose.randint(-9, 9)])
    left, right = random_size(choose, depth - 1), random_size(choose, choose.randrange(depth))
    scale = choose.choice([0.3, 1.7, 0.5])
    forms = [left + right, left - right, left * right, left // (choose.choice([-3, 2, 7]))]
    forms += [minimum(left, right), maximum(left, right), scaled(left, scale)]
    return choose.choice([*forms, parse(f"floordiv({left}, {right})")])


def test_random_sizes_have_pythons_values():
    choose = random.Random(0)
    sizes = [random_size(choose, 3) for _ in range(200)]
    plan = plan_of(sizes)
    for _ in range(30):
        a, b = choose.randrange(20), choose.randrange(20)
        (shape,) = plan.bind([(a, b, 0)]).output_shapes
        assert list(shape[:-1]) == [evaluate(size, {"a": a, "b": b}) for size in sizes]


def test_a_long_chain_of_dims():
    chain = [Dimension(f"d{n + 1}", named(f"d{n}") + 1) for n in range(3000)]
    plan = plan_of([named("d3000")], dims=(*DIMS, Dimension("d0", A), *chain))
    assert plan.bind([(5, 1, 0)]).output_shapes == [(3005, 0)]


@pytest.mark.parametrize("size", [A * B, B + B + A, scaled(B, 3.3), A * 2**70])
def test_an_overflow_is_refused(size):
    with pytest.raises(berth.InputError, match=f"too large.*'rows' is 4 in input 'x'.* {2**62}"):
        plan_of([size]).bind([(4, 2**62, 0)])


def test_the_first_guard_that_fails_decides_and_hides_a_later_overflow():
    guards = (
        Guard(A - 2, node="Conv_0", message="{{the}} image has {2*a} rows", is_required=True),
        Guard(A - B, is_equality=True, node="Add_1"),
        Guard(9 - A * B, node="Pad_2", is_required=True),
    )
    plan = plan_of([], guards)
    assert plan.bind([(3, 3, 0)]).of_dims == {"a": 3, "b": 3}
    assert "'Add_1': the program needs a == b" in plan.bind([(4, 2**62, 0)])
    assert plan.bind([(3, 3)]) == "input 'x' has rank 2, not 3"
    with pytest.raises(
        berth.InputError, match=r"'Conv_0': .the. image has 2 rows.*'rows' is 1 in .*'x'"
    ):
        plan.bind([(1, 7, 0)])
    with pytest.raises(
        berth.InputError, match=r"'x:1' is \d+ in input 'x' \(axis 1\), but .* 0 to"
    ):
        plan.bind([(3, 2**62 + 1, 0)])


SOURCE = """
KERNEL(few) { EACH_TASK p[1][i] = p[0][i] + ((int64_t *)p[2])[1]; }
KERNEL(many) { EACH_TASK p[1][i] = p[0][i] - ((int64_t *)p[2])[0]; }
"""


def alternatives():
    """Gives x + 2n for fewer than 4 elements, and x - n for more."""
    is_many = minimum(A // 4, 1)
    entries = Entry("few", (A * (1 - is_many), 1, 1)), Entry("many", (A * is_many, 1, 1))
    unused = Kernel("unused", "", (), 0, 0, sizes=(99,))
    kernels = unused, Kernel("kernel", "", entries, A, 0, sizes=(A, 2 * A))
    operands = (
        KernelOperand(Region(Space.INPUT, 0, 0, 4 * A), False, "int32", (A,), (1,)),
        KernelOperand(Region(Space.OUTPUT, 0, 0, 4 * A), True, "int32", (A,), (1,)),
        KernelOperand(Region(Space.SIZES, 1, 0, 16), False, "int64", (2,), (1,)),
    )
    x, y = ((TensorSpec(name, "int32", (A,)),) for name in "xy")
    commands = (Launch(0, 1, operands, ("node",)),)
    variant = Variant(x, y, {}, kernels, commands, (), (), 1000 * A, 0, 0, dims=DIMS[:1])
    x, y = (DeclaredTensor("x", "int32", ("rows",)),), (DeclaredTensor("y", "int32", None),)
    return berth.Program(Bundle("cpu", x, y, ((variant, Code(handmade.build(SOURCE))),), {}))


@pytest.mark.parametrize("check_memory", [False, True])
def test_a_kernel_reads_its_sizes_and_only_one_entry_runs(check_memory, tmp_path):
    alternatives().save(tmp_path / "model.berth")
    with berth.Session(tmp_path / "model.berth", check_memory=check_memory) as session:
        assert session.get_outputs()[0].shape == ["rows"]
        for count in (3, 0, 4, 1, 1000, 3):
            x = np.arange(count, dtype=np.int32)
            expected = x + 2 * count if count < 4 else x - count
            np.testing.assert_array_equal(session.run(None, {"x": x})[0], expected)


def test_a_report_at_chosen_sizes():
    reports = [alternatives().report(dims={"rows": count}) for count in (0, 3, 70)]
    assert [report["launches"] for report in reports] == [0, 1, 1]
    assert [report["memory"]["arena_bytes"] for report in reports] == [0, 3000, 70_000]
    assert reports[2]["outputs"][0]["shape"] == [reports[2]["dims"][0]["size"]] == [70]
    assert alternatives().report(dims={"x:0": 70}) == reports[2]


def test_nothing_grows_with_the_number_of_shapes():
    env, arena, counts = berth.Environment(), berth.ArenaAllocator(), list(range(1, 2000))
    env.register_allocator(arena)
    with berth.Session(alternatives(), env=env) as session:
        for count in counts + random.Random(0).sample(counts, 500):
            session.run(None, {"x": np.zeros(count, np.int32)})
        assert len(session._variants._recent) < 100
    assert arena.stats().reserved_bytes <= 1.25 * arena.stats().peak_bytes
