//! Tensors as the fixtures hold them.

use frit::prelude::*;
use frit_ir::{Number, dtype};

pub struct Recorded {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub elements: Vec<Number>,
}

impl Recorded {
    pub fn parse(text: &str) -> Self {
        let mut words = text.split(' ');
        let dtype = words.next().and_then(|name| dtype::ALL.into_iter().find(|it| it.to_string() == name)).unwrap();
        let shape = words.next().unwrap().split(',').filter_map(|size| size.parse().ok()).collect();
        let number = |word: &str| match dtype.is_float() {
            true => Number::Float(word.parse().unwrap()).cast(dtype),
            false => Number::Integer(word.parse().unwrap()),
        };
        Self { dtype, shape, elements: words.map(number).collect() }
    }

    pub fn of(tensor: &Tensor) -> frit::Result<Self> {
        let dtype = tensor.dtype()?;
        let elements = if dtype.is_float() {
            tensor.to_dtype(DType::F64).to_vec()?.into_iter().map(Number::Float).collect()
        } else {
            let wide = tensor.to_dtype(DType::I64).to_vec::<i64>()?;
            wide.into_iter().map(|it| Number::Integer(it.into()).cast(dtype)).collect()
        };
        Ok(Self { dtype, shape: tensor.shape()?, elements })
    }

    pub fn tensor(&self) -> Tensor {
        let wide = if self.dtype.is_float() {
            Tensor::from_vec(self.elements.iter().map(|it| it.float()).collect(), &self.shape)
        } else {
            Tensor::from_vec(self.elements.iter().map(|it| it.integer() as i64).collect(), &self.shape)
        };
        wide.to_dtype(self.dtype)
    }

    /// The first way in which it differs from what was `expected`, with the usual tolerance times `slack`.
    pub fn difference(&self, expected: &Self, slack: f64) -> Option<String> {
        if (self.dtype, &self.shape) != (expected.dtype, &expected.shape) {
            return Some(format!("{}{:?}, not {}{:?}", self.dtype, self.shape, expected.dtype, expected.shape));
        }
        // A few units in the last place, of the value or of what it was cancelled from.
        let tolerance = match self.dtype {
            DType::F16 => 1e-3,
            DType::BF16 => 8e-3,
            DType::F32 => 2e-6,
            _ => 2e-15,
        };
        let differs = |(found, wanted): &(&Number, &Number)| match (found.float(), wanted.float()) {
            _ if !self.dtype.is_float() => found != wanted,
            (found, wanted) if found == wanted => found.is_sign_negative() != wanted.is_sign_negative(),
            (found, wanted) if !found.is_finite() || !wanted.is_finite() => !(found.is_nan() && wanted.is_nan()),
            (found, wanted) => (found - wanted).abs() > slack * tolerance * wanted.abs().max(1.0),
        };
        let (at, (found, wanted)) =
            self.elements.iter().zip(&expected.elements).enumerate().find(|it| differs(&it.1))?;
        Some(format!("element {at} is {found:?}, not {wanted:?}"))
    }
}
