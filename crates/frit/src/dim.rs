//! Sizes as users hold them.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::{fmt, iter, ops};

use frit_ir::{Error, ErrorKind, Result, error, symbols};

use crate::IntoDim;
use crate::lock::lock;
use crate::record::{fault, named, require};

/// A `Dim` is `Copy`, so a bad one names its error by number, and the latest few errors are kept here.
static RECENT_ERRORS: Mutex<VecDeque<Error>> = Mutex::new(VecDeque::new());
const MOST_RECENT_ERRORS: usize = 256;

/// The size of an axis, with integer arithmetic. It goes wherever a size, a position or a number does, but for a
/// window's [`Sizes`](crate::nn::Sizes).
///
/// Inside [`compile`](crate::compile) it may be symbolic. Each comparison is then answered for the sizes at hand, and
/// a call for which the answer differs traces again.
///
/// Like a tensor, a `Dim` can be failed. The operation that is given it then fails with its error.
///
/// ```
/// use frit::prelude::*;
///
/// let x = Tensor::ones([2, 6]);
/// let [rows, columns] = x.dims()?;
/// assert_eq!(x.reshape((rows * 2, columns / 2)).shape()?, [4, 3]);
/// assert_eq!((x.sum(1) / columns).to_vec::<f32>()?, [1.0, 1.0]);
/// # frit::Result::Ok(())
/// ```
#[derive(Clone, Copy)]
pub struct Dim(std::result::Result<frit_ir::Dim, u64>);

impl Dim {
    pub(crate) fn new(size: Result<frit_ir::Dim>) -> Self {
        // A tensor that has outlived its trace has the sizes that it was traced with.
        let size = size.map(|size| if symbols::varies(size) { size } else { size.hint().into() });
        Self(size.map_err(|error| {
            let (serial, mut recent) = (error::serial(&error), lock(&RECENT_ERRORS));
            recent.truncate(MOST_RECENT_ERRORS - 1);
            recent.push_front(error);
            serial
        }))
    }

    pub(crate) fn inner(self) -> Result<frit_ir::Dim> {
        let size = self.0.map_err(|serial| {
            let recent = lock(&RECENT_ERRORS);
            let known = recent.iter().find(|error| error::serial(error) == serial).cloned();
            known.unwrap_or_else(|| fault(ErrorKind::Shape, "a size comes from an operation that failed"))
        })?;
        let is_current = size.is_number() || symbols::varies(size);
        require!(is_current, Shape, "a symbolic size means nothing outside its trace, or on another thread");
        Ok(size)
    }

    /// The lesser of two sizes. Unlike a comparison, this holds a trace to neither answer.
    #[track_caller]
    #[must_use]
    pub fn min(self, other: impl IntoDim) -> Self {
        Self::new(named("min", || Ok(self.inner()?.lesser(other.dim()?))))
    }

    /// The greater of two sizes, likewise.
    #[track_caller]
    #[must_use]
    pub fn max(self, other: impl IntoDim) -> Self {
        Self::new(named("max", || Ok(self.inner()?.greater(other.dim()?))))
    }

    /// The size as a number. An error if it is failed or negative.
    ///
    /// Inside [`compile`](crate::compile), the trace then holds for this size only.
    #[track_caller]
    pub fn get(self) -> Result<usize> {
        named("Dim::get", || {
            let size = self.inner()?.get();
            usize::try_from(size).map_err(|_| fault(ErrorKind::Shape, format_args!("{size} is not a size")))
        })
    }
}

macro_rules! arithmetic {
    ($($(#[$doc:meta])* $name:ident $method:ident $assign:ident $assign_method:ident $symbol:tt $checked:ident $divides:literal;)*) => {$(
        $(#[$doc])*
        impl<T: IntoDim> ops::$name<T> for Dim {
            type Output = Dim;
            #[track_caller]
            fn $method(self, other: T) -> Dim {
                Dim::new(named(stringify!($method), || {
                    let (left, right) = (self.inner()?, other.dim()?);
                    // The comparisons are guards: a symbolic result that saturates, or a divisor of 0, traces again.
                    let result = left $symbol right;
                    let is_defined = left.hint().$checked(right.hint()).is_some()
                        && (result.is_number() || result > i64::MIN && result < i64::MAX)
                        && (!$divides || right != 0);
                    require!(is_defined, Shape, "the size {left} {} {right} cannot be computed", stringify!($symbol));
                    Ok(result)
                }))
            }
        }

        impl<T: IntoDim> ops::$assign<T> for Dim {
            #[track_caller]
            fn $assign_method(&mut self, other: T) {
                *self = ops::$name::$method(*self, other);
            }
        }

        impl ops::$name<Dim> for i64 {
            type Output = Dim;
            #[track_caller]
            fn $method(self, other: Dim) -> Dim {
                Dim::from(self) $symbol other
            }
        }
    )*};
}

arithmetic! {
    Add add AddAssign add_assign + checked_add false;
    Sub sub SubAssign sub_assign - checked_sub false;
    Mul mul MulAssign mul_assign * checked_mul false;
    /// Rounds so that the remainder is never negative.
    Div div DivAssign div_assign / checked_div true;
    /// Never negative.
    Rem rem RemAssign rem_assign % checked_rem true;
}

impl ops::Neg for Dim {
    type Output = Dim;
    #[track_caller]
    fn neg(self) -> Dim {
        0 - self
    }
}

impl<T: IntoDim> iter::Sum<T> for Dim {
    #[track_caller]
    fn sum<I: Iterator<Item = T>>(terms: I) -> Self {
        terms.fold(0.into(), ops::Add::add)
    }
}

impl<T: IntoDim> iter::Product<T> for Dim {
    #[track_caller]
    fn product<I: Iterator<Item = T>>(factors: I) -> Self {
        factors.fold(1.into(), ops::Mul::mul)
    }
}

macro_rules! from_integers {
    ($($type:ty)*) => {$(
        impl From<$type> for Dim {
            #[track_caller]
            fn from(size: $type) -> Self {
                Self::new(named("Dim::from", || crate::arguments::sealed::IntoDim::dim(size)))
            }
        }
    )*};
}

from_integers!(i32 i64 isize u32 u64 usize);

macro_rules! comparisons {
    ($($method:ident)*) => {$(
        fn $method(&self, other: &T) -> bool {
            matches!((self.0, other.dim()), (Ok(left), Ok(right)) if left.$method(&right))
        }
    )*};
}

/// A failed `Dim` equals nothing.
impl<T: IntoDim> PartialEq<T> for Dim {
    fn eq(&self, other: &T) -> bool {
        matches!((self.0, other.dim()), (Ok(left), Ok(right)) if left == right)
    }
}

/// A failed `Dim` is neither less nor greater than anything.
impl<T: IntoDim> PartialOrd<T> for Dim {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        self.0.ok()?.partial_cmp(&other.dim().ok()?)
    }

    // Each is spelled out, so that a trace is held only to what was asked.
    comparisons!(lt le gt ge);
}

impl fmt::Display for Dim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Ok(size) => size.hint().fmt(formatter),
            Err(_) => formatter.pad("failed"),
        }
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
