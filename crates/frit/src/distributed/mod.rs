//! One program as several processes, or *ranks*, that `mpirun` or `srun` starts. It needs the feature `mpi`.
//!
//! Without the feature or a launcher there is one rank, and the same program runs. For data-parallel training, each
//! rank holds the whole model and takes its part of each batch:
//!
//! ```
//! use frit::{data::Batches, distributed, nn, optim, prelude::*};
//!
//! frit::seed(0);
//! let (inputs, model) = (Tensor::randn([64, 3]), nn::Linear::new(3, 1));
//! let optimizer = optim::Sgd::new(model.parameters(), 0.2);
//!
//! distributed::broadcast_module(&model)?;
//! for [x] in Batches::new([&inputs], 32)?.shard().starting_at(0).take(100) {
//!     let loss = nn::mse_loss(model.forward(&x), x.sum(keep(1)));
//!     optimizer.step(&distributed::average(loss.backward()?, &model)?)?;
//! }
//! assert!((&model.weight - 1).abs().max(..).item::<f32>()? < 1e-3);
//! # frit::Result::Ok(())
//! ```
//!
//! All here but [`rank`], [`size`], [`local_rank`] and [`shard`] are *collectives*: every rank must call the same ones,
//! in the same order, on tensors of the same shape and dtype. If they do not, each gets an error of the kind
//! [`Distributed`](crate::ErrorKind::Distributed).
//!
//! Unlike other operations, a collective runs when it is called, whether or not its result is ever read. Inside
//! [`compile`](crate::compile) it is a step of the plan, and runs once in each call.

mod checkpoint;
mod collective;
mod gradients;
mod operations;
mod place;
mod replicas;

pub use self::checkpoint::{resume, save_checkpoint};
pub use self::gradients::{average, average_weighted};
pub use self::operations::{
    all_gather, all_reduce, all_reduce_max, all_reduce_mean, all_reduce_min, barrier, broadcast, reduce_scatter,
};
pub use self::place::{local_rank, rank, size};
pub use self::replicas::{broadcast_module, shard};
