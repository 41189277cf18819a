//! Convolution with 3 by 3 filters by Winograd's method, in a quarter of the multiplications.
//!
//! The output is cut into tiles of 4 by 4. Transforming the 6 by 6 pixels under each, and the filters, leaves 36 matrix
//! products of `[tiles, channels]` by `[channels, filters]`. Vectors run along the channels and the filters, so the
//! input is transposed on its way in and the output on its way out.
//!
//! This is a trade. An error is relative to the largest outputs near it and not to its own, and an infinity or a NaN
//! makes NaN of the whole tiles that it touches.

mod forward;
mod gradient;
mod tiles;
mod transforms;

use frit_ir::diagnostics::{Switch, is_exact};

use self::tiles::tile_counts;
use super::Finished;
use super::block::Block;
use crate::memory::{HostMemory, Key};
use crate::pool::Pool;

/// Along each axis: the taps of a filter, the outputs of a tile, and the pixels under one.
const TAPS: usize = 3;
const OUTPUTS: usize = 4;
const SIDE: usize = OUTPUTS + TAPS - 1;

/// The products that a convolution becomes.
const POINTS: usize = SIDE * SIDE;

/// With fewer channels or filters, the transforms cost what the products save.
const LEAST_WIDTH: usize = 16;

/// With more, the transformed input of a block would outgrow a thread's scratch.
const MOST_CHANNELS: usize = 640;

/// With fewer tiles, fetching weights that are four times as large takes longer than the products save.
const LEAST_TILES: usize = 9;

/// The same when the weights must be transformed too, or their gradient transformed back.
const LEAST_FRESH_TILES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// With filters that are transformed once, and kept on their buffer.
    Kept,
    /// With filters that are transformed for this convolution alone.
    Fresh,
    /// The output is 3 by 3, as a weight gradient's is.
    Gradient,
}

impl Way {
    /// The way that applies, if it is faster than multiplying directly.
    pub fn choose(whole: &Block, is_constant: bool) -> Option<Self> {
        // The check holds each output to the rounding of its own terms.
        if is_exact() || Switch::Check.is_on() {
            None
        } else if is_constant && pays(whole, LEAST_TILES) {
            Some(Self::Kept)
        } else if pays(whole, LEAST_FRESH_TILES) {
            Some(Self::Fresh)
        } else {
            pays(&whole.turned(), LEAST_FRESH_TILES).then_some(Self::Gradient)
        }
    }
}

fn pays(whole: &Block, least_tiles: usize) -> bool {
    let [channels, _, layers, rows, columns] = whole.axes;
    let tiles: usize = tile_counts(whole).iter().product();
    [rows, columns].iter().all(|axis| (axis.taps, axis.stride, axis.dilation, axis.spread) == (TAPS, 1, 1, 1))
        && (whole.groups.count, layers.taps, layers.windows, layers.length, layers.start) == (1, 1, 1, 1, 0)
        && (LEAST_WIDTH..=MOST_CHANNELS).contains(&channels.taps)
        && whole.filters.count >= LEAST_WIDTH
        && tiles >= least_tiles
        && 2 * POINTS * tiles <= TAPS * TAPS * whole.window_count()
}

/// `None` if the method does not pay or there is no room for the transformed filters, and nothing has been done.
///
/// # Safety
/// As for [`convolution`](super::convolution). `key` must describe the weight.
pub unsafe fn convolve(
    pool: &Pool,
    whole: &Block,
    constant: Option<&HostMemory>,
    key: Key,
    finished: Finished,
) -> Option<()> {
    let floats = forward::transformed_floats(whole);
    // SAFETY: the caller's promise, and both kinds of memory have room for the transformed filters.
    unsafe {
        match Way::choose(whole, constant.is_some())? {
            Way::Kept => {
                let form = constant?.packed(key, floats, |data| forward::transform_filters(pool, whole, data))?;
                forward::convolve(pool, whole, form.data(), finished);
            }
            Way::Fresh => {
                let memory = HostMemory::allocate(floats.checked_mul(size_of::<f32>())?).ok()?;
                forward::transform_filters(pool, whole, memory.address().cast());
                forward::convolve(pool, whole, memory.address().cast(), finished);
            }
            Way::Gradient => gradient::convolve(pool, whole, finished),
        }
    }
    Some(())
}
