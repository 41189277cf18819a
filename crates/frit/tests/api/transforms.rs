//! The transforms, alone and nested.

use frit::prelude::*;
use frit::{custom_vjp, grad, jvp, value_and_grad, vjp, vmap};

use crate::{assert_is, assert_within, data, floats};

fn message<T>(result: frit::Result<T>) -> String {
    result.err().map(|error| error.to_string()).unwrap_or_default()
}

/// The derivative of an elementwise function, in one of three ways.
fn derivative(way: usize, function: &dyn Fn(&Tensor) -> Tensor, x: &Tensor) -> Tensor {
    frit::attempt(|| match way {
        0 => grad(|[x]| Ok(function(&x).sum(..)), [x]).map(|[slope]| slope),
        1 => Ok(jvp(|[x]| Ok(function(&x)), [x], [x.ones_like()])?.1),
        _ => Ok(vmap(|[x]| grad(|[x]| Ok(function(&x)), [x]), [x.flatten()])?[0].reshape(x.shape()?)),
    })
}

#[test]
fn they_nest_in_any_order() {
    let x = tensor![1.0, 2.0];
    for ways in 0..27 {
        let first = |x: &Tensor| derivative(ways % 3, &|x| x.square().square() * x, x);
        let second = |x: &Tensor| derivative(ways / 3 % 3, &first, x);
        assert_is(derivative(ways / 9, &second, &x), [60, 240]);
    }
}

/// The inner derivative is 1 wherever `x` is, so the outer one is too.
#[test]
fn an_inner_transform_does_not_take_a_captured_input_for_its_own() {
    for ways in 0..9 {
        let outer = |x: &Tensor| x * derivative(ways % 3, &|y| x.sum(..) + y, x);
        assert_is(derivative(ways / 3, &outer, &tensor![3.0]), [1]);
    }
}

#[test]
fn results_stay_differentiable_with_respect_to_vars() -> frit::Result<()> {
    let (weight, x) = (Var::param(tensor![3.0].squeeze(0)), tensor![1.0, 2.0]);
    for way in 0..3 {
        let slopes = derivative(way, &|x| (x * &weight).square(), &x);
        assert_is(slopes.sum(..).backward()?.get(&weight).unwrap(), [36]);
        assert_is(frit::no_grad(|| derivative(way, &|x| x.square() * &weight, &x)), [6, 12]);
        assert!(!frit::no_grad(|| derivative(way, &|x| x * &weight, &x)).requires_grad());
        assert!(!derivative(way, &|x| x.square(), &x).requires_grad());
    }
    let per_sample = vmap(|[x]| Ok((x * &weight).square().backward()?.get(&weight).unwrap()), [&x])?;
    assert_is(per_sample, [6, 24]);
    Ok(())
}

#[test]
fn several_inputs_and_results() -> frit::Result<()> {
    let (x, y) = (tensor![1.0, 2.0], tensor![5.0]);
    let ([loss, position], [of_x, of_y]) = value_and_grad(|[x, _]| Ok([x.square().sum(..), x.argmax(0)]), [&x, &y])?;
    assert_is(Tensor::cat([loss, position, of_x, of_y].map(|it| it.flatten()), 0), [5, 1, 2, 4, 0]);

    let (_, pullback) = vjp(|[x, y]| Ok(vec![&x * &y, y.exp().log()]), [&x, &y])?;
    assert_is(Tensor::cat(pullback.call([tensor![1, 0], tensor![0]])?, 0), [5, 0, 1]);
    assert_within(&Tensor::cat(pullback.call([tensor![0, 1], tensor![1]])?, 0), &[0.0, 5.0, 3.0], 1e-6);

    let (_, changes) = jvp(|[x, y]| Ok([&x * y, x.argmax(keep(0))]), [&x, &y], [tensor![1, 0], tensor![10]])?;
    assert_is(Tensor::cat(changes, 0), [15, 20, 0]);
    Ok(())
}

#[test]
fn a_closure_may_read_values_and_use_stale_ones() -> frit::Result<()> {
    let weight = Var::param(tensor![2.0]);
    let old = &weight * 1;
    weight.set(tensor![9.0])?;
    let branching = |[x]: [Tensor; 1]| {
        let y = (x * &old).exp().log();
        Ok(if y.item::<f32>()? > 0.0 { y.square() } else { y })
    };
    assert_within(&grad(branching, [tensor![1.0]])?[0], &[8.0], 1e-5);
    Ok(())
}

