//! Convolution and its transpose.

use frit::nn::Convolution;
use frit::prelude::*;
use frit::{ErrorKind, explain};

use crate::{assert_is, assert_within, data, floats};

#[test]
fn options_follow_pytorch() {
    for dtype in [DType::F32, DType::BF16, DType::F64, DType::I32, DType::U8] {
        let (line, kernel) = (tensor![[1, 2, 3, 4, 5]].to_dtype(dtype), tensor![[[1, 10]]].to_dtype(dtype));
        let apply = |options: Convolution| options.apply(&line, &kernel);
        assert_eq!(line.conv1d(&kernel).dtype().unwrap(), dtype);
        assert_is(line.conv1d(&kernel), [21, 32, 43, 54]);
        assert_is(apply(Convolution::new().stride(2).padding(1)), [10, 32, 54]);
        assert_is(apply(Convolution::new().dilation([3])), [41, 52]);
        assert_is(apply(Convolution::new().padding_same()), [21, 32, 43, 54, 5]);
        assert_is(apply(Convolution::new().stride(3).bias(tensor![100].to_dtype(dtype))), [121, 154]);
        assert_is(line.conv_transpose1d(&kernel), [1, 12, 23, 34, 45, 50]);
        assert_is(apply(Convolution::new().transposed().stride(2).padding(3)), [20, 3, 30, 4]);

        let (pair, filters) = (tensor![[1, 2], [3, 4]].to_dtype(dtype), tensor![1, 2, 3, 4].to_dtype(dtype));
        let grouped = Convolution::new().groups(2);
        assert_is(grouped.apply(&pair, filters.reshape([4, 1, 1])), [1, 2, 2, 4, 9, 12, 12, 16]);
        assert_is(grouped.transposed().apply(&pair, filters.reshape([2, 2, 1])), [1, 2, 2, 4, 9, 12, 12, 16]);
    }
}

#[test]
fn a_transposed_convolution_heeds_dilation() {
    let options = Convolution::new().transposed().stride(2).padding(1).output_padding(1).dilation(2);
    for dtype in [DType::F32, DType::F64] {
        let output = options.apply(Tensor::ones([1, 1, 6]).to_dtype(dtype), Tensor::ones([1, 1, 3]).to_dtype(dtype));
        assert_is(output, [0, 2, 0, 3, 0, 3, 0, 3, 0, 3, 0, 2, 0, 1]);
    }
}

#[test]
fn the_rank_of_the_weight_gives_the_axes() {
    let shape = |tensor: Tensor| tensor.shape().unwrap();
    assert_eq!(shape(data(&[2, 3, 7, 6]).conv2d(data(&[4, 3, 3, 2]))), [2, 4, 5, 5]);
    assert_eq!(shape(data(&[3, 7, 6]).conv2d(data(&[4, 3, 3, 2]))), [4, 5, 5]);
    assert_eq!(shape(data(&[3, 7, 6]).conv_transpose2d(data(&[3, 4, 3, 2]))), [4, 9, 7]);
    assert_eq!(shape(data(&[2, 3, 7, 6]).conv3d(data(&[4, 2, 3, 2, 1]))), [4, 1, 6, 6]);
    assert_eq!(shape(data(&[1, 2, 3, 7, 6]).conv_transpose3d(data(&[2, 4, 3, 2, 1]))), [1, 4, 5, 8, 6]);
    let options = Convolution::new().stride(vec![2, 1]).padding(&[1, 0][..]);
    assert_eq!(shape(options.apply(data(&[2, 3, 7, 6]), data(&[4, 3, 3, 2]))), [2, 4, 4, 5]);
}

/// The kernels and the composite for `f64` share no code.
#[track_caller]
fn assert_matches_doubles(options: &Convolution, input: &Tensor, weight: &Tensor) {
    let exact = options.apply(input.to_dtype(DType::F64), weight.to_dtype(DType::F64));
    assert_within(&(options.apply(input, weight).relu() + 1.0), &floats(&(exact.relu() + 1.0)), 1e-4);
}

