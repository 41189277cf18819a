//! Convolution as a product of the filters and the windows, which are never stored.

use frit_ir::Result;
use frit_ir::graph::Slide;

use super::{Ending, Method, Shape};
use crate::language::emit;
use crate::limits::Limits;
use crate::operand::Operand;
use crate::program::Template;
use crate::recipe::Launcher;
use crate::signature::Arguments;

/// Up to this many taps along an axis, their number is part of the kernel, which then divides by a constant.
const FEW_TAPS: i64 = 11;

/// For each axis of pixels: the spread of the input, and the number of taps if they are few.
#[derive(Hash)]
struct Windows(Vec<(u32, Option<i64>)>);

impl Template for Windows {
    fn text(&self, _: &Limits) -> String {
        let (mut left, mut right) = (String::new(), String::new());
        emit!(left, "fn left(item: Index, own: Index, term: Index) -> Real {{\n    var tap = term;");
        emit!(left, "    var at = item * weight_stride0 + own * weight_stride1;");
        emit!(right, "fn right(item: Index, own: Index, term: Index) -> Real {{\n    var tap = term;");
        emit!(right, "    var pixel = own;\n    var at = item * input_stride1;\n    var is_inside = true;");
        for (axis, &(spread, taps)) in self.0.iter().enumerate().rev() {
            let taps = taps.map_or(format!("taps{axis}"), |taps| taps.to_string());
            emit!(left, "    at += modulo(tap, {taps}) * weight_stride{};\n    tap = quotient(tap, {taps});", 3 + axis);
            let window = format!("modulo(pixel, windows{axis}) * stride{axis} - padding{axis}");
            emit!(right, "    let spot{axis} = {window} + modulo(tap, {taps}) * dilation{axis};");
            emit!(right, "    pixel = quotient(pixel, windows{axis});\n    tap = quotient(tap, {taps});");
            // Unsigned, a spot before the input is far beyond it.
            let is_inside = format!("Count(spot{axis}) < Count(length{axis} * {spread})");
            emit!(right, "    is_inside = is_inside && {is_inside} && modulo(spot{axis}, {spread}) == 0;");
            emit!(right, "    at += select(0, quotient(spot{axis}, {spread}), is_inside) * input_stride{};", 3 + axis);
        }
        emit!(left, "    return load_weight(at + tap * weight_stride2);\n}}");
        emit!(right, "    if (!is_inside) {{ return Real(0); }}");
        emit!(right, "    return load_input(at + pixel * input_stride0 + tap * input_stride2);\n}}");
        left + &right
    }
}

pub fn convolution(
    launcher: &mut Launcher<'_>,
    slides: &[Slide],
    operands: [&Operand; 3],
    ending: &Ending<'_>,
) -> Result<()> {
    let [input, weight, result] = operands;
    let columns = result.sizes[0] * result.sizes[3..].iter().product::<i64>();
    let shape =
        Shape { items: result.sizes[1], rows: result.sizes[2], columns, depth: weight.sizes[2..].iter().product() };
    let axis = |(slide, &taps): (&Slide, &i64)| (slide.spread, (taps <= FEW_TAPS).then_some(taps));
    let windows = Windows(slides.iter().zip(&weight.sizes[3..]).map(axis).collect());
    let describe = |arguments: &mut Arguments| {
        for (name, operand) in [("input", input), ("weight", weight)] {
            arguments.read(name, operand);
            arguments.strides(name, &operand.strides);
        }
        for (axis, slide) in slides.iter().enumerate() {
            let [length, taps, windows] = operands.map(|operand| operand.sizes[3 + axis]);
            let (stride, dilation, padding) = (slide.stride.into(), slide.dilation.into(), slide.padding.into());
            let names = ["length", "taps", "windows", "stride", "dilation", "padding"];
            for (name, value) in names.into_iter().zip([length, taps, windows, stride, dilation, padding]) {
                arguments.number(format_args!("{name}{axis}"), value);
            }
            arguments
                .reach((windows * stride + taps * dilation + i64::abs(padding)).max(length * i64::from(slide.spread)));
        }
    };
    // In the gradient of a weight the taps are many, and it is they that run along the input's rows.
    let last = result.sizes.len() - 1;
    let has_many_taps = weight.sizes[last] > result.sizes[last].max(FEW_TAPS);
    let method = Method::of(shape, [weight, input], [true, has_many_taps], launcher.limits());
    super::launch(launcher, (&windows, &describe), shape, method, ending)
}
