//! `frit::linalg`, and through it the node that runs a Rust function on each item of a batch.

use frit::ErrorKind::{self, DType as Type, Other, OutOfMemory, Shape};
use frit::linalg::*;
use frit::prelude::*;

use crate::{assert_is, assert_within, floats};

/// Each with the error that a reconstruction may have, as a share of the greatest element.
const DTYPES: [(DType, f64); 2] = [(DType::F32, 2e-6), (DType::F64, 1e-12)];

type Function = fn(&Tensor) -> Vec<Tensor>;

/// Every function, on one square matrix.
const FUNCTIONS: [(&str, Function); 13] = [
    ("cholesky", |a| vec![cholesky(a)]),
    ("inverse", |a| vec![inverse(a)]),
    ("solve", |a| vec![solve(a, a.flip(-1))]),
    ("solve_triangular", |a| vec![solve_triangular(a, a, Triangle::Lower)]),
    ("det", |a| vec![det(a)]),
    ("logdet", |a| vec![logdet(a)]),
    ("slogdet", |a| <[_; 2]>::from(slogdet(a)).into()),
    ("qr", |a| <[_; 2]>::from(qr(a)).into()),
    ("eigh", |a| <[_; 2]>::from(eigh(a)).into()),
    ("eigvalsh", |a| vec![eigvalsh(a)]),
    ("svd", |a| <[_; 3]>::from(svd(a)).into()),
    ("svd_reduced", |a| <[_; 3]>::from(svd_reduced(a)).into()),
    ("svdvals", |a| vec![svdvals(a)]),
];

fn wide(x: &Tensor) -> Tensor {
    x.to_dtype(DType::F64)
}

/// The same values, stored in row-major order.
fn stored(x: &Tensor) -> Tensor {
    let dtype = x.dtype().unwrap();
    let copy = Tensor::from_vec(floats(x), x.shape().unwrap()).to_dtype(dtype);
    frit::eval([&copy]).unwrap();
    copy
}

fn transposed(x: &Tensor) -> Tensor {
    x.transpose(-2, -1)
}

fn product(left: &Tensor, right: &Tensor) -> Tensor {
    wide(left).matmul(wide(right))
}

fn random(shape: &[usize], dtype: DType) -> Tensor {
    stored(&(wide(&Tensor::randn(shape)) / 3.0).to_dtype(dtype))
}

fn positive_definite(batch: &[usize], size: usize, dtype: DType) -> Tensor {
    let root = random(&[batch, &[size, size]].concat(), DType::F64);
    stored(&(product(&root, &transposed(&root)) / size + Tensor::eye(size)).to_dtype(dtype))
}

/// `x` with `filler` above the diagonal.
fn lower(x: &Tensor, filler: f64) -> Tensor {
    Tensor::arange(x.size(-2)).unsqueeze(1).ge(Tensor::arange(x.size(-1))).select(x, filler)
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(found.shape().unwrap(), expected.shape().unwrap());
    let (found, expected) = (floats(found), floats(expected));
    let allowed = tolerance * expected.iter().fold(0.0, |greatest, value| value.abs().max(greatest));
    let miss =
        found.iter().zip(&expected).position(|(found, expected)| !(..=allowed).contains(&(found - expected).abs()));
    assert_eq!(miss.map(|at| (at, found[at], expected[at])), None);
}

#[track_caller]
fn assert_orthonormal_columns(x: &Tensor, tolerance: f64) {
    let gram = product(&transposed(x), x);
    assert_close(&gram, &Tensor::eye(x.size(-1)).expand(gram.shape().unwrap()), tolerance);
}

