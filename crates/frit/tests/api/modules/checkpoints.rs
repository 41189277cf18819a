//! Checkpoints, and runs that must give the same bits.

use std::ops::Range;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use frit::data::Batches;
use frit::optim::{Adam, AdamW, RmsProp, Schedule, Sgd};
use frit::prelude::*;
use frit::{load_checkpoint, nn, save_checkpoint};
use tempfile::tempdir;

use super::{assert_fails, fixture, snapshot};
use crate::{assert_is, assert_within, data};

/// A model with running statistics and random draws, and its optimizer.
#[derive(Module)]
struct Run {
    model: nn::Sequential,
    optimizer: AdamW,
}

impl Run {
    fn new(seed: u64) -> Self {
        frit::seed(seed);
        let model = nn::Sequential::new().append(nn::Linear::new(6, 16)).append(nn::BatchNorm::new(16));
        let model = model.append(nn::Relu).append(nn::Dropout::new(0.3)).append(nn::Linear::new(16, 3));
        Self { optimizer: AdamW::new(model.parameters(), 0.0), model }
    }

    fn train(&self, steps: Range<usize>) -> frit::Result<()> {
        let batches = Batches::new([data(&[22, 6]), Tensor::arange(22) % 3], 8)?.shuffle(5);
        for (step, [x, labels]) in steps.clone().zip(batches.starting_at(steps.start)) {
            self.optimizer.set_lr(Schedule::cosine(0.05, 12).warm_up(2).at(step));
            let loss = nn::cross_entropy(self.model.forward(&x), labels);
            self.optimizer.step(&loss.backward()?.clip_norm(1.0))?;
        }
        Ok(())
    }
}

#[test]
fn a_resumed_run_gives_the_bits_of_an_unbroken_one() -> frit::Result<()> {
    let (folder, unbroken) = (tempdir()?, Run::new(1));
    let path = folder.path().join("run.safetensors");
    unbroken.train(0..10)?;
    for stop in [0, 1, 4, 6] {
        let first = Run::new(1);
        first.train(0..stop)?;
        save_checkpoint(&path, &first.model, &first.optimizer, stop)?;

        let second = Run::new(2);
        second.train(load_checkpoint(&path, &second.model, &second.optimizer)?..10)?;
        assert_eq!(snapshot(&second), snapshot(&unbroken), "after a stop at step {stop}");
    }
    Ok(())
}

#[test]
fn threads_that_train_at_once_give_the_bits_of_one_by_one() {
    let trained = |seed| {
        let run = Run::new(seed);
        run.train(0..6).unwrap();
        snapshot(&run)
    };
    let at_once = [0, 1, 2, 3, 4, 5, 6, 7].map(|seed| thread::spawn(move || trained(seed)));
    let at_once = at_once.map(|thread| thread.join().unwrap());
    assert_eq!(at_once.to_vec(), (0..8).map(trained).collect::<Vec<_>>());
    assert_ne!(at_once[0], at_once[1]);
}

#[test]
fn a_process_killed_while_it_saves_leaves_a_whole_checkpoint() -> frit::Result<()> {
    const CHILD: &str = "SAVE_CHECKPOINTS_TO";
    let model = Var::new(Tensor::zeros([1 << 20]));
    if let Some(path) = env::var_os(CHILD) {
        return (1..1000).try_for_each(|step| {
            model.set(model.get().full_like(step))?;
            save_checkpoint(&path, &model, &(), step)
        });
    }
    let folder = tempdir()?;
    let path = folder.path().join("run.safetensors");
    let is_half_saved = || fs::read_dir(&folder).unwrap().count() > 1;
    // A kill that falls between two saves proves nothing, and is tried again.
    while !is_half_saved() {
        let mut child = Command::new(env::current_exe()?);
        let mut child = child.arg("a_process_killed_while").env(CHILD, &path).stdout(Stdio::null()).spawn()?;
        while !is_half_saved() {
            assert!(child.try_wait()?.is_none(), "the child ended before it could be killed");
            thread::yield_now();
        }
        child.kill()?;
        child.wait()?;
    }
    let step = load_checkpoint(&path, &model, &())?;
    assert!(step > 0 && model.get().eq(step).all(..).item()?);
    Ok(())
}

#[test]
fn a_checkpoint_that_does_not_fit_changes_nothing() -> frit::Result<()> {
    let (folder, saved) = (tempdir()?, Run::new(1));
    let path = folder.path().join("run.safetensors");
    assert_fails(save_checkpoint(path.with_extension("npz"), &saved.model, &(), 0), "is a `.safetensors` file");

    let run = Run::new(2);
    let before = snapshot(&(&run, Var::new(frit::rng_state())));
    save_checkpoint(&path, &saved.model, &Sgd::new(saved.model.parameters(), 0.1), 3)?;
    assert_fails(load_checkpoint(&path, &run.model, &run.optimizer), "missing: optimizer.state.0.exp_avg,");
    saved.model.save(&path)?;
    assert_fails(load_checkpoint(&path, &run.model, &run.optimizer), "run.safetensors is not a checkpoint");
    assert_eq!(snapshot(&(&run, Var::new(frit::rng_state()))), before);

    assert_fails(frit::set_rng_state(tensor![1, 2, 3]), "has the shape [2], not [3]");
    assert_fails(frit::set_rng_state(tensor![1.0, 2.0]), "is i64, not f32");
    Ok(())
}

