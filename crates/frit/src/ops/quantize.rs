//! Tensors that are stored in blocks of small integers.

use std::sync::Arc;

use frit_ir::graph::Op;
use frit_ir::host::{Closure, Host};
use frit_ir::quantized::{PANEL_ROWS, can_encode, deinterleave, encode, interleave};
use frit_ir::{DType, Dim, ErrorKind, Quantization, Result, Shape};

use super::view::joined;
use crate::node::{Value, panel_count, panel_shape, row_count};
use crate::record::{check_float, fault, node, record, require};
use crate::{Operand, Tensor};

/// # Quantization
impl Tensor {
    /// The values rounded to a block format, along the last axis.
    ///
    /// The result is an `f32` tensor that takes only the format's memory. [`matmul`](Self::matmul) reads a quantized
    /// matrix or its transpose where it lies, and so does [`index_select`](Self::index_select) of its rows. Any other
    /// operation is given its `f32` values, and gives an ordinary tensor. Gradients flow past it to a product's other
    /// side, but not back to the tensor that was rounded.
    ///
    /// The last axis must be whole blocks, and each value finite and within the reach of an `f16` scale. The formats that
    /// end in `K` can be read, but not made.
    ///
    /// ```
    /// use frit::{Quantization, nn, prelude::*};
    ///
    /// let (x, weight) = (Tensor::rand([2, 64]), Tensor::rand([10, 64]));
    /// let small = weight.quantize(Quantization::Q8_0);
    /// assert_eq!(small.quantization(), Some(Quantization::Q8_0));
    /// let error = nn::linear(&x, &small, None) - nn::linear(&x, &weight, None);
    /// assert!(error.abs().max(..).item::<f32>()? < 0.2);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn quantize(&self, format: Quantization) -> Self {
        record("quantize", || {
            if self.quantization() == Some(format) {
                return Ok(self.clone());
            }
            check_float(self.dtype()?)?;
            require!(can_encode(format), Other, "frit reads {format}, but makes only q8_0, q4_0, q4_1, q5_0 and q5_1");
            let shape = self.whole_blocks(format, format.block_length(), "values")?;
            let rows = self.detach().to_dtype(DType::F32).in_panels(&shape)?;
            let panels = rows.each_panel("quantize", panel_shape(format, &shape), move |weights, panel| {
                let mut rows = vec![0; panel.len()];
                encode(format, bytemuck::cast_slice(weights), &mut rows).map(|()| interleave(format, &rows, panel))
            })?;
            Self::from_panels(&panels, format, shape)
        })
    }

    /// The format that it is stored in, if it is quantized.
    pub fn quantization(&self) -> Option<Quantization> {
        self.0.as_ref().ok()?.quantization()
    }

    /// The `u8` bytes of a quantized tensor, as a GGUF file has them. The last axis holds a row's blocks.
    #[track_caller]
    pub fn blocks(&self) -> Self {
        record("blocks", || {
            let value = self.value()?;
            let format = value.quantization().ok_or_else(|| fault(ErrorKind::DType, "the tensor is not quantized"))?;
            let (panels, shape) = (Self(Ok(value.storage())), value.shape());
            let sizes = panels.value()?.shape().clone();
            let rows = panels.each_panel("blocks", sizes.clone(), move |panel, rows| {
                deinterleave(format, panel, rows);
                Ok(())
            })?;
            let ([batch @ .., count, bytes], height) = (&sizes[..], PANEL_ROWS as i64) else {
                unreachable!("see above")
            };
            let rows = rows.reshaped(joined(&[batch, &[*count * height, *bytes / height]]))?;
            rows.narrow(-2, 0, row_count(shape)).reshaped(joined(&[&shape[..shape.len() - 1], &[*bytes / height]]))
        })
    }

    /// The quantized tensor that has these [`blocks`](Self::blocks).
    ///
    /// ```
    /// use frit::{Quantization::Q4_0, prelude::*};
    ///
    /// let weight = Tensor::randn([4, 64]).quantize(Q4_0);
    /// let last_rows = Tensor::from_blocks(weight.blocks().narrow(0, 2, 2), Q4_0);
    /// assert_eq!(last_rows.to_vec::<f32>()?, weight.narrow(0, 2, 2).to_vec::<f32>()?);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn from_blocks(blocks: impl Operand, format: Quantization) -> Self {
        record("from_blocks", || {
            let blocks = blocks.tensor();
            require!(blocks.dtype()? == DType::U8, DType, "blocks are u8, not {}", blocks.dtype()?);
            let mut shape = blocks.whole_blocks(format, format.block_bytes(), "bytes")?;
            let rows = blocks.in_panels(&shape)?;
            let panels = rows.each_panel("from_blocks", rows.value()?.shape().clone(), move |rows, panel| {
                interleave(format, rows, panel);
                Ok(())
            })?;
            let last = shape.len() - 1;
            shape[last] = shape[last] / format.block_bytes() as i64 * format.block_length() as i64;
            Self::from_panels(&panels, format, shape)
        })
    }

    /// `panels` are `u8`, and of the [`panel_shape`] for `shape`.
    pub(crate) fn from_panels(panels: &Self, format: Quantization, shape: Shape) -> Result<Self> {
        node(Op::Dequantize(format), [panels.value()?], DType::F32, shape)
    }

    /// What [`Value::storage`] gives.
    pub(crate) fn storage(&self) -> Self {
        Self(self.value().map(Value::storage))
    }

    /// The shape in plain numbers, if its last axis is a multiple of `size`.
    fn whole_blocks(&self, format: Quantization, size: usize, unit: &str) -> Result<Shape> {
        let shape: Shape = self.value()?.shape().iter().map(|size| Dim::new(size.get())).collect();
        let is_whole = shape.last().is_some_and(|&length| length % size as i64 == 0);
        require!(
            is_whole,
            Shape,
            "the last axis of {shape:?} is not whole blocks of {format}, which have {size} {unit}"
        );
        Ok(shape)
    }

    /// With the rows of each panel joined along the last axis, and zeros for those that the last panel lacks.
    fn in_panels(&self, shape: &[Dim]) -> Result<Self> {
        let (batch, length, rows) = (&shape[..shape.len().saturating_sub(2)], shape[shape.len() - 1], row_count(shape));
        let (count, height) = (panel_count(shape), PANEL_ROWS as i64);
        let matrices = self.reshaped(joined(&[batch, &[rows, length]]))?;
        let missing = count * height - rows;
        let padded = if missing == 0 { matrices } else { matrices.pad([Dim::ZERO, Dim::ZERO, Dim::ZERO, missing]) };
        padded.reshaped(joined(&[batch, &[count, length * height]]))
    }

    /// Bytes of `shape`, each run of which along the last axis comes from the like run of this tensor.
    fn each_panel(
        &self,
        name: &'static str,
        shape: Shape,
        convert: impl Fn(&[u8], &mut [u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let closure: Closure = Arc::new(move |source, target| convert(source[0].bytes, target[0].bytes));
        let host = Host { batch_rank: shape.len() - 1, ..Host::new(name, closure) };
        node(Op::Host(Box::new(host)), [self.value()?], DType::U8, shape)
    }
}
