//! How a convolution is computed: by which kernel, and in which blocks.
//!
//! The method and the cuts of the taps affect rounding, so they depend on shapes alone. The cuts of the output do not,
//! so they are free to follow the number of threads.

use std::ops::Range;

use super::block::Block;
use super::grid::{AXES, Cell, Cuts, Grid};
use super::lone;
use crate::dense::panels::PANEL;
use crate::dense::plan::{TASK_COST, TASKS_PER_THREAD};
use crate::dense::tile::{TILE_ROWS, tile_columns};
use crate::vector::LANES;

/// Up to this many filters, reading the staged input again for every few of them beats unfolding it once. Where the
/// tiles are twice as wide, it is half as many.
const FEW_FILTERS: usize = 24;

/// The same for dot products. More would fill over half of a panel.
const FEW_FOR_DOTS: usize = PANEL / 2;

/// The multiply-adds in a block of several groups, which make up for building its tables.
const GROUPS_COST: usize = 256 * 1024;

/// Staging the input and writing the output cost about this many multiply-adds for each output.
const OUTPUT_COST: usize = 32;

/// Blocks are not halved below this many windows or filters for the sake of more threads.
const NARROWEST: usize = 2 * PANEL;

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    AcrossWindows,
    AcrossFilters,
    SlideFilters,
    SlideLone,
    DotPatches,
    /// With filters that are packed already, which sums at most this many taps at a time.
    Packed(usize),
}

/// The most that a kernel takes at a time.
#[derive(Clone, Copy)]
struct Limits {
    groups: usize,
    filters: usize,
    windows: usize,
    taps: usize,
}

/// The sizes of the largest phase, which is what a kernel sees.
struct Sizes {
    filters: usize,
    windows: [usize; AXES],
    taps: [usize; AXES],
}

impl Sizes {
    /// Vectors run along the windows or along the taps, whichever has the longer rows.
    fn method(&self, whole: &Block) -> Method {
        let [pixels, kernel] = [self.windows, self.taps].map(|sizes| product(&sizes[2..]));
        let width = self.windows[AXES - 1];
        if kernel > pixels {
            if self.filters <= FEW_FOR_DOTS { Method::DotPatches } else { Method::AcrossFilters }
        } else if lone::suits(whole) {
            Method::SlideLone
        } else if self.filters * width.next_multiple_of(LANES) <= FEW_FILTERS * PANEL / tile_columns() * width {
            // Unlike panels, this pays for the empty lanes at the end of each row.
            Method::SlideFilters
        } else {
            Method::AcrossWindows
        }
    }

    fn limits(&self, method: Method) -> Limits {
        let few = |windows: usize, taps: usize| {
            let (own_windows, own_taps) = (product(&self.windows).min(windows), product(&self.taps).min(taps));
            let cost = self.filters * own_windows.max(LANES) * own_taps.max(LANES);
            Limits { groups: (GROUPS_COST / cost).max(1), filters: self.filters, windows, taps }
        };
        match method {
            // Shallow sums wait for the memory that they write, which is fastest in long runs, and unfold cheaply.
            Method::AcrossWindows if product(&self.taps) <= 32 => {
                Limits { groups: 1, filters: 36, windows: 2048, taps: 32 }
            }
            // The panels fill L2, which makes copying a weight rare. The taps are 32 channels of 3 by 3.
            Method::AcrossWindows => Limits { groups: 1, filters: 512, windows: 448, taps: 288 },
            // The panels and the sums take half of L2 each.
            Method::AcrossFilters => Limits { groups: 1, filters: 256, windows: 288, taps: 256 },
            // The strips of windows and the sums each stay near the size of L2.
            Method::Packed(taps) => {
                let windows = product(&self.windows).min(208);
                Limits { groups: 1, filters: (104 * 1024 / windows).min(1024), windows, taps }
            }
            // The staged channels, and the sums, stay near 64 KB. Only small images share a block.
            Method::SlideFilters | Method::SlideLone => {
                let planes = self.taps[0].max(self.filters).min(32);
                few((16 * 1024 / planes).min(product(&self.windows[2..]).max(256)), 144)
            }
            // The weights and the input stay in L1 from one pass to the next.
            Method::DotPatches => few(64, 2048),
        }
    }
}

fn product(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

pub struct Plan {
    pub method: Method,
    pub most_taps: usize,
    groups: Cuts,
    filters: Cuts,
    windows: Grid,
}

impl Plan {
    /// `whole` must have outputs. The method is the best for its shapes, unless one is given.
    pub fn new(whole: &Block, method: Option<Method>, threads: usize) -> Self {
        let (groups, filters) = (whole.groups.count, whole.filters.count);
        let periods = whole.axes.map(|axis| axis.window_period());
        let windows = whole.axes.map(|axis| axis.windows.div_ceil(axis.window_period()));
        let taps = whole.axes.map(|axis| axis.taps.div_ceil(axis.tap_period()));
        let sizes = Sizes { filters, windows, taps };
        let method = method.unwrap_or_else(|| sizes.method(whole));
        let mut limits = sizes.limits(method);
        let (window_grain, filter_grain) = match method {
            Method::AcrossFilters | Method::Packed(_) => (1, PANEL),
            Method::SlideLone => (lone::ROWS * windows[AXES - 1], 1),
            _ => (PANEL, TILE_ROWS),
        };
        limits.windows = limits.windows.max(window_grain);

        let cost = whole.outputs().saturating_mul(product(&taps) + OUTPUT_COST);
        let threads = threads.min(cost / TASK_COST).max(1);
        loop {
            let cells = Grid::new(windows, limits.windows, window_grain);
            let plan = Self {
                method,
                most_taps: limits.taps,
                groups: Cuts::new(groups, limits.groups, 1),
                filters: Cuts::new(filters, limits.filters, filter_grain),
                windows: cells.scaled(whole.windows(), periods),
            };
            if plan.tasks().is_multiple_of(threads) || plan.tasks() >= TASKS_PER_THREAD * threads {
                return plan;
            }
            // Each cut of the filters stages the input again, and each cut of the windows reads the weight again. For
            // dot products that could also move a term to another lane, and so change the order of a sum.
            let (groups, filters) = (limits.groups.min(groups), limits.filters.min(filters));
            let windows = limits.windows.min(product(&windows));
            if groups > 1 {
                limits.groups = groups.div_ceil(2);
            } else if filters > windows.max(NARROWEST) {
                limits.filters = filters.div_ceil(2);
            } else if windows > NARROWEST.max(2 * window_grain - 1) && method != Method::DotPatches {
                limits.windows = windows.div_ceil(2);
            } else {
                return plan;
            }
        }
    }

    pub fn tasks(&self) -> usize {
        self.groups.count() * self.filters.count() * self.windows.count()
    }

    /// The groups, filters and windows of a task.
    pub fn task(&self, number: usize) -> (Range<usize>, Range<usize>, Cell) {
        let (number, filters) = (number / self.filters.count(), number % self.filters.count());
        let (groups, windows) = (number / self.windows.count(), number % self.windows.count());
        (self.groups.part(groups), self.filters.part(filters), self.windows.cell(windows))
    }

    /// The taps of a phase, in the cells that a kernel takes one after another.
    pub fn depth(&self, phase: &Block) -> Grid {
        Grid::new(phase.taps(), self.most_taps, 1)
    }
}
