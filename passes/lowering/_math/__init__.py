"""Elementary functions from basic arithmetic, on f32 and f64 scalars and vectors.

MLIR's own polynomial approximations don't serve: they are for f32 alone, and have no `pow`,
remainder, or hyperbolic function but `tanh`. Their `sin` and `cos` also reduce the argument in f32,
so large ones lose all their digits.
"""
