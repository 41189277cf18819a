//! From a file's graph to one that can run: names become slots, and nodes lowerings.

use frit::Result;
use rustc_hash::FxHashMap;

use super::uses::Uses;
use crate::error::{Context, refuse, require};
use crate::file::{File, proto};
use crate::graph::{Constant, Graph, Slot, Source, Step, Store};
use crate::ops::{self, Loader, Lowered};
use crate::value::Value;

/// `source` has been through `expand`, which bounds how deep this recurses.
pub fn build(source: proto::Graph, file: File<'_>) -> Result<(Graph, Store)> {
    let mut builder = Builder { file, uses: Uses::of(&source), store: Store::default(), scopes: Vec::new() };
    Ok((builder.graph(source)?, builder.store))
}

struct Builder<'a> {
    file: File<'a>,
    uses: Uses,
    store: Store,
    /// The graphs around the one that is being built.
    scopes: Vec<Scope>,
}

#[derive(Default)]
struct Scope {
    slots: FxHashMap<String, Slot>,
    captured: Vec<(String, Slot)>,
}

impl Scope {
    fn define(&mut self, name: &str) -> Result<Slot> {
        let slot = self.slots.len();
        require!(self.slots.insert(name.into(), slot).is_none(), Format, "the value `{name}` is defined twice");
        Ok(slot)
    }
}

impl Loader for Builder<'_> {
    fn constant(&mut self, stored: &proto::Tensor) -> Result<Constant> {
        let (tensor, host) = self.file.tensor(stored)?;
        Ok(self.store.constant(tensor, host))
    }

    fn graph(&mut self, source: proto::Graph) -> Result<Graph> {
        let mut scope = Scope::default();
        source.inputs.iter().try_for_each(|input| scope.define(&input.name).map(drop))?;
        let (mut constants, mut defaults) = (Vec::new(), scope.slots.clone());
        for stored in &source.initializers {
            let name = &stored.name;
            let slot = defaults.remove(name).map_or_else(|| scope.define(name), Ok)?;
            let (tensor, host) = self.file.tensor(stored).within(format_args!("initializer `{name}`"))?;
            let role = self.uses.role(name, &tensor, host.is_some())?;
            constants.push((slot, self.store.initializer(name, tensor, host, role)));
        }
        // Nodes may come in any order, so all their outputs are named first.
        let mut define =
            |name: &String| Some(name).filter(|name| !name.is_empty()).map(|name| scope.define(name)).transpose();
        let written = source.nodes.iter().map(|node| node.outputs.iter().map(&mut define).collect());
        let written: Vec<_> = written.collect::<Result<_>>()?;

        self.scopes.push(scope);
        let mut steps = Vec::with_capacity(source.nodes.len());
        for (node, outputs) in source.nodes.into_iter().zip(written) {
            let label = node.label();
            steps.push(self.step(node, label.clone(), outputs).within(label)?);
        }
        let outputs = source.outputs.iter().map(|output| self.slot(&output.name)).collect::<Result<Vec<_>>>();
        let outputs = outputs.within("the graph's outputs")?;
        let Scope { slots, captured } = self.scopes.pop().expect("the scope was pushed above");
        Graph::new(slots.len(), source.inputs.len(), captured, constants, steps, outputs)
    }
}

impl Builder<'_> {
    fn step(&mut self, node: proto::Node, label: String, outputs: Vec<Option<Slot>>) -> Result<Step> {
        let source = |name: &String| {
            if name.is_empty() { Ok(Source::Fixed(Value::Absent)) } else { self.slot(name).map(Source::Slot) }
        };
        let mut inputs = node.inputs.iter().map(source).collect::<Result<Vec<_>>>()?;
        let Lowered { lowering, implied, captured } = ops::lower(node, self)?;
        for (position, value) in implied {
            inputs.resize_with(inputs.len().max(position + 1), || Source::Fixed(Value::Absent));
            inputs[position] = Source::Fixed(value);
        }
        let captured = captured.iter().map(|name| self.slot(name)).collect::<Result<_>>()?;
        Ok(Step { label, lowering, inputs, captured, outputs, dying: Vec::new() })
    }

    /// The slot of a value in the innermost graph, which captures it if it is defined further out.
    fn slot(&mut self, name: &str) -> Result<Slot> {
        let (scope, outer) = self.scopes.split_last_mut().expect("a graph is being built");
        if let Some(&slot) = scope.slots.get(name) {
            return Ok(slot);
        }
        if !outer.iter().any(|scope| scope.slots.contains_key(name)) {
            refuse!(Format, "nothing defines the value `{name}`");
        }
        let slot = scope.define(name)?;
        scope.captured.push((name.into(), slot));
        Ok(slot)
    }
}
