//! Interval arithmetic: the values that a right kernel may give for one element.
//!
//! An operation that IEEE 754 rounds correctly adds no width, and a function adds its promised error. A step that is
//! ill-conditioned widens the range by itself: a comparison of ranges that overlap may be either, a `select` on that may
//! be either branch, and a quotient by a range around zero may be anything.

use smallvec::{SmallVec, smallvec};

use crate::Number::{self, Float, Integer};
use crate::scalar::TypeRule;
use crate::{DType, ScalarOp};

/// The promised error of a function in units of the last place, and two more for that of the reference in `f64`.
const FUNCTION_ULPS: f64 = 6.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    /// What the reference gives.
    pub value: Number,
    pub low: Number,
    pub high: Number,
    /// Whether nothing can be said, so that even NaN would do.
    pub is_open: bool,
}

/// The limits of the floats in which a dtype is computed.
pub(super) struct Precision {
    /// No less than a unit in the last place, relative to the value.
    pub epsilon: f64,
    pub least_normal: f64,
    pub greatest: f64,
}

impl Precision {
    pub fn of(dtype: DType) -> Self {
        if dtype == DType::F64 {
            return Self { epsilon: f64::EPSILON, least_normal: f64::MIN_POSITIVE, greatest: f64::MAX };
        }
        Self { epsilon: f32::EPSILON.into(), least_normal: f32::MIN_POSITIVE.into(), greatest: f32::MAX.into() }
    }
}

impl Bounds {
    pub const OPEN: Self = Self { is_open: true, ..Self::exact(Float(f64::NAN)) };

    pub const fn exact(value: Number) -> Self {
        Self { value, low: value, high: value, is_open: false }
    }

    pub fn floats(value: f64, low: f64, high: f64) -> Self {
        Self { value: Float(value), low: Float(low), high: Float(high), is_open: false }
    }

    /// Whether it is surely NaN.
    pub fn is_nan(&self) -> bool {
        !self.is_open && self.low.is_nan()
    }

    pub fn is_exact(&self) -> bool {
        self.is_nan() || (!self.is_open && !precedes(self.low, self.high))
    }

    pub fn admits(&self, found: Number) -> bool {
        self.is_open || (self.low <= found && found <= self.high) || (self.is_nan() && found.is_nan())
    }

    /// Also what `other` allows.
    fn or(self, other: Self) -> Self {
        if self.is_open || other.is_open || self.is_nan() != other.is_nan() {
            return Self::OPEN;
        }
        let low = if precedes(other.low, self.low) { other.low } else { self.low };
        Self { low, high: if precedes(self.high, other.high) { other.high } else { self.high }, ..self }
    }

    pub fn cast(self, dtype: DType) -> Self {
        let [value, low, high] = [self.value, self.low, self.high].map(|number| number.cast(dtype));
        if self.is_open { self } else { Self { value, low, high, is_open: false } }
    }

    /// Allows an error of `ulps` more, which changes no sign, and rounds to `dtype`.
    pub fn widened(self, ulps: f64, dtype: DType) -> Self {
        let Precision { epsilon, least_normal, .. } = Precision::of(dtype);
        let moved = |bound: Number, direction: f64| {
            let bound = bound.float();
            let error = if bound.is_finite() { bound.abs().max(least_normal) * epsilon * ulps } else { 0.0 };
            Float((bound.abs() + direction * bound.signum() * error).max(0.0).copysign(bound))
        };
        if self.is_open || self.is_nan() {
            return self;
        }
        Self { low: moved(self.low, -1.0), high: moved(self.high, 1.0), ..self }.cast(dtype)
    }

    /// The ends, and both zeros if they lie between. Most operations are monotonic from each of these to the next.
    fn landmarks(&self) -> SmallVec<[Number; 4]> {
        if self.is_exact() {
            return smallvec![self.low];
        }
        let zeros = if let Float(_) = self.low { [Float(-0.0), Float(0.0)] } else { [Integer(0); 2] };
        let inside = zeros.into_iter().filter(|&zero| precedes(self.low, zero) && precedes(zero, self.high));
        [self.low, self.high].into_iter().chain(inside).collect()
    }

