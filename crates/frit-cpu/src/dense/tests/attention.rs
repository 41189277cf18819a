use super::*;
use crate::dense::{Attention, Heads, attention};

/// Batches, query heads, key heads, queries, keys, depth and value depth.
type Sizes = [usize; 7];

const SIZES: &[Sizes] = &[
    // Empty.
    [0, 2, 1, 3, 4, 5, 6],
    [1, 2, 1, 0, 4, 5, 6],
    [1, 2, 1, 3, 0, 5, 6],
    [1, 2, 1, 20, 0, 5, 6],
    [1, 2, 1, 3, 9, 0, 0],
    [1, 2, 1, 20, 9, 0, 0],
    // Few queries: one span, several, several blocks in a span, several tasks in a group, fewer keys than queries.
    [2, 9, 3, 1, 31, 64, 64],
    [1, 4, 2, 2, 777, 20, 35],
    [11, 3, 3, 1, 600, 5, 3],
    [1, 7, 1, 7, 300, 9, 8],
    [1, 2, 2, 7, 3, 8, 1],
    // Many queries.
    [2, 4, 2, 17, 17, 16, 16],
    [1, 2, 1, 45, 230, 13, 37],
    [1, 1, 1, 300, 300, 8, 7],
    [1, 2, 2, 130, 41, 32, 1],
];

struct Case {
    sizes: Sizes,
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Option<Operand>,
    causal: bool,
    scale: f32,
}

impl Case {
    /// `bias` gives the mask for a query and a key.
    fn new(sizes: Sizes, causal: bool, bias: Option<fn(usize, usize) -> f32>, random: &mut Random) -> Self {
        let [batches, query_heads, key_heads, queries, keys, depth, value_depth] = sizes;
        let [query, key, value] =
            [[query_heads, queries, depth], [key_heads, keys, depth], [key_heads, keys, value_depth]]
                .map(|[heads, positions, channels]| [batches, heads, positions, channels])
                .map(|sizes| Operand::random(&sizes, random.pick(&Layout::ALL), random.pick(&DTYPES), random));
        let mask = bias.map(|bias| {
            let view = View::new(&[batches, query_heads, queries, keys], random.pick(&Layout::ALL), random);
            Operand::new(view, DType::F32, |index| bias(index / keys, index % keys))
        });
        Self { sizes, query, key, value, mask, causal, scale: random.pick(&[0.125, -1.0, 3.0]) }
    }

    /// The outputs, followed by the log-sum-exps.
    fn expected(&self) -> Vec<f64> {
        let [batches, query_heads, key_heads, queries, keys, depth, value_depth] = self.sizes;
        let (mut out, mut log_sum_exp) = (Vec::new(), Vec::new());
        for row in 0..batches * query_heads * queries {
            let first_key = row / queries / (query_heads / key_heads) * keys;
            let score = |key: usize| {
                let channels = self.query.values[row * depth..][..depth].iter();
                let dot: f64 = channels.zip(&self.key.values[(first_key + key) * depth..]).map(|(a, b)| a * b).sum();
                dot * f64::from(self.scale) + self.mask.as_ref().map_or(0.0, |mask| mask.values[row * keys + key])
            };
            let visible = (0..keys).filter(|key| !self.causal || key + queries <= row % queries + keys);
            let scores: Vec<_> = visible.map(score).collect();
            let peak = scores.iter().copied().fold(f64::MIN, f64::max);
            let weights: Vec<_> = scores.iter().map(|score| (score - peak).exp()).collect();
            let total: f64 = weights.iter().sum();
            log_sum_exp.push(peak + total.ln());
            out.extend((0..value_depth).map(|channel| {
                let value = |key| self.value.values[(first_key + key) * value_depth + channel];
                let sum: f64 = weights.iter().enumerate().map(|(key, weight)| weight * value(key)).sum();
                if total == 0.0 { 0.0 } else { sum / total }
            }));
        }
        [out, log_sum_exp].concat()
    }

    fn check(&self, pools: &[Pool], random: &mut Random) {
        let [batches, query_heads, key_heads, queries, keys, depth, value_depth] = self.sizes;
        let strides = |view: &View| view.strides[..].try_into().unwrap();
        let heads =
            |operand: &Operand| Heads { data: operand.data(), dtype: operand.dtype, strides: strides(&operand.view) };
        let out_view = View::new(&[batches, query_heads, queries, value_depth], random.pick(&Layout::WRITABLE), random);
        let log_view = View::new(&[batches, query_heads, queries], Layout::Dense, random);
        let run = |pool| {
            let mut logs = Vec::new();
            let out = collect(&out_view, |out| {
                logs = collect(&log_view, |log_sum_exp| {
                    let problem = Attention {
                        batches,
                        query_heads,
                        key_heads,
                        queries,
                        keys,
                        depth,
                        value_depth,
                        query: heads(&self.query),
                        key: heads(&self.key),
                        value: heads(&self.value),
                        mask: self.mask.as_ref().map(heads),
                        causal: self.causal,
                        scale: self.scale,
                        out,
                        out_strides: strides(&out_view),
                        log_sum_exp,
                    };
                    // SAFETY: the operands and results have the sizes in `problem`.
                    unsafe { attention(pool, &problem) };
                });
            });
            [out, logs].concat()
        };
        let case = format!("{:?}, causal {}, masked {}", self.sizes, self.causal, self.mask.is_some());
        assert_agree(&pools.iter().map(run).collect::<Vec<_>>(), &self.expected(), 3e-5, &case);
    }
}

fn check_all(seed: u64, repeats: usize, bias: Option<fn(usize, usize) -> f32>) {
    let (pools, random) = (pools(), &mut Random(seed));
    for &sizes in SIZES {
        for causal in [false, true].repeat(repeats) {
            Case::new(sizes, causal, bias, random).check(&pools, random);
        }
    }
}

#[test]
fn unmasked() {
    check_all(1, 8, None);
}

#[test]
fn masks_shift_scores_and_hide_keys_blocks_and_rows() {
    let bias = |row: usize, key: usize| match row % 4 {
        0 if (row + key).is_multiple_of(3) => f32::NEG_INFINITY,
        1 if key < 270 => f32::NEG_INFINITY,
        2 if key > 5 => f32::MIN,
        _ => (key % 23) as f32 * 0.25,
    };
    check_all(2, 8, Some(bias));
}

#[test]
fn a_score_that_is_nan_or_infinite_spoils_only_its_row() {
    let bias = |row: usize, key: usize| match row % 4 {
        0 if key == row % 29 => f32::NAN,
        1 if key == 290 => f32::INFINITY,
        2 if key == 2 => f32::NAN,
        2 => f32::NEG_INFINITY,
        _ => 0.0,
    };
    check_all(3, 3, Some(bias));
}
