"""A stand-in for the HIP runtime, behind AMD's real bindings."""
