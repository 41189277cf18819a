//! Operations whose method depends on sizes and dtypes, on both sides of each threshold, against plain Rust.

use std::cmp::Ordering;

use frit::nn::{Convolution, Interpolation};
use frit::prelude::*;

use crate::{assert_within, data, floats};

/// Stored whole numbers from 0 up to `limit`, in no order.
fn whole(shape: &[usize], limit: u64) -> Tensor {
    let mixed = |at: u64| (at + limit).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let element = |at: u64| ((mixed(mixed(at) >> 29 & 0xffff_ffff) >> 8) % limit) as i64;
    Tensor::from_vec((0..shape.iter().product::<usize>() as u64).map(element).collect(), shape)
}

/// The same values, stored with the last two axes exchanged.
fn column_major(x: &Tensor) -> Tensor {
    let turned = x.transpose(-1, -2);
    Tensor::from_vec(floats(&turned), turned.shape().unwrap()).to_dtype(x.dtype().unwrap()).transpose(-1, -2)
}

fn kernels(result: Tensor) -> String {
    format!("{:#}", frit::explain([result]).unwrap())
}

#[test]
fn products_of_every_shape_layout_and_dtype_are_exact_on_whole_numbers() {
    let large = [[1, 61, 53, 67], [1, 7, 801, 13], [1, 150, 5, 700], [3, 13, 400, 97], [1, 3, 3, 3]];
    let loops =
        [[700, 3, 3, 3], [1100, 4, 4, 1], [300, 1, 64, 1], [1, 1, 70_001, 1], [1, 2, 130, 131], [1, 130, 1, 131]];
    for [batch, rows, depth, columns] in large.into_iter().chain(loops) {
        let (left, right) = (whole(&[batch, rows, depth], 7) - 3, whole(&[batch, depth, columns], 9) - 4);
        let (x, y) = (floats(&left), floats(&right));
        let element = |at: usize| {
            let (row, column) = (at / columns, at / (rows * columns) * depth * columns + at % columns);
            (0..depth).map(|step| x[row * depth + step] * y[column + step * columns]).sum::<f64>() as i64 + 1
        };
        let expected = Tensor::from_vec((0..batch * rows * columns).map(element).collect(), [batch, rows, columns]);
        for dtype in [DType::F64, DType::F32, DType::I8, DType::U32] {
            let [left, right] = [&left, &right].map(|it| it.to_dtype(dtype));
            let expected = floats(&expected.to_dtype(dtype));
            for (left, right) in
                [(column_major(&left), column_major(&right)), (left.flip(2), right.flip(1)), (left, right)]
            {
                assert!(floats(&(left.matmul(right) + 1)) == expected, "{dtype} {:?}", [batch, rows, depth, columns]);
            }
        }
    }
}

#[test]
fn a_product_is_loops_only_where_tiles_would_be_empty() {
    let is_tuned = |left: &[usize], right: &[usize], dtype| {
        kernels(data(left).to_dtype(dtype).matmul(data(right).to_dtype(dtype))).contains(": matmul")
    };
    assert!(is_tuned(&[64, 64], &[64, 64], DType::F64) && is_tuned(&[1, 500], &[500, 500], DType::F32));
    assert!(!is_tuned(&[1, 500], &[500, 500], DType::F64) && !is_tuned(&[100_000], &[100_000], DType::F32));
    assert!(!is_tuned(&[5000, 3, 3], &[5000, 3, 3], DType::BF16) && !is_tuned(&[500, 1], &[1, 500], DType::F32));
}

#[test]
fn convolutions_of_doubles_are_products_with_the_gradients_of_the_tuned_kernel() {
    let plain = Convolution::new().stride([2, 3]).padding([1, 2]).dilation([2, 1]).groups(2);
    for options in [plain.clone(), plain.clone().transposed().output_padding([1, 2]), plain.transposed().padding(9)] {
        let results = |dtype| {
            let inputs = [data(&[2, 10, 9, 8]), data(&[10, 5, 3, 4])].map(|it| it.to_dtype(dtype));
            let (y, pullback) = frit::vjp(|[x, weight]| Ok(options.apply(x, weight)), inputs).unwrap();
            let [dx, dw] = pullback.call([data(&y.shape().unwrap()).to_dtype(dtype)]).unwrap();
            [y, dx, dw]
        };
        for (double, single) in results(DType::F64).into_iter().zip(results(DType::F32)) {
            assert!(kernels(double.clone()).contains(": matmul"));
            assert_within(&double, &floats(&single), 1e-4);
        }
    }
}

