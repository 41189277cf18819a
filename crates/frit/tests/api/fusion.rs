//! What makes frit fast: how many kernels run, and how much memory they take.

use frit::nn;
use frit::prelude::*;

use crate::{assert_is, data, floats};

/// The count of kernels and the elements of `f32` that they allocate.
fn cost<const N: usize>(tensors: [Tensor; N]) -> (usize, usize) {
    let report = frit::explain(&tensors).unwrap();
    (report.kernel_count(), report.peak_bytes() / 4)
}

fn softmax(x: &Tensor, axis: isize) -> Tensor {
    let exponentials = (x - x.max(keep(axis))).exp();
    &exponentials / exponentials.sum(keep(axis))
}

fn normalized<const N: usize>(x: &Tensor, axes: [isize; N]) -> Tensor {
    let centred = x - x.mean(keep(axes));
    &centred * (centred.square().mean(keep(axes)) + 1e-5).rsqrt()
}

#[test]
fn a_softmax_and_a_layer_norm_written_by_hand_are_one_kernel_each() {
    for shape in [&[4096, 1024][..], &[2, 3], &[7], &[1, 50_000], &[3, 5, 64], &[33, 33], &[4, 4, 4]] {
        let (x, last) = (data(shape), data(&shape[shape.len() - 1..]));
        let result = (1, shape.iter().product());
        assert_eq!(cost([softmax(&x, -1)]), result, "{shape:?}");
        assert_eq!(cost([softmax(&x.transpose(0, -1), 0)]), result, "{shape:?}");
        assert_eq!(cost([normalized(&x, [-1]) * &last + &last]), result, "{shape:?}");
    }
}

#[test]
fn reductions_nest_with_nothing_stored_between() {
    let (points, centres) = (data(&[1000, 32]), data(&[64, 32]));
    assert_eq!(cost([(points.unsqueeze(1) - &centres).pow(2).sum(-1).argmin(1)]), (1, 2 * 1000));

    let bodies = data(&[500, 3]);
    let offsets = bodies.unsqueeze(0) - bodies.unsqueeze(1);
    assert_eq!(cost([(&offsets * (offsets.pow(2).sum(keep(-1)) + 0.01).pow(-1.5)).sum(1)]), (1, 500 * 3));
}

#[test]
fn a_reduction_with_few_results_is_done_in_blocks_that_threads_can_share() {
    assert_eq!(cost([data(&[100 * 4096]).sum(0)]), (2, 100 + 1));
    assert_eq!(cost([data(&[5 * 4096 + 7, 64]).sum(0)]), (2, 5 * 8 * 64 + 64));
    assert_eq!(cost([data(&[1000, 1000]).sum(..)]), (2, 1000 + 1));
}

#[test]
fn reshapes_fuse_by_splitting_loops() {
    let (x, scale) = (data(&[8, 32, 7, 7]), data(&[32, 1, 1]));
    let groups = normalized(&(&x * &scale).reshape([8, 4, -1]), [2]);
    assert_eq!(cost([(groups.reshape([8, 32, 7, 7]) * &scale).relu()]), (1, 8 * 32 * 49));

    // Rows of 2 would slow all that follows, so the copy is a kernel of its own.
    let doubled = data(&[8, 32, 7, 8]).repeat_interleave(2, -1);
    assert_eq!(cost([&doubled + 1]).0, 1);
    assert_eq!(cost([normalized(&(doubled * data(&[8, 32, 7, 16])), [0, 2, 3])]).0, 2);
}

#[test]
fn one_kernel_has_several_outputs() {
    let [weight, gradient, mean, variance] = [(); 4].map(|()| data(&[1000]));
    let (new_mean, new_variance) = (&mean * 0.9 + &gradient * 0.1, &variance * 0.99 + gradient.square() * 0.01);
    let new_weight = &weight - &new_mean / (new_variance.sqrt() + 1e-8);
    assert_eq!(cost([new_mean.clone(), new_variance.clone(), new_weight.clone()]), (1, 3000));
    drop((weight, mean, variance));
    assert_eq!(cost([new_mean, new_variance, new_weight]), (1, 0));
}

#[test]
fn dear_values_are_not_computed_twice() {
    let (x, row) = (data(&[100, 100]), data(&[100]));
    assert_eq!(cost([&x * row.exp()]).0, 2);
    assert_eq!(cost([&x * (&row + 1)]).0, 1);
    assert_eq!(cost([&x - x.mean(keep(0)) - x.mean(keep(1))]).0, 2);
    let gates = x.tanh().chunk(2, 1);
    assert_eq!(cost([&gates[0] * &gates[1]]), (1, 5000));
}

#[test]
fn a_product_takes_its_epilogue_and_reads_halves_where_they_lie() {
    let (x, weight, bias) = (data(&[2, 16, 64]), data(&[96, 64]).to_dtype(DType::BF16), data(&[96]));
    frit::eval([&weight]).unwrap();
    let linear = (x.matmul(weight.to_dtype(DType::F32).t()) + &bias).gelu();
    assert_eq!(cost([linear]), (1, 2 * 16 * 96));
}

