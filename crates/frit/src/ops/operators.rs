//! Rust's operators, for every pairing of tensors, `Var`s and numbers.

use std::ops;

use frit_ir::{DType, ScalarOp};

use super::elementwise::promoted;
use crate::arguments::sealed::Operand as _;
use crate::record::record;
use crate::{Operand, Tensor, Var};

macro_rules! binary {
    ($($name:ident $method:ident $assign:ident $assign_method:ident $op:ident [$($number:ty),*];)*) => {$(
        binary!(@left $name $method $op Tensor, &Tensor, Var, &Var);
        $(binary!(@right $name $method $op $number; Tensor, &Tensor, Var, &Var);)*

        impl<T: Operand> ops::$assign<T> for Tensor {
            #[track_caller]
            fn $assign_method(&mut self, other: T) {
                *self = ops::$name::$method(&*self, other);
            }
        }
    )*};
    (@left $name:ident $method:ident $op:ident $($left:ty),*) => {$(
        impl<T: Operand> ops::$name<T> for $left {
            binary!(@body $method $op T);
        }
    )*};
    (@right $name:ident $method:ident $op:ident $number:ty; $($right:ty),*) => {$(
        impl ops::$name<$right> for $number {
            binary!(@body $method $op $right);
        }
    )*};
    (@body $method:ident $op:ident $right:ty) => {
        type Output = Tensor;

        #[track_caller]
        fn $method(self, other: $right) -> Tensor {
            record(ScalarOp::$op.name(), || promoted(ScalarOp::$op, [self.argument(), other.argument()]))
        }
    };
}

// With one float and one integer type on the left, `(2.0 * &x).relu()` needs no annotation.
binary! {
    Add add AddAssign add_assign Add [f64, i64];
    Sub sub SubAssign sub_assign Sub [f64, i64];
    Mul mul MulAssign mul_assign Mul [f64, i64];
    Div div DivAssign div_assign Div [f64, i64];
    Rem rem RemAssign rem_assign Rem [f64, i64];
    BitAnd bitand BitAndAssign bitand_assign And [i64, bool];
    BitOr bitor BitOrAssign bitor_assign Or [i64, bool];
    BitXor bitxor BitXorAssign bitxor_assign Xor [i64, bool];
    Shl shl ShlAssign shl_assign ShiftLeft [i64];
    Shr shr ShrAssign shr_assign ShiftRight [i64];
}

macro_rules! unary {
    ($($type:ty),*) => {$(
        impl ops::Neg for $type {
            type Output = Tensor;

            #[track_caller]
            fn neg(self) -> Tensor {
                record("neg", || promoted(ScalarOp::Neg, [self.argument()]))
            }
        }

        impl ops::Not for $type {
            type Output = Tensor;

            #[track_caller]
            fn not(self) -> Tensor {
                let tensor = self.tensor();
                record("not", || Ok(if tensor.dtype()? == DType::Bool { tensor ^ true } else { tensor ^ -1 }))
            }
        }
    )*};
}

unary!(Tensor, &Tensor, Var, &Var);
