//! Attention for many queries.
//!
//! Scores and outputs are computed transposed, with a query in each lane of a panel. The softmax then needs no sums
//! across lanes, its weights are a packed panel already, and keys and values need no transposing.

use super::Attention;
use super::panel::{Lanes, Row, add, hide_future, multiply, rows, scale, unpack_lanes};
use super::softmax::Running;
use crate::dense::matrix::{Shape, Target, even_step, pieces};
use crate::dense::pack::{pack, pack_panels};
use crate::dense::panels::PANEL;
use crate::dense::tile::{TILE_ROWS, Write};
use crate::pool::Pool;
use crate::scratch::{Scratch, spread};

/// The keys in a block: whole tiles, and few enough that their values stay in L1 beside the scores.
const KEY_BLOCK: usize = 16 * TILE_ROWS;

/// The most panels of queries in a task. They share each block of keys and values, and the cost of copying it.
const MOST_PANELS: usize = 16;

/// Wide heads get fewer panels, so that their queries and sums stay within 512 KB.
const PANEL_FLOATS: usize = 128 * 1024;

/// # Safety
/// As for [`attention`](super::attention).
pub unsafe fn run(pool: &Pool, attention: &Attention) {
    let heads = attention.batches * attention.query_heads;
    // Causal tasks differ in length, so balance takes many of them.
    let wanted = (8 * pool.threads()).div_ceil(heads).min(attention.queries / (2 * PANEL));
    let most_panels = (PANEL_FLOATS / PANEL / (attention.depth + attention.value_depth + 1)).clamp(1, MOST_PANELS);
    let step = even_step(attention.queries, wanted.max(attention.queries.div_ceil(most_panels * PANEL)), PANEL);
    let blocks = attention.queries.div_ceil(step);
    attention.share(pool, heads * blocks, &|task| {
        // The last queries see the most keys, and start first.
        let (head, first) = (task / blocks, (blocks - 1 - task % blocks) * step);
        let (batch, head) = (head / attention.query_heads, head % attention.query_heads);
        // SAFETY: the caller's promise, and no other task has these queries of this head.
        unsafe { attend(attention, batch, head, first, step.min(attention.queries - first)) };
    });
}

/// Computes the results of `count` queries of one head, from `first` on.
unsafe fn attend(attention: &Attention, batch: usize, head: usize, first: usize, count: usize) {
    let &Attention { depth, value_depth, .. } = attention;
    let lanes = count.next_multiple_of(PANEL);
    let (_scratch, [queries, sums, scores, bias, key, value]) = Scratch::new([
        depth * lanes,
        value_depth * lanes,
        KEY_BLOCK * PANEL,
        KEY_BLOCK * PANEL,
        KEY_BLOCK * spread(depth),
        KEY_BLOCK * spread(value_depth),
    ]);
    // Copying each block pays even for dense f32, because the spread stride keeps it in L1.
    let key = Target { data: key, row_stride: spread(depth) };
    let value = Target { data: value, row_stride: spread(value_depth) };
    let mut softmaxes = [Running::<Row>::START; MOST_PANELS];
    // SAFETY: the queries are the caller's, and both regions have the size that is written.
    unsafe {
        pack_panels(attention.query.head(batch, head).at(first, 0).transposed(), depth, count, queries);
        scale(rows(queries, depth * lanes / PANEL), attention.scale);
        sums.write_bytes(0, value_depth * lanes);
    }

    let key_head = head / attention.group();
    for (start, keys) in pieces(attention.visible_keys(first + count - 1), KEY_BLOCK) {
        // SAFETY: the block is part of the head, and `key` and `value` have room for it.
        unsafe {
            pack(attention.key.head(batch, key_head).at(start, 0), keys, depth, key);
            pack(attention.value.head(batch, key_head).at(start, 0), keys, value_depth, value);
        }
        for ((lane, width), softmax) in pieces(count, PANEL).zip(&mut softmaxes) {
            let query = first + lane;
            let keys = keys.min(attention.visible_keys(query + width - 1).saturating_sub(start));
            if keys == 0 {
                continue;
            }
            // SAFETY: `lane` starts a panel of `queries` and of `sums`, and `scores` and `bias` hold a row for each
            // key. Every slice is over rows that were written before, and ends before they are written again.
            unsafe {
                let (queries, sums) = (queries.add(lane * depth), sums.add(lane * value_depth));
                let shape = Shape { rows: keys, columns: PANEL, depth };
                multiply(shape, key.as_matrix(), queries, scores, Write::Replace);
                if let Some(mask) = attention.mask {
                    pack_panels(mask.head(batch, head).at(query, start).transposed(), keys, width, bias);
                    add(rows(scores, keys), rows(bias, keys));
                }
                hide_future(attention, rows(scores, keys), Lanes::Queries, query, start);
                softmax.weigh(rows(scores, keys), rows(sums, value_depth));
                let shape = Shape { rows: value_depth, columns: PANEL, depth: keys };
                multiply(shape, value.as_matrix().transposed(), scores, sums, Write::Add);
            }
        }
    }

    let (out, log_sum_exp) = (attention.out.head(batch, head), attention.log_sum_exp.head(batch, head));
    for ((lane, width), softmax) in pieces(count, PANEL).zip(&softmaxes) {
        // SAFETY: `lane` starts a panel of `sums`, whose first `width` lanes belong to queries of the caller's.
        unsafe {
            let (query, sums) = (first + lane, sums.add(lane * value_depth));
            softmax.average(rows(sums, value_depth));
            unpack_lanes(sums, width, value_depth, out.at(query, 0));
            (0..width).for_each(|lane| log_sum_exp.at(query + lane, 0).data.write(softmax.lane(lane).log_sum_exp()));
        }
    }
}