#[test]
fn a_product_that_is_kept_still_takes_its_epilogue() {
    let (x, weight) = (data(&[16, 64]), data(&[64, 96]));
    let product = x.matmul(&weight);
    let rectified = product.relu();
    assert_eq!(cost([rectified.clone()]), (1, 2 * 16 * 96));
    frit::eval([&rectified]).unwrap();
    assert_eq!(cost([product.clone()]), (0, 0));
    assert_eq!(floats(&product), floats(&x.matmul(&weight)));
    assert_eq!(floats(&rectified), floats(&product.relu()));
}

#[test]
fn padding_and_nested_joins_write_each_element_once() {
    let x = data(&[3, 10, 10]);
    for pad in [Tensor::pad, Tensor::pad_reflect, Tensor::pad_replicate, Tensor::pad_circular] {
        assert_eq!(cost([pad(&x, [1, 2, 3, 4])]), (5, 3 * 17 * 13));
    }
    let grown = (0..20).fold(x.clone(), |grown, _| Tensor::cat([&grown, &x], 1));
    assert_eq!(cost([grown]), (21, 21 * 300));

    let pair = Tensor::cat([tensor![[1, 2]], tensor![[3, 4]]], 0);
    let joined = Tensor::cat([pair.clone(), pair.t(), pair.clone(), pair.flatten().reshape([2, 2]) * 2], 1);
    assert_is(joined, [1, 2, 1, 3, 1, 2, 2, 4, 3, 4, 2, 4, 3, 4, 6, 8]);
}

#[test]
fn views_and_head_transposes_copy_nothing() {
    let (x, weight) = (data(&[2, 10, 64]), data(&[64, 64]));
    assert_eq!(cost([x.slice(s![1, ..;-1]).unsqueeze(0).expand([4, -1, -1]).reshape([4, 10, 8, 8])]), (0, 0));

    let heads = x.reshape([2, 10, 4, 16]).transpose(1, 2);
    let mixed = nn::Attention::new().apply(&heads, &heads, &heads).transpose(1, 2).reshape([2, 10, 64]).matmul(&weight);
    assert_eq!(cost([mixed]).0, 2);
    assert_eq!(cost([Tensor::cat([x.exp(), x.sin()], 1)]), (2, 2 * 1280));
}

#[test]
fn memory_is_reused() {
    let (x, weight) = (data(&[50, 64]), data(&[64, 64]));
    assert_eq!(cost([(0..20).fold(x.clone(), |x, _| x.matmul(&weight).tanh())]), (20, 3 * 50 * 64));

    let updated = x.slice_set(s![3], 1.0);
    assert_eq!(cost([updated.clone()]), (2, 50 * 64));
    drop(x);
    assert_eq!(cost([updated]), (1, 0));

    let recurrence = (1..50).fold(data(&[50, 64]), |x, row| x.slice_set(s![row], x.slice(s![row - 1]) + 1));
    assert_eq!(cost([recurrence]), (2 * 49, 64));
}

#[test]
fn a_value_that_is_held_and_needed_again_is_stored() {
    let held = data(&[100]).exp();
    for expected_kernels in [1, 1, 0] {
        assert_eq!(frit::explain([&held]).unwrap().kernel_count(), expected_kernels);
        held.sum(..).item::<f32>().unwrap();
    }
}

#[test]
fn composites_fuse_like_any_other_code() {
    let (x, images) = (data(&[64, 100]), data(&[2, 3, 16, 16]));
    assert_eq!(cost([x.var(1) + x.logsumexp(1) + x.norm(1)]), (1, 64));
    assert_eq!(cost([x.mish().tril().masked_fill(x.isnan(), 0)]), (1, 6400));
    assert_eq!(cost([x.unfold(1, 9, 1).mean(-1)]), (1, 64 * 92));
    assert_eq!(cost([images.adaptive_avg_pool2d(1)]), (1, 6));
    assert_eq!(cost([images.relu().max_pool2d(2)]), (1, 6 * 64));
    assert_eq!(cost([Tensor::einsum("ij,ij->i", [&x, &x.exp()])]), (1, 64));
}

#[test]
fn einsum_takes_the_cheap_order() {
    let (matrix, vector) = (data(&[100, 100]), data(&[100]));
    assert_eq!(cost([Tensor::einsum("ij,jk,k->i", [&matrix, &matrix, &vector])]), (2, 2 * 100));
}

#[test]
fn gradients_fuse_and_hold_no_more_than_they_must() {
    let gradient = |x: &Tensor, function: &dyn Fn(Tensor) -> Tensor| {
        cost(frit::grad(|[x]| Ok(function(x).square().sum(..)), [x]).unwrap())
    };
    let x = data(&[64, 100]);
    assert_eq!(gradient(&x, &|x| x.gelu().softmax(1)), (1, 6400));
    // The parts of a split are written side by side, with no zeros to add them to.
    assert_eq!(gradient(&x, &|x| x.glu(1)).0, 2);
    // A weight's gradient comes out of its product in the weight's own layout.
    assert_eq!(gradient(&x, &|weight| data(&[8, 100]).matmul(weight.t())), (2, 6400 + 8 * 64));

    let long = data(&[1, 2, 1000, 8]);
    let (_, elements) = gradient(&long, &|x| nn::Attention::new().causal().apply(&x, &x, &x));
    assert!(elements < 7 * 16_000, "{elements}");
}
