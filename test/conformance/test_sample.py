"""A seeded sample of ONNX's node tests, as they are and with random damage."""

import random

import numpy as np
import onnx
import pytest

import berth
from conformance.suite import DEVICES, Status, known_differences, load_cases, run_case
from support.importing import imported_ops

ODD_NUMBERS = [0, 1, -1, 2, 3, -5, 7, 2**31, 2**62, -(2**63)]


def sample(count, seed):
    return random.Random(seed).sample(sorted(load_cases().values(), key=lambda c: c.name), count)


@pytest.mark.parametrize(("device", "count"), [("cpu", 60), ("sim", 15)])
def test_sample(device, count):
    outcomes = {case.name: run_case(case, device) for case in sample(count, seed=count)}
    assert not {name: o.detail for name, o in outcomes.items() if o.status == Status.FAILED}
    assert sum(o.status == Status.PASSED for o in outcomes.values()) > 0.8 * count


@pytest.mark.parametrize("device", DEVICES)
def test_the_listed_differences_are_few_and_exist(device):
    assert known_differences(device).keys() <= load_cases().keys()
    assert len(known_differences(device)) <= len(load_cases()) / 100


def damage(case, rng):
    """The model and its feeds with one change: to a shape, a value, an attribute or a byte."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    pairs = zip(model.graph.input, case.data_sets[0][0], strict=False)
    feeds = {i.name: np.array(v) for i, v in pairs if isinstance(v, np.ndarray | np.generic)}
    node, name = rng.choice(model.graph.node), rng.choice(list(feeds) or [None])
    numeric = [a for a in node.attribute if a.type in (a.INT, a.INTS, a.FLOAT)]
    match rng.randrange(7):
        case 0 if name:
            shape = [rng.randrange(4) for _ in range(rng.randrange(5))]
            feeds[name] = np.ones(shape, feeds[name].dtype)
        case 1 if name and feeds[name].ndim:
            axis = rng.randrange(feeds[name].ndim)
            feeds[name] = np.repeat(feeds[name], rng.choice([0, 2]), axis)
        case 2 if name and feeds[name].size and feeds[name].dtype.kind in "if":
            odd = np.array(rng.choice([*ODD_NUMBERS, np.nan, np.inf, 1e-30]))
            with np.errstate(all="ignore"):
                feeds[name].flat[rng.randrange(feeds[name].size)] = odd.astype(feeds[name].dtype)
        case 3 | 4 if numeric:
            attribute, number = rng.choice(numeric), rng.choice(ODD_NUMBERS)
            if attribute.type == attribute.INTS:
                start = rng.randrange(len(attribute.ints) + 1)
                attribute.ints[start : start + 1] = [number] * rng.choice([0, 1, 1, 1])
            else:
                setattr(attribute, "i" if attribute.type == attribute.INT else "f", number)
        case 5 if node.input:
            start = rng.randrange(len(node.input) + 1)
            node.input[start : start + 1] = rng.choice([[], [""], [name or ""]])
        case _:
            data = bytearray(model.SerializeToString())
            data[rng.randrange(len(data))] = rng.randrange(256)
            return bytes(data), feeds
    return model.SerializeToString(), feeds


def test_damaged_models_give_valid_ir_or_an_error_of_ours():
    rng, accepted = random.Random(0), 0
    for case in sample(1000, seed=0):
        try:
            accepted += bool(imported_ops(*damage(case, rng)))
        except (berth.ModelError, berth.UnsupportedError, berth.InputError):
            pass
        except Exception as error:
            raise AssertionError(case.name) from error
    assert 100 < accepted < 900
