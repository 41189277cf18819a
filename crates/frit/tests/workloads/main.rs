//! The training benchmark's models against the losses that PyTorch had, which `python -m race.training_peer` records.

mod models;

use std::collections::HashMap;

use self::models::Workload;

fn follows_pytorch(name: &str) -> frit::Result<()> {
    let recorded: HashMap<String, Vec<f32>> = serde_json::from_str(include_str!("../fixtures/losses.json")).unwrap();
    assert_eq!(recorded[name].len(), 20);
    for (is_compiled, steps) in [(false, 20), (true, 8)] {
        let mut workload = Workload::new(name, is_compiled)?.unwrap();
        for (step, expected) in recorded[name].iter().enumerate().take(steps) {
            let loss: f32 = workload.step()?.item()?;
            assert!((loss - expected).abs() < 1e-3, "step {step}: the loss is {loss}, not {expected}");
        }
    }
    Ok(())
}

#[test]
fn a_perceptron_follows_pytorch() -> frit::Result<()> {
    follows_pytorch("train-mlp")
}

#[test]
fn a_convolutional_net_follows_pytorch() -> frit::Result<()> {
    follows_pytorch("train-cnn")
}

#[test]
fn a_transformer_follows_pytorch() -> frit::Result<()> {
    follows_pytorch("train-gpt")
}
