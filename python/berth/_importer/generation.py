"""Spares a language model what choosing the next token doesn't need."""

from dataclasses import replace

import numpy as np

from .._errors import ModelError
from .graph import Node
from .model import Model

_LOGITS, _PREFIX = "logits", "berth.last_position/"
_OPSET = 13


def prepare_for_generation(model: Model) -> Model:
    """Cuts the logits down to the last position's, and keeps windowed caches whole.

    The cut is only a Slice; `hoist-slices` then spares the product its other rows.
    """
    graph = model.graph
    if _LOGITS not in graph.outputs:
        raise ModelError(f"{model.name} has no output {_LOGITS!r}, as a language model has")
    bounds = {"start": -1, "end": np.iinfo(np.int64).max, "axis": -2}
    constants = {_PREFIX + name: np.array([value], np.int64) for name, value in bounds.items()}
    last = _PREFIX + _LOGITS
    cut = Node(_PREFIX + "Slice", "", "Slice", "", _OPSET, (_LOGITS, *constants), (last,), {})
    graph = replace(
        graph,
        nodes=(*map(_with_whole_cache, graph.nodes), cut),
        outputs=tuple(last if name == _LOGITS else name for name in graph.outputs),
        initializers=graph.initializers | constants,
    )
    return replace(model, graph=graph)


def _with_whole_cache(node: Node) -> Node:
    """That grows in place, where a window would be copied at each step. The mask is the same."""
    if (node.domain, node.op_type) != ("com.microsoft", "GroupQueryAttention"):
        return node
    others = {name: a for name, a in node.attributes.items() if name != "sliding_window_cache"}
    return replace(node, attributes=others)
