//! Rust closures as nodes of the graph.

use std::sync::Arc;

use frit::prelude::*;
use frit::{Error, ErrorKind, Result, host_op};

fn mapped(x: &Tensor, function: impl Fn(f32) -> f32 + Send + Sync + 'static) -> Tensor {
    frit::attempt(|| {
        Ok(host_op("custom", [x], x.shape()?, move |[x]: [&[f32]; 1], y: &mut [f32]| {
            y.iter_mut().zip(x).for_each(|(y, &x)| *y = function(x));
            Ok(())
        }))
    })
}

#[test]
fn two_closures_of_one_name_stay_apart() -> Result<()> {
    let x = tensor![0.0, 1.0, 2.0];
    assert_eq!(mapped(&x, |x| x * 2.0).to_vec::<f32>()?, [0.0, 2.0, 4.0]);
    assert_eq!(mapped(&x, |x| x + 100.0).to_vec::<f32>()?, [100.0, 101.0, 102.0]);
    assert_eq!((mapped(&x, |x| x + 100.0) - mapped(&x, |x| x * 2.0)).to_vec::<f32>()?, [100.0, 99.0, 98.0]);
    Ok(())
}

#[test]
fn operands_are_row_major_whatever_their_view_and_the_dtype_may_change() -> Result<()> {
    let x = Tensor::from_vec((0..6).collect::<Vec<i32>>(), [2, 3]);
    let same = host_op("same", [x.t(), x.flip(1).reshape([3, 2])], [6], |[a, b]: [&[i32]; 2], y: &mut [bool]| {
        assert_eq!((a, b), (&[0, 3, 1, 4, 2, 5][..], &[2, 1, 0, 5, 4, 3][..]));
        y[1] = true;
        Ok(())
    });
    assert_eq!(same.to_vec::<bool>()?, [false, true, false, false, false, false]);
    Ok(())
}

#[test]
fn it_maps_over_a_batch_and_takes_a_custom_gradient() -> Result<()> {
    let cube =
        |x: &Tensor| frit::custom_vjp(|[x]| Ok(mapped(&x, |x| x.powi(3))), |[x], _, g| Ok([g * x.square() * 3]), [x]);
    let x = tensor![[1.0, 2.0], [3.0, 4.0]];
    let [slopes] = frit::vmap(|[row]| frit::grad(|[row]| Ok(cube(&row).sum(..)), [&row]), [&x])?;
    assert_eq!(slopes.to_vec::<f32>()?, [3.0, 12.0, 27.0, 48.0]);
    assert_eq!(frit::vmap(|[row]| Ok(cube(&row)), [&x])?.to_vec::<f32>()?, [1.0, 8.0, 27.0, 64.0]);
    let error = frit::grad(|[x]| Ok(mapped(&x, f32::sin).sum(..)), [&x]).unwrap_err();
    assert!(error.to_string().contains("`custom` has no derivative"), "{error}");
    Ok(())
}

#[test]
fn errors_and_panics_come_back_under_its_name() {
    let x = tensor![1.0];
    let refusing = host_op("picky", [&x], [1], |_: [&[f32]; 1], _: &mut [f32]| Err(Error::msg("not today")));
    assert!(refusing.to_vec::<f32>().unwrap_err().to_string().starts_with("picky: not today"));
    let error = mapped(&x, |x| panic!("bad {x}")).to_vec::<f32>().unwrap_err();
    assert!(error.to_string().starts_with("custom: the closure panicked: bad 1"), "{error}");
    assert_eq!(mapped(&tensor![1], |x| x).check().unwrap_err().kind(), ErrorKind::DType);
}

#[test]
fn no_plan_keeps_a_closure_alive() -> Result<()> {
    let held = Arc::new(5.0);
    let captured = held.clone();
    assert_eq!(mapped(&tensor![1.0], move |x| x * *captured).item::<f32>()?, 5.0);
    assert_eq!(Arc::strong_count(&held), 1);
    Ok(())
}

#[test]
fn explain_says_that_it_runs_on_the_host() -> frit::Result<()> {
    let copied = frit::host_op("copy", [tensor![1.0, 2.0]], [2], |[x]: [&[f32]; 1], y: &mut [f32]| {
        y.copy_from_slice(x);
        Ok(())
    });
    let text = frit::explain([copied.exp()])?.to_string();
    assert!(text.contains("copy (on the host)") && !text.contains("exp (on"), "{text}");
    Ok(())
}

#[test]
fn a_closure_that_would_wait_for_its_own_plan_fails() {
    let product = tensor![[2.0]].matmul(tensor![[3.0]]).flatten();
    let captured = product.clone();
    let result = mapped(&product, move |x| captured.item().unwrap_or(x));
    let error = frit::eval([&result, &product]).unwrap_err();
    assert!(error.to_string().contains("cannot read a tensor that is being computed"), "{error}");

    let count = Var::new(0.0);
    let step = frit::compile(|[x]| {
        let captured = count.clone();
        count.set(&count + 1)?;
        Ok(mapped(&x, move |x| if captured.is_trainable() { x } else { -x }))
    });
    let error = step.call([tensor![1.0]]).unwrap_err();
    assert!(error.to_string().contains("cannot use a `Var`"), "{error}");
    assert_eq!(count.get().item::<f32>().unwrap(), 0.0);
}

#[test]
fn closures_that_run_side_by_side_may_read_one_tensor() {
    for _ in 0..20 {
        let scale = Tensor::ones([200, 200]).matmul(Tensor::ones([200, 200])).max(..);
        let run = || {
            let scale = scale.clone();
            assert_eq!(mapped(&tensor![2.0], move |x| x * scale.item::<f32>().unwrap()).item::<f32>().unwrap(), 400.0);
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(run))));
    }
}
