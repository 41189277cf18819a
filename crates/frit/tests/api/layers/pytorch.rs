//! Every layer and loss against what PyTorch gave. `scripts/make_layer_fixtures.py` records it, and has the same table.

use std::collections::BTreeSet;

use frit::nn::{self, AttentionMask as Mask, Reduction};
use frit::prelude::*;
use frit::{Result, Tensors};

struct Fixture {
    tensors: Tensors,
    unchecked: BTreeSet<String>,
}

impl Fixture {
    /// The tensors of one kind in a case, by name.
    fn all(&self, case: &str, kind: &str) -> Vec<(String, Tensor)> {
        let prefix = format!("{case}/{kind}/");
        self.tensors.iter().filter_map(|(name, it)| Some((name.strip_prefix(&prefix)?.into(), it.clone()))).collect()
    }

    fn compare(&self, case: &str, kind: &str, mut found: Vec<(String, Tensor)>) -> Result<()> {
        found.sort_by(|left, right| left.0.cmp(&right.0));
        let expected = self.all(case, kind);
        assert!(found.iter().map(|it| &it.0).eq(expected.iter().map(|it| &it.0)), "{case}: {found:?}, {expected:?}");
        frit::eval(found.iter().map(|it| &it.1))?;
        for ((name, found), (_, expected)) in found.iter().zip(&expected) {
            let agrees = (found.shape()?, found.dtype()?) == (expected.shape()?, expected.dtype()?)
                && found.isclose_within(expected, 1e-4, 2e-5).all(..).item()?;
            assert!(agrees, "{case}: {kind} {name} is\n{found}\nand not\n{expected}");
        }
        Ok(())
    }

    fn module<M: Module, const INPUTS: usize, const OUTPUTS: usize>(
        &mut self,
        case: &str,
        module: M,
        call: impl FnOnce(&M, [Tensor; INPUTS]) -> [Tensor; OUTPUTS],
    ) -> Result<()> {
        assert!(self.unchecked.remove(case), "{case} is not in the fixture");
        module.load_state_dict(self.all(case, "state"))?;
        let variable = |(name, x): (String, Tensor)| {
            (name, if x.dtype().unwrap().is_float() { Var::param(x) } else { Var::new(x) })
        };
        let inputs: Vec<(String, Var)> = self.all(case, "input").into_iter().map(variable).collect();
        let outputs = call(&module, std::array::from_fn(|number| inputs[number].1.get()));

        let score = |y: &Tensor| (y.flatten() * Tensor::arange(y.flatten().size(0)).cos()).sum(..);
        let grads = Tensor::stack(outputs.iter().map(score), 0).sum(..).backward()?;
        let variables = inputs.into_iter().chain(module.named_parameters());
        self.compare(case, "gradient", variables.filter_map(|(name, var)| Some((name, grads.get(&var)?))).collect())?;
        self.compare(case, "output", (0..).map(|number: u32| number.to_string()).zip(outputs).collect())?;
        let is_buffer = |name: &String| module.named_parameters().iter().all(|parameter| parameter.0 != *name);
        self.compare(case, "after", module.state_dict().into_iter().filter(|(name, _)| is_buffer(name)).collect())
    }

    fn layer(&mut self, case: &str, layer: impl Layer) -> Result<()> {
        self.module(case, layer, |layer, [x]| [layer.forward(&x)])
    }

    fn loss(&mut self, case: &str, loss: impl FnOnce(Tensor, Tensor) -> Tensor) -> Result<()> {
        self.module(case, (), |(), [input, target]| [loss(input, target)])
    }
}

fn evaluating<M: Module>(module: M) -> M {
    module.set_training(false);
    module
}

