//! Every mistake gives an error that names its cause and the caller's line.

use frit::ErrorKind::{self, DType as Type, Index, Other, OutOfMemory, Shape};
use frit::prelude::*;
use frit::{Error, nn};

use crate::assert_is;

#[track_caller]
fn assert_fails(tensor: Tensor, kind: ErrorKind, message: &str) {
    let error = frit::eval([tensor.to_dtype(DType::F64) + 1]).unwrap_err();
    let (location, caller) = (error.location().unwrap(), std::panic::Location::caller());
    assert!(error.to_string().starts_with(message), "{error}");
    assert_eq!((error.kind(), location.file(), location.line()), (kind, caller.file(), caller.line()));
}

#[test]
fn the_message_has_the_operation_the_sizes_and_the_line() {
    let (bad, line) = (tensor![[1.0, 2.0], [3.0, 4.0]].matmul(Tensor::ones([3, 4])).relu(), line!());
    let expected = "matmul: cannot multiply [2, 2] by [3, 4]: the inner sizes 2 and 3 differ";
    assert_eq!(bad.check().unwrap_err().to_string(), format!("{expected}\n  at {}:{line}:56", file!()));
    assert!(bad.shape().is_err() && bad.dtype().is_err() && bad.device().is_err() && bad.dims::<2>().is_err());
    assert!(bad.to_vec::<f32>().is_err() && bad.item::<f32>().is_err() && frit::explain([&bad]).is_err());
}

#[test]
fn wrong_shapes() {
    let x = Tensor::ones([2, 3]);
    assert_fails(&x + Tensor::ones([4]), Shape, "add: cannot broadcast [2, 3] with [4]: the sizes 3 and 4 differ");
    assert_fails(x.softmax(2), Shape, "softmax: axis 2 is out of range for the shape [2, 3]");
    assert_fails(x.sum([0, -2]), Shape, "sum: axis 0 is named twice");
    assert_fails(x.unsqueeze(u64::MAX), Shape, "unsqueeze: axis 18446744073709551615 is out of range");
    assert_fails(x.reshape([4, -1]), Shape, "reshape: cannot reshape [2, 3], which has 6 elements, to [4, -1]");
    assert_fails(x.reshape([-1, -1]), Shape, "reshape: cannot work out the -1");
    assert_fails(x.expand([2, 4]), Shape, "expand: cannot broadcast [2, 3] to [2, 4]");
    assert_fails(x.permute([1]), Shape, "permute: the order [1] does not name every axis");
    assert_fails(x.slice(s![.., .., 0]), Shape, "slice: 3 axes are sliced");
    assert_fails(x.slice(s![..;0]), Shape, "slice: the step of a slice cannot be 0");
    assert_fails(x.slice_set(s![0], Tensor::ones([2])), Shape, "slice_set: cannot broadcast [2] to [3]");
    assert_fails(x.slice(s![..0]).max(0), Shape, "max: axis 0 of [0, 3] has no elements");
    assert_fails(x.topk(4, 1).1, Shape, "topk: axis 1 of [2, 3] does not have 4 elements");
    assert_fails(x.chunk(2, 5).remove(1), Shape, "chunk: axis 5 is out of range");
    assert_fails(x.gather(0, tensor![0]), Shape, "gather: the index [1] must have the rank of [2, 3]");
    assert_fails(x.index_add(0, tensor![0], &x), Shape, "index_add: the source must be [1, 3], not [2, 3]");
    assert_fails(x.matmul(2), Shape, "matmul: cannot multiply [2, 3] by []");
    assert_fails(Tensor::cat([&x, &x.t()], 0), Shape, "cat: tensor 1 is [3, 2] and the first is [2, 3]");
    assert_fails(Tensor::stack([&x; 0], 0), Shape, "stack: there are no tensors to join");
    assert_fails(Tensor::from_vec(vec![1.0f32], [2]), Shape, "from_vec: the shape [2] holds 2 elements, not 1");
    assert_fails(Tensor::zeros([-1]), Shape, "zeros: the shape [-1] has a negative size");
    assert_fails(Tensor::ones([1 << 30, 0, 1 << 30]), Shape, "ones: the shape [1073741824, 0, 1073741824] has too");
    assert_fails(Tensor::ones([usize::MAX]), Shape, "ones: 18446744073709551615 is too large for a size");
    assert_fails(Tensor::ones([1; 33]), Shape, "ones: a tensor has at most 32 axes");
    assert_fails(nn::Attention::new().apply(&x, x.t(), &x), Shape, "attention: query [2, 3], key [3, 2] and value");
}

