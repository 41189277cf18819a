//! The derivative of each operation on elements.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use frit_ir::ScalarOp::{self, *};

use crate::Tensor;

/// The gradient of operand number `which`, before it is summed over the axes along which it was broadcast. `z` is the
/// result and `g` its gradient. Where the derivative jumps, the value is PyTorch's.
pub(super) fn partial(op: ScalarOp, which: usize, operands: &[Tensor], z: &Tensor, g: &Tensor) -> Tensor {
    let (x, y) = (&operands[0], &operands[operands.len() - 1]);
    match (op, which) {
        (Cast | Add, _) | (Sub | Rem | Fmod, 0) => g.clone(),
        (Neg | Sub, _) => -g,
        (Floor | Ceil | Trunc | Round | FloorDiv, _) | (CopySign, 1) => g.zeros_like(),
        (Abs, _) => g * x.sign(),
        (Sqrt, _) => g / (z * 2),
        (Exp, _) => g * z,
        (Exp2, _) => g * z * LN_2,
        (Expm1, _) => g * (z + 1),
        (Log, _) => g / x,
        (Log2, _) => g / (x * LN_2),
        (Log10, _) => g / (x * LN_10),
        (Log1p, _) => g / (x + 1),
        (Sin, _) => g * x.cos(),
        (Cos, _) => -g * x.sin(),
        (Tan, _) => g * (z.square() + 1),
        (Asin, _) => g * (1 - x.square()).rsqrt(),
        (Acos, _) => -g * (1 - x.square()).rsqrt(),
        (Atan, _) => g / (x.square() + 1),
        (Sinh, _) => g * x.cosh(),
        (Cosh, _) => g * x.sinh(),
        (Tanh, _) => g * (1 - z.square()),
        (Asinh, _) => g * (x.square() + 1).rsqrt(),
        (Acosh, _) => g * (x.square() - 1).rsqrt(),
        (Atanh, _) => g / (1 - x.square()),
        (Erf, _) => g * (-x.square()).exp() * FRAC_2_SQRT_PI,
        (Sigmoid, _) => g * (1 - z) * z,
        (Relu, _) => z.le(0).select(0, g),
        (Mul, _) => g * &operands[1 - which],
        (Div, 0) => g / y,
        (Div, _) => -g * z / y,
        (Rem, _) => -g * x.floor_div(y),
        (Fmod, _) => -g * x.trunc_div(y),
        (Atan2, _) => {
            let squared = x.square() + y.square();
            g * if which == 0 { y.clone() } else { -x } / squared.eq(0).select(1, squared)
        }
        (CopySign, _) => g * x.sign() * z.sign(),
        // At a base of 0 the plain formulas would multiply 0 by an infinity.
        (Pow, 0) => g * y * (x.eq(0) & y.eq(0)).select(1, x).pow(y - 1),
        (Pow, _) => g * z * (x.eq(0) & y.ge(0)).select(1, x).log(),
        (Max | Min, _) => {
            let (own, other) = (&operands[which], &operands[1 - which]);
            let loses = if op == Max { own.lt(other) } else { own.gt(other) };
            own.eq(other).select(g * 0.5, loses.select(0, g))
        }
        (Select, 1) => x.select(g, 0),
        (Select, _) => x.select(0, g),
        (And | Or | Xor | ShiftLeft | ShiftRight | Lt | Le | Eq | Ne | Random | MulAdd, _) => {
            unreachable!("no recorded {} gives a float", op.name())
        }
    }
}
