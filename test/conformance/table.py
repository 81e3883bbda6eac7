"""Writes docs/operators.md from the outcomes of a whole run."""

import re
from collections import Counter, defaultdict

import onnx
import onnxruntime

from berth._importer.registry import IMPORTERS, REFUSED

from .opened import Sizing
from .suite import OPEN, PEER, Status, known_differences

_INTRODUCTION = """\
# Operators

`make conformance` writes this page from the {count:,} node tests of onnx {onnx}, at the suite's own
tolerances, for the devices that `--on` names. ONNX Runtime {peer} runs the same tests, on its CPU
provider without graph optimisations. Most of its failures only refuse a test's opset number, or a
type that its Python binding can't take.
[ONNX models](onnx.md) says what else Berth accepts, and how to add an op.
"""

_OPEN_DIMENSIONS = """\
## With open dimensions

The `-open` runs give every axis of every input a name of its own. This is how the tests that passed
came by their sizes. A variant that stayed open also ran at larger sizes against ONNX Runtime,
wherever that has the op and its types.
"""


def render(cases, outcomes):
    """`outcomes[runner][name]` is the outcome of a case."""
    versions = {"onnx": onnx.__version__, "peer": onnxruntime.__version__}
    sections = [
        _INTRODUCTION.format(count=len(cases), **versions),
        totals(outcomes),
        _OPEN_DIMENSIONS,
        sizings(outcomes),
        "## By operator\n\nTests passed, of those for the op; a test named `_expanded` counts for "
        "the op that it spells out.\n",
        _by_operator(cases, outcomes),
        "## Differences\n",
        _differences(outcomes),
    ]
    return "\n".join(sections)


def totals(outcomes):
    header = ["", "Passed", "`UnsupportedError`", "Differ for a listed reason", "Failed"]
    rows = []
    for runner, results in outcomes.items():
        counts = Counter(outcome.status for outcome in results.values())
        rows.append([_title(runner), *(f"{counts[status]:,}" for status in Status)])
    return _table(header, rows)


def sizings(outcomes):
    rows = []
    for runner in filter(OPEN.get, outcomes):
        counts = Counter(outcome.detail for outcome in outcomes[runner].values())
        rows.append([_title(runner), *(f"{counts[sizing]:,}" for sizing in Sizing)])
    return _table(["", *(sizing.capitalize() for sizing in Sizing)], rows) if rows else ""


def _by_operator(cases, outcomes):
    groups = defaultdict(list)
    for name in cases:
        nodes = cases.get(re.sub(r"_expanded.*", "", name), cases[name]).model.graph.node
        op_types = [node.op_type for node in nodes if node.op_type != "Constant"]
        groups[op_types[-1] if op_types else "Constant"].append(name)
    rows = []
    for op_type in sorted({*groups, *IMPORTERS, *REFUSED}):
        names = groups[op_type]
        passes = [
            sum(results[name].status == Status.PASSED for name in names)
            for results in outcomes.values()
        ]
        refusals = [next(iter(outcomes.values()))[name] for name in names]
        reasons = {r for o in refusals if o.status == Status.REFUSED for r in _reasons(o.detail)}
        reasons = [REFUSED[op_type]] if op_type in REFUSED else sorted(reasons)
        rows.append([op_type, len(names), *passes, "; ".join(reasons)])
    return _table(["Op", "Tests", *map(_title, outcomes), "Refused"], rows)


def _reasons(detail):
    """Each line of the error without its op and its place."""
    return [
        re.sub(r"^\S+: | \((node|input|output|init).*", "", line.strip())
        for line in detail.split("\n")
    ]


def _differences(outcomes):
    names = defaultdict(dict)
    for runner, results in outcomes.items():
        for name, reason in known_differences(runner).items():
            if results[name].status == Status.DIFFERS:
                names[reason][f"`{name.removeprefix('test_')}`"] = None
    return _table(["Tests", "Why"], [[", ".join(tests), why] for why, tests in names.items()])


def _title(runner):
    return "ONNX Runtime" if runner == PEER else f"`{runner}`"


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
