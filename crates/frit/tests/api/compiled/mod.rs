//! Compiled functions. What they build and hold is in `replays.rs`.

mod gradients;
mod properties;
mod rewrites;
mod sizes;
mod state;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use frit::prelude::*;
use frit::{Compiled, Result, compile, compile_vec, nn};

use crate::{assert_is, assert_within, data, floats};

/// How many times a closure has run.
#[derive(Clone, Default)]
struct Counter(Arc<AtomicUsize>);

impl Counter {
    fn tick(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn a_replay_leaves_earlier_results_alone() -> Result<()> {
    let traces = Counter::default();
    let sum = compile(|[x]| {
        traces.tick();
        Ok(x.sum(..))
    });
    let sums = [1.0, 2.0, 3.0].map(|value| sum.call([tensor![value, value]]).unwrap());
    assert_is(Tensor::stack(sums, 0), [2, 4, 6]);
    assert_eq!(traces.get(), 1);
    assert_is(sum.call([tensor![1, 2]])?, [3]);
    assert_is(sum.call([tensor![1.0, 2.0, 3.0]])?, [6]);
    assert_is(sum.call([tensor![5.0, 5.0]])?, [10]);
    assert_eq!(traces.get(), 3, "once for each dtype and shape");
    Ok(())
}

#[test]
fn results_may_be_inputs_views_constants_or_each_other() -> Result<()> {
    let function = compile(|[x, _]| Ok([x.clone(), x.t(), Tensor::ones([2]), &x + 1, &x + 1]));
    for scale in [1, 10] {
        let x = tensor![[1, 2], [3, 4]] * scale;
        let [same, turned, ones, first, second] = function.call([&x, &x])?;
        assert_eq!([&same, &turned, &first, &second].map(floats), [&x, &x.t(), &(&x + 1), &(&x + 1)].map(floats));
        assert_is(ones, [1, 1]);
    }
    assert!(compile(|[]| Ok(Vec::new())).call([])?.is_empty());
    Ok(())
}

#[test]
fn inputs_may_be_any_view_with_no_new_trace() -> Result<()> {
    let traces = Counter::default();
    let product = compile(|[a, b]| {
        traces.tick();
        Ok(a.matmul(&b) + a.reshape([-1]).sum(0))
    });
    let x = data(&[12, 12]);
    for a in [
        x.slice(s![..6, ..6]),
        x.slice(s![3..9, 2..8]).t(),
        x.slice(s![..;-2, ..;2]),
        x.slice(s![0, ..6]).expand([6, 6]),
    ] {
        let expected = a.matmul(a.t()) + a.sum(..);
        assert_within(&product.call([&a, &a.t()])?, &floats(&expected), 1e-5);
    }
    assert_eq!(traces.get(), 1);
    Ok(())
}

#[test]
fn any_number_of_inputs() -> Result<()> {
    let total =
        compile_vec(|inputs| Ok(vec![Tensor::cat(&inputs, 0).sum(0), inputs[0].clone()])).dynamic(0, 0, "first");
    assert_is(total.call([tensor![1, 2], tensor![3]])?.remove(0), [6]);
    assert_is(total.call(vec![tensor![1, 2, 3]; 3])?.remove(0), [18]);
    Ok(())
}

#[test]
fn it_fits_a_field_and_is_shared_by_threads() -> Result<()> {
    struct Server {
        predict: Compiled<'static, 1>,
    }
    let (model, traces) = (Arc::new(nn::Linear::new(16, 4)), Counter::default());
    let (inner, counted) = (model.clone(), traces.clone());
    let predict = compile(move |[x]| {
        counted.tick();
        Ok(inner.forward(&x).softmax(1))
    });
    let server = Server { predict: predict.dynamic(0, 0, "batch") };
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let (server, model) = (&server, &model);
            scope.spawn(move || {
                for round in 0..50 {
                    let x = data(&[2 + (thread * 7 + round) % 40, 16]) * (thread + 1);
                    let expected = floats(&model.forward(&x).softmax(1));
                    assert_within(&server.predict.call([x]).unwrap(), &expected, 1e-6);
                }
            });
        }
    });
    assert!(traces.get() <= 3, "{} traces", traces.get());
    Ok(())
}

#[test]
fn reading_a_value_inside_a_trace_is_an_error() {
    let words = "cannot read a tensor's value inside a trace";
    let folder = tempfile::tempdir().unwrap();
    let readers: [&(dyn Fn(Tensor) -> Result<Tensor> + Sync); 5] = [
        &|x| Ok(&x * x.sum(..).item::<f32>()?),
        &|x| Ok(x.nonzero()),
        &|x| Ok(x.compress(0, x.gt(0))),
        &|x| Ok(x.unique()),
        &|x| x.save(folder.path().join("x.npy")).map(|()| x),
    ];
    readers.into_iter().for_each(|reader| assert_fails(compile(|[x]| reader(x)).call([tensor![1.0, 2.0]]), words));
}

#[test]
fn a_tensor_or_size_that_leaves_its_trace_is_refused() -> Result<()> {
    let leaked = Mutex::new(None);
    let leak = compile(|[x]| {
        *leaked.lock().unwrap() = Some((&x * 2, x.size(0)));
        Ok(x)
    });
    drop(leak.dynamic(0, 0, "length").call([tensor![1.0, 2.0]])?);
    let (tensor, size) = leaked.into_inner().unwrap().unwrap();
    assert_fails(tensor.to_vec::<f32>(), "has no value outside it");
    assert_fails(compile(|[x]| Ok(x + &tensor)).call([1.0]), "has no value outside it");
    assert_fails(Tensor::zeros([size]).check(), "means nothing outside its trace");

    let threaded = compile(|[x]| Ok(std::thread::scope(|scope| scope.spawn(|| &x + 1).join().unwrap())));
    assert_fails(threaded.call([1.0]), "or on another thread");
    Ok(())
}

