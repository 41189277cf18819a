//! The keys and values of the positions that a model has already read.

use frit::Result;
use frit::prelude::*;

use super::Config;

/// Capacities are multiples of this, so that most short exchanges fit without growing.
const GRANULE: usize = 256;

/// A clone has the same histories.
#[derive(Clone)]
pub struct Cache {
    pub layers: Vec<LayerCache>,
    capacity: usize,
    context_length: usize,
}

#[derive(Clone)]
pub struct LayerCache {
    pub keys: History,
    pub values: History,
}

/// `[1, heads, capacity, size]`, of which only the positions written so far mean anything.
#[derive(Clone)]
pub struct History(Var);

impl Cache {
    pub fn new(config: &Config, dtype: DType) -> Self {
        let shape = [1, config.key_value_heads, 0, config.head_size];
        let empty = || History(Var::new(Tensor::zeros(shape).to_dtype(dtype)));
        let layers = config.windows.iter().map(|_| LayerCache { keys: empty(), values: empty() }).collect();
        Self { layers, capacity: 0, context_length: config.context_length }
    }

    /// Makes room for `length` positions. Doubling keeps the copying to a constant amount a token.
    pub fn reserve(&mut self, length: usize) -> Result<()> {
        if length > self.capacity {
            // At least one more token is likely to follow.
            let needed = (length + 1).next_multiple_of(GRANULE);
            let capacity = needed.max(2 * self.capacity).min(self.context_length);
            self.histories().try_for_each(|history| history.grow(capacity))?;
            self.capacity = capacity;
        }
        Ok(())
    }

    /// Computes what has been written.
    pub fn eval(&self) -> Result<()> {
        frit::eval(self.histories().map(|history| &history.0))
    }

    fn histories(&self) -> impl Iterator<Item = &History> {
        self.layers.iter().flat_map(|layer| [&layer.keys, &layer.values])
    }
}

impl History {
    /// Writes `new` from position `start` on, and gives every position up to its last.
    pub fn extend(&self, start: Dim, new: &Tensor) -> Result<Tensor> {
        let end = start + new.size(2);
        // Nothing else holds the old value, so the write is in place.
        self.0.set(self.0.get().slice_set(s![.., .., start..end], new))?;
        Ok(self.0.get().narrow(2, 0, end))
    }

    /// Evaluates at once, so that only one history at a time is held twice.
    fn grow(&self, capacity: usize) -> Result<()> {
        let old = self.0.get();
        let shape = (1, old.size(1), capacity, old.size(3));
        let grown = Tensor::zeros(shape).to_dtype(old.dtype()?).slice_set(s![.., .., ..old.size(2)], &old);
        frit::eval([&grown])?;
        self.0.set(grown)
    }
}