fn assert_qr_and_svd_rebuild(a: &Tensor, tolerance: f64) {
    let (q, r) = qr(a);
    assert_close(&product(&q, &r), a, tolerance);
    assert_close(&lower(&transposed(&r), 0.0), &transposed(&r), 0.0);
    assert_orthonormal_columns(&q, tolerance);
    let (full, reduced) = (svd(a), svd_reduced(a));
    assert!(full.0.size(-1) == a.size(-2) && full.2.size(-2) == a.size(-1) && reduced.0.size(-1) == q.size(-1));
    for (u, s, vh) in [full, reduced] {
        let scaled = wide(&u).narrow(-1, 0, s.size(-1)) * s.unsqueeze(-2);
        assert_close(&product(&scaled, &vh.narrow(-2, 0, s.size(-1))), a, tolerance);
        assert_orthonormal_columns(&u, tolerance);
        assert_orthonormal_columns(&transposed(&vh), tolerance);
        assert_close(&s, &svdvals(a).abs().sort_descending(-1).0, tolerance);
    }
}

fn assert_eigh_rebuilds(a: &Tensor, tolerance: f64) {
    let (values, vectors) = eigh(lower(a, f64::NAN));
    assert_close(&product(&(wide(&vectors) * values.unsqueeze(-2)), &transposed(&vectors)), a, tolerance);
    assert_orthonormal_columns(&vectors, tolerance);
    assert_close(&values, &eigvalsh(lower(a, f64::NAN)).sort(-1).0, tolerance);
}

#[track_caller]
fn assert_fails(tensor: Tensor, kind: ErrorKind, message: &str) {
    let error = frit::eval([tensor]).unwrap_err();
    let (location, caller) = (error.location().unwrap(), std::panic::Location::caller());
    assert!(error.to_string().starts_with(message), "{error}");
    assert_eq!((error.kind(), location.file(), location.line()), (kind, caller.file(), caller.line()), "{error}");
}

#[test]
fn values_are_pytorchs() {
    let a = wide(&tensor![[2, -1, 0], [1, 3, 2], [4, 1, -2]]);
    let symmetric = wide(&tensor![[4, 2, -2], [2, 10, 2], [-2, 2, 6]]);
    let tall = wide(&tensor![[1, 2], [3, 4], [5, 7]]);
    let check = |found: Tensor, expected: &[f64]| assert_within(&found, expected, 1e-11);
    check(solve(&a, tensor![1.0, 2.0, 3.0]), &[0.692307692308, 0.384615384615, 0.076923076923]);
    check(inverse(&a).slice(s![2]), &[0.423076923077, 0.230769230769, -0.269230769231]);
    check(Tensor::stack(<[_; 2]>::from(slogdet(&a)), 0), &[-1.0, 3.258096538021]);
    check(logdet(&a), &[f64::NAN]);
    check(logdet(&symmetric), &[4.969813299576]);
    check(cholesky(&symmetric), &[2.0, 0.0, 0.0, 1.0, 3.0, 0.0, -1.0, 1.0, 2.0]);
    check(eigvalsh(&symmetric), &[1.827739604697, 7.143986536632, 11.028273858671]);
    check(eigh(&symmetric).1.slice(s![0]).abs(), &[0.784424326827, 0.593234682854, 0.180972612685]);
    check(qr(&tall).1, &[-5.9160797831, -8.282511696339, 0.0, 0.632455532034]);
    check(qr(&a).1.slice(s![2]), &[0.0, 0.0, -1.811505837158]);
    check(svdvals(&tall), &[10.191428257097, 0.367137685944]);
}

