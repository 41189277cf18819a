//! Kinds of fault that tensor libraries are prone to, each with the right value.

use frit::nn;
use frit::prelude::*;

use crate::{assert_is, assert_within, data, floats};

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;

#[test]
fn floating_point() {
    assert_is(tensor![-2.0, -3.0].pow(3), [-8, -27]);
    assert_is(tensor![-2.0, -3.0].pow(tensor![3.0]), [-8, -27]);
    assert_is(tensor![44.0, 45.0, 100.0, -100.0].tanh(), [1, 1, 1, -1]);
    assert_is(tensor![11.0, 20.0, 100.0].gelu_tanh(), [11, 20, 100]);
    assert_is(tensor![-200.0, 200.0].sigmoid(), [0, 1]);
    assert_is(tensor![30.0, 100.0].softplus(), [30, 100]);
    let x = tensor![0.5034, -1.4843];
    assert_is(&x % &x, [0, 0]);

    let x = Tensor::arange(16) * 0.001 + 100;
    let centred = &x - x.mean(..);
    assert_within(&(&centred * (centred.square().mean(..) + 1e-5).rsqrt()).slice(s![0]), &[-1.3415], 0.005);
}

#[test]
fn nan_infinity_and_ties() {
    let x = data(&[1, 1, 4, 2]);
    let hidden_row = nn::Attention::new().mask(Tensor::arange(4).ne(1).unsqueeze(1)).apply(&x, &x, &x);
    assert_is(hidden_row.slice(s![0, 0, 1]), [0, 0]);
    assert_is(Tensor::full([2], -INFINITY).softmax(0), [NAN, NAN]);
    let x = tensor![INFINITY, INFINITY];
    assert_is(x.lt(0).select(&x, 1), [1, 1]);
    assert_is(tensor![1.0, INFINITY, 3.0].gather(0, tensor![0, 2]), [1, 3]);
    assert_is(tensor![3.0, NAN, 5.0, 1.0].sort(0).0, [1.0, 3.0, 5.0, NAN]);
    assert_is(tensor![2.0, NAN, 7.0].cummax(0).0, [2.0, NAN, NAN]);
    assert_is(tensor![1.0, 2.0, NAN].searchsorted(tensor![2.0, INFINITY, NAN]), [1, 2, 2]);
    assert_is(tensor![NAN, -1.0].relu(), [NAN, 0.0]);

    // Unrolled, in the tail of a loop, in its vectors, and in its second tile.
    for length in [4, 7, 100, 5000] {
        let placed = |values: Tensor| Tensor::cat([Tensor::ones([length - 4]), values], 0);
        let (x, start) = (placed(tensor![2.0, NAN, 0.0, NAN]), length - 4);
        assert_is(Tensor::stack([x.argmax(0), x.argmin(0)], 0) - start, [1, 1]);
        assert_is(Tensor::stack([x.max(0), x.min(0)], 0), [NAN, NAN]);
        assert_is(placed(tensor![1.0, 4.0, 4.0, 2.0]).argmax(0) - start, [1]);
        assert_is(Tensor::full([length], -INFINITY).argmax(0), [0]);
    }
}

