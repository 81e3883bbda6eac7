"""The CPU back end: `vector` ops, LLVM, and a shared library."""