#[test]
fn outputs_gradients_and_buffers_are_those_of_pytorch() -> Result<()> {
    let tensors = frit::load(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/layers.safetensors"))?;
    let unchecked = tensors.names().filter_map(|name| Some(name.split_once('/')?.0.into())).collect();
    let mut check = Fixture { tensors, unchecked };
    for family in [simple_layers, norms, transformers, recurrent_layers, losses] {
        family(&mut check)?;
    }
    assert_eq!(check.unchecked, BTreeSet::new());
    Ok(())
}

fn simple_layers(check: &mut Fixture) -> Result<()> {
    check.layer("linear", nn::Linear::new(3, 2))?;
    check.layer("linear_vector", nn::Linear::new(3, 2).no_bias())?;
    check.layer("embedding", nn::Embedding::new(5, 3))?;
    check.layer("embedding_scalar", nn::Embedding::new(5, 3))?;
    check.layer("embedding_padding", nn::Embedding::new(5, 3).padding_idx(-1))?;
    check.layer("conv1d", nn::Conv1d::new(2, 3, 3).padding_same().dilation(2))?;
    check.layer("conv2d", nn::Conv2d::new(4, 2, [3, 2]).stride(2).padding([1, 0]).groups(2))?;
    check.layer("conv3d", nn::Conv3d::new(1, 2, 2).no_bias().groups(1))?;
    check.layer("conv_transpose1d", nn::ConvTranspose1d::new(2, 3, 2))?;
    check.layer(
        "conv_transpose2d",
        nn::ConvTranspose2d::new(4, 2, 3).stride(2).padding(1).output_padding(1).groups(2),
    )?;
    check.layer("conv_transpose3d", nn::ConvTranspose3d::new(1, 2, 2))?;
    check.layer("max_pool1d", nn::MaxPool1d::new(2).dilation(2))?;
    check.layer("max_pool2d", nn::MaxPool2d::new(3).stride(2).padding(1).ceil_mode())?;
    check.layer("max_pool3d", nn::MaxPool3d::new(2))?;
    check.layer("avg_pool1d", nn::AvgPool1d::new(2))?;
    check.layer("avg_pool2d", nn::AvgPool2d::new(3).stride(2).padding(1).count_include_pad(false))?;
    check.layer("avg_pool3d", nn::AvgPool3d::new(2))?;
    check.layer("adaptive_avg_pool1d", nn::AdaptiveAvgPool1d::new(3))?;
    check.layer("adaptive_avg_pool2d", nn::AdaptiveAvgPool2d::new(1))?;
    check.layer("adaptive_avg_pool3d", nn::AdaptiveAvgPool3d::new([1, 2, 2]))?;
    let chain = nn::Sequential::new().append(nn::Flatten).append(nn::Linear::new(4, 3)).append(nn::Dropout::new(0.5));
    let chain = chain.append(nn::Relu).append(nn::Linear::new(3, 3)).append(nn::Gelu).append(nn::Silu);
    let chain = chain.append(nn::Tanh).append(nn::Sigmoid).append(nn::Identity).append_fn(Tensor::mish);
    check.layer("sequential", evaluating(chain))
}

fn norms(check: &mut Fixture) -> Result<()> {
    check.layer("layer_norm", nn::LayerNorm::new(5))?;
    check.layer("layer_norm_axes", nn::LayerNorm::with_shape([2, 3]).eps(0.1).no_bias())?;
    check.layer("layer_norm_plain", nn::LayerNorm::new(4).no_affine())?;
    check.layer("rms_norm", nn::RmsNorm::new(5))?;
    check.layer("rms_norm_plain", nn::RmsNorm::with_shape([2, 3]).eps(0.1).no_affine())?;
    check.layer("batch_norm1d", nn::BatchNorm::new(3).eps(0.1).momentum(0.3))?;
    check.layer("batch_norm2d", nn::BatchNorm::new(2))?;
    check.layer("batch_norm3d", nn::BatchNorm::new(2).momentum(None).no_affine())?;
    check.layer("batch_norm_evaluating", evaluating(nn::BatchNorm::new(2)))?;
    check.layer("batch_norm_untracked", evaluating(nn::BatchNorm::new(2).no_running_stats()))?;
    check.layer("group_norm", nn::GroupNorm::new(2, 6))?;
    check.layer("group_norm_plain", nn::GroupNorm::new(2, 6).eps(0.1).no_affine())
}

fn transformers(check: &mut Fixture) -> Result<()> {
    let attention = nn::MultiheadAttention::new;
    check.layer("self_attention", attention(4, 2))?;
    check.module("causal_attention", attention(4, 2).batch_first().no_bias(), |layer, [x, padding]| {
        let mask = Mask::new().causal().key_padding_mask(padding);
        [layer.attend(&x, &x, &x, &mask), layer.attention_weights(&x, &x, &mask)]
    })?;
    // This dropout takes the road on which all the weights are made, and drops none.
    check.module("cross_attention", attention(4, 2).dropout(1e-12), |layer, [query, key, value, padding, mask]| {
        [layer.attend(&query, &key, &value, &Mask::new().key_padding_mask(padding).attn_mask(mask))]
    })?;
    check.module("unbatched_attention", attention(4, 1), |layer, [x, y, padding, mask]| {
        let mask = Mask::new().key_padding_mask(padding).attn_mask(mask);
        [layer.attend(&x, &y, &y, &mask), layer.attention_weights(&x, &y, &mask)]
    })?;

    let encoder = || nn::TransformerEncoderLayer::new(4, 2);
    check.layer("encoder", evaluating(encoder().dim_feedforward(6)))?;
    let block = encoder().no_bias().dim_feedforward(6).dropout(0.0).activation(Tensor::gelu).layer_norm_eps(0.1);
    check.module("encoder_norm_first", block.batch_first().norm_first(), |layer, [x]| {
        [layer.forward_masked(&x, &Mask::new().causal())]
    })?;
    let decoder = || nn::TransformerDecoderLayer::new(4, 2).dim_feedforward(6);
    check.module("decoder", evaluating(decoder()), |layer, [x, memory]| [layer.forward(&x, &memory)])?;
    let block = decoder().dropout(0.0).batch_first().norm_first().no_bias();
    check.module("decoder_norm_first", block, |layer, [x, memory, padding]| {
        [layer.forward_masked(&x, &memory, &Mask::new().causal(), &Mask::new().key_padding_mask(padding))]
    })?;

    check.layer("rotary", nn::RotaryEmbedding::new(4))?;
    let rotary = nn::RotaryEmbedding::new(4).base(100.0).interleaved();
    check.module("rotary_interleaved", rotary, |layer, [x, positions]| [layer.apply(x, positions)])
}

fn recurrent_layers(check: &mut Fixture) -> Result<()> {
    let flat = |(outputs, (hidden, cell))| [outputs, hidden, cell];
    check.module("lstm", nn::Lstm::new(3, 2), |layer, [x]| flat(layer.forward_with_state(&x, None)))?;
    let deep = nn::Lstm::new(3, 2).num_layers(2).bidirectional().batch_first();
    check.module("lstm_deep", deep, |layer, [x, hidden, cell]| {
        flat(layer.forward_with_state(&x, Some((&hidden, &cell))))
    })?;
    check.module("gru", nn::Gru::new(3, 2).bidirectional(), |layer, [x]| {
        [layer.forward(&x), layer.forward_with_state(&x, None).1]
    })?;
    let deep = evaluating(nn::Gru::new(3, 2).num_layers(2).no_bias().dropout(0.5));
    check.module("gru_unbatched", deep, |layer, [x, hidden]| layer.forward_with_state(&x, Some(&hidden)).into())
}

fn losses(check: &mut Fixture) -> Result<()> {
    let weight = tensor![0.5, 2.0, 1.0];
    let weighted = || nn::CrossEntropyLoss::new().weight(&weight);
    check.loss("cross_entropy", nn::cross_entropy)?;
    check.loss("cross_entropy_one", |x, y| weighted().reduction(Reduction::Sum).apply(x, y))?;
    check.loss("cross_entropy_smooth", |x, y| weighted().label_smoothing(0.2).apply(x, y))?;
    check.loss("cross_entropy_grid", |x, y| weighted().ignore_index(0).reduction(Reduction::None).apply(x, y))?;
    check.loss("cross_entropy_soft", |x, y| weighted().label_smoothing(0.2).apply(x, y))?;
    check.loss("nll", nn::nll_loss)?;
    check.loss("nll_grid", |x, y| nn::NllLoss::new().weight(&weight).ignore_index(1).apply(x, y))?;
    check.loss("mse", nn::mse_loss)?;
    check.loss("l1", nn::l1_loss)?;
    check.loss("huber", nn::huber_loss)?;
    check.loss("huber_delta", |x, y| nn::HuberLoss::new().delta(0.5).reduction(Reduction::None).apply(x, y))?;
    check.loss("bce", nn::binary_cross_entropy_with_logits)?;
    let binary = nn::BceWithLogitsLoss::new().weight(&weight).pos_weight(&weight + 1).reduction(Reduction::Sum);
    check.loss("bce_weighted", |x, y| binary.apply(x, y))?;
    check.loss("kl", nn::kl_div)?;
    check.loss("kl_log", |x, y| nn::KlDivLoss::new().log_target().reduction(Reduction::BatchMean).apply(x, y))
}
