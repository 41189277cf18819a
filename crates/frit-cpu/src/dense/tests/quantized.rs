use std::ops::Range;
use std::sync::Mutex;

use frit_ir::quantized::{ALL, PANEL_ROWS, decode, interleave};
use frit_ir::{DType, Quantization};
use half::f16;

use super::{Layout, Operand, Random, View, assert_agree, collect, pools};
use crate::dense::quantized::{Product, Weights, dequantize, gather, matmul};
use crate::dense::{Matrix, Shape, Target};
use crate::pool::Pool;

struct Quantized {
    format: Quantization,
    length: usize,
    /// After one byte, so that they are not aligned.
    panels: Vec<u8>,
    values: Vec<f32>,
}

impl Quantized {
    /// Some rows have one code throughout, which takes the integer sums to their limits.
    fn random(format: Quantization, rows: usize, length: usize, random: &mut Random) -> Self {
        let row_bytes = length / format.block_length() * format.block_bytes();
        let fillers: Vec<_> =
            (0..rows).map(|_| random.pick(&[None, None, None, Some(0), Some(0x80), Some(0xff)])).collect();
        let mut blocks: Vec<u8> = (0..rows * row_bytes)
            .map(|at| fillers[at / row_bytes].unwrap_or_else(|| random.below(256) as u8))
            .collect();
        let (halves, scale): (&[usize], f32) = match format {
            Quantization::Q8_0 => (&[0], 1e-3),
            Quantization::Q4_0 | Quantization::Q5_0 => (&[0], 1e-2),
            Quantization::Q4_1 | Quantization::Q5_1 => (&[0, 2], 1e-2),
            Quantization::Q6_K => (&[208], 1e-4),
            _ => (&[0, 2], 1e-4),
        };
        for block in blocks.chunks_mut(format.block_bytes()) {
            for &at in halves {
                block[at..at + 2].copy_from_slice(&f16::from_f32(random.signed_unit() * scale).to_le_bytes());
            }
        }
        let mut panels = vec![0; 1 + rows.next_multiple_of(PANEL_ROWS) * row_bytes];
        let pairs = blocks.chunks(PANEL_ROWS * row_bytes).zip(panels[1..].chunks_mut(PANEL_ROWS * row_bytes));
        pairs.for_each(|(rows, panel)| interleave(format, rows, panel));
        Self { format, length, panels, values: decode(format, &blocks) }
    }

    fn weights(&self) -> Weights {
        Weights { data: self.panels[1..].as_ptr(), format: self.format, length: self.length }
    }
}

/// Rows that rounding to bytes does not change, some of them with every element at the limit.
fn whole_bytes(rows: usize, depth: usize, layout: Layout, random: &mut Random) -> Operand {
    let fillers: Vec<_> = (0..rows).map(|_| random.pick(&[None, None, Some(127.0), Some(-127.0)])).collect();
    Operand::new(View::new(&[rows, depth], layout, random), DType::F32, |at| {
        let free = if at % depth % 32 == 5 { -127.0 } else { random.below(255) as f32 - 127.0 };
        fillers[at / depth].unwrap_or(free) / (128 << (at % depth / 32 % 3)) as f32
    })
}

fn multiply(pool: &Pool, left: &Operand, right: &Quantized, is_transposed: bool, is_exact: bool) -> Vec<f32> {
    let [rows, depth] = left.view.sizes[..] else { unreachable!() };
    let columns = right.values.len() / depth;
    let [row_stride, column_stride] = left.view.strides[..] else { unreachable!() };
    let reports = Mutex::new(vec![0; rows * columns]);
    let finished = |rows: Range<usize>, part: Range<usize>| {
        let mut reports = reports.lock().unwrap();
        rows.for_each(|row| part.clone().for_each(|column| reports[row * columns + column] += 1));
    };
    let found = collect(&View::new(&[rows, columns], Layout::Dense, &mut Random(0)), |data| {
        let product = Product {
            shape: Shape { rows, columns, depth },
            left: Matrix { data: left.data(), dtype: DType::F32, row_stride, column_stride },
            weights: right.weights(),
            is_transposed,
            out: Target { data, row_stride: columns },
            finished: &finished,
        };
        // SAFETY: each buffer was made for its shape.
        unsafe { matmul(pool, &product, is_exact) };
    });
    assert!(reports.into_inner().unwrap().iter().all(|&count| count == 1));
    found
}

