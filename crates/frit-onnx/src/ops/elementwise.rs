//! Arithmetic and comparisons. Those that exporters use on shapes also have a rule for the host.

use frit::{DType, Dim, Result, Tensor};

use super::attention::written;
use super::node::{FLOAT, Node, needed};
use super::{ANY, Call, Lowering, Operator, one, op, wide};
use crate::error::{refuse, require};
use crate::value::{Host, Number, Value, greater, lesser, magnitude, shared_dtype, truncated};

pub const OPERATORS: &[Operator] = &[
    op("Abs", 1..=1, |_| unary(Tensor::abs, magnitude, f64::abs)),
    op("Neg", 1..=1, |_| unary(|x| -x, |x| -x, |x| -x)),
    op("Floor", 1..=1, |_| unary(Tensor::floor, |x| x, f64::floor)),
    op("Ceil", 1..=1, |_| unary(Tensor::ceil, |x| x, f64::ceil)),
    op("Round", 1..=1, |_| unary(Tensor::round, |x| x, f64::round_ties_even)),
    op("Sqrt", 1..=1, |_| real(Tensor::sqrt, f64::sqrt)),
    op("Reciprocal", 1..=1, |_| real(Tensor::recip, f64::recip)),
    op("Not", 1..=1, |_| unary(Tensor::logical_not, |x| flag(x == 0), |x| real_flag(x == 0.0))),
    op("Sign", 1..=1, |_| plain(Tensor::sign)),
    op("Exp", 1..=1, |_| plain(Tensor::exp)),
    op("Expm1", 1..=1, |_| plain(Tensor::expm1)),
    op("Log", 1..=1, |_| plain(Tensor::log)),
    op("Log1p", 1..=1, |_| plain(Tensor::log1p)),
    op("Erf", 1..=1, |_| plain(Tensor::erf)),
    op("Sin", 1..=1, |_| plain(Tensor::sin)),
    op("Cos", 1..=1, |_| plain(Tensor::cos)),
    op("Tan", 1..=1, |_| plain(Tensor::tan)),
    op("Asin", 1..=1, |_| plain(Tensor::asin)),
    op("Acos", 1..=1, |_| plain(Tensor::acos)),
    op("Atan", 1..=1, |_| plain(Tensor::atan)),
    op("Sinh", 1..=1, |_| plain(Tensor::sinh)),
    op("Cosh", 1..=1, |_| plain(Tensor::cosh)),
    op("Tanh", 1..=1, |_| plain(Tensor::tanh)),
    op("Asinh", 1..=1, |_| plain(Tensor::asinh)),
    op("Acosh", 1..=1, |_| plain(Tensor::acosh)),
    op("Atanh", 1..=1, |_| plain(Tensor::atanh)),
    op("BitwiseNot", 1..=1, |_| plain(|x| !x)),
    op("IsNaN", 1..=1, |_| one(|call| Ok(written::nan_test(call, call.tensor(0)?.isnan())))),
    op("IsInf", 1..=1, is_infinite),
    op("Add", 2..=2, |_| one(|call| written::sum(call, ADD.over(&call.inputs)?))),
    op("Mul", 2..=2, |_| one(|call| written::product(call, MULTIPLY.over(&call.inputs)?))),
    op("Div", 2..=2, |_| one(|call| written::quotient(call, DIVIDE.over(&call.inputs)?))),
    op("Sub", 2..=2, |_| rule(|x, y| x - y, |x, y| x - y, |x, y| x - y).lowering()),
    op("Sum", 1..=ANY, |_| ADD.lowering()),
    op("Min", 1..=ANY, |_| MINIMUM.lowering()),
    op("Max", 1..=ANY, |_| MAXIMUM.lowering()),
    op("Mean", 1..=ANY, |_| one(|call| Ok(ADD.over(&call.inputs)?.tensor()? / call.inputs.len()))),
    op("Mod", 2..=2, modulo),
    op("Pow", 2..=2, |_| one(power)),
    op("Clip", 1..=3, clip),
    op("Equal", 2..=2, |_| test(|x, y| x.eq(y), |x, y| flag(x == y), |x, y| real_flag(x == y))),
    op("Less", 2..=2, |_| test(|x, y| x.lt(y), |x, y| flag(x < y), |x, y| real_flag(x < y))),
    op("Greater", 2..=2, |_| test(|x, y| x.gt(y), |x, y| flag(x > y), |x, y| real_flag(x > y))),
    op("LessOrEqual", 2..=2, |_| test(|x, y| x.le(y), |x, y| flag(x <= y), |x, y| real_flag(x <= y))),
    op("GreaterOrEqual", 2..=2, |_| test(|x, y| x.ge(y), |x, y| flag(x >= y), |x, y| real_flag(x >= y))),
    op("And", 2..=2, |_| logic(|x, y| x & y, |x, y| x * y)),
    op("Or", 2..=2, |_| logic(|x, y| x | y, |x, y| x + y)),
    op("Xor", 2..=2, |_| logic(|x, y| x ^ y, |x, y| x - y)),
    op("BitwiseAnd", 2..=2, |_| bits(|[x, y]| x & y)),
    op("BitwiseOr", 2..=2, |_| bits(|[x, y]| x | y)),
    op("BitwiseXor", 2..=2, |_| bits(|[x, y]| x ^ y)),
    op("BitShift", 2..=2, shift),
    op("Where", 3..=3, |_| one(|call| written::choice(call, choose(call)?))),
];

