//! Attention for a few queries, as when a language model decodes.
//!
//! The queries of all the heads in a group form the rows of one small matrix, which meets that group's keys and values
//! as they stream from memory. If there are too few groups to occupy many threads, their keys are divided into spans.

use std::slice;

use super::Attention;
use super::softmax::{Running, average};
use crate::dense::matrix::{Shape, Target, even_step, pieces};
use crate::dense::pack::pack;
use crate::dense::panels::PANEL;
use crate::dense::stream::add_product;
use crate::pool::Pool;
use crate::scratch::{LINE, Scratch};

/// The most rows in a task. With [`KEY_BLOCK`], their scores take 24 KB.
const MOST_ROWS: usize = 24;

/// The keys scored at a time, and the fewest worth a span.
const KEY_BLOCK: usize = 256;

/// Keys are divided until there are about this many tasks. It is a constant because the division affects rounding.
const ENOUGH_TASKS: usize = 64;

/// Some of the rows that share a key head. They count through the queries of one head, then of the next.
#[derive(Clone, Copy)]
struct Rows {
    batch: usize,
    key_head: usize,
    first: usize,
    count: usize,
}

/// What a span of keys yields for each row: the weighted sum of its values, and the softmax so far.
#[derive(Clone, Copy)]
struct Partials {
    /// Each row holds the sums, and then a [`Running`].
    table: Target,
    value_depth: usize,
}

/// # Safety
/// As for [`attention`](super::attention).
pub unsafe fn run(pool: &Pool, attention: &Attention) {
    let &Attention { batches, key_heads, keys, value_depth, .. } = attention;
    let group_rows = attention.group() * attention.queries;
    let row_step = even_step(group_rows, group_rows.div_ceil(MOST_ROWS), 1);
    let row_blocks = group_rows.div_ceil(row_step);
    let units = batches * key_heads * row_blocks;
    let rows = |unit: usize| {
        let (head, first) = (unit / row_blocks, unit % row_blocks * row_step);
        Rows { batch: head / key_heads, key_head: head % key_heads, first, count: row_step.min(group_rows - first) }
    };
    let span = even_step(keys, (ENOUGH_TASKS / units).min(keys / (KEY_BLOCK / 2)), PANEL);
    let spans = keys.div_ceil(span);

    if spans <= 1 {
        return attention.share(pool, units, &|unit| {
            let (_scratch, partials) = Partials::new(row_step, value_depth);
            // SAFETY: the caller's promise. No other task has these rows, and `partials` has room for them.
            unsafe {
                attend(attention, rows(unit), 0, keys, partials);
                merge(attention, rows(unit), partials, 1);
            }
        });
    }
    let (_scratch, partials) = Partials::new(units * spans * row_step, value_depth);
    attention.share(pool, units * spans, &|task| {
        let (rows, index) = (rows(task / spans), task % spans);
        let partials = partials.from(task / spans * spans * row_step + index * rows.count);
        // SAFETY: the caller's promise, and each task has its own rows of `partials`.
        unsafe { attend(attention, rows, index * span, keys.min((index + 1) * span), partials) };
    });
    for unit in 0..units {
        // SAFETY: the caller's promise, and the tasks have filled `partials`.
        unsafe { merge(attention, rows(unit), partials.from(unit * spans * row_step), spans) };
    }
}

