//! The distribution of each kind of draw. Every bound is about five standard errors wide.

use frit::prelude::*;

use crate::{assert_is, assert_within, floats};

const DRAWS: usize = 40_000;

fn frequencies(draws: &Tensor, classes: usize) -> Tensor {
    draws.flatten().one_hot(classes).to_dtype(DType::F32).mean(0)
}

#[test]
fn floats_are_uniform_or_normal_in_every_dtype() {
    frit::seed(1);
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let like = Tensor::zeros([DRAWS]).to_dtype(dtype);
        let (uniform, normal) = (like.rand_like(), like.randn_like());
        assert_eq!((uniform.dtype().unwrap(), normal.dtype().unwrap()), (dtype, dtype));
        assert_within(&frequencies(&(uniform * 4).to_dtype(DType::I64), 4), &[0.25; 4], 0.011);
        let moments = Tensor::stack([1, 2, 4].map(|power| normal.to_dtype(DType::F64).pow(power).mean(0)), 0);
        assert_within(&(moments / tensor![1.0, 1.4, 9.8]), &[0.0, 1.0 / 1.4, 3.0 / 9.8], 0.025);
    }
}

#[test]
fn integers_are_even_over_any_range() {
    frit::seed(2);
    assert_within(&frequencies(&(Tensor::randint(-2, 3, [DRAWS]) + 2), 5), &[0.2; 5], 0.01);
    // Two thirds of all 64-bit numbers, of which a plain remainder would favour the lower half.
    let third = i64::MAX / 3 * 2;
    assert_within(
        &frequencies(&Tensor::randint(-third, third, [DRAWS]).ge(0).to_dtype(DType::U8), 2),
        &[0.5; 2],
        0.013,
    );
    assert_is(Tensor::randint(i64::MAX - 1, i64::MAX, [2]).eq(i64::MAX - 1), [1, 1]);
}

#[test]
fn a_permutation_has_each_number_once_and_anywhere() {
    frit::seed(3);
    assert_eq!(floats(&Tensor::randperm(1000).sort(0).0), floats(&Tensor::arange(1000)));
    let orders = frit::vmap(|[_]| Ok(Tensor::randperm(4)), [Tensor::zeros([DRAWS])]).unwrap();
    assert_within(&frequencies(&orders.slice(s![.., 0]), 4), &[0.25; 4], 0.011);
    assert_within(&frequencies(&orders.slice(s![.., 3]), 4), &[0.25; 4], 0.011);
    assert!(!frit::explain([Tensor::randperm(1000)]).unwrap().to_string().contains("sort"));
}

#[test]
fn choices_follow_their_probabilities() {
    frit::seed(4);
    let weights = tensor![0.0, 1.0, 3.0, 4.0];
    assert_within(&(&weights / 4).expand([DRAWS, 4]).bernoulli().mean(0), &[0.0, 0.25, 0.75, 1.0], 0.011);
    assert_within(&frequencies(&weights.multinomial_replacement(DRAWS), 4), &[0.0, 0.125, 0.375, 0.5], 0.013);

    let drawn = weights.expand([DRAWS, 4]).multinomial(3);
    assert_within(&frequencies(&drawn.slice(s![.., 0]), 4), &[0.0, 0.125, 0.375, 0.5], 0.013);
    assert_is(drawn.sort(1).0.eq(tensor![1, 2, 3]).all(..), [1]);
}

#[test]
fn a_seed_repeats_every_kind_of_draw() {
    let draws = |seed| {
        frit::seed(seed);
        let weights = Tensor::full([20], 0.5);
        let all = [Tensor::randint(0, 99, [20]), Tensor::randperm(20), weights.bernoulli(), weights.multinomial(20)];
        all.map(|draw| floats(&draw))
    };
    assert_eq!(draws(5), draws(5));
    assert!(draws(5).iter().zip(draws(6)).all(|(first, second)| *first != second));
}
