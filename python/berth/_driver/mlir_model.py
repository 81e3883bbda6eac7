"""A model that is MLIR text: upstream `linalg` on tensors, or Berth's own IR from any stage."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
from mlir import ir
from mlir.dialects import func

from .._codegen.emitters import TARGET
from .._errors import Error, InputError, ModelError, ShapeError, SizesNeeded, UnsupportedError
from .._importer import Imported
from .._ir import ops
from .._ir.buffers import is_output
from .._ir.sizes import read_dims
from .._ir.types import dtype_name, i, is_float, shape_of
from .._plan import DeclaredTensor, Metadata, TensorSpec
from .._sizes import Regime, Shape
from .._targets import check_target
from .._weights import WeightStore
from ..passes._pipeline import GRAPH, LOWERING, MEMORY
from ..passes._support import PassError, host_functions, main_function
from ..passes.graph._linalg.terms import NotStatic, SizeRefusal
from ..passes.graph.import_linalg import convert_program
from .diagnostics import Diagnostic, Source, from_mlir, from_pass
from .stages import first_pass, is_bufferized
from .weight_files import find_weight_files, load_weights

_GIVE_SIZES = "\nGive the `?` sizes with --shape or shapes=, or run the file in a Session"
_ELEMENTS = ("f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64")


class MlirModel:
    """`first_pass` is where a compile of it starts. `weights` are for a module without a file."""

    metadata = Metadata()

    def __init__(
        self, source: Source, path: Path | None, weights: Mapping[str, np.ndarray] | None = None
    ) -> None:
        self.name, self._source = source.name, source
        with ops.create_context(), ir.Location.unknown(), self.diagnosing():
            module = self._parse()
            main = main_function(module.operation)
            self.first_pass = first_pass(module.operation)
            inputs, outputs = _signature(main)
            self.inputs = tuple(_declared(f"arg{n}", each) for n, each in enumerate(inputs))
            self.outputs = tuple(_declared(f"result{n}", each) for n, each in enumerate(outputs))
            files = find_weight_files(module.operation, path)
        self.external_files = tuple(files.values())
        self._weights: dict[str, Path | np.ndarray] = {**files, **(weights or {})}

    def start(self, chosen: str) -> str:
        """The first pass, given the user's choice of one, if any."""
        if chosen and (chosen in GRAPH) != (self.first_pass in GRAPH):
            holds = "tensors" if self.first_pass in GRAPH else "buffers"
            raise InputError(f"{self.name} is IR on {holds}, so it can't start from {chosen}")
        if self.first_pass == "expand-math" and chosen not in ("", *LOWERING[2:]):
            raise InputError(f"{self.name} has its device code, so it can't start from {chosen}")
        if chosen in LOWERING[2:] and self.first_pass != "expand-math":
            raise InputError(f"{self.name} has no device code, so it can't start from {chosen}")
        return chosen or self.first_pass

    def import_variant(
        self, target: str, regime: Regime, store: WeightStore, passes: Sequence[str]
    ) -> Imported:
        """The module as the first of `passes` needs it."""
        with self.diagnosing():
            module = self._parse()
            operation, main = module.operation, main_function(module.operation)
            load_weights(operation, self._weights, store)
        if self.first_pass in GRAPH and not passes[0].startswith("bufferize"):
            shapes = [regime.shapes[tensor.name] for tensor in self.inputs]
            with self.diagnosing(UnsupportedError):
                convert_program(operation, shapes, store.add)
        else:
            self._check_fit(operation, main, target)
        (main,) = host_functions(operation)
        arguments, results = (list(map(shape_of, side)) for side in _signature(main))
        return Imported(module, _specs(self.inputs, arguments), _specs(self.outputs, results), {})

    @contextmanager
    def diagnosing(self, kind: type[Error] = ModelError) -> Iterator[None]:
        """Within, what MLIR or a pass finds wrong with the IR is an error at its line."""
        diagnostics: list[Diagnostic]
        try:
            yield
            return
        except PassError as error:
            diagnostics = list(from_pass(error))
            if isinstance(error.__cause__, SizeRefusal):
                kind = ShapeError
            elif isinstance(error.__cause__, NotStatic):
                kind = SizesNeeded
        except ir.MLIRError as error:
            diagnostics = [each for found in error.error_diagnostics for each in from_mlir(found)]
        message = "\n".join(each.format(self._source) for each in diagnostics) or self.name
        raise kind(message + _GIVE_SIZES * (kind is SizesNeeded))

    def diagnosing_passes(self, regime: Regime) -> AbstractContextManager[None]:
        """Where Berth made the dims, a pass that fails on them may yet take static sizes."""
        is_open = any(
            declared is None and not isinstance(size, int)
            for tensor in self.inputs
            for declared, size in zip(tensor.shape or (), regime.shapes[tensor.name], strict=False)
        )
        return self.diagnosing(SizesNeeded if is_open else ModelError)

    def _parse(self) -> ir.Module:
        module = ir.Module.parse(self._source.text)
        try:
            read_dims(module.operation)
        except InputError as error:
            raise PassError(module.operation.opview, str(error)) from None
        return module

    def _check_fit(self, module: ir.Operation, main: func.FuncOp, target: str) -> None:
        """For IR that is past the stage at which Berth would mend it."""
        for other in host_functions(module):
            if other != main:
                raise PassError(other, "is a second public function; kernels are private")
        if not host_functions(module):
            raise PassError(main, "must be public")
        for written in (each for side in _signature(main) for each in side):
            if not isinstance(written, ir.ShapedType) or str(written.element_type) not in _ELEMENTS:
                raise PassError(main, f"can't have {written} at this stage; a bool is an i8")
            try:
                shape_of(written)
            except ValueError as error:
                raise PassError(main, str(error)) from None
        own = module.attributes[TARGET].value if TARGET in module.attributes else target
        if self.first_pass not in (GRAPH[0], MEMORY[0]) and check_target(own) != target:
            raise InputError(f"{self.name} has been planned for {own}; compile it for that target")