#[test]
fn every_way_of_sorting_is_stable() {
    let order = |x: f64, y: f64| x.partial_cmp(&y).unwrap_or_else(|| x.is_nan().cmp(&y.is_nan()));
    for length in [2, 20, 21, 200, 768, 5000] {
        let (few, many) = (whole(&[3, length], 50) - 25, whole(&[3, length], 1 << 40));
        let special = few.eq(3).select(f32::NAN, few.eq(4).select(-0.0, few.eq(5).select(f32::INFINITY, &few / 7)));
        // These differ only in bits that have no room beside a position.
        let close = few.eq(0).select(-1e9, many.to_dtype(DType::F64) * 1e-20 + 1.0);
        let lines =
            [special.to_dtype(DType::BF16), special, close, few.to_dtype(DType::I8), few.gt(0), few.gt(99), many];
        for x in lines.iter().flat_map(|x| [x.clone(), column_major(x)]) {
            for (count, descending) in [
                (length, false),
                (length, true),
                (1, true),
                (length.min(13), true),
                (length / 9, false),
                (length / 2, true),
            ] {
                let (values, positions) = if descending { x.topk(count, 1) } else { x.topk_smallest(count, 1) };
                let first_of = |line: &[f64]| {
                    let mut places: Vec<usize> = (0..length).collect();
                    let turn = if descending { Ordering::reverse } else { |order| order };
                    places.sort_by(|&left, &right| turn(order(line[left], line[right])));
                    places.into_iter().take(count).map(|at| at as f64)
                };
                let expected: Vec<f64> = floats(&x).chunks(length).flat_map(first_of).collect();
                assert!(floats(&positions) == expected, "{count} of {length}, {:?}", x.dtype());
                assert_within(&values, &floats(&x.gather(1, positions)), 0.0);
            }
        }
    }
}

#[test]
fn scans_of_any_shape_follow_each_line() {
    let short = [
        [1, 5, 1],
        [9001, 3, 1],
        [99, 2, 1],
        [65, 4, 1],
        [7, 33, 1],
        [3, 50, 2],
        [1, 50, 3],
        [2, 9, 70],
        [1, 20, 2100],
    ];
    for shape @ [_, length, inner] in short.into_iter().chain([[1, 200_003, 1], [2, 70_001, 3]]) {
        let x = whole(&shape, 9) - 4;
        let running = |combine: fn(f64, f64) -> f64| {
            let mut all = floats(&x);
            (0..all.len())
                .filter(|at| at / inner % length > 0)
                .for_each(|at| all[at] = combine(all[at - inner], all[at]));
            all
        };
        let sums = running(|total, next| total + next);
        assert!(
            floats(&x.cumsum(1)) == sums && floats(&column_major(&x.to_dtype(DType::F32)).cumsum(1)) == sums,
            "{shape:?}"
        );
        assert!(floats(&x.cummin(1).0) == running(f64::min), "{shape:?}");
    }
}

#[test]
fn scatters_that_threads_share_keep_their_order_and_check_every_index() {
    for shape @ [outer, length, inner] in
        [[1, 40_000, 1], [70, 500, 1], [1, 300, 200], [9, 2000, 3], [3, 100, 150], [1, 900, 40]]
    {
        let (base, source) = (whole(&[outer, 50, inner], 5), whole(&shape, 1000));
        for index in [whole(&shape, 100) - 50, whole(&[1, length, 1], 50).expand(shape)] {
            let (mut added, mut written, mut read) = (floats(&base), floats(&base), floats(&source));
            let table = floats(&base);
            for (at, (chosen, value)) in floats(&index).into_iter().zip(&mut read).enumerate() {
                let place = (at / (length * inner) * 50 + chosen.rem_euclid(50.0) as usize) * inner + at % inner;
                (added[place], written[place], *value) = (added[place] + *value, *value, table[place]);
            }
            assert!(floats(&base.scatter_add(1, &index, &source)) == added, "{shape:?}");
            assert!(floats(&base.scatter(1, &index, &source)) == written, "{shape:?}");
            assert!(floats(&base.gather(1, &index)) == read, "{shape:?}");
            for wrong in [50, -51].map(|wrong| index.slice_set(s![-1, -1, -1], wrong)) {
                for result in [base.scatter(1, &wrong, &source), base.gather(1, &wrong)] {
                    assert_eq!(frit::eval([result]).unwrap_err().kind(), frit::ErrorKind::Index);
                }
            }
        }
    }
}

#[test]
fn a_sum_down_a_few_columns_has_long_rows() {
    for columns in [2, 8, 17, 200] {
        let x = whole(&[9001, columns], 100);
        let all = floats(&x);
        let expected: Vec<f64> = (0..columns).map(|column| all[column..].iter().step_by(columns).sum()).collect();
        assert_within(&x.to_dtype(DType::F32).sum(0), &expected, 0.0);
    }
    assert!(kernels(data(&[8192, 8]).sum(0)).contains("sizes [2, 256, 128]"));
}

#[test]
fn strided_lines_are_sorted_as_contiguous_ones_are() {
    for dtype in [DType::U8, DType::BF16, DType::F32, DType::I64] {
        let stored = whole(&[3, 150, 75], 100).to_dtype(dtype);
        frit::eval([&stored]).unwrap();
        for x in [stored.clone(), stored.narrow(2, 1, 3), stored.narrow(2, 2, 70).flip(1), stored.transpose(0, 2)] {
            let rows = x.transpose(1, 2);
            let rows = Tensor::from_vec(floats(&rows), rows.shape().unwrap());
            for count in [5, 150] {
                let (found, expected) = (x.topk(count, 1), rows.topk(count, 2));
                assert_eq!(floats(&found.0.transpose(1, 2)), floats(&expected.0));
                assert_eq!(floats(&found.1.transpose(1, 2)), floats(&expected.1));
            }
        }
    }
}

