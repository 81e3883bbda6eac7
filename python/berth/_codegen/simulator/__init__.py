"""Turns an AMD program's LLVM IR into host code. The `sim` device runs this in another process."""
