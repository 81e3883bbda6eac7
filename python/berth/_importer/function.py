"""Builds `@main` for one signature."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
from mlir import ir
from mlir.dialects import func

from .._errors import InputError, ModelError, ShapeError, ValuesNeeded
from .._ir.locations import node_location
from .._ir.types import element_type
from .._plan import TensorSpec
from .._sizes import Regime
from .._weights import WeightStore
from . import dtypes, limits
from .constants import ConstantPool
from .converter import Converter
from .faults import Incomplete, Invalid, Mismatch, Unsupported, blame
from .model import Model
from .tensor import Tensor, constant, from_ssa


@dataclass(frozen=True)
class Imported:
    """`inputs` and `outputs` describe the arguments and results of `@main`."""

    module: ir.Module
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    fixed_values: dict[str, str]
    others: tuple[Regime, ...] = ()  # for the sizes that its optional guards leave out


def import_model(
    model: Model,
    regime: Regime,
    values: Mapping[str, np.ndarray],
    store: WeightStore,
) -> Imported:
    """Of `values`, only those that decide a shape are used.

    `ValuesNeeded` names all that are known to; with them, more may come to light.
    """
    inputs = _input_specs(model, regime.shapes)
    fixable = frozenset(spec.name for spec in inputs if _is_fixable(spec))
    fixed: dict[str, np.ndarray] = {}
    while True:
        converter = Converter(model.functions, fixable)
        try:
            with ConstantPool(store).active():
                module, outputs = _build(model, inputs, fixed, converter)
        except Invalid as fault:
            raise _error(model, inputs, fixed, fault) from None
        except Unsupported as fault:
            converter.refusals.add(str(fault), "an input or output")
        except Incomplete:
            pass
        else:
            hexes = {name: array.tobytes().hex() for name, array in fixed.items()}
            return Imported(module, inputs, outputs, hexes)
        if converter.refusals:
            raise converter.refusals.error(model.name)
        needed = [spec for spec in inputs if spec.name in converter.needed or spec.name in fixed]
        if not all(spec.name in values for spec in needed):
            raise ValuesNeeded(tuple(spec.name for spec in needed))
        fixed = {s.name: np.array(values[s.name], s.dtype).reshape(s.shape) for s in needed}


def _input_specs(model: Model, shapes: Mapping[str, tuple[int, ...]]) -> tuple[TensorSpec, ...]:
    for declared in model.inputs:
        if declared.name not in shapes and not declared.has_default:
            raise InputError(f"the shape of input {declared.name!r} is not known")
    return tuple(
        TensorSpec(declared.name, declared.dtype, tuple(map(int, shapes[declared.name])))
        for declared in model.inputs
        if declared.name in shapes
    )


def _is_fixable(spec: TensorSpec) -> bool:
    """Sizes, axes, scales and flags are; a model's data is not, or each run would compile."""
    is_data = len(spec.shape) > 1 and dtypes.is_float(np.dtype(spec.dtype))
    return not is_data and prod(spec.shape) <= limits.MAX_FIXED_ELEMENTS


def _build(
    model: Model,
    inputs: tuple[TensorSpec, ...],
    fixed: Mapping[str, np.ndarray],
    converter: Converter,
) -> tuple[ir.Module, tuple[TensorSpec, ...]]:
    module, types = ir.Module.create(), list(map(_argument_type, inputs))
    with ir.InsertionPoint(module.body):
        main = func.FuncOp("main", (types, []))
    block = main.add_entry_block()
    arguments = {
        spec.name: _argument(spec, value, fixed)
        for spec, value in zip(inputs, block.arguments, strict=True)
    }
    with ir.InsertionPoint(block):
        results, values = converter.run(model.graph, arguments), []
        for declared, result in zip(model.outputs, results, strict=True):
            if declared.dtype != result.dtype.name:
                raise Invalid(
                    f"output {declared.name!r} is declared as {declared.dtype}, "
                    f"but is computed as {result.dtype}"
                )
            with node_location(declared.name):
                values.append(result.materialize())
        func.ReturnOp(values)
    signature = ir.FunctionType.get(types, [value.type for value in values])
    main.attributes["function_type"] = ir.TypeAttr.get(signature)
    pairs = zip(model.outputs, results, strict=True)
    return module, tuple(TensorSpec(d.name, d.dtype, result.shape) for d, result in pairs)


def _argument_type(spec: TensorSpec) -> ir.Type:
    with blame(f"input {spec.name!r}"):
        limits.check_rank(len(spec.shape))
        limits.check_shape(spec.shape)
    element = element_type(dtypes.kernel_type(np.dtype(spec.dtype)))
    return ir.RankedTensorType.get(spec.shape, element)


def _argument(spec: TensorSpec, value: ir.Value, fixed: Mapping[str, np.ndarray]) -> Tensor:
    if spec.name in fixed:
        return constant(fixed[spec.name])
    if 0 in spec.shape:
        return constant(np.empty(spec.shape, spec.dtype))
    tensor = from_ssa(value, np.dtype(spec.dtype))
    tensor.sources = frozenset({spec.name})
    return tensor


def _error(
    model: Model, inputs: tuple[TensorSpec, ...], fixed: Collection[str], fault: Invalid
) -> Exception:
    """A mismatch may be the feeds' fault if they had a say in the shapes."""
    declared = {tensor.name: tensor.shape for tensor in model.inputs}
    chosen = [
        f"the value of {spec.name!r}" if spec.name in fixed else f"{spec.name!r} {list(spec.shape)}"
        for spec in inputs
        if spec.name in fixed or spec.shape != declared[spec.name]
    ]
    if chosen and isinstance(fault, Mismatch):
        return ShapeError(f"{model.name} can't run with {', '.join(chosen)}: {fault}")
    return ModelError(f"{model.name} is not valid: {fault}")
