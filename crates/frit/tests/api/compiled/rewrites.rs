//! Users' rewrite rules. Their replacements here change the value, to show where they were applied.

use frit::prelude::*;
use frit::{Result, compile, nn};

use super::assert_fails;
use crate::{assert_is, assert_within, data, floats};

#[test]
fn a_pattern_is_found_at_any_size_and_dtype_and_with_its_operands_swapped() -> Result<()> {
    let function = compile(|[x]| Ok(((&x + 1).abs() * (&x + 1)).sum(-1) + (x.abs() * &x).sum(-1)));
    let shared = compile(|[x]| Ok((&x * x.abs()).sum(-1) + x.abs().sum(-1)));
    let [function, shared] = [function, shared].map(|it| it.rewrite([0.0], |[x]| Ok(x.abs() * x), |[x]| Ok(x * 100)));
    assert_is(function.call([tensor![1, 2]])?, [13 + 300]);
    let shared = shared.dynamic(0, 0, "rows");
    assert_is(shared.call([tensor![[1.0], [2.0]]])?, [101, 202]);
    assert_is(shared.call([tensor![[1.0], [2.0], [-3.0]]])?, [101, 202, -297]);
    Ok(())
}

#[test]
fn numbers_and_axes_must_be_the_same() -> Result<()> {
    let function = compile(|[x]| Ok([(&x * 2).sum(-1), (&x * 3).sum(-1), (&x * 2).sum(0)]));
    let function = function.rewrite([data(&[5, 7])], |[x]| Ok((x * 2).sum(-1)), |[x]| Ok(x.max(-1)));
    assert_is(Tensor::cat(function.call([tensor![[1.0, 2.0], [3.0, 4.0]]])?, 0), [2, 4, 9, 21, 8, 12]);
    Ok(())
}

#[test]
fn attention_written_out_becomes_the_kernel_in_every_layer() -> Result<()> {
    let written = |[q, k, v]: [Tensor; 3]| Ok((q.matmul(k.transpose(-1, -2)) * 0.25).softmax(-1).matmul(v));
    let kernel = |[q, k, v]: [Tensor; 3]| Ok(nn::Attention::new().scale(0.25).apply(&q, &k, &v) + 1);
    let weight = Var::param(data(&[8, 8]));
    let layers = |x: Tensor, attend: &dyn Fn([Tensor; 3]) -> Result<Tensor>| {
        (0..3).try_fold(x, |x, _| attend([x.matmul(&weight), x.tanh(), x]))
    };
    let examples = [(); 3].map(|()| Tensor::zeros([2, 2, 5, 4]));
    let function = compile(|[x]| layers(x, &written)).dynamic(0, 2, "length").rewrite(examples, written, kernel);
    for length in [6, 11] {
        let x = data(&[2, 3, length, 8]);
        assert_within(&function.call([&x])?, &floats(&layers(x, &kernel)?), 1e-4);
    }
    Ok(())
}

#[test]
fn rules_apply_in_order_to_what_is_set_and_leave_gradients_alone() -> Result<()> {
    let (weight, last) = (Var::param(2.0), Var::new(0.0));
    let function = compile(|[x]| last.set(x.sin()).map(|()| (x * &weight).sin()))
        .rewrite([0.0], |[x]| Ok(x.sin()), |[x]| Ok(x.cos()))
        .rewrite([0.0], |[x]| Ok(x.cos()), |[x]| Ok(x + 10));
    let y = function.call([3.0])?;
    assert_is(Tensor::stack([&y, &last.get()], 0), [16, 13]);
    assert_within(&y.backward()?.get(&weight).unwrap(), &[3.0 * 6f64.cos()], 1e-6);
    Ok(())
}

#[test]
fn a_bad_rule_is_an_error_from_the_call() {
    type Side = fn([Tensor; 2]) -> Result<Tensor>;
    let sum: Side = |[x, y]| Ok(x + y);
    let rules: [(Side, Side, &str); 5] = [
        (|[x, _]| Ok(x.exp()), sum, "must use each of its inputs"),
        (|[x, y]| Ok(x.matmul(y.expand([5]))), sum, "matmul"),
        (sum, |[x, _]| Ok(x.sum(..)), "pattern gives [2], but its replacement gives []"),
        (sum, |[x, y]| Ok(x.gt(y)), "pattern gives f32, but its replacement gives bool"),
        (|[x, y]| Ok((0..600).fold(x, |x, _| x + &y)), sum, "602 nodes, over 512"),
    ];
    for (pattern, replacement, words) in rules {
        let function = compile(sum).rewrite([data(&[3]), data(&[1])], pattern, replacement);
        assert_fails(function.call([data(&[2]), data(&[2])]), words);
    }
    assert_fails(compile(|[x]| Ok(x)).rewrite([0], |[x]| Ok(x), |[x]| Ok(x)).call([1]), "must compute something");
}

#[test]
fn a_built_in_composite_is_replaced_inside_a_layer() -> Result<()> {
    let block = nn::TransformerEncoderLayer::new(8, 2).dim_feedforward(16).dropout(0.0);
    let (block, x) = (block.activation(Tensor::gelu), data(&[5, 2, 8]));
    let forward = compile(|[x]| Ok(block.forward(&x)));
    let found = forward.rewrite([Tensor::zeros([1])], |[x]| Ok(x.gelu()), |[x]| Ok(x.tanh())).call([&x])?;
    assert_within(&found, &floats(&block.activation(Tensor::tanh).forward(&x)), 1e-5);
    Ok(())
}
