//! From the states of a text's tokens to one vector.

use frit::Result;
use frit::prelude::*;
use serde_json::Value;

use crate::files::Json;

#[derive(Clone, Copy)]
enum Mode {
    First,
    Max,
    Mean,
    /// The sum over the square root of the length.
    MeanSqrtLength,
    /// Each token counts as much as its position.
    WeightedMean,
    Last,
}

/// Each mode with its name, and with the flag that older files have instead.
const MODES: [(Mode, &str, &str); 6] = [
    (Mode::First, "cls", "pooling_mode_cls_token"),
    (Mode::Max, "max", "pooling_mode_max_tokens"),
    (Mode::Mean, "mean", "pooling_mode_mean_tokens"),
    (Mode::MeanSqrtLength, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Mode::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Mode::Last, "lasttoken", "pooling_mode_lasttoken"),
];

pub struct Pooling {
    /// Their results are joined end to end.
    modes: Vec<Mode>,
    /// How many of the first tokens are left out.
    skipped: usize,
}

impl Pooling {
    pub fn parse(json: &Json, prompt_length: usize) -> Result<Self> {
        let named = |name| json.look_up("pooling_mode", name, &MODES.map(|(mode, name, _)| (name, mode)));
        let flagged = |&(mode, _, flag)| json.flag(flag).map(|is_on| is_on.then_some(mode)).transpose();
        let mut modes: Vec<Mode> = match json.value("pooling_mode") {
            Some(Value::Array(names)) => names.iter().map(named).collect::<Result<_>>()?,
            Some(name) => vec![named(name)?],
            None => MODES.iter().filter_map(flagged).collect::<Result<_>>()?,
        };
        if modes.len() > MODES.len() {
            return Err(json.error(format!(
                "`pooling_mode` lists {} modes, but there are {}",
                modes.len(),
                MODES.len()
            )));
        }
        if modes.is_empty() {
            modes.push(Mode::Mean);
        }
        Ok(Self { modes, skipped: if json.optional("include_prompt")? == Some(false) { prompt_length } else { 0 } })
    }

    pub fn dimension(&self, hidden_size: usize) -> usize {
        self.modes.len() * hidden_size
    }

    /// `states` is `[batch, length, hidden]`, and `is_token` is `[batch, length]`.
    pub fn apply(&self, states: &Tensor, is_token: &Tensor) -> Tensor {
        let positions = Tensor::arange(states.size(1)).unsqueeze(-1);
        let is_pooled = is_token.unsqueeze(-1) & positions.ge(self.skipped);
        // Each has a size of 1 on its last axis. A total is at least 1, so that no tokens give zeros.
        let sum = |weights: &Tensor| (states * weights).sum(1);
        let total = |weights: &Tensor| weights.sum(1).maximum(1);
        let mean = |weights: &Tensor| sum(weights) / total(weights);
        let ranks = is_pooled.select(&positions + 1, 0);
        let pool = |mode: &Mode| match mode {
            Mode::First => sum(&positions.eq(self.skipped)),
            Mode::Max => is_pooled.select(states, f32::NEG_INFINITY).max(1),
            Mode::Mean => mean(&is_pooled),
            Mode::MeanSqrtLength => sum(&is_pooled) / total(&is_pooled).sqrt(),
            Mode::WeightedMean => mean(&ranks),
            Mode::Last => sum(&(ranks.eq(ranks.max(keep(1))) & &is_pooled)),
        };
        Tensor::cat(self.modes.iter().map(pool), 1)
    }
}
