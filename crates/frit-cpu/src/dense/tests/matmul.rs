use std::sync::Mutex;

use super::*;
use crate::dense::{Matrix, Product, matmul};

/// Batches, rows, depth and columns.
const SHAPES: &[[usize; 4]] = &[
    // Empty.
    [0, 3, 4, 5],
    [2, 0, 4, 5],
    [2, 3, 4, 0],
    [2, 40, 0, 50],
    // Few rows, then few columns.
    [1, 1, 1, 1],
    [1, 1, 203, 517],
    [2, 2, 64, 131],
    [1, 5, 3, 2100],
    [1, 14, 131, 70],
    [1, 1, 4133, 515],
    [1, 517, 203, 1],
    [1, 2100, 3, 3],
    [3, 75, 137, 7],
    // Packed: one block, several of columns, several of depth, narrow ones, and a single panel.
    [1, 24, 32, 48],
    [2, 61, 37, 83],
    [1, 25, 9, 1100],
    [1, 55, 1061, 141],
    [1, 20, 130, 300],
    [1, 403, 45, 11],
    // Many small ones.
    [301, 4, 4, 4],
    [37, 19, 8, 17],
    // Divided by depth.
    [1, 1, 20_001, 1],
    [2, 19, 6200, 21],
];

/// Multiplies two `[batches, _, _]` operands on each pool, and checks the product and the calls to the epilogue.
///
/// It does so again with `right` as a constant, where it can be one, and says whether that was packed.
fn check(pools: &[Pool], left: &Operand, right: &Operand) -> bool {
    let ([batches, rows, depth], columns) = (left.view.sizes[..].try_into().unwrap(), right.view.sizes[2]);
    let case = format!("{} {:?} by {} {:?}", left.dtype, left.view, right.dtype, right.view);
    let mut expected = vec![0.0; batches * rows * columns];
    for (index, &factor) in left.values.iter().enumerate() {
        let (row, step) = (index / depth, index % depth);
        let weights = &right.values[(row / rows * depth + step) * columns..][..columns];
        expected[row * columns..].iter_mut().zip(weights).for_each(|(sum, weight)| *sum += factor * weight);
    }

    let matrix = |operand: &Operand| {
        let strides = &operand.view.strides;
        Matrix { data: operand.data(), dtype: operand.dtype, row_stride: strides[1], column_stride: strides[2] }
    };
    let batch_strides = [left.view.strides[0], right.view.strides[0]];
    let batch_offsets = &|batch| batch_strides.map(|stride| batch as isize * stride);
    let constant = right.as_constant().filter(|_| batches == 1 || batch_strides[1] == 0);
    let (left, right) = (matrix(left), matrix(right));
    let view = View::new(&[expected.len()], Layout::Dense, &mut Random(0));
    let run = |pool, constant| {
        let reported = Mutex::new(vec![None; expected.len()]);
        let elements = collect(&view, |out| {
            let product = &Product { rows, columns, depth, left, right, out, batches, batch_offsets };
            // SAFETY: the operands and `out` have the sizes in `product`, and a finished block may be read.
            unsafe {
                matmul(pool, product, constant, &|batch, block_rows, block_columns| {
                    let mut reported = reported.lock().unwrap();
                    for start in block_rows.map(|row| (batch * rows + row) * columns) {
                        for index in block_columns.clone().map(|column| start + column) {
                            let bits = (*{ product }.out.add(index)).to_bits();
                            assert!(reported[index].replace(bits).is_none(), "{case}: {index} finished twice");
                        }
                    }
                });
            }
        });
        let final_bits = elements.iter().map(|element| Some(element.to_bits()));
        assert!(final_bits.eq(reported.into_inner().unwrap()), "{case}: an element was not reported when final");
        elements
    };
    let mut runs: Vec<_> = pools.iter().map(|pool| run(pool, None)).collect();
    runs.extend(pools.iter().rev().filter_map(|pool| Some(run(pool, Some(constant.as_ref()?)))));
    assert_agree(&runs, &expected, 2e-7 * (depth + 4) as f64, &case);
    constant.is_some_and(|constant| constant.packed_formats() == [Format::ColumnPanels])
}

