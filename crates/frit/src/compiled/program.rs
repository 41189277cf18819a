//! A trace as the compiler's graph, and where each of its arguments comes from.

use std::sync::Arc;

use frit_ir::graph::{self, Graph, Node, Op};
use frit_ir::host::{Callee, Closure};
use frit_ir::{DType, Layout, Result};
use rustc_hash::FxHashMap;

use super::fold::{self, Constants, Fate, Holders};
use super::recording::Recording;
use crate::evaluate::evaluate;
use crate::node::Value;
use crate::tracer::{Fed, Leaf};

pub(super) enum Source {
    Input(usize),
    Var(usize),
    Captured(Value),
    /// This one of the folded constants.
    Folded(usize),
}

#[derive(Default)]
pub(super) struct Program {
    /// Its inputs have no layouts yet.
    pub graph: Graph,
    pub sources: Vec<(Source, DType)>,
    /// With zeros in the slots of those that are fed.
    pub scalars: Vec<u64>,
    pub fed: Vec<(usize, Fed, DType)>,
    pub functions: Vec<Closure>,
    pub constants: Constants,
}

impl Program {
    /// This computes the tensors that the closure captured, if they were pending.
    pub fn new(
        roots: &[Value],
        discarded: usize,
        trace: u32,
        leaf_of: &dyn Fn(&Value) -> Option<Leaf>,
        holders: &Arc<Holders>,
        is_written: impl Fn(usize) -> bool,
    ) -> Result<Self> {
        let Recording { graph, leaves, values } = Recording::new(roots, trace, |_| false);
        let is_constant = |leaf: usize| match leaf_of(&leaves[leaf]) {
            None => true,
            Some(Leaf::Var(var)) => !is_written(var),
            Some(Leaf::Input(_) | Leaf::Fed(_)) => false,
        };
        let fates = fold::choose(&graph, is_constant);
        evaluate(&leaves.iter().filter(|leaf| leaf_of(leaf).is_none()).collect::<Vec<_>>())?;

        let (mut program, mut folded) = (Self::default(), Vec::new());
        let (mut ids, mut slots) = (vec![0; fates.len()], FxHashMap::default());
        for (id, mut node) in graph.nodes.into_iter().enumerate().filter(|&(id, _)| fates[id] != Fate::Dead) {
            node.inputs.iter_mut().for_each(|input| *input = ids[*input]);
            match &mut node.op {
                _ if fates[id] == Fate::Folded => {
                    program.pass(&mut node, Source::Folded(folded.len()), false, true);
                    folded.extend(values[id].clone());
                }
                Op::Input(input) => match (leaf_of(&leaves[input.index]), is_constant(input.index)) {
                    (Some(Leaf::Input(input)), _) => program.pass(&mut node, Source::Input(input), false, false),
                    (Some(Leaf::Var(var)), is_kept) => program.pass(&mut node, Source::Var(var), !is_kept, is_kept),
                    (Some(Leaf::Fed(fed)), _) => {
                        program.fed.push((program.scalars.len(), fed, node.dtype));
                        node.op = Op::Scalar(program.add_scalar(0));
                    }
                    (None, _) => {
                        let captured = leaves[input.index].clone();
                        program.pass(&mut node, Source::Captured(captured), false, true);
                    }
                },
                // As arguments, so that kernels which differ only in their numbers share their code.
                Op::Constant(bits) => {
                    node.op =
                        Op::Scalar(*slots.entry((*bits, node.dtype)).or_insert_with(|| program.add_scalar(*bits)));
                }
                Op::Host(host) => {
                    program.functions.push(host.function(&[]).clone());
                    host.callee = Callee::Argument(program.functions.len() - 1);
                }
                _ => {}
            }
            ids[id] = program.graph.nodes.len();
            program.graph.nodes.push(node);
        }
        program.graph.outputs = graph.outputs.iter().map(|&output| ids[output]).collect();
        program.graph.discarded = discarded;
        program.constants = Constants::new(&folded, trace, leaf_of, holders);
        Ok(program)
    }

    /// Makes `node` the next argument.
    fn pass(&mut self, node: &mut Node, source: Source, donated: bool, is_constant: bool) {
        let input = graph::Input { index: self.sources.len(), layout: Layout::row_major(&[]), donated, is_constant };
        (node.op, node.inputs) = (Op::Input(Box::new(input)), Default::default());
        self.sources.push((source, node.dtype));
    }

    fn add_scalar(&mut self, bits: u64) -> usize {
        self.scalars.push(bits);
        self.scalars.len() - 1
    }
}
