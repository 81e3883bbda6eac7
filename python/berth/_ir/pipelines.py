"""Runs upstream's passes."""

from mlir import ir
from mlir.passmanager import PassManager


def run_upstream(op: ir.Operation | ir.OpView, pipeline: str) -> None:
    """Runs a pipeline such as "cse,canonicalize" on `op`."""
    manager = PassManager.parse(f"{op.operation.name}({pipeline})", op.context)
    manager.enable_verifier(False)
    manager.run(op.operation)
