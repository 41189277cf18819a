//! The error of each function, over every exponent and both signs.

use frit::prelude::*;
use frit_ir::{Number, ScalarOp};

use crate::floats;

type Unary = (ScalarOp, fn(&Tensor) -> Tensor);
type Binary = (ScalarOp, fn(&Tensor, &Tensor) -> Tensor);

const FUNCTIONS: [Unary; 21] = [
    (ScalarOp::Exp, Tensor::exp),
    (ScalarOp::Exp2, Tensor::exp2),
    (ScalarOp::Expm1, Tensor::expm1),
    (ScalarOp::Log, Tensor::log),
    (ScalarOp::Log2, Tensor::log2),
    (ScalarOp::Log10, Tensor::log10),
    (ScalarOp::Log1p, Tensor::log1p),
    (ScalarOp::Sin, Tensor::sin),
    (ScalarOp::Cos, Tensor::cos),
    (ScalarOp::Tan, Tensor::tan),
    (ScalarOp::Asin, Tensor::asin),
    (ScalarOp::Acos, Tensor::acos),
    (ScalarOp::Atan, Tensor::atan),
    (ScalarOp::Sinh, Tensor::sinh),
    (ScalarOp::Cosh, Tensor::cosh),
    (ScalarOp::Tanh, Tensor::tanh),
    (ScalarOp::Asinh, Tensor::asinh),
    (ScalarOp::Acosh, Tensor::acosh),
    (ScalarOp::Atanh, Tensor::atanh),
    (ScalarOp::Erf, Tensor::erf),
    (ScalarOp::Sigmoid, Tensor::sigmoid),
];

const DIVISIONS: [Binary; 3] =
    [(ScalarOp::Rem, |x, y| x % y), (ScalarOp::Fmod, |x, y| x.fmod(y)), (ScalarOp::FloorDiv, |x, y| x.floor_div(y))];

/// The distance in units of the last place of the true value. A zero of the wrong sign is infinitely far.
fn ulps(found: f64, exact: f64, dtype: DType) -> f64 {
    let rounded = Number::Float(exact).cast(dtype).float();
    if found == rounded || (found.is_nan() && exact.is_nan()) {
        return if found == 0.0 && found.to_bits() != rounded.to_bits() { f64::INFINITY } else { 0.0 };
    }
    let below = Number::Float(rounded.abs()).to_bits(dtype).min(Number::Float(f64::INFINITY).to_bits(dtype) - 2);
    let unit = Number::from_bits(below + 1, dtype).float() - Number::from_bits(below, dtype).float();
    Some((found - exact).abs() / unit).filter(|it| !it.is_nan()).unwrap_or(f64::INFINITY)
}

/// Evenly spaced bit patterns, as many values again between -8 and 8, and the places where formulas break.
fn sweep(count: u64, dtype: DType) -> Tensor {
    let step = (u64::MAX >> (64 - 8 * dtype.size_in_bytes())) / count;
    let patterns = (0..count).map(|at| Number::from_bits(at * (step - 7), dtype).float());
    let ordinary = (0..count).map(|at| at as f64 * 16.0 / count as f64 - 8.0);
    let special = [0.0, 1.0, f64::INFINITY, f64::MAX, f32::MAX.into(), 5e-324, 1e-45, 88.72283, 89.4, 709.78, 710.47];
    let near_one = (1..54).flat_map(|power| [1.0 - 0.5f64.powi(power), 1.0 + 0.5f64.powi(power)]);
    let near_zeros = (1..count / 6).map(|turns| turns as f64 * std::f64::consts::FRAC_PI_2);
    let edges = special.into_iter().chain(near_one).flat_map(|it| [it, -it]);
    let values: Vec<f64> = patterns.chain(ordinary).chain(edges).chain(near_zeros).collect();
    Tensor::from_vec(values.clone(), [values.len()]).to_dtype(dtype)
}

/// The greatest error of `result`, and the operands that give it.
fn worst<const N: usize>(op: ScalarOp, operands: &[Vec<f64>; N], result: &Tensor) -> (f64, ScalarOp, [f64; N]) {
    let dtype = result.dtype().unwrap();
    let error = |(at, found): (usize, f64)| {
        let operands = operands.each_ref().map(|it| it[at]);
        (ulps(found, op.formula(&operands.map(Number::Float)).float(), dtype), op, operands)
    };
    floats(result).into_iter().enumerate().map(error).max_by(|left, right| left.0.total_cmp(&right.0)).unwrap()
}

/// Every element of `values` against every other.
fn crossed(values: &Tensor) -> [Tensor; 2] {
    let count = values.size(0);
    [values.repeat_interleave(count, 0), values.tile([count])]
}

