//! Resizing: each output is a weighted sum of a few inputs, one axis after another.

use frit_ir::{DType, ErrorKind, Result};

use super::Sizes;
use crate::record::{check_shape, fault, record, require};
use crate::{IntoShape, Operand, Tensor, keep};

/// The positions and weights along an axis are listed in memory, which for one this long takes about a gigabyte.
const LONGEST_AXIS: usize = 1 << 24;

/// Resizes the last axes of a tensor, as PyTorch's `interpolate` does.
///
/// It takes floats. Linear and cubic also take `u8` images, which they round once, at the end.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let x = tensor![0.0, 4.0];
/// assert_eq!(x.interpolate([4]).to_vec::<f32>()?, [0.0, 0.0, 4.0, 4.0]);
/// assert_eq!(nn::Interpolation::linear().resize(&x, [4]).to_vec::<f32>()?, [0.0, 1.0, 3.0, 4.0]);
/// # frit::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Interpolation {
    mode: Mode,
    align_corners: bool,
    antialias: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Nearest,
    NearestExact,
    Linear,
    Cubic,
    Area,
    Greatest,
}

macro_rules! modes {
    ($($(#[$doc:meta])* $name:ident $mode:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name() -> Self {
            Self::new(Mode::$mode)
        }
    )*};
}

impl Interpolation {
    modes! {
        /// Takes the element in which each output's near edge falls. It works on every dtype.
        nearest Nearest;
        /// Takes the element in which each output's centre falls. It works on every dtype.
        nearest_exact NearestExact;
        /// Linear, bilinear or trilinear, by the number of axes.
        linear Linear;
        /// Cubic along each axis, which for two is bicubic.
        cubic Cubic;
        /// The mean of the elements that each output touches.
        area Area;
    }

    fn new(mode: Mode) -> Self {
        Self { mode, align_corners: false, antialias: false }
    }

    /// Aligns the centres of the first and last elements, and not their outer edges. For linear and cubic.
    pub fn align_corners(self) -> Self {
        Self { align_corners: true, ..self }
    }

    /// Widens the filter when shrinking, as image libraries do. For linear and cubic.
    pub fn antialias(self) -> Self {
        Self { antialias: true, ..self }
    }

    /// Gives the last axes these sizes.
    #[track_caller]
    pub fn resize(&self, input: impl Operand, sizes: impl IntoShape) -> Tensor {
        record("interpolate", || {
            let (input, sizes) = (input.tensor(), sizes.sizes());
            self.apply(&input, &input.check().and(sizes)?.iter().map(|size| (size.get(), None)).collect::<Vec<_>>())
        })
    }

    /// Multiplies the sizes of the last axes by these factors, and rounds down.
    #[track_caller]
    pub fn scale(&self, input: impl Operand, factors: impl AsRef<[f64]>) -> Tensor {
        record("interpolate", || {
            let (input, factors) = (input.tensor(), factors.as_ref());
            let sizes = input.value()?.shape().iter().rev().map(|size| size.get() as usize).chain(std::iter::repeat(1));
            let target = |(&factor, size): (&f64, usize)| ((size as f64 * factor) as i64, Some(factor));
            let mut targets: Vec<_> = factors.iter().rev().zip(sizes).map(target).collect();
            targets.reverse();
            self.apply(&input, &targets)
        })
    }

