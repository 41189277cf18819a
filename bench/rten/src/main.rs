//! rten's side of the race. It runs the ONNX file of each row.

use std::fs;
use std::path::Path;

use rten::{ModelOptions, Value};
use rten_tensor::Tensor;
use rten_tensor::prelude::*;
use safetensors::SafeTensors;
use worker::{Result, Run};

fn prepare(name: &str, folder: &Path) -> Result<Option<Run<Value>>> {
    let model = ModelOptions::with_all_ops().prepack_weights(true).load_file(folder.join(format!("{name}.onnx")))?;
    let bytes = fs::read(folder.join(format!("{name}.safetensors")))?;
    let file = SafeTensors::deserialize(&bytes)?;
    let mut inputs = Vec::new();
    for (number, &id) in model.input_ids().iter().enumerate() {
        let stored = file.tensor(&format!("t{number}"))?;
        let elements: Vec<f32> = stored.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        inputs.push((id, Tensor::from_data(stored.shape(), elements)));
    }
    Ok(Some(Box::new(move || {
        let inputs = inputs.iter().map(|(id, tensor)| (*id, tensor.view().into())).collect();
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
