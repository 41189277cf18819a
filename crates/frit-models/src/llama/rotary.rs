//! Rotary position embedding: pairs of features turn by an angle that grows with the position.

use std::f32::consts::TAU;

use frit::Result;
use frit::prelude::*;

use crate::files::Json;

#[derive(Clone)]
pub struct Config {
    base: f32,
    scaling: Scaling,
}

/// How a model slows its rotations to reach beyond the context that it was first trained on.
#[derive(Clone)]
enum Scaling {
    None,
    /// Slows all of them.
    Linear {
        factor: f32,
    },
    /// Slows those that make under `few_turns` in the original context, keeps those over `many_turns`, and blends
    /// in between.
    Llama3 {
        factor: f32,
        few_turns: f32,
        many_turns: f32,
        original_context: f32,
    },
}

impl Config {
    /// Older files have `rope_theta` and `rope_scaling`, and newer ones keep both in `rope_parameters`.
    pub fn parse(json: &Json) -> Result<Self> {
        let section = json.section("rope_scaling")?.or(json.section("rope_parameters")?).unwrap_or_default();
        for place in [json, &section] {
            if place.optional("partial_rotary_factor")?.is_some_and(|share: f64| share != 1.0) {
                return Err(place.error("a `partial_rotary_factor` other than 1 is not supported"));
            }
        }
        let parameters = json.section("rope_parameters")?.unwrap_or_default();
        let base_place = [&section, &parameters, json].into_iter().find(|place| place.value("rope_theta").is_some());
        let base = base_place.map_or(Ok(10_000.0), |place| positive(place, "rope_theta"))?;
        Ok(Self { base, scaling: Scaling::parse(&section)? })
    }

    /// The angle by which each pair of features turns from one position to the next: `[head_size / 2]`.
    pub fn frequencies(&self, head_size: usize) -> Tensor {
        // In f32, as the models were trained: far into the context, more exact angles are different angles.
        let frequency = |pair| self.scaling.apply(1.0 / self.base.powf((2 * pair) as f32 / head_size as f32));
        Tensor::from_vec((0..head_size / 2).map(frequency).collect(), [head_size / 2])
    }
}

impl Scaling {
    fn parse(json: &Json) -> Result<Self> {
        let kind: Option<String> = json.optional("rope_type")?.or(json.optional("type")?);
        match kind.as_deref() {
            None if json.value("factor").is_some() => Err(json.error("`rope_type` is missing")),
            None | Some("default") => Ok(Self::None),
            Some("linear") => Ok(Self::Linear { factor: positive(json, "factor")? }),
            Some("llama3") => {
                let (few_turns, many_turns) = (positive(json, "low_freq_factor")?, positive(json, "high_freq_factor")?);
                if few_turns >= many_turns {
                    return Err(json.error("`high_freq_factor` must be greater than `low_freq_factor`"));
                }
                let original_context = positive(json, "original_max_position_embeddings")?;
                Ok(Self::Llama3 { factor: positive(json, "factor")?, few_turns, many_turns, original_context })
            }
            Some(kind) => {
                Err(json
                    .error(format!(r#"`rope_type` {kind:?} is not supported, only "default", "linear" and "llama3""#)))
            }
        }
    }

    fn apply(&self, frequency: f32) -> f32 {
        match *self {
            Self::None => frequency,
            Self::Linear { factor } => frequency / factor,
            Self::Llama3 { factor, few_turns, many_turns, original_context } => {
                let turns = frequency * original_context / TAU;
                let kept = ((turns - few_turns) / (many_turns - few_turns)).clamp(0.0, 1.0);
                kept * frequency + (1.0 - kept) * frequency / factor
            }
        }
    }
}

fn positive(json: &Json, key: &str) -> Result<f32> {
    match json.required::<f32>(key)? {
        value if value > 0.0 && value.is_finite() => Ok(value),
        value => Err(json.error(format!("`{key}` must be a finite number above 0, not {value}"))),
    }
}

/// The turn for each of a run of positions.
pub struct Rotation {
    cos: Tensor,
    /// Negated for the first feature of each pair.
    signed_sin: Tensor,
}

impl Rotation {
    pub fn new(frequencies: &Tensor, start: Dim, length: Dim) -> Self {
        let positions = (Tensor::arange(length) + start).to_dtype(DType::F32);
        let angles = positions.reshape([-1, 1, 1]) * frequencies;
        Self { cos: angles.cos(), signed_sin: angles.sin() * tensor![[-1.0], [1.0]] }
    }

    /// Turns `[batch, heads, length, size]`, in which feature `i` is paired with feature `i + size / 2`.
    pub fn apply(&self, x: &Tensor) -> Tensor {
        let (batch, heads, length) = (x.size(0), x.size(1), x.size(2));
        let pairs = x.reshape((batch, heads, length, 2, -1));
        (&pairs * &self.cos + pairs.flip(3) * &self.signed_sin).reshape((batch, heads, length, -1))
    }
}
