//! Expressions for constants, casts and scalar operations.

use frit_ir::dtype::integer_range;
use frit_ir::{DType, Number, ReduceOp, ScalarOp};

use super::computing_type;

/// Through a call, since WGSL refuses a constant expression that is infinite, or that overflows.
pub fn constant(bits: u64, dtype: DType) -> String {
    format!("decode_{dtype}({:#x}u, {:#x}u)", bits as u32, bits >> 32)
}

/// What a reduction over `dtype` starts from.
pub fn identity(op: ReduceOp, dtype: DType) -> String {
    constant(op.identity(dtype).to_bits(dtype), dtype)
}

/// Rounds or wraps a computed value to one that `dtype` can hold.
pub fn fit(value: &str, dtype: DType) -> String {
    if computing_type(dtype) == dtype { value.to_owned() } else { format!("fit_{dtype}({value})") }
}

/// `op` on operands of which the last is of type `from`, with a result of type `to`.
pub fn map(op: ScalarOp, operands: &[&str], [from, to]: [DType; 2]) -> String {
    use ScalarOp::*;
    let call = format!("{}_{}({})", op.name(), computing_type(from), operands.join(", "));
    match op {
        Cast => cast(operands[0], from, to),
        Lt | Le | Eq | Ne | Select | Max | Min | Relu | And | Or | Xor => call,
        _ => fit(&call, to),
    }
}

pub fn cast(value: &str, from: DType, to: DType) -> String {
    let (source, target) = (computing_type(from), computing_type(to));
    if from == to {
        value.to_owned()
    } else if to == DType::Bool {
        format!("ne_{source}({value}, {source}(0))")
    } else if from.is_float() && to.is_integer() {
        saturate(value, source, to)
    } else if target.is_integer() && source.size_in_bytes() < target.size_in_bytes() {
        // It is the source's sign that says how to widen.
        format!("{target}({}({value}))", if source.is_signed() { DType::I64 } else { DType::U64 })
    } else {
        fit(&format!("{target}({value})"), to)
    }
}

fn saturate(value: &str, from: DType, to: DType) -> String {
    let (target, (least, greatest)) = (computing_type(to), integer_range(to));
    let [[low, least], [high, greatest]] =
        [least, greatest].map(|end| [from, to].map(|dtype| constant(Number::Integer(end).to_bits(dtype), dtype)));
    let raised = format!("select({target}({value}), {least}, {value} <= {low})");
    format!("select(select({raised}, {greatest}, {value} >= {high}), {target}(0), is_nan_{from}({value}))")
}