#[test]
fn square_matrices_are_rebuilt_from_their_factors() {
    frit::seed(1);
    let cases: [(&[usize], usize); 7] =
        [(&[], 1), (&[], 2), (&[300], 3), (&[2, 3], 5), (&[1], 8), (&[2], 17), (&[], 70)];
    for ((batch, size), (dtype, tolerance)) in cases.into_iter().flat_map(|case| DTYPES.map(|dtype| (case, dtype))) {
        let (a, b) = (positive_definite(batch, size, dtype), random(&[batch, &[size, 2]].concat(), dtype));
        let root = cholesky(lower(&a, f64::NAN));
        assert_close(&product(&root, &transposed(&root)), &a, tolerance);
        assert_close(&lower(&root, 0.0), &root, 0.0);
        let masked = lower(&root, f64::NAN);
        assert_close(&product(&root, &solve_triangular(&masked, &b, Triangle::Lower)), &b, tolerance);
        let x = solve_triangular(transposed(&masked), &b, Triangle::Upper);
        assert_close(&product(&transposed(&root), &x), &b, tolerance);
        assert_eigh_rebuilds(&(&a - 1.0), tolerance);

        // With its rows reversed it needs pivoting.
        let general = a.flip(-2);
        assert_close(&product(&general, &solve(&general, &b)), &b, tolerance);
        assert_close(&product(&general, &inverse(&general)), &Tensor::eye(size).expand(a.shape().unwrap()), tolerance);
        let (logarithm, sign) = (eigvalsh(wide(&a)).log().sum(-1), if size / 2 % 2 == 0 { 1.0 } else { -1.0 });
        assert_close(&det(&general), &(logarithm.exp() * sign), tolerance);
        assert_close(&(slogdet(&general).0 * slogdet(&general).1), &(&logarithm * sign), tolerance);
        assert_close(&logdet(&a), &logarithm, tolerance);
    }
}

#[test]
fn rectangles_are_rebuilt_from_their_factors() {
    frit::seed(2);
    let shapes: [&[usize]; 8] =
        [&[1, 1], &[1, 6], &[6, 1], &[2, 3, 4, 4], &[3, 9, 7], &[2, 5, 19], &[60, 21], &[33, 50]];
    for shape in shapes {
        DTYPES.into_iter().for_each(|(dtype, tolerance)| assert_qr_and_svd_rebuild(&random(shape, dtype), tolerance));
    }
}

/// From 128 rows on, `faer` divides and conquers.
#[test]
fn low_ranks_and_repeated_values_are_decomposed() {
    frit::seed(3);
    for (size, count) in [(4, 8), (37, 8), (130, 3)] {
        let (thin, square) = (random(&[size, 2], DType::F64), random(&[size, size], DType::F64));
        let (ones, eye) = (wide(&Tensor::ones([size, size])), wide(&Tensor::eye(size)));
        let grades = (wide(&Tensor::arange(size)) * -0.5).exp();
        let (full, low) = (&square + square.t(), product(&thin, &thin.t()));
        let graded = &full * (grades.unsqueeze(1) * &grades);
        for a in &[low, graded, &ones + &eye, &ones * 0.0, eye.flip(0), ones, eye, full][..count] {
            assert_qr_and_svd_rebuild(&stored(a), 1e-11);
            assert_eigh_rebuilds(&stored(a), 1e-11);
        }
    }
}

#[test]
fn small_whole_matrices_have_exact_determinants() {
    fn by_cofactors(rows: &[Vec<f64>]) -> f64 {
        let Some((first, rest)) = rows.split_first() else { return 1.0 };
        let minor = |at: usize| rest.iter().map(|row| [&row[..at], &row[at + 1..]].concat()).collect::<Vec<_>>();
        (0..first.len()).map(|at| [1.0, -1.0][at % 2] * first[at] * by_cofactors(&minor(at))).sum()
    }
    frit::seed(4);
    for (size, range) in [(2, 200), (3, 20), (3, 4), (4, 3), (5, 12)] {
        let a = (Tensor::rand([200, size, size]) * range).floor() - range / 2;
        let rows: Vec<Vec<f64>> = floats(&a).chunks(size).map(Vec::from).collect();
        let expected: Vec<f64> = rows.chunks(size).map(by_cofactors).collect();
        [det(&a), det(wide(&a))].iter().for_each(|found| assert_within(found, &expected, 0.0));
    }
    for singular in [Tensor::linspace(1, 9, 9).reshape([3, 3]), Tensor::zeros([3, 3]), Tensor::full([20, 20], 0.5)] {
        let (sign, logarithm) = slogdet(&singular);
        let found = Tensor::stack([det(&singular), sign, logarithm, logdet(&singular)], 0);
        assert_is(found, [0.0, 0.0, f64::NEG_INFINITY, f64::NEG_INFINITY]);
        assert!(frit::eval([inverse(&singular)]).is_err());
    }
}

