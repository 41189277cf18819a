//! The parts of ONNX's messages that matter to running a model.

use frit::Result;
use rustc_hash::FxHashMap;

use super::wire::{Field, Message};
use crate::error::refuse;
use crate::{Size, memory};

/// Says what each numbered field does to a message.
macro_rules! fields {
    ($type:ty, |$message:ident, $field:ident| { $($number:pat => $action:expr,)* }) => {
        impl Message for $type {
            fn take(&mut self, number: u64, $field: Field<'_, '_>) -> Result<()> {
                let $message = self;
                match number {
                    $($number => $action,)*
                    _ => {}
                }
                Ok(())
            }
        }
    };
}

#[derive(Default)]
pub struct Model {
    pub graph: Option<Graph>,
    pub opsets: Opsets,
    pub functions: Vec<Function>,
}

fields!(Model, |model, field| {
    7 => model.graph = Some(field.message()?),
    8 => import(&mut model.opsets, field)?,
    25 => model.functions.push(field.weighed().map(|(function, bytes)| Function { bytes, ..function })?),
});

/// The version of each domain.
pub type Opsets = FxHashMap<String, i64>;

/// The first version of a domain holds.
fn import(opsets: &mut Opsets, field: Field<'_, '_>) -> Result<()> {
    let Opset { domain, version } = field.message()?;
    opsets.entry(domain).or_insert(version);
    Ok(())
}

#[derive(Default)]
struct Opset {
    domain: String,
    version: i64,
}

fields!(Opset, |opset, field| {
    1 => opset.domain = domain(field)?,
    2 => opset.version = field.integer()?,
});

/// The standard domain has two spellings, of which this keeps the empty one.
fn domain(field: Field<'_, '_>) -> Result<String> {
    Ok(Some(field.text()?).filter(|domain| domain != "ai.onnx").unwrap_or_default())
}

#[derive(Default)]
pub struct Function {
    /// The call that it answers, with its formal inputs and outputs, and the defaults of its attributes.
    pub signature: Node,
    /// The attributes that have no default.
    pub attributes: Vec<String>,
    pub nodes: Vec<Node>,
    pub opsets: Opsets,
    /// The memory that a copy of it takes.
    pub bytes: u64,
}

fields!(Function, |function, field| {
    1 => function.signature.operator = field.text()?,
    4 => function.signature.inputs.push(field.text()?),
    5 => function.signature.outputs.push(field.text()?),
    6 => function.attributes.push(field.text()?),
    7 => function.nodes.push(field.message()?),
    9 => import(&mut function.opsets, field)?,
    10 => function.signature.domain = domain(field)?,
    11 => function.signature.attributes.push(attribute(field)?),
    13 => function.signature.overload = field.text()?,
});

#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub initializers: Vec<Tensor>,
    pub inputs: Vec<Declaration>,
    pub outputs: Vec<Declaration>,
}

fields!(Graph, |graph, field| {
    1 => graph.nodes.push(field.message()?),
    5 => graph.initializers.push(field.message()?),
    11 => graph.inputs.push(field.message()?),
    12 => graph.outputs.push(field.message()?),
    15 => refuse!(Format, "sparse initializers are not supported"),
});

#[derive(Clone, Default)]
pub struct Node {
    pub name: String,
    pub domain: String,
    pub operator: String,
    pub overload: String,
    /// An empty name stands for one that is left out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<Attribute>,
    /// The version of its domain, which is filled in when functions are expanded.
    pub opset: i64,
}

fields!(Node, |node, field| {
    1 => node.inputs.push(field.text()?),
    2 => node.outputs.push(field.text()?),
    3 => node.name = field.text()?,
    4 => node.operator = field.text()?,
    5 => node.attributes.push(attribute(field)?),
    7 => node.domain = domain(field)?,
    8 => node.overload = field.text()?,
});

impl Node {
    /// How errors name it. One with no name is known by its first output.
    pub fn label(&self) -> String {
        let name = [&self.name].into_iter().chain(&self.outputs).find(|name| !name.is_empty());
        format!("node `{}` ({})", name.map_or("", |name| name), self.operator)
    }
}

#[derive(Clone, Default)]
pub struct Attribute {
    pub name: String,
    /// ONNX's number for its type.
    pub kind: i64,
    /// The attribute of the enclosing function that it stands for, if any.
    pub reference: String,
    pub integers: Vec<i64>,
    pub floats: Vec<f32>,
    pub texts: Vec<String>,
    pub tensor: Option<Box<Tensor>>,
    pub graph: Option<Box<Graph>>,
    /// The memory that a copy of it takes.
    pub bytes: u64,
}