#[test]
fn wrong_arrangements() {
    let x = Tensor::ones([2, 3]);
    assert_fails(x.split(0, 1).remove(2), Shape, "split: cannot cut 3 into parts of 0");
    assert_fails(x.split_with_sizes([2, i64::MAX], 1).remove(1), Shape, "split_with_sizes: the sizes [2, 9223");
    assert_fails(Tensor::ones([1i64 << 40]).unbind(0).remove(0), Shape, "unbind: cannot make 1099511627776 tensors");
    assert_fails(x.unfold(1, 4, 1), Shape, "unfold: a window of 4 does not fit axis 1 of [2, 3]");
    assert_fails(x.unflatten(1, [2, -1]), Shape, "unflatten: cannot reshape [3], which has 3 elements, to [2, -1]");
    assert_fails(x.repeat([2]), Shape, "repeat: [2] lacks a count for an axis of [2, 3]");
    assert_fails(x.tile([i64::MAX]), Shape, "tile: the shape [2, 9223372036854775807, 3] has too many elements");
    assert_fails(x.pad([1]), Shape, "pad: the amounts [1] are not pairs for the last axes of [2, 3]");
    assert_fails(x.pad([i64::MIN, 0]), Shape, "pad: the amounts [-9223372036854775808, 0] crop more than [2, 3]");
    assert_fails(x.pad([i64::MAX, i64::MAX]), Shape, "pad: the shape [9223372036854775807] has too many");
    assert_fails(x.pad_reflect([3, 0]), Shape, "pad_reflect: cannot mirror 3 and 0 of 3 positions");
    assert_fails(x.flatten().tril(), Shape, "tril: takes two axes or more, not [6]");
    assert_fails(x.flatten().diag_offset(i64::MIN), Shape, "diag: the shape [9223372036854775807] has too many");
    assert_fails(x.compress(0, tensor![true]), Shape, "compress: the condition must be [2], not [1]");
    assert_fails(x.searchsorted(x.t()), Shape, "searchsorted: cannot look for [3, 2] along the last axis of [2, 3]");
    assert_fails(Tensor::arange_step(0, 1, 0), Shape, "arange: cannot go from 0 to 1 in steps of 0");
    assert_fails(x.max_pool2d(3), Shape, "max_pool2d: a window that spans 3 does not fit 2 in [2, 3]");
    assert_fails(x.avg_pool3d(1), Shape, "avg_pool3d: the window [1, 1, 1] has more axes than the input [2, 3]");
    assert_fails(nn::Pooling::new([2]).padding(2).max(&x), Shape, "max_pool: a padding of 2 is more than half");
    assert_fails(x.interpolate([0]), Shape, "interpolate: cannot resize the last axes of [2, 3] to [0]");
    assert_fails(x.interpolate([1i64 << 40]), Shape, "interpolate: cannot resize 3 to 1099511627776: the limit is");
    assert_fails(nn::Interpolation::linear().scale(&x, [f64::NAN]), Shape, "interpolate: cannot resize the last");
}

#[test]
fn wrong_equations() {
    let x = Tensor::ones([2, 3]);
    assert_fails(Tensor::einsum("ij,jk", [&x]), Shape, "einsum: \"ij,jk\" names 2 operands, but 1 were given");
    assert_fails(Tensor::einsum("ij,jk", [&x, &x]), Shape, "einsum: `j` has both the sizes 3 and 2");
    assert_fails(Tensor::einsum("ijk", [&x]), Shape, "einsum: \"ijk\" does not name each axis of [2, 3]");
    assert_fails(Tensor::einsum("iλ", [&x]), Shape, "einsum: 'λ' in \"iλ\" is not a letter or one `...`");
    assert_fails(Tensor::einsum("...i...", [&x]), Shape, "einsum: '.' in \"...i...\" is not a letter");
    assert_fails(Tensor::einsum("ij->k", [&x]), Shape, "einsum: the result of \"ij->k\" has `k`, which no operand");
    assert_fails(Tensor::einsum("ij->ii", [&x]), Shape, "einsum: the result of \"ij->ii\" has `i` twice");
}

