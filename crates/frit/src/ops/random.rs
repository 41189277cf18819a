//! Random tensors. Each element's bits depend only on the seed, the number of the draw and its own position.

use std::cell::Cell;
use std::f64::consts::TAU;
use std::hash::{BuildHasher, RandomState};

use frit_ir::dim::element_count;
use frit_ir::scalar::threefry;
use frit_ir::{DType, ScalarOp};

use super::elementwise::map;
use crate::arguments::sealed::Operand;
use crate::node::Input;
use crate::record::{check_shape, record, require};
use crate::{Dim, IntoShape, Tensor};

thread_local! {
    /// The seed, and the number of draws since it was set.
    static GENERATOR: Cell<(u64, u64)> = Cell::new((RandomState::new().hash_one(0), 0));
}

/// Seeds this thread's generator. Until then each thread has a seed of its own that differs from run to run.
///
/// ```
/// use frit::prelude::*;
///
/// frit::seed(7);
/// let first = Tensor::randn([4]);
/// frit::seed(7);
/// assert_eq!(first.to_vec::<f32>()?, Tensor::randn([4]).to_vec::<f32>()?);
/// # frit::Result::Ok(())
/// ```
pub fn seed(seed: u64) {
    GENERATOR.set((seed, 0));
}

fn next_key() -> [u32; 2] {
    let (seed, draws) = GENERATOR.get();
    GENERATOR.set((seed, draws + 1));
    threefry(bytemuck::cast(draws), bytemuck::cast(seed))
}

impl Tensor {
    /// `f32` values drawn evenly from 0 up to but not including 1.
    #[track_caller]
    pub fn rand(shape: impl IntoShape) -> Self {
        record("rand", || {
            let shape = shape.sizes()?;
            check_shape(&shape)?;
            let count = element_count(&shape);
            require!(count <= 1i64 << 32, Shape, "one draw has at most 2^32 elements, and {shape:?} has more");
            let counters = Self::arange(Dim::new(Ok(count))).to_dtype(DType::U32).reshaped(shape)?;
            let [low, high] = next_key().map(|word| word.argument().exactly(DType::U32));
            let bits = map(ScalarOp::Random, [counters.0.map(Input::Value), low, high], DType::U32)?;
            // As many bits as an `f32` holds exactly.
            Ok((bits.to_dtype(DType::I32) & 0xff_ffff) * 2f64.powi(-24))
        })
    }

    /// `f32` values drawn from the standard normal distribution.
    #[track_caller]
    pub fn randn(shape: impl IntoShape) -> Self {
        record("randn", || {
            let first = Self::rand(shape);
            let second = Self::rand(first.shape()?);
            Ok(((1.0 - first).log() * -2.0).sqrt() * (second * TAU).cos())
        })
    }
}
