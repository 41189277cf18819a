//! A node as its operator sees it. Reading an attribute consumes it, and one that is left over is an error.

use std::mem;

use frit::{DType, Result};

use super::body::Body;
use super::{Lowering, NEWEST, OLDEST, find};
use crate::error::{Context, refuse, require};
use crate::file::{dtype, proto};
use crate::graph::{Constant, Graph};
use crate::value::{Host, Number, Value};

/// Operators keep the numbers of an attribute in wider forms than the file does.
const MOST_LISTED: usize = 1 << 20;

/// Loads the attributes that are more than numbers.
pub trait Loader {
    fn constant(&mut self, stored: &proto::Tensor) -> Result<Constant>;
    fn graph(&mut self, source: proto::Graph) -> Result<Graph>;
}

pub struct Lowered {
    pub lowering: Lowering,
    /// Inputs, by position, that this opset writes as attributes.
    pub implied: Vec<(usize, Value)>,
    /// The values that its subgraphs read from outside.
    pub captured: Vec<String>,
}

pub fn lower(source: proto::Node, loader: &mut dyn Loader) -> Result<Lowered> {
    let operator = find(&source).expect("unsupported operators were refused when functions were expanded");
    // The other domain has only one version, which ONNX Runtime's tools do not always import.
    let (opset, is_standard) = (source.opset, source.domain.is_empty());
    require!(opset != 0 || !is_standard, Format, "the model imports no opset for the standard operators");
    let supported = if is_standard { OLDEST..=NEWEST } else { 0..=1 };
    require!(
        supported.contains(&opset),
        Format,
        "opset {opset} is not supported, only {} to {}",
        supported.start(),
        supported.end()
    );

    let mut node = Node { source, loader, implied: Vec::new(), captured: Vec::new() };
    node.refuse_inputs(*operator.inputs.end()..node.inputs())?;
    if let Some(extra) = (operator.outputs..node.outputs()).find(|&position| node.wants(position)) {
        refuse!(Format, "output {extra} is not supported");
    }
    let lowering = (operator.prepare)(&mut node)?;
    let is_given = |position| node.has(position) || node.implied.iter().any(|implied| implied.0 == position);
    if let Some(missing) = (0..*operator.inputs.start()).find(|&position| !is_given(position)) {
        refuse!(Format, "input {missing} is missing");
    }
    if let Some(attribute) = node.source.attributes.first() {
        refuse!(Format, "the attribute `{}` is not supported, or is given twice", attribute.name);
    }
    Ok(Lowered { lowering, implied: node.implied, captured: node.captured })
}

pub struct Node<'a> {
    source: proto::Node,
    loader: &'a mut dyn Loader,
    implied: Vec<(usize, Value)>,
    captured: Vec<String>,
}

