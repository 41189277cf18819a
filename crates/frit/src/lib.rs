//! A tensor library in which plain tensor code is the fast code.
//!
//! Operations on a [`Tensor`] only record. When a value is needed, all that it depends on is fused into as few loops
//! as possible, compiled to vector machine code in this process, and run on every core.
//!
//! ```
//! use frit::prelude::*;
//!
//! let x = tensor![[1.0, 2.0, 3.0], [0.0, 0.0, 0.0]];
//! let e = (&x - x.max(keep(-1))).exp();
//! let softmax = &e / e.sum(keep(-1));
//! assert_eq!(frit::explain([&softmax])?.kernel_count(), 1);
//! println!("{softmax:.2}");
//! # frit::Result::Ok(())
//! ```
//!
//! Operations never panic and do not return `Result`. A mistake gives a *failed tensor*, which carries its error, and
//! the line that made it, to the first call that returns one.
//!
//! ```
//! # use frit::prelude::*;
//! let bad = Tensor::ones([2, 2]).matmul(Tensor::ones([3, 4])).relu();
//! assert_eq!(bad.check().unwrap_err().kind(), frit::ErrorKind::Shape);
//! ```
//!
//! Gradients are tensors too, so a step of training is fused as a whole. See [`nn`], [`optim`] and [`grad`].
//!
//! ```
//! use frit::{nn, optim, prelude::*};
//!
//! frit::seed(0);
//! let (x, model) = (Tensor::randn([64, 3]), nn::Linear::new(3, 1));
//! let optimizer = optim::Sgd::new(model.parameters(), 0.2);
//! for _ in 0..100 {
//!     let loss = nn::mse_loss(model.forward(&x), x.sum(keep(1)));
//!     optimizer.step(&loss.backward()?)?;
//! }
//! assert!((&model.weight - 1).abs().max(..).item::<f32>()? < 1e-3);
//! # frit::Result::Ok(())
//! ```
//!
//! The feature `linalg` adds decompositions and solvers, `ndarray` adds conversions, `cuda` and `wgpu` add GPUs, and
//! `mpi` lets [`distributed`] span several processes.

#![forbid(unsafe_code)]

// So that `#[derive(Module)]` finds this crate under the same name from inside.
extern crate self as frit;

mod arguments;
#[cfg(feature = "ndarray")]
mod arrays;
mod autograd;
#[cfg(any(test, feature = "doctor"))]
mod cases;
mod compiled;
pub mod data;
mod device;
mod dim;
mod dim_var;
mod display;
pub mod distributed;
mod element;
mod evaluate;
mod files;
mod generator;
mod host_call;
mod insight;
mod job;
#[cfg(feature = "linalg")]
pub mod linalg;
mod lock;
mod module;
pub mod nn;
mod node;
mod ops;
pub mod optim;
mod record;
mod tensor;
mod tracer;
mod transforms;
pub mod typed;
mod var;

pub use frit_derive::Module;
pub use frit_ir::{DType, Error, ErrorKind, Quantization, Result};
pub use half::{bf16, f16};

pub use crate::arguments::{Axes, Axis, IntoDim, IntoShape, Keep, Operand, Slice, SliceRange, keep};
pub use crate::autograd::{Grads, no_grad};
pub use crate::compiled::{Compiled, CompiledVec, Inputs, compile, compile_vec};
pub use crate::device::{Device, is_exact, set_default_device, set_threads};
pub use crate::dim::Dim;
pub use crate::dim_var::DimVar;
pub use crate::display::{PrintOptions, set_print_options};
pub use crate::element::Element;
pub use crate::evaluate::eval;
pub use crate::files::{Tensors, gguf, load, save};
pub use crate::insight::{Report, Stats, explain, profile, stats};
pub use crate::module::{Layer, Module, Persist, Unmatched, Visitor, load_checkpoint, save_checkpoint};
pub use crate::ops::host::host_op;
pub use crate::ops::random::{rng_state, seed, set_rng_state};
pub use crate::optim::Optimizer;
pub use crate::tensor::{Tensor, attempt};
pub use crate::transforms::{Outputs, Pullback, custom_vjp, grad, gradcheck, jvp, value_and_grad, vjp, vmap};
pub use crate::var::Var;

/// The names that most programs need.
pub mod prelude {
    pub use crate::Persist as _;
    pub use crate::{DType, Device, Dim, Layer, Module, Optimizer, Tensor, Var, keep, s, tensor};
}

/// What the macros expand to, and what the `frit` program checks devices with. Not part of the public API.
#[doc(hidden)]
pub mod __private {
    pub use frit_derive::with_converted_ends;

    pub use crate::arguments::slice::position;
    #[cfg(feature = "doctor")]
    pub use crate::cases::comparison::{Comparison, GROUPS};
    #[cfg(feature = "doctor")]
    pub use crate::device::survey;
    pub use crate::ops::create::literal;
}
