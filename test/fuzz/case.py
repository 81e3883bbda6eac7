"""A graph with its feeds, and the verdict on what Berth makes of it."""

import re
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper

import berth
from support.graphs import open_session

from .oracle import Oracle, make_model


def names_read(node):
    """Those that its subgraphs read and return too."""
    yield from node.input
    for graph in (attribute.g for attribute in node.attribute):
        yield from (name for inner in graph.node for name in names_read(inner))
        yield from (value.name for value in graph.output)


@dataclass(frozen=True)
class Case:
    """An input's axes are ints, names, or None. The first feed's sizes may be named as typical."""

    nodes: tuple
    weights: tuple
    inputs: dict
    outputs: tuple
    feeds: tuple
    target: str = "cpu"
    gives_typical: bool = False

    def pruned(self):
        """Without what no output needs."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(names_read(node))
                nodes.append(node)
        inputs = {name: axes for name, axes in self.inputs.items() if name in needed}
        return replace(
            self,
            nodes=tuple(reversed(nodes)),
            weights=tuple(weight for weight in self.weights if weight.name in needed),
            inputs=inputs,
            feeds=tuple({name: feed[name] for name in inputs} for feed in self.feeds),
        )

    def model(self):
        types = {n: helper.np_dtype_to_tensor_dtype(a.dtype) for n, a in self.feeds[0].items()}
        inputs = [helper.make_tensor_value_info(n, types[n], a) for n, a in self.inputs.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        return make_model(helper.make_graph(self.nodes, "random", inputs, outputs, self.weights))

    def oracle(self):
        return Oracle.of(self.model().graph, self.feeds)

    def dims(self):
        return {
            f"{name}:{axis}": berth.Dim(min=0, typical=size)
            for name, axes in self.inputs.items()
            for axis, size in enumerate(self.feeds[0][name].shape)
            if self.gives_typical and not isinstance(axes[axis], int)
        }

    def __str__(self):
        shapes = ({name: list(array.shape) for name, array in feed.items()} for feed in self.feeds)
        typical = ", with the first feed's sizes as typical" if self.gives_typical else ""
        text = re.sub(
            r"\{([^{}\n]{60})[^{}\n]{4,}\}", r"{\1...}", onnx.printer.to_text(self.model())
        )
        feeds = "\n".join(f"feed {number}: {each}" for number, each in enumerate(shapes))
        return f"{text[text.index('random') :]}\nfor {self.target}{typical}\n{feeds}"


@dataclass(frozen=True)
class Verdict:
    # "passed", "pinned", "unserved", "wrong", "crash", or the name of an exception's class.
    kind: str
    detail: str = ""

    @property
    def is_fault(self):
        return self.kind not in ("passed", "pinned", "unserved")

    def is_like(self, other):
        """Whether both probably show one fault."""
        ends = (re.sub(r"[^A-Za-z]", "", each.detail)[-12:] for each in (self, other))
        return self.kind == other.kind and (self.kind != "CompilerError" or len({*ends}) == 1)


def judge(case):
    """Compiles once, and runs every feed with `check_memory`."""
    try:
        return judge_program(
            case, berth.compile(case.model(), target=case.target, dims=case.dims())
        )
    except Exception as error:
        return Verdict(type(error).__name__, str(error))


def judge_program(case, program):
    oracle, verdict = case.oracle(), Verdict("passed")
    with open_session(program, case.target, threads=2) as session:
        for number, feed in enumerate(case.feeds):
            copies = {name: array.copy() for name, array in feed.items()}
            try:
                outputs = session.run(None, copies)
            except berth.InputError as error:
                pins = [pin for each in program.report()["variants"] for pin in each["pinned"]]
                is_empty = any(0 in array.shape for array in feed.values())
                if not (pins or (is_empty and "no variant" in str(error))):
                    raise
                verdict = Verdict("pinned", pins[0]["node"]) if pins else Verdict("unserved")
                with open_session(case.model(), case.target, threads=2) as compiling:
                    outputs = compiling.run(None, copies)
            for name, actual in zip(case.outputs, outputs, strict=True):
                if difference := _difference(actual, oracle.data[name], number):
                    return Verdict("wrong", f"{name} of feed {number} {difference}")
            if any(copies[name].tobytes() != array.tobytes() for name, array in feed.items()):
                return Verdict("wrong", f"the run changed an input of feed {number}")
    return verdict


def _difference(actual, datum, feed):
    expected = datum.arrays[feed]
    if (actual.dtype, actual.shape) != (datum.dtype, expected.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {datum.dtype}{list(expected.shape)}"
    actual = actual.astype(expected.dtype)
    is_right = np.abs(actual - expected) <= datum.tolerance if datum.noisy else actual == expected
    if np.all(is_right):
        return ""
    first = tuple(np.argwhere(~np.asarray(is_right))[0].tolist())
    return (
        f"is {actual[first]} at {list(first)}, not {expected[first]} within {datum.tolerance:.1g}; "
        f"{np.size(is_right) - np.sum(is_right)} of {expected.size} elements differ"
    )
