//! How each format's fields become vectors.
//!
//! Every weight is `scale * (code - ZERO) + minimum`. A *group* is 32 weights of a row, which are read in eight *steps*
//! of four.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16, u32x16};
use frit_ir::quantized::{PANEL_ROWS, ROUNDED_GROUP};

use crate::vector::Element;

pub const GROUP: usize = ROUNDED_GROUP;
pub const STEPS: usize = GROUP / 4;

/// A bit in each byte of a word.
const EACH_BYTE: u32 = 0x0101_0101;

/// The fields of one block, with a row of the panel in each lane.
#[derive(Clone, Copy)]
pub struct Fields<S> {
    simd: S,
    block: *const u8,
}

impl<S: Simd> Fields<S> {
    /// # Safety
    /// A panel's block of the format that is given these fields must be readable at `block`.
    #[inline(always)]
    pub unsafe fn new(simd: S, block: *const u8) -> Self {
        Self { simd, block }
    }

    #[inline(always)]
    fn read<T>(self, at: usize) -> [T; PANEL_ROWS] {
        // SAFETY: a format asks only for fields that its blocks have.
        unsafe { self.block.add(at * PANEL_ROWS).cast::<[T; PANEL_ROWS]>().read_unaligned() }
    }

    #[inline(always)]
    fn half(self, at: usize) -> f32x16<S> {
        half::f16::widen_wide(self.simd, self.read(at))
    }

    #[inline(always)]
    fn word(self, at: usize) -> u32x16<S> {
        self.read::<u32>(at).simd_into(self.simd)
    }

    /// `count` bits of each byte of a word, moved from bit `from` to bit `to`.
    #[inline(always)]
    fn bits(self, at: usize, count: u32, from: usize, to: usize) -> u32x16<S> {
        let word = self.word(at);
        let moved = if from >= to { word >> (from - to) as u32 } else { word << (to - from) as u32 };
        moved & (((1 << count) - 1) * EACH_BYTE) << to
    }

    /// A group's scale or its minimum, by `kind`: six bits of the twelve bytes after the halves, times one of those.
    #[inline(always)]
    fn six_bit_factor(self, kind: usize, group: usize) -> f32x16<S> {
        let byte = (group % 4 * 8) as u32;
        let own = self.word(4 + 4 * kind) >> byte;
        let factor =
            if group < 4 { own & 63 } else { (self.word(12) >> (byte + 4 * kind as u32)) & 15 | (own >> 2) & 48 };
        self.half(2 * kind) * f32x16::float_from(factor.bitcast::<i32x16<S>>())
    }
}

pub trait Format {
    const BLOCK_BYTES: usize;
    const GROUPS: usize = 1;
    /// The parts of a group that have a scale of their own.
    const RUNS: usize = 1;
    const ZERO: u8 = 0;
    /// What is taken from each code so that the products of a run with bytes fit 16 bits, in two sums.
    const CENTRE: u8 = Self::ZERO;
    /// Whether a code is an `i8`, for which no centre would do. Otherwise it is under 64.
    const IS_SIGNED: bool = false;
    const HAS_MINIMUM: bool = false;

    /// Four codes in each lane, a byte each.
    fn codes<S: Simd>(fields: Fields<S>, group: usize, step: usize) -> u32x16<S>;

    #[inline(always)]
    fn scale<S: Simd>(fields: Fields<S>, _group: usize, _run: usize) -> f32x16<S> {
        fields.half(0)
    }

    #[inline(always)]
    fn minimum<S: Simd>(fields: Fields<S>, _group: usize) -> f32x16<S> {
        fields.half(2)
    }

    /// The weight whose code is the centre.
    #[inline(always)]
    fn centred_minimum<S: Simd>(fields: Fields<S>, group: usize) -> f32x16<S> {
        let (minimum, distance) = (Self::minimum(fields, group), f32::from(Self::CENTRE - Self::ZERO));
        if distance == 0.0 { minimum } else { Self::scale(fields, group, 0).mul_add(distance, minimum) }
    }
}

/// Codes of four or five bits, after a scale and perhaps a minimum.
pub struct Small<const BITS: usize, const HAS_MINIMUM: bool>;

impl<const BITS: usize, const HAS_MINIMUM: bool> Format for Small<BITS, HAS_MINIMUM> {
    const BLOCK_BYTES: usize = 2 + 2 * HAS_MINIMUM as usize + 4 * BITS;
    const ZERO: u8 = if HAS_MINIMUM { 0 } else { 1 << (BITS - 1) };
    const CENTRE: u8 = if BITS == 5 { 16 } else { Self::ZERO };
    const HAS_MINIMUM: bool = HAS_MINIMUM;

    #[inline(always)]
    fn codes<S: Simd>(fields: Fields<S>, _: usize, step: usize) -> u32x16<S> {
        let last_sixteen = Self::BLOCK_BYTES - 16;
        let low = fields.bits(last_sixteen + step % 4 * 4, 4, step / 4 * 4, 0);
        if BITS == 5 { low | fields.bits(last_sixteen - 4, 1, step, 4) } else { low }
    }
}

/// Q8_0.
pub struct Signed;

impl Format for Signed {
    const BLOCK_BYTES: usize = 34;
    const IS_SIGNED: bool = true;

