"""The matrix instructions, and how they spread a tile over the lanes of a wave."""

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import amdgpu, vector

from ..._ir.scalar import Scalar, shaped
from ..._ir.types import itemsize

TILE = 16


@dataclass(frozen=True)
class MatrixInstruction:
    """`D[row, column] += sum(A[row, k] * B[column, k])` for a 16 x 16 tile of f32 or i32.

    Lane `l` holds elements of A's row, B's column and D's column `l % 16`. Which of them depends
    on its *group*, `l // 16`. A lane's elements of A and B have the same `k`s, and their order
    makes no difference to a sum, so callers are free to choose which `k`s a group gets.
    """

    build: Callable[..., ir.Value]
    depth: int  # how many k
    inputs: int  # elements of A, and of B, in a lane
    results: int  # elements of D in a lane
    cycles: int  # for which it keeps a SIMD busy
    # Element e of D's vector is row `group + e * groups` if so, else `group * results + e`.
    interleaves_rows: bool = False

    @property
    def groups(self) -> int:
        return TILE // self.results

    @property
    def input_groups(self) -> int:
        """How many groups hold different `k`s. Any further group must repeat the first."""
        return self.depth // self.inputs

    def multiply(self, a: Scalar, b: Scalar, total: Scalar, element: ir.Type) -> Scalar:
        """Every lane of the wave must get here. One input element is a scalar, not a vector.

        Elements of one byte come four to a word. Integers are signed.
        """
        a, b = (reinterpreted(factor, element) for factor in (a, b))
        return Scalar(self.build(TILE, TILE, self.depth, a.value, b.value, total.value))


def reinterpreted(value: Scalar, element: ir.Type) -> Scalar:
    """The same bits as a vector of other elements."""
    if value.element == element:
        return value
    lanes = (value.lanes or 1) * itemsize(value.element) // itemsize(element)
    return Scalar(vector.bitcast(shaped(element, lanes), value.spread(1).value))


def mfma(depth: int, cycles: int) -> MatrixInstruction:
    return MatrixInstruction(amdgpu.mfma, depth, depth // 4, 4, cycles)


WMMA_RDNA3 = MatrixInstruction(amdgpu.wmma, 16, 16, 8, cycles=32, interleaves_rows=True)
WMMA_RDNA4 = MatrixInstruction(amdgpu.wmma, 16, 8, 8, cycles=16)
WMMA_RDNA4_BYTES = MatrixInstruction(amdgpu.wmma, 16, 8, 8, cycles=8)
