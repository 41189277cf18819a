//! Which initializers are weights, going by what reads them.

use frit::{Result, Tensor};
use rustc_hash::FxHashSet;

use crate::file::proto;
use crate::graph::Role;

/// What the values of a graph and its subgraphs are read as.
#[derive(Default)]
pub struct Uses {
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

    /// `is_small` says whether the host can hold it.
    pub fn role(&self, name: &str, tensor: &Tensor, is_small: bool) -> Result<Role> {
        let is_float = tensor.dtype()?.is_float();
        // Exporters also write the numbers of a formula, such as a scale or an exponent, as initializers.
        let is_number = tensor.rank()? == 0 || (tensor.numel()? <= 1 && !self.learned.contains(name));
        Ok(match () {
            () if is_small && (!is_float || is_number || self.settings.contains(name)) => Role::Constant,
            () if is_float && !self.statistics.contains(name) => Role::Weight,
            () => Role::State,
        })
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
