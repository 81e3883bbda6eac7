"""Let a long reduction with few outputs accumulate into a buffer filled with its initial value.

Its emitter is then free to spread each total over many workgroups, which add atomically. The
target decides which reductions gain from that.
"""

from mlir import ir
from mlir.dialects import func, linalg
from mlir.rewrite import PatternRewriter

from berth._codegen.emitters import Emitters
from berth._ir import buffers, ops
from berth._ir.generic import splat_value
from berth._ir.kernel import KernelFunction, combiner

from .._registry import register_pass
from .._support import MATCHED, NO_MATCH, rewrite_each


def _initial_value(kernel: KernelFunction) -> ir.Attribute | None:
    """What the reduction starts from, if the kernel's only result is its total."""
    total = kernel.results[0].owner
    if len(kernel.results) > 1 or not isinstance(total, linalg.GenericOp):
        return None
    if kernel.reductions != [total] or not combiner(total):
        return None
    return splat_value(total.outputs[0])


def _accumulating_clone(kernel: KernelFunction, symbols: ir.SymbolTable) -> func.FuncOp:
    clone = kernel.function.clone(ir.InsertionPoint(kernel.function.operation.block))
    clone.attributes["sym_name"] = ir.StringAttr.get(f"{kernel.name}_split")
    total = KernelFunction(clone).results[0]
    initial = total.owner.outputs[0]
    old_contents = clone.entry_block.add_argument(total.type, clone.location)
    total.owner.operands[len(total.owner.inputs)] = old_contents
    if not any(True for _ in initial.uses):
        initial.owner.erase()
    signature = ir.FunctionType.get([value.type for value in clone.arguments], [total.type])
    clone.attributes["function_type"] = ir.TypeAttr.get(signature)
    symbols.insert(clone)
    return clone


@register_pass("split-reductions")
def split_reductions(module: ir.Operation) -> None:
    emitters, symbols = Emitters(module), ir.SymbolTable(module)
    clones: dict[str, func.FuncOp] = {}

    def accumulate_into_fill(launch: ops.LaunchOp, rewriter: PatternRewriter) -> bool:
        kernel = emitters.kernel(launch)
        initial = _initial_value(kernel)
        if initial is None or not emitters.backend.splits_reduction(emitters.site(launch)):
            return NO_MATCH
        if kernel.name not in clones:
            clones[kernel.name] = _accumulating_clone(kernel, symbols)
        with rewriter.ip, launch.location:
            split = buffers.relaunch(
                launch,
                kernel=clones[kernel.name].sym_name.value,
                destinations=[buffers.fill(launch.destinations[0], initial)],
                accumulates=[0],
            )
        rewriter.replace_op(launch, split)
        return MATCHED

    rewrite_each(module, ops.LaunchOp, accumulate_into_fill)
