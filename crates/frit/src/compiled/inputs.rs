//! What a compiled function may be called with.

use crate::typed::Typed;
use crate::{Dim, Operand, Tensor, Var, bf16, f16};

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

impl<S> sealed::Other for Typed<S> {}
impl<S> sealed::Other for &Typed<S> {}

macro_rules! others {
    ($($type:ty),*; $($count:literal)*) => {
        $(impl sealed::Other for $type {})*
        $(impl<T: sealed::Other> Inputs<$count> for [T; $count] {})*
    };
}

others!(Tensor, Var, &Var, Dim, bool, f16, bf16, f32, f64, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize; 1 2 3 4 5 6 7 8 9 10 11 12);
