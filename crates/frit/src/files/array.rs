//! Row-major elements in a file, as a tensor that is read when it is first needed.

use std::io;
use std::sync::Arc;

use frit_ir::{DType, Dim, Result, Shape};
use smallvec::smallvec;

use super::failure::{cannot_load, invalid};
use super::input::Span;
use crate::Tensor;
use crate::device::runtime;
use crate::node::Role;
use crate::node::{Content, Source, Type};
use crate::record::{check_shape, node_on};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };

    /// Turns elements in this order into native ones, or back. Any boolean that is not 0 becomes 1, as it is to NumPy.
    pub fn convert(self, dtype: DType, bytes: &mut [u8]) {
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        } else if self != Self::NATIVE {
            bytes.chunks_exact_mut(dtype.size_in_bytes()).for_each(<[u8]>::reverse);
        }
    }
}

pub(super) struct Array {
    pub span: Span,
    /// The bytes in the span before the first element.
    pub start: u64,
    pub dtype: DType,
    pub order: ByteOrder,
}

impl Array {
    pub fn into_tensor(self, sizes: &[u64]) -> io::Result<Tensor> {
        let (dtype, shape) = (self.dtype, shape_of(sizes)?);
        check_length(byte_count(dtype, &shape), self.span.length.saturating_sub(self.start))?;
        unread(self, dtype, shape)
    }
}

pub(super) fn check_length(needed: u64, found: u64) -> io::Result<()> {
    if needed > found {
        return Err(invalid(format!("needs {needed} bytes, but has {found}: the file is cut off")));
    }
    Ok(())
}

/// A tensor that `source` fills when it is first needed.
pub(super) fn unread(source: impl Source + 'static, dtype: DType, shape: Shape) -> io::Result<Tensor> {
    let (content, outputs) = (Content::Unread(Arc::new(source)), smallvec![Type { dtype, shape }]);
    let tensor = runtime().and_then(|runtime| node_on(Some(runtime.device), None, content, outputs, Role::Computed));
    tensor.map_err(io::Error::other)
}

impl Source for Array {
    fn read(&self, target: &mut [u8]) -> Result<()> {
        self.span.read(self.start, target).map_err(|error| cannot_load(&self.span.file.path, error))?;
        self.order.convert(self.dtype, target);
        Ok(())
    }
}

/// A shape that a tensor may have, so that no count of its elements or bytes overflows.
pub(super) fn shape_of(sizes: &[u64]) -> io::Result<Shape> {
    let shape: Shape = sizes.iter().map(|&size| Dim::new(i64::try_from(size).unwrap_or(i64::MAX))).collect();
    check_shape(&shape).map_err(|_| invalid(format!("has too large a shape, {sizes:?}")))?;
    Ok(shape)
}

pub(super) fn byte_count(dtype: DType, shape: &[Dim]) -> u64 {
    shape.iter().map(|size| size.get() as u64).product::<u64>() * dtype.size_in_bytes() as u64
}
