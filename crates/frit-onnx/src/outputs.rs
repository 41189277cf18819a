//! What a run gives.

use std::vec;

use frit::{Error, Tensor};

/// The tensors that [`Model::run`](crate::Model::run) gives, in the order of [`Model::outputs`](crate::Model::outputs).
#[derive(Clone, Debug)]
pub struct Outputs(pub(crate) Vec<(String, Tensor)>);

impl Outputs {
    /// The output with this name. If there is none, a failed tensor that lists those that there are.
    pub fn get(&self, name: &str) -> Tensor {
        let found = self.iter().find(|output| output.0 == name).map(|output| output.1.clone());
        Tensor::from(found.ok_or_else(|| {
            let names: Vec<_> = self.names().collect();
            Error::msg(format_args!("the model has no output `{name}`: it gives {names:?}"))
        }))
    }

    /// Whether there is an output with this name.
    pub fn contains(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// The name of each output.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.iter().map(|(name, _)| name)
    }

    /// How many outputs there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether the model has no outputs.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each name with its tensor, as [`frit::save`] takes them.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The tensors alone.
    pub fn into_vec(self) -> Vec<Tensor> {
        self.0.into_iter().map(|(_, tensor)| tensor).collect()
    }
}

impl IntoIterator for Outputs {
    type Item = (String, Tensor);
    type IntoIter = vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Outputs {
    type Item = (&'a str, &'a Tensor);
    type IntoIter = vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        Vec::from_iter(self.iter()).into_iter()
    }
}
