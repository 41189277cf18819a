//! Users' rewrite rules.
//!
//! The pattern is recorded on its examples, to find places that have the same kinds of node. At each of those it is
//! recorded again on the tensors that are there, and only a match in every size, axis and number is replaced.

use std::mem::discriminant;
use std::sync::Arc;

use frit_ir::graph::{Node, NodeId, Op};
use frit_ir::{Result, ScalarOp};
use smallvec::smallvec;

use super::function::Closure;
use super::recording::Recording;
use crate::generator::Generator;
use crate::node::{Content, Type, Unreadable, Value};
use crate::record::{node_of, require};
use crate::transforms::on_lists;
use crate::{Tensor, tracer};

/// Matching recurses once for each.
const MOST_PATTERN_NODES: usize = 512;

pub(super) struct Rewrite<'a> {
    examples: Result<Vec<Type>>,
    pattern: Closure<'a>,
    replacement: Closure<'a>,
}

impl<'a> Rewrite<'a> {
    pub fn new<const N: usize>(
        examples: Result<Vec<Tensor>>,
        pattern: impl Fn([Tensor; N]) -> Result<Tensor> + Send + Sync + 'a,
        replacement: impl Fn([Tensor; N]) -> Result<Tensor> + Send + Sync + 'a,
    ) -> Self {
        Self {
            examples: examples.and_then(|all| all.iter().map(|example| Ok(example.value()?.kind().clone())).collect()),
            pattern: Box::new(move |inputs| on_lists(&pattern)(inputs)),
            replacement: Box::new(move |inputs| on_lists(&replacement)(inputs)),
        }
    }

    /// `roots`, recorded again wherever something behind them is replaced.
    pub fn apply(&self, roots: &[Value]) -> Result<Vec<Value>> {
        let wildcard =
            |kind: Type| node_of(None, Content::Unread(Arc::new(Unreadable("a wildcard"))), smallvec![kind])?.0;
        let wildcards: Vec<Value> = self.examples.clone()?.into_iter().map(wildcard).collect::<Result<_>>()?;
        let outline = self.pattern_on(&wildcards)?;
        let is_used = |wildcard: &Value| outline.leaves.iter().any(|leaf| leaf.identity() == wildcard.identity());
        require!(wildcards.iter().all(is_used), Other, "a rewrite's pattern must use each of its inputs");
        let root = &outline.graph.nodes[past_identities(&outline, outline.graph.outputs[0])];
        require!(!matches!(root.op, Op::Input(_)), Other, "a rewrite's pattern must compute something");

        let subject = Recording::new(roots, tracer::serial(), |_| false);
        let mut rewriter = Rewriter { subject: &subject, repeated: Vec::new(), replaced: Vec::new() };
        for (id, node) in subject.graph.nodes.iter().enumerate() {
            let found = is_alike(root, node).then(|| self.find(&outline, &wildcards, &subject, id)).flatten();
            let replacement = found.map(|found| self.replacement_for(node, &found, &rewriter)).transpose()?;
            rewriter.push(id, replacement)?;
        }
        let replacements = rewriter.replaced.iter().flatten().count();
        tracing::info!(replacements, "applied a rewrite rule");
        subject.graph.outputs.iter().map(|&output| rewriter.tensor(output).0).collect()
    }

    fn pattern_on(&self, inputs: &[Value]) -> Result<Recording> {
        let generator = Generator::current();
        let result = (self.pattern)(inputs.iter().map(|input| Tensor(Ok(input.clone()))).collect());
        generator.install();
        let result = result?.remove(0).0?;
        let is_input = |value: &Value| inputs.iter().any(|input| input.identity() == value.identity());
        let recording = Recording::new(&[result], tracer::serial(), is_input);
        let count = recording.values.len();
        require!(
            count <= MOST_PATTERN_NODES,
            Other,
            "a rewrite's pattern has {count} nodes, over {MOST_PATTERN_NODES}"
        );
        Ok(recording)
    }

    /// The nodes on which the pattern gives the node `root`.
    fn find(&self, outline: &Recording, wildcards: &[Value], subject: &Recording, root: NodeId) -> Option<Vec<NodeId>> {
        let found = Matcher::run(outline, wildcards, subject, root, is_alike)?;
        let value = |&id: &NodeId| subject.values[id].clone();
        let exact = self.pattern_on(&found.iter().map(value).collect::<Option<Vec<_>>>()?).ok()?;
        let is_equal =
            |left: &Node, right: &Node| (&left.op, left.dtype, &left.shape) == (&right.op, right.dtype, &right.shape);
        Matcher::run(&exact, &[], subject, root, is_equal).map(|_| found)
    }

