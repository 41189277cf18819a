//! Pooling: a reduction over sliding windows.

use frit_ir::{Dim, Number, ReduceOp, Result, Shape};

use super::Sizes;
use super::sizes::GivenSizes;
use super::sizes::sealed::Sizes as _;
use crate::arguments::Argument;
use crate::record::{check_float, named, record, require};
use crate::{Axis, IntoShape, Operand, Tensor, keep};

/// The greatest or the mean of each window over the last axes, of which there are as many as the window has.
///
/// The defaults are PyTorch's: windows that do not overlap, and no padding.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let images = Tensor::ones([8, 64, 112, 112]);
/// assert_eq!(nn::Pooling::new([3, 3]).stride(2).padding(1).max(&images).shape()?, [8, 64, 56, 56]);
/// assert_eq!(images.avg_pool2d(2).shape()?, [8, 64, 56, 56]);
/// # frit::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Pooling {
    window: Result<Shape>,
    stride: Option<GivenSizes>,
    padding: GivenSizes,
    dilation: GivenSizes,
    ceil_mode: bool,
    count_include_pad: bool,
}

/// The windows along one axis.
struct Windows {
    count: Dim,
    taps: i64,
    stride: i64,
    dilation: i64,
    padding: i64,
    /// How far the last window reaches past the input. If negative, it stops short.
    overhang: Dim,
}

impl Pooling {
    /// Windows of this shape.
    #[track_caller]
    pub fn new(window: impl IntoShape) -> Self {
        let (window, padding, dilation) = (named("pooling", || window.sizes()), 0.given(), 1.given());
        Self { window, stride: None, padding, dilation, ceil_mode: false, count_include_pad: true }
    }

    /// The distance between windows.
    pub fn stride(self, stride: impl Sizes) -> Self {
        Self { stride: Some(stride.given()), ..self }
    }

    /// How far windows may reach past each end: at most half of one.
    pub fn padding(self, padding: impl Sizes) -> Self {
        Self { padding: padding.given(), ..self }
    }

    /// The distance between the elements of a window.
    pub fn dilation(self, dilation: impl Sizes) -> Self {
        Self { dilation: dilation.given(), ..self }
    }

    /// Keeps a last window that overhangs the end, and its padding.
    pub fn ceil_mode(self) -> Self {
        Self { ceil_mode: true, ..self }
    }

    /// Whether a mean counts the padding as zeros, as it does unless this says otherwise.
    pub fn count_include_pad(self, count_include_pad: bool) -> Self {
        Self { count_include_pad, ..self }
    }

    /// The greatest element of each window, or NaN if there is one.
    #[track_caller]
    pub fn max(&self, input: impl Operand) -> Tensor {
        record("max_pool", || {
            let input = input.tensor();
            let (windows, least) = (self.windows(&input)?, ReduceOp::Max.identity(input.dtype()?));
            pooled(&input, &windows, least, |taps| taps.first_max(-1))
        })
    }

    /// The mean of each window of floats.
    #[track_caller]
    pub fn average(&self, input: impl Operand) -> Tensor {
        record("avg_pool", || {
            let input = input.tensor();
            let (windows, dtype) = (self.windows(&input)?, input.dtype()?);
            check_float(dtype)?;
            let sums = |x: &Tensor, windows| Tensor::from(pooled(x, windows, Number::Integer(0), |taps| taps.sum(-1)));
            // The taps that count are those that fall on a plane of ones, which covers the padding if that counts.
            let margin = |axis: &Windows| if self.count_include_pad { axis.padding } else { 0 };
            let inner = |axis: &Windows| Windows {
                padding: axis.padding - margin(axis),
                overhang: axis.overhang - margin(axis),
                ..*axis
            };
            let counted: Vec<Windows> = windows.iter().map(inner).collect();
            let sizes = &input.value()?.shape()[input.rank()? - windows.len()..];
            let plane: Vec<Dim> = sizes.iter().zip(&windows).map(|(&size, axis)| size + 2 * margin(axis)).collect();
            let counts = if counted.iter().all(|axis| axis.padding == 0 && axis.overhang <= 0) {
                Tensor::full((), windows.iter().map(|axis| axis.taps as f64).product::<f64>())
            } else {
                sums(&Tensor::ones(plane), &counted)
            };
            input.in_float(|x| sums(x, &windows) / counts)
        })
    }

