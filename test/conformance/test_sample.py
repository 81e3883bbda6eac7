"""A seeded sample of ONNX's node tests, as they are and with random damage."""

import random
from collections import Counter

import pytest

from conformance.damage import judge
from conformance.suite import DEVICES, Status, known_differences, load_cases, run_case


def sample(count, seed):
    return random.Random(seed).sample(sorted(load_cases().values(), key=lambda c: c.name), count)


@pytest.mark.parametrize(("device", "count"), [("cpu", 50), ("sim", 15), ("cpu-open", 12)])
def test_sample(device, count):
    outcomes = {case.name: run_case(case, device) for case in sample(count, seed=count)}
    assert not {name: o.detail for name, o in outcomes.items() if o.status == Status.FAILED}
    assert sum(o.status == Status.PASSED for o in outcomes.values()) > 0.8 * count


def is_random(case):
    return any(
        n.op_type in ("Bernoulli", "Dropout", "RandomUniformLike") for n in case.model.graph.node
    )


@pytest.mark.parametrize("device", DEVICES)
def test_the_listed_differences_are_few_and_exist(device):
    assert known_differences(device).keys() <= load_cases().keys()
    # No generator but NumPy's could match a random op's expected values.
    computed = [name for name in known_differences(device) if not is_random(load_cases()[name])]
    assert len(computed) <= len(load_cases()) / 100


def test_damaged_models_give_valid_ir_or_an_error_of_ours():
    kinds = Counter(judge(seed, runs=False).kind for seed in range(1000))
    assert "crash" not in kinds
    assert 100 < kinds["result"] < 900


def test_damaged_models_run_or_give_an_error_of_ours():
    verdicts = [judge(seed) for seed in range(1000, 1040)]
    assert not [verdict.detail for verdict in verdicts if verdict.kind == "crash"]
    assert any(verdict.kind == "result" for verdict in verdicts)
