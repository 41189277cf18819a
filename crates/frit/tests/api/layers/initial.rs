//! The distributions that parameters begin with.

use frit::nn::{self, init};
use frit::prelude::*;

use crate::{assert_is, floats};

/// The mean, the standard deviation and the greatest distance from the mean, each to within 3% of the deviation.
#[track_caller]
fn assert_drawn(tensor: Tensor, mean: f64, std: f64, reach: Option<f64>) {
    let found = floats(&Tensor::stack([tensor.mean(..), tensor.std(..), (&tensor - mean).abs().max(..)], 0));
    let is_near = |found: f64, expected: f64| (found - expected).abs() < 0.03 * std;
    let reaches = reach.map_or(found[2] > 3.0 * std, |reach| is_near(found[2], reach));
    assert!(is_near(found[0], mean) && is_near(found[1], std) && reaches, "{found:?} for {mean}, {std}, {reach:?}");
}

#[track_caller]
fn assert_uniform(tensor: Tensor, variance: f64) {
    assert_drawn(tensor, 0.0, variance.sqrt(), Some((3.0 * variance).sqrt()));
}

#[test]
fn initial_values_have_their_distributions() {
    frit::seed(1);
    let (shape, fan_in, fan_out) = ([100, 50, 2, 2], 200f64, 400f64);
    assert_drawn(init::uniform(shape, 1.0, 7.0), 4.0, 3f64.sqrt(), Some(3.0));
    assert_drawn(init::normal(shape, -1.0, 2.0), -1.0, 2.0, None);
    assert_uniform(init::kaiming_uniform(shape), 2.0 / fan_in);
    assert_uniform(init::kaiming_uniform_fan_out(shape), 2.0 / fan_out);
    assert_uniform(init::xavier_uniform(shape), 2.0 / (fan_in + fan_out));
    assert_drawn(init::kaiming_normal(shape), 0.0, (2.0 / fan_in).sqrt(), None);
    assert_drawn(init::kaiming_normal_fan_out(shape), 0.0, (2.0 / fan_out).sqrt(), None);
    assert_drawn(init::xavier_normal(shape), 0.0, (2.0 / (fan_in + fan_out)).sqrt(), None);

    assert_drawn(init::trunc_normal(shape, 1.0, 0.5, 0.0, 2.0), 1.0, 0.5 * 0.8796, Some(1.0));
    assert_drawn(init::trunc_normal(shape, 0.0, 0.02, -2.0, 2.0), 0.0, 0.02, None);
    assert_drawn(init::trunc_normal(shape, 0.0, 1.0, 0.0, f64::INFINITY), 0.7979, 0.6028, None);
}

#[test]
fn layers_begin_as_in_pytorch() {
    frit::seed(2);
    let within_fan = |fan: f64| 1.0 / (3.0 * fan);
    assert_uniform(nn::Linear::new(200, 100).weight.get(), within_fan(200.0));
    assert_uniform(nn::Linear::new(9, 20_000).bias.unwrap().get(), within_fan(9.0));
    assert_uniform(nn::Conv2d::new(64, 128, 3).groups(4).weight.get(), within_fan(16.0 * 9.0));
    assert_uniform(nn::ConvTranspose2d::new(128, 16, 3).weight.get(), within_fan(16.0 * 9.0));
    assert_uniform(nn::Lstm::new(200, 25).parameters()[0].get(), within_fan(25.0));
    assert_drawn(nn::Embedding::new(200, 100).weight.get(), 0.0, 1.0, None);
    assert_is(nn::Embedding::new(3, 2).padding_idx(1).weight.get().eq(0).all(1), [0, 1, 0]);

    let attention = nn::MultiheadAttention::new(100, 4);
    assert_uniform(attention.in_proj_weight.get(), 2.0 / 400.0);
    assert_is(attention.out_proj.bias.unwrap().get().any(..) | attention.in_proj_bias.unwrap().get().any(..), [0]);

    let state = (nn::LayerNorm::new(1), nn::RmsNorm::new(1), nn::GroupNorm::new(1, 1), nn::BatchNorm::new(1));
    for (name, value) in state.state_dict() {
        assert_is(value, [name.ends_with("weight") || name.ends_with("running_var")].map(u8::from));
    }
}
