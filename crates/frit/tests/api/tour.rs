//! Each way of writing things that programs rely on, with the values that PyTorch gives.

use frit::nn;
use frit::prelude::*;

use crate::{assert_is, assert_within, data, floats};

#[test]
fn making_tensors() -> frit::Result<()> {
    assert_eq!(tensor![[1.0, 2.0], [3.0, 4.0]].dtype()?, DType::F32);
    assert_eq!(tensor![3_000_000_000].to_vec::<i64>()?, [3_000_000_000]);
    assert_eq!(tensor![[true], [false]].to_vec::<bool>()?, [true, false]);
    assert_eq!(Tensor::from_vec(vec![1u8, 2, 3, 4], [2, 2]).t().to_vec::<u8>()?, [1, 3, 2, 4]);
    assert_eq!(Tensor::zeros(()).shape()?, [0; 0]);
    assert_eq!(Tensor::full(vec![2usize], 7).to_vec::<i64>()?, [7, 7]);
    assert_eq!(Tensor::arange(6).reshape([2, -1]).shape()?, [2, 3]);
    assert_is(Tensor::eye(2), [1, 0, 0, 1]);
    assert_is(Tensor::linspace(-1, 0, 5), [-1.0, -0.75, -0.5, -0.25, 0.0]);
    assert_is(Tensor::linspace(3.0, 9.0, 1), [3]);
    assert_eq!(Tensor::ones([1]).to(&"cpu".parse()?).device()?, Device::cpu());
    Ok(())
}

#[test]
fn random_draws_follow_their_distributions_and_their_seed() {
    frit::seed(7);
    let (uniform, normal) = (Tensor::rand([100_000]), Tensor::randn([200, 500]));
    let moments = |x: &Tensor| Tensor::stack([x.mean(..), x.square().mean(..), x.pow(4).mean(..)], 0);
    assert_within(&moments(&uniform), &[0.5, 1.0 / 3.0, 0.2], 0.005);
    assert_within(&moments(&normal), &[0.0, 1.0, 3.0], 0.08);
    assert!(floats(&uniform).iter().all(|value| (0.0..1.0).contains(value)));
    assert_ne!(floats(&Tensor::rand([100_000])), floats(&uniform));

    frit::seed(7);
    let key = frit_ir::scalar::threefry([0, 0], [7, 0]);
    let expected = (0..50).map(|at| f64::from(frit_ir::scalar::threefry([at, 0], key)[0] & 0xff_ffff) / 2f64.powi(24));
    assert_eq!(floats(&Tensor::rand([50])), expected.collect::<Vec<_>>());
}

#[test]
fn operators_take_every_pairing() -> frit::Result<()> {
    let (x, var) = (tensor![1.0, 2.0], Var::new(tensor![10.0, 20.0]));
    for sum in [x.clone() + var.get(), &x + var.get(), x.clone() + &var, &var + &x, var.clone() + x.clone()] {
        assert_is(sum, [11, 22]);
    }
    assert_is((2.0 * &x).relu() - 1u8 + 0.5f32 * 2.0, [2, 4]);
    assert_is(10 - x.clone() + 20.0 / &var, [11, 9]);
    assert_is(1.0 - (-&x % 3), [-1, 0]);
    assert_is(&x / x.size(0), [0.5, 1.0]);
    assert_is(-&var, [-10, -20]);
    assert_is((tensor![6, 3] & 5 | 8) ^ !Tensor::full([2], -2), [13, 8]);
    assert_is(!x.gt(1) & true, [true, false].map(u8::from));

    let mut y = x.clone();
    y += &x;
    y *= 3;
    y -= &var;
    y /= 2.0;
    y %= 3;
    assert_is(y, [1, 2]);
    assert_is(x, [1, 2]);
    Ok(())
}

