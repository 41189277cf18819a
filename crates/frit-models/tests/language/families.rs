//! Every architecture against `transformers`, whose logits `scripts/make_decoder_fixtures.py` records.

use frit::Result;
use frit::prelude::*;
use frit_models::{LanguageModel, Session};
use serde_json::{Value, json};

use crate::logits::EXACT;
use crate::support::{TinyModel, tokens};

/// The fixture has every so many tokens of the vocabulary.
const STRIDE: usize = 16;

pub struct Case {
    pub name: String,
    pub model: TinyModel,
    /// Lengths of [`tokens`], each with the logits that follow.
    logits: Vec<(usize, Vec<f64>)>,
}

pub fn cases() -> Vec<Case> {
    let cases: Vec<(String, Value, _)> = serde_json::from_str(include_str!("../fixtures/decoders.json")).unwrap();
    cases.into_iter().map(|(name, config, logits)| Case { name, model: TinyModel::with(config), logits }).collect()
}

impl Case {
    /// One session reads each length in turn: in chunks where they are far apart, and by its compiled step where not.
    pub fn check_session(&self, model: &LanguageModel, tolerance: f64) -> Result<()> {
        let mut session = Session::new(model);
        self.check(|length| session.logits(&tokens(length)).into(), tolerance)
    }

    pub fn check_one_pass(&self, model: &LanguageModel, tolerance: f64) -> Result<()> {
        let longest = self.logits.last().unwrap().0;
        let logits = model.forward(&Tensor::from_vec(tokens(longest), [1, longest]));
        self.check(|length| logits.slice(s![0, length - 1]), tolerance)
    }

    fn check(&self, mut logits_after: impl FnMut(usize) -> Tensor, tolerance: f64) -> Result<()> {
        for (length, expected) in &self.logits {
            let found: Vec<f32> = logits_after(*length).to_vec()?.into_iter().step_by(STRIDE).collect();
            let is_close =
                found.iter().zip(expected).all(|(&found, expected)| (f64::from(found) - expected).abs() < tolerance);
            assert!(is_close && found.len() == expected.len(), "{}, {length}: {found:?}, not {expected:?}", self.name);
        }
        Ok(())
    }
}

#[test]
fn every_architecture_matches_transformers() -> Result<()> {
    let cases = cases();
    for family in ["llama", "mistral", "qwen2", "qwen3"] {
        assert!(cases.iter().any(|case| case.model.config["model_type"] == family));
    }
    for case in cases {
        let folder = case.model.write();
        let model = LanguageModel::load(folder.path())?;
        assert!(case.model.weights.keys().all(|name| model.state_dict().contains(name)));
        case.check_session(&model, EXACT)?;
        case.check_one_pass(&model, EXACT)?;
    }
    Ok(())
}

#[test]
fn yarn_lengthens_the_context() -> Result<()> {
    let yarn = json!({"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 500});
    let folder = TinyModel::with(json!({"model_type": "qwen2", "rope_scaling": yarn})).write();
    assert_eq!(LanguageModel::load(folder.path())?.context_length(), 2000);
    Ok(())
}

#[test]
fn keys_that_have_left_the_window_are_not_read() -> Result<()> {
    // A NaN would get through a mask, which only multiplies its value by zero.
    let mut tiny = TinyModel::with(json!({"model_type": "mistral", "sliding_window": 4, "num_hidden_layers": 1}));
    let sequence: Vec<u32> = (0..12).collect();
    let clean = tiny.write();
    tiny.weights.get_mut("model.embed_tokens.weight").unwrap().values[0] = f32::NAN;
    let spoiled = tiny.write();
    let [mut clean, mut spoiled] = [&clean, &spoiled].map(|it| Session::new(&LanguageModel::load(it.path()).unwrap()));
    for length in [3, 4, 5, 6, 12] {
        let [expected, found] = [&mut clean, &mut spoiled].map(|session| session.logits(&sequence[..length]).unwrap());
        assert_eq!(found.to_vec::<f32>()? == expected.to_vec::<f32>()?, length > 4, "{length}");
    }
    Ok(())
}
