"""What every pass needs: pattern results, diagnostics, and ways to find ops."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from mlir import ir
from mlir.dialects import func
from mlir.passmanager import PassManager

from berth._errors import CompilerError
from berth._ir import ops
from berth._ir.locations import node_names

_Op = TypeVar("_Op", bound=ir.OpView)

# What a rewrite pattern returns. The bindings take a false value for success.
MATCHED = False
NO_MATCH = True


class PassError(CompilerError):
    """A diagnostic at an op, with notes at others. `berth-opt` prints it as MLIR does."""

    def __init__(
        self, op: ir.OpView, message: str, notes: Sequence[tuple[ir.OpView, str]] = ()
    ) -> None:
        self.message, self.location = message, op.location
        self.notes = [(other.location, note) for other, note in notes]
        lines = [f"{describe(op)}: {message}", *(f"{describe(o)}: {note}" for o, note in notes)]
        super().__init__("\n  ".join(lines))


def describe(op: ir.OpView) -> str:
    """The op's name and its ONNX nodes."""
    nodes = ", ".join(map(repr, node_names(op.location)))
    return f"{op.operation.name} of node {nodes}" if nodes else op.operation.name


def functions(module: ir.Operation) -> dict[str, func.FuncOp]:
    body = module.regions[0].blocks[0]
    return {op.sym_name.value: op for op in body if isinstance(op, func.FuncOp)}


def host_functions(module: ir.Operation) -> list[func.FuncOp]:
    """The programs of a module. Kernels are private, and these are not."""
    return [f for f in functions(module).values() if "sym_visibility" not in f.attributes]


def commands(block: ir.Block) -> Iterator[ir.OpView]:
    """The ops of `block` in order, each If followed by the ops of its branches."""
    for op in list(block):
        yield op
        if isinstance(op, ops.IfOp) or op.operation.name == "scf.if":
            for region in op.regions:
                yield from commands(region.blocks[0])


def host_ops(module: ir.Operation, kind: type[_Op]) -> list[_Op]:
    """Every op of one class in the module's programs, in order."""
    blocks = (function.entry_block for function in host_functions(module))
    return [op for block in blocks for op in commands(block) if isinstance(op, kind)]


def run_upstream(op: ir.Operation, pipeline: str) -> None:
    """Runs upstream's passes, such as "cse,canonicalize", on `op`."""
    manager = PassManager.parse(f"{op.operation.name}({pipeline})", op.context)
    manager.enable_verifier(False)
    manager.run(op.operation)