#[test]
fn integers() {
    assert_is(tensor![-1, -2, 4] % 3, [2, 1, 1]);
    assert_is(tensor![7, i64::MIN] % tensor![0, -1], [0, 0]);
    assert_is(tensor![-7, 7, 1].to_dtype(DType::I32).floor_div(tensor![2, -2, -2].to_dtype(DType::I32)), [-4, -4, -1]);
    assert_is(tensor![120].to_dtype(DType::I8).floor_div(-27), [-5]);
    assert_is(Tensor::stack([tensor![7].floor_div(0), tensor![7].fmod(0), tensor![7].trunc_div(0)], 0), [0, 0, 0]);
    assert_is(tensor![-8, 8] >> tensor![64, -1], [-1, 0]);
    let bytes = Tensor::from_vec(vec![200u8, 3], [2]);
    assert_is((&bytes + 100).to_dtype(DType::I32), [44, 103]);
    assert_is(bytes.lt(300) & bytes.gt(-1), [1, 1]);
    assert_is(tensor![NAN, 1e10, -1e10, -1.9].to_dtype(DType::I32), [0, i32::MAX, i32::MIN, -1]);
    assert_is(tensor![NAN, 300.0, -5.0].to_dtype(DType::U8), [0, 255, 0]);
    let wide = [i64::MIN, -(1 << 40) - 3, -1, 0xffff_ffff, (1 << 60) + (1 << 36) + 1, i64::MAX];
    let tensor = Tensor::from_vec(wide.to_vec(), [6]);
    assert_eq!(
        (&tensor * tensor.flip(0)).to_vec::<i64>().unwrap(),
        [0, 1, 2, 3, 4, 5].map(|at| wide[at].wrapping_mul(wide[5 - at]))
    );
    assert_is(tensor.to_dtype(DType::F32), wide.map(|value| value as f32));
    assert_is(tensor, wide.map(|value| value as f64));
    assert_is(tensor![NAN, 1e10, -1e10, -1.9].to_dtype(DType::F64).to_dtype(DType::I32), [0, i32::MAX, i32::MIN, -1]);
    let far = Tensor::arange(1i64 << 33).slice(s![-2..]);
    assert_eq!(far.to_vec::<i64>().unwrap(), [(1 << 33) - 2, (1 << 33) - 1]);
}

#[test]
fn halves() {
    let ones = |count: usize| Tensor::ones([count]).to_dtype(DType::F16);
    assert_is(ones(4096).sum(..), [4096]);
    assert_is(ones(70_000).mean(..), [1]);
    assert_eq!(floats(&ones(4096).softmax(0)), [1.0 / 4096.0; 4096]);
    assert_is(ones(5000).cumsum(0).slice(s![-1]), [5000]);
    assert_is(tensor![0.1].to_dtype(DType::F16).to_dtype(DType::F32), [0.099_975_585_937_5]);
    assert_is(Tensor::arange_step(241, 273, 1).to_dtype(DType::BF16).slice(s![15..18]), [256, 256, 258]);
    assert_is(ones(1) * 4096 / 131_072, [1.0 / 32.0]);
}

#[test]
fn sums_do_not_drift_along_any_axis() {
    let tenths = |shape: [usize; 2]| Tensor::from_vec(vec![0.1f32; shape[0] * shape[1]], shape);
    assert_within(&tenths([1000, 1000]).sum(..), &[100_000.0], 1.0);
    assert_within(&tenths([1_000_000, 9]).sum(0), &[100_000.0; 9], 1.0);
    assert_within(&tenths([2, 1_000_000]).sum(1), &[100_000.0; 2], 1.0);
    assert_within(&tenths([1_000_000, 1]).cumsum(0).slice(s![-1]), &[100_000.0], 1.0);
    assert_within(&tenths([1_000_000, 4]).reshape([2, 1_000_000, 2]).sum(1), &[100_000.0; 4], 1.0);
    assert_within(&tenths([60_000, 16]).sum(0), &[6000.0; 16], 0.06);
}

