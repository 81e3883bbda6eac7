"""Cuts a language model's logits down to the last position's, which choose the next token."""

from dataclasses import replace

import numpy as np

from .._errors import ModelError
from .graph import Node
from .model import Model

_LOGITS, _PREFIX = "logits", "berth.last_position/"
_OPSET = 13


def with_last_position(model: Model) -> Model:
    """Only adds a Slice. `hoist-slices` then spares the product its other rows."""
    graph = model.graph
    if _LOGITS not in graph.outputs:
        raise ModelError(f"{model.name} has no output {_LOGITS!r}, as a language model has")
    bounds = {"start": -1, "end": np.iinfo(np.int64).max, "axis": -2}
    constants = {_PREFIX + name: np.array([value], np.int64) for name, value in bounds.items()}
    last = _PREFIX + _LOGITS
    cut = Node(_PREFIX + "Slice", "", "Slice", "", _OPSET, (_LOGITS, *constants), (last,), {})
    graph = replace(
        graph,
        nodes=(*graph.nodes, cut),
        outputs=tuple(last if name == _LOGITS else name for name in graph.outputs),
        initializers=graph.initializers | constants,
    )
    return replace(model, graph=graph)