    /// Each target is a size, and perhaps the factor that it was rounded from.
    fn apply(&self, input: &Tensor, targets: &[(i64, Option<f64>)]) -> Result<Tensor> {
        let (shape, dtype) = (input.value()?.shape(), input.dtype()?);
        let sizes: Vec<i64> = targets.iter().map(|target| target.0).collect();
        let first = shape.len().checked_sub(targets.len()).filter(|&first| !shape[first..].contains(&0.into()));
        let Some(first) = first.filter(|_| sizes.iter().all(|&size| size > 0)) else {
            return Err(fault(ErrorKind::Shape, format_args!("cannot resize the last axes of {shape:?} to {sizes:?}")));
        };
        check_shape(&sizes.iter().map(|&size| size.into()).collect::<Vec<_>>())?;
        let has_options = self.align_corners || self.antialias;
        let (is_smooth, is_exact) = (matches!(self.mode, Mode::Linear | Mode::Cubic), self.only_selects());
        require!(is_smooth || !has_options, Other, "`align_corners` and `antialias` are for linear and cubic");
        let is_allowed = is_exact || dtype.is_float() || (is_smooth && dtype == DType::U8);
        require!(is_allowed, DType, "takes floats, not {dtype}: use `to_dtype` first");

        // Before any length is read, so that global pooling is one trace for every size of image.
        if self.mode == Mode::Area && sizes.iter().all(|&size| size == 1) {
            return Ok(input.mean(keep((first..shape.len()).collect::<Vec<_>>())));
        }

        // The last axis is gathered an element at a time, so it goes where the tensor is smallest, or first if it
        // settles ties.
        let mut order: Vec<usize> = (0..targets.len()).collect();
        let is_last_first = |at: usize| shape[first + at] < sizes[at] || self.mode == Mode::Greatest;
        order.sort_by_key(|&at| if is_last_first(at) { (1, !at) } else { (0, at) });
        let along = |x: Tensor, &at: &usize| self.along(&x, first + at, targets[at].0 as usize, targets[at].1);
        let resized = order.iter().try_fold(input.clone(), along)?;
        Ok(if dtype == DType::U8 { resized.round() } else { resized }.to_dtype(dtype))
    }

    fn only_selects(&self) -> bool {
        matches!(self.mode, Mode::Nearest | Mode::NearestExact | Mode::Greatest)
    }

    /// A weighted sum is `f32` or `f64`. The input is widened only as it is read, since it may be far larger.
    fn along(&self, x: &Tensor, axis: usize, to: usize, factor: Option<f64>) -> Result<Tensor> {
        let wide = if x.dtype()? == DType::F64 { DType::F64 } else { DType::F32 };
        if to == 1 && self.mode == Mode::Area {
            return Ok(x.to_dtype(wide).mean(keep(axis)));
        }
        let from = x.size(axis).get()?;
        let is_whole = factor.is_none_or(|factor| factor * from as f64 == to as f64);
        match self.mode {
            _ if from == to && is_whole => return Ok(x.clone()),
            // As in PyTorch, these ignore a factor that rounds to no change.
            Mode::Nearest | Mode::Linear if from == to && !self.antialias => return Ok(x.clone()),
            Mode::Nearest | Mode::NearestExact if to.is_multiple_of(from) && is_whole => {
                return Ok(x.repeat_interleave(to / from, axis));
            }
            Mode::Area if from.is_multiple_of(to) => {
                return Ok(x.to_dtype(wide).unflatten(axis, [to, from / to]).mean(axis + 1));
            }
            Mode::Greatest if from.is_multiple_of(to) => {
                return Ok(x.unflatten(axis, [to, from / to]).first_max(axis + 1));
            }
            _ => {}
        }
        require!(from.max(to) <= LONGEST_AXIS, Shape, "cannot resize {from} to {to}: the limit is {LONGEST_AXIS}");
        let step = match self.align_corners {
            true => (from - 1) as f64 / (to - 1).max(1) as f64 * f64::from(to > 1),
            false => factor.map_or(from as f64 / to as f64, f64::recip),
        };
        let outputs: Vec<Vec<(i64, f64)>> = (0..to).map(|at| self.taps(at, step, [from, to])).collect();
        // The gradient of a gather adds up in the dtype that was gathered.
        let x = if x.requires_grad() && !self.only_selects() { x.to_dtype(wide) } else { x.clone() };
        self.combine(&x, axis, &outputs, wide)
    }

