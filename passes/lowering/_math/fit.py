"""Prints the coefficients of the hot f32 functions. The other functions use Taylor series.

Run it as `python -m berth.passes.lowering._math.fit`.
"""

import math
from collections.abc import Callable

import numpy as np

_POINTS, _ROUNDS = 4000, 400


def fit(
    function: Callable[[float], float], low: float, high: float, top: int, bottom: int = 0
) -> tuple[list[float], list[float], float]:
    """P of degree `top` and Q of degree `bottom`, both 1 at 0, and P / Q's relative error.

    Lawson's method: least squares, repeated with more weight where the error is large.
    """
    x = low + (high - low) * (1 - np.cos(np.linspace(1e-3, np.pi, _POINTS))) / 2
    y = np.array([function(point) for point in x])
    powers = x[:, None] ** np.arange(1, max(top, bottom) + 1)
    system = np.hstack([powers[:, :top], -y[:, None] * powers[:, :bottom]])
    weights, denominator = np.ones(_POINTS), np.ones(_POINTS)
    for _ in range(_ROUNDS):
        scale = np.sqrt(weights) / (y * denominator)
        rows = system * scale[:, None]
        norms = np.linalg.norm(rows, axis=0)
        solution = np.linalg.lstsq(rows / norms, (y - 1) * scale)[0] / norms
        denominator = 1 + powers[:, :bottom] @ solution[top:]
        error = np.abs((1 + powers[:, :top] @ solution[:top]) / denominator / y - 1)
        weights *= error / (weights @ error)
    return [1, *solution[:top]], [1, *solution[top:]], error.max()


def main() -> None:
    slope, half = 2 / math.sqrt(math.pi), math.log(2) / 2
    fits = {
        "exp(r)": fit(math.exp, -half, half, 5),
        "tanh(x) / x, in x * x": fit(lambda z: math.tanh(z**0.5) / z**0.5, 0, 81, 4, 4),
        "erf(x) / (x * 2 / sqrt(pi)), in x * x": fit(
            lambda z: math.erf(z**0.5) / z**0.5 / slope, 0, 16, 5, 5
        ),
    }
    for name, (*polynomials, error) in fits.items():
        print(f"{name}: relative error {error:.1e}")
        for coefficients in polynomials:
            print(f"    ({', '.join(f'{c:.9g}' for c in coefficients)})")


if __name__ == "__main__":
    main()
