//! Symbolic sizes, and their guards.

use frit::prelude::*;
use frit::{DimVar, Result, compile, nn};

use super::{Counter, assert_fails};
use crate::{assert_is, assert_within, data, floats};

/// Checks `function` on vectors of these lengths, and gives the number of traces.
#[track_caller]
fn traces_of(lengths: &[usize], function: impl Fn(&Tensor) -> Result<Tensor> + Sync) -> usize {
    let traces = Counter::default();
    let compiled = compile(|[x]| {
        traces.tick();
        function(&x)
    });
    let compiled = compiled.dynamic(0, -1, "length");
    for x in lengths.iter().map(|&length| data(&[length])) {
        match (compiled.call([&x]), function(&x).and_then(|y| y.check().map(|()| y))) {
            (Ok(found), Ok(expected)) => {
                assert_eq!((found.shape().ok(), found.dtype().ok()), (expected.shape().ok(), expected.dtype().ok()));
                assert_within(&found, &floats(&expected), 1e-6);
            }
            (found, expected) => assert_eq!(found.unwrap_err().kind(), expected.unwrap_err().kind()),
        }
    }
    traces.get()
}

#[test]
fn sizes_serve_in_shapes_slices_and_as_operands_with_one_trace() {
    let lengths = [12, 10, 40, 16, 300, 18];
    assert_eq!(traces_of(&lengths, |x| Ok(x / x.size(0))), 1);
    assert_eq!(traces_of(&lengths, |x| Ok(x.to_dtype(DType::F16) * (x.size(0) - 20))), 1);
    assert_eq!(traces_of(&lengths, |x| Ok(x.reshape((x.size(0) / 2, 2)).t().mean(1))), 1);
    assert_eq!(traces_of(&lengths, |x| Ok(x.slice(s![x.size(0) / 2..x.size(0) - 1]))), 1);
    assert_eq!(traces_of(&lengths, |x| Ok(x.slice(s![1..x.size(0)]) - x.slice(s![0..=x.size(0) - 2]))), 1);
    assert_eq!(traces_of(&lengths, |x| Ok(x.narrow(0, 1, x.size(0).min(14) - 1))), 1);
    assert_eq!(traces_of(&lengths, |x| Ok(Tensor::arange_step(x.size(0), -3, -2).ge(x.size(0) / 3))), 1);
    assert_eq!(traces_of(&lengths, |x| Ok(Tensor::linspace(0, 1, x.size(0)) + Tensor::full([1], x.size(0)))), 1);
    assert_eq!(traces_of(&lengths, |x| Ok(Tensor::randint(0, x.size(0), [50]).lt(x.size(0)))), 1);
    assert_eq!(traces_of(&lengths, |x| Ok(x.reshape([-1, 1, 2, 1]).expand([-1, 3, 2, 5]).adaptive_avg_pool2d(2))), 1);
    assert_eq!(traces_of(&lengths, |x| Ok(x.reshape([1, 1, 2, -1]).adaptive_avg_pool2d(1))), 1);
    assert_eq!(traces_of(&lengths, |x| Ok(x * x.dims::<1>()?.iter().chain(&[x.size(0)]).product::<Dim>())), 1);
    assert_eq!(traces_of(&lengths, |x| Ok(Tensor::eye(x.size(0)).tril().matmul(x).var(0))), 1);
}

#[test]
fn reading_or_comparing_a_size_traces_again_only_when_the_answer_changes() {
    assert_eq!(traces_of(&[5, 6, 5, 6, 7], |x| Ok(x * (x.shape()?[0] as f64).sqrt())), 3);
    assert_eq!(traces_of(&[5, 6, 5], |x| Ok(x * x.size(0).get()?)), 2);
    assert_eq!(traces_of(&[5, 20, 6, 30, 7], |x| Ok(if x.size(0) < 10 { x + 1 } else { x * 2 })), 2);
    assert_eq!(traces_of(&[5, 20, 6, 30, 7], |x| Ok(if x.size(0) % 2 == 0 { x + 1 } else { x * 2 })), 2);
}

