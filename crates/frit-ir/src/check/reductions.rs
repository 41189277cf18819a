//! What a reduction may give, whichever order it takes its terms in.

use super::bounds::{Bounds, Precision, map};
use crate::Number::{Float, Integer};
use crate::{DType, ReduceOp, ScalarOp};

pub(super) fn reduce(op: ReduceOp, terms: &[Bounds], dtype: DType) -> Bounds {
    if terms.iter().any(|term| term.is_open) {
        return Bounds::OPEN;
    }
    match op {
        ReduceOp::ArgMax | ReduceOp::ArgMin => position(op, terms),
        ReduceOp::Sum if dtype.is_float() => sum(terms, dtype),
        ReduceOp::Prod if dtype.is_float() => product(terms, dtype),
        _ => fold(op, terms, dtype),
    }
}

fn fold(op: ReduceOp, terms: &[Bounds], dtype: DType) -> Bounds {
    let combine = |total, term| map(op.combiner(), &[total, term], dtype);
    terms.iter().copied().reduce(combine).unwrap_or(Bounds::exact(op.identity(dtype)))
}

fn magnitude(term: &Bounds) -> f64 {
    term.low.float().abs().max(term.high.float().abs())
}

/// In any order, `n` roundings lose at most half a unit each of the sum of the magnitudes. The other half covers the
/// reference's own roundings, and those of terms that are products.
fn sum(terms: &[Bounds], dtype: DType) -> Bounds {
    let Precision { epsilon, least_normal, greatest } = Precision::of(dtype);
    let (mut value, mut low, mut high, mut scale) = (0.0, 0.0, 0.0, 0.0);
    for term in terms {
        (value, low, high) = (value + term.value.float(), low + term.low.float(), high + term.high.float());
        scale += if term.is_exact() && !magnitude(term).is_finite() { 0.0 } else { magnitude(term) };
    }
    if scale * 2.0 >= greatest {
        return Bounds::OPEN;
    } else if scale == 0.0 && value == 0.0 {
        return Bounds::floats(0.0, -0.0, 0.0);
    }
    let error = scale.max(least_normal) * epsilon * (terms.len() + 1) as f64;
    Bounds::floats(value, low - error, high + error).cast(dtype)
}

fn product(terms: &[Bounds], dtype: DType) -> Bounds {
    let Precision { least_normal, greatest, .. } = Precision::of(dtype);
    let sizes = || terms.iter().map(magnitude).filter(|size| size.is_finite() && *size != 0.0);
    let (large, small): (f64, f64) = (sizes().map(|it| it.max(1.0)).product(), sizes().map(|it| it.min(1.0)).product());
    // Then some order overflows or underflows on the way.
    if large * 2.0 >= greatest || small <= least_normal * 2.0 {
        return Bounds::OPEN;
    }
    fold(ReduceOp::Prod, terms, DType::F64).widened(terms.len() as f64, dtype)
}

/// From the first to the last of the terms that could win.
fn position(op: ReduceOp, terms: &[Bounds]) -> Bounds {
    let at = |position: Option<usize>| Integer(position.unwrap_or(0) as i128);
    if terms.iter().any(Bounds::is_nan) {
        return Bounds::exact(at(terms.iter().position(Bounds::is_nan)));
    }
    let signed = |term: &Bounds| {
        let negated = |number| ScalarOp::Neg.formula(&[number]);
        let (value, low, high) = (negated(term.value), negated(term.high), negated(term.low));
        if op == ReduceOp::ArgMax { *term } else { Bounds { value, low, high, ..*term } }
    };
    let terms: Vec<Bounds> = terms.iter().map(signed).collect();
    let first_greatest = |key: fn(&Bounds) -> _| {
        (0..terms.len()).reduce(|best, next| if key(&terms[next]) > key(&terms[best]) { next } else { best })
    };
    let surest = first_greatest(|term| term.low);
    let bar = surest.map_or(Float(0.0), |surest| terms[surest].low);
    let (first, last) =
        (terms.iter().position(|term| term.high >= bar), terms.iter().rposition(|term| term.high > bar));
    Bounds { value: at(first_greatest(|term| term.value)), low: at(first), high: at(last.max(surest)), is_open: false }
}

/// An inner product in `f32`, with or without fused multiply-adds.
pub(super) fn dot(left: &[Bounds], right: &[Bounds]) -> Bounds {
    dot_in(DType::F32, left, right)
}

/// The same in any float.
pub(super) fn dot_in(dtype: DType, left: &[Bounds], right: &[Bounds]) -> Bounds {
    let product = |(left, right): (&Bounds, &Bounds)| match dtype == DType::F32 && left.is_exact() && right.is_exact() {
        true => Bounds::exact(Float(left.value.float() * right.value.float())),
        false => map(ScalarOp::Mul, &[*left, *right], DType::F64),
    };
    reduce(ReduceOp::Sum, &left.iter().zip(right).map(product).collect::<Vec<_>>(), dtype)
}
