//! Gradients through a call, and calls inside the other transforms.

use frit::prelude::*;
use frit::{Result, compile, nn, optim};

use super::{Counter, assert_fails};
use crate::{assert_is, assert_within, data, floats};

#[track_caller]
fn assert_same_gradients(found: &Tensor, expected: &Tensor, parameters: &[Var]) {
    let [found, expected] = [found, expected].map(|result| result.sin().sum(..).backward().unwrap());
    for parameter in parameters {
        assert_within(&found.get(parameter).unwrap(), &floats(&expected.get(parameter).unwrap()), 1e-5);
    }
}

#[test]
fn results_are_differentiable_with_respect_to_vars_inputs_and_captured_tensors() -> Result<()> {
    let (before, inside, scale) = (nn::Linear::new(4, 6), nn::Linear::new(6, 3), Var::param(data(&[3])));
    let (captured, traces) = (scale.get().exp(), Counter::default());
    let plain = |[x]: [Tensor; 1]| {
        let y = nn::Dropout::new(0.3).forward(&inside.forward(&x)) * &captured / x.size(0);
        let rounded = frit::custom_vjp(|[y]| Ok(y.round()), |_, _, gradient| Ok([gradient * 3]), [&y]);
        Ok([y.softmax(0) + y.detach() + rounded, y.max(1), y.argmax(1)])
    };
    let compiled = compile(|inputs| {
        traces.tick();
        plain(inputs)
    });
    let (compiled, parameters) = (compiled.dynamic(0, 0, "batch"), (&before, &inside, &scale).parameters());
    for batch in [7, 9, 20] {
        let x = before.forward(&data(&[batch, 4]));
        frit::seed(batch as u64);
        let found = compiled.call([&x])?;
        frit::seed(batch as u64);
        let expected = plain([x])?;
        (0..2).for_each(|output| assert_same_gradients(&found[output], &expected[output], &parameters));
        assert!(!found[2].requires_grad());
    }
    assert_eq!(traces.get(), 1);
    assert!(!frit::no_grad(|| compiled.call([data(&[7, 6])]))?[0].requires_grad());
    Ok(())
}

#[test]
fn a_compiled_forward_pass_trains() -> Result<()> {
    frit::seed(2);
    let (model, norm) = (nn::Linear::new(3, 1), nn::BatchNorm::new(3));
    let optimizer = optim::Sgd::new((&model, &norm).parameters(), 0.05);
    let (forward, x) = (compile(|[x]| Ok(model.forward(&norm.forward(&x)))), Tensor::randn([32, 3]));
    let loss = || forward.call([&x]).map(|y| nn::mse_loss(y, x.sum(keep(1))));
    (0..150).try_for_each(|_| optimizer.step(&loss()?.backward()?))?;
    let last = loss()?;
    assert!(last.item::<f32>()? < 1e-4);
    optimizer.step(&loss()?.backward()?)?;
    assert_fails(last.backward(), "has since been set or stepped");
    Ok(())
}

#[test]
fn a_result_follows_a_parameter_that_the_call_has_set() -> Result<()> {
    let weight = Var::param(tensor![1.0, 2.0]);
    let function = compile(|[x]| {
        let old = weight.get().detach();
        weight.set(&weight * 2)?;
        Ok((x * weight.get().square() * old).sum(..))
    });
    assert_is(function.call([1.0])?.backward()?.get(&weight).unwrap(), [4, 16]);
    assert_is(function.call([1.0])?.backward()?.get(&weight).unwrap(), [16, 64]);
    Ok(())
}

#[test]
fn a_backward_pass_in_the_closure_reaches_what_its_input_came_from() -> Result<()> {
    let weight = Var::param(tensor![1.0]);
    let optimizer = optim::Sgd::new([&weight], 0.5);
    let step = compile(|[y]| optimizer.step(&y.sum(..).backward()?).map(|()| y));
    for expected in [-0.5, -2.0] {
        drop(step.call([&weight * 3])?);
        assert_is(weight.get(), [expected]);
    }
    Ok(())
}

