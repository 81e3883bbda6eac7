"""A slice of the mutation tests, and a second opinion on the proof at random sizes."""

from contextlib import suppress
from itertools import islice

import pytest

from berth import dialect, passes
from berth._errors import ValuesNeeded
from berth._ir.sizes import read_dims
from berth._sizes import Axis
from fuzz.mutants import judge_mutant, mutants
from fuzz.mutations import MUTATIONS
from fuzz.steps import random_case


def test_a_mutant_is_refused_or_runs_right():
    found = list(islice(mutants(), 100))
    refused = {name for _, name, _, refusal in found if refusal}
    assert len(refused) >= len(MUTATIONS) - 2, refused
    accepted = [(case, name, seed) for case, name, seed, refusal in found if not refusal]
    smallest = sorted(accepted, key=lambda each: len(each[0].nodes))
    for case, name, seed in {each[1]: each for each in reversed(smallest)}.values():
        verdict = judge_mutant(case, seed)
        assert not verdict.is_fault, f"{name} {seed}: {verdict.detail}\n{case}"


def open_module(first):
    """Of the first random graph that has an open size, and in which no flag chooses a shape."""
    for number in range(first, first + 100):
        case = random_case(number, steps=7, has_late_dims=False)
        if any("n0" in axes for axes in case.inputs.values()):
            with suppress(ValuesNeeded):
                return dialect.from_onnx(case.model())
    raise AssertionError("no graph has an open size")


@pytest.mark.parametrize("seed", range(6))
def test_a_proved_plan_passes_the_exact_replay_at_random_sizes(seed):
    with dialect.context():
        module = open_module(100 * seed)
        passes.run_passes(module, passes.PIPELINE[: passes.PIPELINE.index("verify-memory") + 1])
        dims = read_dims(module.operation)
        names = [name for name, each in dims.dimensions.items() if isinstance(each.source, Axis)]
        # These are drawn at random, and pass the guards.
        samples = [each for each in dims.prover.samples if all(each[name] < 999 for name in names)]
        for sample in samples[-5:]:
            at = ",".join(f"{name}={sample[name]}" for name in names)
            steps = [f"specialize-dims{{at={at}}}", "verify-memory{kernels=false}"]
            passes.run_passes(instance := dialect.parse(str(module)), steps)
            assert "?" not in str(instance)