#[test]
fn a_line_too_long_for_the_cache_is_sorted_stably() {
    let spread = whole(&[700_001], 1 << 40);
    for x in
        [(&spread % 5000 - 2500) / 7, spread.to_dtype(DType::F64), (&spread % 8).eq(0).select(&spread, &spread % 4000)]
    {
        let (all, mut places) = (floats(&x), (0..700_001).collect::<Vec<u32>>());
        places.sort_by(|&left, &right| all[left as usize].total_cmp(&all[right as usize]));
        assert!(floats(&x.argsort(0)).into_iter().eq(places.into_iter().map(f64::from)), "{:?}", x.dtype());
    }
}

#[test]
fn scans_of_narrow_integers_read_them_where_they_lie() {
    for shape in [[5, 700], [700, 5], [1, 150_001]] {
        for dtype in [DType::Bool, DType::U8, DType::I32] {
            let x = (whole(&shape, 600) - 300).to_dtype(dtype);
            let wide = x.to_dtype(DType::F64);
            frit::eval([&x, &wide]).unwrap();
            assert!(kernels(x.cumsum(1)).starts_with("1 kernel"), "{}", kernels(x.cumsum(1)));
            assert!((0..2).all(|axis| floats(&x.cumsum(axis)) == floats(&wide.cumsum(axis))), "{dtype}");
        }
    }
}

#[test]
fn weighted_sums_of_gathered_slices_are_one_kernel() {
    let shapes = [[1, 9, 1], [1, 50, 2100], [21, 50, 1], [3, 7, 13], [2, 30, 5], [2, 30, 2], [11, 900, 40]];
    for shape @ [_, length, _] in shapes {
        for (outputs, terms, dtype) in
            [(1, 2, DType::F64), (37, 5, DType::U8), (300, 3, DType::BF16), (6, 70, DType::F32)]
        {
            let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
            let index = whole(&[outputs, terms], 2 * length as u64) - length as i64;
            let (x, weights) =
                (whole(&shape, 200).to_dtype(dtype), (whole(&[outputs, terms, 1], 9) - 4).to_dtype(wide));
            frit::eval([&x, &index, &weights]).unwrap();
            let in_integers = x.to_dtype(DType::I64).index_select(1, &index) * weights.to_dtype(DType::I64);
            let expected = floats(&in_integers.sum(2));

            let bags = |x: &Tensor, index: &Tensor| (&weights * x.index_select(1, index).to_dtype(wide)).sum(2);
            let turned = (x.index_select(1, index.t()).to_dtype(wide) * weights.transpose(0, 1)).sum(1);
            let sums = bags(&x, &index);
            assert!(kernels(sums.clone()).starts_with("1 kernel"), "{}", kernels(sums));
            for sums in [sums, turned, bags(&column_major(&x), &index)] {
                assert!(floats(&sums) == expected, "{shape:?}, {outputs} of {terms}");
            }
            for wrong in [length as i64, -1 - length as i64] {
                let sums = bags(&x, &index.slice_set(s![-1, -1], wrong));
                assert_eq!(frit::eval([sums]).unwrap_err().kind(), frit::ErrorKind::Index);
            }
        }
    }
    // Weights that follow the columns as well are left to the fuser.
    let (x, index) = (tensor![[1.0, 2.0], [3.0, 4.0]], tensor![[0, 1], [1, 1]]);
    assert_within(&(x.index_select(0, index) * &x).sum(1), &[10.0, 20.0, 12.0, 24.0], 0.0);
}

#[test]
fn resizing_stores_no_taps_and_keeps_infinities() {
    let image = whole(&[6, 600, 700], 256).to_dtype(DType::U8);
    frit::eval([&image]).unwrap();
    let cubic = Interpolation::cubic().antialias();
    let small = cubic.resize(&image, [100, 90]);
    // Every tap at once would take four times the image's bytes, and sixteen as floats.
    assert!(frit::explain([&small]).unwrap().peak_bytes() < 6 * 600 * 700);
    assert_eq!(floats(&small.slice(s![5])), floats(&cubic.resize(image.slice(s![5]), [100, 90])));

    // The first window is shorter than the second.
    let means = tensor![[1.0, f32::INFINITY, 1.0, 1.0, 1.0]].adaptive_avg_pool1d(3);
    assert_eq!(floats(&means)[..2], [f64::INFINITY; 2]);

    let resized = |[x]: [Tensor; 1]| Ok(cubic.resize(x, [100, 90]).square().sum(..));
    let [all] = frit::grad(resized, [&image / 255]).unwrap();
    let [one] = frit::grad(resized, [image.slice(s![5]) / 255]).unwrap();
    assert_within(&all.slice(s![5]), &floats(&one), 1e-6);
}