#[test]
fn wrong_values() {
    assert_fails(tensor![0, -1].one_hot(3), Index, "one_hot: a label is negative, or not below the number of classes");
    assert_fails(tensor![0.5, 1.5].bernoulli(), Other, "bernoulli: a probability is not between 0 and 1");
    assert_fails(tensor![1.0, -1.0].multinomial(1), Other, "multinomial: a weight is negative or not finite");
    assert_fails(tensor![1.0, 0.0].multinomial(2), Other, "multinomial: a row has too few weights above zero");
    assert_fails(tensor![0.0].multinomial_replacement(2), Other, "multinomial: a row has too few weights above zero");
    assert_fails(Tensor::randint(3, 3, [1]), Other, "randint: there are no integers from 3 up to 3");
}

#[test]
fn wrong_dtypes() {
    let (x, byte) = (Tensor::ones([2]), Tensor::from_vec(vec![1u8], [1]));
    assert_fails(&x & 1, Type, "and: takes bool and integers, not f32");
    assert_fails(-x.gt(0), Type, "neg: does not take bool");
    assert_fails(x.select(1, 2), Type, "select: the condition must be bool, not f32");
    assert_fails(x.gather(0, &x), Type, "gather: an index must be of integers, not f32");
    assert_fails(byte.mean(..), Type, "mean: takes floats, not u8");
    assert_fails(byte.pow(-1), Type, "pow: integers cannot be raised to a negative power");
    assert_fails(byte.clamp(0, 256), Type, "clamp: 256 is out of range for u8");
    assert_fails(byte.to_dtype(DType::U64) + tensor![1], Type, "add: no dtype holds both u64 and i64");
    assert_eq!(x.to_vec::<f64>().unwrap_err().kind(), Type);
    assert_eq!(x.item::<f32>().unwrap_err().kind(), Shape);
}

#[test]
fn wrong_indices() {
    let x = tensor![1.0, 2.0, 3.0];
    assert_fails(x.slice(s![-4]), Index, "slice: index -4 is out of range for axis 0 of [3]");
    assert_fails(x.narrow(0, 2, 2), Index, "narrow: cannot take 2 positions from 2");
    assert_fails(x.index_select(0, tensor![0, 3]), Index, "index 3 is out of range for axis 0, which has size 3");
    assert_fails(x.scatter(0, tensor![i64::MIN], 0), Index, "index -9223372036854775808 is out of range");
    assert_fails(x.gather(0, Tensor::from_vec(vec![u64::MAX], [1])), Index, "index 9223372036854775807 is out");
    assert_fails(x.slice(s![..0]).gather(0, tensor![0]), Index, "index 0 is out of range for axis 0, which has size 0");
}

#[test]
fn a_scatter_names_its_first_bad_index() {
    // Threads divide the columns, so the first of them meets the later index.
    let (mut places, table) = (vec![0i64; 300 * 512], Tensor::from_vec(vec![1f32; 4 * 512], [4, 512]));
    (places[511], places[299 * 512]) = (7, 8);
    let index = Tensor::from_vec(places, [300, 512]);
    assert_fails(table.scatter(0, &index, 5), Index, "index 7 is out of range");
    assert_is(table.sum(..), [2048]);
}

#[test]
fn a_bad_size_fails_the_operation_that_uses_it() {
    let x = Tensor::ones([2, 3]);
    assert_fails(x.reshape((x.size(2) * 2, -1)), Shape, "size: axis 2 is out of range for the shape [2, 3]");
    assert_fails(&x / (x.size(0) / 0), Shape, "div: the size 2 / 0 cannot be computed");
    assert_fails(x.slice(s![..x.t().matmul(x.t()).size(0)]), Shape, "matmul: cannot multiply [3, 2] by [3, 2]");
}