    fn replacement_for(&self, node: &Node, inputs: &[NodeId], rewriter: &Rewriter) -> Result<Tensor> {
        let replacement = (self.replacement)(inputs.iter().map(|&input| rewriter.tensor(input)).collect())?.remove(0);
        let (Type { dtype, shape }, Node { dtype: old_dtype, shape: old_shape, .. }) =
            (replacement.value()?.kind(), node);
        require!(dtype == old_dtype, DType, "a rewrite's pattern gives {old_dtype}, but its replacement gives {dtype}");
        require!(
            shape == old_shape,
            Shape,
            "a rewrite's pattern gives {old_shape:?}, but its replacement gives {shape:?}"
        );
        Ok(replacement)
    }
}

/// The subject's nodes so far, where they have changed.
struct Rewriter<'a> {
    subject: &'a Recording,
    /// Recorded again on inputs that have changed.
    repeated: Vec<Option<Tensor>>,
    replaced: Vec<Option<Tensor>>,
}

impl Rewriter<'_> {
    fn push(&mut self, id: NodeId, replacement: Option<Tensor>) -> Result<()> {
        let node = &self.subject.graph.nodes[id];
        // A further output comes from the node itself, even if its first has been replaced.
        let is_sibling = matches!(node.op, Op::Output(_));
        let has_changed =
            |&input: &NodeId| self.repeated[input].is_some() || !is_sibling && self.replaced[input].is_some();
        let input = |input| if is_sibling { self.unreplaced(input) } else { self.tensor(input) };
        let repeated = node.inputs.iter().any(has_changed).then(|| self.subject.repeat_node(id, input, |size| size));
        self.repeated.push(repeated.transpose()?);
        self.replaced.push(replacement);
        Ok(())
    }

    fn tensor(&self, id: NodeId) -> Tensor {
        self.replaced[id].clone().unwrap_or_else(|| self.unreplaced(id))
    }

    fn unreplaced(&self, id: NodeId) -> Tensor {
        let number = || self.subject.repeat_node(id, |_| unreachable!("a number has no inputs"), |size| size).into();
        let original = || self.subject.values[id].clone().map_or_else(number, |value| Tensor(Ok(value)));
        self.repeated[id].clone().unwrap_or_else(original)
    }
}

fn is_alike(left: &Node, right: &Node) -> bool {
    match (&left.op, &right.op) {
        (Op::Map(left), Op::Map(right)) => left == right,
        (Op::Reduce(left, _), Op::Reduce(right, _)) => left == right,
        (left, right) => discriminant(left) == discriminant(right),
    }
}

/// An identity is there only for gradients, which have been taken by now.
fn past_identities(recording: &Recording, mut id: NodeId) -> NodeId {
    while matches!(recording.graph.nodes[id].op, Op::Identity) {
        id = recording.graph.nodes[id].inputs[0];
    }
    id
}

struct Matcher<'a> {
    pattern: &'a Recording,
    wildcards: &'a [Value],
    subject: &'a Recording,
    agree: fn(&Node, &Node) -> bool,
    /// The subject's node for each of the pattern's, and then for each wildcard.
    pairs: Vec<Option<NodeId>>,
}

impl<'a> Matcher<'a> {
    /// The node that each wildcard stands for.
    fn run(
        pattern: &'a Recording,
        wildcards: &'a [Value],
        subject: &'a Recording,
        root: NodeId,
        agree: fn(&Node, &Node) -> bool,
    ) -> Option<Vec<NodeId>> {
        let pairs = vec![None; pattern.values.len() + wildcards.len()];
        let mut matcher = Self { pattern, wildcards, subject, agree, pairs };
        let matches = matcher.unify(pattern.graph.outputs[0], root);
        matches.then(|| matcher.pairs[pattern.values.len()..].iter().copied().collect())?
    }

    fn unify(&mut self, own: NodeId, other: NodeId) -> bool {
        let (own, other) = (past_identities(self.pattern, own), past_identities(self.subject, other));
        let (node, found) = (&self.pattern.graph.nodes[own], &self.subject.graph.nodes[other]);
        if let Op::Input(input) = &node.op {
            let identity = self.pattern.leaves[input.index].identity();
            return match self.wildcards.iter().position(|wildcard| wildcard.identity() == identity) {
                Some(wildcard) => *self.pairs[self.pattern.values.len() + wildcard].get_or_insert(other) == other,
                None => self.subject.values[other].as_ref().map(Value::identity) == Some(identity),
            };
        }
        if self.pairs[own] == Some(other) {
            return true;
        }
        if node.inputs.len() != found.inputs.len() || !(self.agree)(node, found) {
            return false;
        }
        let before = matches!(node.op, Op::Map(ScalarOp::Add | ScalarOp::Mul)).then(|| self.pairs.clone());
        let matches = self.unify_all(node.inputs.iter().zip(&found.inputs))
            || before.is_some_and(|before| {
                self.pairs = before;
                self.unify_all(node.inputs.iter().zip(found.inputs.iter().rev()))
            });
        self.pairs[own] = matches.then_some(other);
        matches
    }

    fn unify_all<'b>(&mut self, mut pairs: impl Iterator<Item = (&'b NodeId, &'b NodeId)>) -> bool {
        pairs.all(|(&own, &other)| self.unify(own, other))
    }
}
