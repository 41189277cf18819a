//! Extreme values, other dtypes and higher derivatives.

use frit::prelude::*;
use frit::{Result, nn};

use crate::{assert_is, assert_within, data, floats};

#[test]
fn binary_cross_entropy_is_finite_far_out_and_smooth_at_zero() -> Result<()> {
    assert_is(nn::binary_cross_entropy_with_logits(tensor![100.0, 100.0], tensor![1.0, 0.0]), [50]);
    let slope = |x: Tensor| frit::grad(|[x]| Ok(nn::binary_cross_entropy_with_logits(x, 1.0)), [x]);
    assert_is(slope(tensor![0.0])?[0].clone(), [-0.5]);
    let [curvature] = frit::grad(|[x]| Ok(slope(x)?[0].sum(..)), [tensor![0.0]])?;
    assert_is(curvature, [0.25]);
    Ok(())
}

#[test]
fn a_class_that_is_ruled_out_gives_no_nan() -> Result<()> {
    let logits = tensor![[1e4, f32::NEG_INFINITY, 1e4]];
    for target in [tensor![0], tensor![[1.0, 0.0, 0.0]], tensor![0].to_dtype(DType::U8)] {
        let (loss, [gradient]) = frit::value_and_grad(|[x]| Ok(nn::cross_entropy(x, &target)), [&logits])?;
        assert_within(&loss, &[2f64.ln()], 1e-6);
        assert_within(&gradient, &[-0.5, 0.0, 0.5], 1e-6);
    }
    assert_is(nn::kl_div(tensor![f32::NEG_INFINITY, 0.0], tensor![0.0, 1.0]), [0]);
    Ok(())
}

#[test]
fn a_batch_in_which_every_label_is_ignored_has_no_mean_and_no_gradient() -> Result<()> {
    let (loss, [gradient]) = frit::value_and_grad(|[x]| Ok(nn::cross_entropy(x, tensor![-100])), [data(&[1, 2])])?;
    assert_is(loss, [f64::NAN]);
    assert_is(gradient, [0, 0]);
    Ok(())
}

#[test]
fn a_query_that_sees_no_key_has_finite_gradients() -> Result<()> {
    let mask = nn::AttentionMask::new().key_padding_mask(tensor![true, true]);
    for dropout in [0.0, 0.5] {
        let layer = nn::MultiheadAttention::new(2, 1).dropout(dropout);
        let (sum, [gradient]) =
            frit::value_and_grad(|[x]| Ok(layer.attend(&x, &x, &x, &mask).sum(..)), [data(&[2, 2])])?;
        assert_is(sum, [0]);
        assert_is(gradient, [0; 4]);
    }
    Ok(())
}

#[test]
fn a_variance_does_not_cancel() {
    let x = Tensor::arange(16).to_dtype(DType::F32) * 0.001 + 100;
    assert_within(&nn::layer_norm(&x, Tensor::ones([16]), None, 1e-5).narrow(0, 0, 1), &[-1.3415], 0.005);
    assert_within(&nn::BatchNorm::new(1).forward(&x.unsqueeze(1)).narrow(0, 0, 1), &[-1.3415], 0.005);
}

fn norms() -> [Box<dyn Layer>; 4] {
    [
        Box::new(nn::LayerNorm::new(3)),
        Box::new(nn::RmsNorm::new(3)),
        Box::new(nn::BatchNorm::new(2).no_running_stats()),
        Box::new(nn::GroupNorm::new(1, 2)),
    ]
}

#[test]
fn halves_are_computed_in_f32() -> Result<()> {
    // The squares overflow `f16`.
    let x = (data(&[2, 2, 3]) * 1000).to_dtype(DType::F16);
    for layer in norms() {
        let y = layer.forward(&x);
        assert_eq!(y.dtype()?, DType::F16);
        assert_within(&y, &floats(&layer.forward(&x.to_dtype(DType::F32))), 1e-3);
    }
    let loss = nn::cross_entropy(Tensor::zeros([1, 70_000]).to_dtype(DType::F16), tensor![5]);
    assert_eq!(loss.dtype()?, DType::F16);
    assert_within(&loss, &[70_000f64.ln()], 0.01);
    Ok(())
}

#[test]
fn second_derivatives_are_exact() -> Result<()> {
    let x = data(&[2, 2, 3]).sin() + data(&[2, 2, 3]).square();
    let check = |function: &dyn Fn(&Tensor) -> Tensor| {
        frit::gradcheck(|[x]| frit::grad(|[x]| Ok(function(&x).sin().sum(..)), [x]), [&x])
    };
    norms().iter().try_for_each(|layer| check(&|x| layer.forward(x)))?;
    check(&|x| nn::cross_entropy(x, tensor![[0, 1, 1], [1, -100, 0]]))
}

#[test]
fn a_loss_has_a_gradient_for_each_example() -> Result<()> {
    let (logits, labels) = (data(&[2, 3]), tensor![2, 0]);
    let [each] = frit::vmap(|[x, y]| frit::grad(|[x]| Ok(nn::cross_entropy(x, &y)), [x]), [&logits, &labels])?;
    assert_within(&each, &floats(&(logits.softmax(1) - labels.one_hot(3))), 1e-6);
    Ok(())
}