/// ONNX's numbers for the types of attributes, and their names.
pub type Kind = (i64, &'static str);
pub const FLOAT: Kind = (1, "a float");
pub const INTEGER: Kind = (2, "an integer");
const TEXT: Kind = (3, "a string");
const TENSOR: Kind = (4, "a tensor");
const GRAPH: Kind = (5, "a graph");
pub const FLOATS: Kind = (6, "a list of floats");
pub const INTEGERS: Kind = (7, "a list of integers");
const TEXTS: Kind = (8, "a list of strings");

/// The value of an attribute that has no default.
pub fn needed<T>(name: &str, value: Option<T>) -> Result<T> {
    let Some(value) = value else { refuse!(Format, "the attribute `{name}` is missing") };
    Ok(value)
}

impl Node<'_> {
    pub fn opset(&self) -> i64 {
        self.source.opset
    }

    pub fn inputs(&self) -> usize {
        self.source.inputs.len()
    }

    pub fn outputs(&self) -> usize {
        self.source.outputs.len()
    }

    pub fn has(&self, input: usize) -> bool {
        self.source.inputs.get(input).is_some_and(|name| !name.is_empty())
    }

    pub fn wants(&self, output: usize) -> bool {
        self.source.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    pub fn refuse_inputs(&self, positions: impl IntoIterator<Item = usize>) -> Result<()> {
        let Some(position) = positions.into_iter().find(|&position| self.has(position)) else { return Ok(()) };
        refuse!(Format, "input {position}, `{}`, is not supported", self.source.inputs[position])
    }

    fn remove(&mut self, name: &str) -> Option<proto::Attribute> {
        let position = self.source.attributes.iter().position(|attribute| attribute.name == name)?;
        Some(self.source.attributes.remove(position))
    }

    fn take(&mut self, name: &str, kind: Kind) -> Result<Option<proto::Attribute>> {
        let Some(attribute) = self.remove(name) else { return Ok(None) };
        require!(
            attribute.reference.is_empty(),
            Format,
            "the attribute `{name}` refers to a function's, outside any function"
        );
        require!(attribute.kind == kind.0, Format, "the attribute `{name}` must be {}", kind.1);
        let count = attribute.integers.len() + attribute.floats.len();
        require!(
            count <= MOST_LISTED,
            Format,
            "the attribute `{name}` has {count} numbers, and the limit is {MOST_LISTED}"
        );
        Ok(Some(attribute))
    }

    /// Consumes an attribute that cannot change the result.
    pub fn pass_over(&mut self, name: &str) {
        self.remove(name);
    }

    /// Protobuf may leave out a number that is zero.
    pub fn optional_integer(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.take(name, INTEGER)?.map(|attribute| attribute.integers.last().copied().unwrap_or(0)))
    }

    pub fn integer(&mut self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_integer(name)?.unwrap_or(default))
    }

    pub fn integers(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.take(name, INTEGERS)?.map(|attribute| attribute.integers))
    }

    /// Consumes an integer of which only the default is implemented.
    pub fn only(&mut self, name: &str, default: i64) -> Result<()> {
        let value = self.integer(name, default)?;
        require!(value == default, Format, "the attribute `{name}` is {value}, but only {default} is supported");
        Ok(())
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        let value = self.integer(name, default.into())?;
        require!(value == 0 || value == 1, Format, "the attribute `{name}` must be 0 or 1, not {value}");
        Ok(value == 1)
    }

    /// An integer from `least` to `i32::MAX`, so that the product of two cannot overflow.
    pub fn count(&mut self, name: &str, least: i64, default: Option<i64>) -> Result<i64> {
        bounded(name, needed(name, self.optional_integer(name)?.or(default))?, least)
    }

    /// A list of those, which is empty if it is not given.
    pub fn counts(&mut self, name: &str, least: i64) -> Result<Vec<i64>> {
        self.integers(name)?.into_iter().flatten().map(|count| bounded(name, count, least)).collect()
    }

    pub fn optional_float(&mut self, name: &str) -> Result<Option<f64>> {
        Ok(self.take(name, FLOAT)?.map(|attribute| attribute.floats.last().map_or(0.0, |&float| float.into())))
    }

    pub fn float(&mut self, name: &str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default.into()))
    }

    pub fn floats(&mut self, name: &str) -> Result<Vec<f64>> {
        Ok(self.take(name, FLOATS)?.into_iter().flat_map(|attribute| attribute.floats).map(f64::from).collect())
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.take(name, TEXT)?.map(|mut attribute| attribute.texts.pop().unwrap_or_default()))
    }

    pub fn texts(&mut self, name: &str) -> Result<Option<Vec<String>>> {
        Ok(self.take(name, TEXTS)?.map(|attribute| attribute.texts))
    }

    /// The meaning of a string. The first choice is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.text(name)? else { return Ok(choices[0].1) };
        let Some(chosen) = choices.iter().find(|choice| choice.0 == text) else {
            let known: Vec<_> = choices.iter().map(|choice| choice.0).collect();
            refuse!(Format, "the attribute `{name}` is {text:?}, which is not one of {known:?}");
        };
        Ok(chosen.1)
    }

    /// An element type, for which zero means none.
    pub fn dtype(&mut self, name: &str) -> Result<Option<DType>> {
        self.optional_integer(name)?.filter(|&number| number != 0).map(dtype).transpose()
    }

    pub fn constant(&mut self, name: &str) -> Result<Option<Constant>> {
        let Some(attribute) = self.take(name, TENSOR)? else { return Ok(None) };
        let stored = needed(name, attribute.tensor)?;
        self.loader.constant(&stored).within(format_args!("the attribute `{name}`")).map(Some)
    }

    /// A number or a list of numbers as a constant.
    pub fn listed_constant(&mut self, name: &str, kind: Kind) -> Result<Option<Constant>> {
        let Some(proto::Attribute { mut floats, mut integers, .. }) = self.take(name, kind)? else { return Ok(None) };
        // Protobuf may leave out a number that is zero.
        match kind {
            FLOAT if floats.is_empty() => floats.push(0.0),
            INTEGER if integers.is_empty() => integers.push(0),
            _ => {}
        }
        let count = Some((floats.len() + integers.len()) as i64).filter(|_| [FLOATS, INTEGERS].contains(&kind));
        let element_type = if [FLOAT, FLOATS].contains(&kind) { 1 } else { 7 };
        let (shape, bytes) = (Vec::from_iter(count), bytemuck::cast_slice(&floats).to_vec());
        self.loader.constant(&proto::Tensor { shape, element_type, bytes, integers, ..Default::default() }).map(Some)
    }

    /// The same as a setting, which is on the host however long it is.
    fn numbers(&mut self, name: &str, kind: Kind) -> Result<Option<Host>> {
        Ok(match kind {
            FLOAT => self.optional_float(name)?.map(|float| Host::scalar(DType::F32, Number::Real(float))),
            INTEGER => self.optional_integer(name)?.map(|integer| Host::scalar(DType::I64, integer)),
            INTEGERS => self.integers(name)?.map(|list| Host::vector(DType::I64, list.into_iter().map(Number::from))),
            _ => self.take(name, kind)?.map(|attribute| {
                Host::vector(DType::F32, attribute.floats.into_iter().map(|float| Number::Real(float.into())))
            }),
        })
    }

    /// Before the opset `since`, the input at `position` was the attribute `name`.
    pub fn became_input(&mut self, since: i64, position: usize, name: &str, kind: Kind) -> Result<()> {
        if self.opset() < since {
            require!(
                !self.has(position),
                Format,
                "before opset {since}, `{name}` is an attribute and not input {position}"
            );
            let value = self.numbers(name, kind)?;
            self.implied.extend(value.map(|host| (position, host.into())));
        }
        Ok(())
    }

    pub fn body(&mut self, name: &str) -> Result<Body> {
        let mut source = needed(name, self.take(name, GRAPH)?.and_then(|attribute| attribute.graph))?;
        let outputs = source.outputs.iter_mut().map(|output| mem::take(&mut output.r#type.tensor)).collect();
        let graph = self.loader.graph(*source).within(format_args!("in `{name}`"))?;
        let first_captured = self.captured.len();
        self.captured.extend(graph.captured.iter().map(|captured| captured.0.clone()));
        Ok(Body { graph, first_captured, outputs })
    }
}

fn bounded(name: &str, count: i64, least: i64) -> Result<i64> {
    let most = i32::MAX.into();
    require!(
        (least..=most).contains(&count),
        Format,
        "the attribute `{name}` must be from {least} to {most}, not {count}"
    );
    Ok(count)
}
