//! The tensors that a model holds, and which of them are weights.

use std::sync::Arc;

use frit::{Module, Result, Tensor, Var, Visitor};
use rustc_hash::FxHashSet;

use crate::file::proto;
use crate::value::{Host, Value};

/// An initializer, or the value of a `Constant` node.
pub enum Constant {
    Host(Arc<Host>),
    Stored(Var),
}

impl Constant {
    pub fn value(&self) -> Value {
        match self {
            Self::Host(host) => Value::Host(host.clone()),
            Self::Stored(var) => var.get().into(),
        }
    }
}

/// Every stored tensor is in a `Var`, so that it moves with the model.
#[derive(Default)]
pub struct Store {
    saved: Vec<(String, Var)>,
    names: FxHashSet<String>,
    transient: Vec<Var>,
}

impl Store {
    /// The weights and the state, with their names.
    pub fn saved(&self) -> impl Iterator<Item = (&str, &Var)> {
        self.saved.iter().map(|(name, var)| (name.as_str(), var))
    }

    pub(super) fn constant(&mut self, tensor: Tensor, host: Option<Host>) -> Constant {
        let var = Var::new(tensor);
        self.transient.push(var.clone());
        match host {
            Some(host) => Constant::Host(Arc::new(host.stored_in(var))),
            None => Constant::Stored(var),
        }
    }

    pub(super) fn initializer(
        &mut self,
        name: &str,
        tensor: Tensor,
        host: Option<Host>,
        uses: &Uses,
    ) -> Result<Constant> {
        let is_float = tensor.dtype()?.is_float();
        // Exporters also write the numbers of a formula, such as a scale or an exponent, as initializers.
        let is_number = tensor.rank()? == 0 || (tensor.numel()? <= 1 && !uses.learned.contains(name));
        if host.is_some() && (!is_float || is_number || uses.settings.contains(name)) {
            return Ok(self.constant(tensor, host));
        }
        let var = if is_float && !uses.statistics.contains(name) { Var::param(tensor) } else { Var::new(tensor) };
        var.set_trainable(false);
        // Two subgraphs may each have an initializer of one name.
        let mut unique = name.to_string();
        while !self.names.insert(unique.clone()) {
            unique = format!("{unique}#{}", self.saved.len());
        }
        self.saved.push((unique, var.clone()));
        Ok(Constant::Stored(var))
    }
}

impl Module for Store {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.saved.iter().for_each(|(name, var)| visitor.field(name, var));
        visitor.transient(|visitor| visitor.field("constants", &self.transient));
    }
}

/// What the values of a graph and its subgraphs are read as.
#[derive(Default)]
pub(super) struct Uses {
    /// Where a layer takes a weight or a bias.
    learned: FxHashSet<String>,
    /// What is measured rather than learned: running statistics, scales of quantization and rotary tables.
    statistics: FxHashSet<String>,
    /// What decides a shape.
    settings: FxHashSet<String>,
}

impl Uses {
    pub fn of(graph: &proto::Graph) -> Self {
        let mut uses = Self::default();
        uses.add(graph);
        uses
    }

    fn add(&mut self, graph: &proto::Graph) {
        for node in graph.nodes.iter().rev() {
            node.attributes.iter().filter_map(|attribute| attribute.graph.as_deref()).for_each(|graph| self.add(graph));
            let operator = node.operator.as_str();
            let gives_setting = node.outputs.iter().any(|name| self.settings.contains(name));
            for (position, name) in node.inputs.iter().enumerate() {
                let names = match (operator, position) {
                    ("Shape" | "Size", _) => continue,
                    _ if gives_setting => &mut self.settings,
                    ("Resize" | "Upsample", 1..) | ("Range", _) => &mut self.settings,
                    ("BatchNormalization", 3..)
                    | ("QuantizeLinear" | "DequantizeLinear" | "RotaryEmbedding", 1..)
                    | ("QLinearMatMul" | "QLinearConv", _)
                    | ("DynamicQuantizeMatMul" | "MatMulNBits", 2 | 3)
                    | ("MatMulIntegerToFloat", 2..=5)
                    | ("GroupQueryAttention", 7 | 8) => &mut self.statistics,
                    ("Add" | "Conv" | "ConvTranspose" | "Gemm" | "MatMul" | "PRelu" | "RNN", _) => &mut self.learned,
                    _ if operator.ends_with("Normalization") => &mut self.learned,
                    _ => continue,
                };
                names.insert(name.clone());
            }
        }
    }
}
