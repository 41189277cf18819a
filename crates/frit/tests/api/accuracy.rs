//! The error of each `f32` function, over every exponent and both signs.

use frit::prelude::*;

/// The distance in units of the last place of the true value.
fn ulps(found: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    if found == rounded || (found.is_nan() && exact.is_nan()) {
        return if found == 0.0 && found.is_sign_negative() != rounded.is_sign_negative() {
            f64::INFINITY
        } else {
            0.0
        };
    }
    let size = rounded.abs().min(f32::MAX.next_down());
    Some((f64::from(found) - exact).abs() / f64::from(size.next_up() - size))
        .filter(|it| !it.is_nan())
        .unwrap_or(f64::INFINITY)
}

fn worst_errors(step: usize) -> Vec<(&'static str, f32, f64)> {
    type Case = (&'static str, fn(&Tensor) -> Tensor, fn(f64) -> f64);
    let cases: [Case; 7] = [
        ("exp", Tensor::exp, f64::exp),
        ("log", Tensor::log, f64::ln),
        ("sin", Tensor::sin, f64::sin),
        ("cos", Tensor::cos, f64::cos),
        ("tanh", Tensor::tanh, f64::tanh),
        ("erf", Tensor::erf, libm::erf),
        ("rsqrt", Tensor::rsqrt, |x| x.sqrt().recip()),
    ];
    let special = [0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN_POSITIVE, 1e-45, 88.72283];
    let near_zeros = (1..70_000).map(|turns| (f64::from(turns) * std::f64::consts::FRAC_PI_2) as f32);
    let inputs: Vec<f32> = (0..=u32::MAX).step_by(step).map(f32::from_bits).chain(special).chain(near_zeros).collect();
    let tensor = Tensor::from_vec(inputs.clone(), [inputs.len()]);
    let worst = |(name, function, exact): Case| {
        let found = function(&tensor).to_vec::<f32>().unwrap();
        let errors = inputs.iter().zip(found).map(|(&input, found)| (name, input, ulps(found, exact(input.into()))));
        errors.max_by(|left, right| left.2.total_cmp(&right.2)).unwrap()
    };
    cases.map(worst).into()
}

#[test]
fn functions_are_within_four_ulps() {
    let worst = worst_errors(9973);
    assert!(worst.iter().all(|case| case.2 <= 4.0), "{worst:?}");
}

#[test]
#[ignore = "slow without optimisation"]
fn functions_are_within_four_ulps_on_a_fine_sweep() {
    let worst = worst_errors(101);
    assert!(worst.iter().all(|case| case.2 <= 4.0), "{worst:?}");
}

#[test]
fn a_remainder_is_exact() {
    let special = [0.0, -0.0, 0.1, 0.3, -0.3, 1.0, 3.0, 1e7, f32::INFINITY, f32::NAN];
    let near_multiples = (1..40).flat_map(|times| [(times as f32 * 0.1).next_down(), times as f32 * -0.3]);
    let values: Vec<f32> =
        (0..=u32::MAX).step_by(14_000_029).map(f32::from_bits).chain(special).chain(near_multiples).collect();
    let tensor = Tensor::from_vec(values.clone(), [values.len()]);
    let found = (tensor.unsqueeze(1) % &tensor).to_vec::<f32>().unwrap();
    for (found, (x, y)) in found.into_iter().zip(values.iter().flat_map(|x| values.iter().map(move |y| (x, y)))) {
        let expected = if x % y != 0.0 && (x % y < 0.0) != (*y < 0.0) { x % y + y } else { x % y };
        assert!(found == expected || (found.is_nan() && expected.is_nan()), "{x} % {y} is {found}, not {expected}");
    }
}