#[test]
fn dtypes_are_promoted_as_in_pytorch() {
    use DType::*;
    let of = |dtype| Tensor::ones([2]).to_dtype(dtype);
    let scalar = |dtype| Tensor::ones(()).to_dtype(dtype);
    for (number, (tensor, expected)) in [
        (of(U8) + 1, U8),
        (of(U8) + 1.5, F32),
        (of(BF16) * 2.5, BF16),
        (of(Bool) + 1, I64),
        (of(Bool) + of(Bool), Bool),
        (of(U8) + of(I8), I16),
        (of(U32) * of(I32), I64),
        (of(I64) + of(F16), F16),
        (of(F16) + of(BF16), F32),
        (of(I32) / of(I32), F32),
        (of(F16) + scalar(F64), F16),
        (of(I32) + scalar(F64), F64),
        (scalar(F32) + scalar(F64), F64),
        (of(I8).exp(), F32),
        (of(U8).sum(..), I64),
        (of(F16).mean(..), F16),
        (of(I8).max(..), I8),
        (of(I16).pow(2), I16),
        (of(I16).pow(0.5), F32),
        (of(Bool).select(1, 0), I64),
        (of(BF16).matmul(of(BF16)), BF16),
        (of(F32).matmul(of(F16)), F32),
        (Tensor::cat([of(I8), of(F64)], 0), F64),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(tensor.dtype().unwrap(), expected, "case {number}");
    }
}

#[test]
fn views() -> frit::Result<()> {
    let x = Tensor::arange(8);
    assert_is(x.slice(s![1..7;2]), [1, 3, 5]);
    assert_is(x.slice(s![1..7;-2]), [6, 4, 2]);
    assert_is(x.slice(s![..;-3]), [7, 4, 1]);
    assert_is(x.slice(s![-3..=-1]), [5, 6, 7]);
    assert_is(x.slice(s![5..-4]), [0; 0]);
    assert_is(x.slice(s![x.size(0) - 2..]), [6, 7]);
    assert_is(x.slice(s![..;i64::MIN]), [7]);
    assert_is(x.slice(s![i64::MIN..=i64::MAX;i64::MAX]), [0]);
    assert_is(x.narrow(0, -3, 2), [5, 6]);
    assert_eq!(x.chunk(3, 0).iter().map(|part| part.size(0)).collect::<Vec<_>>(), [3, 3, 2]);

    let grid = Tensor::arange(6).reshape([2, 3]);
    assert_is(grid.slice(s![-1, ..;-1]).unsqueeze(0).expand([2, -1]).permute([1, 0]), [5, 5, 4, 4, 3, 3]);
    assert_is(grid.t().reshape([-1]), [0, 3, 1, 4, 2, 5]);
    assert_is(grid.flip([0, 1]), [5, 4, 3, 2, 1, 0]);
    assert_eq!(Tensor::ones([1, 2, 1]).squeeze(..).shape()?, [2]);
    assert_eq!(Tensor::ones([1, 2, 1]).squeeze([1, 2]).shape()?, [1, 2]);
    let [rows, columns] = grid.dims()?;
    assert_eq!(grid.reshape((1, 2 * rows - 1, -1)).shape()?, [1, columns.get()?, 2]);
    Ok(())
}

