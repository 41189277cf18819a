//! Optimizers: their values against PyTorch's, their groups, and their errors.

mod batches;

use frit::optim::{Adam, AdamW, RmsProp, Schedule, Sgd};
use frit::prelude::*;
use frit::{ErrorKind, Grads};

use crate::modules::{assert_fails, from_pytorch, snapshot};
use crate::{assert_is, assert_within};

type Maker = fn(&[Var]) -> Box<dyn Optimizer>;

macro_rules! cases {
    ($($name:literal => $kind:ident $(.$option:ident($($argument:expr),*))*,)*) => {
        [$(($name, (|vars| Box::new($kind::new(vars, 0.05)$(.$option($($argument),*))*)) as Maker)),*]
    };
}

fn ones<const N: usize>() -> [Var; N] {
    std::array::from_fn(|_| Var::param(tensor![1.0, 1.0]))
}

/// A gradient of ones for each.
fn grads_for<'a>(vars: impl IntoIterator<Item = &'a Var>) -> Grads {
    vars.into_iter().map(|var| (var, var.get().detach().ones_like())).collect()
}

/// The steps of `descend` in `scripts/make_training_fixtures.py`.
fn descend(make: Maker, dtype: DType) -> frit::Result<Tensor> {
    let vars = [tensor![1.0, -2.0, 0.5], tensor![0.25, 3.0]].map(|start| Var::param(start.to_dtype(dtype)));
    let ([first, second], optimizer) = (&vars, make(&vars));
    for step in 0..8 {
        if step == 5 {
            optimizer.set_lr(0.02);
        }
        let mut loss = (first + step).sin().sum(..);
        if step != 0 && step != 3 {
            loss += second.get().square().sum(..);
        }
        optimizer.step(&(loss / (step + 1)).backward()?)?;
    }
    Ok(Tensor::cat([first.get(), second.get()], 0))
}

#[test]
fn every_option_gives_what_pytorch_does() -> frit::Result<()> {
    let cases = cases! {
        "sgd" => Sgd,
        "sgd weight_decay" => Sgd.weight_decay(0.1),
        "sgd momentum" => Sgd.momentum(0.9),
        "sgd dampening" => Sgd.momentum(0.9).dampening(0.3),
        "sgd nesterov" => Sgd.momentum(0.8).nesterov().weight_decay(0.1),
        "adam" => Adam,
        "adam options" => Adam.betas(0.5, 0.9).eps(0.01).weight_decay(0.1),
        "adam no averages" => Adam.betas(0.0, 0.0),
        "adam amsgrad" => Adam.betas(0.9, 0.5).amsgrad(),
        "adamw" => AdamW,
        "adamw options" => AdamW.betas(0.8, 0.5).eps(0.01).weight_decay(0.2).amsgrad(),
        "rmsprop" => RmsProp,
        "rmsprop options" => RmsProp.alpha(0.8).eps(0.01).weight_decay(0.1),
        "rmsprop momentum" => RmsProp.momentum(0.5),
        "rmsprop centered" => RmsProp.alpha(0.9).centered().momentum(0.5),
    };
    for (name, make) in cases {
        println!("{name}");
        assert_within(&descend(make, DType::F64)?, &from_pytorch(name), 1e-12);
        assert_within(&descend(make, DType::F32)?, &from_pytorch(name), 2e-6);
    }
    Ok(())
}

#[test]
fn a_bad_option_is_an_error_from_the_step() {
    let cases = cases! {
        "`momentum` must be finite and not negative, but is -1" => Sgd.momentum(-1.0),
        "`dampening` must be from 0 to 1" => Sgd.dampening(1.5),
        "`nesterov` needs a `momentum`" => Sgd.nesterov(),
        "and no `dampening`" => Sgd.momentum(0.9).dampening(0.1).nesterov(),
        "`betas` must be at least 0 and less than 1, but are [0.9, 1.0]" => Adam.betas(0.9, 1.0),
        "`eps` must be finite" => Adam.eps(f64::NAN),
        "`weight_decay` must be finite" => AdamW.weight_decay(f64::INFINITY),
        "`alpha` must be from 0 to 1" => RmsProp.alpha(1.01),
    };
    let vars = ones::<1>();
    cases.into_iter().for_each(|(message, make)| assert_fails(make(&vars).step(&grads_for(&vars)), message));
    assert_is(vars[0].get(), [1, 1]);
}

#[test]
fn a_bad_rate_is_an_error_that_names_its_line_until_a_good_one_is_set() -> frit::Result<()> {
    let vars = ones::<1>();
    let optimizer = Sgd::new(&vars, -0.1);
    assert_fails(optimizer.step(&grads_for(&vars)), "`lr` must be finite and not negative, but is -0.1");
    let ((), line) = (optimizer.set_lr(f64::NAN), line!());
    assert_eq!(optimizer.step(&grads_for(&vars)).unwrap_err().location().unwrap().line(), line);
    optimizer.set_lr(0.25);
    optimizer.step(&grads_for(&vars))?;
    assert_is(vars[0].get(), [0.75, 0.75]);
    assert_eq!(optimizer.lr()?, 0.25);
    Ok(())
}