fn flag(holds: bool) -> Dim {
    i64::from(holds).into()
}

fn real_flag(holds: bool) -> f64 {
    u8::from(holds).into()
}

fn plain(function: fn(&Tensor) -> Tensor) -> Result<Lowering> {
    folded(function, |_| None)
}

fn real(function: fn(&Tensor) -> Tensor, real: fn(f64) -> f64) -> Result<Lowering> {
    folded(function, move |number| Some(Number::Real(real(number.real().ok()?))))
}

fn unary(function: fn(&Tensor) -> Tensor, whole: fn(Dim) -> Dim, real: fn(f64) -> f64) -> Result<Lowering> {
    folded(function, move |number| match number {
        Number::Whole(number) => Some(Number::Whole(whole(number))),
        Number::Real(number) => Some(Number::Real(real(number))),
    })
}

fn folded(
    function: fn(&Tensor) -> Tensor,
    on_host: impl Fn(Number) -> Option<Number> + Send + Sync + 'static,
) -> Result<Lowering> {
    one(move |call| {
        let (input, dtype) = (call.value(0)?, call.value(0)?.dtype()?);
        match input.host().and_then(|host| Host::zip([host], dtype, |[number]| on_host(number))) {
            Some(host) => Ok(Value::from(host)),
            None => Ok(function(&input.tensor()?).to_dtype(dtype).into()),
        }
    })
}

/// A function of two operands: on tensors, on the host's integers and on the host's floats.
#[derive(Clone, Copy)]
pub struct Rule {
    tensor: fn(Tensor, Tensor) -> Tensor,
    whole: fn(Dim, Dim) -> Dim,
    real: fn(f64, f64) -> f64,
    gives_bool: bool,
}

const fn rule(tensor: fn(Tensor, Tensor) -> Tensor, whole: fn(Dim, Dim) -> Dim, real: fn(f64, f64) -> f64) -> Rule {
    Rule { tensor, whole, real, gives_bool: false }
}

pub const ADD: Rule = rule(|x, y| x + y, |x, y| x + y, |x, y| x + y);
pub const MULTIPLY: Rule = rule(|x, y| x * y, |x, y| x * y, |x, y| x * y);
pub const MINIMUM: Rule = rule(|x, y| x.minimum(y), Dim::min, lesser);
pub const MAXIMUM: Rule = rule(|x, y| x.maximum(y), Dim::max, greater);
const DIVIDE: Rule =
    rule(|x, y| if x.dtype().is_ok_and(DType::is_float) { x / y } else { x.trunc_div(y) }, truncated, |x, y| x / y);

impl Rule {
    fn lowering(self) -> Result<Lowering> {
        one(move |call| self.over(&call.inputs))
    }

    /// Combines the operands from the left.
    pub fn over(self, operands: &[Value]) -> Result<Value> {
        let dtype = shared_dtype(operands)?;
        let on_host = |[x, y]: [Number; 2]| match dtype.is_float() {
            true => Some(Number::Real((self.real)(x.real().ok()?, y.real().ok()?))),
            false => Some(Number::Whole((self.whole)(x.whole().ok()?, y.whole().ok()?))),
        };
        let result = if self.gives_bool { DType::Bool } else { dtype };
        operands[1..].iter().try_fold(operands[0].clone(), |left, right| {
            match left.host().zip(right.host()).and_then(|hosts| Host::zip(hosts.into(), result, on_host)) {
                Some(host) => Ok(host.into()),
                None => Ok((self.tensor)(left.tensor()?, right.tensor()?).into()),
            }
        })
    }
}

