//! A training row as one rank of a job. `race/distributed.py` describes the commands.

use std::io;
use std::time::Instant;

use frit::{Tensor, distributed};
use worker::Result;

use crate::training::Workload;

pub fn serve(name: &str, is_compiled: bool) -> Result<()> {
    let mut workload = Workload::new(name, is_compiled)?.ok_or("there is no such row")?;
    for line in io::stdin().lines() {
        let (mut losses, mut seconds) = (Vec::new(), Vec::new());
        for _ in 0..line?.parse::<usize>()? {
            let started = Instant::now();
            losses.push(workload.step()?);
            seconds.push(started.elapsed().as_secs_f64());
        }
        let losses = distributed::all_reduce_mean(Tensor::stack(losses, 0)).to_vec::<f32>()?;
        if distributed::rank() == 0 {
            println!("[{losses:?}, {seconds:?}]");
        }
    }
    Ok(())
}
