//! Shapes that the compiler checks, for the code that wants them.
//!
//! A [`Typed`] is a [`Tensor`] with its shape in its type: a tuple of [`Const`] and [`Dyn`] axes. It records the same
//! graph, so it runs as fast.
//!
//! ```
//! use frit::prelude::*;
//! use frit::typed::{Const, Dyn, Typed};
//!
//! struct Batch;
//! type Rows<const N: usize> = Typed<(Dyn<Batch>, Const<N>)>;
//!
//! let weight = Typed::<(Const<10>, Const<784>)>::randn();
//! let bias = Typed::<(Const<10>,)>::zeros();
//! let images = Rows::<784>::try_from(Tensor::rand([32, 784]))?;
//! let scores: Rows<10> = (images.matmul(weight.t()) + &bias).map(Tensor::relu);
//! assert_eq!(scores.shape()?, [32, 10]);
//! # frit::Result::Ok(())
//! ```
//!
//! # What does not compile
//!
//! An operator takes two equal shapes, and not two that differ:
//!
//! ```
//! # use frit::typed::{Const, Dyn, Typed};
//! let x = Typed::<(Const<2>, Const<3>)>::ones();
//! let _ = &x * &x;
//! ```
//!
//! ```compile_fail,E0277
//! # use frit::typed::{Const, Dyn, Typed};
//! # let x = Typed::<(Const<2>, Const<3>)>::ones();
//! let _ = &x * x.t();
//! ```
//!
//! One shape may be the end of the other, as a bias is, but not its start:
//!
//! ```
//! # use frit::typed::{Const, Dyn, Typed};
//! let x = Typed::<(Const<2>, Const<3>)>::ones();
//! let _ = x + Typed::<(Const<3>,)>::ones();
//! ```
//!
//! ```compile_fail,E0277
//! # use frit::typed::{Const, Dyn, Typed};
//! # let x = Typed::<(Const<2>, Const<3>)>::ones();
//! let _ = x + Typed::<(Const<2>,)>::ones();
//! ```
//!
//! A dynamic axis matches its own name, and no other:
//!
//! ```
//! # use frit::typed::{Const, Dyn, Typed};
//! struct Batch;
//! struct Time;
//! let x = Typed::<(Dyn<Batch>,)>::from_vec(vec![1, 2]);
//! let _ = x + Typed::<(Dyn<Batch>,)>::from_vec(vec![3, 4]);
//! ```
//!
//! ```compile_fail,E0277
//! # use frit::typed::{Const, Dyn, Typed};
//! # struct Batch;
//! # struct Time;
//! # let x = Typed::<(Dyn<Batch>,)>::from_vec(vec![1, 2]);
//! let _ = x + Typed::<(Dyn<Time>,)>::from_vec(vec![3, 4]);
//! ```

mod check;
mod operators;
mod shape;

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::{fmt, ops};

use self::check::Names;
use self::shape::element_count;
pub use self::shape::{Broadcast, Const, Dyn, Fixed, Matmul, Shape, Size, Transpose};
use crate::arguments::{Argument, sealed};
use crate::record::{named, record};
use crate::{Element, Error, Operand, Result, Tensor};

/// A [`Tensor`] whose shape is `S`, unless it is failed.
///
/// It dereferences to the tensor and goes wherever an [`Operand`] does, so every untyped operation takes it.
#[must_use = "operations make a new tensor, and leave the old one as it was"]
pub struct Typed<S> {
    tensor: Tensor,
    shape: PhantomData<fn() -> S>,
}

impl<S: Shape> Typed<S> {
    /// Gives a tensor its type, or is failed if the shape is another. `try_from` gives that error at once.
    #[track_caller]
    pub fn new(tensor: impl Operand) -> Self {
        Self::trusted(record("Typed::new", || {
            let tensor = tensor.tensor();
            Names::bind([(&tensor, S::AXES)]).map(|_| tensor)
        }))
    }

    /// A tensor of `elements` in row-major order. One axis may be dynamic, and takes its size from their number.
    #[track_caller]
    pub fn from_vec<T: Element>(elements: Vec<T>) -> Self {
        let (count, sizes) = (elements.len(), Names::default().sizes(S::AXES));
        named("from_vec", || match element_count(S::AXES) {
            Some(_) => Self::trusted(Tensor::from_vec(elements, sizes)),
            None => Self::trusted(Tensor::from_vec(elements, [count]).reshape(sizes)),
        })
    }

    /// Applies any operation that keeps the shape. The result is failed if it does not.
    ///
    /// ```
    /// use frit::typed::{Const, Typed};
    ///
    /// let x = Typed::<(Const<2>, Const<4>)>::zeros();
    /// assert_eq!(x.map(|x| x.softmax(-1)).to_vec::<f32>()?, [0.25; 8]);
    /// assert!(x.map(|x| x.sum(0)).check().is_err());
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn map(&self, operation: impl FnOnce(&Tensor) -> Tensor) -> Self {
        // The user's own operations must not speak in this one's name.
        let result = operation(&self.tensor);
        Self::trusted(record("map", || Names::bind([(&self.tensor, S::AXES), (&result, S::AXES)]).map(|_| result)))
    }

