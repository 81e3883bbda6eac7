"""What a graph must compute, node by node and for several feeds at once, and how precisely.

ONNX's reference implementation computes in f64. A value is exact if no right compiler could round
it otherwise, and must then match exactly. Beside any other value goes a twin with noise of the size
of each rounding on the way, and the twin's drift sets the tolerance. So an ill-conditioned graph
raises no false alarm, and a well-conditioned one is held tightly.
"""

import math
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from support.graphs import TOLERANCES, onnxruntime_session

OPSET = 23
_MARGIN = 8  # between the noise and the tolerance
_LARGEST = 1000

# These round nothing. An op in neither set is taken to round always.
_MOVES = {
    *("Identity", "Reshape", "Transpose", "Slice", "Concat", "Split", "Expand", "Tile", "Pad"),
    *("Squeeze", "Unsqueeze", "Flatten", "Gather", "GatherElements", "GatherND", "Where", "Trilu"),
    *("Neg", "Abs", "Relu", "Clip", "Max", "Min", "ReduceMax", "ReduceMin", "MaxPool", "TopK"),
    *("GlobalMaxPool", "Floor", "Ceil", "Round", "Sign", "Cast", "ConstantOfShape", "OneHot"),
    *("SpaceToDepth", "DepthToSpace", "EyeLike", "Compress"),
}
# These round nothing while all their numbers have few bits, in whatever order they add.
_ARITHMETIC = {
    *("Add", "Sub", "Mul", "Sum", "ReduceSum", "CumSum", "MatMul", "Gemm", "Einsum", "Range"),
    *("ScatterND", "ScatterElements", "PRelu", "DequantizeLinear"),
}
# Noise doesn't show that these jump, so their operands must be exact, as for an integer result.
_JUMPS = {"Floor", "Ceil", "Round", "Sign", "TopK", "Mod"}
# ONNX Runtime computes these, in f32: the reference is slow at them, or wrong at their borders.
_BY_ONNXRUNTIME = {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize"}
_IN_F32 = {*_BY_ONNXRUNTIME, "LayerNormalization"}  # that is its default `stash_type`


class Unsuitable(Exception):
    """The node is invalid for some feed, or its result is no fair test."""


@dataclass(frozen=True)
class Datum:
    """One array for each feed, with floats of 16 bits or more widened to f64."""

    dtype: np.dtype
    arrays: list
    noisy: list | None = None  # None if it is exact
    drift: float = 0.0

    @classmethod
    def given(cls, arrays):
        return cls(arrays[0].dtype, [_widened(array) for array in arrays])

    @property
    def tolerance(self):
        return _MARGIN * self.drift


def _widened(array):
    return np.asarray(array, np.float64 if array.dtype.name in TOLERANCES else None)


def _largest(arrays):
    return max((float(np.abs(array).max(initial=0)) for array in arrays), default=0.0)


class Oracle:
    def __init__(self, feed_count):
        self.feed_count, self.data = feed_count, {}

    @classmethod
    def of(cls, graph, feeds):
        oracle = cls(len(feeds))
        for name in feeds[0]:
            oracle.data[name] = Datum.given([feed[name] for feed in feeds])
        for tensor in graph.initializer:
            oracle.add_constant(tensor.name, numpy_helper.to_array(tensor))
        oracle._add_graph(graph)
        return oracle

    def add_constant(self, name, array):
        self.data[name] = Datum.given([array] * self.feed_count)

    def add_node(self, node):
        """Raises Unsuitable."""
        if node.op_type == "If":
            results = self._branches(node)
        elif node.op_type == "Loop":
            results = self._loop(node)
        else:
            _check_types(node, [self.data[name].dtype if name else None for name in node.input])
            with warnings.catch_warnings(action="ignore"):
                results = self._results(node, {n: self.data[n] for n in node.input if n})
        self.data.update(zip(node.output, results, strict=True))

    def _add_graph(self, graph):
        for node in graph.node:
            if node.output[0] not in self.data:
                self.add_node(node)
        return [self.data[value.name] for value in graph.output]

    def _branches(self, node):
        branches = {attribute.name: self._add_graph(attribute.g) for attribute in node.attribute}
        flags = self.data[node.input[0]].arrays
        for yes, no in zip(branches["then_branch"], branches["else_branch"], strict=True):
            yield _chosen(flags, yes, no)

    def _loop(self, node):
        """All feeds take all trips, and each keeps the results of its own."""
        limit, going, *carried = (self.data[name] for name in node.input)
        body, rows, trips = node.attribute[0].g, [], np.zeros(self.feed_count, int)
        outer = {name: self.data[name] for name in self.data.keys() - set(_names_made(body))}
        is_active = np.array(going.arrays) & (trips < limit.arrays)
        while is_active.any():
            inner = Oracle(self.feed_count)
            counter = [np.array(len(rows))] * self.feed_count
            arguments = zip(body.input, [Datum.given(counter), going, *carried], strict=True)
            inner.data = outer | {formal.name: datum for formal, datum in arguments}
            going, *results = inner._add_graph(body)
            rows.append(results[len(carried) :])
            carried = [_chosen(is_active, *pair) for pair in zip(results, carried, strict=False)]
            trips += is_active
            is_active &= np.array(going.arrays) & (trips < limit.arrays)
        if len(node.output) > len(carried) and not trips.all():
            raise Unsuitable("ONNX leaves open the shape of no rows")
        return [*carried, *(_stacked(column, trips) for column in zip(*rows, strict=True))]

    def _results(self, node, operands):
        run = _runner(node, operands)
        clean = noisy = self._on_each_feed(run, {n: d.arrays for n, d in operands.items()})
        if any(datum.noisy for datum in operands.values()):
            noisy = self._on_each_feed(run, {n: d.noisy or d.arrays for n, d in operands.items()})
        data = [] if node.op_type in ("Shape", "Size") else [*operands.values()]
        return [self._datum(node, data, *pair) for pair in zip(clean, noisy, strict=True)]

    def _on_each_feed(self, run, operands):
        feeds = ({n: arrays[k] for n, arrays in operands.items()} for k in range(self.feed_count))
        try:
            return [[*map(np.asarray, each)] for each in zip(*map(run, feeds), strict=True)]
        except Exception as error:
            raise Unsuitable(f"the reference fails: {error}") from error

    def _datum(self, node, operands, arrays, noisy):
        floats = [datum for datum in operands if datum.dtype.name in TOLERANCES]
        dtype = arrays[0].dtype
        if dtype.name in TOLERANCES and floats and node.op_type != "Cast":
            dtype = floats[0].dtype
        is_float, is_exact = dtype.name in TOLERANCES, not any(d.noisy for d in operands)
        if not is_exact and (not is_float or node.op_type in _JUMPS):
            raise Unsuitable("a rounding could change it by a jump")
        if node.op_type == "Cast" and floats and not is_float:
            _check_range(floats[0].arrays, dtype)
        arrays = [*map(_widened, arrays)]
        if not is_float:
            return Datum(dtype, arrays)
        if not all(np.all(np.abs(array) < _LARGEST) for array in arrays):
            raise Unsuitable("it is too large, or not finite")
        if is_exact and _rounds_nothing(node, floats, arrays, dtype):
            return Datum(dtype, arrays)
        noise = _noise(node, floats, arrays, dtype)
        random = np.random.default_rng(list(node.output[0].encode()))  # the same after pruning
        noisy = [_widened(a) + noise * random.choice([-1, -0.7, 0.6, 1], a.shape) for a in noisy]
        drift = _largest(a - b for a, b in zip(arrays, noisy, strict=True))
        drift = max(drift, noise, *(datum.drift for datum in floats))
        if not drift < 0.02 * max(_largest(arrays), 1):
            raise Unsuitable("its tolerance would hide a fault")
        return Datum(dtype, arrays, [*map(np.asarray, noisy)], drift)


def _chosen(flags, yes, no):
    if (yes.dtype, yes.arrays[0].ndim) != (no.dtype, no.arrays[0].ndim):
        raise Unsuitable("the two differ in type or rank")
    taken = [(n, yes if flag else no) for n, flag in enumerate(flags)]
    noisy = (yes.noisy or no.noisy) and [(d.noisy or d.arrays)[n] for n, d in taken]
    return Datum(yes.dtype, [d.arrays[n] for n, d in taken], noisy, max(yes.drift, no.drift))


def _stacked(rows, trips):
    def stack(lists):
        return [np.stack([each[n] for each in lists[:count]]) for n, count in enumerate(trips)]

    if len({tuple(array.shape for array in row.arrays) for row in rows}) > 1:
        raise Unsuitable("the rows differ in shape")
    noisy = stack([r.noisy or r.arrays for r in rows]) if any(r.noisy for r in rows) else None
    return Datum(rows[0].dtype, stack([r.arrays for r in rows]), noisy, max(r.drift for r in rows))


def _names_made(graph):
    for node in graph.node:
        yield from node.output
        yield from (name for attribute in node.attribute for name in _names_made(attribute.g))


def _rounds_nothing(node, floats, arrays, dtype):
    if node.op_type not in _ARITHMETIC:
        return node.op_type in _MOVES
    every = [*arrays, *(array for datum in floats for array in datum.arrays)]
    are_short = _largest(every) <= 32 and not any((array * 16 % 1).any() for array in every)
    return are_short and all((array.astype(dtype) == array).all() for array in arrays)


def _noise(node, floats, arrays, dtype):
    """A sum may be far smaller than its terms, so the operands count too."""
    if node.op_type in _MOVES and node.op_type != "Cast":
        return 0.0
    least = TOLERANCES["float32"] if node.op_type in _IN_F32 else 0
    terms = min(_largest(array for datum in floats for array in datum.arrays), 1)
    return max(TOLERANCES[dtype.name], least) / _MARGIN * max(_largest(arrays), terms)


def _check_range(arrays, dtype):
    """ONNX doesn't say what becomes of a float that an integer can't hold."""
    if "int" in dtype.name:
        for array in arrays:
            if (array.astype(dtype).astype(float) != np.trunc(array)).any() or (
                "uint" in dtype.name and (array < 0).any()
            ):
                raise Unsuitable("the cast is undefined")


def _check_types(node, dtypes):
    formal = _inputs_of(node.op_type)
    for number, dtype in enumerate(dtypes):
        if dtype is not None:
            name = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()
            if f"tensor({name})" not in formal[min(number, len(formal) - 1)]:
                raise Unsuitable(f"it takes no {name}")


@cache
def _inputs_of(op):
    return [formal.types for formal in onnx.defs.get_schema(op, OPSET).inputs]


def _runner(node, operands):
    """A function from a dictionary of the operands to the list of results."""
    if node.op_type == "Erf":  # the reference rounds it to f32
        return lambda feed: [np.vectorize(math.erf, [np.float64])(*feed.values())]
    if node.op_type not in _BY_ONNXRUNTIME:
        evaluator = ReferenceEvaluator(node, opsets={"": OPSET})
        return lambda feed: evaluator.run(None, feed)

    def narrowed(array):
        is_wide = array.dtype == np.float64 and node.op_type not in _MOVES
        return array.astype(np.float32) if is_wide else array

    types = {
        n: helper.np_dtype_to_tensor_dtype(narrowed(d.arrays[0]).dtype) for n, d in operands.items()
    }
    inputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    model = make_model(helper.make_graph([node], "node", inputs, outputs))
    try:
        session = onnxruntime_session(model)
    except Exception as error:
        raise Unsuitable(f"ONNX Runtime refuses it: {error}") from error
    return lambda feed: session.run(None, {name: narrowed(a) for name, a in feed.items()})


def make_model(graph):
    return helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", OPSET)])
