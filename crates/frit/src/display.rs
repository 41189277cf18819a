//! Printing tensors.

use std::fmt::{self, Write};

use frit_ir::{DType, Number, Result};

use crate::Tensor;

const PRECISION: usize = 4;
const LINE_WIDTH: usize = 80;

/// A tensor with more elements than this shows only the edges of each axis.
const THRESHOLD: usize = 1000;
const EDGE_ITEMS: usize = 3;

/// The shape and dtype, or the error. Computes nothing.
impl fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ok(value) => write!(formatter, "Tensor[{:?}, {}]", &value.shape()[..], value.dtype()),
            Err(error) => write!(formatter, "Tensor[failed: {error}]"),
        }
    }
}

/// Evaluates, and shows the elements above the shape and dtype. A precision, as in `{:.2}`, sets the decimals.
impl fmt::Display for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Grid::new(self, formatter.precision().unwrap_or(PRECISION)) {
            Ok(grid) => grid.write(formatter).and_then(|()| write!(formatter, "\n{self:?}")),
            Err(error) => write!(formatter, "{:?}", Self(Err(error))),
        }
    }
}

/// The elements that are shown, as text.
struct Grid {
    /// For each axis, how many positions are shown, and whether some are left out in the middle.
    axes: Vec<(usize, bool)>,
    items: Vec<String>,
    width: usize,
}

impl Grid {
    fn new(tensor: &Tensor, precision: usize) -> Result<Self> {
        crate::eval([tensor])?;
        let (shape, dtype) = (tensor.shape()?, tensor.dtype()?);
        let is_large = shape.iter().product::<usize>() > THRESHOLD;
        let (mut shown, mut axes) = (tensor.clone(), Vec::new());
        for (axis, &size) in shape.iter().enumerate() {
            let is_cut = is_large && size > 2 * EDGE_ITEMS;
            if is_cut {
                shown = Tensor::cat([0, size - EDGE_ITEMS].map(|start| shown.narrow(axis, start, EDGE_ITEMS)), axis);
            }
            axes.push((if is_cut { 2 * EDGE_ITEMS } else { size }, is_cut));
        }
        let bits = match dtype.size_in_bytes() {
            1 => shown.read::<u8>()?.into_iter().map(u64::from).collect(),
            2 => shown.read::<u16>()?.into_iter().map(u64::from).collect(),
            4 => shown.read::<u32>()?.into_iter().map(u64::from).collect(),
            _ => shown.read::<u64>()?,
        };
        let numbers = bits.into_iter().map(|bits| Number::from_bits(bits, dtype));
        let items: Vec<String> = match dtype {
            DType::Bool => numbers.map(|number| (number.integer() != 0).to_string()).collect(),
            _ if dtype.is_integer() => numbers.map(|number| number.integer().to_string()).collect(),
            _ => format_floats(&numbers.map(Number::float).collect::<Vec<_>>(), precision),
        };
        Ok(Self { axes, width: items.iter().map(String::len).max().unwrap_or(0), items })
    }

    fn write(&self, out: &mut impl Write) -> fmt::Result {
        match (&self.axes[..], &self.items[..]) {
            (_, []) => out.write_str("[]"),
            ([], [only]) => write!(out, "[{only}]"),
            _ => self.write_axis(out, 0, &self.items),
        }
    }

    fn write_axis(&self, out: &mut impl Write, axis: usize, items: &[String]) -> fmt::Result {
        let ((count, is_cut), is_last) = (self.axes[axis], axis + 1 == self.axes.len());
        let (indent, per_line) = (" ".repeat(axis + 1), (LINE_WIDTH / (self.width + 2)).max(1));
        out.write_char('[')?;
        for (position, part) in items.chunks(items.len() / count).enumerate() {
            match (position, is_last, is_cut && position == EDGE_ITEMS) {
                (0, ..) => {}
                (_, true, true) => out.write_str(", ..., ")?,
                (_, false, true) => write!(out, ",\n{indent}...\n{indent}")?,
                (_, true, _) if position % per_line != 0 => out.write_str(", ")?,
                _ => write!(out, ",\n{indent}")?,
            }
            if is_last { write!(out, "{:>1$}", part[0], self.width)? } else { self.write_axis(out, axis + 1, part)? }
        }
        out.write_char(']')
    }
}

/// One style for all, chosen from the finite values that are not zero.
fn format_floats(values: &[f64], precision: usize) -> Vec<String> {
    let sizes = || values.iter().map(|value| value.abs()).filter(|size| size.is_finite() && *size != 0.0);
    let (least, greatest) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
    let is_scientific = greatest > 1e8 || least < 1e-4 || greatest / least > 1000.0;
    let is_whole = sizes().all(|size| size.fract() == 0.0);
    let format = |value: &f64| match () {
        () if !value.is_finite() => value.to_string(),
        () if is_scientific => format!("{value:.precision$e}"),
        () if is_whole => format!("{value:.0}."),
        () => format!("{value:.precision$}"),
    };
    values.iter().map(format).collect()
}