#[test]
fn the_earlier_error_wins() {
    let x = Tensor::ones([2]);
    let (first, second) = (x.sum(5), x.reshape([3]));
    for met in [
        &second + &first,
        second.matmul(&first),
        second.select(&x, &first),
        second.slice_set(s![0], &first),
        second.scatter(0, &x, &first),
        second.clamp(0, &first),
        Tensor::cat([&second, &first], 0),
    ] {
        assert!(met.check().unwrap_err().to_string().starts_with("sum:"));
    }
    assert!(frit::eval([&second, &first]).unwrap_err().to_string().starts_with("sum:"));
}

#[test]
fn a_failed_evaluation_loses_nothing() {
    let (doubled, table) = (tensor![1.0, 2.0] * 2, tensor![5.0, 6.0] + 1);
    assert!(frit::eval([&doubled, &table.gather(0, tensor![2])]).is_err());
    assert!(frit::eval([&table, &doubled.scatter(0, tensor![0, 2], 9)]).is_err());
    assert_is(doubled, [2, 4]);
    assert_is(table, [6, 7]);

    let var = Var::new(tensor![1]);
    assert!(var.set(var.get().sum(3)).is_err());
    assert_is(var.get(), [1]);
}

#[test]
fn too_much_memory_is_an_error() {
    let huge = Tensor::arange(1i64 << 50).sin();
    assert_eq!(frit::eval([&huge]).unwrap_err().kind(), OutOfMemory);
    assert_eq!(tensor![1.0].expand([1i64 << 50]).to_vec::<f32>().unwrap_err().kind(), OutOfMemory);
    assert_is(huge.slice(s![0]), [0]);
}

