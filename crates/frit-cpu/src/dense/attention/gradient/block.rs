//! One block of keys, which meets a block of queries after another.
//!
//! This is the forward kernel with the roles exchanged: each lane of a panel has a key. The weights and their slopes
//! are then packed panels already, queries need no transposing, and all the heads of a group share the packed keys.

use std::ops::Range;

use super::AttentionGradient;
use super::slopes::{Softmax, differentiate, summarize};
use crate::dense::attention::Attention;
use crate::dense::attention::panel::{Lanes, add, hide_future, multiply, rows, scale, unpack_lanes};
use crate::dense::matrix::{Shape, Target, pieces};
use crate::dense::pack::{as_rows, pack, pack_panels};
use crate::dense::panels::{Ahead, PANEL, Panels};
use crate::dense::tile::{Tiles, Write};
use crate::scratch::{Scratch, spread};

/// The most queries that meet a block at a time. Their two panels take half of L1, and fewer are no faster.
pub const QUERY_BLOCK: usize = 128;

/// Some keys and values of one head, packed, and their gradients so far.
pub struct KeyBlock<'a> {
    gradient: &'a AttentionGradient,
    batch: usize,
    key_head: usize,
    keys: Range<usize>,
    /// These four are panels with a key in each lane.
    scaled_key: *mut f32,
    value: *mut f32,
    key_gradient: *mut f32,
    value_gradient: *mut f32,
    /// Panels with a channel in each lane.
    key: *mut f32,
    _scratch: Scratch,
}

/// A block of one head's queries. Each table has a row for each query.
struct QueryBlock<'a> {
    head: usize,
    queries: Range<usize>,
    query: Target,
    upstream: Target,
    softmaxes: &'a [Softmax],
    /// The gradient of each product of a query and a key.
    slopes: Target,
    /// Room for two panels.
    panels: [*mut f32; 2],
}

impl<'a> KeyBlock<'a> {
    /// Packs `keys`, and starts their gradients from zero, or from the results so far if they are to be added to.
    ///
    /// # Safety
    /// The keys must exist, and no other task may use their gradients while the block lives.
    pub unsafe fn load(
        gradient: &'a AttentionGradient,
        batch: usize,
        key_head: usize,
        keys: Range<usize>,
        write: Write,
    ) -> Self {
        let forward @ &Attention { depth, value_depth, .. } = &gradient.forward;
        let (first, count, lanes) = (keys.start, keys.len(), keys.len().next_multiple_of(PANEL));
        let (_scratch, [scaled_key, value, key_gradient, value_gradient, key]) =
            Scratch::new([depth, value_depth, depth, value_depth, depth.next_multiple_of(PANEL)].map(|n| n * lanes));
        let key_rows = forward.key.head(batch, key_head).at(first, 0);
        // SAFETY: the keys are the caller's, and each region has the size that is written.
        unsafe {
            pack_panels(key_rows, count, depth, key);
            pack_panels(key_rows.transposed(), depth, count, scaled_key);
            scale(rows(scaled_key, depth * lanes / PANEL), forward.scale);
            pack_panels(forward.value.head(batch, key_head).at(first, 0).transposed(), value_depth, count, value);
            for (result, depth, sums) in
                [(gradient.key, depth, key_gradient), (gradient.value, value_depth, value_gradient)]
            {
                let so_far = result.head(batch, key_head).at(first, 0).as_matrix();
                match write {
                    Write::Replace => sums.write_bytes(0, depth * lanes),
                    Write::Add => pack_panels(so_far.transposed(), depth, count, sums),
                }
            }
        }
        Self { gradient, batch, key_head, keys, scaled_key, value, key_gradient, value_gradient, key, _scratch }
    }

    /// Writes the gradients of the keys and values.
    ///
    /// # Safety
    /// As for `load`.
    pub unsafe fn store(self) {
        let &Attention { depth, value_depth, .. } = &self.gradient.forward;
        for (result, depth, sums) in
            [(self.gradient.key, depth, self.key_gradient), (self.gradient.value, value_depth, self.value_gradient)]
        {
            let result = result.head(self.batch, self.key_head).at(self.keys.start, 0);
            for (lane, width) in pieces(self.keys.len(), PANEL) {
                // SAFETY: `lane` starts a panel of `sums`, whose first `width` lanes belong to keys of the caller's.
                unsafe { unpack_lanes(sums.add(lane * depth), width, depth, result.at(lane, 0)) };
            }
        }
    }

