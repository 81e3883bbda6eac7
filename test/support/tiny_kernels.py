"""A few kernels, each as a function of the dialect and as NumPy code that really stores in place.

A kernel's function is named after its kind and shape, such as `add_2x3`. All work on f64.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import func

from berth._ir import buffers
from berth._ir.generic import build_parallel, build_reduction, identity, splat


@dataclass(frozen=True)
class Kernel:
    arguments: int  # an accumulating kernel's last one is its destination
    results: int
    build: Callable  # (shape, *tensors) -> tensors
    element: Callable  # (index, *arrays) -> that element of each result
    row_totals: bool = False  # whether `element` also takes the sums of the first array's rows

    def run(self, arguments, results):
        """Stores each element at once, so that a wrong overlap spoils the later ones."""
        if self.row_totals:
            arguments = [*arguments, arguments[0].sum(axis=-1)]
        for index in np.ndindex(results[0].shape):
            for result, value in zip(results, self.element(index, *arguments), strict=True):
                result[index] = value


def _parallel(shape, inputs, payload, results=1):
    return build_parallel(shape, inputs, [ir.F64Type.get()] * results, payload)


def _elementwise(arguments, results, formula):
    def build(shape, *tensors):
        return _parallel(shape, [(t, identity(len(shape))) for t in tensors], formula, results)

    return Kernel(arguments, results, build, lambda at, *xs: formula(*(x[at] for x in xs)))


def _build_reverse(shape, x):
    *outer, last = identity(len(shape))
    return _parallel(shape, [(x, (*outer, last * -1 + (shape[-1] - 1)))], lambda value: value)


def _build_center(shape, x):
    point = identity(len(shape))
    zero = splat(shape[:-1], buffers.number(ir.F64Type.get(), 0))
    (sums,) = build_reduction(shape[-1:], [(x, point)], [zero], lambda term, total: total + term)
    return _parallel(shape, [(x, point), (sums, point[:-1])], lambda value, total: value - total)


KERNELS = {
    "add": _elementwise(2, 1, lambda a, b: [a + b + b]),
    "pair": _elementwise(2, 2, lambda a, b: [a + b, a - b - b]),
    "accumulate": _elementwise(2, 1, lambda term, total: [total + term]),
    "reverse": Kernel(1, 1, _build_reverse, lambda at, x: [x[(*at[:-1], -1 - at[-1])]]),
    "center": Kernel(1, 1, _build_center, lambda at, x, sums: [x[at] - sums[at[:-1]]], True),
}


def declare(module, kind, shape):
    """The name of a kernel's function, which is added to `module` if need be."""
    name = f"{kind}_{'x'.join(map(str, shape))}"
    if name not in ir.SymbolTable(module.operation):
        kernel, tensor = KERNELS[kind], ir.RankedTensorType.get(shape, ir.F64Type.get())
        with ir.InsertionPoint.at_block_begin(module.body):
            signature = ([tensor] * kernel.arguments, [tensor] * kernel.results)
            function = func.FuncOp(name, signature, visibility="private")
        with ir.InsertionPoint(function.add_entry_block()):
            func.ReturnOp(kernel.build(shape, *function.arguments))
    return name


def kernel_named(name):
    return KERNELS[name.partition("_")[0]]
