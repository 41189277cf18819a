//! Reads single elements of a running plan, without copying out the whole of a large tensor.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::plan::Region;
use crate::symbols::Bindings;
use crate::{Dim, Layout, Number, Result};

/// Elements that are copied out together.
const PAGE: i64 = 512;

/// What an [`Observer`](crate::backend::Observer) is given.
pub(super) type Read<'a> = &'a dyn Fn(&Region) -> Result<Vec<u8>>;

pub(super) struct Reader<'a> {
    region: &'a Region,
    layout: Layout<i64>,
    /// The region's least and greatest offsets. All between them is inside the buffer.
    span: (i64, i64),
    pages: FxHashMap<i64, Vec<u8>>,
}

impl<'a> Reader<'a> {
    pub fn new(region: &'a Region, bindings: &Bindings) -> Self {
        let layout = region.layout.bind(bindings);
        let reaches = layout.shape.iter().zip(&layout.strides).map(|(size, stride)| (size - 1) * stride);
        let widen = |(least, greatest): (i64, i64), reach: i64| (least + reach.min(0), greatest + reach.max(0));
        let span = reaches.fold((layout.offset, layout.offset), widen);
        Self { region, layout, span, pages: FxHashMap::default() }
    }

    pub fn shape(&self) -> &[i64] {
        &self.layout.shape
    }

    pub fn at(&mut self, position: &[i64], read: Read<'_>) -> Result<Number> {
        let moves = position.iter().zip(&self.layout.strides).map(|(at, stride)| at * stride);
        let offset = self.layout.offset + moves.sum::<i64>();
        let within = (offset - self.span.0) % PAGE;
        let start = offset - within;
        let page = match self.pages.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let shape = smallvec![Dim::new(PAGE.min(self.span.1 + 1 - start))];
                let layout = Layout { shape, strides: smallvec![Dim::ONE], offset: Dim::new(start) };
                vacant.insert(read(&Region { layout, ..*self.region })?)
            }
        };
        let width = self.region.dtype.size_in_bytes();
        Ok(Number::from_bytes(&page[within as usize * width..][..width], self.region.dtype))
    }
}
