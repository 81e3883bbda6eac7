"""Adds a pass of one pattern, runs it among Berth's, and asks about lifetimes.

The pass is also a plugin: `berth-opt --load-pass-plugin custom_pass.py --forward-fills`.
"""

from mlir import ir
from mlir.rewrite import PatternRewriter

from berth import dialect, passes

# Two sums that start from one buffer of zeros.
PROGRAM = """
!sums = memref<256xf32>
!terms = memref<256x64xf32>
func.func private @add_rows(tensor<256x64xf32>, tensor<256xf32>) -> tensor<256xf32>

func.func @main(%x: !terms, %y: !terms, %p: !sums {berth.output}, %q: !sums {berth.output})
    -> (!sums, !sums) {
  %buffer = berth.alloc : !sums
  %zeros = berth.fill %buffer with 0.0 : f32 -> !sums
  %p0 = berth.copy %zeros to %p : !sums to !sums
  %p1 = berth.launch @add_rows ins(%x : !terms) outs(%p0 : !sums) accumulates [0] -> !sums
  %q0 = berth.copy %zeros to %q : !sums to !sums
  %q1 = berth.launch @add_rows ins(%y : !terms) outs(%q0 : !sums) accumulates [0] -> !sums
  return %p1, %q1 : !sums, !sums
}
"""


def fill_instead_of_copy(copy: dialect.CopyOp, rewriter: PatternRewriter) -> bool:
    fill = copy.source.owner
    if not isinstance(fill, dialect.FillOp) or fill.value.type != copy.result.type.element_type:
        return passes.NO_MATCH
    with rewriter.ip, copy.location:
        rewriter.replace_op(copy, [dialect.fill(copy.destination, fill.value)])
    return passes.MATCHED


@passes.register_pass("forward-fills")
def forward_fills(module: ir.Operation) -> None:
    """Fill a copy's destination where its source is a fill."""
    passes.rewrite_each(module, dialect.CopyOp, fill_instead_of_copy)


def main() -> None:
    for own in ([], ["forward-fills"]):
        module = dialect.parse(PROGRAM)
        passes.run_passes(module, [*own, "erase-dead-writes", "plan-memory", "verify-memory"])
        program = ir.SymbolTable(module.operation)["main"]
        arena = program.attributes["berth.arena_bytes"].value
        print(f"{'With' if own else 'Without'} the pass, the arena has {arena} bytes.")
        aliases = passes.Aliases(module)
        for op in program.entry_block:
            if isinstance(op, dialect.AllocOp):
                life = aliases.lifetime(op.result)
                print(f"  {op.result.type} lives from op {life[0]} to op {life[-1]}")
    print(program)


if __name__ == "__main__":
    main()
