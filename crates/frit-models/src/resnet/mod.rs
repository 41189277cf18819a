//! ResNet, as plain tensor code. Activations are `[batch, channels, height, width]`, and fields have Hugging Face's
//! names.

mod config;

use std::path::Path;

use frit::prelude::*;
use frit::{Result, nn};

pub use config::Config;
use config::StageConfig;

use crate::checkpoint;

#[derive(Module)]
pub struct ResNet {
    #[module(rename = "resnet.embedder.embedder")]
    stem: Convolution,
    pool: nn::MaxPool2d,
    #[module(rename = "resnet.encoder.stages")]
    stages: Vec<Stage>,
    #[module(rename = "classifier.1")]
    classifier: nn::Linear,
}

impl ResNet {
    pub fn load(config: &Config, classes: usize, path: &Path) -> Result<Self> {
        checkpoint::load(path, || Self::new(config, classes), |name| Some(name.into()))
    }

    fn new(config: &Config, classes: usize) -> Self {
        let (mut channels, mut stages) = (config.stem_channels, Vec::new());
        for stage in &config.stages {
            stages.push(Stage::new(config, channels, stage));
            channels = stage.channels;
        }
        Self {
            stem: Convolution::new(3, config.stem_channels, 7, 2),
            pool: nn::MaxPool2d::new(3).stride(2).padding(1),
            stages,
            classifier: nn::Linear::new(channels, classes),
        }
    }
}

impl Layer for ResNet {
    fn forward(&self, pixels: &Tensor) -> Tensor {
        let x = self.pool.forward(&self.stem.forward(pixels).relu());
        let x = self.stages.iter().flat_map(|stage| &stage.layers).fold(x, |x, block| block.forward(&x));
        self.classifier.forward(&x.mean([2, 3]))
    }
}

#[derive(Module)]
struct Stage {
    layers: Vec<Block>,
}

impl Stage {
    fn new(config: &Config, inputs: usize, &StageConfig { channels, blocks, stride }: &StageConfig) -> Self {
        let later = (1..blocks).map(|_| Block::new(config, channels, channels, 1));
        Self { layers: [Block::new(config, inputs, channels, stride)].into_iter().chain(later).collect() }
    }
}

#[derive(Module)]
struct Block {
    shortcut: Option<Convolution>,
    layer: Vec<Convolution>,
}

impl Block {
    fn new(config: &Config, inputs: usize, outputs: usize, stride: usize) -> Self {
        let layer = if config.is_bottleneck {
            let (narrow, [first, second]) = (outputs / 4, if config.strides_first { [stride, 1] } else { [1, stride] });
            vec![
                Convolution::new(inputs, narrow, 1, first),
                Convolution::new(narrow, narrow, 3, second),
                Convolution::new(narrow, outputs, 1, 1),
            ]
        } else {
            vec![Convolution::new(inputs, outputs, 3, stride), Convolution::new(outputs, outputs, 3, 1)]
        };
        let shortcut = (inputs != outputs || stride != 1).then(|| Convolution::new(inputs, outputs, 1, stride));
        Self { shortcut, layer }
    }
}

impl Layer for Block {
    fn forward(&self, x: &Tensor) -> Tensor {
        let change = self.layer[1..].iter().fold(self.layer[0].forward(x), |y, layer| layer.forward(&y.relu()));
        let shortcut = self.shortcut.as_ref().map_or_else(|| x.clone(), |shortcut| shortcut.forward(x));
        (change + shortcut).relu()
    }
}

/// A convolution and its norm.
#[derive(Module)]
struct Convolution {
    convolution: nn::Conv2d,
    normalization: nn::BatchNorm,
}

impl Convolution {
    fn new(inputs: usize, outputs: usize, kernel: usize, stride: usize) -> Self {
        let convolution = nn::Conv2d::new(inputs, outputs, kernel).stride(stride).padding(kernel / 2).no_bias();
        Self { convolution, normalization: nn::BatchNorm::new(outputs) }
    }
}

impl Layer for Convolution {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.normalization.forward(&self.convolution.forward(x))
    }
}