#[test]
fn views_and_empty_tensors() -> frit::Result<()> {
    let ones = |shape: &[usize]| Tensor::from_vec(vec![1f32; shape.iter().product()], shape);
    assert_eq!(floats(&ones(&[1, 32, 32]).expand([32, 32, 32]).matmul(ones(&[32, 32, 32]))), vec![32.0; 1 << 15]);
    assert_is(ones(&[1, 8, 4]).slice(s![.., 7]).matmul(ones(&[3, 4]).t()), [4, 4, 4]);
    assert_is(ones(&[4, 4]).slice(s![.., ..2]).softmax(-1), [0.5; 8]);
    assert_is(Tensor::arange(12).reshape([3, 4]).slice(s![-100..3, ..2]), [0, 1, 4, 5, 8, 9]);
    assert_is(tensor![[true], [false]] & tensor![[true, false, true]], [1, 0, 1, 0, 0, 0]);
    assert_is(Tensor::cat([ones(&[2, 3]), ones(&[2, 0])], 1), [1; 6]);
    assert_is(ones(&[2, 0]).matmul(ones(&[0, 3])), [0; 6]);
    assert_is(ones(&[0, 2]).sum(0), [0, 0]);
    assert_is(ones(&[0, 2]).mean(0), [NAN, NAN]);
    assert!(ones(&[0, 4]).matmul(ones(&[5, 3])).check().is_err());
    for (empty, shape) in [
        (ones(&[0, 4]).matmul(ones(&[4, 3])), &[0, 3][..]),
        (ones(&[5, 4]).index_select(0, Tensor::full([1, 0], 0)), &[1, 0, 4]),
        (ones(&[2, 0]).softmax(1), &[2, 0]),
    ] {
        assert_eq!((&empty.shape()?[..], floats(&empty)), (shape, vec![]));
    }
    Ok(())
}

#[test]
fn pooling_and_resizing() {
    let overhanging = nn::Pooling::new([3]).stride(2).ceil_mode().average(tensor![1.0, 2.0, 3.0, 4.0]);
    assert_is(overhanging, [2.0, 3.5]);
    // The cubic overshoots on both sides of the step.
    let step = tensor![0, 0, 255, 255].to_dtype(DType::U8);
    assert_is(nn::Interpolation::cubic().resize(step, [8]), [0, 0, 0, 58, 197, 255, 255, 255]);
}

#[test]
fn fusion_and_reuse_change_no_value() -> frit::Result<()> {
    let x = tensor![0.0, 1.0, 2.0, 3.0];
    assert_is(Tensor::zeros([4]).slice_set(s![..;-1], 2 * x.flip(0)), [0, 2, 4, 6]);
    assert_eq!((tensor![1.0] * tensor![1.0] * (1.0 / 3.0)).item::<f32>()?.to_bits(), 0x3EAA_AAAB);
    assert_is(tensor![1.0] + -INFINITY, [-INFINITY]);
    assert_is(tensor![1.0] + NAN, [NAN]);
    assert_is(tensor![NAN, INFINITY, 1.0] * 0.0, [NAN, NAN, 0.0]);
    assert_is((tensor![-0.0] * 1).recip(), [-INFINITY]);
    assert_is((1..100).fold(tensor![1.0, 1.0], |sum, _| sum + tensor![1.0, 1.0]), [100, 100]);

    let (left, right) = (Tensor::from_vec(vec![10u16, 20], [2, 1]), Tensor::from_vec(vec![1i8, 2], [2]));
    for dtype in [DType::I32, DType::F32] {
        assert_is(left.to_dtype(dtype) * right.to_dtype(dtype), [10, 20, 20, 40]);
    }

    // The inner tensors are dropped before the evaluation, so their memory is free to be overwritten.
    let consume = |x: Tensor, body: fn(&Tensor) -> Tensor| body(&x);
    assert_is(consume(tensor![1, 2, 3, 4], |x| x.slice_set(s![1..], x.slice(s![..3]))), [1, 1, 2, 3]);
    assert_is(consume(tensor![[1, 2], [3, 4]], |x| x + x.t()), [2, 5, 5, 8]);
    assert_is(consume(tensor![1, 5], |y| y.scatter(0, tensor![0, 0], y.gather(0, tensor![0, 0]) * 2)), [2, 5]);
    Ok(())
}

#[test]
fn operations_that_join_a_temporary_change_nothing_that_is_seen() {
    let x = tensor![1.0, 2.0];
    let shared = &x * 2;
    let joined = (0..40).fold(&x + 0, |y, step| if step % 2 == 0 { 100 - y } else { y / 1 - 1 });
    assert_is(Tensor::cat([shared.clone() + 1, 8 / shared.clone(), shared, joined], 0), [3, 5, 4, 2, 2, 4, 1, 2]);
    let computed = &x * 3;
    frit::eval([&computed]).unwrap();
    assert_is(computed * 2 - 1, [5, 11]);
}
