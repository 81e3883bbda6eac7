"""Brings a function of upstream `linalg` on tensors into the form that Berth's passes take.

The program is `@main`, or the only public function. It is built again, op by op:

- Named ops and generics become generics whose first loops are the result's dimensions. One that
  reduces starts from a splat, and what its `outs` held is combined with the total afterwards.
- Scalars move into the payloads that use them. Integers that follow from the shapes are computed
  now, and `?` sizes become dims, with guards where ops need them to agree.
- Reshapes and slices become views, dense constants weights, and an i1 in a tensor an i8.
- Calls are inlined, and loops with constant bounds unrolled.
- 16-bit floats are computed in f32, and a division or an index that could trap is made safe.

A compile runs it first on an `.mlir` file. IR that has Berth's form already keeps its meaning.
"""

from collections.abc import Callable, Sequence

import numpy as np
from mlir import ir
from mlir.dialects import func

from berth._ir.sizes import read_dims, write_dims
from berth._ir.types import shape_of, tensor_type
from berth._ir.weights import embed_weight
from berth._sizes import Axis, OpenAxis

from .._registry import register_pass
from .._support import PassError, main_function
from ._blocks import erase_unused, program_blocks
from ._linalg.control import as_tensor, from_tensor
from ._linalg.scope import Scope, check_type
from ._linalg.sizes import SizeInference, StartAgain
from ._linalg.terms import Refusal, storage_type

_Axes = Sequence[int | OpenAxis]


@register_pass("import-linalg")
def import_linalg(module: ir.Operation) -> None:
    convert_program(module, None, lambda array: embed_weight(module, array))


def convert_program(
    module: ir.Operation, shapes: Sequence[_Axes] | None, add_weight: Callable[[np.ndarray], str]
) -> None:
    """`shapes` may say more of the arguments than their types do. `add_weight` returns a key."""
    old, sizes = main_function(module), SizeInference(read_dims(module))
    while True:
        with ir.InsertionPoint(old), old.location:
            new = func.FuncOp("imported", ([], []))
        try:
            with sizes.dims.active():
                _convert(Scope(module, sizes, add_weight), old, new, shapes)
            break
        except StartAgain:
            new.operation.erase()
        except PassError:
            new.operation.erase()
            raise
    for op in list(module.regions[0].blocks[0]):
        if op != new:
            op.operation.erase()
    new.attributes["sym_name"] = ir.StringAttr.get("main")
    for block in reversed(program_blocks(module)):
        erase_unused(block)
    write_dims(module, sizes.dims)


def _convert(
    scope: Scope, old: func.FuncOp, new: func.FuncOp, shapes: Sequence[_Axes] | None
) -> None:
    block = new.add_entry_block()
    with scope.converting(old), ir.InsertionPoint(block):
        for written in (*old.type.inputs, *old.type.results):
            check_type(written)
        if not old.type.results:
            raise Refusal("it returns nothing, so there is nothing to compute")
        arguments = []
        for number, written in enumerate(old.type.inputs):
            type_ = _argument_type(scope, number, written, shapes[number] if shapes else None)
            arguments.append(from_tensor(block.add_argument(type_, ir.Location.current), written))
        results = [as_tensor(scope, value) for value in scope.run(old.entry_block, arguments)]
        func.ReturnOp(results)
    types = [[value.type for value in values] for values in (block.arguments, results)]
    new.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))


def _argument_type(scope: Scope, number: int, written: ir.Type, axes: _Axes | None) -> ir.Type:
    if not isinstance(written, ir.ShapedType):
        return tensor_type((), storage_type(written))
    if written.encoding is not None:
        return tensor_type(shape_of(written), storage_type(written.element_type))
    shape = [
        scope.sizes.of_axis(Axis(number, axis), size) if isinstance(size, OpenAxis) else size
        for axis, size in enumerate(axes or [OpenAxis() if n < 0 else n for n in written.shape])
    ]
    return tensor_type(scope.shape(shape), storage_type(written.element_type))