#[test]
fn it_nests_with_the_other_transforms_in_any_order() -> Result<()> {
    let (cube, x) = (compile(|[x]| Ok(x.pow(3).sum(..))), tensor![[1.0, 2.0], [3.0, 0.0]]);
    let slope = |x: &Tensor| frit::grad(|[x]| cube.call([x]), [x]).map(|[slope]| slope);
    assert_is(slope(&x)?, [3, 12, 27, 0]);
    assert_is(frit::vmap(|[row]| cube.call([row]), [&x])?, [9, 27]);
    assert_is(frit::jvp(|[x]| slope(&x), [&x], [x.ones_like()])?.1, [6, 12, 18, 0]);

    let outer =
        compile(|[x]| frit::vmap(|[row]| Ok(slope(&row)? + Tensor::rand([2]).floor()), [x])).dynamic(0, 0, "rows");
    assert_is(outer.call([&x])?, [3, 12, 27, 0]);
    assert_is(outer.call([Tensor::ones([3, 2])])?, [3; 6]);

    let weight = Var::param(2.0);
    let penalty = compile(|[x]| frit::grad(|[x]| Ok((x * &weight).square()), [x]).map(|[slope]| slope));
    assert_is(penalty.call([5.0])?.backward()?.get(&weight).unwrap(), [40]);
    Ok(())
}

#[test]
fn what_a_result_does_not_depend_on_gets_no_gradient_and_cannot_make_it_stale() -> Result<()> {
    let (a, b) = (Var::param(2.0), Var::param(3.0));
    let heads = compile(|[x]| Ok([&x * &a - frit::no_grad(|| &x * &b), x * &b]));
    let [first, second] = heads.call([5.0])?;
    assert!(first.backward()?.get(&b).is_none());
    a.set(0.0)?;
    assert_is(second.backward()?.get(&b).unwrap(), [5]);
    Ok(())
}

#[test]
fn freezing_and_thawing_in_the_closure_is_no_change() -> Result<()> {
    let weight = Var::param(3.0);
    let earlier = weight.get().square();
    let function = compile(|[x]| {
        let before = &x * &weight;
        weight.set_trainable(false);
        let frozen = &x * &weight * 10;
        weight.set_trainable(true);
        Ok(before + frozen + x * &weight * 100)
    });
    (0..2).for_each(|_| assert_is(function.call([2.0]).unwrap().backward().unwrap().get(&weight).unwrap(), [202]));
    assert_is(earlier.backward()?.get(&weight).unwrap(), [6]);
    Ok(())
}

#[test]
fn a_custom_gradient_may_capture_from_its_call() -> Result<()> {
    let weight = Var::param(1.0);
    let function = compile(|[x]| {
        let scale = Tensor::arange(x.size(0)).sum(0);
        Ok(frit::custom_vjp(|[y]| Ok(y), move |_, _, gradient| Ok([gradient * &scale]), [x * &weight]).sum(0))
    });
    let function = function.dynamic(0, 0, "length");
    for (length, expected) in [(3, 9), (5, 50)] {
        assert_is(function.call([Tensor::ones([length])])?.backward()?.get(&weight).unwrap(), [expected]);
    }
    Ok(())
}

#[test]
fn a_result_from_a_parameter_that_the_call_replaced_is_stale() -> Result<()> {
    let (stepped, other) = (Var::param(2.0), Var::param(3.0));
    let function = compile(|[x]| {
        let y = x * &stepped * &other;
        stepped.set(&stepped + 1).map(|()| y)
    });
    assert_fails((function.call([1.0])? + &other).backward(), "has since been set or stepped");
    Ok(())
}

#[test]
fn a_call_that_must_run_the_closure_is_still_all_or_nothing() {
    let (weight, count) = (Var::param(tensor![1.0]), Var::new(0));
    let optimizer = optim::Sgd::new([&weight], 0.5);
    let step = compile(|[y, index]| {
        count.set(&count + 1)?;
        optimizer.step(&y.sum(..).backward()?).map(|()| y.index_select(0, index))
    });
    assert_fails(step.call([&weight * 3, tensor![4]]), "out of range");
    assert_is(&weight + &count * 10, [1]);
    drop(step.call([&weight * 3, tensor![0]]).unwrap());
    assert_is(&weight + &count * 10, [9.5]);
}

#[test]
fn a_parameter_made_in_the_first_call_has_a_gradient_from_it() -> Result<()> {
    let weight = std::sync::OnceLock::new();
    let function = compile(|[x]| Ok(x * weight.get_or_init(|| Var::param(2.0))));
    for x in [3, 4] {
        assert_is(function.call([x])?.backward()?.get(weight.get().unwrap()).unwrap(), [x]);
    }
    Ok(())
}
