//! What a call follows and changes: `Var`s, modes and the generator.

use frit::prelude::*;
use frit::{DimVar, ErrorKind, Result, compile, nn, optim};

use super::{Counter, assert_fails};
use crate::{assert_is, assert_within, data, floats};

#[test]
fn an_update_that_is_not_returned_is_kept() -> Result<()> {
    let weight = Var::new(tensor![0.0]);
    let step = compile(|[x]| weight.set(&weight + 1).map(|()| x.sum(..)));
    let held = (0..5).map(|_| step.call([1.0]).map(|_| weight.get())).collect::<Result<Vec<_>>>()?;
    assert_is(Tensor::cat(held, 0), [1, 2, 3, 4, 5]);
    (0..5).try_for_each(|_| step.call([1.0]).map(drop))?;
    assert_is(weight.get(), [10]);
    Ok(())
}

#[test]
fn vars_may_share_a_tensor_swap_and_be_inputs() -> Result<()> {
    let shared = tensor![1.0, 2.0];
    let (a, b) = (Var::new(&shared), Var::new(&shared));
    let step = compile(|[x]| {
        let old = a.get();
        a.set(&b + &x)?;
        b.set(old.flip(0))?;
        Ok(old)
    });
    assert_is(step.call([&a])?, [1, 2]);
    assert_is(step.call([&b])?, [2, 4]);
    assert_is(Tensor::cat([a.get(), b.get(), shared], 0), [4, 2, 4, 2, 1, 2]);
    Ok(())
}

#[test]
fn random_draws_are_those_of_the_plain_closure() -> Result<()> {
    let draw = |[weights]: [Tensor; 1]| {
        Ok(Tensor::cat([weights.multinomial(1), Tensor::randint(0, 1000, [2]), frit::rng_state()], 0))
    };
    let (compiled, weights) = (compile(draw), Tensor::ones([100]));
    frit::seed(3);
    let found: Vec<_> = (0..8).map(|_| compiled.call([&weights]).unwrap().to_vec::<i64>().unwrap()).collect();
    frit::seed(3);
    let expected: Vec<_> = (0..8).map(|_| draw([weights.clone()]).unwrap().to_vec::<i64>().unwrap()).collect();
    assert_eq!(found, expected);
    assert!(found.windows(2).all(|pair| pair[0][..3] != pair[1][..3]));

    let seeded = |[]: [Tensor; 0]| {
        let before = Tensor::rand([2]);
        frit::seed(9);
        Ok(Tensor::cat([before, Tensor::rand([2])], 0))
    };
    let twice = |function: &dyn Fn() -> Result<Tensor>| {
        frit::seed(1);
        floats(&Tensor::cat([function().unwrap(), function().unwrap(), Tensor::rand([2])], 0))
    };
    let compiled = compile(seeded);
    assert_eq!(twice(&|| compiled.call([])), twice(&|| seeded([])));
    Ok(())
}

#[derive(Module)]
struct Network {
    embedding: nn::Embedding,
    norm: nn::BatchNorm,
    dropout: nn::Dropout,
    output: nn::Linear,
}

impl Network {
    fn with_optimizer() -> (Self, optim::AdamW) {
        frit::seed(5);
        let (embedding, norm) = (nn::Embedding::new(10, 8), nn::BatchNorm::new(8));
        let network = Self { embedding, norm, dropout: nn::Dropout::new(0.2), output: nn::Linear::new(8, 3) };
        let optimizer = optim::AdamW::new(network.parameters(), 0.01);
        (network, optimizer)
    }

    fn step(&self, optimizer: &dyn Optimizer, [tokens, labels]: [Tensor; 2]) -> Result<Tensor> {
        let hidden = self.dropout.forward(&self.norm.forward(&self.embedding.forward(&tokens)).tanh());
        let loss = nn::cross_entropy(self.output.forward(&hidden), labels);
        optimizer.step(&loss.backward()?.clip_norm(1.0))?;
        Ok(loss)
    }
}

fn everything(module: &impl Module) -> Vec<f64> {
    let state = module.state_dict();
    state.names().flat_map(|name| floats(&state.get(name))).collect()
}

fn batch(size: usize) -> [Tensor; 2] {
    [Tensor::arange(size) * 7 % 10, Tensor::arange(size) % 3]
}

#[test]
fn a_training_step_follows_the_rate_the_mode_and_trainability() -> Result<()> {
    let traces = Counter::default();
    let train = |is_compiled: bool| {
        let (network, optimizer) = Network::with_optimizer();
        let compiled = compile(|inputs| {
            traces.tick();
            network.step(&optimizer, inputs)
        });
        let compiled = compiled.dynamic(0, 0, "batch").dynamic(1, 0, "batch");
        let mut losses = Vec::new();
        for step in 0..24 {
            optimizer.set_lr(0.05 / (step + 1) as f64);
            network.set_training(step % 8 < 6);
            network.embedding.set_trainable(step % 12 < 8);
            let batch = batch(20 + step);
            losses.push(if is_compiled { compiled.call(batch)? } else { network.step(&optimizer, batch)? });
        }
        Result::Ok([floats(&Tensor::stack(losses, 0)), everything(&(&network, &optimizer))].concat())
    };
    let (found, expected) = (train(true)?, train(false)?);
    assert_within(&Tensor::from_vec(found, [expected.len()]), &expected, 1e-4);
    assert_eq!(traces.get(), 4, "once for each mode and trainability");
    Ok(())
}

