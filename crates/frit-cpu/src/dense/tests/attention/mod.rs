mod gradient;

use frit_ir::graph;

use super::*;
use crate::dense::{Attention, attention};
use crate::operand;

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

    /// The row of the keys and values at which those of a row of the queries start.
    fn first_key(&self, row: usize) -> usize {
        let [_, query_heads, key_heads, queries, keys, ..] = self.sizes;
        row / queries / (query_heads / key_heads) * keys
    }

    /// The softmax over the keys that a row of the queries sees, and its log-sum-exp.
    fn softmax(&self, row: usize) -> (Vec<f64>, f64) {
        let [.., queries, keys, depth, _] = self.sizes;
        let score = |key: usize| {
            let product = dot(self.query.row(row, depth), self.key.row(self.first_key(row) + key, depth));
            product * f64::from(self.scale) + self.mask.as_ref().map_or(0.0, |mask| mask.values[row * keys + key])
        };
        let visible = (0..keys).filter(|key| !self.causal || key + queries <= row % queries + keys);
        let scores: Vec<_> = visible.map(score).collect();
        let peak = scores.iter().copied().fold(f64::MIN, f64::max);
        let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
        let weight = |score: &f64| if total == 0.0 { 0.0 } else { (score - peak).exp() / total };
        (scores.iter().map(weight).collect(), peak + total.ln())
    }

    /// The outputs and the log-sum-exps.
    fn expected(&self) -> [Vec<f64>; 2] {
        let [batches, query_heads, _, queries, .., value_depth] = self.sizes;
        let (mut out, mut logs) = (Vec::new(), Vec::new());
        for row in 0..batches * query_heads * queries {
            let (weights, log_sum_exp) = self.softmax(row);
            logs.push(log_sum_exp);
            out.extend((0..value_depth).map(|channel| {
                let value = |key| self.value.values[(self.first_key(row) + key) * value_depth + channel];
                weights.iter().enumerate().map(|(key, weight)| weight * value(key)).sum::<f64>()
            }));
        }
        [out, logs]
    }

    fn problem(&self, results: &[operand::Operand]) -> Attention {
        let options = graph::Attention { causal: self.causal, scale_bits: self.scale.to_bits() };
        let operands = [&self.query, &self.key, &self.value].map(Operand::borrowed);
        Attention::new(options, &operands, self.mask.as_ref().map(Operand::borrowed).as_ref(), results)
    }

    fn name(&self) -> String {
        format!("{:?}, causal {}, masked {}", self.sizes, self.causal, self.mask.is_some())
    }

    fn check(&self, pools: &[Pool], random: &mut Random) {
        let [batches, query_heads, _, queries, .., value_depth] = self.sizes;
        let views = [&[batches, query_heads, queries, value_depth][..], &[batches, query_heads, queries]]
            .map(|sizes| View::new(sizes, random.pick(&Layout::WRITABLE), random));
        // SAFETY: the operands and results have the sizes of the case.
        let run = |pool| collect_all(&views, &[], &|results| unsafe { attention(pool, &self.problem(results)) });
        assert_agree(&pools.iter().map(run).collect::<Vec<_>>(), &self.expected().concat(), 3e-5, &self.name());
    }
}

impl Operand {
    fn row(&self, row: usize, length: usize) -> &[f64] {
        &self.values[row * length..][..length]
    }

    fn borrowed(&self) -> operand::Operand {
        borrowed(self.data().cast_mut(), self.dtype, &self.view)
    }
}

fn borrowed(address: *mut u8, dtype: DType, view: &View) -> operand::Operand {
    operand::Operand { address, dtype, sizes: view.sizes[..].into(), strides: view.strides[..].into() }
}

/// Like [`collect`] for several results, which follow those that are `ready`. Their elements come end to end.
fn collect_all(views: &[View], ready: &[operand::Operand], kernel: &dyn Fn(&[operand::Operand])) -> Vec<f32> {
    let Some((view, later_views)) = views.split_first() else {
        kernel(ready);
        return Vec::new();
    };
    let mut later = Vec::new();
    let first = collect(view, |data| {
        later = collect_all(later_views, &[ready, &[borrowed(data.cast(), DType::F32, view)]].concat(), kernel);
    });
    [first, later].concat()
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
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
