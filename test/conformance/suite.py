"""Runs one of ONNX's node tests and says how it went."""

import functools
import tomllib
import warnings
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import berth
import berth.backend
from support.graphs import open_session, run_onnxruntime

from .opened import opened, sizing

DEVICES, PEER = ("cpu", "sim"), "onnxruntime"
OPEN = {f"{device}-open": device for device in DEVICES}  # with the inputs' dimensions declared open


class Status(StrEnum):
    PASSED = "passed"
    REFUSED = "refused"  # with an UnsupportedError
    DIFFERS = "differs"  # for a reason that differences.toml gives
    FAILED = "failed"


class Outcome(NamedTuple):
    status: Status
    detail: str = ""


@functools.cache
def load_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the generators overflow on purpose
        return {case.name: case for case in load_model_tests(kind="node")}


@functools.cache
def known_differences(runner):
    """The reason for each test whose expected values a device of Berth's doesn't reproduce."""
    listed = tomllib.loads(Path(__file__).with_name("differences.toml").read_text())["difference"]
    names = {runner, OPEN.get(runner)}
    groups = [group for group in listed if names.intersection(group.get("only_on", DEVICES))]
    return {name: group["reason"] for group in groups for name in group["tests"]}


def run_case(case, runner):
    """`runner` is in `DEVICES` or `OPEN`, or is `PEER`. ONNX's own comparison judges outputs."""
    try:
        run, detail = _prepare(case.model, runner), ""
        for inputs, outputs in case.data_sets:
            (actual, detail), expected = run(list(map(_value, inputs))), list(map(_value, outputs))
            try:
                Runner.assert_similar_outputs(*map(_flat, (expected, actual)), case.rtol, case.atol)
            except AssertionError as error:
                if case.name in known_differences(runner):
                    return Outcome(Status.DIFFERS, _summary(error))
                raise
    except berth.UnsupportedError as error:
        return Outcome(Status.REFUSED, str(error).partition("\n")[2].strip())
    except Exception as error:
        return Outcome(Status.FAILED, f"{type(error).__name__}: {_summary(error)}")
    return Outcome(Status.PASSED, detail)


def _prepare(model, runner):
    """A function from the inputs to the outputs and a remark."""
    if runner in DEVICES:
        prepared = berth.backend.prepare(model, runner, threads=1)
        return lambda inputs: (prepared.run(inputs), "")
    names = [value.name for value in model.graph.input]
    if runner == PEER:
        return lambda inputs: (run_onnxruntime(model, dict(zip(names, inputs, strict=True))), "")
    model, target = opened(model), "cpu" if OPEN[runner] == "cpu" else "gfx942"
    session = open_session(model, target, threads=1)

    def run(inputs):
        feeds = dict(zip(names, inputs, strict=True))
        return session.run(None, feeds), sizing(session, model, feeds)

    return run


def _value(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _flat(outputs):
    """ONNX's comparison fails on a sequence that holds a scalar, and overlooks its length."""
    nested = ([np.array(len(x)), *x] if isinstance(x, list) else [x] for x in outputs)
    return [array for arrays in nested for array in arrays]


def _summary(error):
    return " ".join(str(error).partition("ACTUAL: array")[0].split())[:400]
