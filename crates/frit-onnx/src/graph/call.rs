//! The values that one node is given.

use frit::{Dim, Result, Tensor};

use crate::budget;
use crate::error::{Context, refuse, require};
use crate::value::{MOST_ON_HOST, Number, Value, pinned, product, shared_dtype};

/// Records a node's outputs.
pub type Lowering = Box<dyn Fn(&Call) -> Result<Vec<Value>> + Send + Sync>;

pub struct Call {
    pub inputs: Vec<Value>,
    /// What its subgraphs read from outside.
    pub captured: Vec<Value>,
}

impl Call {
    pub fn get(&self, position: usize) -> Option<&Value> {
        self.inputs.get(position).filter(|value| !matches!(value, Value::Absent))
    }

    pub fn value(&self, position: usize) -> Result<&Value> {
        let Some(value) = self.get(position) else { refuse!(Format, "input {position} is missing") };
        Ok(value)
    }

    pub fn tensor(&self, position: usize) -> Result<Tensor> {
        self.value(position)?.tensor()
    }

    /// The first `N` inputs.
    pub fn tensors<const N: usize>(&self) -> Result<[Tensor; N]> {
        let tensors = std::array::from_fn(|position| Tensor::from(self.tensor(position)));
        tensors.iter().try_for_each(Tensor::check).map(|()| tensors)
    }

    /// The first `N` inputs, which must have one dtype.
    pub fn alike<const N: usize>(&self) -> Result<[Tensor; N]> {
        shared_dtype(self.inputs.iter().take(N))?;
        self.tensors()
    }

    pub fn optional(&self, position: usize) -> Result<Option<Tensor>> {
        self.get(position).map(Value::tensor).transpose()
    }

    /// The first input, for an operator that moves its elements as the others say.
    ///
    /// It leaves the host if they are measured, since to follow them there would be to read them.
    pub fn movable(&self) -> Result<Value> {
        let data = self.value(0)?;
        if self.inputs[1..].iter().any(Value::is_measured) { Ok(data.tensor()?.into()) } else { Ok(data.clone()) }
    }

    /// This and those that follow read an input now. One that is absent is an empty list, or `None`.
    pub fn sizes(&self, position: usize) -> Result<Vec<Dim>> {
        self.list(position, MOST_ON_HOST, Number::whole)
    }

    /// Sizes, none of them negative.
    pub fn counts(&self, position: usize) -> Result<Vec<Dim>> {
        let counts = self.sizes(position)?;
        require!(!counts.iter().any(|&count| count < 0), Shape, "the sizes {counts:?} include a negative one");
        Ok(counts)
    }

    /// The lengths of the parts that a tensor is cut into, which may be many more than its axes.
    pub fn lengths(&self, position: usize) -> Result<Vec<Dim>> {
        let Some(value) = self.get(position) else { return Ok(Vec::new()) };
        self.list(position, budget::steps(product(&value.sizes()?), 1)?, Number::whole)
    }

    pub fn integers(&self, position: usize) -> Result<Vec<i64>> {
        self.list(position, MOST_ON_HOST, |number| pinned(number.whole()?))
    }

    pub fn reals(&self, position: usize) -> Result<Vec<f64>> {
        self.list(position, MOST_ON_HOST, Number::real)
    }

    pub fn size(&self, position: usize) -> Result<Option<Dim>> {
        self.single(position, Number::whole)
    }

    /// As `size`, for an input that must be there.
    pub fn needed_size(&self, position: usize) -> Result<Dim> {
        self.value(position)?.number().and_then(Number::whole).within(format_args!("input {position}"))
    }

    pub fn real(&self, position: usize) -> Result<Option<f64>> {
        self.single(position, Number::real)
    }

    fn list<T>(&self, position: usize, most: usize, read: fn(Number) -> Result<T>) -> Result<Vec<T>> {
        let numbers = self.get(position).map_or(Ok(Vec::new()), |value| value.numbers(most));
        numbers.and_then(|numbers| numbers.into_iter().map(read).collect()).within(format_args!("input {position}"))
    }

    fn single<T>(&self, position: usize, read: fn(Number) -> Result<T>) -> Result<Option<T>> {
        self.get(position).map(|value| read(value.number()?)).transpose().within(format_args!("input {position}"))
    }
}
