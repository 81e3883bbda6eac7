"""Groups the ops on tensors into kernels, and moves each kernel into a private function."""

from mlir import ir

from .._registry import register_pass
from ._blocks import erase_unused, program_blocks, sort_and_prune
from ._dataflow import read_dataflow
from ._outline import Outliner
from ._policy import choose_kernels


@register_pass("fuse-kernels")
def fuse_kernels(module: ir.Operation) -> None:
    for block in reversed(program_blocks(module)):
        erase_unused(block)
    outliner = Outliner(module)
    for block in program_blocks(module):
        _fuse(block, outliner)


def _fuse(block: ir.Block, outliner: Outliner) -> None:
    nodes = read_dataflow(block)
    order = {node: number for number, node in enumerate(nodes)}
    replacements = []
    for kernel in sorted(choose_kernels(nodes), key=lambda kernel: kernel.position):
        members = sorted(kernel.visits, key=order.__getitem__)
        with ir.InsertionPoint(members[-1].op):
            replacements += outliner.call(kernel, members)
    for old, new in replacements:
        old.replace_all_uses_with(new)
    sort_and_prune(block)