    fn width(&self) -> f64 {
        if self.is_exact() { 0.0 } else { self.high.float() - self.low.float() }
    }
}

/// Less, with the negative zero before the positive one.
fn precedes(left: Number, right: Number) -> bool {
    if let (Float(left), Float(right)) = (left, right) { left.total_cmp(&right).is_lt() } else { left < right }
}

/// What `op` may give in `dtype`, for operands anywhere in their ranges.
pub(super) fn map(op: ScalarOp, operands: &[Bounds], dtype: DType) -> Bounds {
    use ScalarOp::*;
    if let (Select, &[condition, yes, no]) = (op, operands) {
        let (chosen, other) = if condition.value.integer() != 0 { (yes, no) } else { (no, yes) };
        return if condition.is_exact() { chosen } else { chosen.or(other) };
    } else if operands.iter().any(|operand| operand.is_open) || (op == CopySign && operands[1].is_nan()) {
        return Bounds::OPEN;
    }
    let mut point: SmallVec<[Number; 3]> = operands.iter().map(|operand| operand.value).collect();
    let mut bounds = Bounds::exact(op.formula(&point));
    if matches!(op, Max | Min | Relu) && dtype.is_float() && bounds.value.float() == 0.0 {
        // Of two zeros, either is the greater.
        let is_tie = point.iter().all(|operand| operand.float() == 0.0);
        bounds = if is_tie { bounds.or(Bounds::floats(0.0, -0.0, 0.0)) } else { bounds };
    }
    if !operands.iter().all(Bounds::is_exact) {
        let landmarks: SmallVec<[_; 3]> = operands.iter().map(Bounds::landmarks).collect();
        for mut corner in 0..landmarks.iter().map(SmallVec::len).product() {
            for (operand, choices) in point.iter_mut().zip(&landmarks) {
                (*operand, corner) = (choices[corner % choices.len()], corner / choices.len());
            }
            bounds = bounds.or(Bounds::exact(op.formula(&point)));
        }
        bounds = between_landmarks(op, operands, bounds, dtype);
    }
    match op {
        _ if !dtype.is_float() => bounds.cast(dtype),
        Sqrt | Div | CopySign => bounds.cast(dtype),
        // The reference rounds twice, by way of `f64`.
        MulAdd if dtype != DType::F64 => bounds.widened(f64::EPSILON / f64::from(f32::EPSILON), dtype),
        MulAdd => bounds,
        Rem | FloorDiv | Pow => bounds.widened(FUNCTION_ULPS, dtype),
        _ if op.rule() == TypeRule::Float => bounds.widened(FUNCTION_ULPS, dtype),
        _ => bounds.cast(dtype),
    }
}

