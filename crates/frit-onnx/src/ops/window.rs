//! Where the windows of a convolution or a pooling fall.

use frit::{Dim, Result, Tensor};

use super::node::Node;
use crate::error::require;
use crate::value::{rounded_up, sizes};

#[derive(Clone, Copy, PartialEq)]
pub enum Padding {
    Given,
    /// As many windows as strides fit the input, with the odd element of padding at the end or at the start.
    Same {
        is_upper: bool,
    },
}

/// The attributes. A list is empty if it is not given.
pub struct Windows {
    pub kernel: Vec<i64>,
    strides: Vec<i64>,
    dilations: Vec<i64>,
    pads: Vec<i64>,
    pub padding: Padding,
}

/// The windows along one axis.
#[derive(Clone, Copy)]
pub struct Slide {
    pub taps: i64,
    pub stride: i64,
    pub dilation: i64,
    /// The padding before and after.
    pub margins: [Dim; 2],
}

impl Slide {
    /// From the first tap to just past the last.
    pub fn span(&self) -> Dim {
        Dim::from(self.taps - 1) * self.dilation + 1
    }

    /// How many whole windows fit `size` and its padding.
    pub fn count(&self, size: Dim) -> Result<Dim> {
        let padded = size + self.margins[0] + self.margins[1];
        require!(
            padded >= self.span(),
            Shape,
            "a window that spans {} does not fit a padded size of {padded}",
            self.span()
        );
        Ok((padded - self.span()) / self.stride + 1)
    }
}

/// Shares padding between the two ends.
pub fn halves(total: Dim, is_upper: bool) -> [Dim; 2] {
    if is_upper { [total / 2, total - total / 2] } else { [total - total / 2, total / 2] }
}

/// The sizes after the batch and the channels.
pub fn pixels(input: &Tensor) -> Result<Vec<Dim>> {
    let sizes = sizes(input)?;
    require!(sizes.len() >= 3, Shape, "the shape {sizes:?} is not a batch, channels and at least one more axis");
    Ok(sizes[2..].to_vec())
}

pub fn each<T>(slides: &[Slide], part: impl Fn(&Slide) -> T) -> Vec<T> {
    slides.iter().map(part).collect()
}

impl Windows {
    pub fn of(node: &mut Node<'_>) -> Result<Self> {
        let choices = [
            ("NOTSET", None),
            ("", None),
            ("VALID", Some(Padding::Given)),
            ("SAME_UPPER", Some(Padding::Same { is_upper: true })),
            ("SAME_LOWER", Some(Padding::Same { is_upper: false })),
        ];
        let (automatic, pads) = (node.choice("auto_pad", &choices)?, node.counts("pads", 0)?);
        require!(
            automatic.is_none() || pads.iter().all(|&pad| pad == 0),
            Format,
            "it has both `auto_pad` and the pads {pads:?}"
        );
        Ok(Self {
            kernel: node.counts("kernel_shape", 1)?,
            strides: node.counts("strides", 1)?,
            dilations: node.counts("dilations", 1)?,
            pads,
            padding: automatic.unwrap_or(Padding::Given),
        })
    }

    /// The windows of `kernel` over an image with these sizes.
    pub fn slides(&self, pixels: &[Dim], kernel: &[i64]) -> Result<Vec<Slide>> {
        let rank = pixels.len();
        require!(kernel.len() == rank, Shape, "the kernel {kernel:?} does not have the axes of the image {pixels:?}");
        require!(
            self.kernel.is_empty() || self.kernel == kernel,
            Shape,
            "`kernel_shape` is {:?}, not {kernel:?}",
            self.kernel
        );
        for (name, list, count) in
            [("strides", &self.strides, rank), ("dilations", &self.dilations, rank), ("pads", &self.pads, 2 * rank)]
        {
            require!(
                list.is_empty() || list.len() == count,
                Shape,
                "`{name}` is {list:?}, but the image has {rank} axes"
            );
        }
        let slide = |axis: usize| {
            let [stride, dilation] = [&self.strides, &self.dilations].map(|list| list.get(axis).copied().unwrap_or(1));
            let margins = [axis, rank + axis].map(|at| self.pads.get(at).copied().unwrap_or(0).into());
            let given = Slide { taps: kernel[axis], stride, dilation, margins };
            let Padding::Same { is_upper } = self.padding else { return given };
            // With a stride of 1 the padding does not depend on the size.
            let rest =
                if stride == 1 { 1.into() } else { pixels[axis] - (rounded_up(pixels[axis], stride) - 1) * stride };
            Slide { margins: halves((given.span() - rest).max(0), is_upper), ..given }
        };
        Ok((0..rank).map(slide).collect())
    }
}

/// A view of each window of `padded`: the last axes become the windows, and then come the taps.
pub fn unfolded(padded: &Tensor, slides: &[Slide]) -> Result<Tensor> {
    let (first, mut windows) = (padded.rank()? - slides.len(), padded.clone());
    for (axis, slide) in (first..).zip(slides) {
        let mut taps = vec![frit::Slice::new(..); windows.rank()?];
        taps.push(frit::Slice::new(..).step(slide.dilation));
        windows = windows.unfold(axis, slide.span(), slide.stride).slice(taps);
    }
    Ok(windows)
}
