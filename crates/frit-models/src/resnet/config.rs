//! A ResNet's `config.json`.

use std::num::NonZeroU32;

use frit::Result;
use serde_json::{Value, json};

use crate::checkpoint::layer_count;
use crate::files::Json;

pub struct Config {
    pub stem_channels: usize,
    pub stages: Vec<StageConfig>,
    pub is_bottleneck: bool,
    /// Whether a bottleneck strides in its first convolution, as in the original ResNet, and not in its second.
    pub strides_first: bool,
}

pub struct StageConfig {
    pub channels: usize,
    pub blocks: usize,
    pub stride: usize,
}

impl Config {
    /// Settings that may be left out have the defaults of `transformers`.
    pub fn parse(json: &Json) -> Result<Self> {
        json.required::<String>("model_type")?;
        json.allow_only([
            ("model_type", json!("resnet")),
            ("architectures", json!(["ResNetForImageClassification"])),
            ("hidden_act", json!("relu")),
            ("num_channels", json!(3)),
            ("quantization_config", Value::Null),
        ])?;
        let sizes = |key| -> Result<Vec<usize>> {
            Ok(json.required::<Vec<NonZeroU32>>(key)?.iter().map(|size| size.get() as usize).collect())
        };
        let (channels, depths) = (sizes("hidden_sizes")?, sizes("depths")?);
        if channels.len() != depths.len() {
            return Err(json.error(format!("`hidden_sizes` {channels:?} and `depths` {depths:?} differ in length")));
        }
        layer_count(json, "depths", depths.iter().sum())?;
        let first_stride = if json.flag("downsample_in_first_stage")? { 2 } else { 1 };
        let strides = [first_stride].into_iter().chain(std::iter::repeat(2));
        let stage = |((channels, blocks), stride)| StageConfig { channels, blocks, stride };
        Ok(Self {
            stem_channels: json.size_or("embedding_size", 64)?,
            stages: channels.into_iter().zip(depths).zip(strides).map(stage).collect(),
            is_bottleneck: json.choice("layer_type", &[("bottleneck", true), ("basic", false)])?,
            strides_first: json.flag("downsample_in_bottleneck")?,
        })
    }
}
