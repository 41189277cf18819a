//! ONNX models as [frit] modules.
//!
//! Each operator becomes ordinary tensor code. So a model is fused like any other function, and has gradients.
//!
//! ```no_run
//! use frit::prelude::*;
//!
//! let model = frit_onnx::Model::load("resnet.onnx")?;
//! let outputs = model.run([("pixels", Tensor::randn([1, 3, 224, 224]))])?;
//! println!("{}", outputs.get("logits").argmax(-1));
//! # frit::Result::Ok(())
//! ```

#![forbid(unsafe_code)]

mod budget;
mod error;
mod file;
mod graph;
mod load;
mod memory;
mod model;
mod ops;
mod outputs;
mod port;
mod runner;
mod size;
mod value;

pub use crate::model::Model;
pub use crate::outputs::Outputs;
pub use crate::port::Port;
pub use crate::size::Size;

/// What the fuzzer and the tests use to reach a limit sooner. Not part of the public API.
#[doc(hidden)]
pub mod __private {
    pub use crate::budget::set_most_nodes;
}
