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

/// Calls `report` with each step and its loss.
fn trained(batches: Batches<2>, steps: usize, report: &mut dyn FnMut(usize, f32)) -> frit::Result<impl Layer + use<>> {
    frit::seed(1);
    let model = network();
    let optimizer = AdamW::new(model.parameters(), 0.0);
    let schedule = Schedule::cosine(5e-3, steps).warm_up(steps / 10);

    for (step, [images, labels]) in (0..steps).zip(batches.starting_at(0)) {
        let loss = nn::cross_entropy(model.forward(&images), labels);
        optimizer.set_lr(schedule.at(step));
        optimizer.step(&loss.backward()?)?;
        report(step, loss.item()?);
    }
    Ok(model)
}

/// How many digits it reads right, and how many there are.
fn score(model: &impl Layer, digits: [Tensor; 2]) -> frit::Result<(i64, usize)> {
    model.set_training(false);
    let (mut right, mut seen) = (0, 0);
    for [images, labels] in Batches::new(digits, 500)?.epoch(0) {
        let guesses = frit::no_grad(|| model.forward(&images)).argmax(-1);
        right += guesses.eq(&labels).sum(..).item::<i64>()?;
        seen += labels.numel()?;
    }
    Ok((right, seen))
}

fn main() -> frit::Result<()> {
    let (folder, steps) = support::arguments(400)?;
    let folder = folder.ok_or_else(|| Error::msg("give the folder that holds MNIST's four files"))?;
    let training = Batches::new(idx::digits(&folder, "train")?, BATCH_SIZE)?.shuffle(1);
    let test = idx::digits(&folder, "t10k")?;

    let mut progress = support::Progress::new(steps);
    let model = trained(training, steps, &mut |step, loss| progress.record(step, loss))?;
    progress.finish("mnist.svg")?;
    model.save(support::output("mnist.safetensors")?)?;

    let (right, seen) = score(&model, test)?;
    println!("{right} of {seen} test digits are right: {:.1}%", 100.0 * right as f64 / seen as f64);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three columns by five rows, as on a clock.
    const GLYPHS: [u32; 10] =
        [0o75557, 0o22222, 0o71747, 0o71717, 0o55711, 0o74717, 0o74757, 0o71111, 0o75757, 0o75717];

    /// Each is shifted by up to a pixel each way, among noise.
    fn drawn(count: usize) -> [Tensor; 2] {
        let pixel = |at: usize| {
            let (image, row, column) = (at / 784, at / 28 % 28, at % 28);
            let [row, column] = [row + image / 10 % 2, column + image / 20 % 2].map(|it| it.wrapping_sub(8) / 3);
            u8::from(row < 5 && column < 3 && GLYPHS[image % 10] >> (14 - 3 * row - column) & 1 == 1)
        };
        let ink = Tensor::from_vec((0..count * 784).map(pixel).collect(), [count, 28, 28]);
        [(ink * 150 + Tensor::rand([count, 28, 28]) * 100).to_dtype(DType::U8), Tensor::arange(count) % 10]
    }

    #[test]
    fn it_learns_to_read_drawn_digits() -> frit::Result<()> {
        frit::seed(0);
        let model = trained(Batches::new(drawn(480), 8)?.shuffle(1), 60, &mut |_, _| ())?;
        let (right, seen) = score(&model, drawn(80))?;
        assert!(right >= 72 && seen == 80, "{right} of {seen}");
        Ok(())
    }
}
