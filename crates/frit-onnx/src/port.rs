//! What a model says of its inputs and outputs.

use std::fmt;

use frit::{DType, Dim, Result, Tensor};

use crate::Size;
use crate::error::{Context, refuse, require};
use crate::file::{dtype, proto};
use crate::value::sizes;

/// An input or an output of a [`Model`](crate::Model). It prints as `pixels: f32 [batch, 3, 224, 224]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    name: String,
    dtype: Option<DType>,
    shape: Option<Vec<Size>>,
    is_optional: bool,
}

impl Port {
    pub(crate) fn new(declared: &proto::Declaration, has_default: bool) -> Result<Self> {
        let proto::Declaration { name, r#type } = declared;
        if let Some(other) = r#type.other {
            refuse!(Format, "`{name}` is {other}, but only tensors are supported as a model's inputs and outputs");
        }
        let dtype = Some(r#type.tensor.element_type).filter(|&number| number != 0).map(dtype).transpose();
        Ok(Self {
            name: name.clone(),
            dtype: dtype.within(format_args!("`{name}`"))?,
            shape: r#type.tensor.shape.clone(),
            is_optional: has_default || r#type.is_optional,
        })
    }

    /// Its name in the graph.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements, if the model says.
    pub fn dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// The size of each axis, if the model says how many there are.
    pub fn shape(&self) -> Option<&[Size]> {
        self.shape.as_deref()
    }

    /// Whether an input may be left out, as one with an initializer may.
    pub fn is_optional(&self) -> bool {
        self.is_optional
    }

    /// Whether `tensor` fits this input. `bound` holds the named sizes so far, each with the input that gave it.
    pub(crate) fn check<'a>(&'a self, tensor: &Tensor, bound: &mut Vec<(&'a str, Dim, &'a str)>) -> Result<()> {
        let (dtype, given) = (tensor.dtype()?, sizes(tensor)?);
        let misfit = format_args!("the input `{}` is {dtype} {given:?}, but the model takes {self}", self.name);
        require!(self.dtype.is_none_or(|expected| expected == dtype), DType, "{misfit}");
        let Some(shape) = &self.shape else { return Ok(()) };
        require!(shape.len() == given.len(), Shape, "{misfit}");
        for (expected, &size) in shape.iter().zip(&given) {
            match expected {
                Size::Fixed(expected) => require!(size == *expected, Shape, "{misfit}"),
                Size::Named(name) => match bound.iter().find(|earlier| earlier.0 == name) {
                    Some((_, known, input)) => {
                        require!(size == *known, Shape, "{misfit}, and {name} is {known} in `{input}`")
                    }
                    None => bound.push((name, size, &self.name)),
                },
                Size::Unknown => {}
            }
        }
        Ok(())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.name, self.dtype.map_or("any dtype".into(), |dtype| dtype.to_string()))?;
        match &self.shape {
            Some(shape) => write!(formatter, " [{}]", shape.iter().map(Size::to_string).collect::<Vec<_>>().join(", ")),
            None => formatter.write_str(" of any shape"),
        }
    }
}
