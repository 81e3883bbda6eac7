"""The parts of `verify-memory`. They import nothing of the passes whose work they check."""
