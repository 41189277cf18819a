//! A physics-informed network: it learns the motion of a damped spring from its equation alone, with no data.
//!
//! ```sh
//! cargo run --release --example oscillator -- [--steps 1500]
//! ```
//!
//! The equation is `x'' + 2 DAMPING x' + FREQUENCY² x = 0`, and the spring is let go at `x = 1`. The loss holds the
//! network's second derivative in time, and `backward` differentiates that once more, by the weights.

mod support;

use frit::optim::{Adam, Schedule};
use frit::prelude::*;
use frit::{Error, nn};

const DAMPING: f64 = 1.0;
const FREQUENCY: f64 = 10.0;
const WIDTH: usize = 32;

/// The position at times from 0 to 1. It starts at rest at 1, whatever the weights are.
fn position(network: &impl Layer, time: &Tensor) -> Tensor {
    1.0 + (time * FREQUENCY / 2).tanh().square() * network.forward(&(time * 6 - 3))
}

/// How far the position is from obeying the equation.
fn residual(network: &impl Layer, time: &Tensor) -> frit::Result<Tensor> {
    // Each position depends on its own time only, so the gradient of their sum holds the derivative of each.
    let velocity = |time: &Tensor| frit::grad(|[time]| Ok(position(network, &time).sum(..)), [time]).map(|[it]| it);
    let [acceleration] = frit::grad(|[time]| Ok(velocity(&time)?.sum(..)), [time])?;
    Ok((acceleration + 2.0 * DAMPING * velocity(time)?) / FREQUENCY.powi(2) + position(network, time))
}

fn exact_position(time: &Tensor) -> Tensor {
    let frequency = (FREQUENCY.powi(2) - DAMPING.powi(2)).sqrt();
    let phase = time * frequency;
    (time * -DAMPING).exp() * (phase.cos() + phase.sin() * DAMPING / frequency)
}

fn main() -> frit::Result<()> {
    let (None, steps) = support::arguments(1500)? else { return Err(Error::msg("this example reads no file")) };

    frit::seed(1);
    let network = nn::Sequential::new()
        .append(nn::Linear::new(1, WIDTH))
        .append(nn::Tanh)
        .append(nn::Linear::new(WIDTH, WIDTH))
        .append(nn::Tanh)
        .append(nn::Linear::new(WIDTH, 1));
    let optimizer = Adam::new(network.parameters(), 0.0);
    let schedule = Schedule::cosine(1e-2, steps);

    let mut progress = support::Progress::new(steps);
    for step in 0..steps {
        let loss = residual(&network, &Tensor::rand([128, 1]))?.square().mean(..);
        optimizer.set_lr(schedule.at(step));
        optimizer.step(&loss.backward()?)?;
        progress.record(step, loss.item()?);
    }
    progress.finish("oscillator.svg")?;

    let time = Tensor::linspace(0.0, 1.0, 201).unsqueeze(1);
    let (learned, exact) = (position(&network, &time), exact_position(&time));
    println!("time, learned and exact position:\n{:.3}", Tensor::cat([&time, &learned, &exact], 1).slice(s![..;25]));
    println!("the greatest error is {:.4}", (learned - exact).abs().max(..).item::<f32>()?);
    Ok(())
}
