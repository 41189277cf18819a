//! How fast each pair of features turns, and how a model slows that to reach beyond its first context.

use std::f32::consts::TAU;

use frit::Result;

use crate::files::Json;

pub const DEFAULT_BASE: f32 = 10_000.0;
/// Positions are f32 when they are turned into angles, and beyond this two would be the same.
const LONGEST_CONTEXT: usize = 1 << f32::MANTISSA_DIGITS;

#[derive(Clone)]
pub struct RotaryConfig {
    pub base: f32,
    pub scaling: Scaling,
    /// Multiplies queries and keys as they turn.
    pub magnitude: f32,
}

#[derive(Clone)]
pub enum Scaling {
    None,
    /// Slows every pair by a factor.
    Linear(f32),
    /// Slows each pair by its own factor.
    Divisors(Vec<f32>),
    /// Blends in proportion to a pair's turns.
    Llama3(Band),
    /// Blends in proportion to a pair's number. With `whole_pairs` the ends of the band are rounded outwards.
    Yarn {
        band: Band,
        whole_pairs: bool,
    },
}

/// Pairs that make under `few_turns` in the original context are slowed by `factor`. Those over `many_turns` are kept,
/// and those in between are blended.
#[derive(Clone, Copy)]
pub struct Band {
    pub factor: f32,
    pub few_turns: f32,
    pub many_turns: f32,
    pub original_context: f32,
}

impl Band {
    /// `keys` hold `few_turns` and `many_turns`, which may be left out if there are usual ones.
    pub fn parse(
        json: &Json,
        keys: [&str; 2],
        usual_turns: Option<[f32; 2]>,
        factor: f32,
        original_context: f32,
    ) -> Result<Self> {
        let turns = |end: usize| match usual_turns {
            Some(usual) => json.positive_or(keys[end], usual[end]),
            None => json.positive(keys[end]),
        };
        let (few_turns, many_turns) = (turns(0)?, turns(1)?);
        if few_turns >= many_turns {
            return Err(json.error(format!("`{}` must be greater than `{}`", keys[1], keys[0])));
        }
        Ok(Self { factor, few_turns, many_turns, original_context })
    }
}

impl RotaryConfig {
    /// Older files have `rope_theta` and `rope_scaling`, and newer ones keep both in `rope_parameters`.
    pub fn parse(json: &Json, context_length: usize) -> Result<Self> {
        let section = json.section("rope_scaling")?.or(json.section("rope_parameters")?).unwrap_or_default();
        for place in [json, &section] {
            if place.optional("partial_rotary_factor")?.is_some_and(|share: f64| share != 1.0) {
                return Err(place.error("a `partial_rotary_factor` other than 1 is not supported"));
            }
        }
        let parameters = json.section("rope_parameters")?.unwrap_or_default();
        let base_place = [&section, &parameters, json].into_iter().find(|place| place.value("rope_theta").is_some());
        let base = base_place.map_or(Ok(DEFAULT_BASE), |place| place.positive("rope_theta"))?;
        let scaling = Scaling::parse(&section, context_length)?;
        let magnitude = match scaling {
            Scaling::Yarn { .. } => section.positive_or("attention_factor", scaling.usual_magnitude())?,
            _ => 1.0,
        };
        Ok(Self { base, scaling, magnitude })
    }

    /// Refuses values that no model has, and that would give angles or scores that are not numbers.
    pub fn checked(self, json: &Json) -> Result<Self> {
        let factor = match self.scaling {
            Scaling::Linear(factor)
            | Scaling::Llama3(Band { factor, .. })
            | Scaling::Yarn { band: Band { factor, .. }, .. } => factor,
            Scaling::None | Scaling::Divisors(_) => 1.0,
        };
        let problem = match self {
            Self { base: ..=1.0, .. } => format!("base must be above 1, not {:?}", self.base),
            _ if factor < 1e-3 => format!("scaling factor must be at least 0.001, not {factor:?}"),
            Self { magnitude: 1e-3..=1e3, .. } => return Ok(self),
            _ => format!("attention factor must be from 0.001 to 1000, not {:?}", self.magnitude),
        };
        Err(json.error(format!("the rotary embedding's {problem}")))
    }

