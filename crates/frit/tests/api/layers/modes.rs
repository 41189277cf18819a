//! What differs between training and evaluation.

use frit::prelude::*;
use frit::{Result, nn};

use crate::{assert_is, assert_within, data};

#[test]
fn dropout_keeps_the_mean_and_sends_the_gradient_through_its_own_mask() -> Result<()> {
    frit::seed(3);
    let (layer, x) = (nn::Dropout::new(0.25), Var::param(Tensor::ones([20_000])));
    let y = layer.forward(&x.get());
    assert_within(&y.eq(0).to_dtype(DType::F32).mean(..), &[0.25], 0.01);
    assert_within(&y.unique(), &[0.0, 4.0 / 3.0], 1e-6);
    assert!(y.sum(..).backward()?.get(&x).unwrap().allclose(&y)?);
    assert!(!layer.forward(&x.get()).allclose(&y)?);
    assert_is(nn::dropout(tensor![1.0, f32::INFINITY], 1.0, true), [0, 0]);
    assert_is(nn::dropout(tensor![1.0, 2.0], 1.0, false), [1, 2]);
    Ok(())
}

#[test]
fn only_training_is_random() -> Result<()> {
    let layers: [Box<dyn Layer>; 4] = [
        Box::new(nn::Sequential::new().append(nn::Dropout::new(0.5))),
        Box::new(nn::MultiheadAttention::new(8, 2).dropout(0.5)),
        Box::new(nn::TransformerEncoderLayer::new(8, 2).dim_feedforward(64)),
        Box::new(nn::Gru::new(8, 8).num_layers(2).dropout(0.5)),
    ];
    frit::seed(4);
    let x = data(&[3, 2, 8]);
    for layer in layers {
        assert!(!layer.forward(&x).allclose(layer.forward(&x))?);
        layer.set_training(false);
        assert!(layer.forward(&x).allclose(layer.forward(&x))?);
    }
    Ok(())
}

#[test]
fn batch_norm_stores_its_statistics_with_each_step() -> Result<()> {
    let (layer, x) = (nn::BatchNorm::new(2), tensor![[1.0, 0.0], [3.0, 4.0]]);
    for _ in 0..200 {
        let grads = layer.forward(&x).square().sum(..).backward()?;
        frit::eval(grads.iter().map(|(_, gradient)| gradient))?;
        // So nothing is left pending to hold this step's activations.
        assert_eq!(frit::explain(layer.state_dict().into_iter().map(|entry| entry.1))?.kernel_count(), 0);
    }
    layer.set_training(false);
    assert_within(&layer.forward(&x), &[-1.0, -1.0, 1.0, 1.0].map(|sign| sign / 2f64.sqrt()), 1e-4);
    assert_is(layer.num_batches_tracked.unwrap().get(), [200]);
    Ok(())
}

#[test]
fn batch_norm_is_not_changed_by_an_empty_or_a_wrong_batch() -> Result<()> {
    let layer = nn::BatchNorm::new(2);
    assert_eq!(layer.forward(&Tensor::zeros([0, 2])).to_vec::<f32>()?, [0f32; 0]);
    assert!(layer.forward(&Tensor::zeros([2, 3])).check().is_err());
    assert_is(layer.running_var.unwrap().get(), [1, 1]);
    Ok(())
}
