//! Between rows of blocks and panels.
//!
//! A panel holds the first block of each of its rows, then the second, and so on. A block is cut into *fields*: its
//! `f16` scales, and words of four bytes. The field at byte `at` of a block starts at `at * PANEL_ROWS`, for one row
//! after another.

use std::ops::Range;

use super::Quantization;

/// With this many rows, a word of each fills a cache line.
pub const PANEL_ROWS: usize = 16;

/// Where a block has its `f16` fields, its words, and a word with the fifth bit of each of 32 weights.
fn fields(format: Quantization) -> (Range<usize>, Range<usize>, Option<usize>) {
    let end = format.block_bytes();
    match format {
        Quantization::Q8_0 | Quantization::Q4_0 => (0..2, 2..end, None),
        Quantization::Q5_0 => (0..2, 2..end, Some(2)),
        Quantization::Q5_1 => (0..4, 4..end, Some(4)),
        Quantization::Q4_1 | Quantization::Q4_K | Quantization::Q5_K => (0..4, 4..end, None),
        Quantization::Q6_K => (end - 2..end, 0..end - 2, None),
    }
}

/// Fills `panel` from up to [`PANEL_ROWS`] whole `rows`. The rest of its rows are zeros.
pub fn interleave(format: Quantization, rows: &[u8], panel: &mut [u8]) {
    if rows.len() < panel.len() {
        panel.fill(0);
    }
    let (halves, words, fifth_bits) = fields(format);
    for (row, blocks) in rows.chunks_exact((panel.len() / PANEL_ROWS).max(1)).enumerate() {
        let parts = panel.chunks_exact_mut(PANEL_ROWS * format.block_bytes());
        for (block, part) in blocks.chunks_exact(format.block_bytes()).zip(parts) {
            spread::<2>(block, part, row, &halves);
            spread::<4>(block, part, row, &words);
            if let Some(at) = fifth_bits {
                rearrange_word(&mut part[at * PANEL_ROWS + 4 * row..], SWAPS.into_iter());
            }
        }
    }
}

/// Fills `rows`, which are up to [`PANEL_ROWS`] whole ones, from the first of those in `panel`.
pub fn deinterleave(format: Quantization, panel: &[u8], rows: &mut [u8]) {
    let (halves, words, fifth_bits) = fields(format);
    for (row, blocks) in rows.chunks_exact_mut((panel.len() / PANEL_ROWS).max(1)).enumerate() {
        let parts = panel.chunks_exact(PANEL_ROWS * format.block_bytes());
        for (block, part) in blocks.chunks_exact_mut(format.block_bytes()).zip(parts) {
            collect::<2>(part, block, row, &halves);
            collect::<4>(part, block, row, &words);
            if let Some(at) = fifth_bits {
                rearrange_word(&mut block[at..], SWAPS.into_iter().rev());
            }
        }
    }
}

fn spread<const WIDTH: usize>(block: &[u8], part: &mut [u8], row: usize, bytes: &Range<usize>) {
    let lines = part[bytes.start * PANEL_ROWS..].as_chunks_mut::<WIDTH>().0.as_chunks_mut::<PANEL_ROWS>().0;
    block[bytes.clone()].as_chunks().0.iter().zip(lines).for_each(|(field, line)| line[row] = *field);
}

fn collect<const WIDTH: usize>(part: &[u8], block: &mut [u8], row: usize, bytes: &Range<usize>) {
    let lines = part[bytes.start * PANEL_ROWS..].as_chunks::<WIDTH>().0.as_chunks::<PANEL_ROWS>().0;
    block[bytes.clone()].as_chunks_mut().0.iter_mut().zip(lines).for_each(|(field, line)| *field = line[row]);
}

/// Exchanges of bits, each a mask and a distance, that take bit `4 * step + byte` of a word to bit `8 * byte + step`.
/// One shift then puts the fifth bits of four neighbouring weights beside their other bits.
const SWAPS: [(u32, u32); 4] = [(0x2222_2222, 1), (0x0a0a_0a0a, 3), (0x00cc_00cc, 6), (0x0000_f0f0, 12)];

fn rearrange_word(bytes: &mut [u8], swaps: impl Iterator<Item = (u32, u32)>) {
    let bytes = bytes.first_chunk_mut().expect("the block has this word");
    let swap = |word: u32, (mask, distance): (u32, u32)| {
        let differing = (word ^ word >> distance) & mask;
        word ^ differing ^ differing << distance
    };
    *bytes = swaps.fold(u32::from_le_bytes(*bytes), swap).to_le_bytes();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fifth_bit_moves_to_the_byte_of_its_weight() {
        for weight in 0..32 {
            let mut word = (1u32 << weight).to_le_bytes();
            rearrange_word(&mut word, SWAPS.into_iter());
            assert_eq!(u32::from_le_bytes(word), 1 << (weight % 4 * 8 + weight / 4), "{weight}");
        }
    }
}
