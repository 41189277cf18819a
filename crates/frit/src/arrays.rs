//! Conversions to and from the arrays of `ndarray`.

use ndarray::{Array, ArrayBase, ArrayD, ArrayRef, Data, Dimension, Slice};

use crate::record::{fault, named, record, require};
use crate::{Element, Error, ErrorKind, Result, Tensor};

/// Takes the elements of an owned array in standard layout without a copy. Any other array is copied.
impl<S: Data<Elem: Element>, D: Dimension> From<ArrayBase<S, D>> for Tensor {
    #[track_caller]
    fn from(array: ArrayBase<S, D>) -> Self {
        match array.try_into_owned_nocopy() {
            Ok(owned) if owned.is_standard_layout() => named("from", || adopt(owned)),
            Ok(owned) => Self::from(&owned),
            Err(borrowed) => Self::from(&borrowed),
        }
    }
}

/// Copies the elements, whatever their strides.
impl<S: Data<Elem: Element>, D: Dimension> From<&ArrayBase<S, D>> for Tensor {
    #[track_caller]
    fn from(array: &ArrayBase<S, D>) -> Self {
        Self::from(&**array)
    }
}

/// Copies the elements, whatever their strides. Those that a broadcast repeats are copied once.
impl<T: Element, D: Dimension> From<&ArrayRef<T, D>> for Tensor {
    #[track_caller]
    fn from(array: &ArrayRef<T, D>) -> Self {
        record("from", || {
            let distinct =
                array.slice_each_axis(|axis| Slice::from(..if axis.stride == 0 { axis.len.min(1) } else { axis.len }));
            let (mut elements, count) = (Vec::new(), distinct.len());
            let refusal = |_| fault(ErrorKind::OutOfMemory, format_args!("out of memory for {count} elements"));
            elements.try_reserve_exact(count).map_err(refusal)?;
            match distinct.as_slice() {
                Some(slice) => elements.extend_from_slice(slice),
                None => distinct.iter().for_each(|&element| elements.push(element)),
            }
            Ok(Self::from_vec(elements, distinct.shape()).expand(array.shape()))
        })
    }
}

/// An array that was sliced in place uses only a part of its `Vec`.
fn adopt<T: Element, D: Dimension>(array: Array<T, D>) -> Tensor {
    let (shape, used) = (array.shape().to_vec(), array.len());
    let (elements, start) = array.into_raw_vec_and_offset();
    match elements.len() {
        held if held == used => Tensor::from_vec(elements, shape),
        held => Tensor::from_vec(elements, [held]).narrow(0, start.unwrap_or(0), used).reshape(shape),
    }
}

/// Evaluates, and copies the elements. An error unless the array's element type and rank are the tensor's own.
impl<T: Element, D: Dimension> TryFrom<&Tensor> for Array<T, D> {
    type Error = Error;

    #[track_caller]
    fn try_from(tensor: &Tensor) -> Result<Self> {
        named("try_from", || {
            let shape = tensor.shape()?;
            let rank = D::NDIM.unwrap_or(shape.len());
            require!(rank == shape.len(), Shape, "expected {rank} axes, but the shape is {shape:?}");
            let mut sizes = D::zeros(rank);
            shape.into_iter().enumerate().for_each(|(axis, size)| sizes[axis] = size);
            Self::from_shape_vec(sizes, tensor.to_vec()?).map_err(|cause| fault(ErrorKind::Shape, cause))
        })
    }
}

/// As for `&Tensor`.
impl<T: Element, D: Dimension> TryFrom<Tensor> for Array<T, D> {
    type Error = Error;

    #[track_caller]
    fn try_from(tensor: Tensor) -> Result<Self> {
        Self::try_from(&tensor)
    }
}

impl Tensor {
    /// The elements as an array of `ndarray`, with the `ndarray` feature. `T` must be the tensor's own element type.
    ///
    /// For an array of a fixed rank, use `try_from`.
    ///
    /// ```
    /// use frit::prelude::*;
    /// use ndarray::{Array1, array};
    ///
    /// let x = Tensor::from(array![[1.0f32, 2.0], [3.0, 4.0]]);
    /// assert_eq!(x.t().to_ndarray::<f32>()?, array![[1.0, 3.0], [2.0, 4.0]].into_dyn());
    /// assert_eq!(Array1::<f32>::try_from(x.sum(0))?, array![4.0, 6.0]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        named("to_ndarray", || self.try_into())
    }
}
