//! Boxes. How much work there is depends on their values, so these are loops in Rust, and have no gradient.

use frit::{DType, Error, ErrorKind, Result, Tensor, host_op};

use super::node::Node;
use super::{Lowering, Operator, one, op};
use crate::error::require;
use crate::memory;
use crate::value::{pinned, sizes};

pub const OPERATORS: &[Operator] = &[op("NonMaxSuppression", 2..=5, suppress), op("RoiAlign", 3..=3, align)];

/// The least and the greatest coordinate along each of two axes.
type Extent = [[f32; 2]; 2];

fn overlap(first: Extent, second: Extent) -> f32 {
    let area = |extent: Extent| extent.iter().map(|[low, high]| (high - low).max(0.0)).product::<f32>();
    let shared = area([0, 1].map(|axis| [first[axis][0].max(second[axis][0]), first[axis][1].min(second[axis][1])]));
    shared / (area(first) + area(second) - shared)
}

fn suppress(node: &mut Node<'_>) -> Result<Lowering> {
    let is_centered = node.flag("center_point_box", false)?;
    one(move |call| {
        let [boxes, scores] = call.tensors()?;
        let [batch, classes, count] = scores.dims()?;
        require!(
            sizes(&boxes)? == [batch, count, 4.into()],
            Shape,
            "the boxes {:?} are not [{batch}, {count}, 4]",
            sizes(&boxes)?
        );
        let most = usize::try_from(call.size(2)?.map_or(Ok(0), pinned)?).unwrap_or(0);
        let (most_overlap, least_score) =
            (call.real(3)?.unwrap_or(0.0) as f32, call.real(4)?.map(|score| score as f32));
        let (classes, count, boxes) = (classes.get()?, count.get()?, boxes.to_dtype(DType::F32).to_vec::<f32>()?);
        let extent = |number: usize| {
            [0, 1].map(|axis| match [boxes[4 * number + axis], boxes[4 * number + axis + 2]] {
                [centre, size] if is_centered => [centre - size / 2.0, centre + size / 2.0],
                [one, other] => [one.min(other), one.max(other)],
            })
        };

        let (mut selected, mut order) = (Vec::new(), Vec::new());
        for (row, scores) in scores.to_dtype(DType::F32).to_vec::<f32>()?.chunks(count.max(1)).enumerate() {
            order.clear();
            memory::extend(&mut order, 0..count)?;
            order.retain(|&at| least_score.is_none_or(|least| scores[at] > least));
            // A stable sort would allocate.
            order.sort_unstable_by(|&first, &second| scores[second].total_cmp(&scores[first]).then(first.cmp(&second)));
            let mut kept = Vec::new();
            for &number in &order {
                let own = extent(row / classes * count + number);
                if kept.len() < most && !kept.iter().any(|&other| overlap(own, other) > most_overlap) {
                    memory::extend(&mut kept, [own])?;
                    memory::extend(&mut selected, [row / classes, row % classes, number].map(|index| index as i64))?;
                }
            }
        }
        let count = selected.len() / 3;
        Ok(Tensor::from_vec(selected, [count, 3]))
    })
}

/// A box may be far larger than its image, and must not take for ever.
const MOST_SAMPLES: f64 = 1024.0;

#[derive(Clone, Copy)]
struct Align {
    takes_greatest: bool,
    is_half_pixel: bool,
    bins: [usize; 2],
    /// The samples along each axis of a bin, or 0 for about one a pixel.
    samples: f64,
    scale: f64,
}

