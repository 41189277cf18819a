//! `frit inspect`.

use std::path::Path;

use frit::{DType, Persist, Tensor, Tensors};
use frit_onnx::{Model, Port, Size};
use serde_json::{Value, json};

use crate::arguments::Inspect;
use crate::{Failure, inputs, output};

/// One very long name must not push every other row aside.
const WIDEST_COLUMN: usize = 80;

struct Description {
    dtype: DType,
    shape: Vec<usize>,
}

impl Description {
    fn of(tensor: &Tensor) -> frit::Result<Self> {
        Ok(Self { dtype: tensor.dtype()?, shape: tensor.shape()? })
    }

    fn elements(&self) -> u64 {
        self.shape.iter().map(|&size| size as u64).product()
    }

    fn bytes(&self) -> u64 {
        self.elements() * self.dtype.size_in_bytes() as u64
    }
}

/// A tensor's name, and what it is or why frit cannot hold it.
type Row<'a> = (&'a str, frit::Result<Description>);

pub fn run(Inspect { file, json }: Inspect) -> Result<(), Failure> {
    if inputs::is_onnx(&file) {
        return onnx(&file, json);
    }
    let tensors = frit::load(file)?;
    if json { output::print_json(to_json(&rows(&tensors))) } else { output::print(to_table(&rows(&tensors))) }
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

fn to_table(rows: &[Row]) -> String {
    let names: Vec<String> = rows.iter().map(|(name, _)| name.escape_debug().collect()).collect();
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0).min(WIDEST_COLUMN);
    let line = |(name, (_, description)): (&String, &Row)| match description {
        Ok(Description { dtype, shape }) => format!("{name:width$}  {dtype:4}  {shape:?}\n"),
        Err(error) => format!("{name:width$}  {error}\n"),
    };
    let counted = |count: u64, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let totals = [
        counted(rows.len() as u64, "tensor"),
        counted(total(rows, Description::elements), "element"),
        counted(total(rows, Description::bytes), "byte"),
    ];
    names.iter().zip(rows).map(line).chain([totals.join(", ") + "\n"]).collect()
}

fn to_json(rows: &[Row]) -> Value {
    let entry = |(name, description): &Row| match description {
        Ok(it) => json!({"name": name, "dtype": it.dtype.to_string(), "shape": it.shape, "bytes": it.bytes()}),
        Err(error) => json!({"name": name, "error": error.to_string()}),
    };
    let tensors: Value = rows.iter().map(entry).collect();
    let (elements, bytes) = (total(rows, Description::elements), total(rows, Description::bytes));
    json!({"tensors": tensors, "elements": elements, "bytes": bytes})
}
