//! A mistake gives an error that names the layer, the sizes and the caller's line.

use frit::ErrorKind::{self, DType as Type, Index, Other, Shape};
use frit::nn::{self, AttentionMask as Mask, init};
use frit::prelude::*;

#[track_caller]
fn assert_fails(tensor: Tensor, kind: ErrorKind, message: &str) {
    assert_fails_at(std::panic::Location::caller().line(), tensor, kind, message);
}

#[track_caller]
fn assert_fails_at(line: u32, tensor: Tensor, kind: ErrorKind, message: &str) {
    let error = frit::eval([tensor]).unwrap_err();
    let location = error.location().unwrap();
    assert!(error.to_string().contains(message), "{error}");
    assert_eq!((error.kind(), location.file(), location.line()), (kind, file!(), line), "{error}");
}

#[test]
fn wrong_inputs() {
    let (x, ids) = (Tensor::ones([2, 3]), tensor![0, 7]);
    assert_fails(nn::Linear::new(4, 2).forward(&x), Shape, "Linear: the input [2, 3] must end in 4 features");
    assert_fails(nn::linear(&x, &x, Some(&x)), Shape, "linear: the weight [2, 3] needs a bias [2], not [2, 3]");
    assert_fails(nn::Embedding::new(4, 2).forward(&x), Type, "Embedding: takes integers, not f32");
    assert_fails(nn::Embedding::new(4, 2).forward(&ids), Index, "7");
    assert_fails(nn::Conv1d::new(3, 1, 1).forward(&x), Shape, "Conv1d: input [2, 3] and weight [1, 3, 1]");
    assert_fails(nn::MaxPool1d::new(4).forward(&x), Shape, "MaxPool1d: a window that spans 4 does not fit 3");
    assert_fails(nn::LayerNorm::new(2).forward(&x), Shape, "LayerNorm: the input [2, 3] must end in [2]");
    assert_fails(nn::RmsNorm::new(2).forward(&ids), Type, "RmsNorm: takes floats, not i64");
    assert_fails(nn::BatchNorm::new(2).forward(&x), Shape, "BatchNorm: the input [2, 3] must have 2 channels");
    assert_fails(nn::BatchNorm::new(3).forward(&x.narrow(0, 0, 1)), Shape, "[1, 3] has one value a channel");
    assert_fails(nn::GroupNorm::new(1, 2).forward(&x), Shape, "GroupNorm: the input [2, 3] must have 2 channels");
    assert_fails(nn::RotaryEmbedding::new(4).forward(&x), Shape, "[2, 3] must end in at least 4 features");
    assert_fails(nn::RotaryEmbedding::new(2).apply(&x, tensor![0, 1, 2]), Shape, "cannot broadcast [3] to [2]");
    assert_fails(nn::Flatten.forward(&ids), Shape, "Flatten: the input [2] needs an axis after the batch");
    assert_fails(nn::Lstm::new(4, 2).forward(&x), Shape, "Lstm: the input [2, 3] must be [length, batch, 4]");
    assert_fails(nn::Gru::new(3, 2).forward(&x.narrow(0, 0, 0)), Shape, "Gru: the input [0, 3] has no steps");
    assert_fails(nn::Gru::new(3, 2).forward_with_state(&x, Some(&x)).1, Shape, "needs a state [1, 2], not [2, 3]");
    let block = nn::TransformerEncoderLayer::new(4, 2).batch_first();
    assert_fails(block.forward(&x), Shape, "TransformerEncoderLayer: the input [2, 3] must be [batch, length, 4]");
}

#[test]
fn wrong_masks() {
    let (layer, x, y) = (nn::MultiheadAttention::new(4, 2), Tensor::ones([3, 2, 4]), Tensor::ones([3, 1, 4]));
    let (padding, pairs) = (Mask::new().key_padding_mask(Tensor::ones([3, 2])), Mask::new().attn_mask(&y));
    assert_fails(layer.attend(&x, &x, &x, &padding), Shape, "the key padding mask must be [2, 3], not [3, 2]");
    assert_fails(layer.attend(&x, &x, &x, &pairs), Shape, "must be [3, 3] or [4, 3, 3], not [3, 1, 4]");
    assert_fails(layer.attend(&x, &x, &y, &pairs), Shape, "the key [3, 2, 4] and the value [3, 1, 4] differ");
    assert_fails(layer.attend(&x, &y, &y, &pairs), Shape, "the query [3, 2, 4] and the key [3, 1, 4] differ");
}

