//! Trains a convolutional network to read handwritten digits.
//!
//! ```sh
//! cargo run --release --example mnist -- FOLDER [--steps 400]
//! ```
//!
//! FOLDER holds MNIST's four files under their own names, such as `train-images-idx3-ubyte.gz`, gzipped or not.

mod idx;
#[path = "../support/mod.rs"]
mod support;

use frit::data::Batches;
use frit::optim::{AdamW, Schedule};
use frit::prelude::*;
use frit::{Error, nn};

const BATCH_SIZE: usize = 64;

#[derive(Module)]
struct Block {
    convolution: nn::Conv2d,
    norm: nn::BatchNorm,
    pool: nn::MaxPool2d,
}

impl Block {
    fn new(inputs: usize, outputs: usize) -> Self {
        Self {
            convolution: nn::Conv2d::new(inputs, outputs, 5).no_bias(),
            norm: nn::BatchNorm::new(outputs),
            pool: nn::MaxPool2d::new(2),
        }
    }
}

impl Layer for Block {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.pool.forward(&self.norm.forward(&self.convolution.forward(x))).relu()
    }
}

/// From bytes `[batch, 28, 28]` to a score for each digit.
fn network() -> impl Layer {
    nn::Sequential::new()
        .append_fn(|pixels| pixels.unsqueeze(1) / 255.0)
        .append(Block::new(1, 16)) // 12 by 12
        .append(Block::new(16, 32)) // 4 by 4
        .append(nn::Flatten)
        .append(nn::Dropout::new(0.25))
        .append(nn::Linear::new(32 * 4 * 4, 10))
}

fn main() -> frit::Result<()> {
    let (folder, steps) = support::arguments(400)?;
    let folder = folder.ok_or_else(|| Error::msg("give the folder that holds MNIST's four files"))?;
    let training = Batches::new(idx::digits(&folder, "train")?, BATCH_SIZE)?.shuffle(1);
    let test = Batches::new(idx::digits(&folder, "t10k")?, 500)?;

    frit::seed(1);
    let model = network();
    let optimizer = AdamW::new(model.parameters(), 0.0);
    let schedule = Schedule::cosine(5e-3, steps).warm_up(steps / 10);

    let mut progress = support::Progress::new(steps);
    for (step, [images, labels]) in (0..steps).zip(training.starting_at(0)) {
        let loss = nn::cross_entropy(model.forward(&images), labels);
        optimizer.set_lr(schedule.at(step));
        optimizer.step(&loss.backward()?)?;
        progress.record(step, loss.item()?);
    }
    progress.finish("mnist.svg")?;
    model.save(support::output("mnist.safetensors")?)?;

    model.set_training(false);
    let (mut right, mut seen) = (0, 0);
    for [images, labels] in test.epoch(0) {
        let guesses = frit::no_grad(|| model.forward(&images)).argmax(-1);
        right += guesses.eq(&labels).sum(..).item::<i64>()?;
        seen += labels.numel()?;
    }
    println!("{right} of {seen} test digits are right: {:.1}%", 100.0 * right as f64 / seen as f64);
    Ok(())
}
