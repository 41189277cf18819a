//! Layers, losses and initial values.

mod errors;
mod fusion;
mod initial;
mod modes;
mod numerics;
mod pytorch;