#[test]
fn a_failed_step_changes_nothing_in_any_group() -> frit::Result<()> {
    let ([a, b], [stranger]) = (ones(), ones());
    let groups = (Adam::new([&a], 0.1), Sgd::new([&b], 0.1).momentum(0.9));
    let loss = |row: i64| (&a * &b).index_select(0, Tensor::from_vec(vec![row], [1])).sum(..);
    for _ in 0..2 {
        let before = snapshot(&(&a, &b, &groups));
        let misshapen = [(&a, tensor![1.0, 1.0]), (&b, tensor![1.0])].into_iter().collect();
        let (error, line) = (groups.step(&misshapen).unwrap_err(), line!());
        assert!(error.to_string().starts_with("step: parameter 0 has the shape [2], but its gradient has [1]"));
        assert_eq!((error.kind(), error.location().unwrap().line()), (ErrorKind::Shape, line));
        assert_fails(groups.step(&grads_for([&stranger])), "none of the 1 gradients is for one of the optimizer's 2");
        assert_fails(groups.step(&loss(0).backward()?.clip_norm(-1.0)), "must not be negative");
        // Only running the plan finds this one.
        assert_fails(groups.step(&loss(2).backward()?), "out of range");
        assert_eq!(snapshot(&(&a, &b, &groups)), before);
        groups.step(&loss(1).backward()?)?;
    }
    assert_is(groups.state_dict().get("0.steps"), [2]);
    Ok(())
}

#[test]
fn a_parameter_that_has_changed_its_shape_is_an_error() -> frit::Result<()> {
    let var = Var::param(tensor![1.0]);
    let optimizer = Adam::new([&var], 0.1);
    var.set(tensor![1.0, 2.0])?;
    assert_fails(optimizer.step(&grads_for([&var])), "parameter 0 has changed its shape from [1] to [2]");
    Ok(())
}

#[test]
fn groups_have_their_own_rates_and_one_may_sit_a_step_out() -> frit::Result<()> {
    let [a, b] = ones();
    let groups = vec![Sgd::new([&a, &a], 0.5), Sgd::new([&b], 0.25), Sgd::new(().parameters(), 1.0)];
    groups.step(&grads_for([&a, &b]))?;
    groups.step(&grads_for([&b]))?;
    groups.set_lr(2.0);
    groups.step(&grads_for([&a]))?;
    assert_is(Tensor::cat([a.get(), b.get()], 0), [-1.5, -1.5, 0.5, 0.5]);
    assert_fails((&groups, Adam::new([&b], 0.1)).step(&grads_for([&a])), "a parameter is in more than one group");
    Ok(())
}

#[test]
fn a_users_own_optimizer_joins_a_group() -> frit::Result<()> {
    #[derive(Module)]
    struct Signs(#[module(skip)] Var, Var);
    impl Optimizer for Signs {
        fn step(&self, grads: &Grads) -> frit::Result<()> {
            grads.get(&self.0).map_or(Ok(()), |gradient| self.0.set(&self.0 - gradient.sign() * &self.1))
        }
        fn set_lr(&self, lr: f64) {
            self.1.set(lr).unwrap();
        }
    }
    let [a, b] = ones();
    let groups: [Box<dyn Optimizer>; 2] = [Box::new(Signs(a.clone(), Var::new(0.0))), Box::new(Sgd::new([&b], 0.0))];
    groups.set_lr(0.5);
    groups.step(&(&a * &b * 4).sum(..).backward()?)?;
    assert_is(Tensor::cat([a.get(), b.get()], 0), [0.5, 0.5, -1.0, -1.0]);
    Ok(())
}

#[test]
fn half_precision_keeps_single_precision_state() -> frit::Result<()> {
    for dtype in [DType::F16, DType::BF16] {
        // The square of this gradient, and `eps`, are both zero in `f16`.
        let var = Var::param(tensor![1.0].to_dtype(dtype));
        let optimizer = Adam::new([&var], 0.25);
        optimizer.step(&(&var * 1e-4).sum(..).backward()?)?;
        assert_eq!(
            (var.get().dtype()?, optimizer.state_dict().get("state.0.exp_avg_sq").dtype()?),
            (dtype, DType::F32)
        );
        assert_is(var.get(), [0.75]);
    }
    Ok(())
}

#[test]
fn scalars_empty_tensors_and_mixed_dtypes_are_stepped_together() -> frit::Result<()> {
    let vars = [Var::param(1.0), Var::param(Tensor::ones([0, 3])), Var::param(tensor![1.0].to_dtype(DType::F64))];
    AdamW::new(&vars, 0.5).eps(0.0).weight_decay(0.5).step(&grads_for(&vars))?;
    assert_within(&tensor![vars[0].get().item::<f32>()?, vars[2].get().item::<f64>()? as f32], &[0.25; 2], 1e-6);
    assert_eq!(vars[1].get().shape()?, [0, 3]);
    Ok(())
}

#[test]
fn a_schedule_holds_at_its_edges() {
    assert_eq!([0, 3, 4, usize::MAX].map(|step| Schedule::constant(2.0).warm_up(4).at(step)), [0.5, 2.0, 2.0, 2.0]);
    assert_eq!([0, 2, 4].map(|step| Schedule::cosine(2.0, 4).at(step)), [2.0, 1.0, 0.0]);
    assert_eq!([0, 1, 2].map(|step| Schedule::cosine(2.0, 2).warm_up(2).min_lr(0.5).at(step)), [1.0, 2.0, 0.5]);
    assert_eq!(Schedule::cosine(2.0, 0).at(0), 0.0);
}
