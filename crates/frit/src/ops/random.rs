//! Random tensors. Each element's bits depend only on the seed, the number of the draw and its own position.

use std::f64::consts::TAU;

use frit_ir::dim::element_count;
use frit_ir::{DType, Dim, Error, Result, ScalarOp};
use half::{bf16, f16};

use super::elementwise::{map, widened};
use super::verify::verified;
use crate::arguments::Argument;
use crate::arguments::sealed::Operand;
use crate::generator::{Generator, item_number};
use crate::node::Input;
use crate::record::{check_shape, named, record, require};
use crate::tracer::{Fed, feed};
use crate::{IntoDim, IntoShape, Tensor, keep};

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
    Generator { seed: Some(seed), draws: 0 }.install();
}

/// The state of this thread's generator, as a small tensor that can be saved with others.
///
/// ```
/// use frit::prelude::*;
///
/// let state = frit::rng_state();
/// let first = Tensor::randn([4]);
/// frit::set_rng_state(&state)?;
/// assert_eq!(first.to_vec::<f32>()?, Tensor::randn([4]).to_vec::<f32>()?);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn rng_state() -> Tensor {
    record("rng_state", || {
        Ok(match Generator::current() {
            Generator { seed: Some(seed), draws } => Tensor::table(vec![seed.cast_signed(), draws.cast_signed()], [2]),
            Generator { draws, .. } => Tensor::stack([Fed::Seed, Fed::Draws(draws)].map(|it| feed(it, DType::I64)), 0),
        })
    })
}

/// Takes this thread's generator back to a state that [`rng_state`] gave, on any thread or in any run.
#[track_caller]
pub fn set_rng_state(state: impl crate::Operand) -> Result<()> {
    named("set_rng_state", || {
        let state = state.tensor();
        let (dtype, shape) = (state.dtype()?, state.shape()?);
        require!(dtype == DType::I64, DType, "a generator's state is i64, not {dtype}");
        require!(shape == [2], Shape, "a generator's state has the shape [2], not {shape:?}");
        let words = state.to_vec::<i64>()?;
        Generator { seed: Some(words[0].cast_unsigned()), draws: words[1].cast_unsigned() }.install();
        Ok(())
    })
}

fn next_key() -> [Argument; 2] {
    let generator = Generator::current();
    generator.then(Generator { seed: None, draws: 1 }).install();
    let fed = |word| feed(Fed::Key { draw: generator.draws, word }, DType::U32).argument();
    generator.key(0).map_or_else(|| [0, 1].map(fed), |key| key.map(Operand::argument))
}

/// 32 random bits for each element.
fn bits(shape: &[Dim]) -> Result<Tensor> {
    bits_of_part(shape, 0)
}

/// The bits of one part of a longer draw, which is cut along its first axis into parts of this shape.
fn bits_of_part(shape: &[Dim], part: usize) -> Result<Tensor> {
    check_shape(shape)?;
    let count = element_count(shape);
    require!(count <= 1i64 << 32, Shape, "one draw has at most 2^32 elements, and {shape:?} has more");
    let positions = if part == 0 { Tensor::arange(count) } else { Tensor::arange(count) + count * part as i64 };
    let counters = positions.to_dtype(DType::U32).reshaped(shape.into())?;
    let [low, high] = next_key();
    // Under `vmap` each item draws for itself.
    let high = item_number().map_or(high.clone(), |number| (number ^ high).argument());
    let [low, high] = [low, high].map(|word| word.exactly(DType::U32));
    map(ScalarOp::Random, [counters.0.map(Input::Value), low, high], DType::U32)
}

/// The upper and the lower half of 64 random bits, each as `u64`.
fn halves(shape: &[Dim]) -> Result<[Tensor; 2]> {
    Ok([bits(shape)?, bits(shape)?].map(|half| half.to_dtype(DType::U64)))
}

fn wide_bits(shape: &[Dim]) -> Result<Tensor> {
    halves(shape).map(|[upper, lower]| upper << 32 | lower)
}

