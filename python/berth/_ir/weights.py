"""Where the bytes of a module's weights are, when it is a file: its attribute `berth.weights`.

That is a dictionary of dense attributes by the weights' keys, or the path of a folder that has a
file `KEY.npy` for each.
"""

import re

import ml_dtypes  # noqa: F401 (tells NumPy of bfloat16)
import numpy as np
from mlir import ir
from mlir.dialects import arith, func

from .._weights import WeightStore
from .pipelines import run_upstream
from .types import dtype_name, i

_ALIGNMENT_BYTES = 4  # a resource starts with its alignment
WEIGHTS = "berth.weights"


def embed_weight(module: ir.Operation, array: np.ndarray) -> str:
    """Returns its key."""
    key = WeightStore().add(array)
    old = module.attributes.get(WEIGHTS)
    entries = {each.name: each.attr for each in old} if isinstance(old, ir.DictAttr) else {}
    bits = array.view(f"i{array.itemsize}") if array.dtype.kind == "V" else array
    entries[key] = ir.DenseElementsAttr.get(np.ascontiguousarray(bits))
    module.attributes[WEIGHTS] = ir.DictAttr.get(entries)
    return key


def read_elements(attribute: ir.Attribute) -> np.ndarray:
    """Integers are signed, and an i1 takes a byte. Raises ValueError."""
    shape, element = attribute.type.shape, attribute.type.element_type
    dtype = np.dtype("int64" if isinstance(element, ir.IndexType) else dtype_name(element))
    if not isinstance(attribute, ir.DenseElementsAttr):
        data = _resource(attribute)
        if len(data) != np.prod(shape) * dtype.itemsize:
            raise ValueError(f"its resource holds {len(data)} bytes, which don't fit its type")
        return np.frombuffer(data, dtype).reshape(shape)
    if isinstance(element, ir.BF16Type):
        attribute = _as_bits(attribute)
    return np.broadcast_to(np.array(memoryview(attribute)).view(dtype), shape)


def _as_bits(attribute: ir.Attribute) -> ir.Attribute:
    """The bindings give no buffer of bf16, so upstream's folder makes it one of i16."""
    module, bits = ir.Module.create(), ir.RankedTensorType.get(attribute.type.shape, i(16))
    with ir.InsertionPoint(module.body):
        function = func.FuncOp("bits", ([], [bits]))
    with ir.InsertionPoint(function.add_entry_block()):
        func.ReturnOp([arith.bitcast(bits, arith.ConstantOp(attribute.type, attribute).result)])
    run_upstream(module.operation, "canonicalize")
    return module.body.operations[0].entry_block.operations[0].value


def _resource(attribute: ir.Attribute) -> bytes:
    """The bindings can't read a `dense_resource`, but they print it with a module that uses it."""
    module = ir.Module.create()
    module.operation.attributes["resource.used"] = attribute
    if not (found := re.search(r'"0x([0-9A-F]*)"\s*}\s*}\s*#-}', str(module))):
        raise ValueError(
            "Berth takes constants that are `dense`, or a `dense_resource` in the file"
        )
    return bytes.fromhex(found[1])[_ALIGNMENT_BYTES:]
