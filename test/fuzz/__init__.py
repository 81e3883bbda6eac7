"""A differential fuzzer for the compiler, and mutation tests of its verifier: docs/verifier.md."""