/// From 0 up to 1, with as many bits as `dtype` holds exactly, so that none rounds up to 1.
fn uniform(shape: &[Dim], dtype: DType) -> Result<Tensor> {
    require!(dtype.is_float(), DType, "draws floats, not {dtype}");
    let (whole, digits) = match dtype {
        DType::F64 => (wide_bits(shape)?.to_dtype(DType::I64), f64::MANTISSA_DIGITS),
        DType::F32 => (bits(shape)?.to_dtype(DType::I32), f32::MANTISSA_DIGITS),
        DType::F16 => (bits(shape)?.to_dtype(DType::I32), f16::MANTISSA_DIGITS),
        _ => (bits(shape)?.to_dtype(DType::I32), bf16::MANTISSA_DIGITS),
    };
    Ok(fraction(whole, digits, dtype))
}

/// As [`Tensor::rand`], for one part of a longer draw.
pub(crate) fn uniform_part(shape: &[Dim], part: usize) -> Result<Tensor> {
    Ok(fraction(bits_of_part(shape, part)?.to_dtype(DType::I32), f32::MANTISSA_DIGITS, DType::F32))
}

/// The lowest binary digits of `whole`, after the point.
fn fraction(whole: Tensor, digits: u32, dtype: DType) -> Tensor {
    (whole & ((1u64 << digits) - 1)).to_dtype(dtype) / (1u64 << digits)
}

/// By the Box-Muller transform.
fn normal(shape: &[Dim], dtype: DType) -> Result<Tensor> {
    let [first, second] = [uniform(shape, widened(dtype))?, uniform(shape, widened(dtype))?];
    Ok((((1.0 - first).log() * -2.0).sqrt() * (second * TAU).cos()).to_dtype(dtype))
}

/// # Random tensors
///
/// Each call draws afresh from this thread's generator, which [`seed`] resets. The values are not PyTorch's.
impl Tensor {
    /// `f32` values drawn evenly from 0 up to but not including 1.
    #[track_caller]
    pub fn rand(shape: impl IntoShape) -> Self {
        record("rand", || uniform(&shape.sizes()?, DType::F32))
    }

    /// As [`rand`](Self::rand), with this tensor's shape and dtype.
    #[track_caller]
    pub fn rand_like(&self) -> Self {
        record("rand_like", || uniform(self.value()?.shape(), self.dtype()?))
    }

    /// `f32` values drawn from the standard normal distribution.
    #[track_caller]
    pub fn randn(shape: impl IntoShape) -> Self {
        record("randn", || normal(&shape.sizes()?, DType::F32))
    }

    /// As [`randn`](Self::randn), with this tensor's shape and dtype.
    #[track_caller]
    pub fn randn_like(&self) -> Self {
        record("randn_like", || normal(self.value()?.shape(), self.dtype()?))
    }

    /// `i64` values drawn evenly from `low` up to but not including `high`.
    #[track_caller]
    pub fn randint(low: impl IntoDim, high: impl IntoDim, shape: impl IntoShape) -> Self {
        record("randint", || {
            let (low, high, shape) = (low.dim()?, high.dim()?, shape.sizes()?);
            require!(low < high, Other, "there are no integers from {low} up to {high}");
            let offsets = if high - low < 1i64 << 32 {
                // 64 bits as a fraction, times the range, which is faster than a remainder and as fair.
                halves(&shape).map(|[upper, lower]| (upper * (high - low) + ((lower * (high - low)) >> 32)) >> 32)?
            } else {
                let range = high.get().abs_diff(low.get());
                // A remainder favours the low values if the range is near 2^64, so a draw past its last multiple is
                // replaced. After 32 tries, which half of all draws may fail, the bias is as small as that above.
                let last_fair = u64::MAX - range.wrapping_neg() % range;
                let tries = 32u32.div_ceil((range.wrapping_neg() % range).leading_zeros().max(1));
                let again = |drawn: Self, _| Ok::<_, Error>(drawn.le(last_fair).select(drawn, wide_bits(&shape)?));
                (1..tries).try_fold(wide_bits(&shape)?, again)? % range
            };
            Ok(offsets.to_dtype(DType::I64) + low)
        })
    }