#[test]
fn solve_tells_vectors_from_matrices_and_broadcasts() {
    frit::seed(5);
    let check = |batch: &[usize], right: &[usize], is_vectors: bool, expected: &[usize]| {
        let (a, b) = (positive_definite(batch, 3, DType::F64), random(right, DType::F64));
        let x = solve(&a, &b);
        assert_eq!(x.shape().unwrap(), expected);
        let rebuilt = if is_vectors { a.matmul(x.unsqueeze(-1)).squeeze(-1) } else { a.matmul(x) };
        assert_close(&rebuilt, &b.expand(expected), 1e-12);
    };
    check(&[], &[3], true, &[3]);
    check(&[4], &[3], true, &[4, 3]);
    check(&[3], &[3, 3], true, &[3, 3]);
    check(&[4], &[3, 3], false, &[4, 3, 3]);
    check(&[], &[5, 3, 2], false, &[5, 3, 2]);
    check(&[2, 1, 4], &[6, 1, 5, 1, 3, 2], false, &[6, 2, 5, 4, 3, 2]);
    check(&[1], &[0, 3, 2], false, &[0, 3, 2]);
    let eyes = Tensor::eye(3).expand([3, 3, 3]);
    assert_eq!(solve_triangular(&eyes, Tensor::ones([3, 3]), Triangle::Upper).shape().unwrap(), [3, 3, 3]);
    assert_is(solve_triangular(Tensor::eye(2), tensor![1.0, 2.0], Triangle::Upper), [1, 2]);
}

#[test]
fn results_have_the_dtype_of_the_operands() {
    frit::seed(6);
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        let a = positive_definite(&[2], 4, dtype);
        for (_, function) in FUNCTIONS {
            for (found, exact) in function(&a).iter().zip(function(&wide(&a))) {
                assert_eq!((found.dtype().unwrap(), exact.dtype().unwrap()), (dtype, DType::F64));
                assert_close(found, &exact, 1e-2);
            }
        }
    }
    assert_eq!(solve(Tensor::eye(2), wide(&Tensor::ones([2]))).dtype().unwrap(), DType::F64);
}

#[test]
fn views_and_pending_values_are_operands() {
    frit::seed(7);
    for (dtype, _) in DTYPES {
        let a = positive_definite(&[2, 3], 6, dtype);
        let skewed = stored(&(&a + random(&[2, 3, 6, 6], dtype) * 0.1));
        let operands = || {
            [
                transposed(&skewed),
                stored(&transposed(&skewed)).permute([1, 0, 3, 2]),
                skewed.flip([0, 2, 3]),
                skewed.slice(s![1]),
                skewed.slice(s![.., 1.., 1..;2, 1..;2]),
                skewed.slice(s![0, 0]).expand([4, 6, 6]),
                transposed(&(&skewed * 2.0)).reshape([6, 6, 6]),
                a.matmul(&a),
                inverse(&a),
                Tensor::cat([&a, &skewed], 1),
                Tensor::full([2, 1, 1], 2.0).to_dtype(dtype),
            ]
        };
        for (_, function) in [FUNCTIONS[0], FUNCTIONS[2], FUNCTIONS[10]] {
            for ((pending, evaluated), plain) in operands().iter().zip(operands()).zip(operands()) {
                frit::eval([&evaluated]).unwrap();
                let expected = function(&stored(&plain));
                for found in [function(pending), function(&evaluated)] {
                    found.iter().zip(&expected).for_each(|(found, expected)| assert_close(found, expected, 0.0));
                }
            }
        }
    }
}

#[test]
fn any_of_the_outputs_may_be_used_and_they_share_one_run() {
    frit::seed(8);
    let a = random(&[2, 5, 3], DType::F64);
    let all: [Tensor; 3] = svd(&a).into();
    assert_eq!(frit::explain(&all).unwrap().kernel_count(), 1);
    frit::eval(&all).unwrap();
    for (port, expected) in all.iter().enumerate() {
        let only = <[_; 3]>::from(svd(&a))[port].square();
        assert_close(&only, &expected.square(), 0.0);
    }
    let (u, s, _) = svd(&a);
    assert_close(&(s + 1.0), &(&all[1] + 1.0), 0.0);
    assert_eq!(frit::explain([u]).unwrap().kernel_count(), 0);
}

