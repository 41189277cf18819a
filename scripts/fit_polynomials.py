"""Writes the polynomials behind the transcendental functions. Needs mpmath. Run `cargo fmt` afterwards."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpmath import mp

TARGET = Path(__file__).parent.parent / "crates/frit-ir/src/polynomials.rs"
HEADER = """//! The polynomials from which the back ends make their functions. Written by `scripts/fit_polynomials.py`.
#![allow(clippy::approx_constant, reason = "some leading coefficients are near a constant")]

/// The coefficients for each precision, from the lowest power up.
pub struct Polynomial {
    /// For `f32`.
    pub single: &'static [f32],
    /// For `f64`.
    pub double: &'static [f64],
}
"""
POINTS = 160
mp.dps = 90

Real = Any  # mpmath has no type stubs.
Function = Callable[[Real], Real]


@dataclass
class Fit:
    """Approximates `target` by powers of x from `first` up, with the error taken relative to `scale`."""

    name: str
    meaning: str
    span: tuple[float, float]
    first: int
    step: int
    terms: tuple[int, int]
    target: Function
    scale: Function


def to_single(value: Real) -> float:
    return float(struct.unpack("f", struct.pack("f", float(value)))[0])


def shortest(value: float, rounded: Callable[[Real], float]) -> str:
    texts = (f"{value:.{digits}e}" for digits in range(1, 17))
    mantissa, exponent = next(text for text in texts if rounded(float(text)) == value).split("e")
    return f"{mantissa}e{int(exponent)}" if int(exponent) else mantissa


def least_squares(columns: list[list[Real]], wanted: list[Real], emphasis: list[Real]) -> list[Real]:
    weighted = [[a * b for a, b in zip(column, emphasis, strict=True)] for column in columns]
    normal = mp.matrix([[mp.fdot(left, right) for right in columns] for left in weighted])
    return list(mp.lu_solve(normal, mp.matrix([mp.fdot(left, wanted) for left in weighted])))


def solve(fit: Fit, high: float, terms: int, rounded: Callable[[Real], float]) -> tuple[str, float]:
    low = fit.span[0]
    points = [low + (high - low) * (1 - mp.cospi(mp.mpf(2 * at + 1) / (2 * POINTS))) / 2 for at in range(POINTS)]
    scales = [fit.scale(x) for x in points]
    powers = range(fit.first, fit.first + fit.step * terms, fit.step)
    columns = [[x**power / scale for x, scale in zip(points, scales, strict=True)] for power in powers]
    wanted = [fit.target(x) / scale for x, scale in zip(points, scales, strict=True)]

    # Least squares, reweighted towards the worst points until the errors level out.
    emphasis = [mp.one] * POINTS
    for _ in range(12):
        solution = least_squares(columns, wanted, emphasis)
        errors = [abs(mp.fdot(row, solution) - goal) for *row, goal in zip(*columns, wanted, strict=True)]
        emphasis = [old * (error / max(errors) + 0.01) for old, error in zip(emphasis, errors, strict=True)]

    # Each coefficient is rounded in turn, and the later ones make up for it.
    coefficients = []
    for index, column in enumerate(columns):
        coefficients.append(rounded(least_squares(columns[index:], wanted, emphasis)[0]))
        wanted = [goal - coefficients[-1] * entry for goal, entry in zip(wanted, column, strict=True)]
    return ", ".join(shortest(value, rounded) for value in coefficients), float(max(map(abs, wanted)))


def beyond_x(name: str, meaning: str, span: tuple[float, float], step: int, terms: tuple[int, int], f: Function) -> Fit:
    """A function that starts as x, fitted from its next power on."""
    return Fit(name, meaning, span, 1 + step, step, terms, lambda x: f(x) - x, f)


def exp2_minus_one(x: Real) -> Real:
    return mp.expm1(x * mp.ln2)


FITS = [
    beyond_x("EXP", "`(exp(x) - 1 - x) / x²` within half of `ln 2` from 0", (-0.3466, 0.3466), 1, (5, 11), mp.expm1),
    Fit("EXP2", "`(2^x - 1) / x` within a half from 0", (-0.5, 0.5), 1, 1, (6, 12), exp2_minus_one, exp2_minus_one),
    beyond_x("LOG", "`(ln(1 + x) - x) / x²` from `√½ - 1` to `√2 - 1`", (-0.2929, 0.4143), 1, (8, 20), mp.log1p),
    beyond_x("SIN", "`(sin(x) - x) / x³` in powers of `x²`, up to a little over `π/2`", (0, 1.59), 2, (4, 8), mp.sin),
    beyond_x("TAN", "`(tan(x) - x) / x³` in powers of `x²`, up to a little over `π/4`", (0, 0.8), 2, (6, 14), mp.tan),
    beyond_x("ATAN", "`(atan(x) - x) / x³` in powers of `x²`, up to 1", (0, 1), 2, (8, 20), mp.atan),
    beyond_x("SINH", "`(sinh(x) - x) / x³` in powers of `x²`, up to 1", (0, 1), 2, (3, 7), mp.sinh),
    Fit(
        "ERF",
        "`log2(1 - erf(x)) / x`, up to where `erf` rounds to 1",
        (0, 6),
        1,
        1,
        (9, 23),
        lambda x: mp.log(mp.erfc(x), 2),
        lambda x: mp.erf(x) / mp.erfc(x) / mp.ln2,
    ),
]


def main() -> None:
    text = HEADER
    for fit in FITS:
        double, double_error = solve(fit, fit.span[1], fit.terms[1], float)
        # In f32, `erf` rounds to 1 sooner.
        single, single_error = solve(fit, min(fit.span[1], 4), fit.terms[0], to_single)
        text += f"\n/// {fit.meaning}. Errors: {single_error:.1e} and {double_error:.1e}.\n"
        text += f"pub const {fit.name}: Polynomial = Polynomial {{ single: &[{single}], double: &[{double}] }};\n"
    TARGET.write_text(text)


if __name__ == "__main__":
    main()