    /// The `i64` numbers from 0 up to `count`, in a random order.
    #[track_caller]
    pub fn randperm(count: impl IntoDim) -> Self {
        // Fisher and Yates's shuffle: each number in turn takes a place at random, whose holder moves to the end.
        let shuffle = |[uppers, lowers]: [&[u32]; 2], order: &mut [i64]| {
            for (next, (&upper, &lower)) in uppers.iter().zip(lowers).enumerate() {
                let draw = u64::from(upper) << 32 | u64::from(lower);
                let place = ((u128::from(draw) * (next as u128 + 1)) >> 64) as usize;
                order[next] = order[place];
                order[place] = next as i64;
            }
            Ok(())
        };
        record("randperm", || {
            let shape = [count.dim()?];
            Ok(crate::host_op("randperm", [bits(&shape)?, bits(&shape)?], shape, shuffle))
        })
    }

    /// 1 with the probability that each element gives, and otherwise 0, in this tensor's dtype.
    ///
    /// A probability outside the range from 0 to 1 is an error from the evaluation.
    #[track_caller]
    pub fn bernoulli(&self) -> Self {
        record("bernoulli", || {
            let dtype = self.dtype()?;
            let drawn = uniform(self.value()?.shape(), widened(dtype))?.lt(self);
            let valid = verified!("bernoulli", self.ge(0) & self.le(1), Other, "a probability is not between 0 and 1");
            Ok((drawn & valid).to_dtype(dtype))
        })
    }

    /// Draws `count` different `i64` positions along the last axis, each in proportion to the weight there.
    ///
    /// A weight that is negative or not finite, or too few above zero, is an error from the evaluation.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let logits = tensor![[0.0, 50.0, 0.0], [50.0, 0.0, 0.0]];
    /// assert_eq!(logits.softmax(-1).multinomial(1).to_vec::<i64>()?, [1, 0]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn multinomial(&self, count: impl IntoDim) -> Self {
        record("multinomial", || {
            let weights = self.checked_weights(count.dim()?)?;
            // Each position waits an exponential time at the rate of its weight, and the first to arrive are drawn.
            let waits = (-(bits(self.value()?.shape())?.to_dtype(DType::F64) + 0.5) / (1u64 << 32)).log1p();
            Ok((weights.detach().log() - (-waits).log()).topk(count, -1).1)
        })
    }

    /// As [`multinomial`](Self::multinomial), but a position may be drawn again.
    #[track_caller]
    pub fn multinomial_replacement(&self, count: impl IntoDim) -> Self {
        record("multinomial", || {
            let (weights, mut shape) = (self.checked_weights(Dim::ONE)?, self.value()?.shape().clone());
            let bounds = (&weights / weights.max(keep(-1))).cumsum(-1);
            *shape.last_mut().expect("the weights have an axis") = count.dim()?;
            Ok(bounds.searchsorted_right(uniform(&shape, DType::F64)? * bounds.narrow(-1, -1, 1)))
        })
    }

    /// These weights as `f64`, of which each row must have `needed` above zero.
    fn checked_weights(&self, needed: Dim) -> Result<Self> {
        let (dtype, length) = (self.dtype()?, self.length(-1)?);
        require!(dtype.is_float(), DType, "the weights must be floats, not {dtype}");
        require!(needed >= 0 && needed <= length, Shape, "cannot draw {needed} of {length} positions");
        let valid = verified!("multinomial", self.ge(0) & self.isfinite(), Other, "a weight is negative or not finite");
        let enough = self.gt(0).sum(-1).ge(needed) & valid;
        let enough = verified!("multinomial", enough, Other, "a row has too few weights above zero");
        Ok(enough.select(self, 0).to_dtype(DType::F64))
    }
}
