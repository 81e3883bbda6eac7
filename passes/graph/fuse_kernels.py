"""Groups the ops on tensors into kernels, and moves each kernel into a private function.

Epilogues are chosen first. An elementwise op joins the last product or convolution that it depends
on, if it reads that result element by element. Ops at the end of an epilogue are handed on to
their users if less is stored that way, so a normalisation keeps its cast and its square, while the
residual sum before it stays with the product. Nothing but padding, or a weight's
dequantisation, comes before a factor.

Every other op is placed after its users, looking through any view that is a linear access:

- A reduction joins its user's kernel if it is then computed once per row, and all reductions there
  have the same rows. So a softmax or a normalisation is one kernel, however it is spelled.
- A long reduction with few results (at least 16,384 terms for each of at most 64) ends its kernel,
  whose only result is the raw total. A GPU can then split it. A CPU doesn't, and would rather keep
  a row in its cache, so there the results must be at most 3.
- An elementwise op joins its user's kernel unless a window or a broadcast would repeat it. Nearly
  free ops may be repeated, and so may a row's statistics.
- An op that several kernels read is computed in each if it is cheap and reads little. Otherwise it
  is stored, if possible as one more result of the first kernel that reads it.
- Attention computes a mask itself if that is cheap and grows with the square of the tokens.
- A kernel has at most 64 ops and about 24 operands, and no `berth.measure` divides it.

Within a kernel, f16 and bf16 values stay f32 unless a Cast narrowed them. A value that some op
compares or rounds to an integer is narrowed for all its users, so that they agree on it. Equal
kernels share one function.

The policy is greedy: it never weighs two groupings by their time, and it
takes open sizes to be typical.
"""

from mlir import ir

from berth._codegen.backend import FEW_ROWS
from berth._codegen.emitters import TARGET, Emitters

from .._registry import register_pass
from ._blocks import postpone_past_barriers, program_blocks, sort_and_prune
from ._dataflow import read_dataflow
from ._outline import Outliner
from ._policy import choose_kernels


@register_pass("fuse-kernels")
def fuse_kernels(module: ir.Operation) -> None:
    outliner = Outliner(module)
    few_rows = Emitters(module).backend.few_rows if TARGET in module.attributes else FEW_ROWS
    # Inner blocks come first, since an unused If or loop is erased with them.
    for block in reversed(program_blocks(module)):
        _fuse(block, outliner, few_rows)


def _fuse(block: ir.Block, outliner: Outliner, few_rows: int) -> None:
    postpone_past_barriers(block)
    nodes = read_dataflow(block, few_rows)
    order = {node: number for number, node in enumerate(nodes)}
    replacements = []
    for kernel in sorted(choose_kernels(nodes), key=lambda kernel: kernel.position):
        members = sorted(kernel.visits, key=order.__getitem__)
        with ir.InsertionPoint(members[-1].op):
            replacements += outliner.call(kernel, members)
    for old, new in replacements:
        old.replace_all_uses_with(new)
    sort_and_prune(block)
