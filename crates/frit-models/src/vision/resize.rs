//! Resizing bytes to exactly what Pillow gives, and only the part that is kept.
//!
//! `nn::Interpolation` rounds otherwise, which moves a probability by up to 0.01. It also resizes the whole image,
//! and a thin one grows to gigabytes before it is cropped.

use std::ops::Range;

use frit::{Result, Tensor};

/// Weights are whole numbers of this fraction.
const ONE: i32 = 1 << 22;

#[derive(Clone, Copy)]
pub enum Filter {
    Bilinear,
    Bicubic,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        match (self, distance) {
            (Self::Bilinear, ..1.0) => 1.0 - distance,
            (Self::Bicubic, ..1.0) => (1.5 * distance - 2.5) * distance * distance + 1.0,
            (Self::Bicubic, ..2.0) => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * -0.5,
            _ => 0.0,
        }
    }
}

/// The consecutive inputs that make one output.
struct Window {
    span: Range<usize>,
    weights: Vec<i32>,
}

/// How one axis is resized.
pub struct Resizing {
    windows: Vec<Window>,
    /// The inputs that any window reads.
    span: Range<usize>,
}

impl Resizing {
    /// From a length of `from` to one of `to`, of which the middle `kept` are wanted.
    pub fn new(filter: Filter, from: usize, to: usize, kept: usize) -> Self {
        let step = from as f64 / to as f64;
        let stretch = step.max(1.0);
        let window = |output: usize| {
            let centre = (output as f64 + 0.5) * step;
            let edge = |side: f64| ((centre + side * filter.radius() * stretch + 0.5) as usize).min(from);
            let span = edge(-1.0)..edge(1.0);
            let weight = |input: usize| filter.weight((input as f64 + 0.5 - centre).abs() / stretch);
            let total: f64 = span.clone().map(weight).sum();
            let weights = span.clone().map(|input| (weight(input) / total * f64::from(ONE)).round() as i32).collect();
            Window { span, weights }
        };
        let windows: Vec<_> = ((to - kept) / 2..).take(kept).map(window).collect();
        Self { span: windows[0].span.start..windows[kept - 1].span.end, windows }
    }

    fn crop(&self, image: &Tensor, axis: usize) -> Tensor {
        image.narrow(axis, self.span.start, self.span.len())
    }

    /// Resizes the rows of an image that is cropped to the span, and gives them as columns.
    fn resize_rows(&self, image: &Tensor) -> Result<Tensor> {
        let mut resized = Vec::new();
        for row in image.to_vec::<u8>()?.chunks(self.span.len()) {
            resized.extend(self.windows.iter().map(|Window { span, weights }| {
                let inputs = row[span.start - self.span.start..].iter().zip(weights);
                let sum: i32 = inputs.map(|(&input, weight)| i32::from(input) * weight).sum();
                ((sum + ONE / 2) / ONE).clamp(0, 255) as u8
            }));
        }
        Ok(Tensor::from_vec(resized, (image.size(0), image.size(1), self.windows.len())).transpose(1, 2))
    }
}

/// `image` is bytes, `[channels, height, width]`. Its rows go first, and each pass rounds to bytes.
pub fn resize(image: &Tensor, [down, across]: [Resizing; 2]) -> Result<Tensor> {
    down.resize_rows(&across.resize_rows(&across.crop(&down.crop(image, 1), 2))?)
}