#[test]
fn a_failing_call_leaves_every_var_as_it_was() -> Result<()> {
    let ((network, optimizer), seen) = (Network::with_optimizer(), DimVar::new(0));
    let step = compile(|[tokens, labels, late]| {
        seen.set(seen.get() + tokens.size(0))?;
        let loss = network.step(&optimizer, [tokens, labels])?;
        // This can fail only after the update has been computed.
        Ok(loss + network.output.weight.get().index_select(0, late).sum(..))
    });
    let [tokens, labels] = batch(12);
    for round in 0..3 {
        let before = (everything(&(&network, &optimizer)), floats(&frit::rng_state()));
        for (tokens, labels, late) in
            [(&(&tokens + 5), &labels, 0), (&tokens, &(&labels + 1), 0), (&tokens, &labels, 3)]
        {
            assert_eq!(step.call([tokens, labels, &tensor![late]]).unwrap_err().kind(), ErrorKind::Index);
        }
        assert_fails(step.call([&tokens, &labels.narrow(0, 0, 5), &tensor![0]]), "cross_entropy");
        assert_eq!((everything(&(&network, &optimizer)), floats(&frit::rng_state())), before);
        assert_eq!(seen.get(), 12 * round);
        drop(step.call([&tokens, &labels, &tensor![0]])?);
    }
    optimizer.set_lr(f64::NAN);
    assert_fails(step.call([&tokens, &labels, &tensor![0]]), "`lr` must be finite");
    optimizer.set_lr(0.1);
    step.call([&tokens, &labels, &tensor![0]]).map(drop)
}

#[test]
fn calls_that_set_a_var_take_turns_and_readers_see_whole_calls() -> Result<()> {
    let (up, down, calls) = (Var::new(Tensor::zeros([5000])), Var::new(Tensor::zeros([5000])), DimVar::new(0));
    let write = compile(|[x]| {
        up.set(&up + &x)?;
        down.set(&down - &x)?;
        calls.set(calls.get() + 1).map(|()| x)
    });
    let read = compile(|[]| Ok((&down + &up).abs().max(..) + (&up - calls.get()).abs().max(..)));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for _ in 0..100 {
                    drop(write.call([1.0]).unwrap());
                    assert_is(read.call([]).unwrap(), [0]);
                    let seen = up.get();
                    assert_is(seen.max(..) - seen.min(..), [0]);
                }
            });
        }
    });
    assert_is(up.get().mean(..), [800]);
    assert_eq!(calls.get(), 800);
    Ok(())
}

#[test]
fn the_closure_may_switch_modes_and_freeze() -> Result<()> {
    let (dropout, weight) = (nn::Dropout::new(1.0), Var::param(data(&[3])));
    let function = compile(|[x]| {
        let dropped = dropout.forward(&x);
        dropout.set_training(false);
        weight.set_trainable(!weight.is_trainable());
        Ok(dropped)
    });
    for (expected, is_trainable) in [(0, false), (1, true), (1, false)] {
        assert_is(function.call([1.0])?, [expected]);
        assert_eq!((weight.is_trainable(), weight.get().requires_grad()), (is_trainable, is_trainable));
    }
    assert_eq!(floats(&weight.get()), floats(&data(&[3])));
    Ok(())
}

#[test]
fn a_host_op_cannot_reach_a_var_that_the_call_has_locked() {
    let count = Var::new(0.0);
    let inner = count.clone();
    let function = compile(|[x]| {
        let inner = inner.clone();
        let peek = move |_: [&[f32]; 1], y: &mut [f32]| inner.get().item().map(|count| y[0] = count);
        count.set(&count + 1).map(|()| frit::host_op("peek", [x], (), peek))
    });
    assert_fails(function.call([1.0]), "cannot use a `Var`");
    assert_is(count.get(), [0]);
}

#[test]
fn a_call_that_runs_its_closure_is_undone_whole() -> Result<()> {
    let (weight, count, other) = (Var::param(tensor![1.0]), Var::new(0), Var::param(1.0));
    let inner = compile(|[]| count.set(&count + 1));
    let step = compile(|[x, position]| {
        inner.call([])?;
        other.set_trainable(false);
        let loss = (x * Tensor::rand([1])).index_select(0, position).sum(..);
        loss.backward().map(|_| loss)
    });
    // The gradient goes on into the history of the input, which no plan can stand for.
    let (x, generator) = (&weight * 2, floats(&frit::rng_state()));
    assert_eq!(step.call([&x, &tensor![5]]).unwrap_err().kind(), ErrorKind::Index);
    assert_is(count.get(), [0]);
    assert!(other.is_trainable() && other.get().requires_grad());
    assert_eq!(floats(&frit::rng_state()), generator);

    step.call([&x, &tensor![0]]).map(drop)?;
    assert_is(count.get(), [1]);
    assert!(!other.is_trainable());
    Ok(())
}

#[test]
fn a_var_that_is_made_on_first_use_survives_a_panic_and_a_race() -> Result<()> {
    for _ in 0..20 {
        let once = std::sync::OnceLock::new();
        let step = compile(|[]| {
            let count = once.get_or_init(|| Var::new(0));
            count.set(count + 1)
        });
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| step.call([]).unwrap()))));
        assert_is(once.get().unwrap().get(), [4]);
    }

    let once = std::sync::OnceLock::new();
    let step = compile(|[x]| -> Result<Tensor> {
        once.get_or_init(|| Var::new(x * 2));
        panic!("a mistake of the user's")
    });
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| step.call([3.0]))).is_err());
    assert_is(once.get().unwrap().get(), [6]);
    Ok(())
}