#[test]
fn sizes_may_change_between_calls() {
    let plain = Convolution::new().stride([2, 1]).padding([1, 2]).dilation([1, 2]).groups(2).bias(data(&[6]));
    for options in [plain.clone(), plain.transposed().output_padding(1)] {
        for [images, height, width] in [[2, 9, 8], [3, 9, 8], [3, 12, 7], [5, 6, 21], [1, 1, 1], [0, 4, 4], [2, 9, 8]] {
            assert_matches_doubles(&options, &data(&[images, 6, height, width]), &data(&[6, 3, 3, 3]));
        }
    }
    for [channels, filters, taps] in [[3, 5, 3], [4, 30, 2], [7, 2, 5], [5, 40, 1]] {
        let options = Convolution::new().bias(data(&[filters]));
        assert_matches_doubles(&options, &data(&[2, channels, 19]), &data(&[filters, channels, taps]));
    }
}

#[test]
fn integers_give_what_doubles_do() {
    let whole = |shape: &[usize]| (data(shape) * 9.0).to_dtype(DType::I64);
    let padded = Convolution::new().padding([1, 2]).dilation([2, 1]).groups(2);
    // A transposed one that crops starts inside the image, and a kernel nearly as wide as its image leaves many strays.
    let cases: [(Convolution, &[usize], &[usize]); 7] = [
        (padded.clone(), &[2, 4, 9, 11], &[6, 2, 3, 2]),
        (padded.clone(), &[3, 4, 7, 13], &[6, 2, 3, 2]),
        (padded.stride(2), &[2, 4, 9, 11], &[6, 2, 3, 2]),
        (Convolution::new().transposed().padding([3, 2]), &[2, 3, 9, 11], &[3, 2, 2, 2]),
        (Convolution::new(), &[1, 2, 4, 9, 10], &[3, 2, 2, 1, 3]),
        (Convolution::new(), &[1, 2, 9, 10], &[3, 2, 2, 9]),
        (Convolution::new(), &[0, 2, 9, 10], &[3, 2, 2, 2]),
    ];
    for (options, input, weight) in cases {
        let (input, weight) = (whole(input), whole(weight));
        let exact = options.apply(input.to_dtype(DType::F64), weight.to_dtype(DType::F64));
        let sums = options.apply(input, weight);
        assert_eq!((sums.shape().unwrap(), floats(&sums)), (exact.shape().unwrap(), floats(&exact)));
    }
}

#[test]
fn operands_may_be_views_or_pending() {
    let channels_last = data(&[2, 9, 10, 12]).permute([0, 3, 1, 2]);
    let weight = data(&[3, 3, 12, 20]).permute([3, 2, 0, 1]).flip(2);
    assert_matches_doubles(&Convolution::new().padding_same(), &channels_last, &weight);
    assert_matches_doubles(&Convolution::new(), &channels_last.tanh(), &Tensor::ones([2, 12, 2, 2]));
}

#[test]
fn what_follows_runs_in_the_same_kernel() {
    let (images, residual, bias) = (data(&[2, 8, 9, 9]), data(&[2, 8, 9, 9]), data(&[8]));
    let padded = Convolution::new().padding(1).bias(&bias);
    for (options, weight) in [
        (padded.clone(), data(&[8, 8, 3, 3])),
        (padded.clone().groups(2), data(&[8, 4, 3, 3])),
        (padded.clone().groups(8), data(&[8, 1, 3, 3])),
        (padded.clone().padding(0), data(&[8, 8, 1, 1])),
        (padded.clone().transposed(), data(&[8, 8, 3, 3])),
    ] {
        let block = (options.apply(&images, &weight) + &residual).relu();
        assert_eq!(explain([&block]).unwrap().kernel_count(), 1);
    }
    let halves @ [images, weight, bias] = &[images, data(&[8, 8, 3, 3]), bias].map(|it| it.to_dtype(DType::BF16));
    frit::eval(halves).unwrap();
    let block = padded.bias(bias).apply(images, weight).relu();
    assert_eq!(explain([&block]).unwrap().kernel_count(), 1);
}

#[test]
fn a_residual_does_not_overwrite_what_is_still_to_be_read() {
    let (options, weight) = (Convolution::new().padding(1), data(&[4, 4, 3, 3]));
    let block = |input: Tensor| options.apply(&input, &weight) + input;
    let kept = data(&[1, 4, 150, 150]);
    assert_eq!(floats(&block(data(&[1, 4, 150, 150]))), floats(&block(kept.clone())));
}

#[test]
fn halves_are_rounded_once() {
    let [input, weight, bias] =
        [Tensor::ones([1, 257]), Tensor::ones([1, 1, 257]), tensor![-256.0]].map(|it| it.to_dtype(DType::BF16));
    assert_is(Convolution::new().bias(bias).apply(&input, &weight), [1]);
    assert_eq!(input.conv1d(weight.to_dtype(DType::F32)).dtype().unwrap(), DType::F32);
}

