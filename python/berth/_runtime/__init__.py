"""Runs compiled programs. Nothing here imports MLIR, LLVM or the compiler."""