fn test(
    tensor: fn(Tensor, Tensor) -> Tensor,
    whole: fn(Dim, Dim) -> Dim,
    real: fn(f64, f64) -> f64,
) -> Result<Lowering> {
    Rule { tensor, whole, real, gives_bool: true }.lowering()
}

/// On the host, the result is whether `whole` gives anything but zero.
fn logic(tensor: fn(Tensor, Tensor) -> Tensor, whole: fn(Dim, Dim) -> Dim) -> Result<Lowering> {
    one(move |call| {
        let dtype = call.value(0)?.dtype()?;
        require!(dtype == DType::Bool, DType, "it takes bool, not {dtype}");
        rule(tensor, whole, |_, _| unreachable!("the operands are bool")).over(&call.inputs)
    })
}

fn bits(function: fn([Tensor; 2]) -> Tensor) -> Result<Lowering> {
    one(move |call| call.alike().map(function))
}

fn shift(node: &mut Node<'_>) -> Result<Lowering> {
    match needed("direction", node.text("direction")?)?.as_str() {
        "LEFT" => bits(|[x, count]| x << count),
        "RIGHT" => bits(|[x, count]| x >> count),
        other => refuse!(Format, "the direction {other:?} is neither LEFT nor RIGHT"),
    }
}

fn modulo(node: &mut Node<'_>) -> Result<Lowering> {
    if node.flag("fmod", false)? {
        return rule(|x, y| x.fmod(y), |x, y| x - truncated(x, y) * y, |x, y| x % y).lowering();
    }
    let real = |x: f64, y: f64| match x % y {
        0.0 => 0f64.copysign(y),
        rest => {
            if (rest < 0.0) == (y < 0.0) {
                rest
            } else {
                rest + y
            }
        }
    };
    rule(|x, y| x % y, |x, y| if y < 0 { -(-x % y) } else { x % y }, real).lowering()
}

fn power(call: &Call) -> Result<Value> {
    let (base, exponent) = (call.value(0)?, call.value(1)?);
    let dtype = base.dtype()?;
    let on_host = |[x, y]: [Number; 2]| {
        let power = x.real().ok()?.powf(y.real().ok()?);
        (dtype.is_float() || power.abs() < 2f64.powi(50)).then_some(Number::Real(power))
    };
    if let Some(host) = base.host().zip(exponent.host()).and_then(|hosts| Host::zip(hosts.into(), dtype, on_host)) {
        return Ok(host.into());
    }
    let within = if dtype.is_float() || exponent.dtype()?.is_float() { wide(dtype) } else { dtype };
    let base = base.tensor()?.to_dtype(within);
    // A square is a product only if its exponent is a number.
    let power = match exponent.known() {
        Some(number) if within.is_float() && exponent.sizes()?.len() <= base.rank()? => base.pow(number.real()?),
        _ => base.pow(exponent.tensor()?.to_dtype(within)),
    };
    Ok(power.to_dtype(dtype).into())
}

fn clip(node: &mut Node<'_>) -> Result<Lowering> {
    node.became_input(11, 1, "min", FLOAT)?;
    node.became_input(11, 2, "max", FLOAT)?;
    one(|call| {
        let mut clipped = call.value(0)?.clone();
        for (position, rule) in [(1, MAXIMUM), (2, MINIMUM)] {
            if let Some(bound) = call.get(position) {
                clipped = rule.over(&[bound.reshape(&[])?.cast(clipped.dtype()?)?, clipped])?;
            }
        }
        Ok(clipped)
    })
}

fn is_infinite(node: &mut Node<'_>) -> Result<Lowering> {
    let (negative, positive) = (node.flag("detect_negative", true)?, node.flag("detect_positive", true)?);
    one(move |call| call.tensor(0).map(|x| (x.isneginf() & negative) | (x.isposinf() & positive)))
}

fn choose(call: &Call) -> Result<Value> {
    let dtype = shared_dtype(call.inputs[1..].iter().take(2))?;
    if let [Some(condition), Some(first), Some(second)] = [0, 1, 2].map(|position| call.inputs[position].host())
        && condition.dtype == DType::Bool
        && let Some(host) =
            Host::zip([condition, first, second], dtype, |[c, x, y]| Some(if c == 0.into() { y } else { x }))
    {
        return Ok(host.into());
    }
    let [condition, first, second] = call.tensors()?;
    Ok(condition.select(first, second).into())
}
