//! How each weight of a new file is stored.

use std::fmt;
use std::str::FromStr;

use frit::gguf::Metadata;
use frit::{DType, Error, Quantization, Result, Tensor};

/// How [`LanguageModel::save_gguf`](crate::LanguageModel::save_gguf) stores a model's matrices.
///
/// It is displayed and parsed as `f32`, `f16`, `bf16`, `q8_0`, `q5_1`, `q5_0`, `q4_1` or `q4_0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WeightFormat {
    /// 32-bit floats.
    F32,
    /// 16-bit floats.
    F16,
    /// 16-bit floats with the range of `f32`.
    BF16,
    /// Blocks, in a format that [`Tensor::quantize`] can make.
    Quantized(Quantization),
}

/// Those that can be written, each with its `general.file_type`.
const FORMATS: [(WeightFormat, u32); 8] = [
    (WeightFormat::F32, 0),
    (WeightFormat::F16, 1),
    (WeightFormat::BF16, 32),
    (WeightFormat::Quantized(Quantization::Q8_0), 7),
    (WeightFormat::Quantized(Quantization::Q5_1), 9),
    (WeightFormat::Quantized(Quantization::Q5_0), 8),
    (WeightFormat::Quantized(Quantization::Q4_1), 3),
    (WeightFormat::Quantized(Quantization::Q4_0), 2),
];

impl WeightFormat {
    fn look_up(name: &str) -> Result<(Self, u32)> {
        FORMATS.into_iter().find(|(format, _)| format.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known = FORMATS.map(|(format, _)| format.to_string()).join(", ");
            Error::msg(format!("weights cannot be written as {name:?}, only as {known}"))
        })
    }

    pub(super) fn describe(self, metadata: &mut Metadata) -> Result<()> {
        metadata.insert("general.file_type", Self::look_up(&self.to_string())?.1);
        metadata.insert("general.quantization_version", 2u32);
        Ok(())
    }

    /// `weight` as a file of this format holds it. `is_output` tells the table that gives the logits.
    pub(super) fn convert(self, weight: &Tensor, is_output: bool) -> Result<Tensor> {
        let as_floats = |dtype| match weight.quantization() {
            // It is `f32` already, but would be saved as its blocks.
            Some(_) => (weight * 1.0).to_dtype(dtype),
            None => weight.to_dtype(dtype),
        };
        // Norms and biases are small, and llama.cpp takes them in no other format.
        let [_, columns] = weight.shape()?[..] else { return Ok(as_floats(DType::F32)) };
        Ok(match self {
            Self::F32 => as_floats(DType::F32),
            Self::F16 => as_floats(DType::F16),
            Self::BF16 => as_floats(DType::BF16),
            // An error in the output table goes straight into the logits.
            Self::Quantized(format) => match if is_output { Quantization::Q8_0 } else { format } {
                format if weight.quantization() == Some(format) => weight.clone(),
                format if columns.is_multiple_of(format.block_length()) => weight.quantize(format),
                _ => as_floats(DType::F16),
            },
        })
    }
}

impl From<Quantization> for WeightFormat {
    fn from(format: Quantization) -> Self {
        Self::Quantized(format)
    }
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::F32 => DType::F32.fmt(formatter),
            Self::F16 => DType::F16.fmt(formatter),
            Self::BF16 => DType::BF16.fmt(formatter),
            Self::Quantized(format) => format.fmt(formatter),
        }
    }
}

impl FromStr for WeightFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::look_up(name).map(|(format, _)| format)
    }
}
