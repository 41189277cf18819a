//! Running a graph as a compiled function, or recording it where that cannot be.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use frit::{CompiledVec, Result, Tensor};
use rustc_hash::FxHashMap;

use crate::error::{Context, without_line};
use crate::graph::Graph;
use crate::value::Value;
use crate::{Port, Size, budget};

/// From the inputs that are given to all the outputs.
pub type Function = CompiledVec<'static, Vec<Tensor>>;

/// The rank of each input that is given, which is all that decides the dynamic axes.
type Ranks = Vec<Option<usize>>;

thread_local! {
    /// Tells an error of recording from one of running the plan, since a call returns both alike.
    static HAS_RECORDING_FAILED: Cell<bool> = const { Cell::new(false) };
}

pub struct Runner {
    recorder: Arc<Recorder>,
    variants: Mutex<FxHashMap<Ranks, Arc<Variant>>>,
}

struct Recorder {
    graph: Graph,
    output_names: Vec<String>,
}

struct Variant {
    function: Function,
    /// Whether recording has had to read a tensor's values, which a trace cannot.
    reads_values: AtomicBool,
}

impl Runner {
    pub fn new(graph: Graph, outputs: &[Port]) -> Self {
        let output_names = outputs.iter().map(|output| output.name().into()).collect();
        Self { recorder: Arc::new(Recorder { graph, output_names }), variants: Mutex::default() }
    }

    pub fn record(&self, given: &[Option<Tensor>]) -> Result<Vec<Tensor>> {
        self.recorder.record(given.iter().cloned())
    }

    /// Gives the function and its inputs to `compiled`. If it cannot be traced, `recorded` gets the outputs instead.
    pub fn replay<T>(
        &self,
        inputs: &[Port],
        given: &[Option<Tensor>],
        compiled: impl FnOnce(&Function, Vec<Tensor>) -> Result<T>,
        recorded: impl FnOnce(Vec<Tensor>) -> Result<T>,
    ) -> Result<T> {
        let ranks = given.iter().map(|tensor| tensor.as_ref().map(Tensor::rank).transpose());
        let variant = self.variant(inputs, ranks.collect::<Result<_>>()?);
        if !variant.reads_values.load(Relaxed) {
            let outcome = compiled(&variant.function, given.iter().flatten().cloned().collect());
            if !HAS_RECORDING_FAILED.take() {
                return outcome.map_err(without_line);
            }
        }
        let outputs = self.record(given)?;
        variant.reads_values.store(true, Relaxed);
        recorded(outputs).map_err(without_line)
    }

    fn variant(&self, inputs: &[Port], ranks: Ranks) -> Arc<Variant> {
        let mut variants = self.variants.lock().unwrap_or_else(PoisonError::into_inner);
        let new = |ranks: &Ranks| Variant { function: self.compile(inputs, ranks), reads_values: false.into() };
        variants.entry(ranks).or_insert_with_key(|ranks| Arc::new(new(ranks))).clone()
    }

    fn compile(&self, inputs: &[Port], ranks: &Ranks) -> Function {
        let (recorder, places) = (self.recorder.clone(), ranks.clone());
        let mut function = frit::compile_vec(move |tensors| {
            let mut tensors = tensors.into_iter();
            let outputs = recorder.record(places.iter().map(|rank| rank.and_then(|_| tensors.next())));
            HAS_RECORDING_FAILED.set(outputs.is_err());
            outputs
        });
        let given = inputs.iter().zip(ranks).filter_map(|(input, rank)| Some((input, (*rank)?)));
        for (position, (input, rank)) in given.enumerate() {
            for axis in 0..rank {
                let name = match input.shape().map_or(&Size::Unknown, |shape| &shape[axis]) {
                    Size::Fixed(_) => continue,
                    Size::Named(name) => format!("the size {name}"),
                    Size::Unknown => format!("axis {axis} of input {position}"),
                };
                function = function.dynamic(position, axis, name);
            }
        }
        function
    }
}

impl Recorder {
    fn record(&self, given: impl Iterator<Item = Option<Tensor>>) -> Result<Vec<Tensor>> {
        let inputs = given.map(|tensor| tensor.map_or(Value::Absent, Value::from));
        let values = budget::afresh(|| self.graph.run(inputs, &[]))?;
        let output = |(name, value): (&String, Value)| value.tensor().within(format_args!("the output `{name}`"));
        self.output_names.iter().zip(values).map(output).collect()
    }
}