#[test]
fn wrong_options() {
    let x = Tensor::ones([2, 4]);
    assert_fails(nn::Linear::new(4, -1).forward(&x), Shape, "Linear: the shape [-1, 4] has a negative size");
    assert_fails(nn::Embedding::new(4, 2).padding_idx(4).weight.get(), Index, "index 4 is not one of 4 rows");
    assert_fails(nn::Conv1d::new(2, 3, 1).groups(2).forward(&x), Shape, "3 channels do not divide into 2 groups");
    assert_fails(nn::Conv1d::new(2, 2, [1, 1]).forward(&x), Shape, "Conv1d: the kernel size [1, 1] needs one value");
    assert_fails(nn::GroupNorm::new(0, 4).forward(&x), Shape, "GroupNorm: 4 channels do not divide into 0 groups");
    assert_fails(nn::Dropout::new(1.5).forward(&x), Other, "Dropout: the probability must be from 0 to 1, not 1.5");
    assert_fails(nn::MultiheadAttention::new(4, 3).forward(&x), Shape, "4 features do not divide into 3 heads");
    assert_fails(nn::RotaryEmbedding::new(3).forward(&x), Shape, "cannot make pairs of 3 features");
    assert_fails(nn::Lstm::new(4, 2).num_layers(0).forward(&x), Shape, "Lstm: there must be at least 1 layer");
    assert_fails(init::xavier_normal([3]), Shape, "xavier_normal: a weight has at least 2 axes");
    assert_fails(init::uniform([3], 1.0, 0.0), Other, "uniform: there are no numbers from 1 up to 0");
}

#[test]
fn wrong_targets() {
    let (x, labels) = (Tensor::ones([2, 3]), tensor![0, 1]);
    assert_fails(nn::cross_entropy(&x, tensor![0]), Shape, "cross_entropy: the input [2, 3] needs labels [2], not [1]");
    assert_fails(nn::cross_entropy(&x, tensor![0.0, 1.0]), Shape, "or integer labels, not floats [2]");
    assert_fails(nn::cross_entropy(&x, tensor![0, 3]), Index, "not below the number of classes");
    assert_fails(nn::cross_entropy(&x, tensor![0, 1 << 32]), Index, "not below the number of classes");
    assert_fails(nn::nll_loss(&x, tensor![0, -1]), Index, "a label is negative");
    assert_fails(nn::cross_entropy(&labels, 0), Type, "cross_entropy: takes floats, not i64");
    assert_fails(nn::NllLoss::new().weight(&labels).apply(&x, &labels), Shape, "needs a weight [3], not [2]");
    assert_fails(nn::CrossEntropyLoss::new().label_smoothing(2.0).apply(&x, &labels), Other, "from 0 to 1, not 2");
    assert_fails(nn::mse_loss(Tensor::ones([2, 1]), &labels), Shape, "[2] does not broadcast to the input [2, 1]");
    assert_fails(nn::HuberLoss::new().delta(0.0).apply(&x, &x), Other, "huber_loss: delta must be above 0");
}

#[test]
fn a_wrong_label_also_fails_the_gradient_alone() {
    let logits = Var::param(Tensor::ones([2, 3]));
    let grads = nn::cross_entropy(&logits, tensor![0, 3]).backward().unwrap();
    assert_eq!(frit::eval(grads.get(&logits)).unwrap_err().kind(), Index);
}

#[test]
fn the_line_is_the_users_through_containers() {
    let (x, message) = (Tensor::ones([2, 3]), "Linear: the input [2, 3] must end in 4 features");
    let nested = nn::Sequential::new().append(nn::Relu).append(nn::Sequential::from_iter([nn::Linear::new(4, 2)]));
    assert_fails(nested.forward(&x), Shape, message);
    let boxed: Box<dyn Layer> = Box::new(nested);
    assert_fails(boxed.forward(&x), Shape, message);

    let (line, chain) = (line!(), nn::Sequential::new().append_fn(|x| x.softmax(2)));
    assert_fails_at(line, chain.forward(&x), Shape, "softmax: axis 2 is out of range");

    let (line, layer) = (line!(), nn::Linear::new(4, 2));
    assert_fails_at(line, (&layer as &dyn Layer).forward(&x), Shape, message);
    assert_fails_at(line, (&nn::Sequential::new().append(layer) as &dyn Layer).forward(&x), Shape, message);

    let (line, block) = (line!(), nn::TransformerEncoderLayer::new(4, 2).norm_first());
    assert_fails_at(line, (&block as &dyn Layer).forward(&x), Shape, "TransformerEncoderLayer: the input [2, 3]");
}
