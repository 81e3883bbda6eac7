"""Times the memory passes on programs of 1,000 and 10,000 launches.

Ten times the launches may take at most 15 times as long. Times are the process's CPU time, and the
least of a few rounds in which the two sizes alternate.
"""

import argparse
import gc
import sys
import time
from collections.abc import Callable

from mlir import ir
from mlir.dialects import func

from berth import dialect, passes
from berth._ir import buffers, views
from berth._ir.generic import build_parallel, identity
from berth._ir.layout import Layout
from berth._ir.types import f32, i, shape_of

PASSES = (
    "adjust-allocation",
    "erase-dead-writes",
    "elide-copies",
    "reuse-in-place",
    "borrow-outputs",
    "plan-memory",
    "verify-memory",
)
LIMIT = 15
SHAPE = (8, 16)
HALF = (8, 8)


def allocate(shape: tuple[int, ...]) -> ir.Value:
    return buffers.alloc(Layout.dense(shape), f32())


def add(a: ir.Value, b: ir.Value) -> ir.Value:
    destination = allocate(SHAPE)
    return dialect.LaunchOp([destination.type], "add", [a, b], [destination]).result


def narrow(x: ir.Value) -> ir.Value:
    destination = allocate(HALF)
    return dialect.LaunchOp([destination.type], "narrow", [x], [destination]).result


def stale_sum(x: ir.Value) -> ir.Value:
    zeros = dialect.fill(allocate(SHAPE), buffers.number(f32(), 0))
    by_columns = Layout.dense(SHAPE, (1, 0)).memref(f32())
    return dialect.LaunchOp([by_columns], "sum", [x], [zeros], accumulates=[0]).result


def concat(operands: list[ir.Value]) -> ir.Value:
    widths = [shape_of(operand)[1] for operand in operands]
    whole, parts, start = allocate((SHAPE[0], sum(widths))), [], 0
    for operand, width in zip(operands, widths, strict=True):
        parts.append(dialect.copy(operand, views.sliced(whole, (0, start), shape_of(operand))))
        start += width
    return dialect.join(whole, parts)


def layers(x: ir.Value, _: ir.Value, launches: int) -> ir.Value:
    """Residual layers, each with a stale fill, a Concat, a dead launch and in-place adds."""
    for _ in range(launches // 8):
        total = stale_sum(add(x, x))
        add(total, x)
        mixed = concat([narrow(total), narrow(x)])
        x = add(add(add(mixed, mixed), x), x)
    return x


def one_buffer(x: ir.Value, _: ir.Value, launches: int) -> ir.Value:
    """A chain that ends up wholly in place."""
    for _ in range(launches):
        x = add(x, x)
    return x


def branches(x: ir.Value, flag: ir.Value, launches: int) -> ir.Value:
    for _ in range(launches // 8):
        destination = allocate(SHAPE)
        branch = dialect.IfOp([destination.type], flag, [destination])
        for region in branch.regions:
            with ir.InsertionPoint(region.blocks.append()):
                result = add(stale_sum(add(add(x, x), x)), x)
                dialect.YieldOp([dialect.copy(result, destination)])
        x = branch.result
    return x


def wide_concat(x: ir.Value, _: ir.Value, launches: int) -> ir.Value:
    """Every step's result goes to one Concat, as in an unrolled recurrent network."""
    steps = [x]
    for _ in range(launches):
        steps.append(add(steps[-1], x))
    return concat(steps)


def concat_of_branches(x: ir.Value, _: ir.Value, launches: int) -> ir.Value:
    """Each part may overwrite its input, which has lived since before any part was written."""
    firsts = [add(x, x) for _ in range(launches // 2)]
    return concat([add(first, x) for first in firsts])


Body = Callable[[ir.Value, ir.Value, int], ir.Value]
PROGRAMS: dict[str, Body] = {
    f.__name__: f for f in (layers, one_buffer, branches, wide_concat, concat_of_branches)
}


def declare_kernels() -> None:
    tensor, half = (ir.RankedTensorType.get(shape, f32()) for shape in (SHAPE, HALF))
    func.FuncOp("sum", ([tensor, tensor], [tensor]), visibility="private")
    func.FuncOp("narrow", ([tensor], [half]), visibility="private")
    kernel = func.FuncOp("add", ([tensor, tensor], [tensor]), visibility="private")
    with ir.InsertionPoint(kernel.add_entry_block()):
        inputs = [(argument, identity(len(SHAPE))) for argument in kernel.arguments]
        func.ReturnOp(build_parallel(SHAPE, inputs, [f32()], lambda a, b: a + b))


def build(body: Body, launches: int) -> ir.Module:
    module = ir.Module.create()
    inputs = [ir.MemRefType.get(SHAPE, f32()), ir.MemRefType.get([], i(8))]
    with ir.InsertionPoint(module.body):
        declare_kernels()
        main = func.FuncOp("main", (inputs, []))
    with ir.InsertionPoint(block := main.add_entry_block()):
        result = body(*block.arguments, launches)
        output = block.add_argument(result.type, ir.Location.unknown())
        func.ReturnOp([dialect.copy(result, output)])
    signature = ir.FunctionType.get([*inputs, output.type], [output.type])
    main.attributes["function_type"] = ir.TypeAttr.get(signature)
    main.arg_attrs = [ir.DictAttr.get(a) for a in ({}, {}, {buffers.OUTPUT: ir.UnitAttr.get()})]
    return module


def time_passes(body: Body, launches: int) -> list[float]:
    with dialect.context():
        module, seconds = build(body, launches), []
        for name in PASSES:
            gc.collect()
            start = time.process_time()
            passes.run_passes(module, [name])
            seconds.append(time.process_time() - start)
    return seconds


def report(name: str, sizes: tuple[int, int], rounds: int) -> float:
    """Prints the program's table, and returns the ratio of its totals."""
    runs = [[time_passes(PROGRAMS[name], size) for size in sizes] for _ in range(rounds)]
    small, large = ([min(t) for t in zip(*size, strict=True)] for size in zip(*runs, strict=True))
    print(f"\n{name:20}{sizes[0]:>10,}{sizes[1]:>10,}   ratio")
    for row, a, b in [*zip(PASSES, small, large, strict=True), ("all", sum(small), sum(large))]:
        print(f"  {row:18}{a:>8.3f} s{b:>8.3f} s{b / a:>8.1f}", flush=True)
    return sum(large) / sum(small)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", action="append", choices=PROGRAMS, help="default: all")
    parser.add_argument("--launches", type=int, default=1_000, help="the smaller size")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    time_passes(layers, 8)  # the passes are imported on first use
    sizes = (options.launches, 10 * options.launches)
    worst = max(report(name, sizes, options.rounds) for name in options.program or PROGRAMS)
    print(f"\nThe worst ratio is {worst:.1f}; the limit is {LIMIT}.")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