#[test]
fn other_errors_convert() {
    let failed = frit::attempt(|| Ok(Tensor::from_vec(std::fs::read("no such file")?, [1])));
    assert_eq!(failed.exp().check().unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(Tensor::from(Err(Error::msg("mine"))).sum(..).check().unwrap_err().to_string(), "mine");
    assert_eq!(Error::other(std::fmt::Error).to_string(), std::fmt::Error.to_string());
    assert_eq!("tpu:0".parse::<Device>().unwrap_err().kind(), ErrorKind::Device);
    assert!(frit::set_threads(0).is_err());
}

/// Whatever is accepted has the shape that it promised, and a gradient.
#[test]
fn no_argument_makes_an_operation_panic() {
    let operations: [fn(&Tensor, i64, i64) -> Tensor; 22] = [
        |x, a, b| x.unfold(-1, a, b),
        |x, a, b| x.unflatten(0, [a, b]),
        |x, a, b| x.flatten_axes(a, b).movedim(b, a),
        |x, a, b| x.split_with_sizes([a, b], -1).remove(1),
        |x, a, b| x.split(a, b).remove(0),
        |x, a, b| x.tile([a, b]),
        |x, a, b| x.repeat_interleave(a, b),
        |x, a, b| x.roll(a, b),
        |x, a, b| x.pad([a, b, b, a]),
        |x, a, b| x.pad_reflect([a, b]),
        |x, a, b| x.pad_replicate([a, b]),
        |x, a, b| x.pad_circular([a, b]),
        |x, a, b| x.tril_offset(a).triu_offset(b),
        |x, a, b| x.diag_offset(a).diagonal_offset(b),
        |x, a, b| x.topk_smallest(a, b).0.cumprod(b),
        |x, a, b| x.norm_p(a, b as f64) + x.var_correction(a, b as u32),
        |x, a, b| x.sum(..) * Tensor::arange_step(a, b, a) * Tensor::randint(a, b, ()),
        |x, a, b| x.multinomial(a).sum(..) * x.multinomial_replacement(b).one_hot(a),
        |x, a, b| nn::Pooling::new([a]).stride(b).padding(a / 2).ceil_mode().average(x),
        |x, a, b| nn::Pooling::new([2, a]).dilation(b).padding([1, 0]).max(x),
        |x, a, b| x.adaptive_max_pool2d([a, b]),
        |x, a, b| nn::Interpolation::cubic().antialias().scale(x, [a as f64 / 2.0, b as f64]),
    ];
    let numbers = [i64::MIN, -3, -1, 0, 1, 2, 3, i32::MAX.into(), 1 << 40, i64::MAX];
    for shape in [&[][..], &[0], &[3], &[0, 2], &[2, 0], &[1, 1], &[2, 3]] {
        let x = Var::param(Tensor::ones(shape));
        for (operation, a, b) in operations.iter().flat_map(|op| numbers.map(|a| numbers.map(|b| (op, a, b)))).flatten()
        {
            let result = operation(&x.get(), a, b);
            let grads = result.sum(..).backward();
            if result.numel().is_ok_and(|count| count < 100) && a.unsigned_abs().max(b.unsigned_abs()) < 9 {
                let Ok(elements) = result.to_dtype(DType::F32).to_vec::<f32>() else { continue };
                assert_eq!(elements.len(), result.numel().unwrap());
                if result.requires_grad() {
                    assert_eq!(crate::floats(&grads.unwrap().get(&x).unwrap()).len(), x.get().numel().unwrap());
                }
            }
        }
    }
}

#[test]
fn context_keeps_the_kind_and_the_line() {
    let error = Tensor::ones([2]).reshape([3]).check().unwrap_err();
    let wrapped = error.clone().context("layer 3");
    assert_eq!((wrapped.kind(), wrapped.location()), (ErrorKind::Shape, error.location()));
    assert_eq!(wrapped.to_string(), format!("layer 3: {error}"));
    assert_eq!(frit::Error::new(ErrorKind::Format, "cut off").kind(), ErrorKind::Format);
}

#[test]
fn options_and_sizes_that_make_no_sense() {
    let (x, large) = (Tensor::ones([2, 4]), 1i64 << 60);
    assert_fails(x.squeeze(keep(0)), Shape, "squeeze: `keep` is for reductions");
    assert_fails(x.flip(keep(0)), Shape, "flip: `keep` is for reductions");
    assert_fails(Tensor::arange_step(large + 1, large, 1), Shape, "arange: cannot go from");
    assert_fails(Tensor::zeros([0]).scatter(0, tensor![3], 1.0), Index, "scatter: axis 0 has size 0");
    let cases = [
        (nn::Attention::new().scale(f64::NAN).apply(&x, &x, &x), "the scale must be finite"),
        (nn::LayerNorm::new(4).eps(-1.0).forward(&x), "eps must be 0 or more"),
        (nn::RmsNorm::new(4).eps(f64::NAN).forward(&x), "eps must be 0 or more"),
        (nn::GroupNorm::new(2, 4).eps(-1.0).forward(&x), "eps must be 0 or more"),
        (nn::BatchNorm::new(4).momentum(2.0).forward(&x), "the momentum must be from 0 to 1"),
        (nn::RotaryEmbedding::new(4).base(0.0).forward(&x), "the base must be above 0"),
        (nn::Gru::new(4, 4).bidirectional().num_layers(usize::MAX).forward(&x), "at most 4096"),
    ];
    for (tensor, message) in cases {
        let error = tensor.check().unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn what_is_too_large_for_the_hosts_own_lists_is_refused() {
    let error = frit::data::Batches::new([Tensor::zeros([1i64 << 50, 0])], 32).unwrap_err();
    assert_eq!(error.kind(), OutOfMemory);
    assert!(Tensor::zeros([2; 30]).to_string().contains("cannot print 1073741824 elements"));
    let wide = Tensor::ones([1, 1]).expand([9, 1 << 14]);
    assert_is(nn::Attention::new().apply(&wide, &wide, Tensor::full([9, 1], 2.0)).mean(..).round(), [2]);
}

#[test]
fn a_wrapped_error_can_be_had_back() {
    let error = Error::from(std::io::Error::from(std::io::ErrorKind::NotFound)).context("reading").context("starting");
    assert_eq!(error.downcast_ref::<std::io::Error>().unwrap().kind(), std::io::ErrorKind::NotFound);
    assert!(error.to_string().starts_with("starting: reading: ") && error.downcast_ref::<std::fmt::Error>().is_none());
}

#[test]
fn the_first_of_several_bad_indices_is_the_one_that_is_named() {
    let positions = Tensor::arange(1 << 18).slice_set(s![..1 << 16], 0);
    let error = frit::eval([tensor![1.0].gather(0, positions)]).unwrap_err();
    assert!(error.to_string().starts_with("index 65536 is out of range"), "{error}");
}