#[test]
fn mistakes_name_the_line_in_the_closure_and_leave_the_thread_as_it_was() -> Result<()> {
    let line = line!() + 1;
    let product = compile(|[x]| Ok(x.matmul(Tensor::ones([3, 3]))));
    assert_eq!(product.call([Tensor::ones([2, 2])]).unwrap_err().location().unwrap().line(), line);
    assert_fails(product.call([Tensor::ones([-1])]), "negative size");
    let panics = compile(|[_]| -> Result<Tensor> { panic!("the closure's own") });
    for _ in 0..2 {
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| panics.call([1.0]))).is_err());
    }
    assert_is(product.call([Tensor::ones([1, 3])])? + Tensor::rand([3]).floor(), [3, 3, 3]);
    Ok(())
}

#[test]
fn what_the_closure_evaluates_can_fail_the_call() -> Result<()> {
    let checked = compile(|[index]| frit::eval([tensor![1, 2].index_select(0, &index)]).map(|()| index));
    assert_is(checked.call([tensor![1]])?, [1]);
    assert_eq!(checked.call([tensor![2]]).unwrap_err().kind(), frit::ErrorKind::Index);
    Ok(())
}

#[test]
fn constants_are_computed_once_and_again_when_their_var_changes() -> Result<()> {
    let counted = |x: Tensor, runs: &Counter| {
        let runs = runs.clone();
        frit::host_op("counted", [x], [2], move |[x]: [&[f32]; 1], y: &mut [f32]| {
            runs.tick();
            y.copy_from_slice(x);
            Ok(())
        })
    };
    let (captured, weight) = (tensor![1.0, 2.0].exp().log(), Var::param(tensor![10.0, 20.0]));
    let runs = [(); 3].map(|()| Counter::default());
    let function = compile(|[x]| {
        Ok(counted(x, &runs[0]) + counted(captured.round(), &runs[1]) + counted(weight.get().detach() * 2, &runs[2]))
    });
    let halve = compile(|[]| weight.set(&weight / 2));
    for expected in [[21, 42], [11, 22], [6, 12]] {
        (0..2).for_each(|_| assert_is(function.call([tensor![0.0, 0.0]]).unwrap(), expected));
        halve.call([])?;
    }
    assert_eq!(runs.each_ref().map(Counter::get), [6, 1, 3]);
    Ok(())
}

#[test]
fn a_layer_may_set_itself_up_in_its_first_call() -> Result<()> {
    let (total, table) = (OnceLock::new(), OnceLock::new());
    let add = compile(|[x]| {
        let (total, local) = (total.get_or_init(|| Var::new(&x * 100)), Var::new(1));
        local.set(&local + 1)?;
        total.set(total + &x * table.get_or_init(|| Tensor::arange(x.size(0)) + 1))?;
        Ok(total * local)
    })
    .dynamic(0, 0, "length");
    for expected in [[202, 204], [204, 208], [206, 212]] {
        assert_is(add.call([tensor![1, 1]])?, expected);
    }
    Ok(())
}

#[test]
fn a_deep_function_is_one_trace() -> Result<()> {
    let deep = compile(|[x]| Ok((0..50_000).fold(x, |x, _| x + 1)));
    assert_is(deep.call([0.0])? + deep.call([1.0])?, [100_001]);
    Ok(())
}

#[test]
fn a_report_shows_the_plan_at_the_sizes_given_and_changes_nothing() -> Result<()> {
    let (model, norm) = (nn::Linear::new(8, 4), nn::BatchNorm::new(4));
    let optimizer = frit::optim::Sgd::new((&model, &norm).parameters(), 0.1);
    let forward = |x: &Tensor| norm.forward(&model.forward(x)).relu();
    let step = compile(|[x]| optimizer.step(&(forward(&x) * Tensor::rand([4])).mean(..).backward()?).map(|()| x));
    let (step, x) = (step.dynamic(0, 0, "batch"), data(&[50, 8]));
    drop(step.call([data(&[7, 8])])?);
    let before = [model.weight.get(), frit::rng_state()].each_ref().map(floats);
    let report = step.profile([&x])?.names([("x", &x)]).names(model.named_parameters());
    assert!(
        report.elapsed().is_some()
            && ["x f32[50, 8]", "weight f32[4, 8]"].iter().all(|it| report.to_string().contains(it)),
        "{report}"
    );
    assert_eq!([model.weight.get(), frit::rng_state()].each_ref().map(floats), before);

    norm.set_training(false);
    let report = compile(|[x]| Ok(forward(&x))).explain([&x])?;
    assert_eq!((report.kernel_count(), report.peak_bytes()), (1, 50 * 4 * 4), "the norm's scale is folded: {report}");
    Ok(())
}

#[test]
fn a_layer_that_sets_itself_up_survives_a_first_call_that_fails() -> Result<()> {
    let layer = OnceLock::new();
    let forward = compile(|[x, index]| {
        let layer = layer.get_or_init(|| (nn::Linear::new(x.size(1), 2), Var::new(x.sum(..))));
        Ok((layer.0.forward(&x).clamp(0, 0) + &layer.1).index_select(0, index))
    });
    assert_fails(forward.call([Tensor::ones([1, 3]), tensor![5]]), "out of range");
    assert_is(forward.call([Tensor::zeros([1, 3]), tensor![0]])?, [3, 3]);
    Ok(())
}
