"""The CPU targets as the passes see them."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, builtin, llvm
from mlir.rewrite import PatternRewriter, RewritePatternSet, walk_and_apply_patterns

from ..._ir.pipelines import run_upstream
from ..._plan import Code
from ..backend import Backend, Emitter, Site
from ..linker import link
from ..llvm import compile_objects, translate
from ..serial import serial_kernel
from .base import target_features
from .bfloats import bfloats_as_integers
from .generic import GenericEmitter
from .machine import BF16, machine_for
from .serial import SerialEmitter
from .tuned import tuned_emitter

_TO_LLVM = (
    "cse,convert-scf-to-cf,convert-vector-to-llvm,finalize-memref-to-llvm,convert-math-to-llvm,"
    "convert-arith-to-llvm,convert-cf-to-llvm,convert-ub-to-llvm,convert-func-to-llvm,"
    "reconcile-unrealized-casts"
)


def _ignore_signs_of_zeros(op: ir.OpView, _: PatternRewriter) -> None:
    """ONNX doesn't say that -0 is less than 0, and on x86 that rule triples the cost of a Relu."""
    op.attributes["fastmath"] = ir.Attribute.parse("#arith.fastmath<nsz>")


def _functions(device_module: ir.OpView) -> list[llvm.LLVMFuncOp]:
    return [op for op in device_module.regions[0].blocks[0] if isinstance(op, llvm.LLVMFuncOp)]


class CpuBackend(Backend):
    few_rows = 3

    def __init__(self, target: str) -> None:
        super().__init__(target)
        self.machine = machine_for(target)

    @property
    def converts_f16(self) -> bool:
        return self.machine.converts_f16

    @property
    def cache_bytes(self) -> int:
        return self.machine.l2_bytes

    @property
    def stores_narrow_factors(self) -> bool:
        return BF16 in self.machine.extensions

    def emitter(self, site: Site) -> Emitter:
        if body := serial_kernel(site.kernel):
            return SerialEmitter(site, self.machine, body)
        return tuned_emitter(site, self.machine) or GenericEmitter(site, self.machine)

    def create_device_module(self, name: str) -> ir.OpView:
        device_module = builtin.ModuleOp()
        device_module.attributes["sym_name"] = ir.StringAttr.get(name)
        return device_module

    def lower(self, device_module: ir.OpView) -> None:
        bfloats_as_integers(device_module)
        patterns = RewritePatternSet()
        for extreme in (arith.MaximumFOp, arith.MinimumFOp):
            patterns.add(extreme, _ignore_signs_of_zeros)
        walk_and_apply_patterns(device_module, patterns.freeze())
        run_upstream(device_module, _TO_LLVM)
        text = ir.StringAttr.get
        # With builtins, LLVM would turn loops into calls of the C library's memset and memcpy.
        attributes = [text("no-builtins"), text("nounwind")]
        for name, value in (
            ("tune-cpu", self.machine.tune),
            ("prefer-vector-width", 8 * self.machine.vector_bytes),
        ):
            attributes.append(ir.ArrayAttr.get([text(name), text(str(value))]))
        for function in _functions(device_module):
            function.attributes["passthrough"] = ir.ArrayAttr.get(attributes)

    def compile(
        self, device_modules: Sequence[ir.OpView]
    ) -> tuple[Code, dict[str, dict[str, int | float]]]:
        objects = compile_objects(list(map(translate, device_modules)), self.machine.llvm)
        used = {f.target_features for module in device_modules for f in _functions(module)}
        extensions = (name for name in self.machine.extensions if target_features(name) in used)
        return Code(
            link([each.data for each in objects]), (*self.machine.features, *extensions)
        ), {}