#[test]
fn indexing() -> frit::Result<()> {
    let grid = Tensor::arange(6).reshape([2, 3]);
    assert_is(grid.slice_set(s![.., 0], 9), [9, 1, 2, 9, 4, 5]);
    assert_is(grid.slice_set(s![1], tensor![[7.9, 8.0, 9.0]]), [0, 1, 2, 7, 8, 9]);
    assert_is(grid.index_select(1, tensor![2, -3]), [2, 0, 5, 3]);
    assert_eq!(grid.index_select(0, tensor![[0], [1], [1]]).shape()?, [3, 1, 3]);
    assert_is(grid.gather(0, tensor![[1, 0]]), [3, 1]);
    assert_is(grid.scatter(1, tensor![[2], [0]], tensor![[-1, 7], [-2, 7]]), [0, 1, -1, -2, 4, 5]);
    assert_is(grid.scatter_add(1, tensor![[1, 1]], 10), [0, 21, 2, 3, 4, 5]);
    assert_is(grid.index_add(0, tensor![1, 1], &grid), [0, 1, 2, 6, 9, 12]);

    let scores = tensor![[0.5, 2.0, 1.0], [3.0, 3.0, -1.0]];
    let (values, positions) = scores.topk(2, -1);
    assert_is(values, [2, 1, 3, 3]);
    assert_is(positions, [1, 2, 0, 1]);
    assert_is(scores.argsort(0), [0, 0, 1, 1, 1, 0]);
    assert_is(scores.argmax(..), [3]);
    assert_eq!(scores.argmin(keep(1)).shape()?, [2, 1]);
    assert_is(scores.cumsum(1), [0.5, 2.5, 3.5, 3.0, 6.0, 5.0]);
    Ok(())
}

#[test]
fn matmul_follows_numpy() -> frit::Result<()> {
    for (left, right, expected) in [
        (&[4][..], &[4][..], &[][..]),
        (&[4], &[4, 5], &[5]),
        (&[3, 4], &[4], &[3]),
        (&[2, 3, 4], &[4, 5], &[2, 3, 5]),
        (&[4], &[2, 4, 5], &[2, 5]),
        (&[6, 1, 3, 4], &[2, 4, 5], &[6, 2, 3, 5]),
    ] {
        let (left, right) = (data(left), data(right));
        let product = left.matmul(&right);
        assert_eq!(product.shape()?, expected);
        assert_within(&product, &floats(&left.to_dtype(DType::F64).matmul(&right)), 1e-6);
    }
    assert_is(tensor![[1, 2], [3, 4]].matmul(tensor![[5, 6], [7, 8]]), [19, 22, 43, 50]);
    Ok(())
}

#[test]
fn activations_and_powers() {
    let x = tensor![-1.5, 0.0, 2.0];
    assert_within(&x.gelu(), &[-0.100_210_8, 0.0, 1.954_499_7], 1e-6);
    assert_within(&x.gelu_tanh(), &[-0.100_428_4, 0.0, 1.954_597_7], 1e-6);
    assert_within(&x.silu(), &[-0.273_638_3, 0.0, 1.761_594_2], 1e-6);
    assert_within(&x.log_softmax(0), &[-3.653_178_2, -2.153_178_2, -0.153_178_2], 1e-6);
    let bases = [f32::NEG_INFINITY, -2.0, 0.0, 0.25, 3.0, f32::INFINITY, f32::NAN];
    for exponent in [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, -1.0, -2.0, 1.5, -1.5, 0.3] {
        let expected = bases.map(|base| f64::from(base).powf(exponent));
        assert_within(&Tensor::from_vec(bases.to_vec(), [7]).pow(exponent), &expected, 1e-6);
    }
}

#[test]
fn attention_equals_its_formula() {
    let (query, key, value) = (data(&[2, 4, 3, 8]), data(&[2, 2, 5, 8]), data(&[2, 2, 5, 6]).sin());
    let repeated = |x: &Tensor| x.index_select(1, tensor![0, 0, 1, 1]);
    let scores = query.matmul(repeated(&key).transpose(-1, -2));
    let (visible, bias) = (Tensor::arange(5).le(Tensor::arange(3).unsqueeze(1) + 2), data(&[4, 1, 5]));
    let causal = visible.select(&scores / 8f64.sqrt(), f32::NEG_INFINITY);
    for (attention, scores) in [
        (nn::Attention::new().causal(), &causal),
        (nn::Attention::new().mask(&visible), &causal),
        (nn::Attention::new().scale(2.0).mask(&bias), &(&scores * 2 + &bias)),
    ] {
        let expected = floats(&scores.softmax(-1).matmul(repeated(&value)));
        assert_within(&attention.apply(&query, &key, &value), &expected, 1e-6);
    }
}
