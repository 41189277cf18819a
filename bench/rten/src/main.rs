//! rten's side of the race. It runs the ONNX file of each row.

use std::fs;
use std::path::Path;

use rten::{ModelOptions, Value};
use rten_tensor::Tensor;
use rten_tensor::prelude::*;
use safetensors::{Dtype, SafeTensors};
use worker::{Result, Run};

fn prepare(name: &str, folder: &Path) -> Result<Option<Run<Value>>> {
    let model = ModelOptions::with_all_ops().prepack_weights(true).load_file(folder.join(format!("{name}.onnx")))?;
    let bytes = fs::read(folder.join(format!("{name}.safetensors")))?;
    let file = SafeTensors::deserialize(&bytes)?;
    let mut inputs = Vec::new();
    for (number, &id) in model.input_ids().iter().enumerate() {
        let stored = file.tensor(&format!("t{number}"))?;
        let (shape, bytes) = (stored.shape(), stored.data());
        // rten holds every integer as an `i32`.
        let tensor: Value = if stored.dtype() == Dtype::I64 {
            let elements = bytes.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes) as i32);
            Tensor::from_data(shape, elements.collect::<Vec<_>>()).into()
        } else {
            Tensor::from_data(shape, bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect::<Vec<_>>())
                .into()
        };
        inputs.push((id, tensor));
    }
    Ok(Some(Box::new(move || {
        let inputs = inputs.iter().map(|(id, tensor)| (*id, tensor.as_view().into())).collect();
        Ok(model.run(inputs, model.output_ids(), None)?.remove(0))
    })))
}

fn main() -> Result<()> {
    worker::serve(prepare, |output| match output {
        Value::FloatTensor(tensor) => Ok(tensor.to_vec()),
        Value::Int32Tensor(tensor) => Ok(tensor.iter().map(|&position| position as f32).collect()),
        _ => Err("the output is neither floats nor positions".into()),
    })
}
