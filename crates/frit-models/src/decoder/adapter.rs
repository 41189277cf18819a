//! Low-rank adapters on the decoder's projections.

use frit::nn::{self, init};
use frit::prelude::*;
use frit::{Error, Result, Visitor};

use super::{Block, Decoder, Linear};

/// Adds `scale * up * down` to a weight, without ever forming that product.
#[derive(Clone, Module)]
pub(super) struct Adapter {
    #[module(rename = "lora_A.weight")]
    down: Var,
    #[module(rename = "lora_B.weight")]
    up: Var,
    #[module(skip)]
    scale: f64,
}

impl Adapter {
    /// As in PEFT, `up` begins as zeros, so that the model begins as it was.
    fn new(weight: &Tensor, rank: usize, scale: f64) -> Result<Self> {
        let ([outputs, inputs], device) = (weight.dims()?, weight.device()?);
        let bound = (inputs.get()? as f64).sqrt().recip();
        let values = [init::uniform((rank, inputs), -bound, bound), Tensor::zeros((outputs, rank))];
        let [down, up] = values.map(|value| Var::param(value.to(&device)));
        frit::eval([&down, &up])?;
        Ok(Self { down, up, scale })
    }
}

impl Layer for Adapter {
    fn forward(&self, x: &Tensor) -> Tensor {
        nn::linear(nn::linear(x, &self.down, None) * self.scale, &self.up, None)
    }
}

impl Block {
    const PROJECTIONS: [&str; 7] = [
        "self_attn.q_proj",
        "self_attn.k_proj",
        "self_attn.v_proj",
        "self_attn.o_proj",
        "mlp.gate_proj",
        "mlp.up_proj",
        "mlp.down_proj",
    ];

    fn projections(&mut self) -> [&mut Linear; 7] {
        let Self { self_attn: attention, mlp, .. } = self;
        [
            &mut attention.q_proj,
            &mut attention.k_proj,
            &mut attention.v_proj,
            &mut attention.o_proj,
            &mut mlp.gate_proj,
            &mut mlp.up_proj,
            &mut mlp.down_proj,
        ]
    }
}

impl Decoder {
    /// The same weights, with new adapters on the projections whose names end in one of `targets`, and on no others.
    pub fn adapted(&self, targets: &[String], rank: usize, scale: f64) -> Result<Self> {
        let (mut adapted, mut unmatched) = (self.clone(), Vec::from_iter(targets));
        for (name, linear) in adapted.projections() {
            let matches = |target: &String| name == *target || name.ends_with(&format!(".{target}"));
            let is_target = targets.iter().any(matches);
            linear.adapter = is_target.then(|| Adapter::new(&linear.weight.get(), rank, scale)).transpose()?;
            unmatched.retain(|target| !matches(target));
        }
        match unmatched.first() {
            Some(target) => {
                let known = Block::PROJECTIONS.join(", ");
                Err(Error::msg(format!("the LoRA target {target:?} is not one of a layer's projections: {known}")))
            }
            None => Ok(adapted),
        }
    }

    /// The same model with no adapters, whose products have been added to its weights.
    pub fn merged(mut self) -> Self {
        for (_, linear) in self.projections() {
            if let Some(Adapter { down, up, scale }) = linear.adapter.take() {
                linear.weight = Var::new(up.get().matmul(&down) * scale + &linear.weight);
            }
        }
        self
    }

    /// The adapters alone, under the names that they have in PEFT's files.
    pub fn adapters(&self) -> impl Module {
        let mut sharing = self.clone();
        Adapters(sharing.projections().filter_map(|(name, linear)| Some((name, linear.adapter.take()?))).collect())
    }

    fn projections(&mut self) -> impl Iterator<Item = (String, &mut Linear)> {
        self.model.layers.iter_mut().enumerate().flat_map(|(layer, block)| {
            Block::PROJECTIONS.map(|part| format!("model.layers.{layer}.{part}")).into_iter().zip(block.projections())
        })
    }
}

struct Adapters(Vec<(String, Adapter)>);

impl Module for Adapters {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.iter().for_each(|(name, adapter)| visitor.field(format_args!("base_model.model.{name}"), adapter));
    }
}
