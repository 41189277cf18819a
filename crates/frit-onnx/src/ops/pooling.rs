//! Pooling.

use frit::{Dim, Result, Tensor, keep, nn};

use super::node::Node;
use super::reduce::limit;
use super::slice::amounts;
use super::window::{Slide, Windows, each, pixels, unfolded};
use super::{Lowering, Operator, many, one, op, widely};
use crate::error::require;
use crate::value::{product, rounded_up, sizes};

pub const OPERATORS: &[Operator] = &[
    op("MaxPool", 1..=1, greatest).outputs(2),
    op("AveragePool", 1..=1, average),
    op("LpPool", 1..=1, |node| {
        let (pool, power) = (Pool::of(node)?, node.count("p", 1, Some(2))?);
        one(move |call| {
            widely(&call.tensor(0)?, |input| {
                let placed = pool.over(input)?;
                let taps: f64 = placed.slides.iter().map(|slide| slide.taps as f64).product();
                Ok((placed.mean(&input.abs().pow(power)) * taps).pow(1.0 / power as f64))
            })
        })
    }),
    op("GlobalAveragePool", 1..=1, |_| global(|input, axes| input.mean(keep(axes)))),
    op("GlobalMaxPool", 1..=1, |_| global(|input, axes| input.max(keep(axes)))),
    op("GlobalLpPool", 1..=1, |node| {
        let power = node.count("p", 1, Some(2))? as f64;
        global(move |input, axes| input.norm_p(keep(axes), power))
    }),
    op("MaxUnpool", 2..=3, unpool),
];

fn global(reduce: impl Fn(&Tensor, Vec<usize>) -> Tensor + Send + Sync + 'static) -> Result<Lowering> {
    one(move |call| call.tensor(0).and_then(|input| Ok(reduce(&input, (2..input.rank()?).collect()))))
}

struct Pool {
    windows: Windows,
    keeps_overhang: bool,
}

/// The windows over one input.
struct Placed {
    slides: Vec<Slide>,
    /// The padding that makes them all whole, and leaves nothing after the last.
    margins: Vec<[Dim; 2]>,
}

impl Pool {
    fn of(node: &mut Node<'_>) -> Result<Self> {
        let windows = Windows::of(node)?;
        require!(!windows.kernel.is_empty(), Format, "the attribute `kernel_shape` is missing");
        Ok(Self { windows, keeps_overhang: node.flag("ceil_mode", false)? })
    }

    fn over(&self, input: &Tensor) -> Result<Placed> {
        let pixels = pixels(input)?;
        let slides = self.windows.slides(&pixels, &self.windows.kernel)?;
        let margins = |(slide, &size): (&Slide, &Dim)| {
            let [before, after] = slide.margins;
            // No window starts in the padding after the input.
            let last = rounded_up(size + before + after - slide.span(), slide.stride);
            let overhangs = self.keeps_overhang && last >= 0 && last * slide.stride < size + before;
            let last = if overhangs {
                last
            } else if self.keeps_overhang && last > 0 {
                last - 1
            } else {
                slide.count(size)? - 1
            };
            Ok([before, last * slide.stride + slide.span() - before - size])
        };
        Ok(Placed { margins: slides.iter().zip(&pixels).map(margins).collect::<Result<_>>()?, slides })
    }
}

impl Placed {
    fn options(&self) -> nn::Pooling {
        let options = nn::Pooling::new(each(&self.slides, |slide| slide.taps));
        options.stride(each(&self.slides, |slide| slide.stride)).dilation(each(&self.slides, |slide| slide.dilation))
    }

    /// Counts all the padding as zeros.
    fn mean(&self, input: &Tensor) -> Tensor {
        self.options().average(input.pad(amounts(&self.margins)))
    }
}

fn average(node: &mut Node<'_>) -> Result<Lowering> {
    let (pool, counts_padding) = (Pool::of(node)?, node.flag("count_include_pad", false)?);
    one(move |call| {
        widely(&call.tensor(0)?, |input| {
            let placed = pool.over(input)?;
            // The taps that count fall on a plane of ones, which never covers an overhang.
            let (mut plane, mut margins) = (pixels(input)?, placed.margins.clone());
            for ((size, margins), slide) in
                plane.iter_mut().zip(&mut margins).zip(&placed.slides).filter(|_| counts_padding)
            {
                (*size, *margins) =
                    (*size + slide.margins[0] + slide.margins[1], [0.into(), margins[1] - slide.margins[1]]);
            }
            if !margins.iter().flatten().any(|&margin| margin > 0) {
                return Ok(placed.mean(input));
            }
            // ONNX counts the overhang of such a window, and ONNX Runtime does not.
            let is_disputed = counts_padding && placed.slides.iter().any(|slide| slide.dilation > 1);
            require!(!is_disputed, Format, "a dilated window that overhangs is not supported with `count_include_pad`");
            let ones = Tensor::ones(plane).to_dtype(input.dtype()?);
            Ok(placed.mean(input) / placed.options().average(ones.pad(amounts(&margins))))
        })
    })
}

fn greatest(node: &mut Node<'_>) -> Result<Lowering> {
    let (pool, is_column_major, wants_places) = (Pool::of(node)?, node.flag("storage_order", false)?, node.wants(1));
    many(move |call| {
        let input = call.tensor(0)?;
        let placed = pool.over(&input)?;
        let padded = input.pad_value(amounts(&placed.margins), limit(input.dtype()?, false));
        let greatest = placed.options().max(&padded);
        if !wants_places {
            return Ok(vec![greatest]);
        }

        let (mut shape, rank) = (sizes(&input)?, input.rank()?);
        let mut order: Vec<usize> = (0..rank).collect();
        if is_column_major {
            shape[2..].reverse();
            order[2..].reverse();
        }
        let places =
            Tensor::arange(product(&shape)).reshape(shape).permute(order).pad_value(amounts(&placed.margins), -1);
        let taps = |padded: &Tensor| unfolded(padded, &placed.slides).map(|windows| windows.flatten_axes(rank, -1));
        let (values, places) = (taps(&padded)?, taps(&places)?);
        let wins = (values.eq(greatest.unsqueeze(-1)) | values.isnan()) & places.ge(0);
        Ok(vec![greatest, places.gather(-1, wins.argmax(keep(-1))).squeeze(-1)])
    })
}

fn unpool(node: &mut Node<'_>) -> Result<Lowering> {
    let windows = Windows::of(node)?;
    one(move |call| {
        let ([input, places], wanted) = (call.tensors()?, call.counts(2)?);
        let (slides, mut shape) = (windows.slides(&pixels(&input)?, &windows.kernel)?, sizes(&input)?);
        require!(sizes(&places)? == shape, Shape, "the indices {:?} do not have the shape {shape:?}", sizes(&places)?);
        for (size, slide) in shape[2..].iter_mut().zip(slides) {
            *size = (*size - 1) * slide.stride + slide.span() - slide.margins[0] - slide.margins[1];
        }
        require!(wanted.is_empty() || wanted.len() == shape.len(), Shape, "cannot unpool {shape:?} to {wanted:?}");
        let shape = if wanted.is_empty() { shape } else { wanted };
        let blank = Tensor::zeros([product(&shape)]).to_dtype(input.dtype()?);
        Ok(blank.scatter(0, places.flatten(), input.flatten()).reshape(shape))
    })
}
