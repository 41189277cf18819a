//! Options that have a value for each spatial axis.

use frit_ir::{PerAxis, Result};

use crate::arguments::for_integers;
use crate::arguments::sealed::Axis as Integer;
use crate::record::require;

/// A size along each spatial axis: one integer for them all, or an array, slice or `Vec` with one for each.
#[expect(private_bounds, reason = "that is what hides its methods")]
pub trait Sizes: sealed::Sizes {}
impl<T: sealed::Sizes> Sizes for T {}

pub(crate) mod sealed {
    pub(crate) trait Sizes {
        fn given(self) -> super::GivenSizes;
    }
}

/// [`Sizes`] as the user gave them, kept unchecked until the number of axes is known.
#[derive(Clone, Debug)]
pub struct GivenSizes(PerAxis<i128>);

impl GivenSizes {
    /// One value for each of `axes`, from `least` to `i32::MAX`. Errors call the option `name`.
    ///
    /// As in PyTorch, a list of one serves every axis.
    pub(crate) fn resolve(&self, name: &str, axes: usize, least: i64) -> Result<PerAxis<i64>> {
        let (given, most) = (&self.0, i32::MAX);
        let fits = given.len() == 1 || given.len() == axes;
        require!(fits, Shape, "the {name} {given:?} needs one value, or one for each of {axes} spatial axes");
        for &size in given {
            require!(size >= least.into(), Shape, "the {name} must be at least {least}, not {size}");
            require!(size <= most.into(), Shape, "the {name} must be at most {most}, not {size}");
        }
        Ok(given.iter().cycle().take(axes).map(|&size| size as i64).collect())
    }
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl sealed::Sizes for $type {
            fn given(self) -> GivenSizes {
                [self].given()
            }
        }
    )*};
}

for_integers!(integers);

macro_rules! lists {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<T: Integer, $($generics)*> sealed::Sizes for $type {
            fn given(self) -> GivenSizes {
                GivenSizes(self.iter().map(|size| size.number()).collect())
            }
        }
    )*};
}

lists! { [const N: usize] [T; N]; [const N: usize] &[T; N]; [] &[T]; [] Vec<T>; [] &Vec<T>; }
