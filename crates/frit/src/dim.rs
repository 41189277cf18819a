//! Sizes as users hold them.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::{fmt, ops};

use frit_ir::{Error, ErrorKind, Result, error};

use crate::IntoDim;
use crate::record::{fault, named, require};

/// A `Dim` is `Copy`, so a bad one names its error by number, and the latest few errors are kept here.
static RECENT_ERRORS: Mutex<VecDeque<Error>> = Mutex::new(VecDeque::new());
const MOST_RECENT_ERRORS: usize = 256;

/// The size of an axis, with integer arithmetic. It goes wherever a size, a position or a number does.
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
        Self(size.map_err(|error| {
            let (serial, mut recent) =
                (error::serial(&error), RECENT_ERRORS.lock().unwrap_or_else(PoisonError::into_inner));
            recent.truncate(MOST_RECENT_ERRORS - 1);
            recent.push_front(error);
            serial
        }))
    }

    pub(crate) fn inner(self) -> Result<frit_ir::Dim> {
        self.0.map_err(|serial| {
            let recent = RECENT_ERRORS.lock().unwrap_or_else(PoisonError::into_inner);
            let known = recent.iter().find(|error| error::serial(error) == serial).cloned();
            known.unwrap_or_else(|| fault(ErrorKind::Shape, "a size comes from an operation that failed"))
        })
    }

    /// The size as a number. An error if it is failed or negative.
    #[track_caller]
    pub fn get(self) -> Result<usize> {
        named("Dim::get", || {
            let size = self.inner()?.get();
            usize::try_from(size).map_err(|_| fault(ErrorKind::Shape, format_args!("{size} is not a size")))
        })
    }
}

macro_rules! arithmetic {
    ($($(#[$doc:meta])* $name:ident $method:ident $symbol:tt $checked:ident;)*) => {$(
        $(#[$doc])*
        impl<T: IntoDim> ops::$name<T> for Dim {
            type Output = Dim;
            #[track_caller]
            fn $method(self, other: T) -> Dim {
                Dim::new(named(stringify!($method), || {
                    let (left, right) = (self.inner()?, other.dim()?);
                    let is_defined = left.hint().$checked(right.hint()).is_some();
                    require!(is_defined, Shape, "the size {left} {} {right} cannot be computed", stringify!($symbol));
                    Ok(left $symbol right)
                }))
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
    Add add + checked_add;
    Sub sub - checked_sub;
    Mul mul * checked_mul;
    /// Rounds so that the remainder is never negative.
    Div div / checked_div;
    /// Never negative.
    Rem rem % checked_rem;
}

impl ops::Neg for Dim {
    type Output = Dim;
    #[track_caller]
    fn neg(self) -> Dim {
        0 - self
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

/// A failed `Dim` equals nothing.
impl<T: IntoDim> PartialEq<T> for Dim {
    fn eq(&self, other: &T) -> bool {
        matches!((self.0, other.dim()), (Ok(left), Ok(right)) if left == right)
    }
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