fn align(node: &mut Node<'_>) -> Result<Lowering> {
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let align = Align {
        takes_greatest: node.choice("mode", &[("avg", false), ("max", true)])?,
        is_half_pixel: node.opset() >= 16 && node.choice("coordinate_transformation_mode", &modes)?,
        bins: [node.count("output_height", 1, Some(1))? as usize, node.count("output_width", 1, Some(1))? as usize],
        samples: node.count("sampling_ratio", 0, Some(0))? as f64,
        scale: node.float("spatial_scale", 1.0)?,
    };
    one(move |call| {
        let [images, boxes, owners] = call.tensors()?;
        let ([_, channels, height, width], [count]) = (images.dims()?, owners.dims()?);
        require!(sizes(&boxes)? == [count, 4.into()], Shape, "the boxes {:?} are not [{count}, 4]", sizes(&boxes)?);
        let (depth, plane) = (channels.get()?, [height.get()?, width.get()?]);
        require!(!plane.contains(&0), Shape, "the images are empty");
        let shape = (count, channels, align.bins[0], align.bins[1]);
        let operands = [&images, &boxes, &owners].map(|operand| operand.to_dtype(DType::F32));
        let pooled =
            host_op("RoiAlign", operands, shape, move |[images, boxes, owners]: [&[f32]; 3], pooled: &mut [f32]| {
                let (area, bins) = (plane[0] * plane[1], align.bins[0] * align.bins[1]);
                for ((corners, &owner), pooled) in boxes.chunks(4).zip(owners).zip(pooled.chunks_mut(depth * bins)) {
                    let image = images.chunks(depth * area).nth(owner as usize).filter(|_| owner >= 0.0);
                    let image =
                        image.ok_or_else(|| Error::new(ErrorKind::Index, format_args!("there is no image {owner}")))?;
                    for bin in 0..bins {
                        let rows = align.taps(corners, 0, bin / align.bins[1], plane[0])?;
                        let columns = align.taps(corners, 1, bin % align.bins[1], plane[1])?;
                        for (pixels, pooled) in image.chunks(area).zip(pooled.chunks_mut(bins)) {
                            pooled[bin] = align.pool(&rows, &columns, |y, x| pixels[y * plane[1] + x]);
                        }
                    }
                }
                Ok(())
            });
        Ok(pooled.to_dtype(images.dtype()?))
    })
}

/// A pixel's position along one axis, and its weight.
type Tap = (usize, f32);

impl Align {
    /// The two taps of each sample of the bin at `number` along `axis`.
    fn taps(&self, corners: &[f32], axis: usize, number: usize, size: usize) -> Result<Vec<Tap>> {
        let shift = if self.is_half_pixel { 0.5 } else { 0.0 };
        let [start, end] = [1 - axis, 3 - axis].map(|at| f64::from(corners[at]) * self.scale - shift);
        let bin = if self.is_half_pixel { end - start } else { (end - start).max(1.0) } / self.bins[axis] as f64;
        let samples = if self.samples > 0.0 { self.samples } else { bin.ceil() };
        require!(
            samples <= MOST_SAMPLES,
            Shape,
            "a bin would take {samples} samples along an axis, and the limit is {MOST_SAMPLES}"
        );
        let around = |place: f64| {
            let (inside, is_near) = (place.clamp(0.0, (size - 1) as f64), (-1.0..=size as f64).contains(&place));
            let weights = if is_near { [1.0 - inside.fract(), inside.fract()] } else { [0.0; 2] };
            [0, 1].map(|step| ((inside as usize + step).min(size - 1), weights[step] as f32))
        };
        let places = (0..samples as usize).map(|at| start + (number as f64 + (at as f64 + 0.5) / samples) * bin);
        Ok(places.flat_map(around).collect())
    }

    fn pool(&self, rows: &[Tap], columns: &[Tap], pixel: impl Fn(usize, usize) -> f32) -> f32 {
        let pixel = &pixel;
        let terms =
            rows.iter().flat_map(|&(y, down)| columns.iter().map(move |&(x, across)| pixel(y, x) * down * across));
        match self.takes_greatest {
            true => terms.reduce(f32::max).unwrap_or(0.0),
            false => terms.sum::<f32>() / (rows.len() * columns.len() / 4).max(1) as f32,
        }
    }
}
