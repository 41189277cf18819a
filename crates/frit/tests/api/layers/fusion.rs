//! What must stay fused.

use frit::prelude::*;
use frit::{Result, nn};

use crate::data;

/// How many kernels evaluation takes, and how many the gradients of the input and the parameters take in training.
fn kernels(layer: impl Layer, shape: &[usize]) -> Result<[usize; 2]> {
    frit::eval(layer.state_dict().into_iter().map(|entry| entry.1))?;
    let x = Var::param(data(shape));
    layer.set_training(false);
    let evaluating = frit::explain([frit::no_grad(|| layer.forward(&x.get()))])?;
    layer.set_training(true);
    let y = layer.forward(&x.get());
    let grads = (&y * data(&y.shape()?)).sum(..).backward()?;
    Ok([evaluating, frit::explain(grads.iter().map(|entry| entry.1))?].map(|report| report.kernel_count()))
}

#[test]
fn layers_take_few_kernels() -> Result<()> {
    let (rows, images) = ([8, 64, 256], [16, 32, 14, 14]);
    let counts = [
        ("layer norm", kernels(nn::LayerNorm::new(256), &rows)?, [1, 3]),
        ("rms norm", kernels(nn::RmsNorm::new(256), &rows)?, [1, 2]),
        ("group norm", kernels(nn::GroupNorm::new(4, 32), &images)?, [1, 4]),
        // One pass over the images in each mode. The others are over the channels.
        ("batch norm", kernels(nn::BatchNorm::new(32), &images)?, [2, 5]),
        ("dropout", kernels(nn::Dropout::new(0.1), &rows)?, [0, 1]),
        ("linear", kernels(nn::Linear::new(256, 128), &rows)?, [1, 4]),
        ("attention", kernels(nn::MultiheadAttention::new(256, 4).batch_first(), &rows)?, [5, 25]),
        // Each of the 8 steps is a product, one loop for all its gates, and a copy into the output.
        ("lstm", kernels(nn::Lstm::new(256, 64), &rows)?, [25, 77]),
    ];
    assert!(counts.iter().all(|(_, found, most)| found[0] <= most[0] && found[1] <= most[1]), "{counts:?}");
    Ok(())
}

#[test]
fn a_convolution_its_batch_norm_and_its_activation_store_one_image() -> Result<()> {
    let block =
        nn::Sequential::new().append(nn::Conv2d::new(16, 16, 1)).append(nn::BatchNorm::new(16)).append(nn::Relu);
    frit::eval(block.state_dict().into_iter().map(|entry| entry.1))?;
    block.set_training(false);
    let report = frit::explain([frit::no_grad(|| block.forward(&data(&[4, 16, 32, 32])))])?;
    assert!(report.kernel_count() <= 3 && report.peak_bytes() < 4 * 66_000, "{report}");
    Ok(())
}

#[test]
fn cross_entropy_stores_nothing_as_large_as_the_logits_but_their_gradient() -> Result<()> {
    let (logits, labels) = (Var::param(data(&[512, 1000])), Tensor::from_vec(vec![3i64; 512], [512]));
    let loss = nn::cross_entropy(&logits, &labels);
    let forward = frit::explain([&loss])?;
    assert!(forward.kernel_count() <= 6 && forward.peak_bytes() < 20_000, "{forward}");
    let both = frit::explain([&loss, &loss.backward()?.get(&logits).unwrap()])?;
    assert!(both.kernel_count() <= 9 && both.peak_bytes() < 4 * 512 * 1000 + 20_000, "{both}");
    // One kernel passes over the classes for each. The others are over the labels.
    for (report, passes) in [(forward, 1), (both, 2)] {
        assert!(format!("{report:#}").matches("sizes [512, 1000]").count() == passes, "{report}");
    }
    Ok(())
}