#[test]
fn a_newer_format_is_refused() -> frit::Result<()> {
    let (folder, model) = (tempdir()?, Var::param(1.0));
    let path = folder.path().join("run.safetensors");
    save_checkpoint(&path, &model, &(), 0)?;
    let (mut bytes, key) = (fs::read(&path)?, br#""frit_format":""#);
    let version = bytes.windows(key.len()).position(|window| window == key).unwrap() + key.len();
    for (digit, message) in [(b'9', "a newer frit saved it in format 9"), (b'x', "which is not a version")] {
        bytes[version] = digit;
        fs::write(&path, &bytes)?;
        assert_fails(load_checkpoint(&path, &model, &()), message);
        assert_fails(model.load(&path), message);
    }
    Ok(())
}

/// The file was saved after `frit::seed(7)`, one call of `rand`, and two steps with the gradient 2 and the rate 0.25
/// from the weights 1. It is never made again: a release that cannot open it has broken its users' checkpoints.
#[test]
fn a_checkpoint_of_format_1_opens() -> frit::Result<()> {
    let model = [(); 3].map(|()| Var::param(tensor![1.0]));
    let optimizer = (
        Sgd::new(&model[0..1], 1.0).momentum(0.5),
        Adam::new(&model[1..2], 1.0).betas(0.5, 0.5).amsgrad(),
        RmsProp::new(&model[2..3], 1.0).alpha(0.5).momentum(0.5).centered(),
    );
    let path = fixture("checkpoint_1.safetensors");
    assert_eq!(load_checkpoint(&path, &model, &optimizer)?, 2);
    assert_is(frit::rng_state(), [7, 1]);
    assert_within(&Tensor::cat(model.each_ref().map(Var::get), 0), &[-0.25, 0.5, -0.327_350], 1e-5);
    let state = optimizer.state_dict();
    let expected = [
        ("0.lr", 0.25),
        ("0.steps", 2.0),
        ("0.state.0.momentum_buffer", 3.0),
        ("1.state.0.exp_avg", 1.5),
        ("1.state.0.exp_avg_sq", 3.0),
        ("1.state.0.max_exp_avg_sq", 3.0),
        ("2.state.0.square_avg", 3.0),
        ("2.state.0.grad_avg", 1.5),
        ("2.state.0.momentum_buffer", 3.309_401),
    ];
    expected.into_iter().for_each(|(name, value)| assert_within(&state.get(name), &[value], 1e-5));

    let for_inference = [(); 3].map(|()| Var::new(tensor![0.0]));
    for_inference.load_state_dict(frit::load(&path)?.under("model"))?;
    assert_eq!(snapshot(&for_inference), snapshot(&model));
    Ok(())
}

#[derive(Module)]
struct EveryLayer {
    chain: nn::Sequential,
    decoder: nn::TransformerDecoderLayer,
    lstm: nn::Lstm,
    gru: nn::Gru,
    half: Var,
}

impl EveryLayer {
    fn new() -> Self {
        let chain = nn::Sequential::new()
            .append(nn::Embedding::new(5, 4))
            .append(nn::TransformerEncoderLayer::new(4, 2).dim_feedforward(3))
            .append(nn::Conv1d::new(3, 2, 2))
            .append(nn::BatchNorm::new(2))
            .append(nn::ConvTranspose1d::new(2, 2, 2))
            .append(nn::GroupNorm::new(1, 2))
            .append(nn::RmsNorm::new(4));
        let decoder = nn::TransformerDecoderLayer::new(4, 2).dim_feedforward(3);
        let (lstm, gru) = (nn::Lstm::new(4, 1).bidirectional(), nn::Gru::new(2, 1).num_layers(2));
        Self { chain, decoder, lstm, gru, half: Var::param(tensor![3.0].to_dtype(DType::BF16)) }
    }

    fn loss(&self) -> Tensor {
        let x = self.chain.forward(&tensor![[0, 1, 2], [4, 3, 1]]);
        let x = self.decoder.forward(&x, &x);
        (self.gru.forward(&self.lstm.forward(&x)) * &self.half - 1).square().mean(..)
    }
}

/// The losses are those that the release which saved it goes on to give. They depend on every weight, moment and draw.
#[test]
fn a_checkpoint_of_format_1_with_every_layer_resumes() -> frit::Result<()> {
    let model = EveryLayer::new();
    let optimizer = AdamW::new(model.parameters(), 1.0);
    assert_eq!(load_checkpoint(fixture("checkpoint_1_layers.safetensors"), &model, &optimizer)?, 3);
    let step = |_| {
        let loss = model.loss();
        optimizer.step(&loss.backward()?).map(|()| loss)
    };
    let mut losses = (0..2).map(step).collect::<frit::Result<Vec<_>>>()?;
    model.set_training(false);
    losses.push(model.loss());
    assert_within(&Tensor::stack(losses, 0), &[0.082_036_8, 0.049_408_1, 0.031_830_4], 1e-4);
    Ok(())
}
