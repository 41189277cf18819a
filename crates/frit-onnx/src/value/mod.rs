//! What flows along the edges of a graph.

mod host;
mod moves;
mod number;
mod size;
mod stage;

use std::sync::Arc;

use frit::{DType, Dim, Result, Tensor};

pub use self::host::{Host, MOST_ON_HOST};
pub use self::number::{Number, greater, integer_range, lesser};
pub use self::size::*;
pub use self::stage::{Scores, Stage};
use crate::error::{refuse, require};

#[derive(Clone)]
pub enum Value {
    Tensor(Tensor),
    /// A tensor that may turn out to be a step of attention.
    Staged(Tensor, Arc<Stage>),
    Host(Arc<Host>),
    Sequence(Arc<Vec<Value>>),
    /// An input that is left out, or an empty optional. One that is not empty is just what it holds.
    Absent,
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<Host> for Value {
    fn from(host: Host) -> Self {
        Self::Host(Arc::new(host))
    }
}

impl From<Vec<Value>> for Value {
    fn from(items: Vec<Value>) -> Self {
        Self::Sequence(Arc::new(items))
    }
}

impl Value {
    pub fn tensor(&self) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) | Self::Staged(tensor, _) => Ok(tensor.clone()),
            Self::Host(host) => Ok(host.tensor()),
            Self::Sequence(_) => refuse!(Format, "there is a sequence where a tensor belongs"),
            Self::Absent => refuse!(Format, "there is nothing where a tensor belongs"),
        }
    }

    pub fn host(&self) -> Option<&Host> {
        if let Self::Host(host) = self { Some(host) } else { None }
    }

    pub fn is_measured(&self) -> bool {
        self.host().is_some_and(|host| host.is_measured)
    }

    /// Its one element, if it is on the host and has just one.
    pub fn known(&self) -> Option<Number> {
        self.host().and_then(|host| if let [number] = host.numbers[..] { Some(number) } else { None })
    }

    /// The error of a failed tensor.
    pub fn check(&self) -> Result<()> {
        if let Self::Tensor(tensor) | Self::Staged(tensor, _) = self { tensor.check() } else { Ok(()) }
    }

    pub fn dtype(&self) -> Result<DType> {
        self.host().map_or_else(|| self.tensor()?.dtype(), |host| Ok(host.dtype))
    }

    pub fn sizes(&self) -> Result<Vec<Dim>> {
        self.host().map_or_else(|| sizes(&self.tensor()?), |host| Ok(host.sizes()))
    }

    /// The elements, for an operator that cannot be recorded without them. A tensor is computed now.
    pub fn numbers(&self, most: usize) -> Result<Vec<Number>> {
        let count = product(&self.sizes()?).get()?;
        require!(count <= most, Shape, "{count} numbers are more than the {most} that a shape or a setting may have");
        if let Self::Host(host) = self {
            return Ok(host.numbers.clone());
        }
        let tensor = self.tensor()?;
        Ok(match (count, tensor.dtype()?.is_float()) {
            (0, _) => Vec::new(),
            (_, true) => tensor.to_dtype(DType::F64).to_vec()?.into_iter().map(Number::Real).collect(),
            (_, false) => tensor.to_dtype(DType::I64).to_vec::<i64>()?.into_iter().map(Number::from).collect(),
        })
    }

    /// As `numbers`, where there must be just one.
    pub fn number(&self) -> Result<Number> {
        let sizes = self.sizes()?;
        require!(product(&sizes) == 1, Shape, "there is a tensor of the shape {sizes:?} where one number belongs");
        Ok(self.numbers(1)?[0])
    }

    pub fn is_true(&self) -> Result<bool> {
        require!(self.dtype()? == DType::Bool, DType, "a condition must be bool, not {}", self.dtype()?);
        Ok(self.number()?.whole()? != 0)
    }
}

/// The dtype of values that must all have the same one.
pub fn shared_dtype<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<DType> {
    let mut dtypes = values.into_iter().map(Value::dtype);
    let Some(first) = dtypes.next().transpose()? else { refuse!(Shape, "there are no tensors") };
    for dtype in dtypes {
        require!(dtype.clone()? == first, DType, "the operands must have one dtype, but are {first} and {}", dtype?);
    }
    Ok(first)
}