    /// Adds to the gradients of the keys and values, and writes to that of `queries`.
    ///
    /// # Safety
    /// The queries must exist and fit one block, and no other task may use their gradient meanwhile.
    pub unsafe fn meet(&mut self, head: usize, queries: Range<usize>, write: Write) {
        let forward @ &Attention { depth, value_depth, .. } = &self.gradient.forward;
        let (batch, first, count) = (self.batch, queries.start, queries.len());
        let strides = [depth, value_depth, depth.max(value_depth), self.keys.len(), PANEL, PANEL].map(spread);
        let (_scratch, tables) = Scratch::new(strides.map(|stride| stride * count));
        let [query, upstream, spare, slopes, weights, weight_slopes] =
            std::array::from_fn(|table| Target { data: tables[table], row_stride: strides[table] });
        let mut softmaxes = [Softmax::default(); QUERY_BLOCK];
        let softmaxes = &mut softmaxes[..count];
        // SAFETY: the queries are the caller's, and each table has a row for every one.
        unsafe {
            pack(forward.query.head(batch, head).at(first, 0), count, depth, query);
            pack(self.gradient.upstream.head(batch, head).at(first, 0), count, value_depth, upstream);
            let out = as_rows(forward.out.head(batch, head).at(first, 0).as_matrix(), count, value_depth, spare);
            let log_sum_exp = forward.log_sum_exp.head(batch, head).at(first, 0).as_matrix();
            summarize(softmaxes, log_sum_exp, [out, upstream.as_matrix()], value_depth);
        }
        let panels = [weights.data, weight_slopes.data];
        let block = QueryBlock { head, queries, query, upstream, softmaxes, slopes, panels };
        let result = self.gradient.query.head(batch, head).at(first, 0);
        // SAFETY: the block is packed, the first loop fills `slopes`, and `spare` is free again.
        unsafe {
            pieces(self.keys.len(), PANEL).for_each(|(lane, width)| self.add_to_panel(&block, lane, width));
            if let Some(result) = result.as_target() {
                return self.write_query_gradient(&block, result, write);
            }
            if write == Write::Add {
                pack(result.as_matrix(), count, depth, spare);
            }
            self.write_query_gradient(&block, spare, write);
            result.copy_from(spare.as_matrix(), count, depth);
        }
    }

    /// Adds to the gradients of the `width` keys and values from `lane` on, and sets their columns of the slopes.
    unsafe fn add_to_panel(&mut self, block: &QueryBlock, lane: usize, width: usize) {
        let forward @ &Attention { depth, value_depth, .. } = &self.gradient.forward;
        let first_key = self.keys.start + lane;
        // Queries are skipped in whole strips, because the gradient of a strip reads the same columns in all its rows.
        let skipped = forward.first_to_see(first_key).saturating_sub(block.queries.start);
        if skipped >= block.queries.len() {
            return;
        }
        let skipped = skipped - skipped % PANEL;
        let (first, count) = (block.queries.start + skipped, block.queries.len() - skipped);
        let (query, upstream) = (block.query.at(skipped, 0).as_matrix(), block.upstream.at(skipped, 0).as_matrix());
        let [weights, slopes] = block.panels;
        let shape = |rows, depth| Shape { rows, columns: PANEL, depth };
        // SAFETY: `lane` starts a panel of the keys, and `weights` and `slopes` hold a row for each query. Every slice
        // is over rows that were written before, and ends before they are written again.
        unsafe {
            multiply(shape(count, depth), query, self.scaled_key.add(lane * depth), weights, Write::Replace);
            if let Some(mask) = forward.mask {
                pack_panels(mask.head(self.batch, block.head).at(first, first_key), count, width, slopes);
                add(rows(weights, count), rows(slopes, count));
            }
            hide_future(forward, rows(weights, count), Lanes::Keys, first, first_key);

            multiply(shape(count, value_depth), upstream, self.value.add(lane * value_depth), slopes, Write::Replace);
            let (softmaxes, table) = (&block.softmaxes[skipped..], block.slopes.at(skipped, lane));
            differentiate(softmaxes, forward.scale, rows(weights, count), rows(slopes, count), table);

            let sums = self.value_gradient.add(lane * value_depth);
            multiply(shape(value_depth, count), upstream.transposed(), weights, sums, Write::Add);
            let sums = self.key_gradient.add(lane * depth);
            multiply(shape(depth, count), query.transposed(), slopes, sums, Write::Add);
        }
    }

    /// Multiplies the slopes by the keys, each strip of queries only as far as its last one sees.
    unsafe fn write_query_gradient(&self, block: &QueryBlock, out: Target, write: Write) {
        let (forward, keys) = (&self.gradient.forward, self.keys.len());
        for (row, rows) in pieces(block.queries.len(), PANEL) {
            let seen = forward.visible_keys(block.queries.start + row + rows - 1).saturating_sub(self.keys.start);
            for (column, columns) in pieces(forward.depth, PANEL) {
                let shape = Shape { rows, columns, depth: seen.min(keys) };
                let (left, panels) = (block.slopes.at(row, 0).as_matrix(), Panels::dense(self.key, keys).at(0, column));
                let tiles = Tiles { shape, left, panels, out: out.at(row, column), write };
                // SAFETY: the strip's slopes are set for the keys that it sees, and `out` has a row for each query.
                unsafe { tiles.multiply(&mut Ahead::idle()) };
            }
        }
    }
}