#[test]
fn products_match_plain_loops_for_every_format() {
    let (pools, random) = (pools(), &mut Random(1));
    for format in ALL {
        let sizes = [(1, 1, 1), (1, 83, 3), (2, 16, 2), (3, 1100, 1), (4, 9, 1), (7, 70, 5), (41, 33, 2), (261, 17, 1)];
        for (rows, count, blocks) in sizes.into_iter().chain([(5, 300, 1), (6, 20, 1312 / format.block_length())]) {
            let length = blocks * format.block_length();
            let right = Quantized::random(format, count, length, random);
            for (is_transposed, is_exact) in [(true, false), (true, true), (false, false)] {
                let (depth, columns) = if is_transposed { (length, count) } else { (count, length) };
                let left = whole_bytes(rows, depth, random.pick(&Layout::WRITABLE), random);
                let term = |row: usize, column: usize, step: usize| {
                    let at = if is_transposed { column * length + step } else { step * length + column };
                    left.values[row * depth + step] * f64::from(right.values[at])
                };
                let sum = |at: usize| (0..depth).map(|step| term(at / columns, at % columns, step)).sum();
                let expected: Vec<f64> = (0..rows * columns).map(sum).collect();
                let runs = pools.each_ref().map(|pool| multiply(pool, &left, &right, is_transposed, is_exact));
                assert_agree(
                    &runs,
                    &expected,
                    2e-7 * depth.max(500) as f64,
                    &format!("{format} {rows}x{depth}x{columns}, {is_transposed} {is_exact}"),
                );
            }
        }
    }
}

/// So a prompt gives the same products whether it is read at once or a token at a time.
#[test]
fn a_row_has_the_same_bits_alone_and_among_others() {
    let (pool, random) = (Pool::new(2), &mut Random(2));
    for format in ALL {
        let right = Quantized::random(format, 40, 1280, random);
        let left = Operand::random(&[9, 1280], Layout::Dense, DType::F32, random);
        let first = Operand::new(View::new(&[1, 1280], Layout::Dense, random), DType::F32, |at| left.values[at] as f32);
        assert_eq!(multiply(&pool, &first, &right, true, false), multiply(&pool, &left, &right, true, false)[..40]);
    }
}

#[test]
fn odd_activations_spoil_their_own_row_and_no_other() {
    let (pool, random) = (Pool::new(1), &mut Random(3));
    for format in ALL {
        let right = Quantized::random(format, 5, 256, random);
        let element = |at: usize| match (at / 256, at % 256) {
            (0, 77) => f32::NAN,
            (1, 3) => f32::NEG_INFINITY,
            (2, _) => 1e-42,
            (3, _) => 1e30,
            _ => 0.0,
        };
        let left = Operand::new(View::new(&[5, 256], Layout::Dense, random), DType::F32, element);
        let found = multiply(&pool, &left, &right, true, false);
        assert!(found[..10].iter().all(|value| !value.is_finite()), "{format}: {found:?}");
        assert!(found[10..15].iter().all(|value| value.abs() < 1e-38), "{format}: {found:?}");
        for (found, weights) in found[15..20].iter().zip(right.values.chunks(256)) {
            assert!((found / 1e30 - weights.iter().sum::<f32>()).abs() < 1e-3, "{format}");
        }
        assert_eq!(found[20..], [0.0; 5]);
    }
}

#[test]
fn rows_are_dequantized_and_gathered_bit_for_bit() {
    let (pool, random) = (Pool::new(3), &mut Random(4));
    let bits = |values: &[f32]| values.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
    for (format, (rows, blocks)) in ALL.into_iter().flat_map(|format| [(1, 1), (16, 2), (37, 9)].map(|it| (format, it)))
    {
        let length = blocks * format.block_length();
        let table = Quantized::random(format, rows, length, random);
        let view = View::new(&[rows, length], Layout::Dense, random);
        // SAFETY: each buffer was made for its shape.
        let whole = collect(&view, |out| unsafe { dequantize(&pool, table.weights(), [1, rows], out) }.unwrap());
        assert_eq!(bits(&whole), bits(&table.values), "{format}");
        let backwards = |row| Ok(rows - 1 - row);
        // SAFETY: likewise.
        let chosen = collect(&view, |out| unsafe { gather(&pool, table.weights(), rows, &backwards, out) }.unwrap());
        assert_eq!(bits(&chosen), bits(&table.values.rchunks(length).collect::<Vec<_>>().concat()), "{format}");
    }
}
