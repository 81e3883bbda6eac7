"""Buffer loads, which the hardware checks against a range. Outside it they give zeros.

That saves a convolution the clamp of each address, and a select for each register that it loads.
"""

from mlir import ir
from mlir.dialects import amdgpu, memref

from ..._ir.generic import Linear
from ..._ir.scalar import Scalar, select, shaped
from ..._ir.types import i, itemsize
from ..indexing import Buffer

RANGE_BYTES = 1 << 31  # every buffer is given this range, and so must be shorter


def load_or_zeros(buffer: Buffer, start: Linear, lanes: int, is_inside: Scalar) -> Scalar:
    """Neighbouring elements, which must start at a whole word."""
    count = RANGE_BYTES // itemsize(buffer.element)
    whole = ir.MemRefType.get([count], buffer.element)
    ranged = memref.reinterpret_cast(whole, buffer.flat, [], [], [], [0], [count], [1])
    index = select(is_inside, buffer.variables.value(start).cast(i(32)), count)
    loaded = shaped(buffer.element, lanes)
    return Scalar(amdgpu.raw_buffer_load(loaded, ranged, [index.value], bounds_check=True))