#[test]
fn every_method_handles_every_layout() {
    let (pools, random) = (pools(), &mut Random(1));
    for &[batches, rows, depth, columns] in SHAPES {
        for left_layout in Layout::ALL {
            for right_layout in Layout::ALL {
                let left = Operand::random(&[batches, rows, depth], left_layout, random.pick(&DTYPES), random);
                let right = Operand::random(&[batches, depth, columns], right_layout, random.pick(&DTYPES), random);
                check(&pools, &left, &right);
            }
        }
    }
}

#[test]
fn a_constant_is_packed_where_that_pays_and_changes_no_bit() {
    let (pools, random) = (pools(), &mut Random(4));
    let packed = [[16, 131, 141], [17, 1601, 83], [521, 33, 305], [19, 6200, 21]].map(|shape| (shape, true));
    let unpacked = [[1, 9, 2100], [8, 50, 90], [90, 50, 8], [1100, 20, 20]].map(|shape| (shape, false));
    for ([rows, depth, columns], is_packed) in packed.into_iter().chain(unpacked) {
        for layout in Layout::WRITABLE {
            let left = Operand::random(&[1, rows, depth], random.pick(&Layout::ALL), random.pick(&DTYPES), random);
            let right = Operand::random(&[1, depth, columns], layout, DType::F32, random);
            assert_eq!(check(&pools, &left, &right), is_packed, "{rows} by {depth} by {columns}");
        }
    }
}

#[test]
fn a_few_rows_get_the_same_bits_streamed_and_packed() {
    let (pools, random) = (pools(), &mut Random(5));
    for [rows, depth, columns] in [[1, 150, 90], [7, 1700, 203], [8, 5000, 37], [5, 800, 1100]] {
        for layout in Layout::WRITABLE {
            let left = Operand::random(&[1, rows, depth], random.pick(&Layout::ALL), random.pick(&DTYPES), random);
            let right = Operand::random(&[1, depth, columns], layout, DType::F32, random);
            assert_eq!(check(&pools, &left, &right), right.view.strides[1] != 1, "{:?}", right.view);
        }
    }
}

#[test]
fn every_remainder_is_handled() {
    let (pools, random) = ([Pool::new(1)], &mut Random(2));
    for _ in 0..4000 {
        let [rows, depth, columns] = [26, 42, 42].map(|bound| 1 + random.below(bound));
        let [left, right] = [[1, rows, depth], [1, depth, columns]]
            .map(|sizes| Operand::random(&sizes, random.pick(&Layout::ALL), random.pick(&DTYPES), random));
        check(&pools, &left, &right);
    }
}

#[test]
fn a_lone_row_handles_every_remainder_of_long_runs() {
    let (pools, random) = (pools(), &mut Random(7));
    for depth in 512..=576 {
        for dtype in DTYPES {
            let left = Operand::random(&[1, 1, depth], random.pick(&Layout::ALL), random.pick(&DTYPES), random);
            let right = Operand::random(&[1, depth, 1 + random.below(70)], Layout::Transposed, dtype, random);
            check(&pools, &left, &right);
        }
    }
}

/// Some processors have a kernel for these alone.
#[test]
fn two_bf16_operands_handle_every_remainder() {
    let (pools, random) = (pools(), &mut Random(6));
    let small = (0..300).map(|_| [16 + random.below(14), 1 + random.below(70), 9 + random.below(130)]).collect();
    for [rows, depth, columns] in [small, vec![[101, 2051, 70], [17, 4099, 19], [530, 33, 300]]].concat() {
        for layout in [Layout::Dense, Layout::Transposed] {
            let left = Operand::random(&[1, rows, depth], Layout::Padded, DType::BF16, random);
            check(&pools, &left, &Operand::random(&[1, depth, columns], layout, DType::BF16, random));
        }
    }
}

#[test]
fn infinities_and_nan_reach_only_their_own_outputs() {
    let (pools, random) = (pools(), &mut Random(3));
    for [rows, depth, columns] in [[2, 13, 37], [37, 13, 2], [23, 13, 37], [1, 531, 37]] {
        for layout in [Layout::Dense, Layout::Transposed] {
            for dtype in DTYPES {
                let [left, right] = [[1, rows, depth], [1, depth, columns]].map(|sizes| {
                    Operand::new(View::new(&sizes, layout, random), dtype, |_| match random.below(3 * depth + 1) {
                        0 => random.pick(&[f32::INFINITY, f32::NEG_INFINITY, f32::NAN]),
                        _ => random.pick(&[0.0, 1.0, -2.0, 0.5]),
                    })
                });
                check(&pools, &left, &right);
            }
        }
    }
}
