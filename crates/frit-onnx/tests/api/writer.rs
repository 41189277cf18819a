//! Writes ONNX files. Each function gives a protobuf message, and the numbers are those of its fields.

use frit::prelude::*;

#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    fn varint(mut self, mut number: u64) -> Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    pub fn integer(self, field: u64, value: i64) -> Self {
        self.varint(field << 3).varint(value as u64)
    }

    pub fn integers(self, field: u64, values: &[i64]) -> Self {
        values.iter().fold(self, |message, &value| message.integer(field, value))
    }

    pub fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }

    pub fn each(self, field: u64, items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        items.into_iter().fold(self, |message, item| message.bytes(field, item))
    }

    /// Gives a node an attribute.
    pub fn with(self, name: &str, value: Message) -> Self {
        self.bytes(5, value.bytes(1, name))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn message() -> Message {
    Message::default()
}

pub fn integer(value: i64) -> Message {
    message().integer(20, 2).integer(3, value)
}

pub fn integers(values: &[i64]) -> Message {
    message().integer(20, 7).integers(8, values)
}

pub fn float(value: f32) -> Message {
    let mut attribute = message().integer(20, 1).varint(2 << 3 | 5);
    attribute.0.extend(value.to_le_bytes());
    attribute
}

pub fn text(value: &str) -> Message {
    message().integer(20, 3).bytes(4, value)
}

pub fn subgraph(graph: &Graph) -> Message {
    message().integer(20, 5).bytes(6, &graph.0)
}

/// From `"a b = Split x sizes"`, where `_` is an input that is left out, and `local.F` an operator of a domain.
pub fn node(line: &str) -> Message {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let mut words = call.split(' ').map(|word| if word == "_" { "" } else { word });
    let operator = words.next().unwrap();
    let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
    message().each(1, words).each(2, outputs.split(' ')).bytes(4, operator).bytes(7, domain)
}

/// A function of the domain `local`, from `"y = Name x"`.
pub fn function(signature: &str, nodes: impl IntoIterator<Item = Message>) -> Message {
    let (outputs, call) = signature.split_once(" = ").unwrap();
    let mut words = call.split(' ');
    message()
        .bytes(1, words.next().unwrap())
        .each(4, words)
        .each(5, outputs.split(' '))
        .each(7, nodes)
        .bytes(10, "local")
}

/// A tensor with no elements yet.
pub fn header(name: &str, element_type: i64, shape: &[i64]) -> Message {
    message().integers(1, shape).integer(2, element_type).bytes(8, name)
}

#[derive(Clone, Default)]
pub struct Graph(Message);

impl Graph {
    /// With inputs and outputs whose types are not declared.
    pub fn new(inputs: &str, outputs: &str) -> Self {
        let ports = |names: &str| names.split_whitespace().map(|name| message().bytes(1, name)).collect::<Vec<_>>();
        Self(message().each(11, ports(inputs)).each(12, ports(outputs)))
    }

    /// Adds an input of `f32`, whose sizes are numbers or names.
    pub fn input(self, name: &str, sizes: &[&str]) -> Self {
        Self(self.0.bytes(11, declaration(name, sizes)))
    }

    pub fn output(self, name: &str, sizes: &[&str]) -> Self {
        Self(self.0.bytes(12, declaration(name, sizes)))
    }

    pub fn node(self, node: Message) -> Self {
        Self(self.0.bytes(1, node))
    }

    /// Adds nodes that have no attributes, separated by semicolons.
    pub fn nodes(self, lines: &str) -> Self {
        lines.split(';').fold(self, |graph, line| graph.node(node(line.trim())))
    }

    pub fn stored(self, tensor: Message) -> Self {
        Self(self.0.bytes(5, tensor))
    }

    pub fn initializer(self, name: &str, tensor: &Tensor) -> Self {
        let shape: Vec<i64> = tensor.shape().unwrap().into_iter().map(|size| size as i64).collect();
        self.stored(match tensor.dtype().unwrap() {
            DType::F32 => header(name, 1, &shape).bytes(9, bytemuck::cast_slice(&tensor.to_vec::<f32>().unwrap())),
            DType::Bool => header(name, 9, &shape).integers(5, &tensor.to_dtype(DType::I64).to_vec().unwrap()),
            _ => header(name, 7, &shape).integers(7, &tensor.to_vec().unwrap()),
        })
    }

    pub fn scalar(self, name: &str, value: impl frit::Operand) -> Self {
        self.initializer(name, &Tensor::full((), value))
    }

    pub fn model(&self) -> Vec<u8> {
        self.model_with(20, [])
    }

    pub fn model_with(&self, opset: i64, functions: impl IntoIterator<Item = Message>) -> Vec<u8> {
        let imports = [("", opset), ("local", 1)];
        let imports = imports.map(|(domain, version)| message().bytes(1, domain).integer(2, version));
        message().integer(1, 10).each(8, imports).each(25, functions).bytes(7, &self.0).0
    }
}

fn declaration(name: &str, sizes: &[&str]) -> Message {
    let size = |size: &&str| size.parse().map_or(message().bytes(2, size), |number| message().integer(1, number));
    let tensor = message().integer(1, 1).bytes(2, message().each(1, sizes.iter().map(size)));
    message().bytes(1, name).bytes(2, message().bytes(1, tensor))
}
