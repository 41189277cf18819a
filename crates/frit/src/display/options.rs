//! What can be chosen about printing.

use std::sync::Mutex;

use crate::lock::lock;

/// No `f64` has a digit other than 0 past this many decimals.
const MOST_DECIMALS: usize = 1074;

static CURRENT: Mutex<PrintOptions> = Mutex::new(PrintOptions::new());

/// How tensors are printed: by [`Tensor::display`](crate::Tensor::display), or all of them after [`set_print_options`].
///
/// ```
/// use frit::{PrintOptions, prelude::*};
///
/// let options = PrintOptions::new().precision(1).scientific(true);
/// assert_eq!(tensor![0.5, 20.0].display(options).to_string(), "[5.0e-1,  2.0e1]\nTensor[[2], f32]");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct PrintOptions {
    pub(super) precision: usize,
    pub(super) threshold: usize,
    pub(super) edge_items: usize,
    pub(super) line_width: usize,
    pub(super) scientific: Option<bool>,
}

/// Sets how every thread of this process prints tensors from now on.
///
/// ```
/// use frit::{PrintOptions, prelude::*};
///
/// let x = tensor![0.25, 1.0];
/// frit::set_print_options(PrintOptions::short());
/// assert!(x.to_string().starts_with("[0.25, 1.00]"));
/// assert!(format!("{x:.3}").starts_with("[0.250, 1.000]"));
/// assert!(x.display(PrintOptions::new()).to_string().starts_with("[0.2500, 1.0000]"));
/// ```
pub fn set_print_options(options: PrintOptions) {
    *lock(&CURRENT) = options;
}

impl PrintOptions {
    /// The defaults, which each method names.
    pub const fn new() -> Self {
        Self { precision: 4, threshold: 1000, edge_items: 3, line_width: 80, scientific: None }
    }

    /// Two decimals, and two items at each edge of a large tensor.
    pub const fn short() -> Self {
        Self { precision: 2, edge_items: 2, ..Self::new() }
    }

    /// Every element, however many there are.
    pub const fn full() -> Self {
        Self { threshold: usize::MAX, ..Self::new() }
    }

    /// The digits after the point: 4 by default, and at most the 1074 that an `f64` can have.
    pub fn precision(self, decimals: usize) -> Self {
        Self { precision: decimals.min(MOST_DECIMALS), ..self }
    }

    /// A tensor with more elements than this shows only the edges of each axis. 1000 by default.
    pub fn threshold(self, elements: usize) -> Self {
        Self { threshold: elements, ..self }
    }

    /// How many positions a tensor past the threshold shows at each end of an axis. 3 by default.
    pub fn edge_items(self, count: usize) -> Self {
        Self { edge_items: count, ..self }
    }

    /// The characters at which a row wraps, not counting the indent of its outer axes. 80 by default.
    pub fn line_width(self, characters: usize) -> Self {
        Self { line_width: characters, ..self }
    }

    /// Whether floats are in scientific notation: `true`, `false`, or by default `None`, which lets them decide.
    ///
    /// It is then used if, among the finite values shown other than 0, the greatest magnitude is over 1e8, the least is
    /// under 1e-4, or their ratio is over 1000.
    pub fn scientific(self, mode: impl Into<Option<bool>>) -> Self {
        Self { scientific: mode.into(), ..self }
    }

    pub(super) fn current() -> Self {
        *lock(&CURRENT)
    }
}

impl Default for PrintOptions {
    fn default() -> Self {
        Self::new()
    }
}
