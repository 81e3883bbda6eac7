"""Builds `@main` for one regime."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from mlir import ir
from mlir.dialects import func

from .._errors import InputError, ModelError, ShapeError, ValuesNeeded
from .._ir.flow import dims_set_by, with_nested
from .._ir.locations import node_location
from .._ir.sizes import write_dims
from .._ir.types import element_type, tensor_type
from .._plan import SEED_INPUT, DeclaredTensor, TensorSpec, as_parts
from .._sizes import Dims, OpenAxis, Regime, is_empty
from .._weights import WeightStore
from . import dtypes, limits
from .constants import ConstantPool
from .converter import Converter
from .faults import Incomplete, Invalid, Mismatch, Unsupported, blame
from .measuring import allow_measuring
from .model import Model
from .sizing.late import with_stages
from .sizing.regimes import InputShapes
from .tensor import Absent, Tensor, TensorList, constant, from_ssa, full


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
    regime = _in_order(model, regime)
    types = {part.name: np.dtype(part.dtype) for part in as_parts(model.inputs, regime.shapes)}
    fixable = frozenset(n for n in regime.shapes if _is_fixable(regime, n, types[n], values))
    flags = frozenset(name for name in fixable if types[name] == dtypes.BOOL)
    fixed: dict[str, np.ndarray] = {}
    signature = InputShapes(regime)
    while True:
        converter, solver = Converter(model.functions, fixable), signature.solver
        solver.is_draft = False
        solver.late.start_import(fixable, flags)
        try:
            with solver.active(), ConstantPool(store).active():
                inputs = tuple(TensorSpec(n, types[n].name, s) for n, s in signature.shapes.items())
                module, outputs = _build(model, inputs, fixed, converter)
                if not solver.is_draft:
                    write_dims(module.operation, _dims_in_order(module, solver.dims))
                    hexes = {name: array.tobytes().hex() for name, array in fixed.items()}
                    return Imported(module, inputs, outputs, hexes, signature.others())
        except Invalid as fault:
            if not solver.is_draft:
                raise _error(model, regime, fixed, fault) from None
        except Unsupported as fault:
            converter.refusals.add(str(fault), "an input or output")
        except Incomplete:
            pass
        if solver.is_draft:
            continue
        if converter.refusals:
            raise converter.refusals.error(model.name)
        needed = [name for name in regime.shapes if name in converter.needed or name in fixed]
        if not all(name in values for name in needed):
            raise ValuesNeeded(tuple(needed))
        fixed = {name: _fixed_value(values[name], types[name], regime, name) for name in needed}
        shapes = {name: array.shape for name, array in fixed.items()}
        signature = InputShapes(replace(regime, shapes={**regime.shapes, **shapes}))


def _dims_in_order(module: ir.Module, dims: Dims) -> Dims:
    if not dims.has_stages:
        return dims
    (main,) = module.body
    every = (inner for op in main.entry_block for inner in with_nested(op))
    return with_stages(dims, [names for op in every if (names := dims_set_by(op))])


def _in_order(model: Model, regime: Regime) -> Regime:
    inputs = as_parts(model.inputs, regime.shapes)
    for declared in inputs:
        if declared.name not in regime.shapes and not declared.has_default:
            raise InputError(f"the shape of input {declared.name!r} is not known")
    names = (declared.name for declared in inputs if declared.name in regime.shapes)
    return replace(regime, shapes={name: regime.shapes[name] for name in names})


def _is_fixable(
    regime: Regime, name: str, dtype: np.dtype, values: Mapping[str, np.ndarray]
) -> bool:
    """Sizes, axes, scales and flags are; a model's data is not, or each run would compile."""
    shape = np.shape(values[name]) if name in values else (regime.example or regime.shapes)[name]
    count = prod(size for size in shape if not isinstance(size, OpenAxis))
    is_data = name == SEED_INPUT or (len(regime.shapes[name]) > 1 and dtypes.is_float(dtype))
    return not is_data and count <= limits.MAX_FIXED_ELEMENTS


