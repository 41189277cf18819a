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
