//! Replaces each call of a model's own function by its body, and finds the operators that are not supported.

use std::collections::BTreeSet;
use std::mem;

use frit::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Context, refuse, require};
use crate::file::proto::{Attribute, Function, Graph, Model, Node, Opsets};
use crate::ops;

/// How deep subgraphs and functions may lie in each other.
const MOST_LEVELS: usize = 48;
/// Functions that each call the next twice make a small file stand for a huge graph.
const MOST_EXPANDED_BYTES: u64 = 128 << 20;

/// The model's graph, with only supported operators in it and each node's opset filled in.
pub fn expand(model: Model) -> Result<Graph> {
    let Some(mut graph) = model.graph else { refuse!(Format, "the file has no graph: it is cut short, or not ONNX") };
    let functions = model.functions.iter().map(|function| (key(&function.signature), function)).collect();
    let mut expansion = Expansion { functions, ..Default::default() };
    assign_opsets(&mut graph.nodes, &[&model.opsets]);
    graph.nodes = expansion.nodes(mem::take(&mut graph.nodes), &model.opsets, 0)?;
    let unsupported = Vec::from_iter(expansion.unsupported);
    require!(unsupported.is_empty(), Format, "these operators are not supported: {}", unsupported.join(", "));
    Ok(graph)
}

fn key(call: &Node) -> [String; 3] {
    [&call.domain, &call.operator, &call.overload].map(String::clone)
}

fn subgraphs(node: &mut Node) -> impl Iterator<Item = &mut Graph> {
    node.attributes.iter_mut().filter_map(|attribute| attribute.graph.as_deref_mut())
}

/// Gives each node the first version of its domain in `imports`, or leaves it 0.
fn assign_opsets(nodes: &mut [Node], imports: &[&Opsets]) {
    for node in nodes {
        node.opset = imports.iter().find_map(|opsets| opsets.get(&node.domain)).copied().unwrap_or(0);
        subgraphs(node).for_each(|graph| assign_opsets(&mut graph.nodes, imports));
    }
}

#[derive(Default)]
struct Expansion<'a> {
    functions: FxHashMap<[String; 3], &'a Function>,
    /// The calls that are being expanded.
    open: Vec<[String; 3]>,
    calls: usize,
    bytes: u64,
    unsupported: BTreeSet<String>,
}

impl Expansion<'_> {
    fn nodes(&mut self, nodes: Vec<Node>, imports: &Opsets, level: usize) -> Result<Vec<Node>> {
        require!(level <= MOST_LEVELS, Format, "subgraphs and functions are nested more than {MOST_LEVELS} deep");
        let mut expanded = Vec::with_capacity(nodes.len());
        for mut node in nodes {
            let is_known = ops::find(&node).is_some();
            if !is_known && let Some(&function) = self.functions.get(&key(&node)) {
                require!(!self.open.contains(&key(&node)), Format, "the function `{}` calls itself", node.operator);
                let body = self.body(function, &node, imports).within(node.label())?;
                self.open.push(key(&node));
                expanded.extend(self.nodes(body, imports, level + 1)?);
                self.open.pop();
                continue;
            }
            if !is_known {
                let dot = if node.domain.is_empty() { "" } else { "." };
                self.unsupported.insert(format!("{}{dot}{}", node.domain, node.operator));
            }
            for graph in subgraphs(&mut node) {
                graph.nodes = self.nodes(mem::take(&mut graph.nodes), imports, level + 1)?;
            }
            expanded.push(node);
        }
        Ok(expanded)
    }

    /// The nodes of `function`, with the names and the attributes of `call`.
    fn body(&mut self, function: &Function, call: &Node, imports: &Opsets) -> Result<Vec<Node>> {
        let formal = &function.signature;
        let fits = call.inputs.len() <= formal.inputs.len() && call.outputs.len() <= formal.outputs.len();
        require!(
            fits,
            Format,
            "the function has only {} inputs and {} outputs",
            formal.inputs.len(),
            formal.outputs.len()
        );
        let mut attributes: FxHashMap<_, _> =
            formal.attributes.iter().map(|default| (&*default.name, default)).collect();
        let mut unset: FxHashSet<&str> =
            attributes.keys().copied().chain(function.attributes.iter().map(String::as_str)).collect();
        for given @ Attribute { name, .. } in &call.attributes {
            require!(unset.remove(&**name), Format, "the attribute `{name}` is not the function's, or is given twice");
            attributes.insert(name, given);
        }
        self.calls += 1;
        self.spend(function.bytes)?;

        let given = call.inputs.iter().cloned().chain(std::iter::repeat(String::new()));
        let mut names: FxHashMap<_, _> = formal.inputs.iter().cloned().zip(given).collect();
        let mut copies = Vec::new();
        for (inner, outer) in formal.outputs.iter().zip(&call.outputs).filter(|names| !names.1.is_empty()) {
            // An output may be an input, or another output.
            let source = names.entry(inner.clone()).or_insert_with(|| outer.clone());
            if source != outer {
                let (inputs, outputs) = (vec![source.clone()], vec![outer.clone()]);
                copies.push(Node {
                    operator: "Identity".into(),
                    inputs,
                    outputs,
                    opset: ops::NEWEST,
                    ..Node::default()
                });
            }
        }
        let mut nodes = function.nodes.clone();
        assign_opsets(&mut nodes, &[&function.opsets, imports]);
        let prefix = format!("{}#{}/", call.operator, self.calls);
        self.bind(&mut nodes, &Binding { names, prefix, attributes })?;
        nodes.extend(copies);
        Ok(nodes)
    }

    fn bind(&mut self, nodes: &mut [Node], binding: &Binding<'_>) -> Result<()> {
        for node in nodes {
            for name in node.inputs.iter_mut().chain(&mut node.outputs).chain([&mut node.name]) {
                self.rename(name, binding)?;
            }
            for graph in subgraphs(node) {
                let declared = graph.inputs.iter_mut().chain(&mut graph.outputs).map(|declared| &mut declared.name);
                for name in declared.chain(graph.initializers.iter_mut().map(|stored| &mut stored.name)) {
                    self.rename(name, binding)?;
                }
                self.bind(&mut graph.nodes, binding)?;
            }
            for attribute in mem::take(&mut node.attributes) {
                if attribute.reference.is_empty() {
                    node.attributes.push(attribute);
                } else if let Some(given) = binding.attributes.get(&*attribute.reference).copied() {
                    self.spend(given.bytes)?;
                    node.attributes.push(Attribute { name: attribute.name, ..given.clone() });
                }
            }
        }
        Ok(())
    }

    fn rename(&mut self, name: &mut String, binding: &Binding<'_>) -> Result<()> {
        if !name.is_empty() {
            *name = binding.names.get(name).cloned().unwrap_or_else(|| format!("{}{name}", binding.prefix));
        }
        self.spend(name.len() as u64)
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        self.bytes += bytes;
        let fits = self.bytes <= MOST_EXPANDED_BYTES;
        require!(fits, Format, "the functions expand to more than {} MiB", MOST_EXPANDED_BYTES >> 20);
        Ok(())
    }
}

/// What the names in a function's body mean in one call.
struct Binding<'a> {
    names: FxHashMap<String, String>,
    /// Makes the other names unique.
    prefix: String,
    /// Those of the call, or else the defaults.
    attributes: FxHashMap<&'a str, &'a Attribute>,
}