    /// The angle by which each pair turns from one position to the next.
    pub fn frequencies(&self, head_size: usize) -> Vec<f32> {
        // In f32, as the models were trained: far into the context, more exact angles are different angles.
        let frequency = |pair: usize| {
            let frequency = 1.0 / self.base.powf((2 * pair) as f32 / head_size as f32);
            let (band, kept) = match self.scaling {
                Scaling::None => return frequency,
                Scaling::Linear(factor) => return frequency / factor,
                Scaling::Divisors(ref divisors) => return frequency / divisors[pair],
                Scaling::Llama3(band) => {
                    (band, ramp(frequency * band.original_context / TAU, band.few_turns, band.many_turns))
                }
                Scaling::Yarn { band, whole_pairs } => {
                    let [first, last] = self.blended_pairs(band, whole_pairs, head_size as f64);
                    (band, 1.0 - ramp(pair as f32, first, last))
                }
            };
            kept * frequency + (1.0 - kept) * frequency / band.factor
        };
        (0..head_size / 2).map(frequency).collect()
    }

    /// What each pair is slowed by, for the scalings that GGUF has no other way to say.
    pub fn divisors(&self, head_size: usize) -> Option<Vec<f32>> {
        matches!(self.scaling, Scaling::Llama3(_) | Scaling::Divisors(_)).then(|| {
            let plain = Self { scaling: Scaling::None, ..*self }.frequencies(head_size);
            plain.into_iter().zip(self.frequencies(head_size)).map(|(plain, slowed)| plain / slowed).collect()
        })
    }

    /// The numbers of the pairs at the two ends of `band`.
    fn blended_pairs(&self, band: Band, whole_pairs: bool, head_size: f64) -> [f32; 2] {
        let pair_making =
            |turns: f32| head_size / 2.0 * f64::from(band.original_context / (turns * TAU)).log(self.base.into());
        let (first, last) = (pair_making(band.many_turns), pair_making(band.few_turns));
        let (first, last) = if whole_pairs { (first.floor(), last.ceil()) } else { (first, last) };
        [first.max(0.0) as f32, last.min(head_size - 1.0) as f32]
    }
}

/// Rises from 0 at `start` to 1 at `end`, or just after `start` if they are equal.
fn ramp(x: f32, start: f32, end: f32) -> f32 {
    if x == start { 0.0 } else { ((x - start) / (end - start)).clamp(0.0, 1.0) }
}

impl Scaling {
    /// The usual `few_turns` and `many_turns` of YaRN.
    pub const YARN_TURNS: [f32; 2] = [1.0, 32.0];

    fn parse(json: &Json, context_length: usize) -> Result<Self> {
        let band = |keys, usual_turns| {
            let original_context = json.positive_or("original_max_position_embeddings", context_length as f32)?;
            Band::parse(json, keys, usual_turns, json.positive("factor")?, original_context)
        };
        let kind: Option<String> = json.optional("rope_type")?.or(json.optional("type")?);
        match kind.as_deref() {
            None if json.value("factor").is_some() => Err(json.error("`rope_type` is missing")),
            None | Some("default") => Ok(Self::None),
            Some("linear") => Ok(Self::Linear(json.positive("factor")?)),
            Some("llama3") => band(["low_freq_factor", "high_freq_factor"], None).map(Self::Llama3),
            Some("yarn") => {
                json.allow_only(["mscale", "mscale_all_dim"].map(|key| (key, serde_json::Value::Null)))?;
                let band = band(["beta_slow", "beta_fast"], Some(Self::YARN_TURNS))?;
                Ok(Self::Yarn { band, whole_pairs: json.optional("truncate")?.unwrap_or(true) })
            }
            Some(kind) => Err(json.error(format!(
                r#"`rope_type` {kind:?} is not supported, only "default", "linear", "llama3" and "yarn""#
            ))),
        }
    }

    /// Slows each pair further. The error says what is wrong with `divisors`.
    pub fn divided_by(&self, divisors: Vec<f32>) -> std::result::Result<Self, String> {
        if let Some(divisor) = divisors.iter().find(|&&divisor| divisor <= 0.0 || !divisor.is_finite()) {
            return Err(format!("must hold finite numbers above 0, not {divisor}"));
        }
        match *self {
            Self::None => Ok(Self::Divisors(divisors)),
            Self::Linear(factor) => Ok(Self::Divisors(divisors.into_iter().map(|divisor| divisor * factor).collect())),
            _ => Err("is not supported together with YaRN".into()),
        }
    }

    /// YaRN sharpens attention, to make up for the slower turns.
    pub fn usual_magnitude(&self) -> f32 {
        match self {
            Self::Yarn { band, .. } => 1.0 + 0.1 * band.factor.max(1.0).ln(),
            _ => 1.0,
        }
    }

    /// The context of a model that states `context_length`. Users turn YaRN on by adding its settings alone, and expect
    /// the longer context that it is for.
    pub fn reach(&self, context_length: usize) -> usize {
        let stretched = match self {
            Self::Yarn { band, .. } => (band.factor * band.original_context) as usize,
            _ => 0,
        };
        context_length.max(stretched).min(LONGEST_CONTEXT)
    }
}