    fn over(axes: usize, window: impl Sizes) -> Result<Self> {
        Ok(Self::new(&window.given().resolve("window", axes, 1)?[..]))
    }

    fn windows(&self, input: &Tensor) -> Result<Vec<Windows>> {
        let (shape, window) = (input.value()?.shape(), self.window.clone()?);
        let axes = window.len();
        require!(axes <= shape.len(), Shape, "the window {window:?} has more axes than the input {shape:?}");
        let window = window.iter().map(|size| size.get()).collect::<Vec<_>>().given();
        let taps = window.resolve("window", axes, 1)?;
        let stride = self.stride.as_ref().unwrap_or(&window).resolve("stride", axes, 1)?;
        let (padding, dilation) =
            (self.padding.resolve("padding", axes, 0)?, self.dilation.resolve("dilation", axes, 1)?);
        let along = |(axis, &size): (usize, &Dim)| {
            let [taps, stride, padding, dilation] = [taps[axis], stride[axis], padding[axis], dilation[axis]];
            require!(padding <= taps / 2, Shape, "a padding of {padding} is more than half of a window of {taps}");
            let span = (taps - 1) * dilation + 1;
            let room = size + (2 * padding - span + if self.ceil_mode { stride - 1 } else { 0 });
            require!(size > 0 && room >= 0, Shape, "a window that spans {span} does not fit {size} in {shape:?}");
            // No window starts in the padding after the input.
            let count = room / stride + i64::from(room / stride * stride < size + padding);
            let overhang = (count - 1) * stride + (span - padding) - size;
            Ok(Windows { count, taps, stride, dilation, padding, overhang })
        };
        shape[shape.len() - axes..].iter().enumerate().map(along).collect()
    }
}

/// Reduces one axis at a time. With the last one last, the other passes read whole rows. With it first, a tie goes to
/// the element that PyTorch's gradient does.
fn pooled(input: &Tensor, windows: &[Windows], outside: Number, reduce: fn(Tensor) -> Tensor) -> Result<Tensor> {
    let (first, mut result) = (input.rank()? - windows.len(), input.clone());
    let mut order: Vec<_> = windows.iter().enumerate().collect();
    if input.requires_grad() {
        order.reverse();
    }
    for (number, along) in order {
        let mut amounts = vec![Dim::ZERO; 2 * (windows.len() - 1 - number)];
        amounts.extend([along.padding.into(), along.overhang.greater(Dim::ZERO)]);
        let padded = result.pad_value(amounts, Argument::Number(outside, input.dtype()?));
        let steps = [along.stride, along.dilation].map(Dim::new);
        result = reduce(padded.windows(first + number, [along.count, along.taps.into()], steps)?);
    }
    Ok(result)
}

impl Tensor {
    /// As `max`, but all the gradient goes to the first of several ties.
    pub(super) fn first_max(&self, axis: impl Axis) -> Self {
        crate::attempt(|| {
            let axis = axis.resolve(self.value()?.shape())?;
            self.max(axis).with_gradient([self], move |[x], _, gradient| {
                let is_first = x.argmax(keep(axis)).eq(Self::positions_along(axis, x.value()?.shape())?);
                Ok([is_first.select(gradient.unsqueeze(axis), 0)])
            })
        })
    }
}

macro_rules! plain {
    ($($axes:literal $max:ident $average:ident;)*) => {$(
        #[doc = concat!("The greatest of each window over the last ", $axes, " of the axes.")]
        #[track_caller]
        pub fn $max(&self, window: impl Sizes) -> Self {
            record(stringify!($max), || Ok(Pooling::over($axes, window)?.max(self)))
        }

        #[doc = concat!("The mean of each window over the last ", $axes, " of the axes.")]
        #[track_caller]
        pub fn $average(&self, window: impl Sizes) -> Self {
            record(stringify!($average), || Ok(Pooling::over($axes, window)?.average(self)))
        }
    )*};
}

/// # Pooling
///
/// The windows do not overlap. [`nn::Pooling`](Pooling) has the options.
impl Tensor {
    plain! { 1 max_pool1d avg_pool1d; 2 max_pool2d avg_pool2d; 3 max_pool3d avg_pool3d; }
}