#[test]
fn a_custom_gradient_serves_every_transform() -> frit::Result<()> {
    // It claims twice the true slope, so that a transform which ignored it would show.
    let cube = |x: &Tensor| custom_vjp(|[x]| Ok(x.pow(3)), |[x], _, gradient| Ok([gradient * x.square() * 6]), [x]);
    for ways in 0..9 {
        assert_is(derivative(ways % 3, &cube, &tensor![1.0, 2.0]), [6, 24]);
        assert_is(derivative(ways / 3, &|x| derivative(ways % 3, &cube, x), &tensor![1.0, 2.0]), [12, 24]);
    }
    assert_is(grad(|[x]| Ok(vmap(|[x]| Ok(cube(&x)), [x])?.sum(..)), [tensor![1.0, 2.0]])?[0].clone(), [6, 24]);
    assert!(message(frit::gradcheck(|[x]| Ok(cube(&x)), [tensor![1.0]])).contains("element 0 of input 0"));

    let weight = Var::param(tensor![2.0]);
    let scaled = custom_vjp(|[x]| Ok(x * &weight), |_, _, gradient| Ok([gradient.clone()]), [tensor![7.0]]);
    assert_is(scaled.backward()?.get(&weight).unwrap(), [7]);
    Ok(())
}

#[test]
fn vmap_nests_shares_and_keeps_what_is_cut_off() -> frit::Result<()> {
    let (x, y) = (data(&[3, 4]), data(&[2, 4]));
    let products = vmap(|[row]| vmap(|[column]| Ok(row.dot(column)), [&y]), [&x])?;
    assert_within(&products, &floats(&x.matmul(y.t())), 1e-6);
    assert_eq!(vmap(|[_]| Ok(y.clone()), [Tensor::zeros([0])])?.shape()?, [0, 2, 4]);

    let half_cut = |[x]: [Tensor; 1]| Ok(&x * x.detach() + frit::no_grad(|| x.exp()));
    assert_within(&grad(|[x]| Ok(vmap(half_cut, [x])?.sum(..)), [&x])?[0], &floats(&x), 0.0);

    let draws = vmap(|[row]| vmap(|[_]| Ok(Tensor::rand([5])), [row]), [&x])?;
    assert_eq!(draws.unique().shape()?, [60]);
    Ok(())
}

#[test]
fn mistakes_are_named() {
    let (x, var) = (tensor![1.0, 2.0], Var::param(tensor![1.0]));
    let misshapen = |x| custom_vjp(|[x]| Ok(x.sum(..)), |_, _, gradient| Ok([gradient.clone()]), [x]);
    for (found, expected) in [
        (message(grad(|[x]| Ok(x), [&x])), "grad: the result must have one element, but its shape is [2]"),
        (message(grad(|[x]| Ok(x), [tensor![1]])), "grad: input 0 is i64, and only floats have derivatives"),
        (message(grad(|[x]| Ok(x.sum(3)), [&x])), "sum: axis 3 is out of range"),
        (message(grad(|[x]| Ok(misshapen(x)), [&x])), "gradient: input 0 is [2], but its custom gradient is []"),
        (message(jvp(|[x]| Ok(x), [&x], [tensor![1.0]])), "jvp: tangent 0 must be [2], not [1]"),
        (message(vjp(|[x]| Ok(x), [&x]).and_then(|it| it.1.call([&x, &x]))), "vjp: there must be 1 cotangents, not 2"),
        (message(vmap(|[x, _]| Ok(x), [&x, &var.get()])), "vmap: there must be inputs with first axes of one size"),
        (message(vmap(|[x]| x.item::<f32>().map(|_| x), [&x])), "cannot read a value inside `vmap`"),
        (message(vmap(|[x]| var.set(&x).map(|()| x), [&x])), "set: inside `vmap`, a tensor stands for a whole batch"),
        (message(vmap(|[x]| x.backward().map(|_| x), [&var])), "backward: inside `vmap`, no gradient can reach"),
    ] {
        assert!(found.starts_with(expected), "{found:?} does not start with {expected:?}");
    }
}
