//! Sizes and shapes.

use frit_ir::{Dim, ErrorKind, Result, Shape};

use super::for_integers;
use super::sealed::{IntoDim, IntoShape};
use crate::record::fault;

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl IntoDim for $type {
            #[inline]
            fn dim(self) -> Result<Dim> {
                let too_large = |_| fault(ErrorKind::Shape, format_args!("{self} is too large for a size or a position"));
                i64::try_from(self as i128).map(Dim::new).map_err(too_large)
            }
        }
    )*};
}

for_integers!(integers);

/// Users cannot name this one. It lets an operation pass its own sizes to another.
impl IntoDim for Dim {
    fn dim(self) -> Result<Dim> {
        Ok(self)
    }
}

impl IntoDim for crate::Dim {
    fn dim(self) -> Result<Dim> {
        self.inner()
    }
}

impl<T: IntoDim> IntoDim for &T {
    fn dim(self) -> Result<Dim> {
        (*self).dim()
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<T: IntoDim, $($generics)*> IntoShape for $type {
            fn sizes(self) -> Result<Shape> {
                self.iter().map(IntoDim::dim).collect()
            }
        }
    )*};
}

lists! { [const N: usize] [T; N]; [const N: usize] &[T; N]; [] &[T]; [] Vec<T>; [] &Vec<T>; }

macro_rules! tuples {
    () => {
        impl IntoShape for () {
            fn sizes(self) -> Result<Shape> {
                Ok(Shape::new())
            }
        }
    };
    ($first:ident $first_value:ident $($type:ident $value:ident)*) => {
        impl<$first: IntoDim, $($type: IntoDim),*> IntoShape for ($first, $($type),*) {
            fn sizes(self) -> Result<Shape> {
                let ($first_value, $($value),*) = self;
                [$first_value.dim(), $($value.dim()),*].into_iter().collect()
            }
        }
        tuples!($($type $value)*);
    };
}

tuples!(A a B b C c D d E e F f G g H h);
