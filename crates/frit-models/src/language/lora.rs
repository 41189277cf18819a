//! Fine-tuning with low-rank adapters, which are saved as Hugging Face's PEFT saves them.

use std::path::Path;
use std::sync::Arc;

use frit::prelude::*;
use frit::{Error, Result};
use serde_json::json;

use super::{LanguageModel, Parts};
use crate::files::{Json, PendingFile};

const SETTINGS_FILE: &str = "adapter_config.json";
const WEIGHTS_FILE: &str = "adapter_model.safetensors";
/// Adapters are made before a file can contradict their rank, so that needs a bound of its own.
const MOST_RANK: usize = 4096;

/// The size and the places of the adapters that [`LanguageModel::with_lora`] adds.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct LoraOptions {
    rank: usize,
    alpha: f64,
    targets: Vec<String>,
}

impl LoraOptions {
    /// PEFT's defaults: a rank of 8 and an alpha of 8, on `q_proj` and `v_proj`.
    pub fn new() -> Self {
        Self { rank: 8, alpha: 8.0, targets: vec!["q_proj".into(), "v_proj".into()] }
    }

    /// The rank of the change to each weight.
    pub fn rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }

    /// Each change is multiplied by `alpha / rank`.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// The projections to adapt, by the ends of their names: `q_proj`, `k_proj`, `v_proj`, `o_proj`, `gate_proj`,
    /// `up_proj` and `down_proj` in every layer, or such as `layers.0.mlp.up_proj` in one.
    pub fn targets(self, targets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { targets: targets.into_iter().map(Into::into).collect(), ..self }
    }

    fn parse(json: &Json) -> Result<Self> {
        let kind: String = json.required("peft_type")?;
        if kind != "LORA" {
            return Err(json.error(format!("`peft_type` {kind:?} is not supported, only \"LORA\"")));
        }
        // Each of these changes the result with the same tensors, so ignoring it would give wrong text.
        let variants = ["use_rslora", "use_dora", "alpha_pattern", "layer_replication", "alora_invocation_tokens"];
        let is_on = |key: &&str| json.value(key).is_some_and(|it| ![json!(false), json!({}), json!([])].contains(it));
        if let Some(key) = variants.into_iter().find(is_on) {
            return Err(json.error(format!("`{key}` is not supported")));
        }
        // Other ways to start, such as PiSSA, change the base's weights, and the folder does not hold those.
        let start = json.value("init_lora_weights").and_then(|start| start.as_str());
        if let Some(start) = start.filter(|start| !["gaussian", "orthogonal", "eva"].contains(start)) {
            return Err(json.error(format!("`init_lora_weights` {start:?} is not supported")));
        }
        let (rank, alpha) = (json.required("r")?, json.required("lora_alpha")?);
        Ok(Self { rank, alpha, targets: json.required("target_modules")? })
    }
}

impl Default for LoraOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// # Fine-tuning
impl LanguageModel {
    /// A model that shares these weights, and has new trainable adapters in place of any that this one has. Until they
    /// are trained they change nothing.
    ///
    /// ```no_run
    /// use frit::{nn, optim, prelude::*};
    /// use frit_models::{LanguageModel, LoraOptions};
    ///
    /// let model = LanguageModel::load("HuggingFaceTB/SmolLM2-135M-Instruct")?.with_lora(&LoraOptions::new())?;
    /// let optimizer = optim::AdamW::new(model.parameters(), 1e-3);
    ///
    /// let tokens = model.encode("Frit is ground glass.")?;
    /// let ids = Tensor::from_vec(tokens.clone(), [1, tokens.len()]);
    /// let logits = model.forward(&ids.slice(s![.., ..-1]));
    /// optimizer.step(&nn::cross_entropy(logits.squeeze(0), ids.slice(s![0, 1..])).backward()?)?;
    /// model.save_lora("adapters")?;
    /// # Ok::<(), frit::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the rank is not from 1 to 4096, alpha is not finite, or there is no target or one that names no projection.
    pub fn with_lora(&self, options: &LoraOptions) -> Result<Self> {
        let &LoraOptions { rank, alpha, ref targets } = options;
        if !(1..=MOST_RANK).contains(&rank) || !(alpha as f32).is_finite() {
            return Err(Error::msg(format!(
                "LoRA needs a rank from 1 to {MOST_RANK} and a finite alpha, not {rank} and {alpha:?}"
            )));
        }
        if targets.is_empty() {
            return Err(Error::msg("LoRA needs at least one target"));
        }
        let decoder = self.0.decoder.adapted(targets, rank, alpha / rank as f64)?;
        Ok(Self(Arc::new(Parts { decoder, lora: Some(options.clone()), ..Parts::clone(&self.0) })))
    }

    /// Writes the adapters to `adapter_model.safetensors` and their options to `adapter_config.json`, in a folder that
    /// is made if it is absent.
    ///
    /// # Errors
    ///
    /// If the model has no adapters, or the files cannot be written. Old files are then as they were.
    pub fn save_lora(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let options = self.0.lora.as_ref().ok_or_else(|| Error::msg("the model has no adapters to save"))?;
        let settings = json!({
            "peft_type": "LORA", "task_type": "CAUSAL_LM",
            "r": options.rank, "lora_alpha": options.alpha, "target_modules": options.targets,
        });
        // In this order, a full disk leaves both old files.
        let mut settings_file = PendingFile::create(folder.join(SETTINGS_FILE), None)?;
        settings_file.append(format!("{settings:#}\n").as_bytes())?;
        self.0.decoder.adapters().save(folder.join(WEIGHTS_FILE))?;
        settings_file.finish()
    }

    /// As [`with_lora`](Self::with_lora), with the adapters in a folder that [`save_lora`](Self::save_lora) or PEFT
    /// wrote. They can be trained further.
    ///
    /// # Errors
    ///
    /// If a file is missing or damaged, or the adapters do not fit this model or are not plain LoRA.
    pub fn load_lora(&self, folder: impl AsRef<Path>) -> Result<Self> {
        let settings = Json::read(&folder.as_ref().join(SETTINGS_FILE))?;
        let adapted = self.with_lora(&LoraOptions::parse(&settings)?).map_err(|error| settings.error(error))?;
        adapted.0.decoder.adapters().load(folder.as_ref().join(WEIGHTS_FILE))?;
        Ok(adapted)
    }
}
