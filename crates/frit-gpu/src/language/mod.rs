//! The language that kernels are written in, and its two dialects.
//!
//! It is the part of WGSL that a short prelude makes into CUDA C++ too. A text is a list of *items*, each of which
//! starts at the left margin: `fn`, `const`, `alias` or `var<workgroup>`. Only the first line of an item differs
//! between the dialects. So inside a function there are no type annotations, no pointers and no vector types.
//!
//! A kernel defines `run(group: Index, thread: Index)`. It is given:
//!
//! | Name | Is |
//! | --- | --- |
//! | `Index` | `i32`, or `i64` where positions need it |
//! | `THREADS` | The threads in a workgroup |
//! | `NAME` | Each number among its arguments, as an `Index` |
//! | `load_NAME(at)`, `store_NAME(at, value)` | An element of each array, in its [computing type](computing_type) |
//! | `loads_NAME(at)`, `stores_NAME(at, values)` | The same for a vector of elements |
//! | `place_NAME(number)` | For each walk, where the element with this row-major number lies |
//! | `OPERATION_TYPE(..)` | Each scalar operation, as in `add_f32` |
//!
//! A line that ends in `// unroll`, perhaps with a count, asks CUDA to unroll its loop.

mod arrays;
mod cuda;
mod link;
pub mod values;
mod wgsl;

use frit_ir::DType;

use crate::limits::{Dialect, Limits};
use crate::signature::{Names, Signature};

/// Appends a formatted line to a `String`.
macro_rules! emit {
    ($text:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $text.push_str(&line);
        $text.push('\n');
    }};
}
pub(crate) use emit;

/// The type in which elements of `dtype` are computed. A `bool` is 0 or 1.
pub fn computing_type(dtype: DType) -> DType {
    match dtype {
        _ if dtype.size_in_bytes() >= 4 => dtype,
        _ if dtype.is_float() => DType::F32,
        _ if dtype.is_signed() => DType::I32,
        _ => DType::U32,
    }
}

/// The whole source of a kernel, of which `text` is the part that is its own. Where two items have one name, the first
/// is used.
pub fn source(text: &str, signature: &Signature, names: &Names, limits: &Limits) -> String {
    let (arguments, scalars) = (arrays::items(signature, names), include_str!("scalars.wgsl"));
    match limits.dialect {
        Dialect::Cuda => {
            let own = cuda::items(signature, names);
            let items = link::link(&[text, &arguments, &own, include_str!("cuda_math.wgsl"), scalars]);
            cuda::source(&items, signature, names)
        }
        Dialect::Wgsl => {
            let own = wgsl::items(signature, names, limits);
            let items = link::link(&[text, &arguments, &own, include_str!("wgsl_math.wgsl"), scalars]);
            wgsl::source(&items, signature, names, limits)
        }
    }
}
