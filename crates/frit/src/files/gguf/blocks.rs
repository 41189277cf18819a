//! Rows of blocks in a file, as a quantized tensor that is read when it is first needed.

use std::io;

use frit_ir::quantized::{PANEL_ROWS, interleave};
use frit_ir::{DType, Quantization, Result};

use crate::Tensor;
use crate::files::array::{byte_count, check_length, shape_of, unread};
use crate::files::failure::{cannot_load, invalid};
use crate::files::input::Span;
use crate::node::Source;
use crate::node::panel_shape;

/// About how much is read at once. It is still in the cache when it is interleaved.
const PIECE_BYTES: usize = 128 << 10;

struct Blocks {
    span: Span,
    format: Quantization,
    /// Of each matrix, whose last panel may have room for more.
    rows: usize,
    row_bytes: usize,
}

/// The tensor whose blocks start `span`.
pub(super) fn tensor(span: Span, format: Quantization, sizes: &[u64]) -> io::Result<Tensor> {
    let shape = shape_of(sizes)?;
    let [length, rows] = [0, 1].map(|axis| sizes.iter().rev().nth(axis).map_or(1, |&size| size as usize));
    let (block_length, block_bytes) = (format.block_length(), format.block_bytes());
    if !length.is_multiple_of(block_length) {
        return Err(invalid(format!(
            "has rows of {length}, which are not whole blocks of {block_length} for {format}"
        )));
    }
    check_length(byte_count(DType::U8, &shape) / block_length as u64 * block_bytes as u64, span.length)?;
    let blocks = Blocks { span, format, rows, row_bytes: length / block_length * block_bytes };
    let panels = unread(blocks, DType::U8, panel_shape(format, &shape))?;
    Tensor::from_panels(&panels, format, shape).map_err(|error| invalid(format!("cannot be held: {error}")))
}

impl Source for Blocks {
    fn read(&self, panels: &mut [u8]) -> Result<()> {
        if panels.is_empty() {
            return Ok(());
        }
        let panel_bytes = PANEL_ROWS * self.row_bytes;
        let piece_bytes = PIECE_BYTES.next_multiple_of(panel_bytes);
        let (mut buffer, mut start) = (vec![0; piece_bytes.min(self.rows * self.row_bytes)], 0);
        for matrix in panels.chunks_mut(self.rows.div_ceil(PANEL_ROWS) * panel_bytes) {
            let end = start + self.rows * self.row_bytes;
            for piece in matrix.chunks_mut(piece_bytes) {
                let rows = &mut buffer[..piece.len().min(end - start)];
                self.span.read(start as u64, rows).map_err(|error| cannot_load(&self.span.file.path, error))?;
                start += rows.len();
                for (rows, panel) in rows.chunks(panel_bytes).zip(piece.chunks_mut(panel_bytes)) {
                    interleave(self.format, rows, panel);
                }
            }
        }
        Ok(())
    }
}
