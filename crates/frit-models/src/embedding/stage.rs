//! The modules that follow pooling.

use frit::prelude::*;
use frit::{Result, Visitor, nn};
use serde_json::json;

use super::layout::{Entry, Kind};
use crate::bert::Activation;
use crate::checkpoint;
use crate::files::Json;
use crate::source::Source;

const ACTIVATIONS: [(&str, Activation); 6] = [
    ("torch.nn.modules.activation.Tanh", Tensor::tanh),
    ("torch.nn.modules.activation.GELU", Tensor::gelu),
    ("torch.nn.modules.activation.ReLU", Tensor::relu),
    ("torch.nn.modules.activation.SiLU", Tensor::silu),
    ("torch.nn.modules.activation.Sigmoid", Tensor::sigmoid),
    ("torch.nn.modules.linear.Identity", Tensor::clone),
];

pub enum Stage {
    Dense { folder: String, linear: Box<nn::Linear>, activation: Activation },
    Normalize,
}

impl Stage {
    /// `dimension` is the size of its input, and becomes that of its output.
    pub fn load(source: &Source, entry: &Entry, dimension: &mut usize) -> Result<Self> {
        if entry.kind == Kind::Normalize {
            return refuse_other_inputs(&source.optional_json(&entry.settings_file())?).map(|()| Self::Normalize);
        }
        let settings = Json::read(&source.required(&entry.settings_file())?)?;
        refuse_other_inputs(&settings)?;
        settings.allow_only([("use_residual", json!(false))])?;
        let (inputs, outputs) = (settings.size("in_features")?, settings.size("out_features")?);
        if inputs != *dimension {
            return Err(settings.error(format!("`in_features` is {inputs}, but the module before gives {dimension}")));
        }
        *dimension = outputs;
        let activation = settings.choice("activation_function", &ACTIVATIONS)?;
        let has_bias = settings.optional("bias")?.unwrap_or(true);
        let build = || {
            let linear = nn::Linear::new(inputs, outputs);
            Box::new(if has_bias { linear } else { linear.no_bias() })
        };
        let rename = |name: &str| Some(name.trim_start_matches("linear.").into());
        let linear = checkpoint::load(&source.required(&entry.weights_file())?, build, rename)?;
        Ok(Self::Dense { folder: entry.folder.clone(), linear, activation })
    }
}

/// A module may be set to work on each token, and not on the pooled vector.
fn refuse_other_inputs(settings: &Json) -> Result<()> {
    settings.allow_only(["module_input_name", "module_output_name"].map(|key| (key, json!("sentence_embedding"))))
}

impl Module for Stage {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        if let Self::Dense { folder, linear, .. } = self {
            visitor.field(format_args!("{folder}.linear"), linear);
        }
    }
}

impl Layer for Stage {
    fn forward(&self, x: &Tensor) -> Tensor {
        match self {
            Self::Dense { linear, activation, .. } => activation(&linear.forward(x)),
            Self::Normalize => x / x.norm(keep(-1)).maximum(1e-12),
        }
    }
}
