//! Where the windows of a convolution fall, and how many there are.

use std::fmt::Arguments;

use frit_ir::graph::Slide;
use frit_ir::{Dim, Result, Shape};

use super::{Convolution, Padding};
use crate::record::{MOST_ELEMENTS, require};

impl Convolution {
    /// The slide and the output's length along each spatial axis. `shapes` names the operands in errors.
    pub(super) fn windows(&self, pixels: &[Dim], taps: &[Dim], shapes: Arguments) -> Result<(Box<[Slide]>, Shape)> {
        let axes = taps.len();
        let strides = self.stride.resolve("stride", axes, 1)?;
        let dilations = self.dilation.resolve("dilation", axes, 1)?;
        let extras = self.output_padding.resolve("output padding", axes, 0)?;
        let paddings = match &self.padding {
            Padding::Given(padding) => Some(padding.resolve("padding", axes, 0)?),
            Padding::Same => {
                require!(!self.transposed, Shape, "a transposed convolution cannot use `padding_same`");
                let is_dense = strides.iter().all(|&stride| stride == 1);
                require!(is_dense, Shape, "`padding_same` needs a stride of 1, not {strides:?}");
                None
            }
        };

        let (mut slides, mut windows) = (Vec::new(), Shape::new());
        for axis in 0..axes {
            let (length, taps) = (pixels[axis], taps[axis].get());
            let (stride, dilation, extra) = (strides[axis], dilations[axis], extras[axis]);
            require!(taps > 0, Shape, "{shapes}: the kernel is empty");
            // From the first tap to the last.
            let reach = (taps - 1).saturating_mul(dilation);
            require!(reach <= i32::MAX.into(), Shape, "{shapes}: {taps} taps that are {dilation} apart reach too far");
            let padding = paddings.as_ref().map_or(reach / 2, |paddings| paddings[axis]);
            let both_ends = if paddings.is_some() { 2 * padding } else { reach };

            let mut slide = Slide { stride: 1, dilation: dilation as u32, spread: 1, padding: padding as i32 };
            if self.transposed {
                require!(
                    extra < stride.max(dilation),
                    Shape,
                    "the output padding {extra} must be less than the stride {stride} or the dilation {dilation}"
                );
                let fits = length.hint().saturating_mul(stride) <= MOST_ELEMENTS;
                require!(fits, Shape, "{shapes}: {length} pixels with a stride of {stride} make too many");
                let whole = (length - 1) * stride + (reach + 1 + extra);
                require!(length > 0, Shape, "{shapes}: the image is empty");
                require!(whole > both_ends, Shape, "{shapes}: a padding of {padding} crops all {whole} pixels");
                (slide.spread, slide.padding) = (stride as u32, (reach - padding) as i32);
                windows.push(whole - both_ends);
            } else {
                require!(extra == 0, Shape, "only a transposed convolution takes an output padding, here {extra}");
                let (padded, span) = (length + both_ends, reach + 1);
                require!(
                    padded >= span,
                    Shape,
                    "{shapes}: the kernel spans {span} pixels, and the padded input {padded}"
                );
                slide.stride = stride as u32;
                windows.push((padded - span) / stride + 1);
            }
            slides.push(slide);
        }
        Ok((slides.into(), windows))
    }
}