def _signature(main: func.FuncOp) -> tuple[list[ir.Type], list[ir.Type]]:
    """The types of the inputs and of the outputs."""
    if not is_bufferized(main):
        return list(main.type.inputs), list(main.type.results)
    outputs = [argument.type for argument in main.arguments if is_output(argument)]
    inputs = list(main.arguments)[: len(main.arguments) - len(outputs)]
    if not outputs or any(map(is_output, inputs)):
        raise PassError(
            main,
            "has buffers for arguments, so the last of them must be its outputs, marked "
            "{berth.output}. Berth takes upstream's ops on tensors only",
        )
    return [argument.type for argument in inputs], outputs


def _specs(tensors: Sequence[DeclaredTensor], shapes: Sequence[Shape]) -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(t.name, t.dtype, s) for t, s in zip(tensors, shapes, strict=True))


def _declared(name: str, written: ir.Type) -> DeclaredTensor:
    """A type that Berth lacks gets some name here, and its diagnostic when it is compiled."""
    element = getattr(written, "element_type", written)
    dtype = "int64"
    if element == i(1):
        dtype = "bool"
    elif str(element).removeprefix("u").removeprefix("s") in _ELEMENTS:
        is_unsigned = not is_float(element) and element.is_unsigned
        dtype = "u" * is_unsigned + dtype_name(element)
    sizes = written.shape if isinstance(written, ir.RankedTensorType | ir.MemRefType) else ()
    try:
        shape = [n if isinstance(n, int) else str(n) for n in shape_of(written)] if sizes else []
    except ValueError:
        return DeclaredTensor(name, dtype, tuple(None if size < 0 else size for size in sizes))
    return DeclaredTensor(name, dtype, tuple(shape))
