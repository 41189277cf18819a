//! Rust's operators, between typed tensors and with numbers.

use std::ops;

use super::{Broadcast, Shape, Typed};
use crate::record::named;
use crate::{Element, Operand};

macro_rules! binary {
    ($($name:ident $method:ident $assign:ident $assign_method:ident;)*) => {$(
        binary!(@left $name $method Typed<S>, &Typed<S>);

        impl<S: Shape, T> ops::$assign<T> for Typed<S>
        where
            Self: ops::$name<T, Output = Self>,
        {
            #[track_caller]
            fn $assign_method(&mut self, other: T) {
                *self = ops::$name::$method(self.clone(), other);
            }
        }
    )*};
    (@left $name:ident $method:ident $($left:ty),*) => {$(
        binary!(@tensors $name $method $left; Typed<R>, &Typed<R>);
        // With one float and one integer type on the left, `(2.0 * &x).t()` needs no annotation.
        binary!(@number $name $method $left; f64, i64);

        impl<S: Shape, T: Element + Operand> ops::$name<T> for $left {
            type Output = Typed<S>;

            #[track_caller]
            fn $method(self, number: T) -> Typed<S> {
                Typed::trusted(ops::$name::$method(&self.tensor, number))
            }
        }
    )*};
    (@tensors $name:ident $method:ident $left:ty; $($right:ty),*) => {$(
        impl<S: Broadcast<R>, R: Shape> ops::$name<$right> for $left {
            type Output = Typed<S::Output>;

            #[track_caller]
            fn $method(self, other: $right) -> Self::Output {
                named(stringify!($method), || self.combine(&other, |left, right| ops::$name::$method(left, right)))
            }
        }
    )*};
    (@number $name:ident $method:ident $right:ty; $($number:ty),*) => {$(
        impl<S: Shape> ops::$name<$right> for $number {
            type Output = Typed<S>;

            #[track_caller]
            fn $method(self, other: $right) -> Typed<S> {
                Typed::trusted(ops::$name::$method(self, &other.tensor))
            }
        }
    )*};
}

binary! {
    Add add AddAssign add_assign;
    Sub sub SubAssign sub_assign;
    Mul mul MulAssign mul_assign;
    Div div DivAssign div_assign;
    Rem rem RemAssign rem_assign;
}

impl<S: Shape> ops::Neg for &Typed<S> {
    type Output = Typed<S>;

    #[track_caller]
    fn neg(self) -> Typed<S> {
        Typed::trusted(-&self.tensor)
    }
}

impl<S: Shape> ops::Neg for Typed<S> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        -&self
    }
}
