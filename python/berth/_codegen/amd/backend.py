"""The AMD back end: `gpu` to ROCDL to LLVM to a linked code object."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import gpu
from mlir.passmanager import PassManager

from ..._ir import ops
from ..._ir.contraction import find_contraction
from ..._ir.normalized import find_normalized_product
from ..._ir.quantized import find_quantized_product
from ..._plan import Code
from ..backend import Backend, Site
from ..linker import link
from ..llvm import LlvmTarget, compile_objects, translate
from ..serial import serial_kernel
from . import atomics
from .attention import AmdAttentionEmitter
from .base import INDEX_BITS, AmdEmitter
from .code_object import kernel_statistics, merge_metadata
from .code_product import AmdCodeProductEmitter, can_unpack
from .lines import line_emitter
from .pointwise import AmdSerialEmitter, ElementwiseEmitter
from .product import AmdProductEmitter, is_worth_tiling
from .rows import RowsEmitter
from .targets import ACCESS_BYTES, TARGETS
from .transpose import AmdTransposeEmitter, find_turn

_TRIPLE = "amdgcn-amd-amdhsa"
# A vector that starts inside a word is split, so the code suits either mode of the driver.
_FEATURES = "-unaligned-access-mode"


class AmdBackend(Backend):
    alignment = ACCESS_BYTES

    def __init__(self, target: str) -> None:
        super().__init__(target)
        self.machine = TARGETS[target]

    @property
    def launch_elements(self) -> int:
        return self.machine.launch_elements

    def emitter(self, site: Site) -> AmdEmitter:
        kernel = site.kernel
        if isinstance(kernel.root, ops.AttentionOp):
            return AmdAttentionEmitter(site, self.machine)
        if serial := serial_kernel(kernel):
            shared = line_emitter(site, self.machine, serial)
            return shared or AmdSerialEmitter(site, self.machine, serial)
        if (contraction := find_contraction(kernel)) and is_worth_tiling(contraction):
            return AmdProductEmitter(site, self.machine, contraction)
        if (codes := find_quantized_product(kernel)) and can_unpack(site, codes):
            return AmdCodeProductEmitter(site, self.machine, codes)
        if (found := find_normalized_product(kernel)) and is_worth_tiling(found.contraction):
            return AmdProductEmitter(site, self.machine, found.contraction, found.statistics)
        if kernel.rows.reductions:
            return RowsEmitter(site, self.machine)
        if turn := find_turn(site):
            return AmdTransposeEmitter(site, self.machine, turn)
        return ElementwiseEmitter(site, self.machine)

    def splits_reduction(self, site: Site) -> bool:
        return self.emitter(site).wants_split()

    def create_device_module(self, name: str) -> ir.OpView:
        module = gpu.GPUModuleOp(name)
        module.bodyRegion.blocks.append()
        return module

    def lower(self, device_module: ir.OpView) -> None:
        attributes = device_module.attributes
        bits = attributes[INDEX_BITS].value if INDEX_BITS in attributes else 64
        options = f"chipset={self.target} index-bitwidth={bits} use-bare-ptr-memref-call-conv=true"
        passes = f"cse, convert-scf-to-cf, convert-gpu-to-rocdl{{{options}}}"
        pipeline = PassManager.parse(f"gpu.module({passes}, reconcile-unrealized-casts)")
        pipeline.enable_verifier(False)
        pipeline.run(device_module.operation)
        device_module.operation.walk(atomics.make_native)

    def compile(
        self, device_modules: Sequence[ir.OpView]
    ) -> tuple[Code, dict[str, dict[str, int | float]]]:
        if not device_modules:
            return Code(b""), {}
        texts = [translate(module) for module in device_modules]
        objects = compile_objects(texts, LlvmTarget(_TRIPLE, self.target, _FEATURES, 3))
        binary = merge_metadata(link([each.data for each in objects]))
        code = Code(binary, llvm_ir=tuple(each.optimized_ir for each in objects))
        return code, kernel_statistics(binary, self.machine)

    def estimate(self, flops: int, bytes_moved: int, element: str) -> dict[str, int | float]:
        """The roofline: a time that the card's published peaks allow no kernel to beat."""
        computing = flops / self.machine.flops_per_second(element)
        moving = bytes_moved / (self.machine.card.gigabytes_per_second * 1e9)
        return {"roofline_estimate_us": round(max(computing, moving) * 1e6, 3)}
