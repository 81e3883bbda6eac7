"""Takes a value out of a branch or a trip whose shape is not known outside."""

from collections.abc import Collection, Hashable, Sequence

from .._ir import ops
from .._ir.types import element_type, tensor_type
from .._sizes import Size, is_empty, typical
from .dtypes import INT64
from .measuring import measure
from .sizing import Expected, active_solver
from .tensor import Tensor, from_sizes, from_ssa, full


class ValueBox:
    """For values like `model`, but for their sizes on the `varying` axes.

    The bytes go through the box. Those sizes go the usual way, as a tensor of fixed shape.
    """

    def __init__(self, model: Tensor, varying: Collection[int]) -> None:
        self._number = next(active_solver().late.boxes)
        self._dtype, self._shape, self.varying = model.dtype, model.shape, sorted(varying)

    def put(self, value: Tensor) -> Tensor:
        """Gives the value's sizes."""
        if not value.is_empty:
            ops.PutOp(value.materialize(), self._number)
        return from_sizes([value.shape[axis] for axis in self.varying], INT64)

    def take(self, sizes: Tensor, role: Hashable, leading: Sequence[Size] = ()) -> Tensor:
        """Several values that were put in come out stacked, in the `leading` axes."""
        shape = list(map(active_solver().settled, self._shape))
        if self.varying:
            expected = [Expected(0, None, max(typical(shape[axis]), 1)) for axis in self.varying]
            for axis, size in zip(self.varying, measure(sizes, expected, role), strict=True):
                shape[axis] = size
        if is_empty(shape := [*leading, *shape]):
            return full(shape, 0, self._dtype)
        result = tensor_type(shape, element_type(self._dtype))
        return from_ssa(ops.TakeOp(result, self._number).result, self._dtype)
