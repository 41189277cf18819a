//! What each format's bytes mean, one weight at a time. The back ends' kernels are tested against this.

use half::f16;

use super::{PANEL_ROWS, Quantization, deinterleave};

/// The weights of some whole blocks.
pub fn decode(format: Quantization, blocks: &[u8]) -> Vec<f32> {
    let weights = |block| (0..format.block_length()).map(move |at| weight(format, block, at));
    blocks.chunks_exact(format.block_bytes()).flat_map(weights).collect()
}

/// The weights of a panel's [`PANEL_ROWS`] rows, one row after another.
pub fn decode_panel(format: Quantization, panel: &[u8]) -> Vec<f32> {
    debug_assert!(panel.len().is_multiple_of(PANEL_ROWS * format.block_bytes()));
    let mut rows = vec![0; panel.len()];
    deinterleave(format, panel, &mut rows);
    decode(format, &rows)
}

fn weight(format: Quantization, block: &[u8], at: usize) -> f32 {
    let half = |byte: usize| f16::from_le_bytes([block[byte], block[byte + 1]]).to_f32();
    let bits = |byte: usize, first: usize, count: u32| block[byte] >> first & ((1 << count) - 1);
    // Of each run of `2 * span` weights, the first half has the low four bits of `span` bytes, and the second the high.
    let nibble = |start: usize, span: usize| bits(start + at / (2 * span) * span + at % span, at / span % 2 * 4, 4);
    let fifth_bit = |start: usize| bits(start + at / 8, at % 8, 1) << 4;
    let (group, within) = (at / 32, at % 32);
    // Eight scales and eight minimums of six bits share twelve bytes.
    let scaled_by_group = |code: u8| {
        let [scale, minimum] = [0, 1].map(|kind| match group {
            0..4 => bits(4 + 4 * kind + group, 0, 6),
            _ => bits(8 + group, 4 * kind, 4) | bits(4 * kind + group, 6, 2) << 4,
        });
        half(0) * f32::from(scale) * f32::from(code) - half(2) * f32::from(minimum)
    };
    match format {
        Quantization::Q8_0 => half(0) * f32::from(block[2 + at].cast_signed()),
        Quantization::Q4_0 => half(0) * (f32::from(nibble(2, 16)) - 8.0),
        Quantization::Q4_1 => half(0) * f32::from(nibble(4, 16)) + half(2),
        Quantization::Q5_0 => half(0) * (f32::from(nibble(6, 16) | fifth_bit(2)) - 16.0),
        Quantization::Q5_1 => half(0) * f32::from(nibble(8, 16) | fifth_bit(4)) + half(2),
        Quantization::Q4_K => scaled_by_group(nibble(16, 32)),
        Quantization::Q5_K => scaled_by_group(nibble(48, 32) | bits(16 + within, group, 1) << 4),
        Quantization::Q6_K => {
            let code = nibble(0, 64) | bits(128 + group / 4 * 32 + within, group % 4 * 2, 2) << 4;
            half(208) * f32::from(block[192 + at / 16].cast_signed()) * (f32::from(code) - 32.0)
        }
    }
}