#[test]
fn batches_and_matrices_may_be_empty() {
    for (name, function) in FUNCTIONS {
        for a in [Tensor::zeros([0, 3, 3]), Tensor::from_vec(Vec::<f64>::new(), [2, 0, 0]), Tensor::zeros([0, 0])] {
            let expected: &[f64] = match name {
                "det" => &[1.0],
                "logdet" => &[0.0],
                "slogdet" => &[1.0, 0.0],
                _ => &[],
            };
            let count: usize = a.shape().unwrap().iter().rev().skip(2).product();
            let expected: Vec<f64> = expected.iter().flat_map(|&value| vec![value; count]).collect();
            assert_eq!(function(&a).iter().flat_map(floats).collect::<Vec<_>>(), expected, "{name}");
        }
    }
    for shape in [[2, 0], [0, 2]] {
        let (u, s, vh) = svd(Tensor::zeros(shape));
        assert_is(Tensor::cat([u, s, vh].map(|part| part.reshape([-1])), 0), [1, 0, 0, 1]);
        assert_qr_and_svd_rebuild(&Tensor::zeros(shape), 0.0);
    }
    assert_is(cholesky(Tensor::zeros([1i64 << 50, 0, 0])), [0; 0]);
}

#[test]
fn sizes_may_change_between_calls() {
    frit::seed(9);
    for (batch, rows, columns) in
        [(2, 4, 4), (3, 5, 5), (3, 6, 5), (4, 3, 7), (1, 7, 3), (5, 1, 4), (0, 4, 4), (6, 9, 2)]
    {
        assert_qr_and_svd_rebuild(&transposed(&random(&[batch, columns, rows], DType::F64)), 1e-12);
    }
}

#[test]
fn a_failure_leaves_every_tensor_as_it_was() {
    let state = Var::new(Tensor::from_vec(vec![1.0f64, 2.0, 2.0, 4.0], [2, 2]));
    state.set(state.get() * 2.0).unwrap();
    let (good, bad) = (det(state.get() + Tensor::eye(2)), inverse(&state));
    for _ in 0..2 {
        assert!(frit::eval([&state.get(), &good, &bad]).is_err());
    }
    assert!(bad.check().is_ok() && bad.to_vec::<f64>().is_err());
    assert_is(state.get(), [2, 4, 4, 8]);
    assert_is(good, [11]);
}

#[test]
fn mistakes_name_the_function_the_sizes_and_the_line() {
    let (eye, ones) = (Tensor::eye(2), |shape: &[usize]| Tensor::ones(shape));
    for (name, function) in FUNCTIONS {
        for (a, message) in [(tensor![[1]], "takes floats, not i64"), (tensor![[true]], "takes floats, not bool")] {
            for error in function(&a).iter().map(|result| result.check().unwrap_err()) {
                assert!(error.to_string().starts_with(&format!("{name}: {message}")), "{error}");
                assert_eq!(error.location().unwrap().file(), file!());
            }
        }
    }
    assert_fails(qr(ones(&[3])).1, Shape, "qr: takes matrices, but the shape [3] has fewer than two axes");
    assert_fails(logdet(ones(&[4, 2, 3])), Shape, "logdet: takes square matrices, but the shape is [4, 2, 3]");
    assert_fails(solve(&eye, tensor![1, 2]), Type, "solve: takes floats, not i64");
    assert_fails(solve(&eye, 1.0), Shape, "solve: takes matrices, but the shape []");
    assert_fails(solve(&eye, ones(&[3])), Shape, "solve: cannot solve [2, 2] for [3]: the sides have 2 and 3 rows");
    let message = "solve: cannot solve [3, 2, 2] for [4, 2, 1]: the batches [3] and [4] do not broadcast";
    assert_fails(solve(ones(&[3, 2, 2]), ones(&[4, 2, 1])), Shape, message);
    assert_fails(svd(ones(&[1 << 30, 1])).1, Shape, "svd: the shape [1073741824, 1073741824] has too many elements");
    assert_eq!(frit::eval([svd(ones(&[1 << 24, 1])).1]).unwrap_err().kind(), OutOfMemory);
}

