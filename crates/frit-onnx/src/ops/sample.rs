//! Reading an image between its pixels.

use frit::{DType, Dim, Result, Tensor};

use super::convolution::Convolution;
use super::node::Node;
use super::resize::Filter;
use super::window::{pixels, unfolded};
use super::{Lowering, Operator, along, biased_by_channel, one, op, wide, widely};
use crate::error::require;
use crate::value::{Number, product, sizes};

pub const OPERATORS: &[Operator] =
    &[op("GridSample", 2..=2, grid_sample), op("AffineGrid", 2..=2, affine_grid), op("DeformConv", 3..=5, deformable)];

#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Edge,
    /// Mirrored about this far beyond the centres of the outermost pixels.
    Mirrored(f64),
}

impl Outside {
    fn fold(self, places: &Tensor, size: Dim) -> Tensor {
        let places = match self {
            Self::Mirrored(margin) if size != 1 => {
                let span = places.full_like(size - 1) + 2.0 * margin;
                &span - ((places + margin) % (&span * 2) - &span).abs() - margin
            }
            _ => places.clone(),
        };
        places.clamp(0, size - 1)
    }
}

/// `[batch, channels, points]` from `[batch, channels, pixels..]`, given `[batch, points]` places along each axis.
fn sample(image: &Tensor, places: &[Tensor], filter: Filter, outside: Outside) -> Result<Tensor> {
    let (pixels, [batch, points]) = (pixels(image)?, places[0].dims()?);
    require!(batch == image.size(0), Shape, "there are places for {batch} images, but {} images", image.size(0));
    // Each axis multiplies the taps of a point, which are the last axis of these.
    let mut offsets = Tensor::full((batch, points, 1), 0);
    let mut weights = offsets.ones_like().to_dtype(image.dtype()?);
    for (places, &size) in places.iter().zip(&pixels) {
        let is_folded = outside != Outside::Zeros && !matches!(filter, Filter::Cubic(_));
        let places = if is_folded { outside.fold(places, size) } else { places.clone() }.unsqueeze(-1);
        let (taps, mut own) = match filter {
            Filter::Nearest => (places.round(), places.ones_like()),
            _ => {
                let taps = places.floor() + Tensor::arange_step(1 - filter.reach(), 1 + filter.reach(), 1);
                (taps.clone(), filter.weight(&(taps - places)))
            }
        };
        if outside == Outside::Zeros {
            own = (taps.ge(0) & taps.lt(size)).select(own, 0);
        }
        offsets = (offsets.unsqueeze(-1) * size + outside.fold(&taps, size).to_dtype(DType::I64).unsqueeze(2))
            .flatten_axes(2, 3);
        weights = (weights.unsqueeze(-1) * own.unsqueeze(2)).flatten_axes(2, 3);
    }
    let [channels, taps] = [image.size(1), offsets.size(2)];
    let index = offsets.flatten_axes(1, 2).unsqueeze(1).expand([batch, channels, points * taps]);
    let values = image.flatten_axes(2, -1).gather(2, index).unflatten(2, [points, taps]);
    Ok((values * weights.unsqueeze(1)).sum(3))
}

fn grid_sample(node: &mut Node<'_>) -> Result<Lowering> {
    let (linear, cubic) = (Filter::Linear, Filter::Cubic(-0.75));
    let filters =
        [("linear", linear), ("bilinear", linear), ("nearest", Filter::Nearest), ("cubic", cubic), ("bicubic", cubic)];
    let (filter, margin) = (node.choice("mode", &filters)?, if node.flag("align_corners", false)? { 0.0 } else { 0.5 });
    let outside = [("zeros", Outside::Zeros), ("border", Outside::Edge), ("reflection", Outside::Mirrored(margin))];
    let outside = node.choice("padding_mode", &outside)?;
    one(move |call| {
        let [image, grid] = call.tensors()?;
        let (pixels, shape) = (pixels(&image)?, sizes(&grid)?);
        let rank = pixels.len();
        require!(
            shape.len() == rank + 2 && shape[rank + 1] == rank,
            Shape,
            "the grid {shape:?} does not fit an image of {pixels:?}"
        );
        let grid = grid.to_dtype(wide(image.dtype()?)).flatten_axes(1, rank);
        // The grid has the last axis first, and runs from -1 to 1.
        let place = |(axis, &size): (usize, &Dim)| {
            let fraction = (grid.narrow(2, rank - 1 - axis, 1).squeeze(2) + 1) / 2;
            fraction * (size - i64::from(margin == 0.0)) - margin
        };
        let places: Vec<Tensor> = pixels.iter().enumerate().map(place).collect();
        widely(&image, |image| Ok(sample(image, &places, filter, outside)?.unflatten(2, &shape[1..=rank])))
    })
}

