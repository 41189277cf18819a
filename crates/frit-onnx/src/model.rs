//! A loaded model, and what it gives.

use std::borrow::Borrow;
use std::fmt;
use std::path::Path;

use frit::{Error, Module, Result, Tensor, Visitor};
use rustc_hash::FxHashSet;

use crate::Port;
use crate::error::{Context, refuse, require};
use crate::file::File;
use crate::graph::{self, Graph, Store};
use crate::value::Value;

/// An ONNX model.
///
/// It is a [`Module`] whose weights have their ONNX names. They are frozen until [`Module::set_trainable`].
///
/// ```no_run
/// use frit::{nn, optim, prelude::*};
///
/// let model = frit_onnx::Model::load("classifier.onnx")?;
/// model.set_trainable(true);
/// let optimizer = optim::AdamW::new(model.parameters(), 1e-4);
///
/// let logits = model.run([("pixels", Tensor::randn([2, 3, 224, 224]))])?.get("logits");
/// optimizer.step(&nn::cross_entropy(&logits, tensor![3, 7]).backward()?)?;
/// model.save("tuned.safetensors")?;
/// # frit::Result::Ok(())
/// ```
pub struct Model {
    graph: Graph,
    store: Store,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

impl Model {
    /// Reads a `.onnx` file, and the external data in its folder.
    ///
    /// A malformed graph is an error, and so is an operator or an attribute that is not supported.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        File::open(path).and_then(Self::read).within(format_args!("cannot load {}", path.display()))
    }

    /// As [`load`](Self::load), for a model that is in memory and has no external data.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read(File::from_bytes(bytes))
    }

    fn read(mut file: File<'_>) -> Result<Self> {
        let source = graph::expand(file.model()?)?;
        let defaults: FxHashSet<_> = source.initializers.iter().map(|stored| &stored.name).collect();
        let inputs = source.inputs.iter().map(|input| Port::new(input, defaults.contains(&input.name)));
        let inputs = inputs.collect::<Result<_>>()?;
        let outputs = source.outputs.iter().map(|output| Port::new(output, false)).collect::<Result<_>>()?;
        let (graph, store) = graph::build(source, file)?;
        Ok(Self { graph, store, inputs, outputs })
    }

    /// What the model takes.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What the model gives.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// Records the model's outputs for these named inputs. Like any tensor, they are computed when they are read.
    ///
    /// A tensor is computed at once only where a shape or a branch depends on its values.
    pub fn run(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>) -> Result<Outputs> {
        let mut given = vec![None; self.inputs.len()];
        for (name, tensor) in inputs {
            let name = name.as_ref();
            let Some(position) = self.inputs.iter().position(|input| input.name() == name) else {
                let needed = self.inputs.iter().filter(|input| !input.is_optional()).map(Port::name);
                refuse!("the model has no input `{name}`: it needs {:?}", needed.collect::<Vec<_>>());
            };
            require!(given[position].replace(tensor.borrow().clone()).is_none(), "the input `{name}` is given twice");
        }
        self.record(given)
    }

    fn record(&self, given: Vec<Option<Tensor>>) -> Result<Outputs> {
        let mut bound = Vec::new();
        for (input, tensor) in self.inputs.iter().zip(&given) {
            match tensor {
                Some(tensor) => input.check(tensor, &mut bound)?,
                None => {
                    require!(input.is_optional(), "the input `{}` is missing: the model takes {input}", input.name())
                }
            }
        }
        let values = self.graph.run(given.into_iter().map(|tensor| tensor.map_or(Value::Absent, Value::from)), &[])?;
        let named = |(output, value): (&Port, Value)| {
            Ok((output.name().into(), value.tensor().within(format_args!("the output `{}`", output.name()))?))
        };
        self.outputs.iter().zip(values).map(named).collect::<Result<_>>().map(Outputs)
    }
}

impl Module for Model {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.store.visit(visitor);
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut model = formatter.debug_struct("Model");
        model.field("inputs", &self.inputs).field("outputs", &self.outputs).finish_non_exhaustive()
    }
}

/// The tensors that [`Model::run`] records, in the order of [`Model::outputs`].
#[derive(Clone, Debug)]
pub struct Outputs(Vec<(String, Tensor)>);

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
