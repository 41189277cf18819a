//! A loaded model.

use std::borrow::Borrow;
use std::fmt;
use std::path::Path;

use frit::{Module, Report, Result, Tensor, Visitor};
use rustc_hash::FxHashSet;

use crate::error::{Context, as_format, refuse, require};
use crate::file::File;
use crate::graph::Store;
use crate::runner::{Function, Runner};
use crate::{Outputs, Port, load};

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
    runner: Runner,
    store: Store,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

impl Model {
    /// Reads a `.onnx` file, and the external data in its folder.
    ///
    /// # Errors
    ///
    /// `Io` if a file cannot be read, `Format` if the graph is malformed or asks for what is not supported, and
    /// `OutOfMemory` if its weights do not fit.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        File::open(path).and_then(Self::read).within(format_args!("cannot load {}", path.display()))
    }

    /// As [`load`](Self::load), for a model that is in memory and has no external data.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read(File::from_bytes(bytes))
    }

    fn read(mut file: File<'_>) -> Result<Self> {
        let source = load::expand(file.model()?)?;
        let defaults: FxHashSet<_> = source.initializers.iter().map(|stored| &stored.name).collect();
        let inputs = source.inputs.iter().map(|input| Port::new(input, defaults.contains(&input.name)));
        let inputs = inputs.collect::<Result<_>>()?;
        let outputs: Vec<_> = source.outputs.iter().map(|output| Port::new(output, false)).collect::<Result<_>>()?;
        let (graph, store) = load::build(source, file).map_err(as_format)?;
        Ok(Self { runner: Runner::new(graph, &outputs), store, inputs, outputs })
    }

    /// What the model takes.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What the model gives.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The model's outputs for these named inputs.
    ///
    /// The first call [compiles](frit::compile) the model, and later ones replay that plan, at other sizes too.
    ///
    /// The outputs are only recorded, as any tensor code is, while gradients are tracked through the model, inside a
    /// transform, and where a shape or a branch depends on a tensor's values.
    ///
    /// # Errors
    ///
    /// If an input is missing, unknown or does not fit its [`Port`], or a node cannot take what it is given. An output
    /// that is only recorded reports an index out of range, or a want of memory, when it is computed.
    pub fn run(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>) -> Result<Outputs> {
        let given = self.arrange(inputs)?;
        self.dispatch(&given, |function, inputs| function.call(inputs).map(|outputs| self.named(outputs)), Ok)
    }

    /// As [`frit::explain`], for what [`run`](Self::run) would do, with the names of the inputs and the weights.
    ///
    /// What a shape or a branch depends on is computed first, and is not in the report.
    ///
    /// ```no_run
    /// let model = frit_onnx::Model::load("resnet.onnx")?;
    /// println!("{}", model.explain([("pixels", frit::Tensor::zeros([1, 3, 224, 224]))])?);
    /// # frit::Result::Ok(())
    /// ```
    pub fn explain(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>) -> Result<Report> {
        self.report(&self.arrange(inputs)?, |function, inputs| function.explain(inputs), frit::explain)
    }

    /// As [`explain`](Self::explain), with each kernel timed as by [`frit::profile`].
    pub fn profile(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>) -> Result<Report> {
        self.report(&self.arrange(inputs)?, |function, inputs| function.profile(inputs), frit::profile)
    }

    /// Checks the inputs, and puts them in the model's order.
    fn arrange(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
    ) -> Result<Vec<Option<Tensor>>> {
        let mut given = vec![None; self.inputs.len()];
        for (name, tensor) in inputs {
            let name = name.as_ref();
            let Some(position) = self.inputs.iter().position(|input| input.name() == name) else {
                let needed = self.inputs.iter().filter(|input| !input.is_optional()).map(Port::name);
                refuse!(Other, "the model has no input `{name}`: it needs {:?}", needed.collect::<Vec<_>>());
            };
            let earlier = given[position].replace(tensor.borrow().clone());
            require!(earlier.is_none(), Other, "the input `{name}` is given twice");
        }
        let mut bound = Vec::new();
        for (input, tensor) in self.inputs.iter().zip(&given) {
            match tensor {
                Some(tensor) => input.check(tensor, &mut bound)?,
                None if input.is_optional() => {}
                None => refuse!(Other, "the input `{}` is missing: the model takes {input}", input.name()),
            }
        }
        Ok(given)
    }

    /// Gives the compiled function and its inputs to `compiled`, or else the recorded outputs to `recorded`.
    fn dispatch<T>(
        &self,
        given: &[Option<Tensor>],
        compiled: impl FnOnce(&Function, Vec<Tensor>) -> Result<T>,
        recorded: impl FnOnce(Outputs) -> Result<T>,
    ) -> Result<T> {
        let recorded = |outputs| recorded(self.named(outputs));
        // A compiled call would compute the forward pass again for the gradients.
        if self.is_tracked(given) {
            return recorded(self.runner.record(given)?);
        }
        self.runner.replay(&self.inputs, given, compiled, recorded)
    }

    fn is_tracked(&self, given: &[Option<Tensor>]) -> bool {
        let weight = || self.store.saved().find(|(_, var)| var.is_trainable()).map(|(_, var)| var.get());
        let source = given.iter().flatten().find(|input| input.requires_grad()).cloned().or_else(weight);
        // Under `no_grad` it still requires a gradient, but what is made of it does not.
        source.is_some_and(|source| source.unsqueeze(0).requires_grad())
    }

    fn report(
        &self,
        given: &[Option<Tensor>],
        compiled: fn(&Function, Vec<Tensor>) -> Result<Report>,
        recorded: fn(Vec<Tensor>) -> Result<Report>,
    ) -> Result<Report> {
        let recorded = |outputs: Outputs| Ok(recorded(outputs.clone().into_vec())?.names(outputs.iter()));
        let inputs = self.inputs.iter().zip(given).filter_map(|(input, tensor)| Some((input.name(), tensor.as_ref()?)));
        Ok(self.dispatch(given, compiled, recorded)?.names(inputs).names(self.store.saved()))
    }

    fn named(&self, outputs: Vec<Tensor>) -> Outputs {
        Outputs(self.outputs.iter().map(|output| output.name().into()).zip(outputs).collect())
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