/// Sets `partials` from the keys in `first_key..end_key`.
unsafe fn attend(attention: &Attention, rows: Rows, first_key: usize, end_key: usize, partials: Partials) {
    let &Attention { depth, value_depth, .. } = attention;
    let row_stride = depth.next_multiple_of(LINE);
    let (_scratch, [queries, scores]) = Scratch::new([rows.count * row_stride, rows.count * KEY_BLOCK]);
    let (queries, scores) = (Target { data: queries, row_stride }, Target { data: scores, row_stride: KEY_BLOCK });
    for (row, head, query) in rows.each(attention) {
        // SAFETY: the query is the caller's, and `queries` and `partials` have a row for it.
        unsafe {
            let target = queries.at(row, 0);
            pack(attention.query.head(rows.batch, head).at(query, 0), 1, depth, target);
            slice::from_raw_parts_mut(target.data, depth).iter_mut().for_each(|query| *query *= attention.scale);
            partials.start(row);
        }
    }

    for (offset, keys) in pieces(end_key - first_key, KEY_BLOCK) {
        let start = first_key + offset;
        let key = attention.key.head(rows.batch, rows.key_head).at(start, 0);
        let value = attention.value.head(rows.batch, rows.key_head).at(start, 0);
        let padded = keys.next_multiple_of(PANEL);
        // SAFETY: the block is part of the caller's keys, values and mask. A row of `scores` holds `padded` floats,
        // which are written before a slice is made of them.
        unsafe {
            scores.clear(rows.count, padded);
            if let Some(mask) = attention.mask {
                for (row, head, query) in rows.each(attention) {
                    pack(mask.head(rows.batch, head).at(query, start), 1, keys, scores.at(row, 0));
                }
            }
            let shape = Shape { rows: rows.count, columns: keys, depth };
            add_product(shape, queries.as_matrix(), key.transposed(), scores);
            for (row, _, query) in rows.each(attention) {
                let scores = slice::from_raw_parts_mut(scores.at(row, 0).data, padded);
                scores[attention.visible_keys(query).saturating_sub(start).min(keys)..].fill(f32::NEG_INFINITY);
                let (sums, softmax) = partials.row(row);
                softmax.weigh(scores, sums);
            }
            let shape = Shape { rows: rows.count, columns: value_depth, depth: keys };
            add_product(shape, scores.as_matrix(), value, partials.table);
        }
    }
}

/// Writes the results of `rows`, given their partials for one span after another.
unsafe fn merge(attention: &Attention, rows: Rows, partials: Partials, spans: usize) {
    for (row, head, query) in rows.each(attention) {
        // SAFETY: each span has its own row of `partials`, and the results are those of a query of the caller's.
        unsafe {
            let (sums, softmax) = partials.row(row);
            for span in 1..spans {
                let (later_sums, later) = partials.row(span * rows.count + row);
                let peak = softmax.peak.max(later.peak);
                let (earlier_share, later_share) = ((softmax.peak - peak).exp(), (later.peak - peak).exp());
                let blend = |earlier: f32, later: f32| earlier * earlier_share + later * later_share;
                *softmax = Running { peak, total: blend(softmax.total, later.total) };
                sums.iter_mut().zip(later_sums).for_each(|(sum, later)| *sum = blend(*sum, *later));
            }
            let (out, total) = (attention.out.head(rows.batch, head), softmax.total);
            for (channel, &sum) in sums.iter().enumerate() {
                out.at(query, channel).data.write(average(sum, total));
            }
            attention.log_sum_exp.head(rows.batch, head).at(query, 0).data.write(softmax.log_sum_exp());
        }
    }
}

impl Rows {
    /// The index, the query head and the position of each row.
    fn each(self, attention: &Attention) -> impl Iterator<Item = (usize, usize, usize)> {
        let (first_head, queries) = (self.key_head * attention.group(), attention.queries);
        (0..self.count).map(move |row| (row, first_head + (self.first + row) / queries, (self.first + row) % queries))
    }
}

impl Partials {
    fn new(rows: usize, value_depth: usize) -> (Scratch, Self) {
        let row_stride = (value_depth + size_of::<Running<f32>>() / size_of::<f32>()).next_multiple_of(LINE);
        let (scratch, [data]) = Scratch::new([rows * row_stride]);
        (scratch, Self { table: Target { data, row_stride }, value_depth })
    }

    fn from(self, row: usize) -> Self {
        Self { table: self.table.at(row, 0), ..self }
    }

    /// Initialises a row, which must exist.
    unsafe fn start(self, row: usize) {
        // SAFETY: a row has room for both.
        unsafe {
            self.table.at(row, 0).clear(1, self.value_depth);
            self.table.at(row, self.value_depth).data.cast::<Running<f32>>().write(Running::<f32>::START);
        }
    }

    /// Borrows a row, which must be initialised and not otherwise in use.
    unsafe fn row<'a>(self, row: usize) -> (&'a mut [f32], &'a mut Running<f32>) {
        let sums = self.table.at(row, 0).data;
        // SAFETY: the caller's promise.
        unsafe { (slice::from_raw_parts_mut(sums, self.value_depth), &mut *sums.add(self.value_depth).cast()) }
    }
}
