//! Scaled dot-product attention, a block of keys at a time, so that no matrix of all the scores exists.

mod decode;
mod gradient;
mod heads;
mod panel;
mod softmax;
mod tiled;

use frit_ir::graph;

pub use self::gradient::{AttentionGradient, attention_gradient};
use self::heads::{Heads, HeadsMut};
use super::plan::TASK_COST;
use crate::operand::Operand;
use crate::pool::Pool;

/// Up to this many queries would leave half of a panel empty, and go to the kernel that packs nothing.
const FEW_QUERIES: usize = 8;

/// The operands and results of `softmax(scale * query * key' + mask) * value`.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    /// The number of sequences.
    pub batches: usize,
    /// A multiple of `key_heads`. Consecutive query heads share a key head.
    pub query_heads: usize,
    /// The heads of `key` and of `value`.
    pub key_heads: usize,
    /// The positions of `query`.
    pub queries: usize,
    /// The positions of `key` and of `value`.
    pub keys: usize,
    /// The channels of `query` and of `key`.
    pub depth: usize,
    /// The channels of `value` and of the output.
    pub value_depth: usize,
    /// `[batches, query_heads, queries, depth]`.
    pub query: Heads,
    /// `[batches, key_heads, keys, depth]`.
    pub key: Heads,
    /// `[batches, key_heads, keys, value_depth]`.
    pub value: Heads,
    /// `[batches, query_heads, queries, keys]`, added to the scaled scores. Negative infinity hides a key.
    pub mask: Option<Heads>,
    /// Whether query `i` sees only the keys up to `i + keys - queries`, so that the last query sees the last key.
    pub causal: bool,
    /// Multiplies the scores.
    pub scale: f32,
    /// `[batches, query_heads, queries, value_depth]`. It need not be initialised.
    pub out: HeadsMut,
    /// `[batches, query_heads, queries, 1]`: the logarithm of each softmax's denominator.
    pub log_sum_exp: HeadsMut,
}

/// Computes `attention`. A query that sees no key gets zeros, and a log-sum-exp of negative infinity.
///
/// # Safety
/// The operands must be readable and the results writable. No element of a result may overlap anything else.
///
/// # Panics
/// If `query_heads` is not a multiple of `key_heads`.
pub unsafe fn attention(pool: &Pool, attention: &Attention) {
    let &Attention { batches, query_heads, key_heads, queries, .. } = attention;
    if batches * query_heads * queries == 0 {
        return;
    }
    assert!(query_heads.is_multiple_of(key_heads), "{query_heads} query heads cannot share {key_heads} key heads");
    // SAFETY: the caller's promise.
    unsafe { if queries <= FEW_QUERIES { decode::run(pool, attention) } else { tiled::run(pool, attention) } }
}

impl Attention {
    /// Takes the query, key and value in `operands`, and the output and log-sum-exp in `results`.
    pub fn new(options: graph::Attention, operands: &[Operand], mask: Option<&Operand>, results: &[Operand]) -> Self {
        let (query, key, value) = (&operands[0], &operands[1], &operands[2]);
        Self {
            batches: query.sizes[0],
            query_heads: query.sizes[1],
            key_heads: key.sizes[1],
            queries: query.sizes[2],
            keys: key.sizes[2],
            depth: query.sizes[3],
            value_depth: value.sizes[3],
            query: Heads::of(query),
            key: Heads::of(key),
            value: Heads::of(value),
            mask: mask.map(Heads::of),
            causal: options.causal,
            scale: f32::from_bits(options.scale_bits),
            out: HeadsMut::of(&results[0]),
            log_sum_exp: HeadsMut::of(&results[1]),
        }
    }

    /// How many query heads share a key head.
    fn group(&self) -> usize {
        self.query_heads / self.key_heads
    }

    /// How many keys, from the first, `query` may see.
    fn visible_keys(&self, query: usize) -> usize {
        if self.causal { (query + 1 + self.keys).saturating_sub(self.queries) } else { self.keys }
    }

    /// The first query that may see `key`.
    fn first_to_see(&self, key: usize) -> usize {
        if self.causal { (key + self.queries).saturating_sub(self.keys) } else { 0 }
    }

    /// Runs the tasks on the pool, or on this thread if they are too little work to share.
    fn share(&self, pool: &Pool, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let scores = (self.batches * self.query_heads * self.queries).saturating_mul(self.keys + 16);
        if scores.saturating_mul(2 * (self.depth + self.value_depth)) < TASK_COST {
            (0..tasks).for_each(task);
        } else {
            pool.run(tasks, task);
        }
    }
}