    #[inline(always)]
    fn codes<S: Simd>(fields: Fields<S>, _: usize, step: usize) -> u32x16<S> {
        fields.word(2 + 4 * step)
    }
}

/// Q4_K and Q5_K.
pub struct Large<const BITS: usize>;

impl<const BITS: usize> Format for Large<BITS> {
    const BLOCK_BYTES: usize = 16 + 32 * BITS;
    const GROUPS: usize = 8;
    const CENTRE: u8 = if BITS == 5 { 16 } else { 0 };
    const HAS_MINIMUM: bool = true;

    #[inline(always)]
    fn codes<S: Simd>(fields: Fields<S>, group: usize, step: usize) -> u32x16<S> {
        let low = fields.bits(Self::BLOCK_BYTES - 128 + group / 2 * GROUP + 4 * step, 4, group % 2 * 4, 0);
        if BITS == 5 { low | fields.bits(16 + 4 * step, 1, group, 0) << 4 } else { low }
    }

    #[inline(always)]
    fn scale<S: Simd>(fields: Fields<S>, group: usize, _: usize) -> f32x16<S> {
        fields.six_bit_factor(0, group)
    }

    #[inline(always)]
    fn minimum<S: Simd>(fields: Fields<S>, group: usize) -> f32x16<S> {
        -fields.six_bit_factor(1, group)
    }
}

/// Q6_K.
pub struct SixBits;

impl Format for SixBits {
    const BLOCK_BYTES: usize = 210;
    const GROUPS: usize = 8;
    const RUNS: usize = 2;
    const ZERO: u8 = 32;

    #[inline(always)]
    fn codes<S: Simd>(fields: Fields<S>, group: usize, step: usize) -> u32x16<S> {
        let (half, quarter) = (group / 4, group % 4);
        let low = fields.bits((2 * half + quarter % 2) * GROUP + 4 * step, 4, quarter / 2 * 4, 0);
        low | fields.bits(128 + half * GROUP + 4 * step, 2, 2 * quarter, 0) << 4
    }

    #[inline(always)]
    fn scale<S: Simd>(fields: Fields<S>, group: usize, run: usize) -> f32x16<S> {
        let byte = 2 * (group % 2) + run;
        let at_top = fields.word(192 + group / 2 * 4).bitcast::<i32x16<S>>() << (24 - 8 * byte) as u32;
        fields.half(208) * f32x16::float_from(at_top >> 24)
    }
}

/// A group of `F` with a byte for each code and an `f32` for each factor, for when many rows will meet it.
pub struct Unpacked<F>(F);

impl<F: Format> Unpacked<F> {
    const SCALES: usize = GROUP;
    const MINIMUM: usize = Self::SCALES + 4 * F::RUNS;

    /// # Safety
    /// A panel's block of this format must be writable at `target`.
    #[inline(always)]
    pub unsafe fn write<S: Simd>(source: Fields<S>, group: usize, target: *mut u8) {
        let field = |at: usize| target.wrapping_add(at * PANEL_ROWS).cast::<[f32; PANEL_ROWS]>();
        // SAFETY: the caller's block has each of these fields.
        unsafe {
            for step in 0..STEPS {
                field(4 * step).write(F::codes(source, group, step).bitcast::<f32x16<S>>().into());
            }
            for run in 0..F::RUNS {
                field(Self::SCALES + 4 * run).write(F::scale(source, group, run).into());
            }
            if F::HAS_MINIMUM {
                field(Self::MINIMUM).write(F::centred_minimum(source, group).into());
            }
        }
    }
}

impl<F: Format> Format for Unpacked<F> {
    const BLOCK_BYTES: usize = Self::MINIMUM + 4 * F::HAS_MINIMUM as usize;
    const RUNS: usize = F::RUNS;
    const ZERO: u8 = F::CENTRE;
    const IS_SIGNED: bool = F::IS_SIGNED;
    const HAS_MINIMUM: bool = F::HAS_MINIMUM;

    #[inline(always)]
    fn codes<S: Simd>(fields: Fields<S>, _: usize, step: usize) -> u32x16<S> {
        fields.word(4 * step)
    }

    #[inline(always)]
    fn scale<S: Simd>(fields: Fields<S>, _: usize, run: usize) -> f32x16<S> {
        fields.word(Self::SCALES + 4 * run).bitcast()
    }

    #[inline(always)]
    fn minimum<S: Simd>(fields: Fields<S>, _: usize) -> f32x16<S> {
        fields.word(Self::MINIMUM).bitcast()
    }
}

/// Calls a function whose type parameter is the [`Format`] that `$format` names.
macro_rules! with_format {
    ($format:expr, $function:ident $arguments:tt) => {{
        use frit_ir::Quantization::*;
        use $crate::dense::quantized::formats::{Large, Signed, SixBits, Small};
        match $format {
            Q8_0 => $function::<Signed> $arguments,
            Q4_0 => $function::<Small<4, false>> $arguments,
            Q4_1 => $function::<Small<4, true>> $arguments,
            Q5_0 => $function::<Small<5, false>> $arguments,
            Q5_1 => $function::<Small<5, true>> $arguments,
            Q4_K => $function::<Large<4>> $arguments,
            Q5_K => $function::<Large<5>> $arguments,
            Q6_K => $function::<SixBits> $arguments,
            other => unreachable!("the kernels lack {other}"),
        }
    }};
}
pub(super) use with_format;
