//! The many things that may be passed as a size, a shape, an axis or an operand.
//!
//! Each public trait is only a name. Its methods are on the sealed trait behind it, which users cannot call:
//!
//! ```compile_fail,E0624
//! fn peek(operand: impl frit::Operand) -> frit::Tensor {
//!     operand.tensor()
//! }
//! ```

mod axes;
mod operand;
mod shape;
pub(crate) mod slice;

pub(crate) use self::axes::resolve as resolve_axis;
pub use self::axes::{Keep, keep};
pub(crate) use self::operand::Argument;
pub use self::slice::Slice;

macro_rules! public_names {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[expect(private_bounds, reason = "that is what hides its methods")]
        pub trait $name: sealed::$name {}
        impl<T: sealed::$name> $name for T {}
    )*};
}

public_names! {
    /// A size or a position: any integer, or a [`Dim`](crate::Dim).
    IntoDim;
    /// A shape: an array, slice, `Vec` or tuple of integers and [`Dim`](crate::Dim)s. `()` is a scalar's.
    IntoShape;
    /// One axis: any integer. A negative one counts from the end.
    Axis;
    /// Some axes: `..` for all, an integer, or an array, slice or `Vec` of them. [`keep`] takes any of these.
    Axes;
    /// What [`s!`](crate::s) takes for one axis: a position, or any range of positions.
    SliceRange;
    /// A tensor or a [`Var`](crate::Var), owned or borrowed, a [`Dim`](crate::Dim), or any number or `bool`.
    ///
    /// A number never widens the dtype of the tensor that it meets, unless it is of a higher kind: a float makes
    /// integers `f32`, and an integer makes booleans `i64`.
    Operand;
}

pub(crate) mod sealed {
    use frit_ir::{Dim, PerAxis, Result, Shape};

    use super::operand::Argument;
    use super::slice::Bounds;
    use crate::Tensor;

    pub(crate) trait IntoDim: Copy {
        fn dim(self) -> Result<Dim>;
    }

    pub(crate) trait IntoShape {
        /// Unchecked, since some operations give -1 a meaning.
        fn sizes(self) -> Result<Shape>;
    }

    pub(crate) trait Axis: Axes + Copy {
        fn number(self) -> i128;

        /// Its position among `count` places, in a tensor of this shape.
        fn among(self, count: usize, shape: &[Dim]) -> Result<usize> {
            super::axes::resolve(self.number(), count, shape)
        }

        fn resolve(self, shape: &[Dim]) -> Result<usize> {
            self.among(shape.len(), shape)
        }
    }

    pub(crate) trait Axes {
        /// In the order given, and each at most once.
        fn list(&self, shape: &[Dim]) -> Result<PerAxis<usize>>;

        fn keeps(&self) -> bool {
            false
        }

        /// As `list`, for an operation to which `keep` means nothing.
        fn plain_list(&self, shape: &[Dim]) -> Result<PerAxis<usize>> {
            crate::record::require!(!self.keeps(), Shape, "`keep` is for reductions");
            self.list(shape)
        }
    }

    pub(crate) trait SliceRange {
        fn bounds(self) -> Bounds;
    }

    pub(crate) trait Operand: Sized {
        fn argument(self) -> Argument;

        /// A number becomes a scalar of `f32`, `i64` or `bool`.
        fn tensor(self) -> Tensor {
            self.argument().into_tensor()
        }
    }
}

/// Calls a macro with every integer type.
macro_rules! for_integers {
    ($callee:ident) => {
        $callee!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);
    };
}
pub(crate) use for_integers;