    /// The matrix product with a vector, a matrix, or matrices that have the same batch axes.
    ///
    /// The inner sizes must agree:
    ///
    /// ```
    /// # use frit::typed::{Const, Dyn, Typed};
    /// let x = Typed::<(Const<2>, Const<3>)>::ones();
    /// let _ = x.matmul(x.t());
    /// ```
    ///
    /// ```compile_fail,E0277
    /// # use frit::typed::{Const, Dyn, Typed};
    /// # let x = Typed::<(Const<2>, Const<3>)>::ones();
    /// let _ = x.matmul(&x);
    /// ```
    ///
    /// So must the batches:
    ///
    /// ```
    /// # use frit::typed::{Const, Dyn, Typed};
    /// let x = Typed::<(Const<5>, Const<2>, Const<3>)>::ones();
    /// let _ = x.matmul(Typed::<(Const<5>, Const<3>, Const<4>)>::ones());
    /// ```
    ///
    /// ```compile_fail,E0277
    /// # use frit::typed::{Const, Dyn, Typed};
    /// # let x = Typed::<(Const<5>, Const<2>, Const<3>)>::ones();
    /// let _ = x.matmul(Typed::<(Const<6>, Const<3>, Const<4>)>::ones());
    /// ```
    #[track_caller]
    pub fn matmul<R: Shape>(&self, other: impl Borrow<Typed<R>>) -> Typed<<S as Matmul<R>>::Output>
    where
        S: Matmul<R>,
    {
        named("matmul", || self.combine(other.borrow(), |left, right| left.matmul(right)))
    }

    /// Swaps the last two axes.
    #[track_caller]
    pub fn t(&self) -> Typed<<S as Transpose>::Output>
    where
        S: Transpose,
    {
        Typed::trusted(self.tensor.transpose(-2, -1))
    }

    /// The same elements in the shape `R`. Its dynamic axes keep their sizes, and one new name takes what is left.
    ///
    /// If both shapes are [`Fixed`], the counts are compared by `cargo build`, though not by `cargo check`:
    ///
    /// ```
    /// # use frit::typed::{Const, Dyn, Typed};
    /// let x = Typed::<(Const<2>, Const<3>)>::ones();
    /// let _ = x.reshape::<(Const<6>,)>();
    /// ```
    ///
    /// ```compile_fail,E0080
    /// # use frit::typed::{Const, Dyn, Typed};
    /// # let x = Typed::<(Const<2>, Const<3>)>::ones();
    /// let _ = x.reshape::<(Const<7>,)>();
    /// ```
    #[track_caller]
    pub fn reshape<R: Shape>(&self) -> Typed<R> {
        const {
            if let (Some(own), Some(wanted)) = (element_count(S::AXES), element_count(R::AXES)) {
                assert!(own == wanted, "cannot reshape: the shapes hold different numbers of elements");
            }
        }
        Typed::trusted(record("reshape", || {
            Ok(self.tensor.reshape(Names::bind([(&self.tensor, S::AXES)])?.sizes(R::AXES)))
        }))
    }

    fn trusted(tensor: Tensor) -> Self {
        Self { tensor, shape: PhantomData }
    }

    /// Checks the names first, since `operation` would broadcast an axis that happens to have size 1.
    fn combine<R: Shape, O: Shape>(&self, other: &Typed<R>, operation: fn(&Tensor, &Tensor) -> Tensor) -> Typed<O> {
        let names = Names::bind([(&self.tensor, S::AXES), (&other.tensor, R::AXES)]);
        Typed::trusted(names.map(|_| operation(&self.tensor, &other.tensor)).into())
    }
}

macro_rules! constructors {
    ($($(#[$doc:meta])* $name:ident($($argument:ident)?);)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name($($argument: impl Operand)?) -> Self {
            Self::trusted(Tensor::$name(Names::default().sizes(S::AXES), $($argument)?))
        }
    )*};
}

impl<S: Fixed> Typed<S> {
    constructors! {
        /// `f32` zeros.
        zeros();
        /// `f32` ones.
        ones();
        /// `value` everywhere. A number becomes `f32`, `i64` or `bool`.
        full(value);
        /// `f32` values drawn evenly from 0 up to 1.
        rand();
        /// `f32` values drawn from the standard normal distribution.
        randn();
    }
}

impl<S: Shape> TryFrom<Tensor> for Typed<S> {
    type Error = Error;

    #[track_caller]
    fn try_from(tensor: Tensor) -> Result<Self> {
        named("try_from", || Names::bind([(&tensor, S::AXES)]).map(|_| Self::trusted(tensor)))
    }
}

impl<S> From<Typed<S>> for Tensor {
    fn from(typed: Typed<S>) -> Self {
        typed.tensor
    }
}

impl<S> ops::Deref for Typed<S> {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}

impl<S> sealed::Operand for Typed<S> {
    fn argument(self) -> Argument {
        Argument::Tensor(self.tensor)
    }
}

impl<S> Clone for Typed<S> {
    fn clone(&self) -> Self {
        Self { tensor: self.tensor.clone(), shape: PhantomData }
    }
}

impl<S> fmt::Debug for Typed<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.tensor, formatter)
    }
}

impl<S> fmt::Display for Typed<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.tensor, formatter)
    }
}
