"""The memory passes keep the values of random programs, and the verifier judges their plans."""

import itertools
import random

import numpy as np
import pytest
from mlir import ir

from berth._ir import ops
from berth._ir.types import i
from berth.passes import PassError, run_passes
from berth.passes._support import host_ops
from berth.passes.memory._aliases import AliasAnalysis
from support.interpreter import interpret
from support.random_programs import RandomProgram

OPTIMISATIONS = ("erase-dead-writes", "elide-copies", "reuse-in-place", "borrow-outputs")
PASSES = ("adjust-allocation", *OPTIMISATIONS, "plan-memory")


@pytest.fixture(scope="module", autouse=True)
def context():
    with ops.create_context(), ir.Location.unknown():
        yield


def is_right(program):
    outputs = interpret(program.function, program.inputs, program.weights)
    return all(np.array_equal(*pair) for pair in zip(outputs, program.expected, strict=True))


def check_each_pass(seed, names):
    program = RandomProgram(seed)
    program.module.operation.verify()
    assert is_right(program), f"seed {seed} is wrong before any pass"
    for name in names:
        before = str(program.module)
        run_passes(program.module, [name, "verify-memory"])
        assert is_right(program), f"seed {seed}: {name} made\n{program.module}\nof\n{before}"


def test_each_pass_keeps_the_values():
    for seed in range(100):
        check_each_pass(seed, PASSES)


def test_the_optimisations_work_in_any_order_and_repeatedly():
    for seed in range(100, 160):
        names = random.Random(seed).choices(OPTIMISATIONS, k=4)
        check_each_pass(seed, ["adjust-allocation", *names, "plan-memory"])


def test_the_programs_give_each_pass_work_and_adjusting_twice_changes_nothing():
    changed = dict.fromkeys(PASSES, 0)
    for seed in range(30):
        module = RandomProgram(seed).module
        for name in PASSES:
            before = str(module)
            run_passes(module, [name])
            after = str(module)
            changed[name] += after != before
            run_passes(module, ["adjust-allocation"])
            assert str(module) == after, f"seed {seed}, after {name}"
    assert min(changed.values()) >= 10, changed


def planned_programs(seeds):
    for seed in seeds:
        program = RandomProgram(seed, steps=20)
        run_passes(program.module, PASSES)
        yield seed, program


def test_the_verifier_refuses_buffers_that_are_planned_on_top_of_each_other():
    planted = 0
    for seed, program in planned_programs(range(25)):
        aliases = AliasAnalysis(program.function)
        allocations = [alloc.result for alloc in host_ops(program.module.operation, ops.AllocOp)]
        for a, b in itertools.islice(itertools.combinations(allocations, 2), 10):
            # They are live at once whichever branches run: one op uses both.
            times = [{access.time for access in aliases.buffer(v).accesses} for v in (a, b)]
            if not times[0] & times[1]:
                continue
            planned, a.owner.offset = a.owner.offset, b.owner.offset
            with pytest.raises(PassError, match=r"overlaps a live one|outside the arena"):
                run_passes(program.module, ["verify-memory"])
                pytest.fail(f"seed {seed}: accepted\n{program.module}")
            a.owner.offset = planned
            planted += 1
    assert planted >= 25


def test_the_verifier_accepts_no_plan_that_gives_wrong_values():
    wrong = 0
    for seed, program in planned_programs(range(25, 50)):
        allocations = host_ops(program.module.operation, ops.AllocOp)
        for alloc in allocations[:6]:
            planned, alloc.offset = alloc.offset, ir.IntegerAttr.get(i(64), 0)
            if not is_right(program):
                wrong += 1
                with pytest.raises(PassError):
                    run_passes(program.module, ["verify-memory"])
                    pytest.fail(f"seed {seed}: accepted\n{program.module}")
            alloc.offset = planned
    assert wrong >= 10
