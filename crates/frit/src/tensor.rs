//! The tensor type, and the ways to look at one.

use frit_ir::dim::element_count;
use frit_ir::{DType, Error, ErrorKind, Result};

use crate::evaluate::stored;
use crate::node::Value;
use crate::record::{fault, named, require};
use crate::{Axis, Dim, Element};

/// An immutable array of any rank and element type. Cheap to clone, and `Send + Sync`.
///
/// Operations only record. Work happens when a value is read, or at [`eval`](crate::eval). An operation that is given
/// something wrong gives a *failed tensor*, whose error comes back from the first call that returns a `Result`.
///
/// Shapes broadcast as in NumPy, and dtypes are promoted as in PyTorch. A negative axis counts from the end.
///
/// ```
/// use frit::prelude::*;
///
/// let a = tensor![[1.0, 2.0], [3.0, 4.0]];
/// let y = a.matmul(a.t()) * 0.5 + tensor![1, -1];
/// assert_eq!(y.to_vec::<f32>()?, [3.5, 4.5, 6.5, 11.5]);
/// # frit::Result::Ok(())
/// ```
#[derive(Clone)]
#[must_use = "operations make a new tensor, and leave the old one as it was"]
pub struct Tensor(pub(crate) Result<Value>);

/// # Looking
impl Tensor {
    pub(crate) fn value(&self) -> Result<&Value> {
        self.0.as_ref().map_err(Error::clone)
    }

    /// The error of a failed tensor. Computes nothing.
    pub fn check(&self) -> Result<()> {
        self.value().map(drop)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> Result<DType> {
        Ok(self.value()?.dtype())
    }

    /// The number of axes.
    pub fn rank(&self) -> Result<usize> {
        Ok(self.value()?.rank())
    }

    /// The size of each axis.
    pub fn shape(&self) -> Result<Vec<usize>> {
        Ok(self.value()?.shape().iter().map(|size| size.get() as usize).collect())
    }

    /// The number of elements.
    pub fn numel(&self) -> Result<usize> {
        Ok(element_count(self.value()?.shape()).get() as usize)
    }

    /// The size of each axis, or an error if there are not `N` of them.
    #[track_caller]
    pub fn dims<const N: usize>(&self) -> Result<[Dim; N]> {
        named("dims", || {
            let shape = self.value()?.shape();
            require!(shape.len() == N, Shape, "expected {N} axes, but the shape is {shape:?}");
            Ok(std::array::from_fn(|axis| Dim::new(Ok(shape[axis]))))
        })
    }

    /// The size of one axis. If there is no such axis, the operation that is given the result fails.
    #[track_caller]
    pub fn size(&self, axis: impl Axis) -> Dim {
        Dim::new(named("size", || self.length(axis)))
    }

    pub(crate) fn length(&self, axis: impl Axis) -> Result<frit_ir::Dim> {
        let shape = self.value()?.shape();
        Ok(shape[axis.resolve(shape)?])
    }

    /// The elements in row-major order. `T` must be the tensor's own element type.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        named("to_vec", || {
            let dtype = self.dtype()?;
            require!(dtype == T::DTYPE, DType, "cannot read {dtype} elements as {}: use `to_dtype` first", T::DTYPE);
            self.read().map(T::from_raw)
        })
    }

    /// The one element of a tensor that has just one. `T` must be the tensor's own element type.
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        named("item", || {
            let shape = self.value()?.shape();
            require!(element_count(shape) == 1, Shape, "the shape {shape:?} does not hold exactly one element");
            Ok(self.to_vec()?[0])
        })
    }

    /// Evaluates, and copies the elements out as any type of their size.
    pub(crate) fn read<T: bytemuck::Pod>(&self) -> Result<Vec<T>> {
        let value = self.value()?;
        let stored = stored(value)?;
        let count = stored.layout.element_count();
        let mut elements = bytemuck::allocation::try_zeroed_vec(count)
            .map_err(|()| fault(ErrorKind::OutOfMemory, format_args!("out of memory for {count} elements")))?;
        stored.read(value.dtype(), bytemuck::cast_slice_mut(&mut elements))?;
        Ok(elements)
    }
}

/// An `Err` becomes a failed tensor.
impl From<Result<Tensor>> for Tensor {
    fn from(result: Result<Tensor>) -> Self {
        result.unwrap_or_else(|error| Self(Err(error)))
    }
}

/// Lets a function that returns a tensor use `?`. An `Err` becomes a failed tensor.
///
/// ```
/// use frit::prelude::*;
///
/// fn merge_heads(x: &Tensor) -> Tensor {
///     frit::attempt(|| {
///         let [batch, heads, length, size] = x.dims()?;
///         Ok(x.transpose(1, 2).reshape((batch, length, heads * size)))
///     })
/// }
/// assert_eq!(merge_heads(&Tensor::zeros([2, 3, 5, 4])).shape()?, [2, 5, 12]);
/// assert!(merge_heads(&Tensor::zeros([2, 3])).check().is_err());
/// # frit::Result::Ok(())
/// ```
pub fn attempt(body: impl FnOnce() -> Result<Tensor>) -> Tensor {
    body().into()
}
