use frit::prelude::*;
use frit::{Result, nn};
use crate::data;

fn show(name: &str, layer: &dyn Layer, shape: &[usize]) -> Result<()> {
    frit::eval(layer.state_dict().into_iter().map(|it| it.1))?;
    let x = Var::param(data(shape));
    println!("=== {name} inference {}", frit::explain([frit::no_grad(|| layer.forward(&x.get()))])?);
    frit::eval(layer.state_dict().into_iter().map(|it| it.1))?;
    let y = layer.forward(&x.get());
    let g = data(&y.shape()?);
    let grads = (&y * g).sum(..).backward()?;
    let all: Vec<_> = grads.iter().map(|it| it.1.clone()).chain([y]).collect();
    println!("=== {name} training {}", frit::explain(all)?);
    Ok(())
}
#[test]
fn look() -> Result<()> {
    show("ln", &nn::LayerNorm::new(256), &[8, 64, 256])?;
    show("rms", &nn::RmsNorm::new(256), &[8, 64, 256])?;
    show("bn", &nn::BatchNorm::new(32), &[16, 32, 14, 14])?;
    show("gn", &nn::GroupNorm::new(4, 32), &[16, 32, 14, 14])?;
    show("linear", &nn::Linear::new(256, 128), &[8, 64, 256])?;
    show("drop", &nn::Dropout::new(0.1), &[8, 64, 256])?;
    show("mha", &nn::MultiheadAttention::new(256, 4).batch_first(), &[8, 64, 256])?;
    show("rot", &nn::RotaryEmbedding::new(64), &[8, 4, 64, 64])?;
    show("lstm", &nn::Lstm::new(64, 64), &[3, 16, 64])?;
    let x = Var::param(data(&[512, 1000]));
    let labels = Tensor::from_vec(vec![3i64; 512], [512]);
    let loss = nn::cross_entropy(&x, &labels);
    println!("=== ce {}", frit::explain([&loss])?);
    println!("=== ce {}", frit::explain([loss.backward()?.get(&x).unwrap(), loss])?);
    Ok(())
}