fn affine_grid(node: &mut Node<'_>) -> Result<Lowering> {
    let aligns_corners = node.flag("align_corners", false)?;
    one(move |call| {
        let (matrices, shape) = (call.tensor(0)?, call.counts(1)?);
        let rank = shape.len().saturating_sub(2);
        let fits = rank > 0 && sizes(&matrices)? == [shape[0], rank.into(), (rank + 1).into()];
        require!(fits, Shape, "the matrices {:?} do not fit the size {shape:?}", sizes(&matrices)?);
        let plane = Number::from(1).fill(&shape[2..], DType::F64);
        let coordinates = |axis: usize| {
            let (size, places) = (plane.size(axis), Tensor::arange(plane.size(axis)).to_dtype(DType::F64) * 2);
            let places =
                if aligns_corners && size != 1 { places / (size - 1) } else { (places + !aligns_corners) / size };
            Ok(along(&(places - 1), axis, &plane)? * &plane)
        };
        let points = (0..rank).rev().map(coordinates).chain([Ok(plane.clone())]).collect::<Result<Vec<_>>>()?;
        let points = Tensor::stack(points, -1).flatten_axes(0, -2).to_dtype(wide(matrices.dtype()?));
        Ok(points.matmul(matrices.transpose(1, 2)).unflatten(1, &shape[2..]).to_dtype(matrices.dtype()?))
    })
}

fn deformable(node: &mut Node<'_>) -> Result<Lowering> {
    let (convolution, offset_groups) = (Convolution::of(node)?, node.count("offset_group", 1, Some(1))?);
    one(move |call| {
        let [image, weight, shifts] = call.tensors()?;
        let (slides, sizes_in, dtype) = (convolution.slides(&image, &weight)?, pixels(&image)?, image.dtype()?);
        let windows =
            slides.iter().zip(&sizes_in).map(|(slide, &size)| slide.count(size)).collect::<Result<Vec<_>>>()?;
        let (batch, rank, taps, count) = (image.size(0), slides.len(), product(&pixels(&weight)?), product(&windows));
        let wanted = [&[batch, taps * offset_groups * rank], &windows[..]].concat();
        require!(sizes(&shifts)? == wanted, Shape, "the offsets must be {wanted:?}, not {:?}", sizes(&shifts)?);

        // Each group of channels that shares its offsets is sampled as an image of its own.
        let images = batch * offset_groups;
        let shifts = shifts.to_dtype(wide(dtype)).reshape((images, taps, rank, count));
        let padded: Vec<Dim> =
            slides.iter().zip(&sizes_in).map(|(slide, &size)| size + slide.margins[0] + slide.margins[1]).collect();
        let place = |axis: usize| {
            let line = Tensor::arange(padded[axis]) - slides[axis].margins[0];
            let plane = along(&line, axis, &Tensor::zeros(&padded))?.expand(&padded);
            let regular = unfolded(&plane, &slides)?.reshape([count, taps]).t();
            Ok((shifts.narrow(2, axis, 1).squeeze(2) + regular).flatten_axes(1, 2))
        };
        let parts = image.to_dtype(wide(dtype)).unflatten(1, (offset_groups, -1)).flatten_axes(0, 1);
        let mut columns =
            sample(&parts, &(0..rank).map(place).collect::<Result<Vec<_>>>()?, Filter::Linear, Outside::Zeros)?;
        if let Some(mask) = call.optional(4)? {
            columns *= mask.reshape((images, 1, taps * count));
        }
        let (groups, depth) = (convolution.groups, weight.size(1) * taps);
        let sums = weight.reshape((groups, -1, depth)).matmul(columns.reshape((batch, groups, depth, count)));
        let output = sums.flatten_axes(1, 2).unflatten(2, windows);
        Ok(biased_by_channel(output, call.optional(3)?)?.to_dtype(dtype))
    })
}
