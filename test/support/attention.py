"""Compiles a lone `berth.attention`, with operands that lie in memory in any order."""

from dataclasses import dataclass, field

import numpy as np
from mlir import ir
from mlir.dialects import func

from berth._codegen.emitters import TARGET
from berth._driver.assemble import assemble
from berth._driver.compile import Compiled
from berth._importer.function import Imported
from berth._ir import ops, views
from berth._ir.types import element_type
from berth._plan import TensorSpec
from berth._weights import WeightStore
from berth.passes import PIPELINE, run_passes

from .graphs import normal


@dataclass
class AttentionCase:
    """`feeds` are in the op's order. Those named in `transposed` have their last axes swapped."""

    feeds: dict
    transposed: tuple = ()
    zero_masked_rows: bool = False
    scale: float = field(init=False)

    def __post_init__(self):
        self.scale = self.feeds["query"].shape[-1] ** -0.5

    @classmethod
    def random(cls, batch, queries, keys, depth, values, dtype, bias=None, **options):
        shapes = {"query": (queries, depth), "key": (keys, depth), "value": (keys, values)}
        shapes = {name: (*batch, *shape) for name, shape in shapes.items()}
        shapes |= {"bias": bias} if bias else {}
        feeds = {
            name: normal(*s, dtype=dtype, seed=n) for n, (name, s) in enumerate(shapes.items())
        }
        # Sharp scores, so that every key matters to some query.
        feeds["query"] *= 3
        return cls(feeds, **options)

    def stored_feeds(self):
        return {
            name: np.ascontiguousarray(array.mT) if name in self.transposed else array
            for name, array in self.feeds.items()
        }

    def expected(self):
        query, key, value, *bias = (array.astype(np.float64) for array in self.feeds.values())
        with np.errstate(invalid="ignore"):
            scores = self.scale * query @ key.mT + sum(bias)
            peaks = scores.max(-1, keepdims=True)
            weights = np.exp(scores - peaks)
            result = weights @ value / weights.sum(-1, keepdims=True)
        result = np.where(~np.isfinite(peaks) & self.zero_masked_rows, 0, result)
        return result.astype(self.feeds["query"].dtype)

    def compile(self, target):
        query, key, value = list(self.feeds.values())[:3]
        inputs = tuple(TensorSpec(n, a.dtype.name, a.shape) for n, a in self.stored_feeds().items())
        output = TensorSpec("result", query.dtype.name, (*query.shape[:-1], value.shape[-1]))
        with ops.create_context(), ir.Location.name("attention"):
            module = ir.Module.create()
            module.operation.attributes[TARGET] = ir.StringAttr.get(target)
            with ir.InsertionPoint(module.body):
                self._build(inputs, output, (*query.shape[:-1], key.shape[-2]))
            run_passes(module, PIPELINE[PIPELINE.index("fuse-kernels") :])
            return Compiled(*assemble(Imported(module, inputs, (output,), {}), WeightStore()), ())

    def _build(self, inputs, output, scores_shape):
        *types, result = (
            ir.RankedTensorType.get(spec.shape, element_type(np.dtype(spec.dtype)))
            for spec in (*inputs, output)
        )
        with ir.InsertionPoint(func.FuncOp("main", (types, [result])).add_entry_block()) as point:
            operands = dict(zip(self.feeds, point.block.arguments, strict=True))
            for name in self.transposed:
                *outer, row, column = range(operands[name].type.rank)
                operands[name] = views.transpose(operands[name], [*outer, column, row])
            for name in ("key", "value"):
                whole = (*scores_shape[:-2], *self.feeds[name].shape[-2:])
                operands[name] = views.broadcast(operands[name], whole)
            if "bias" in operands:
                operands["bias"] = views.broadcast(operands["bias"], scores_shape)
            attention = ops.AttentionOp(
                result, **operands, scale=self.scale, zero_masked_rows=self.zero_masked_rows
            )
            func.ReturnOp([attention.result])
