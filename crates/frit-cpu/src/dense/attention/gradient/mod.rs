//! The gradients of attention, and how threads share them.
//!
//! Every pair of a query and a key adds to the gradients of both, so no division of the work gives each task results of
//! its own. Instead the queries and the keys of a head are cut into equally many parts, which meet in rounds, as in a
//! tournament. Within a round no two tasks have a part in common, so they add straight into the results, in an order
//! that only the shapes decide.

mod block;
mod slopes;

use std::ops::Range;

use self::block::{KeyBlock, QUERY_BLOCK};
use super::Attention;
use super::heads::{Heads, HeadsMut};
use crate::dense::matrix::even_step;
use crate::dense::panels::PANEL;
use crate::dense::tile::Write;
use crate::operand::Operand;
use crate::pool::Pool;

/// Heads are divided until a round has about this many tasks. Twice as many cost a dozen long heads 5% more time. It
/// is a constant because the division affects rounding.
const ENOUGH_TASKS: usize = 32;

/// The fewest positions worth a part. Each meeting packs both sides again.
const SHORTEST_PART: usize = 128;

/// The most keys packed at a time. Queries are packed anew for each block, and with 64 channels this one fits in L2.
const KEY_BLOCK: usize = 256;

/// The operands and results of attention's backward pass.
#[derive(Clone, Copy, Debug)]
pub struct AttentionGradient {
    /// Its results are only read.
    forward: Attention,
    /// The gradient of the output.
    upstream: Heads,
    query: HeadsMut,
    key: HeadsMut,
    value: HeadsMut,
}

impl AttentionGradient {
    /// Takes the gradients of the query, key and value in `results`. They need not be initialised.
    pub fn new(forward: Attention, upstream: &Operand, results: &[Operand]) -> Self {
        let [query, key, value] = [0, 1, 2].map(|result| HeadsMut::of(&results[result]));
        Self { forward, upstream: Heads::of(upstream), query, key, value }
    }
}

/// Computes the three gradients. A query that sees no key adds nothing to any.
///
/// Weights are only as exact as the log-sum-exp. If a mask lowers all of a query's scores by a huge but finite amount,
/// rounding loses their total, and each weight counts as 1.
///
/// # Safety
/// The operands and the forward results must be readable, and the gradients writable. No element of a gradient may
/// overlap anything else.
///
/// # Panics
/// If `query_heads` is not a multiple of `key_heads`.
pub unsafe fn attention_gradient(pool: &Pool, gradient: &AttentionGradient) {
    let forward = &gradient.forward;
    let &Attention { batches, query_heads, key_heads, queries, keys, .. } = forward;
    assert!(query_heads.is_multiple_of(key_heads), "{query_heads} query heads cannot share {key_heads} key heads");
    let heads = batches * key_heads;
    if heads == 0 {
        return;
    }
    let parts = (ENOUGH_TASKS / heads).min(queries.min(keys) / SHORTEST_PART).max(1);
    let part = |length: usize, index: usize| {
        let step = even_step(length, parts, PANEL);
        length.min(index * step)..length.min((index + 1) * step)
    };
    for round in 0..parts {
        // The first round meets every part once, and so initialises all the results.
        let write = if round == 0 { Write::Replace } else { Write::Add };
        forward.share(pool, heads * parts, &|task| {
            let (head, index) = (task / parts, task % parts);
            let (queries, keys) = (part(queries, (index + round) % parts), part(keys, index));
            // SAFETY: the caller's promise, and no other task of this round has either part of this head.
            unsafe { meet(gradient, head / key_heads, head % key_heads, queries, keys, write) };
        });
    }
}

/// Writes what some keys of one head, and some queries of each head in its group, give to each other's gradients.
unsafe fn meet(
    gradient: &AttentionGradient,
    batch: usize,
    key_head: usize,
    queries: Range<usize>,
    keys: Range<usize>,
    write: Write,
) {
    let (forward, group) = (&gradient.forward, gradient.forward.group());
    for (index, keys) in blocks(keys, KEY_BLOCK).enumerate() {
        let query_write = if index == 0 { write } else { Write::Add };
        let is_hidden = |queries: &Range<usize>| queries.end <= forward.first_to_see(keys.start);
        if write == Write::Add && is_hidden(&queries) {
            return;
        }
        // SAFETY: the keys and the queries are the caller's, and whatever is added to was replaced before.
        unsafe {
            let mut block = KeyBlock::load(gradient, batch, key_head, keys.clone(), write);
            for head in key_head * group..(key_head + 1) * group {
                for queries in blocks(queries.clone(), QUERY_BLOCK) {
                    if query_write == Write::Replace || !is_hidden(&queries) {
                        block.meet(head, queries, query_write);
                    }
                }
            }
            block.store();
        }
    }
}

/// Cuts `range` into even blocks of whole panels. An empty range is one block, since the other side still needs zeros.
fn blocks(range: Range<usize>, longest: usize) -> impl Iterator<Item = Range<usize>> {
    let Range { start, end } = range;
    let step = even_step(range.len(), range.len().div_ceil(longest), PANEL);
    (start..end.max(start + 1)).step_by(step).map(move |first| first..end.min(first + step))
}