#[test]
fn a_size_that_the_closure_would_refuse_is_refused() {
    let lengths = [8, 7, 300, 3, 2, 1, 0, 8];
    traces_of(&lengths, |x| Ok(Tensor::zeros([x.size(0) - 3])));
    traces_of(&lengths, |x| Ok(x.reshape([-1, 2])));
    traces_of(&lengths, |x| Ok(x.slice(s![5])));
    traces_of(&lengths, |x| Ok(x.max(0)));
    traces_of(&lengths, |x| Ok(x + data(&[8])));
    traces_of(&lengths, |x| Ok(x + 24 / (x.size(0) - 3)));
    traces_of(&lengths, |x| Ok(x + x.size(0) * (1i64 << 59)));
    traces_of(&lengths, |x| Ok(Tensor::ones([x.size(0) * (1i64 << 52)]).slice(s![..2])));
    traces_of(&lengths, |x| Ok(x.to_dtype(DType::I8).clamp(0, x.size(0))));
    traces_of(&lengths, |x| Ok(x.to_dtype(DType::I8).lt(x.size(0)) & x.pow(x.size(0)).gt(0)));
}

#[test]
fn a_wrong_dynamic_axis_is_named() {
    let add = || compile(|[x, y]| Ok(x + y));
    let inputs = || [data(&[3]), data(&[1])];
    assert_fails(add().dynamic(2, 0, "n").call(inputs()), "`n` is an axis of input 2, but the number of inputs is 2");
    assert_fails(add().dynamic(0, 1, "n").call(inputs()), "axis 1 is out of range for the shape [3]");
    let both = add().dynamic(0, 0, "n").dynamic(1, 0, "n");
    drop(both.call([data(&[4]), data(&[4])]).unwrap());
    assert_fails(both.call(inputs()), "`n` is 3, but axis 0 of input 1 has size 1");
}

#[test]
fn decoding_with_a_cache_gives_what_one_pass_does() -> Result<()> {
    let (cache, position, traces) = (Var::new(Tensor::zeros([1, 2, 64, 8])), DimVar::new(0), Counter::default());
    let attention = nn::Attention::new().causal();
    let step = compile(|[x]| {
        traces.tick();
        let (start, end) = (position.get(), position.get() + x.size(2));
        let x = &x + (Tensor::arange(x.size(2)) + start).unsqueeze(1).sin();
        cache.set(cache.get().slice_set(s![.., .., start..end], &x))?;
        position.set(end)?;
        let seen = cache.get().narrow(2, 0, end);
        Ok(attention.apply(&x, &seen, &seen))
    });
    let x = data(&[1, 2, 64, 8]);
    let steps = (0..64).map(|at| step.call([x.narrow(2, at, 1)])).collect::<Result<Vec<_>>>()?;
    let whole = &x + Tensor::arange(64).unsqueeze(1).sin();
    assert_within(&Tensor::cat(steps, 2), &floats(&attention.apply(&whole, &whole, &whole)), 1e-5);
    assert!(traces.get() <= 2, "{} traces: the first position, and the rest", traces.get());
    assert!(step.call([x.narrow(2, 0, 1)]).is_err(), "the cache is full");
    assert_eq!(position.get(), 64);
    Ok(())
}

#[test]
fn a_var_that_keeps_growing_stops_tracing() -> Result<()> {
    let (history, traces) = (Var::new(Tensor::zeros([0, 2])), Counter::default());
    let append = compile(|[x]| {
        traces.tick();
        history.set(Tensor::cat([history.get(), x.unsqueeze(0)], 0))?;
        Ok(history.get().mean(0))
    });
    for count in 1..=50 {
        assert_is(append.call([tensor![2.0, 4.0] * count])?.round(), [count + 1, 2 * count + 2]);
    }
    assert!(traces.get() <= 4, "{} traces", traces.get());
    Ok(())
}

#[test]
fn a_dim_var_refuses_what_is_no_size() {
    let size = DimVar::new(3);
    assert_fails(size.set(-1), "-1 is not a size");
    assert_fails(size.set(Tensor::zeros(()).size(2)), "axis 2 is out of range");
    assert_eq!(size.get(), 3);
    assert_fails(DimVar::new(-2).get().get(), "-2 is not a size");
}