/// In `f64` the reference has an error of its own, of up to about two units.
fn assert_within_four_ulps(count: u64) {
    for dtype in [DType::F32, DType::F64] {
        let x = sweep(count, dtype);
        let inputs = [floats(&x)];
        let errors = FUNCTIONS.map(|(op, function)| worst(op, &inputs, &function(&x)));
        assert!(errors.iter().all(|error| error.0 <= 4.0), "{dtype}: {errors:#?}");

        let [x, y] = crossed(&sweep(count.isqrt() / 2, dtype));
        let inputs = [&x, &y].map(floats);
        let errors = [worst(ScalarOp::Pow, &inputs, &x.pow(&y)), worst(ScalarOp::Atan2, &inputs, &x.atan2(&y))];
        assert!(errors.iter().all(|error| error.0 <= 4.0), "{dtype}: {errors:#?}");
    }
}

#[test]
fn functions_are_within_four_ulps() {
    assert_within_four_ulps(30_011);
}

#[test]
#[ignore = "takes a minute"]
fn functions_are_within_four_ulps_on_a_fine_sweep() {
    assert_within_four_ulps(2_000_003);
}

/// The greater the result, the more the exponent magnifies an error in the logarithm.
#[test]
fn powers_of_doubles_are_within_four_ulps_up_to_overflow() {
    let double = |x: Tensor| x.to_dtype(DType::F64);
    let (bases, logarithms) = (double(Tensor::arange(1000)) / 601 + 0.4, double(Tensor::arange(60)) * 24.5 - 744);
    let y = (logarithms.unsqueeze(1) / bases.log()).flatten();
    let x = bases.tile([60]);
    let error = worst(ScalarOp::Pow, &[&x, &y].map(floats), &x.pow(&y));
    assert!(error.0 <= 4.0, "{error:?}");
}

#[test]
fn whole_powers_of_whole_numbers_are_exact() {
    for (dtype, bits) in [(DType::F32, 24), (DType::F64, 53)] {
        let pairs = (2..2000u64).flat_map(|base| (0..=(1u64 << bits).ilog(base)).map(move |power| (base, power)));
        let (bases, powers): (Vec<u64>, Vec<u32>) = pairs.unzip();
        let (count, exact) = (bases.len(), bases.iter().zip(&powers).map(|(base, &power)| base.pow(power) as f64));
        let exact: Vec<f64> = exact.collect();
        let [x, y] = [Tensor::from_vec(bases, [count]), Tensor::from_vec(powers, [count])].map(|it| it.to_dtype(dtype));
        let wrong: Vec<_> = floats(&x.pow(y)).into_iter().zip(exact).filter(|(found, exact)| found != exact).collect();
        assert_eq!(wrong, [], "{dtype}");
    }
}

#[test]
fn powers_and_their_logarithms_are_exact() {
    for dtype in [DType::F32, DType::F64] {
        let exponents = Tensor::arange(11).to_dtype(dtype);
        assert_eq!(floats(&Tensor::full((), 10).pow(&exponents).log10()), floats(&exponents));
        assert_eq!(floats(&(&exponents * -13).exp2().log2().abs()), floats(&(&exponents * 13)));
    }
}

#[test]
fn floats_divide_exactly() {
    for dtype in [DType::F32, DType::F64] {
        let tenths = Tensor::arange(40).to_dtype(dtype) * 0.1;
        let [x, y] = crossed(&Tensor::cat([sweep(60, dtype), &tenths * -3, tenths * (1.0 - 1e-7)], 0));
        for (op, divide) in DIVISIONS {
            let (error, _, operands) = worst(op, &[&x, &y].map(floats), &divide(&x, &y));
            assert!(error == 0.0, "{op:?} of {operands:?} in {dtype} is off by {error}");
        }
    }
}

#[test]
fn integers_divide_exactly() {
    let near = |power: u32| [-1i64, 0, 1].map(|by| (1i64 << power).wrapping_add(by));
    let sizes = [0, 2, 7, 15, 31, 32, 50, 51, 53, 63].into_iter().flat_map(near);
    let values: Vec<i64> = sizes.flat_map(|it| [it, it.wrapping_neg()]).collect();
    for dtype in frit_ir::dtype::ALL.into_iter().filter(|dtype| dtype.is_integer()) {
        let numbers = |tensor: &Tensor| -> Vec<Number> {
            let wide = tensor.to_dtype(DType::I64).to_vec::<i64>().unwrap();
            wide.into_iter().map(|it| Number::Integer(it.into()).cast(dtype)).collect()
        };
        let [x, y] = crossed(&Tensor::from_vec(values.clone(), [values.len()]).to_dtype(dtype));
        for (op, divide) in DIVISIONS {
            for ((found, x), y) in numbers(&divide(&x, &y)).into_iter().zip(numbers(&x)).zip(numbers(&y)) {
                assert_eq!(found, op.formula(&[x, y]).cast(dtype), "{op:?} of {x:?} and {y:?} in {dtype}");
            }
        }
    }
}

#[test]
fn floats_become_wide_integers_as_in_rust() {
    let x = sweep(3001, DType::F64);
    let expected: Vec<(i64, u32)> = floats(&x).into_iter().map(|it| (it as i64, it as u32)).collect();
    let (signed, unsigned) = (x.to_dtype(DType::I64).to_vec().unwrap(), x.to_dtype(DType::U32).to_vec().unwrap());
    assert!(signed.into_iter().zip(unsigned).eq(expected));
}