def _fixed_value(value: np.ndarray, dtype: np.dtype, regime: Regime, name: str) -> np.ndarray:
    array, sizes = np.array(value, dtype), [n for n in regime.shapes[name] if isinstance(n, int)]
    return array.reshape(sizes) if len(sizes) == len(regime.shapes[name]) else array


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
        results, values, outputs = converter.run(model.graph, _wholes(model, arguments)), [], []
        for declared, result in zip(model.outputs, results, strict=True):
            for name, part in _parts(declared, result):
                with node_location(name):
                    values.append(part.materialize())
                outputs.append(TensorSpec(name, declared.dtype, part.shape))
        func.ReturnOp(values)
    signature = ir.FunctionType.get(types, [value.type for value in values])
    main.attributes["function_type"] = ir.TypeAttr.get(signature)
    return module, tuple(outputs)


def _wholes(model: Model, arguments: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The graph's inputs, from the tensors that `@main` takes."""
    wholes: dict[str, Tensor] = {}
    for declared in model.inputs:
        name, dtype = declared.name, np.dtype(declared.dtype)
        if declared.is_optional and declared.absent_name in arguments:
            wholes[name] = Absent(dtype, (), is_sequence=declared.is_sequence)
        elif declared.is_sequence:
            items = tuple(arguments[item] for item in declared.items_among(arguments))
            sources = frozenset().union(*(item.sources or () for item in items))
            wholes[name] = TensorList(dtype, (), sources=sources, items=items)
        elif name in arguments:
            wholes[name] = arguments[name]
    return wholes


def _parts(output: DeclaredTensor, result: Tensor) -> list[tuple[str, Tensor]]:
    mark = full([0], 0, result.dtype)
    if output.dtype != result.dtype.name:
        raise Invalid(
            f"output {output.name!r} is declared as {output.dtype}, "
            f"but is computed as {result.dtype}"
        )
    if isinstance(result, Absent):
        if output.is_optional:
            return [(output.absent_name, mark)]
    elif isinstance(result, TensorList):
        if output.is_sequence:
            names = output.item_names(len(result.items))
            return list(zip(names, result.items or [mark], strict=True))
    elif not output.is_sequence:
        return [(output.name, result)]
    raise Invalid(f"output {output.name!r} is not declared as what it is, a {result.type_string}")


def _argument_type(spec: TensorSpec) -> ir.Type:
    with blame(f"input {spec.name!r}"):
        limits.check_rank(len(spec.shape))
        limits.check_shape(spec.shape)
    return tensor_type(spec.shape, element_type(np.dtype(spec.dtype)))


def _argument(spec: TensorSpec, value: ir.Value, fixed: Mapping[str, np.ndarray]) -> Tensor:
    if spec.name in fixed:
        return constant(fixed[spec.name])
    if is_empty(spec.shape):
        return full(spec.shape, 0, np.dtype(spec.dtype))
    tensor = from_ssa(value, np.dtype(spec.dtype))
    tensor.sources = frozenset({spec.name})
    allow_measuring(tensor, spec.name)
    return tensor


def _error(model: Model, regime: Regime, fixed: Collection[str], fault: Invalid) -> Exception:
    """A mismatch may be the feeds' fault if they had a say in the shapes."""
    declared, chosen = {t.name: t.shape for t in as_parts(model.inputs, regime.shapes)}, []
    for name, shape in regime.shapes.items():
        sizes = (regime.example or regime.shapes)[name]
        shown = [n.name or "?" if isinstance(n, OpenAxis) else str(n) for n in sizes]
        if name in fixed:
            chosen.append(f"the value of {name!r}")
        elif tuple(shape) != declared[name] or name not in {t.name for t in model.inputs}:
            chosen.append(f"{name!r} [{', '.join(shown)}]")
    if chosen and isinstance(fault, Mismatch):
        return ShapeError(f"{model.name} can't run with {', '.join(chosen)}: {fault}")
    return ModelError(f"{model.name} is not valid: {fault}")