#[test]
fn nan_and_infinity_reach_only_their_own_windows() {
    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    for dtype in [DType::F32, DType::F64] {
        let line = tensor![[nan, 1.0, 1.0, 1.0, infinity]].to_dtype(dtype);
        let kernel = Tensor::ones([1, 1, 2]).to_dtype(dtype);
        assert_is(Convolution::new().padding(1).apply(&line, &kernel), [nan, nan, 2.0, 2.0, infinity, infinity]);
        let spread = Convolution::new().transposed().stride(3).apply(line.slice(s![.., ..;4]), &kernel);
        assert_is(spread, [nan, nan, 0.0, infinity, infinity]);
    }
}

#[test]
fn empty_tensors_are_convolved() {
    for dtype in [DType::F32, DType::I64] {
        let ones = |shape: [usize; 3]| Tensor::ones(shape).to_dtype(dtype);
        assert_eq!(ones([0, 2, 5]).conv1d(ones([3, 2, 2])).shape().unwrap(), [0, 3, 4]);
        assert_eq!(ones([2, 2, 5]).conv1d(ones([0, 2, 2])).shape().unwrap(), [2, 0, 4]);
        assert_is(Convolution::new().bias(tensor![7]).apply(ones([1, 0, 3]), ones([1, 0, 2])), [7, 7]);
        assert_is(Convolution::new().padding(1).apply(ones([1, 2, 0]), ones([1, 2, 1])), [0, 0]);
    }
}

#[test]
fn mistakes_name_the_sizes() {
    let new = Convolution::new;
    let (image, weight) = (Tensor::ones([1, 4, 5, 5]), Tensor::ones([6, 4, 3, 3]));
    let with = |options: Convolution| options.apply(&image, &weight);
    let transposed = |options: Convolution| options.transposed().apply(&image, Tensor::ones([4, 6, 3, 3]));
    for (failed, message) in [
        (with(new().stride(0)), "convolution: the stride must be at least 1, not 0"),
        (with(new().stride([1, 2, 3])), "the stride [1, 2, 3] needs one value, or one for each of 2"),
        (with(new().padding([0, -1])), "the padding must be at least 0, not -1"),
        (with(new().dilation(u64::MAX)), "the dilation must be at most 2147483647"),
        (with(new().dilation(i32::MAX)), "3 taps that are 2147483647 apart reach too far"),
        (with(new().padding(i32::MAX)), "has too many elements"),
        (with(new().dilation(3)), "the kernel spans 7 pixels, and the padded input 5"),
        (with(new().groups(-2)), "at least 1 group, not -2"),
        (with(new().groups(usize::MAX)), "too large"),
        (with(new().groups(3)), "4 channels do not divide into 3 groups"),
        (with(new().groups(4)), "6 channels do not divide into 4 groups"),
        (
            with(new().groups(2)),
            "[1, 4, 5, 5] and weight [6, 4, 3, 3]: the weight takes 4 channels in each group, not 2",
        ),
        (with(new().bias(Tensor::ones([4]))), "the bias must be [6], not [4]"),
        (with(new().padding_same().stride(2)), "needs a stride of 1, not [2, 2]"),
        (with(new().output_padding(1)), "only a transposed convolution"),
        (transposed(new().padding_same()), "cannot use `padding_same`"),
        (transposed(new().stride(2).output_padding(2)), "the output padding 2 must be less than the stride 2"),
        (transposed(new().padding(4)), "a padding of 4 crops all 7 pixels"),
        (new().transposed().stride(i32::MAX).apply(Tensor::ones([1, 1i64 << 40]), tensor![[[1.0]]]), "make too many"),
        (image.conv1d(&weight), "conv1d: the weight [6, 4, 3, 3] needs 3 axes"),
        (image.conv2d(Tensor::ones([6, 4, 0, 3])), "the kernel is empty"),
        (Tensor::ones([5, 5]).conv2d(&weight), "the input needs 3 or 4 axes"),
        (new().apply(&image, 2.0), "the weight needs 3, 4 or 5 axes"),
    ] {
        let error = failed.check().unwrap_err();
        assert!(error.kind() == ErrorKind::Shape && error.to_string().contains(message), "{error}");
    }
    assert_eq!(image.to_dtype(DType::Bool).conv2d(&weight).check().unwrap_err().kind(), ErrorKind::DType);
}