    /// Gathers the taps of each output, and takes their weighted sum in `wide`, or the greatest of them.
    fn combine(&self, x: &Tensor, axis: usize, outputs: &[Vec<(i64, f64)>], wide: DType) -> Result<Tensor> {
        // An output with fewer taps than the rest repeats its last one. The repeats share its weight, since a weight of
        // zero would make a NaN of an infinity.
        let (width, last) = (outputs.iter().map(Vec::len).max().unwrap_or(1), x.size(axis).get()? as i64 - 1);
        let tap = |taps: &[(i64, f64)], tap: usize| {
            let ((position, weight), repeats) = (taps[tap.min(taps.len() - 1)], width + 1 - taps.len());
            (position.clamp(0, last), if tap + 1 < taps.len() { weight } else { weight / repeats as f64 })
        };
        let (positions, weights) = (0..width).flat_map(|at| outputs.iter().map(move |taps| tap(taps, at))).unzip();
        let chosen = x.index_select(axis, Tensor::table::<i64>(positions, [width, outputs.len()]));
        if self.only_selects() {
            return Ok(chosen.first_max(axis));
        }
        let mut shape = vec![width, outputs.len()];
        shape.resize(x.rank()? - axis + 1, 1);
        Ok((chosen.to_dtype(wide) * Tensor::table::<f64>(weights, shape).to_dtype(wide)).sum(axis))
    }

    /// The positions that make output `at`, which may lie past an edge, and their weights.
    fn taps(&self, at: usize, step: f64, [from, to]: [usize; 2]) -> Vec<(i64, f64)> {
        let centre =
            if self.align_corners && !self.antialias { at as f64 * step + 0.5 } else { (at as f64 + 0.5) * step };
        let (radius, filter): (f64, fn(f64) -> f64) = match self.mode {
            // In `f32`, since PyTorch's choice between two neighbours depends on that rounding.
            Mode::Nearest => return vec![((at as f32 * step as f32) as i64, 1.0)],
            Mode::NearestExact => return vec![(((at as f32 + 0.5) * step as f32) as i64, 1.0)],
            Mode::Area | Mode::Greatest => {
                let span = at * from / to..((at + 1) * from).div_ceil(to);
                return span.clone().map(|position| (position as i64, (span.len() as f64).recip())).collect();
            }
            Mode::Linear => (1.0, |distance| (1.0 - distance).max(0.0)),
            Mode::Cubic if self.antialias => (2.0, |distance| cubic(distance, -0.5)),
            Mode::Cubic => (2.0, |distance| cubic(distance, -0.75)),
        };
        let stretch = if self.antialias { step.max(1.0) } else { 1.0 };
        let [mut first, mut end] = [-radius, radius].map(|side| (centre + side * stretch + 0.5).floor() as i64);
        if self.antialias {
            (first, end) = (first.clamp(0, from as i64 - 1), end.clamp(1, from as i64));
        }
        let weight = |position: i64| filter((position as f64 + 0.5 - centre).abs() / stretch);
        let total: f64 = (first..end).map(weight).sum();
        (first..end).map(|position| (position, weight(position) / total)).collect()
    }
}

/// Keys' cubic, whose slope at a distance of 1 is `slope`.
fn cubic(distance: f64, slope: f64) -> f64 {
    match distance {
        ..1.0 => ((slope + 2.0) * distance - (slope + 3.0)) * distance * distance + 1.0,
        ..2.0 => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * slope,
        _ => 0.0,
    }
}

macro_rules! adaptive {
    ($($name:ident $axes:literal $mode:ident $what:literal;)*) => {$(
        #[doc = concat!("The ", $what, " of each of the windows that cut the last ", $axes, " of the axes to `sizes`.")]
        #[track_caller]
        pub fn $name(&self, sizes: impl Sizes) -> Self {
            record(stringify!($name), || {
                self.check()?;
                Ok(Interpolation::new(Mode::$mode).resize(self, &sizes.given().resolve("size", $axes, 1)?[..]))
            })
        }
    )*};
}

/// # Resizing
impl Tensor {
    /// Gives the last axes these sizes, by the nearest element. [`nn::Interpolation`](Interpolation) has other modes.
    #[track_caller]
    pub fn interpolate(&self, sizes: impl IntoShape) -> Self {
        Interpolation::nearest().resize(self, sizes)
    }

    adaptive! {
        adaptive_avg_pool1d 1 Area "mean";
        adaptive_avg_pool2d 2 Area "mean";
        adaptive_avg_pool3d 3 Area "mean";
        adaptive_max_pool1d 1 Greatest "greatest";
        adaptive_max_pool2d 2 Greatest "greatest";
        adaptive_max_pool3d 3 Greatest "greatest";
    }
}
