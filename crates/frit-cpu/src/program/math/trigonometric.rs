//! The circular functions and their inverses.

use std::f64::consts::{self, FRAC_1_PI, FRAC_2_PI, FRAC_PI_2};

use frit_ir::ScalarOp;

use super::word::Word;
use frit_ir::polynomials::{ATAN, SIN, TAN};

/// π, and what it leaves over.
const PI: [f64; 3] = [consts::PI, 1.2246467991473532e-16, -2.9947698097183397e-33];

fn less_half_turns<'a>(size: Word<'a>, half_turns: Word<'a>) -> Word<'a> {
    size.parts(PI).into_iter().fold(size, |rest, part| half_turns.mul_add(-part, rest))
}

/// Beyond these sizes, three parts of π are too few.
fn unless_large<'a>(usual: Word<'a>, op: ScalarOp, x: Word<'a>) -> Word<'a> {
    usual.or_call(x.literal(x.by_precision(1e5, 1e12)).lt(x.abs()), op, &[x])
}

pub fn sin(x: Word<'_>) -> Word<'_> {
    let rounded = x.abs().mul_add(FRAC_1_PI, x.rounder());
    let rest = less_half_turns(x.abs(), rounded - x.rounder());
    unless_large(rest.odd_series(&SIN) ^ rounded.parity_as_sign() ^ x.sign(), ScalarOp::Sin, x)
}

/// The sine of the distance to the nearest zero, which is halfway between two multiples of π.
pub fn cos(x: Word<'_>) -> Word<'_> {
    let rounded = x.abs().mul_add(FRAC_1_PI, 0.5) + x.rounder();
    let rest = less_half_turns(x.abs(), rounded - x.rounder() - 0.5);
    unless_large(rest.odd_series(&SIN) ^ rounded.parity_as_sign(), ScalarOp::Cos, x)
}

pub fn tan(x: Word<'_>) -> Word<'_> {
    let rounded = x.abs().mul_add(FRAC_2_PI, x.rounder());
    let near = less_half_turns(x.abs(), (rounded - x.rounder()) * 0.5).odd_series(&TAN);
    let is_at_pole = rounded.parity_as_sign().has_sign();
    unless_large(is_at_pole.select(x.literal(-1.0) / near, near) ^ x.sign(), ScalarOp::Tan, x)
}

/// The angle of a point in the first quadrant, other than the origin and the corner at infinity.
fn angle<'a>(rise: Word<'a>, run: Word<'a>) -> Word<'a> {
    let is_steep = run.lt(rise);
    let shallow = (is_steep.select(run, rise) / is_steep.select(rise, run)).odd_series(&ATAN);
    is_steep.select(rise.literal(FRAC_PI_2) - shallow, shallow)
}

/// The angle in the second quadrant instead, where `x` is negative.
fn mirrored<'a>(angle: Word<'a>, x: Word<'a>) -> Word<'a> {
    x.has_sign().select(x.literal(PI[0]) - angle, angle)
}

fn other_leg(x: Word<'_>) -> Word<'_> {
    (-x).mul_add(x, 1.0).sqrt()
}

pub fn atan(x: Word<'_>) -> Word<'_> {
    angle(x.abs(), x.literal(1.0)) | x.sign()
}

pub fn asin(x: Word<'_>) -> Word<'_> {
    angle(x.abs(), other_leg(x)) | x.sign()
}

pub fn acos(x: Word<'_>) -> Word<'_> {
    mirrored(angle(other_leg(x), x.abs()), x)
}

pub fn atan2<'a>(y: Word<'a>, x: Word<'a>) -> Word<'a> {
    let diagonal = y.eq(0.0).select(0.0, consts::FRAC_PI_4);
    mirrored(y.abs().eq(x.abs()).select(diagonal, angle(y.abs(), x.abs())), x) | y.sign()
}
