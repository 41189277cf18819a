"""Prints the coefficients in crates/frit-cpu/src/program/math.rs. Needs NumPy and SciPy."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[np.float64]
Function = Callable[[Array], Array]


def minimax(basis: Array, target: Array) -> Array:
    """Least squares, reweighted towards the worst points until the errors level out."""
    emphasis = np.ones(len(target))
    for _ in range(300):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
        emphasis *= np.abs(basis @ solution - target) + 1e-30
        emphasis /= emphasis.sum()
    return np.asarray(solution, dtype=np.float64)


def fit(name: str, span: tuple[float, float], powers: range, target: Function, scale: Function) -> None:
    """Fits the given powers of x to `target`, with the error taken relative to `scale`."""
    x = span[0] + (span[1] - span[0]) * (1 - np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)) / 2
    basis = np.stack([x**power / scale(x) for power in powers], axis=1)
    remaining = target(x) / scale(x)
    coefficients = []
    # Each coefficient is rounded to f32 in turn, and the later ones make up for it.
    for index in range(len(powers)):
        coefficients.append(np.float32(minimax(basis[:, index:], remaining)[0]))
        remaining = remaining - float(coefficients[-1]) * basis[:, index]
    listed = ", ".join(np.format_float_scientific(value, exp_digits=1) for value in coefficients)
    print(f"// Error {np.abs(remaining).max():.1e}\nconst {name}: [f32; {len(powers)}] = [{listed}];")


def log2_erfc(x: Array) -> Array:
    return np.asarray(np.where(x < 1, np.log1p(-special.erf(x)), np.log(special.erfc(x))) / np.log(2))


def main() -> None:
    fit("EXP", (-0.3466, 0.3466), range(2, 7), lambda x: np.expm1(x) - x, np.exp)
    fit("LOG", (-0.2929, 0.4143), range(2, 10), lambda x: np.log1p(x) - x, np.log1p)
    fit("SIN", (0, 1.59), range(3, 11, 2), lambda x: np.sin(x) - x, np.sin)
    fit("EXP2", (-0.5, 0.5), range(1, 7), lambda x: np.expm1(x * np.log(2)), lambda x: np.expm1(x * np.log(2)))
    fit("ERF", (0, 4), range(1, 10), log2_erfc, lambda x: special.erf(x) / special.erfc(x) / np.log(2))


if __name__ == "__main__":
    main()
