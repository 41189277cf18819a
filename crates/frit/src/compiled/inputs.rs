//! What a compiled function may be called with.

use crate::{Dim, Operand, Tensor, Var};

/// An array of `N` borrowed tensors, or of up to 12 owned tensors, `Var`s, `Dim`s or numbers.
///
/// Only the first kind may be empty, so that `call([])` needs no type.
pub trait Inputs<const N: usize>: IntoIterator<Item: Operand> + sealed::Array {}

mod sealed {
    pub trait Array {}
    impl<T, const N: usize> Array for [T; N] {}

    /// Any operand but `&Tensor`.
    pub trait Other: crate::Operand {}
}

impl<const N: usize> Inputs<N> for [&Tensor; N] {}

macro_rules! others {
    ($($type:ty),*; $($count:literal)*) => {
        $(impl sealed::Other for $type {})*
        $(impl<T: sealed::Other> Inputs<$count> for [T; $count] {})*
    };
}

others!(Tensor, Var, &Var, Dim, bool, f32, f64, i32, i64, usize; 1 2 3 4 5 6 7 8 9 10 11 12);
