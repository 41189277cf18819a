//! Convolutions with the default options, as methods of a tensor.

use super::Convolution;
use crate::record::{record, require, values};
use crate::{Operand, Tensor};

impl Tensor {
    /// Convolves `[batch, channels, length]` with a weight `[filters, channels, taps]`. The batch axis is optional.
    /// [`nn::Convolution`](Convolution) has the options.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let differences = tensor![[1.0, 4.0, 9.0, 16.0]].conv1d(tensor![[[-1.0, 1.0]]]);
    /// assert_eq!(differences.to_vec::<f32>()?, [3.0, 5.0, 7.0]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn conv1d(&self, weight: impl Operand) -> Self {
        self.convolve("conv1d", 1, Convolution::new(), weight)
    }

    /// Convolves `[batch, channels, height, width]` with a weight `[filters, channels, height, width]`. The batch axis
    /// is optional. [`nn::Convolution`](Convolution) has the options.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let features = Tensor::randn([8, 3, 28, 28]).conv2d(Tensor::randn([16, 3, 5, 5]));
    /// assert_eq!(features.shape()?, [8, 16, 24, 24]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn conv2d(&self, weight: impl Operand) -> Self {
        self.convolve("conv2d", 2, Convolution::new(), weight)
    }

    /// As [`conv2d`](Self::conv2d), over three spatial axes.
    #[track_caller]
    pub fn conv3d(&self, weight: impl Operand) -> Self {
        self.convolve("conv3d", 3, Convolution::new(), weight)
    }

    /// The transpose of [`conv1d`](Self::conv1d), with a weight `[channels, filters, taps]`: each element adds a
    /// multiple of the kernel to the output.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let sums = tensor![[1.0, 10.0]].conv_transpose1d(tensor![[[1.0, 2.0, 3.0]]]);
    /// assert_eq!(sums.to_vec::<f32>()?, [1.0, 12.0, 23.0, 30.0]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn conv_transpose1d(&self, weight: impl Operand) -> Self {
        self.convolve("conv_transpose1d", 1, Convolution::new().transposed(), weight)
    }

    /// The transpose of [`conv2d`](Self::conv2d), with a weight `[channels, filters, height, width]`.
    #[track_caller]
    pub fn conv_transpose2d(&self, weight: impl Operand) -> Self {
        self.convolve("conv_transpose2d", 2, Convolution::new().transposed(), weight)
    }

    /// The transpose of [`conv3d`](Self::conv3d), with a weight `[channels, filters, depth, height, width]`.
    #[track_caller]
    pub fn conv_transpose3d(&self, weight: impl Operand) -> Self {
        self.convolve("conv_transpose3d", 3, Convolution::new().transposed(), weight)
    }

    #[track_caller]
    fn convolve(&self, name: &'static str, axes: usize, options: Convolution, weight: impl Operand) -> Self {
        record(name, || {
            let weight = weight.tensor();
            let shape = values([self, &weight])?[1].shape();
            require!(shape.len() == axes + 2, Shape, "the weight {shape:?} needs {} axes", axes + 2);
            options.record(self, &weight)
        })
    }
}
