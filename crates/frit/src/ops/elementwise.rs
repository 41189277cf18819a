//! What operations on each element share: promotion and broadcasting.

use std::mem;

use frit_ir::dtype::is_half;
use frit_ir::graph::Op;
use frit_ir::scalar::TypeRule;
use frit_ir::{DType, Dim, Result, ScalarOp, Shape};
use smallvec::SmallVec;

use super::view::broadcast_with;
use crate::Tensor;
use crate::arguments::Argument;
use crate::node::{Content, Input, Inputs, Link, Node, Type, Value};
use crate::record::{node_of, origin, record, require, tensor_of};

/// Applies `op` to operands that already have the dtypes it takes.
#[inline]
pub(super) fn map<const N: usize>(op: ScalarOp, operands: [Result<Input>; N], dtype: DType) -> Result<Tensor> {
    let (mut inputs, mut shape) = (Inputs::new(), Shape::new());
    for operand in operands {
        let operand = operand?;
        if let Input::Value(value) = &operand {
            broadcast_with(&mut shape, value.shape())?;
        }
        inputs.push(operand);
    }
    node_of(Some(Op::Map(op)), Content::Pending(inputs), SmallVec::from_buf([Type { dtype, shape }]))
}

/// Promotes the operands to the dtype that `op` works in, and applies it.
#[inline(always)]
pub(super) fn promoted<const N: usize>(op: ScalarOp, mut arguments: [Argument; N]) -> Result<Tensor> {
    let Some((model, dtype)) = common_type(op, &arguments) else { return promoted_in_general(op, arguments) };
    if N == 2
        && let Argument::Number(number, _) = arguments[1 - model]
        && let Argument::Tensor(Tensor(Ok(value))) = &mut arguments[model]
        && value.extend(Link { op, bits: number.to_bits(dtype), side: 1 - model as u8, origin: origin() })
    {
        return Ok(mem::replace(&mut arguments[model], Argument::Size(Dim::ZERO)).into_tensor());
    }
    let inputs = arguments.map(|argument| match argument {
        Argument::Tensor(Tensor(Ok(value))) => Input::Value(value),
        Argument::Number(number, _) => Input::Scalar(number.to_bits(dtype), dtype),
        _ => unreachable!("these have no common type"),
    });
    tensor_of(Node::map(op, inputs, model, origin()))
}

/// The position and dtype of an operand whose type is the result's, if there is nothing to promote, broadcast, check
/// or differentiate.
#[inline(always)]
fn common_type(op: ScalarOp, arguments: &[Argument]) -> Option<(usize, DType)> {
    let mut model: Option<(usize, &Value)> = None;
    for (position, argument) in arguments.iter().enumerate() {
        match argument {
            Argument::Tensor(Tensor(Ok(value))) if value.node.history.is_none() => {
                let is_alike = |(_, model): (_, &Value)| {
                    (model.dtype(), model.node.device, model.shape())
                        == (value.dtype(), value.node.device, value.shape())
                };
                model.is_none_or(is_alike).then(|| model = Some((position, value)))?;
            }
            Argument::Number(..) => {}
            _ => return None,
        }
    }
    let keeps_floats = matches!(op.rule(), TypeRule::Any | TypeRule::Numeric | TypeRule::Float);
    model.map(|(at, model)| (at, model.dtype())).filter(|it| keeps_floats && matches!(it.1, DType::F32 | DType::F64))
}

fn promoted_in_general<const N: usize>(op: ScalarOp, arguments: [Argument; N]) -> Result<Tensor> {
    use ScalarOp::*;
    let mut dtype = Argument::common_dtype(&arguments)?;
    match op.rule() {
        TypeRule::Float if !dtype.is_float() => dtype = DType::F32,
        TypeRule::Numeric => require!(dtype != DType::Bool, DType, "does not take bool: use `to_dtype` first"),
        TypeRule::Bits => require!(!dtype.is_float(), DType, "takes bool and integers, not {dtype}"),
        TypeRule::Integer => require!(dtype.is_integer(), DType, "takes integers, not {dtype}"),
        TypeRule::Comparison => {
            // A number beyond the dtype's range still has a right answer.
            let fits = |&dtype: &DType| arguments.iter().all(|argument| argument.fits(dtype));
            let wider = if dtype == DType::U64 { DType::F64 } else { DType::I64 };
            let dtype = [dtype, wider].into_iter().find(fits).unwrap_or(DType::F64);
            return map(op, arguments.map(|argument| argument.wrapped(dtype)), DType::Bool);
        }
        _ => {}
    }
    // A number keeps the precision of `f32` against a half.
    if is_half(dtype) && matches!(op, Add | Sub | Mul | Div | Pow) && arguments.iter().any(Argument::is_number) {
        return Ok(map(op, arguments.map(|argument| argument.wrapped(DType::F32)), DType::F32)?.to_dtype(dtype));
    }
    let wraps = matches!(op, Add | Sub | Mul | And | Or | Xor);
    map(op, arguments.map(|argument| if wraps { argument.wrapped(dtype) } else { argument.exactly(dtype) }), dtype)
}

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident $op:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self) -> Self {
            record(stringify!($name), || promoted(ScalarOp::$op, [self.argument()]))
        }
    )*};
}
pub(super) use unary;

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident $op:ident($($operand:literal),*);)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self, other: impl Operand) -> Self {
            let operands = [self.argument(), other.argument()];
            record(stringify!($name), || promoted(ScalarOp::$op, [$(operands[$operand].clone()),*]))
        }
    )*};
}
pub(super) use binary;

impl Tensor {
    /// Converts each element. Integers wrap, and floats saturate on the way to an integer, with NaN as 0.
    #[track_caller]
    pub fn to_dtype(&self, dtype: DType) -> Self {
        record("to_dtype", || {
            if self.dtype()? == dtype {
                Ok(self.clone())
            } else {
                map(ScalarOp::Cast, [self.0.clone().map(Input::Value)], dtype)
            }
        })
    }

    /// An operand of a tuned kernel, which reads any float as it is. Other dtypes are cast to `dtype`.
    pub(crate) fn float_or(&self, dtype: DType) -> Result<Self> {
        Ok(if self.dtype()?.is_float() { self.clone() } else { self.to_dtype(dtype) })
    }

    /// Computes a composite in at least `f32`, and rounds once at the end. Integers become `f32`.
    pub(crate) fn in_float(&self, body: impl FnOnce(&Self) -> Self) -> Result<Self> {
        let dtype = Some(self.dtype()?).filter(|dtype| dtype.is_float()).unwrap_or(DType::F32);
        Ok(body(&self.to_dtype(widened(dtype))).to_dtype(dtype))
    }
}

/// As [`Tensor::in_float`], for operands that are first promoted to one dtype.
pub(super) fn all_in_float<const N: usize>(
    arguments: [Argument; N],
    body: impl FnOnce([Tensor; N]) -> Tensor,
) -> Result<Tensor> {
    let dtype = Some(Argument::common_dtype(&arguments)?).filter(|dtype| dtype.is_float()).unwrap_or(DType::F32);
    Ok(body(arguments.map(|argument| argument.cast(widened(dtype)))).to_dtype(dtype))
}

/// The dtype in which a chain of operations on `dtype` is computed.
pub(crate) fn widened(dtype: DType) -> DType {
    if is_half(dtype) { DType::F32 } else { dtype }
}
