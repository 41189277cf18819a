//! Division with a remainder.

use frit_ir::ScalarOp;

use super::word::Word;
use crate::program::Rounding;

/// `Fmod`, `Rem` or `FloorDiv`. All are exact, which the plain formulas are not.
pub fn divide<'a>(op: ScalarOp, x: Word<'a>, y: Word<'a>) -> Word<'a> {
    let (size, period) = (x.abs(), y.abs());
    let estimate = (size / period).round(Rounding::Down);
    let rest = (-estimate).mul_add(period, size);
    // The quotient may have been rounded up to a whole number.
    let overshot = rest.lt(0.0);
    let rest = overshot.select(rest + period, rest) | x.sign();
    let must_move = (x ^ y).has_sign().and(rest.ne(0.0));
    let usual = match op {
        ScalarOp::Fmod => rest,
        ScalarOp::Rem => must_move.select(rest + y, rest),
        _ => (estimate - overshot.select(1.0, 0.0) + must_move.select(1.0, 0.0)) | (x ^ y).sign(),
    };
    usual.or_call(estimate.lt(x.first_whole()).and(period.lt(f64::INFINITY)).not(), op, &[x, y])
}
