"""A slice of the fuzzer: each graph is compiled once, and run at four sets of sizes."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

import berth
from fuzz.case import Verdict, judge, judge_program
from fuzz.shrink import shrink
from fuzz.steps import random_case


@pytest.mark.parametrize("seed", range(20, 36))
def test_random_graph(seed):
    case = random_case(seed, "gfx942" if seed % 5 == 4 else "cpu")
    verdict = judge(case)
    assert not verdict.is_fault, f"{verdict.detail}\n{case}"


def first_case_with(op):
    cases = (random_case(seed, steps=6) for seed in range(200))
    return next(case for case in cases if op in [node.op_type for node in case.nodes])


def test_the_oracle_sees_an_error_of_a_thousandth():
    case = first_case_with("Softmax")
    nodes = [node for node in case.nodes if node.op_type == "Softmax"][:1]
    case = replace(case, outputs=tuple(nodes[0].output)).pruned()
    oracle, (output,) = case.oracle(), case.outputs
    factor = helper.make_tensor(
        "factor", helper.np_dtype_to_tensor_dtype(np.dtype("f4")), [], [1.001]
    )
    assert oracle.data[output].dtype == np.float32
    wrong = replace(
        case,
        nodes=(*case.nodes, helper.make_node("Mul", [output, "factor"], ["scaled"])),
        weights=(*case.weights, factor),
        outputs=("scaled",),
    )
    assert judge_program(case, berth.compile(wrong.model(), dims=case.dims())).kind == "wrong"


def test_a_failure_shrinks_to_the_node_that_causes_it():
    def fails_at_a_product(case):
        return Verdict("wrong" if any(n.op_type == "MatMul" for n in case.nodes) else "passed")

    case = first_case_with("MatMul")
    smallest, _ = shrink(case, Verdict("wrong"), fails_at_a_product)
    assert len(case.nodes) > 3
    assert ([node.op_type for node in smallest.nodes], len(smallest.feeds)) == (["MatMul"], 1)
