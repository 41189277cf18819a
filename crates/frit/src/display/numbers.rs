//! Elements as text.

use frit_ir::{DType, Number, Result};

use super::PrintOptions;
use crate::Tensor;

/// Evaluates, and writes each element in row-major order.
pub(super) fn texts(tensor: &Tensor, options: PrintOptions) -> Result<Vec<String>> {
    let dtype = tensor.dtype()?;
    let bits = match dtype.size_in_bytes() {
        1 => tensor.read::<u8>()?.into_iter().map(u64::from).collect(),
        2 => tensor.read::<u16>()?.into_iter().map(u64::from).collect(),
        4 => tensor.read::<u32>()?.into_iter().map(u64::from).collect(),
        _ => tensor.read::<u64>()?,
    };
    let numbers = bits.into_iter().map(|bits| Number::from_bits(bits, dtype));
    Ok(match dtype {
        DType::Bool => numbers.map(|number| (number.integer() != 0).to_string()).collect(),
        _ if dtype.is_integer() => numbers.map(|number| number.integer().to_string()).collect(),
        _ => floats(&numbers.map(Number::float).collect::<Vec<_>>(), options),
    })
}

/// One style for all, chosen from the finite values that are not zero.
fn floats(values: &[f64], PrintOptions { precision, scientific, .. }: PrintOptions) -> Vec<String> {
    let sizes = || values.iter().map(|value| value.abs()).filter(|size| size.is_finite() && *size != 0.0);
    let (least, greatest) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
    let is_scientific = scientific.unwrap_or(greatest > 1e8 || least < 1e-4 || greatest / least > 1000.0);
    let is_whole = sizes().all(|size| size.fract() == 0.0);
    let format = |value: &f64| match () {
        () if !value.is_finite() => value.to_string(),
        () if is_scientific => format!("{value:.precision$e}"),
        () if is_whole => format!("{value:.0}."),
        () => format!("{value:.precision$}"),
    };
    values.iter().map(format).collect()
}
