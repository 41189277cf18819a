//! Convolution and its relatives.

use frit::{Dim, Result, Tensor, nn};

use super::node::Node;
use super::slice::amounts;
use super::window::{Padding, Slide, Windows, each, halves, pixels, unfolded};
use super::{Lowering, Operator, biased_by_channel, many, one, op};
use crate::error::require;
use crate::value::{pinned, product, sizes};

pub const OPERATORS: &[Operator] = &[
    op("Conv", 2..=3, |node| {
        let convolution = Convolution::of(node)?;
        one(move |call| call.alike().and_then(|[input, weight]| convolution.apply(&input, &weight, call.optional(2)?)))
    }),
    op("ConvTranspose", 2..=3, transposed),
    op("CausalConvWithState", 2..=4, causal).outputs(2),
    op("Col2Im", 3..=3, fold),
];

pub struct Convolution {
    pub windows: Windows,
    pub groups: i64,
}

impl Convolution {
    pub fn of(node: &mut Node<'_>) -> Result<Self> {
        Ok(Self { windows: Windows::of(node)?, groups: node.count("group", 1, Some(1))? })
    }

    pub fn slides(&self, input: &Tensor, weight: &Tensor) -> Result<Vec<Slide>> {
        self.windows.slides(&pixels(input)?, &pixels(weight)?.into_iter().map(pinned).collect::<Result<Vec<_>>>()?)
    }

    fn options(&self, slides: &[Slide]) -> nn::Convolution {
        let options = nn::Convolution::new().groups(self.groups).stride(each(slides, |slide| slide.stride));
        options.dilation(each(slides, |slide| slide.dilation))
    }

    pub fn apply(&self, input: &Tensor, weight: &Tensor, bias: Option<Tensor>) -> Result<Tensor> {
        let slides = self.slides(input, weight)?;
        let options = bias.into_iter().fold(self.options(&slides), nn::Convolution::bias);
        if slides.iter().any(|slide| slide.margins[0] != slide.margins[1]) {
            return Ok(options.apply(input.pad(amounts(&each(&slides, |slide| slide.margins))), weight));
        }
        let padding = slides.iter().map(|slide| pinned(slide.margins[0])).collect::<Result<Vec<_>>>()?;
        Ok(options.padding(padding).apply(input, weight))
    }
}

fn transposed(node: &mut Node<'_>) -> Result<Lowering> {
    let convolution = Convolution::of(node)?;
    let (extras, shape) = (node.counts("output_padding", 0)?, node.counts("output_shape", 0)?);
    one(move |call| {
        let [input, weight] = call.alike()?;
        let slides = convolution.slides(&input, &weight)?;
        let (rank, padding) = (slides.len(), convolution.windows.padding);
        require!(
            [0, rank].contains(&extras.len()),
            Shape,
            "`output_padding` is {extras:?}, but the image has {rank} axes"
        );
        require!(
            [0, rank, rank + 2].contains(&shape.len()),
            Shape,
            "`output_shape` is {shape:?}, but the image has {rank} axes"
        );

        // Padding crops the whole result, and output padding lengthens it.
        let whole = convolution.options(&slides).transposed().apply(&input, &weight);
        let margins = |(axis, slide): (usize, &Slide)| {
            let extra = extras.get(axis).copied().unwrap_or(0);
            let wanted = match padding {
                _ if !shape.is_empty() => shape[shape.len() - rank + axis].into(),
                Padding::Same { .. } => input.size(axis + 2) * slide.stride,
                Padding::Given => return [-slide.margins[0], extra - slide.margins[1]],
            };
            let excess = (whole.size(axis + 2) + extra - wanted).max(0);
            let [before, _] = halves(excess, padding == Padding::Same { is_upper: true });
            [-before, wanted + before - whole.size(axis + 2)]
        };
        let output = whole.pad(amounts(&slides.iter().enumerate().map(margins).collect::<Vec<_>>()));
        biased_by_channel(output, call.optional(2)?)
    })
}

fn causal(node: &mut Node<'_>) -> Result<Lowering> {
    let is_activated = node.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let dilation = node.count("dilation", 1, Some(1))?;
    many(move |call| {
        let [input, weight] = call.alike()?;
        let ([_, channels, length], [_, _, taps]) = (input.dims()?, weight.dims()?);
        let history = (taps - 1) * dilation;
        let padded = match call.optional(3)? {
            Some(past) => Tensor::cat([&past, &input], 2),
            None => input.pad([history, 0.into()]),
        };
        require!(padded.dims::<3>()?[2] == length + history, Shape, "the past state must hold {history} positions");
        let options = call.optional(2)?.into_iter().fold(nn::Convolution::new(), nn::Convolution::bias);
        let output =
            if length == 0 { input } else { options.groups(channels).dilation(dilation).apply(&padded, weight) };
        Ok([if is_activated { output.silu() } else { output }, padded.narrow(2, length, history)])
    })
}

/// Adds each column back to the window of the image that it came from.
fn fold(node: &mut Node<'_>) -> Result<Lowering> {
    let windows = Windows::of(node)?;
    one(move |call| {
        let (columns, image, block) = (call.tensor(0)?, call.counts(1)?, call.counts(2)?);
        let slides = windows.slides(&image, &block.iter().copied().map(pinned).collect::<Result<Vec<_>>>()?)?;
        let margins = each(&slides, |slide| slide.margins);
        let padded: Vec<Dim> =
            image.iter().zip(&margins).map(|(&size, [before, after])| size + before + after).collect();
        let (area, taps) = (product(&padded), product(&block));
        let places = unfolded(&Tensor::arange(area).reshape(&padded), &slides)?.reshape((-1, taps)).t();

        let [batch, depth, count] = columns.dims()?;
        let fits = count == places.dims::<2>()?[1] && depth % taps == 0;
        require!(fits, Shape, "the columns {:?} are not {} windows of {taps} taps", sizes(&columns)?, places.size(1));
        let blank = Tensor::zeros([batch, depth / taps, area]).to_dtype(columns.dtype()?);
        let sums = blank.index_add(2, places.flatten(), columns.reshape([batch, depth / taps, taps * count]));
        let crops: Vec<Dim> = amounts(&margins).into_iter().map(|amount| -amount).collect();
        Ok(sums.unflatten(2, padded).pad(crops))
    })
}
