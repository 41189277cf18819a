//! Scaled dot-product attention, a block of keys at a time, so that no matrix of all the scores exists.

mod decode;
mod softmax;
mod tiled;

use frit_ir::DType;

use super::matrix::Matrix;
use super::plan::TASK_COST;
use crate::pool::Pool;

/// Up to this many queries would leave half of a panel empty, and go to the kernel that packs nothing.
const FEW_QUERIES: usize = 8;

/// A `[batches, heads, positions, channels]` tensor to read.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// The first element, aligned for its type.
    pub data: *const u8,
    /// `F32`, `F16` or `BF16`.
    pub dtype: DType,
    /// In elements. They may be negative or zero.
    pub strides: [isize; 4],
}

impl Heads {
    /// One head, with a row for each position.
    fn head(self, batch: usize, head: usize) -> Matrix {
        let [batch_stride, head_stride, row_stride, column_stride] = self.strides;
        Matrix { data: self.data, dtype: self.dtype, row_stride, column_stride }
            .offset(batch as isize * batch_stride + head as isize * head_stride)
    }
}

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
    pub out: *mut f32,
    /// The strides of `out`, in elements.
    pub out_strides: [isize; 4],
    /// Dense `[batches, query_heads, queries]`: the logarithm of each softmax's denominator.
    pub log_sum_exp: *mut f32,
}

// SAFETY: the pointers are only addresses, through which each task writes the results of its own queries.
unsafe impl Sync for Attention {}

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
    /// How many query heads share a key head.
    fn group(&self) -> usize {
        self.query_heads / self.key_heads
    }

    /// How many keys, from the first, `query` may see.
    fn visible_keys(&self, query: usize) -> usize {
        if self.causal { (query + 1 + self.keys).saturating_sub(self.queries) } else { self.keys }
    }

    /// Where the output and the log-sum-exp of a query go.
    fn results(&self, batch: usize, head: usize, query: usize) -> (*mut f32, *mut f32) {
        let [batch_stride, head_stride, query_stride, _] = self.out_strides;
        let offset = batch as isize * batch_stride + head as isize * head_stride + query as isize * query_stride;
        let index = (batch * self.query_heads + head) * self.queries + query;
        (self.out.wrapping_offset(offset), self.log_sum_exp.wrapping_add(index))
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
