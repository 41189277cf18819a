//! Printing tensors.

mod grid;
mod numbers;
mod options;

use std::fmt;

use self::grid::Grid;
pub use self::options::{PrintOptions, set_print_options};
use crate::Tensor;
use crate::record::named;

/// The shape and dtype, or the error. Computes nothing.
impl fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ok(value) => write!(formatter, "Tensor[{:?}, {}]", &value.shape()[..], value.dtype()),
            Err(error) => write!(formatter, "Tensor[failed: {error}]"),
        }
    }
}

/// Computes the elements that it shows, and puts them above the shape and dtype.
///
/// It follows [`set_print_options`], but a precision, as in `{:.2}`, sets the decimals.
impl fmt::Display for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.display(PrintOptions::current()).fmt(formatter)
    }
}

impl Tensor {
    /// Prints with these options in place of the process's. A precision, as in `{:.2}`, still sets the decimals.
    ///
    /// ```
    /// use frit::{PrintOptions, prelude::*};
    ///
    /// let x = Tensor::linspace(0, 1, 2001) + 1;
    /// let text = x.display(PrintOptions::short()).to_string();
    /// assert_eq!(text, "[1.00, 1.00, ..., 2.00, 2.00]\nTensor[[2001], f32]");
    /// ```
    pub fn display(&self, options: PrintOptions) -> impl fmt::Display {
        fmt::from_fn(move |formatter| {
            let options = formatter.precision().map_or(options, |precision| options.precision(precision));
            match named("display", || Grid::new(self, options)) {
                Ok(grid) => write!(formatter, "{grid}\n{self:?}"),
                Err(error) => write!(formatter, "{:?}", Self(Err(error))),
            }
        })
    }
}