/// Given the range of `op` at the landmarks of its operands, its range over all of them.
fn between_landmarks(op: ScalarOp, operands: &[Bounds], bounds: Bounds, dtype: DType) -> Bounds {
    use ScalarOp::*;
    let (x, y) = (operands[0], operands[operands.len() - 1]);
    let is_unbroken = match op {
        _ if bounds.is_nan() => operands.iter().any(Bounds::is_nan),
        Eq | Ne if x.low <= y.high && y.low <= x.high => return Bounds { low: Integer(0), high: Integer(1), ..bounds },
        // Neither curves by more than 1, which limits how far a crest between the ends can rise.
        Sin | Cos => {
            let crest = x.width().powi(2).min(2.0);
            return Bounds {
                low: Float(bounds.low.float() - crest),
                high: Float(bounds.high.float() + crest),
                ..bounds
            };
        }
        Tan => x.width() < 1.0 && x.low.float().tan() <= x.high.float().tan(),
        Rem | Fmod => {
            let quotient = map(Div, operands, DType::F64).widened(1.0, DType::F64);
            quotient.low.float().floor() == quotient.high.float().floor() && quotient.low.float().fract() != 0.0
        }
        Pow => dtype.is_float() && (y.is_exact() || x.low.float() >= 0.0),
        And | Or | Xor | ShiftLeft | ShiftRight | Random => dtype == DType::Bool,
        // Each is monotonic between the landmarks. There is no default, so that a new operation must be thought about.
        Cast | Neg | Abs | Floor | Ceil | Trunc | Round | Sqrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p
        | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh | Erf | Sigmoid | Relu | Add | Sub | Mul
        | Div | FloorDiv | Atan2 | CopySign | Max | Min | Lt | Le | Eq | Ne | Select | MulAdd => true,
    };
    let wraps = |bound: Number| matches!(bound, Integer(_)) && dtype.is_integer() && bound.cast(dtype) != bound;
    if !is_unbroken || wraps(bounds.low) || wraps(bounds.high) {
        Bounds::OPEN
    } else if dtype == DType::Bool
        && bounds.low.float() <= 0.0
        && bounds.high.float() >= 0.0
        && bounds.low < bounds.high
    {
        Bounds { low: Integer(0), high: Integer(1), ..bounds }
    } else {
        bounds
    }
}

#[cfg(test)]
mod tests {
    use super::ScalarOp::*;
    use super::*;

    /// The property that the check rests on.
    #[test]
    fn a_range_holds_the_result_for_every_point_in_its_operands() {
        let ends = &[f64::NEG_INFINITY, -7.0, -1.6, -1.5, -1.0, -0.25, 0.0, 0.5, 1.0, 1.5, 1.6, 3.0, 3.25, 90.0];
        let ranges =
            || (0..ends.len()).flat_map(move |low| (low..ends.len().min(low + 4)).map(move |high| &ends[low..=high]));
        let bounds = |points: &[f64]| Bounds::floats(points[0], points[0], points[points.len() - 1]);
        let unary = [Neg, Abs, Floor, Round, Sqrt, Exp, Log, Sin, Cos, Tan, Asin, Cosh, Acosh, Atanh, Relu, Sigmoid];
        let binary = [Add, Sub, Mul, Div, Rem, Fmod, FloorDiv, Atan2, CopySign, Pow, Max, Min, Lt, Le, Eq, Ne];
        let cases =
            unary.map(|op| (op, 1, DType::F32)).into_iter().chain([(Cast, 1, DType::Bool), (Cast, 1, DType::U8)]);
        let dtype = |op: ScalarOp| if op.rule() == TypeRule::Comparison { DType::Bool } else { DType::F32 };
        for (op, arity, dtype) in cases.chain(binary.map(|op| (op, 2, dtype(op)))) {
            for (xs, ys) in ranges().flat_map(|xs| ranges().map(move |ys| (xs, ys))) {
                let range = map(op, &[bounds(xs), bounds(ys)][..arity], dtype);
                for point in xs.iter().flat_map(|&x| ys.iter().map(move |&y| [Float(x), Float(y)])) {
                    let result = op.formula(&point[..arity]).cast(dtype);
                    assert!(range.admits(result), "{op:?} of {point:?} in {xs:?}, {ys:?} is outside {range:?}");
                }
            }
        }
    }

    #[test]
    fn a_range_is_no_wider_than_rounding_makes_it() {
        let [third, one] = [1.0 / 3.0, 1.0].map(|value| Bounds::exact(Float(value).cast(DType::F32)));
        assert!(map(Add, &[third, one], DType::F32).is_exact());
        let power = map(Exp, &[third], DType::F32);
        assert!(!power.is_exact() && power.width() < 3e-6);
        assert!(map(Lt, &[one, power], DType::Bool).is_exact() && !map(Lt, &[power, power], DType::Bool).is_exact());
    }
}
