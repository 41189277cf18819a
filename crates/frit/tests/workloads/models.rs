//! The three models of the training benchmark, with the weights and batches that `bench/race/training_peer.py` has too.

use frit::prelude::*;
use frit::{Result, distributed, nn, optim};

const BATCHES: usize = 4;

#[derive(Module)]
struct Gpt {
    tokens: nn::Embedding,
    positions: nn::Embedding,
    blocks: Vec<nn::TransformerEncoderLayer>,
    norm: nn::LayerNorm,
    head: nn::Linear,
}

impl Gpt {
    fn new() -> Self {
        let block = |_| {
            let layer = nn::TransformerEncoderLayer::new(128, 4).dim_feedforward(512).dropout(0.0);
            layer.activation(Tensor::gelu).batch_first().norm_first()
        };
        let (tokens, positions) = (nn::Embedding::new(256, 128), nn::Embedding::new(128, 128));
        let (norm, head) = (nn::LayerNorm::new(128), nn::Linear::new(128, 256));
        Self { tokens, positions, blocks: (0..4).map(block).collect(), norm, head }
    }
}

impl Layer for Gpt {
    fn forward(&self, ids: &Tensor) -> Tensor {
        let x = self.tokens.forward(ids) + self.positions.forward(&Tensor::arange(ids.size(1)));
        let x = self.blocks.iter().fold(x, |x, block| block.forward_masked(&x, &nn::AttentionMask::new().causal()));
        self.head.forward(&self.norm.forward(&x)).flatten_axes(0, 1)
    }
}

fn mlp() -> nn::Sequential {
    let hidden = |model: nn::Sequential, from| model.append(nn::Linear::new(from, 512)).append_fn(Tensor::relu);
    [784, 512].into_iter().fold(nn::Sequential::new(), hidden).append(nn::Linear::new(512, 10))
}

fn cnn() -> nn::Sequential {
    let stage = |model: nn::Sequential, (from, to)| {
        let model = model.append(nn::Conv2d::new(from, to, 3).padding(1)).append(nn::BatchNorm::new(to));
        model.append_fn(|x| x.relu().max_pool2d(2))
    };
    let stages = [(1, 32), (32, 64)].into_iter().fold(nn::Sequential::new(), stage);
    stages.append_fn(|x| x.flatten_axes(1, -1)).append(nn::Linear::new(64 * 7 * 7, 10))
}

/// Values from 0 to 1 that look random, and come out the same in any language.
fn noise(shape: &[usize], salt: usize) -> Tensor {
    const PRIME: i64 = 1_000_003;
    let scramble = |x: Tensor, _| (&x * &x * 31 + x * 7919 + 12_345) % PRIME;
    let whole = (0..2).fold(Tensor::arange(shape.iter().product::<usize>()) + 104_729 * salt, scramble);
    (whole.to_dtype(DType::F64) / PRIME).to_dtype(DType::F32).reshape(shape)
}

type Step = Box<dyn Fn(&[Tensor; 2]) -> Result<Tensor>>;

/// A model in training. Under `mpirun` each rank takes its part of each batch, and has the loss of that part.
pub struct Workload {
    step: Step,
    batches: Vec<[Tensor; 2]>,
    steps: usize,
}

impl Workload {
    /// `None` if there is none of this name.
    pub fn new(name: &str, is_compiled: bool) -> Result<Option<Self>> {
        let (model, shape, labels, classes): (Box<dyn Layer>, &[usize], _, _) = match name {
            "train-mlp" => (Box::new(mlp()), &[64, 784], 64, 10),
            "train-cnn" => (Box::new(cnn()), &[64, 1, 28, 28], 64, 10),
            "train-gpt" => (Box::new(Gpt::new()), &[8, 128], 8 * 128, 256),
            _ => return Ok(None),
        };
        for (salt, (name, parameter)) in model.named_parameters().into_iter().enumerate() {
            let shape = parameter.get().shape()?;
            let centred = noise(&shape, salt) * 2 - 1;
            parameter.set(match shape[1..].iter().product::<usize>() {
                1 => centred / 10 + u8::from(name.ends_with("weight")),
                inputs => centred / (inputs as f64).sqrt(),
            })?;
        }
        let classes = |shape: &[usize], salt| (noise(shape, salt) * classes).to_dtype(DType::I64);
        let input = |salt| if name == "train-gpt" { classes(shape, salt) } else { noise(shape, salt) * 2 - 1 };
        let batch = |number| [input(100 + number), classes(&[labels], 200 + number)].map(distributed::shard);
        let batches: Vec<_> = (0..BATCHES).map(batch).collect();
        frit::eval(batches.iter().flatten())?;
        frit::eval(model.parameters())?;
        let optimizer = optim::AdamW::new(model.parameters(), 1e-3);
        let plain = move |[input, labels]: [Tensor; 2]| {
            let loss = nn::cross_entropy(model.forward(&input), labels);
            optimizer.step(&distributed::average(loss.backward()?, &model)?).map(|()| loss)
        };
        let step: Step = if is_compiled {
            let compiled = frit::compile(plain);
            Box::new(move |batch| compiled.call(batch.each_ref()))
        } else {
            Box::new(move |batch| plain(batch.clone()))
        };
        Ok(Some(Self { step, batches, steps: 0 }))
    }

    /// Takes a step on the next batch, and gives its loss.
    pub fn step(&mut self) -> Result<Tensor> {
        self.steps += 1;
        (self.step)(&self.batches[(self.steps - 1) % BATCHES])
    }
}
