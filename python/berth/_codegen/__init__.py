"""Turns kernel functions into code. `cpu/` and `amd/` are the back ends; they share the rest."""
