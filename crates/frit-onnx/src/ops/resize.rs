//! Resizing, one axis at a time: each output is a weighted sum of the inputs around a coordinate.

use frit::{DType, Dim, Result, Tensor, keep};

use super::node::{FLOATS, Node};
use super::slice::chosen_axes;
use super::{Call, Lowering, Operator, along, one, op, wide};
use crate::error::require;
use crate::value::{Number, sizes};

pub const OPERATORS: &[Operator] = &[op("Resize", 1..=4, resize), op("Upsample", 2..=2, resize)];

#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Nearest,
    Linear,
    /// With the slope at a distance of 1.
    Cubic(f64),
}

impl Filter {
    /// The distance at which the weight has fallen to zero.
    pub fn reach(self) -> i64 {
        if let Self::Cubic(_) = self { 2 } else { 1 }
    }

    pub fn weight(self, distance: &Tensor) -> Tensor {
        let x = distance.abs();
        let Self::Cubic(a) = self else { return (1.0 - x).relu() };
        let (near, far) = ((&x * (a + 2.0) - (a + 3.0)) * x.square() + 1.0, (((&x - 5.0) * &x + 8.0) * &x - 4.0) * a);
        x.le(1).select(near, x.lt(2).select(far, 0))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Coordinates {
    HalfPixel,
    Symmetric,
    PyTorch,
    Corners,
    Asymmetric,
    Shifted,
    Crop,
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Before opset 11: down when enlarging, and up when shrinking.
    ByScale,
}

struct Resize {
    filter: Filter,
    coordinates: Coordinates,
    rounding: Rounding,
    antialiases: bool,
    excludes_outside: bool,
    outside: f64,
    axes: Vec<i64>,
    /// Chooses one scale for every axis, to keep their proportions.
    policy: Option<fn(f64, f64) -> f64>,
    /// The position of the scales among the inputs.
    scales: usize,
}

/// One axis of one input.
struct Stretch {
    axis: usize,
    size: Dim,
    /// The scale, unless it is just the ratio of the sizes.
    scale: Option<f64>,
    /// The fractions of the input at which a crop starts and ends.
    crop: [f64; 2],
}

fn resize(node: &mut Node<'_>) -> Result<Lowering> {
    use {Coordinates::*, Rounding::*};
    node.became_input(9, 1, "scales", FLOATS)?;
    let cubic = Filter::Cubic(node.float("cubic_coeff_a", -0.75)?);
    let coordinates = [
        ("half_pixel", HalfPixel),
        ("half_pixel_symmetric", Symmetric),
        ("pytorch_half_pixel", PyTorch),
        ("align_corners", Corners),
        ("asymmetric", Asymmetric),
        ("tf_half_pixel_for_nn", Shifted),
        ("tf_crop_and_resize", Crop),
    ];
    let roundings = [("round_prefer_floor", HalfDown), ("round_prefer_ceil", HalfUp), ("floor", Down), ("ceil", Up)];
    let policies =
        [("stretch", None), ("not_larger", Some(f64::min as fn(f64, f64) -> f64)), ("not_smaller", Some(f64::max))];
    let is_old = node.opset() < 11;
    let resize = Resize {
        filter: node.choice("mode", &[("nearest", Filter::Nearest), ("linear", Filter::Linear), ("cubic", cubic)])?,
        coordinates: if is_old { Asymmetric } else { node.choice("coordinate_transformation_mode", &coordinates)? },
        rounding: if is_old { ByScale } else { node.choice("nearest_mode", &roundings)? },
        antialiases: node.flag("antialias", false)?,
        excludes_outside: node.flag("exclude_outside", false)?,
        outside: node.float("extrapolation_value", 0.0)?,
        axes: node.integers("axes")?.unwrap_or_default(),
        policy: node.choice("keep_aspect_ratio_policy", &policies)?,
        scales: if is_old { 1 } else { 2 },
    };
    one(move |call| {
        let input = call.tensor(0)?;
        let dtype = input.dtype()?;
        let within = if resize.filter == Filter::Nearest { dtype } else { wide(dtype) };
        let stretches = resize.stretches(call, &sizes(&input)?)?;
        let output =
            stretches.iter().rev().try_fold(input.to_dtype(within), |input, stretch| resize.along(input, stretch))?;
        Ok(output.to_dtype(dtype))
    })
}

impl Resize {
    fn stretches(&self, call: &Call, shape: &[Dim]) -> Result<Vec<Stretch>> {
        let axes = chosen_axes(&self.axes, shape.len(), shape.len())?;
        let (mut scales, wanted, count) = (call.reals(self.scales)?, call.counts(3)?, axes.len());
        let given = [scales.len(), wanted.len()];
        require!(
            [[count, 0], [0, count]].contains(&given),
            Shape,
            "it needs {count} scales or sizes, not {scales:?} and {wanted:?}"
        );
        let crops = if self.coordinates == Coordinates::Crop { call.reals(1)? } else { Vec::new() };
        require!(
            [0, 2 * count].contains(&crops.len()),
            Shape,
            "the region {crops:?} is not two numbers for each of {count} axes"
        );
        if let (Some(choose), false) = (self.policy, wanted.is_empty()) {
            let ratio = |(&axis, size): (&usize, &Dim)| Ok(size.get()? as f64 / shape[axis].get()? as f64);
            let ratios = axes.iter().zip(&wanted).map(ratio).collect::<Result<Vec<_>>>()?;
            scales = vec![ratios.iter().copied().fold(ratios[0], choose); count];
        }
        let stretch = |(number, &axis): (usize, &usize)| {
            let crop = if crops.is_empty() { [0.0, 1.0] } else { [crops[number], crops[count + number]] };
            let Some(&scale) = scales.get(number) else {
                return Ok(Stretch { axis, size: wanted[number], scale: None, crop });
            };
            require!(scale > 0.0 && scale.is_finite(), Shape, "cannot scale by {scale}");
            let size = match scale {
                _ if scale.fract() == 0.0 => shape[axis] * scale as i64,
                _ if (1.0 / scale).fract() == 0.0 && wanted.is_empty() => shape[axis] / (1.0 / scale) as i64,
                // As in other runtimes, this product is rounded to `f32` before it is cut off.
                _ if wanted.is_empty() => ((shape[axis].get()? as f32 * scale as f32) as i64).into(),
                _ => ((shape[axis].get()? as f64 * scale).round() as i64).into(),
            };
            Ok(Stretch { axis, size, scale: Some(scale), crop })
        };
        axes.iter().enumerate().map(stretch).collect()
    }

    /// Where in the input each output lies, in `f64`.
    fn places(&self, length: Dim, stretch: &Stretch) -> Tensor {
        let real = |size: Dim| Number::Whole(size).fill(&[], DType::F64);
        let (positions, [start, end]) = (Tensor::arange(stretch.size).to_dtype(DType::F64), stretch.crop);
        // A scale may ask for a part of a pixel.
        let exact = stretch.scale.map_or_else(|| real(stretch.size), |scale| real(length) * scale);
        let unscaled = |positions: Tensor| positions * length / &exact;
        let spread = |positions: Tensor| positions * (length - 1) / (stretch.size - 1).max(1);
        match self.coordinates {
            Coordinates::Asymmetric => unscaled(positions),
            Coordinates::Shifted => unscaled(positions + 0.5),
            Coordinates::PyTorch if stretch.size == 1 => positions,
            Coordinates::HalfPixel | Coordinates::PyTorch => unscaled(positions + 0.5) - 0.5,
            Coordinates::Symmetric => unscaled(positions + 0.5 + (&exact - stretch.size) / 2) - 0.5,
            Coordinates::Corners => spread(positions),
            Coordinates::Crop if stretch.size == 1 => positions + real(length - 1) * ((start + end) / 2.0),
            Coordinates::Crop => spread(positions * (end - start)) + real(length - 1) * start,
        }
    }

    fn along(&self, input: Tensor, stretch: &Stretch) -> Result<Tensor> {
        let (axis, length) = (stretch.axis, input.size(stretch.axis));
        if stretch.size == length && stretch.scale.is_none_or(|scale| scale == 1.0) && stretch.crop == [0.0, 1.0] {
            return Ok(input);
        }
        require!(
            length != 0 || stretch.size == 0,
            Shape,
            "axis {axis} is empty, and cannot be resized to {}",
            stretch.size
        );
        let scale = || stretch.scale.map_or_else(|| Result::Ok(stretch.size.get()? as f64 / length.get()? as f64), Ok);
        let places = self.places(length, stretch);
        let inside = |positions: &Tensor| positions.to_dtype(DType::I64).clamp(0, length - 1);
        let output = if self.filter == Filter::Nearest {
            // A scale is an `f32`, so a place that misses a whole number by less than that precision is meant to hit it.
            let places = places.to_dtype(DType::F32);
            let nearest = match self.rounding {
                Rounding::HalfDown => (places - 0.5).ceil(),
                Rounding::HalfUp => (places + 0.5).floor(),
                Rounding::ByScale if scale()? < 1.0 => places.ceil(),
                Rounding::Up => places.ceil(),
                Rounding::Down | Rounding::ByScale => places.floor(),
            };
            input.index_select(axis, inside(&nearest))
        } else {
            let squeeze = if self.antialiases { scale()?.min(1.0) } else { 1.0 };
            let reach = Dim::from((self.filter.reach() as f64 / squeeze).ceil() as i64);
            let taps = places.floor().unsqueeze(1) + (Tensor::arange(reach * 2) - (reach - 1));
            let mut weights = self.filter.weight(&((&taps - places.unsqueeze(1)) * squeeze));
            if self.excludes_outside {
                weights = (taps.ge(0) & taps.lt(length)).select(weights, 0);
            }
            if self.excludes_outside || self.antialiases {
                weights = &weights / weights.sum(keep(1));
            }
            let weights =
                (axis + 1..input.rank()?).fold(weights.to_dtype(input.dtype()?), |weights, _| weights.unsqueeze(-1));
            (input.index_select(axis, inside(&taps)) * weights).sum(axis + 1)
        };
        if self.coordinates != Coordinates::Crop {
            return Ok(output);
        }
        let is_outside = along(&(places.lt(0) | places.gt(length - 1)), axis, &output)?;
        Ok(output.masked_fill(is_outside, self.outside))
    }
}