#[test]
fn a_matrix_without_an_answer_fails_its_evaluation() {
    let message = "cholesky: the [2, 2] matrix is not positive definite: its leading minor of order 2 is not positive";
    assert_fails(cholesky(tensor![[1.0, 2.0], [2.0, 1.0]]), Other, message);
    let singular = tensor![[0.5, 0.0], [2.5, 0.0]];
    assert_fails(solve(&singular, Tensor::ones([2])), Other, "solve: the [2, 2] matrix is singular");
    let message = "solve_triangular: the [2, 2] matrix is singular: element 1 of its diagonal is 0";
    assert_fails(solve_triangular(&singular, Tensor::ones([2]), Triangle::Lower), Other, message);
    let batch = Tensor::eye(2).expand([3000, 2, 2]).slice_set(s![1020..], 0.0);
    assert_fails(inverse(batch), Other, "inverse: the [2, 2] matrix is singular (item 1020 of the batch)");
}

#[test]
fn nan_and_infinity_give_nan_or_an_error() {
    frit::seed(10);
    for (size, row, column) in [(1, 0, 0), (3, 0, 0), (3, 2, 1), (40, 39, 0)] {
        let a = positive_definite(&[], size, DType::F32);
        for (name, function) in FUNCTIONS {
            let results = function(&a.slice_set(s![row, column], f64::NAN));
            let fails = name == "cholesky" || name.starts_with("eig") || name.starts_with("svd");
            assert_eq!(frit::eval(&results).is_err(), fails, "{name}");
            assert!(fails || results.iter().all(|result| floats(result).iter().any(|value| value.is_nan())), "{name}");
        }
        let a = a.slice_set(s![row, column], f64::INFINITY);
        assert!([qr(&a).0, eigvalsh(&a), svd(&a).2].iter().flat_map(floats).all(f64::is_nan));
        assert!(!floats(&det(&a))[0].is_finite() && frit::eval([inverse(&a)]).is_ok());
        assert!(frit::eval([cholesky(&a)]).is_err());
    }
}

#[test]
fn huge_and_tiny_scales_work() {
    frit::seed(11);
    let scales = [(DType::F32, 1e37, 2e-6), (DType::F32, 1e-37, 2e-6), (DType::F64, 1e307, 1e-12)];
    for (dtype, scale, tolerance) in
        scales.into_iter().chain([(DType::F64, 1e-300, 1e-12), (DType::F64, 1e-310, 1e-11)])
    {
        let unit = positive_definite(&[], 6, dtype);
        let a = stored(&(&unit * scale));
        assert_qr_and_svd_rebuild(&a, tolerance);
        assert_eigh_rebuilds(&a, tolerance);
        assert_close(&cholesky(&a), &(cholesky(&unit) * f64::sqrt(scale)), tolerance);
        assert_close(&solve(&a, &a), &Tensor::eye(6), tolerance);
        assert_close(&logdet(&a), &(logdet(&unit) + 6.0 * f64::ln(scale)), tolerance);
        assert_is(det(&a), [if scale > 1.0 { f64::INFINITY } else { 0.0 }]);
    }
    let diagonal = |values: [f64; 4]| Tensor::from_vec(values.into(), [4]) * Tensor::eye(4);
    assert_within(&det(diagonal([1e300, 1e300, -1e-300, 1e-300])), &[-1.0], 1e-12);
    let uneven = diagonal([1e300, 1.0, 1.0, 1e-300]);
    assert_close(&(inverse(&uneven) * uneven), &Tensor::eye(4), 1e-15);
}
