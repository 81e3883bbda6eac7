"""Breaks the plans of random graphs. `verify-memory` must refuse each, or it must run right."""

import argparse
import sys
from collections import Counter
from itertools import count, islice

from mlir import ir

import berth
from berth import dialect, passes
from berth._ir.sizes import read_dims

from .case import Verdict, judge, judge_program
from .isolation import Isolated
from .mutations import mutate
from .steps import random_case

_END = passes.PIPELINE.index("verify-memory")
_TRIES = 24  # for each plan


def mutants(first=0):
    """Without end: a case, a mutation's name and seed, and why the verifier refuses it, if it does.

    Only valid IR that differs from the plan counts.
    """
    for number in count(first):
        target = "gfx942" if number % 5 == 4 else "cpu"
        case = random_case(number, target, steps=7, has_late_dims=False)
        with dialect.context():
            try:
                module = dialect.from_onnx(case.model(), target=case.target, dims=case.dims())
                passes.run_passes(module, passes.PIPELINE[: _END + 1])
            except berth.Error as error:
                print(f"graph {number} has no plan: {error}\n{case}", flush=True)
                continue
            seen = {(plan := str(module))}
            found = [
                _mutant(plan, seed, seen) for seed in range(number * _TRIES, (number + 1) * _TRIES)
            ]
        yield from ((case, *each) for each in found if each)


def _mutant(plan, seed, seen):
    module = dialect.parse(plan)
    with read_dims(module.operation).active():
        name = mutate(module.operation, seed)
    try:
        module.operation.verify()
    except ir.MLIRError:
        return None
    if not name or (text := str(module)) in seen:
        return None
    seen.add(text)
    try:
        passes.run_passes(module, ["verify-memory"])
    except passes.PassError as error:
        return name, seed, error.message
    return name, seed, ""


def judge_mutant(case, seed):
    """The case's other variants, for sizes that the first leaves out, stay as they are."""
    seeds = [seed]
    passes.register_pass("mutate")(lambda module: seeds and mutate(module, seeds.pop()))
    pipeline = [*passes.PIPELINE[:_END], "mutate", *passes.PIPELINE[_END:]]
    try:
        program = dialect.compile(case.model(), pipeline, target=case.target, dims=case.dims())
        return judge_program(case, program)
    except berth.Error as error:
        return Verdict(type(error).__name__, str(error))


def main():
    parser = argparse.ArgumentParser(prog="make mutants ARGS=", description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first graph")
    options, outcomes = parser.parse_args(), Counter()
    with Isolated() as call:
        for case, name, seed, refusal in islice(mutants(options.first), options.count):
            outcome = "refused" if refusal else "right"
            if not refusal and (verdict := call(judge_mutant, case, seed)).is_fault:
                is_graph_at_fault = call(judge, case).is_fault
                outcome = "fails unmutated" if is_graph_at_fault else "WRONG"
                where = f"graph {seed // _TRIES}, mutant {seed}"
                print(f"{outcome}: {name} of {where}: {verdict.detail}\n{case}", flush=True)
            is_open = any(not isinstance(n, int) for axes in case.inputs.values() for n in axes)
            outcomes[name, "open" if is_open else "static", outcome] += 1
            if outcomes.total() % 200 == 0:
                totals = Counter(outcome for _, _, outcome in outcomes.elements())
                print(f"Up to graph {seed // _TRIES}: {dict(totals)}", flush=True)
    for key, number in sorted(outcomes.items()):
        print("{:20}{:8}{:16}{:5}".format(*key, number))
    return any(outcome == "WRONG" for _, _, outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
