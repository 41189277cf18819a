//! What the fuzz targets share.

use std::path::Path;
use std::sync::LazyLock;

use frit::Tensor;
use tempfile::TempDir;

/// A damaged size may be valid and huge, so what needs more than this is not computed.
const MOST_ELEMENTS: usize = 1 << 16;

/// A folder of this process's own, in memory where the system has such a place.
pub fn folder() -> &'static Path {
    static FOLDER: LazyLock<TempDir> =
        LazyLock::new(|| TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).expect("a temporary folder"));
    FOLDER.path()
}

/// Whether a tensor has not failed, and is small enough to compute.
pub fn is_modest(tensor: &Tensor) -> bool {
    tensor.shape().is_ok_and(|shape| shape.iter().product::<usize>() <= MOST_ELEMENTS)
}
