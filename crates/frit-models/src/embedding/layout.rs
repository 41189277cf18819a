//! Which modules a model has, as its `modules.json` lists them, and where their settings are.

use std::path::Path;

use frit::Result;
use serde_json::{Value, json};

use crate::checkpoint::MOST_LAYERS;
use crate::files::{Json, error_in};
use crate::hub::is_plain_name;
use crate::source::Source;

/// A cache that has never been asked for `modules.json` cannot tell a plain encoder from any other.
const ESSENTIAL: [&str; 4] = ["config.json", "tokenizer_config.json", "tokenizer.json", "modules.json"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Transformer,
    Pooling,
    Dense,
    Normalize,
}

const KINDS: [(&str, Kind); 4] = [
    ("Transformer", Kind::Transformer),
    ("Pooling", Kind::Pooling),
    ("Dense", Kind::Dense),
    ("Normalize", Kind::Normalize),
];

/// One module, and the folder of its files.
pub struct Entry {
    pub kind: Kind,
    pub folder: String,
}

/// All the settings are empty for a plain encoder.
pub struct Layout {
    pub source: Source,
    pub model_settings: Json,
    pub encoder_settings: Json,
    pub pooling: Json,
    /// The modules after pooling.
    pub stages: Vec<Entry>,
}

impl Layout {
    pub fn find(model: &Path) -> Result<Self> {
        let source = Source::find(model, &ESSENTIAL)?;
        // The optional files come first, so that an interrupted download never looks complete without them.
        let model_settings = source.optional_json("config_sentence_transformers.json")?;
        let encoder_settings = source.optional_json("sentence_bert_config.json")?;
        let Some(list) = source.optional("modules.json")? else {
            let [model_settings, encoder_settings, pooling] = Default::default();
            return Ok(Self { source, model_settings, encoder_settings, pooling, stages: Vec::new() });
        };
        let mut entries = read_entries(&list)?;
        refuse_unsupported(&model_settings, &encoder_settings)?;

        // Only now is it known what else a cached model must have.
        let files: Vec<String> = entries.iter().flat_map(Entry::required_files).collect();
        let source = Source::find(model, &files.iter().map(String::as_str).chain(ESSENTIAL).collect::<Vec<_>>())?;
        let pooling = Json::read(&source.required(&entries[1].settings_file())?)?;
        Ok(Self { source, model_settings, encoder_settings, pooling, stages: entries.split_off(2) })
    }
}

impl Entry {
    fn parse(json: &Json) -> Result<Self> {
        // The classes have moved between packages, but have kept their names.
        let class: String = json.required("type")?;
        let name = class.strip_prefix("sentence_transformers.").and_then(|rest| rest.rsplit('.').next());
        let kind = json.look_up("type", &name.unwrap_or(&class).into(), &KINDS)?;
        let folder: String = json.required("path")?;
        match kind {
            Kind::Transformer => json.allow_only([("path", json!(""))])?,
            _ if is_plain_name(&folder) => {}
            _ => return Err(json.error(format!("`path` {folder:?} is not a plain folder name"))),
        }
        Ok(Self { kind, folder })
    }

    pub fn settings_file(&self) -> String {
        format!("{}/config.json", self.folder)
    }

    pub fn weights_file(&self) -> String {
        format!("{}/model.safetensors", self.folder)
    }

    fn required_files(&self) -> Vec<String> {
        match self.kind {
            Kind::Pooling => vec![self.settings_file()],
            Kind::Dense => vec![self.settings_file(), self.weights_file()],
            Kind::Transformer | Kind::Normalize => Vec::new(),
        }
    }
}

fn read_entries(path: &Path) -> Result<Vec<Entry>> {
    let entries: Vec<_> = Json::read_list(path)?.iter().map(Entry::parse).collect::<Result<_>>()?;
    if entries.len() > MOST_LAYERS {
        return Err(error_in(path, format!("it lists {} modules, but the limit is {MOST_LAYERS}", entries.len())));
    }
    let is_stage = |kind: &Kind| matches!(kind, Kind::Dense | Kind::Normalize);
    match &entries.iter().map(|entry| entry.kind).collect::<Vec<_>>()[..] {
        [Kind::Transformer, Kind::Pooling, later @ ..] if later.iter().all(is_stage) => Ok(entries),
        kinds => Err(error_in(
            path,
            format!("the modules {kinds:?} are not supported, only Transformer, Pooling, and then Dense or Normalize"),
        )),
    }
}

/// Ignoring any of these settings would give plausible but wrong vectors.
fn refuse_unsupported(model: &Json, encoder: &Json) -> Result<()> {
    model.allow_only([("model_type", json!("SentenceTransformer"))])?;
    let overrides = ["model", "tokenizer", "config"].map(|part| format!("{part}_args"));
    let newer_overrides = ["model", "processor", "config", "processing"].map(|part| format!("{part}_kwargs"));
    encoder.allow_only(overrides.iter().chain(&newer_overrides).map(|key| (key.as_str(), json!({}))))?;
    encoder.allow_only([
        ("transformer_task", json!("feature-extraction")),
        ("modality_config", json!({"text": {"method": "forward", "method_output_name": "last_hidden_state"}})),
        ("module_output_name", json!("token_embeddings")),
        ("tokenizer_name_or_path", Value::Null),
    ])
}
