//! What a run gives.

use frit::{Error, Tensor};

/// The tensors that [`Model::run`](crate::Model::run) gives, in the order of [`Model::outputs`](crate::Model::outputs).
#[derive(Clone, Debug)]
pub struct Outputs(pub(crate) Vec<(String, Tensor)>);

impl Outputs {
    /// The output with this name. If there is none, a failed tensor that lists those that there are.
    pub fn get(&self, name: &str) -> Tensor {
        let found = self.iter().find(|output| output.0 == name).map(|output| output.1.clone());
        Tensor::from(found.ok_or_else(|| {
            let names: Vec<_> = self.iter().map(|output| output.0).collect();
            Error::msg(format_args!("the model has no output `{name}`: it gives {names:?}"))
        }))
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