fields!(Attribute, |attribute, field| {
    1 => attribute.name = field.text()?,
    2 | 7 => field.floats(&mut attribute.floats)?,
    3 | 8 => field.integers(&mut attribute.integers)?,
    4 | 9 => attribute.texts.push(field.text()?),
    5 => attribute.tensor = Some(Box::new(field.message()?)),
    6 => attribute.graph = Some(Box::new(field.message()?)),
    20 => attribute.kind = field.integer()?,
    21 => attribute.reference = field.text()?,
});

fn attribute(field: Field<'_, '_>) -> Result<Attribute> {
    field.weighed().map(|(attribute, bytes)| Attribute { bytes, ..attribute })
}

#[derive(Clone, Default)]
pub struct Tensor {
    pub name: String,
    pub shape: Vec<i64>,
    pub element_type: i64,
    /// The little-endian bytes of a small tensor.
    pub bytes: Vec<u8>,
    /// Where those of a larger one start in the file, and how many there are.
    pub spans: Vec<(u64, u64)>,
    /// Elements that are written as integers, which includes the bits of 16-bit floats.
    pub integers: Vec<i64>,
    /// The element type that the field with its elements is meant for, if that is `float_data` or `double_data`.
    pub float_type: Option<i64>,
    pub is_external: bool,
    pub external: Vec<Entry>,
}

/// Reading this much at once costs less than coming back for it.
const MOST_INLINE_BYTES: u64 = 4096;

impl Tensor {
    fn append(&mut self, field: Field<'_, '_>, float_type: Option<i64>) -> Result<()> {
        self.float_type = float_type.or(self.float_type);
        if field.length() <= MOST_INLINE_BYTES && self.spans.is_empty() {
            return memory::extend(&mut self.bytes, field.bytes()?);
        }
        memory::extend(&mut self.spans, [field.defer()])
    }
}

fields!(Tensor, |tensor, field| {
    1 => field.integers(&mut tensor.shape)?,
    2 => tensor.element_type = field.integer()?,
    3 => refuse!(Format, "tensors in segments are not supported"),
    4 => tensor.append(field, Some(1))?,
    9 => tensor.append(field, None)?,
    10 => tensor.append(field, Some(11))?,
    5 | 7 | 11 => field.integers(&mut tensor.integers)?,
    8 => tensor.name = field.text()?,
    13 => tensor.external.push(field.message()?),
    14 => tensor.is_external = field.integer()? == 1,
});

#[derive(Clone, Default)]
pub struct Entry {
    pub key: String,
    pub value: String,
}

fields!(Entry, |entry, field| {
    1 => entry.key = field.text()?,
    2 => entry.value = field.text()?,
});

/// An input or an output of a graph.
#[derive(Clone, Default)]
pub struct Declaration {
    pub name: String,
    pub r#type: Type,
}

fields!(Declaration, |declaration, field| {
    1 => declaration.name = field.text()?,
    2 => declaration.r#type = field.message()?,
});

#[derive(Clone, Default)]
pub struct Type {
    pub tensor: TensorType,
    pub is_optional: bool,
    /// What it is, if not a tensor.
    pub other: Option<&'static str>,
}

fields!(Type, |r#type, field| {
    1 => r#type.tensor = field.message()?,
    4 => r#type.other = Some("a sequence"),
    5 => r#type.other = Some("a map"),
    7 => r#type.other = Some("of an opaque type"),
    8 => r#type.other = Some("a sparse tensor"),
    9 => *r#type = Type { is_optional: true, ..field.message::<Optional>()?.0 },
});

#[derive(Default)]
struct Optional(Type);

fields!(Optional, |optional, field| {
    1 => optional.0 = field.message()?,
});

#[derive(Clone, Default)]
pub struct TensorType {
    /// Zero if it is not declared.
    pub element_type: i64,
    pub shape: Option<Vec<Size>>,
}

fields!(TensorType, |tensor, field| {
    1 => tensor.element_type = field.integer()?,
    2 => tensor.shape = Some(field.message()?),
});

fields!(Vec<Size>, |shape, field| {
    1 => shape.push(field.message::<Option<Size>>()?.unwrap_or(Size::Unknown)),
});

// Some exporters write an unknown size as -1, or give them all one name that means nothing.
fields!(Option<Size>, |size, field| {
    1 => *size = usize::try_from(field.integer()?).ok().map(Size::Fixed),
    2 => *size = Some(field.text()?).filter(|name| !["", "?", "None", "-1"].contains(&&**name)).map(Size::Named),
});
