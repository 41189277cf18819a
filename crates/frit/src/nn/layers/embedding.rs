//! A table of vectors.

use frit_ir::Dim;

use super::Site;
use crate::record::{record, require, values};
use crate::{IntoDim, Layer, Module, Tensor, Var};

/// Looks up a row for each integer of the input, which adds an axis at the end.
///
/// A negative index counts from the end. One that is out of range is an error from the evaluation.
///
/// ```
/// use frit::{nn, prelude::*};
///
/// let words = nn::Embedding::new(1000, 64).padding_idx(0);
/// assert_eq!(words.forward(&tensor![[5, 7, 0]]).shape()?, [1, 3, 64]);
/// # frit::Result::Ok(())
/// ```
#[derive(Debug, Module)]
#[must_use]
pub struct Embedding {
    /// `[num_embeddings, embedding_dim]`.
    pub weight: Var,
    #[module(skip)]
    padding: Option<Dim>,
    site: Site,
}

impl Embedding {
    /// A table drawn from the standard normal distribution.
    #[track_caller]
    pub fn new(num_embeddings: impl IntoDim, embedding_dim: impl IntoDim) -> Self {
        Site::make("Embedding", |site| Self {
            weight: Var::param(Tensor::randn((num_embeddings, embedding_dim))),
            padding: None,
            site,
        })
    }

    /// Sets this row to zeros, and gives it no gradient.
    #[track_caller]
    pub fn padding_idx(mut self, index: impl IntoDim) -> Self {
        let table = record("Embedding", || {
            let (table, index) = (self.weight.get(), index.dim()?);
            let rows = table.size(0).inner()?;
            require!(index + rows >= 0 && index < rows, Index, "the padding index {index} is not one of {rows} rows");
            let row = *self.padding.insert(index % rows);
            Ok(table.masked_fill(Tensor::arange(rows).eq(row).unsqueeze(1), 0))
        });
        if self.weight.set(&table).is_err() {
            self.weight = Var::param(table);
        }
        self
    }
}

impl Layer for Embedding {
    #[track_caller]
    fn forward(&self, indices: &Tensor) -> Tensor {
        self.site.record(|| {
            let table = self.weight.get();
            let [sizes, shape] = values([&table, indices])?.map(|value| value.shape());
            let dtype = indices.dtype()?;
            require!(dtype.is_integer(), DType, "takes integers, not {dtype}");
            require!(sizes.len() == 2, Shape, "the weight must be a matrix, not {sizes:?}");
            let rows = table.index_select(0, indices).reshaped([&shape[..], &sizes[1..]].concat().into())?;
            let Some(padding) = self.padding.filter(|_| rows.requires_grad()) else { return Ok(rows) };
            let is_padding = indices.eq(padding) | indices.eq(padding - sizes[0]);
            Ok(is_padding.unsqueeze(-1).select(rows.detach(), rows))
        })
    }
}
