//! Rounding weights into blocks. The arithmetic is that of GGUF's other writers, so the bytes are the same as theirs.

use half::f16;

use super::Quantization;
use crate::{Error, Result};

/// The formats with blocks of 256 need a search for their scales, which is not done here.
pub fn can_encode(format: Quantization) -> bool {
    format.block_length() == 32
}

/// Fills `blocks` from `weights`, in a format that [`can_encode`] allows.
pub fn encode(format: Quantization, weights: &[f32], blocks: &mut [u8]) -> Result<()> {
    for (weights, block) in weights.as_chunks::<32>().0.iter().zip(blocks.chunks_exact_mut(format.block_bytes())) {
        // The first of the greatest magnitude, with its sign.
        let is_further = |next: f32, best: f32| next.abs() > best.abs() || next.is_nan();
        let extreme = weights.iter().copied().reduce(|best, next| if is_further(next, best) { next } else { best });
        let extreme = extreme.unwrap_or(0.0);
        let (has_fifth_bit, levels) =
            if matches!(format, Quantization::Q5_0 | Quantization::Q5_1) { (true, 32.0) } else { (false, 16.0) };
        let (scale, minimum) = match format {
            Quantization::Q8_0 => (extreme.abs() / 127.0, None),
            Quantization::Q4_0 | Quantization::Q5_0 => (extreme / (-levels / 2.0), None),
            _ => {
                let [least, greatest] = [f32::min, f32::max].map(|pick| weights.iter().copied().fold(extreme, pick));
                ((greatest - least) / (levels - 1.0), Some(least))
            }
        };
        let mut rest = &mut *block;
        for field in [scale].into_iter().chain(minimum).map(f16::from_f32) {
            if !field.is_finite() || extreme.is_nan() {
                return Err(Error::msg(format!("{format} cannot hold the value {extreme:?}")));
            }
            rest = put(rest, &field.to_le_bytes());
        }

        let inverse = Some(scale.recip()).filter(|inverse| inverse.is_finite()).unwrap_or(0.0);
        if format == Quantization::Q8_0 {
            put(rest, &weights.map(|weight| ((weight * inverse).round() as i8).cast_unsigned()));
            continue;
        }
        let (origin, rounding) = minimum.map_or((0.0, levels / 2.0 + 0.5), |minimum| (minimum, 0.5));
        let codes = weights.map(|weight| ((weight - origin) * inverse + rounding).min(levels - 1.0) as u8);
        if has_fifth_bit {
            let bits = codes.iter().rev().fold(0u32, |bits, code| bits << 1 | u32::from(code >> 4));
            rest = put(rest, &bits.to_le_bytes());
        }
        put(rest, &std::array::from_fn::<_, 16, _>(|at| codes[at] & 15 | codes[16 + at] << 4));
    }
    Ok(())
}

/// Writes `bytes` at the start of `target`, and gives what follows them.
fn put<'a>(target: &'a mut [u8], bytes: &[u8]) -> &'a mut [u8] {
    let (start, rest) = target.split_at_mut(bytes.len());
    start.copy_from_slice(bytes);
    rest
}
