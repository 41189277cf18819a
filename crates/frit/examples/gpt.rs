//! Trains a small GPT to predict the next byte of a text, and then has it write some.
//!
//! ```sh
//! cargo run --release --example gpt -- [TEXT_FILE] [--steps 600]
//! ```
//!
//! With no file it learns frit's own manual. Stop it at any time: the next run goes on from the last checkpoint.
//!
//! Built with the feature `mpi` and started by `mpirun`, it shares each batch among the processes.

mod support;

use std::fs;
use std::path::Path;

use frit::optim::{AdamW, Schedule};
use frit::prelude::*;
use frit::{Error, distributed, nn};

const MANUAL: &str = concat!(
    include_str!("../../../docs/architecture.md"),
    include_str!("../../../docs/files.md"),
    include_str!("../../../docs/tensors.md"),
    include_str!("../../../docs/training.md"),
);

const BYTES: usize = 256;
const CONTEXT: usize = 64;
const WIDTH: usize = 96;
const HEADS: usize = 3;
const BLOCKS: usize = 2;
const BATCH_SIZE: usize = 16;
const STEPS_PER_CHECKPOINT: usize = 50;

#[derive(Module)]
struct Block {
    attention_norm: nn::LayerNorm,
    projections: nn::Linear,
    merge: nn::Linear,
    feed_forward: nn::Sequential,
}

impl Block {
    fn new() -> Self {
        Self {
            attention_norm: nn::LayerNorm::new(WIDTH),
            projections: nn::Linear::new(WIDTH, 3 * WIDTH),
            merge: nn::Linear::new(WIDTH, WIDTH),
            feed_forward: nn::Sequential::new()
                .append(nn::LayerNorm::new(WIDTH))
                .append(nn::Linear::new(WIDTH, 4 * WIDTH))
                .append(nn::Gelu)
                .append(nn::Linear::new(4 * WIDTH, WIDTH))
                .append(nn::Dropout::new(0.1)),
        }
    }
}

impl Layer for Block {
    fn forward(&self, x: &Tensor) -> Tensor {
        let (batch, length) = (x.size(0), x.size(1));
        let projected = self.projections.forward(&self.attention_norm.forward(x));
        let parts = projected.reshape((batch, length, 3, HEADS, -1)).permute([2, 0, 3, 1, 4]);
        let [query, key, value] = [0, 1, 2].map(|part| parts.slice(s![part]));
        let heads = nn::Attention::new().causal().apply(query, key, value);

        let x = x + self.merge.forward(&heads.transpose(1, 2).reshape((batch, length, WIDTH)));
        &x + self.feed_forward.forward(&x)
    }
}

#[derive(Module)]
struct Gpt {
    bytes: Var,
    positions: Var,
    blocks: nn::Sequential,
    norm: nn::LayerNorm,
}

impl Gpt {
    fn new() -> Self {
        Self {
            bytes: Var::param(Tensor::randn([BYTES, WIDTH]) * 0.1),
            positions: Var::param(Tensor::randn([CONTEXT, WIDTH]) * 0.1),
            blocks: (0..BLOCKS).map(|_| Block::new()).collect(),
            norm: nn::LayerNorm::new(WIDTH),
        }
    }

    /// Goes on from `start`, drawing one byte at a time.
    fn write(&self, start: &[u8], length: usize) -> frit::Result<String> {
        let mut text = start.to_vec();
        for _ in 0..length {
            let context = text[text.len().saturating_sub(CONTEXT)..].to_vec();
            let shape = [1, context.len()];
            let scores = frit::no_grad(|| self.forward(&Tensor::from_vec(context, shape))).slice(s![0, -1]);
            text.push((scores / 0.7).softmax(0).multinomial(1).item::<i64>()? as u8);
        }
        // A stray control code could upset the terminal.
        Ok(String::from_utf8_lossy(&text).replace(|it: char| it.is_control() && it != '\n', " "))
    }
}

/// From bytes `[batch, length]` to a score for each byte that could follow each of them.
impl Layer for Gpt {
    fn forward(&self, bytes: &Tensor) -> Tensor {
        let (table, length) = (self.bytes.get(), bytes.size(1));
        let x = table.index_select(0, bytes).reshape((bytes.size(0), length, WIDTH));
        let x = x + self.positions.get().narrow(0, 0, length);
        // The table that turns bytes into vectors also turns vectors back into scores.
        self.norm.forward(&self.blocks.forward(&x)).matmul(table.t())
    }
}

fn read_text(path: &Path) -> frit::Result<Vec<u8>> {
    let text = fs::read(path).map_err(|cause| Error::msg(format!("cannot read {}: {cause}", path.display())))?;
    if text.len() <= CONTEXT {
        return Err(Error::msg(format!("{} is too short: it needs more than {CONTEXT} bytes", path.display())));
    }
    Ok(text)
}

fn main() -> frit::Result<()> {
    let (path, steps) = support::arguments(600)?;
    let text = path.as_deref().map_or(Ok(MANUAL.into()), read_text)?;
    let (opening, length) = (text[..8].to_vec(), text.len());
    let text = Tensor::from_vec(text, [length]);

    frit::seed(1);
    let model = Gpt::new();
    // Only matrices decay: biases and the norms' scales make a group of their own.
    let is_matrix = |var: &Var| matches!(var.get().rank(), Ok(2));
    let (matrices, vectors): (Vec<_>, Vec<_>) = model.parameters().into_iter().partition(is_matrix);
    let optimizer = (AdamW::new(matrices, 0.0).weight_decay(0.1), AdamW::new(vectors, 0.0).weight_decay(0.0));
    let schedule = Schedule::cosine(5e-3, steps).warm_up(30).min_lr(5e-4);

    let name = path.as_deref().and_then(Path::file_name).map_or("manual".into(), |name| name.to_string_lossy());
    let checkpoint = support::output(&format!("gpt-{name}.safetensors"))?;
    let done = distributed::resume(&checkpoint, &model, &optimizer)?;
    let (is_first, batch_size) = (distributed::rank() == 0, BATCH_SIZE.max(distributed::size()));
    if is_first {
        println!("starting at step {done}, with the checkpoint {}", checkpoint.display());
    }

    let mut progress = support::Progress::new(steps);
    for step in done..steps {
        // Every rank has the same seed, so each draws the same batch, and takes its own rows of it.
        let starts = distributed::shard(Tensor::randint(0, length - CONTEXT, [batch_size, 1]));
        let (rows, positions) = (starts.size(0), starts + Tensor::arange(CONTEXT + 1));
        let passages = text.index_select(0, positions).reshape((rows, CONTEXT + 1)).to_dtype(DType::I64);
        let scores = model.forward(&passages.slice(s![.., ..CONTEXT]));
        let loss = nn::cross_entropy(scores.reshape((-1, BYTES)), passages.slice(s![.., 1..]).reshape([-1]));

        optimizer.set_lr(schedule.at(step));
        optimizer.step(&distributed::average_weighted(loss.backward()?, &model, rows)?.clip_norm(1.0))?;
        let loss = distributed::all_reduce(loss * rows / batch_size).item()?;
        if is_first {
            progress.record(step, loss);
        }
        if (step + 1) % STEPS_PER_CHECKPOINT == 0 || step + 1 == steps {
            distributed::save_checkpoint(&checkpoint, &model, &optimizer, step + 1)?;
        }
    }
    if !is_first {
        return Ok(());
    }
    progress.finish("gpt.svg")?;

    model.set_training(false);
    println!("\n{}", model.write(&opening, 300)?);
    Ok(())
}
