//! `frit inspect`.

use std::path::Path;

use frit::{DType, Persist, Quantization, Tensor, Tensors, gguf};
use frit_onnx::{Model, Port, Size};
use serde_json::{Value, json};

use crate::arguments::Inspect;
use crate::{Failure, files, output};

/// One very long name must not push every other row aside.
const WIDEST_COLUMN: usize = 80;

struct Description {
    dtype: DType,
    quantization: Option<Quantization>,
    shape: Vec<usize>,
}

impl Description {
    fn of(tensor: &Tensor) -> frit::Result<Self> {
        Ok(Self { dtype: tensor.dtype()?, quantization: tensor.quantization(), shape: tensor.shape()? })
    }

    fn elements(&self) -> u64 {
        self.shape.iter().map(|&size| size as u64).product()
    }

    fn bytes(&self) -> u64 {
        match self.quantization {
            Some(format) => self.elements() / format.block_length() as u64 * format.block_bytes() as u64,
            None => self.elements() * self.dtype.size_in_bytes() as u64,
        }
    }

    /// How its values are stored.
    fn form(&self) -> String {
        self.quantization.map_or(self.dtype.to_string(), |format| format.to_string())
    }
}

/// A tensor's name, and what it is or why frit cannot hold it.
type Row<'a> = (&'a str, frit::Result<Description>);

pub fn run(Inspect { file, json }: Inspect) -> Result<(), Failure> {
    if files::is_onnx(&file) {
        return onnx(&file, json);
    }
    if files::has_extension(&file, "gguf") {
        return gguf(&file, json);
    }
    let tensors = frit::load(file)?;
    if json { output::print_json(to_json(&rows(&tensors))) } else { output::print(to_table(&rows(&tensors))) }
}

fn gguf(file: &Path, json: bool) -> Result<(), Failure> {
    let (metadata, tensors) = gguf::load(file)?;
    if json {
        let mut result = to_json(&rows(&tensors));
        result["metadata"] = metadata.iter().map(|(key, value)| (key, value_to_json(value))).collect();
        return output::print_json(result);
    }
    let lines = columns(metadata.iter().map(|(key, value)| (key, value.to_string())));
    let gap = if lines.is_empty() { "" } else { "\n" };
    output::print(lines + gap + &to_table(&rows(&tensors)))
}

/// Of an array, only the length is given.
fn value_to_json(value: &gguf::Value) -> Value {
    match value {
        gguf::Value::Array(array) => json!({"length": array.len()}),
        gguf::Value::String(text) => json!(text),
        // A number that is not finite is `null`.
        other => other.to_string().parse().unwrap_or_default(),
    }
}

fn onnx(file: &Path, json: bool) -> Result<(), Failure> {
    let model = Model::load(file)?;
    let weights = model.state_dict();
    // Older exporters list each weight as an input too.
    let inputs = model.inputs().iter().filter(|input| !weights.contains(input.name()));
    if json {
        let mut result = to_json(&rows(&weights));
        result["inputs"] = inputs.map(port_to_json).collect();
        result["outputs"] = model.outputs().iter().map(port_to_json).collect();
        return output::print_json(result);
    }
    let ports = inputs.map(|port| ("input", port)).chain(model.outputs().iter().map(|port| ("output", port)));
    let line = |(role, port): (&str, &Port)| {
        output::printable(&format!("{role:8}{port}")) + if port.is_optional() { ", optional\n" } else { "\n" }
    };
    let lines: String = ports.map(line).collect();
    output::print(lines + "\n" + &to_table(&rows(&weights)))
}

fn port_to_json(port: &Port) -> Value {
    let size = |size: &Size| match size {
        Size::Fixed(size) => json!(size),
        Size::Named(name) => json!(name),
        _ => Value::Null,
    };
    let shape = port.shape().map(|shape| shape.iter().map(size).collect::<Value>());
    let dtype = port.dtype().map(|dtype| dtype.to_string());
    json!({"name": port.name(), "dtype": dtype, "shape": shape, "optional": port.is_optional()})
}

fn rows(tensors: &Tensors) -> Vec<Row<'_>> {
    tensors.iter().map(|(name, tensor)| (name, Description::of(tensor))).collect()
}

fn total(rows: &[Row], measure: fn(&Description) -> u64) -> u64 {
    rows.iter().flat_map(|(_, description)| description).map(measure).fold(0, u64::saturating_add)
}

/// A line for each name, with what is said of it lined up.
fn columns<'a>(rows: impl Iterator<Item = (&'a str, String)>) -> String {
    let rows: Vec<(String, String)> = rows.map(|(name, rest)| (name.escape_debug().collect(), rest)).collect();
    let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(WIDEST_COLUMN);
    rows.iter().map(|(name, rest)| format!("{name:width$}  {rest}\n")).collect()
}

fn to_table(rows: &[Row]) -> String {
    let lines = columns(rows.iter().map(|(name, description)| match description {
        Ok(it) => (*name, format!("{:4}  {:?}", it.form(), it.shape)),
        Err(error) => (*name, output::message(error)),
    }));
    let counted = |count: u64, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let totals = [
        counted(rows.len() as u64, "tensor"),
        counted(total(rows, Description::elements), "element"),
        counted(total(rows, Description::bytes), "byte"),
    ];
    lines + &totals.join(", ") + "\n"
}

fn to_json(rows: &[Row]) -> Value {
    let entry = |(name, description): &Row| match description {
        Ok(it) => json!({"name": name, "dtype": it.form(), "shape": it.shape, "bytes": it.bytes()}),
        Err(error) => json!({"name": name, "error": output::message(error)}),
    };
    let tensors: Value = rows.iter().map(entry).collect();
    let (elements, bytes) = (total(rows, Description::elements), total(rows, Description::bytes));
    json!({"tensors": tensors, "elements": elements, "bytes": bytes})
}
