use super::*;
use crate::dense::{AttentionGradient, attention_gradient};

/// Beside the sizes of the forward tests.
const MORE_SIZES: &[Sizes] = &[
    // No query heads, and then no channels on one side only.
    [1, 0, 2, 3, 4, 5, 6],
    [1, 2, 1, 20, 9, 0, 3],
    [1, 2, 1, 20, 9, 3, 0],
    // Several rounds, with parts of the queries that are longer than those of the keys, and shorter.
    [1, 2, 1, 601, 259, 3, 5],
    [1, 1, 1, 391, 530, 17, 2],
    // Several blocks of keys in each part.
    [1, 1, 1, 270, 1100, 2, 3],
];

impl Case {
    /// The gradients of the query, the key and the value, end to end.
    fn expected_gradients(&self, upstream: &Operand) -> Vec<f64> {
        let [batches, query_heads, _, queries, _, depth, value_depth] = self.sizes;
        let mut gradients = [&self.query, &self.key, &self.value].map(|operand| vec![0.0; operand.values.len()]);
        let mut add = |gradient: usize, row: usize, factor: f64, terms: &[f64]| {
            let sums = gradients[gradient][row * terms.len()..].iter_mut();
            sums.zip(terms).for_each(|(sum, term)| *sum += factor * term);
        };
        for row in 0..batches * query_heads * queries {
            let (weights, upstream) = (self.softmax(row).0, upstream.row(row, value_depth));
            let keys = self.first_key(row)..self.first_key(row) + weights.len();
            let pulls: Vec<_> = keys.clone().map(|key| dot(upstream, self.value.row(key, value_depth))).collect();
            let mean = dot(&weights, &pulls);
            for ((key, weight), pull) in keys.zip(weights).zip(pulls) {
                let slope = f64::from(self.scale) * weight * (pull - mean);
                add(0, row, slope, self.key.row(key, depth));
                add(1, key, slope, self.query.row(row, depth));
                add(2, key, weight, upstream);
            }
        }
        gradients.concat()
    }

    /// Gives the gradient of the output that it drew, and what each pool made of it.
    fn gradients(&self, pools: &[Pool], random: &mut Random) -> (Operand, Vec<Vec<f32>>) {
        let [batches, query_heads, _, queries, .., value_depth] = self.sizes;
        let (sizes, expected) = ([batches, query_heads, queries, value_depth], self.expected());
        let upstream = Operand::random(&sizes, random.pick(&Layout::ALL), DType::F32, random);
        let forward = [(&sizes[..], &expected[0]), (&sizes[..3], &expected[1])].map(|(sizes, values)| {
            let view = View::new(sizes, random.pick(&Layout::WRITABLE), random);
            Operand::new(view, DType::F32, |index| values[index] as f32)
        });
        let problem = self.problem(&forward.each_ref().map(Operand::borrowed));
        let views = [&self.query, &self.key, &self.value]
            .map(|operand| View::new(&operand.view.sizes, random.pick(&Layout::WRITABLE), random));
        let run = |pool| {
            collect_all(&views, &[], &|results| {
                // SAFETY: the operands and results have the sizes of the case.
                unsafe { attention_gradient(pool, &AttentionGradient::new(problem, &upstream.borrowed(), results)) }
            })
        };
        let runs = pools.iter().map(run).collect();
        (upstream, runs)
    }
}

fn check_all(seed: u64, repeats: usize, bias: Option<fn(usize, usize) -> f32>) {
    let (pools, random) = (pools(), &mut Random(seed));
    for &sizes in SIZES.iter().chain(MORE_SIZES) {
        for causal in [false, true].repeat(repeats) {
            let case = Case::new(sizes, causal, bias, random);
            let (upstream, runs) = case.gradients(&pools, random);
            assert_agree(&runs, &case.expected_gradients(&upstream), 2e-4, &case.name());
        }
    }
}

#[test]
fn unmasked() {
    check_all(4, 6, None);
}

#[test]
fn masks_shift_scores_and_hide_keys_blocks_and_rows() {
    let bias = |row: usize, key: usize| match row % 4 {
        0 if (row + key).is_multiple_of(3) => f32::NEG_INFINITY,
        1 if key < 270 => f32::NEG_INFINITY,
        2 if key > 5 => f32::NEG_INFINITY,
        _ => (key % 23) as f32 * 0.25,
    };
    check_all(5, 4, Some(bias));
}

/// Ten parts of whole panels cover these queries with one to spare.
#[test]
fn a_part_may_be_empty() {
    let random = &mut Random(8);
    let case = Case::new([1, 1, 1, 1281, 1300, 2, 1], true, None, random);
    let (upstream, runs) = case.gradients(&pools(), random);
    assert_agree(&runs, &case.expected_gradients(&upstream), 2e-4, &case.name());
}

#[test]
fn scores_too_large_to_round_alike_give_finite_gradients() {
    let random = &mut Random(6);
    let case = Case { scale: 1e12, ..Case::new([1, 2, 1, 40, 50, 9, 7], true, None, random) };
    let (_, runs) = case.gradients(&pools(), random);
    assert!(runs.concat().iter().all(|gradient| gradient.is_finite()));
}

#[test]
fn a_score_that_is_nan_spoils_the_gradient_of_only_its_query() {
    let (random, depth) = (&mut Random(7), 9);
    let bias = |row, key| if (row, key) == (21, 3) { f32::NAN } else { 0.0 };
    let mask = Operand::new(View::new(&[1, 1, 40, 50], Layout::Dense, random), DType::F32, |at| bias(at / 50, at % 50));
    let case = Case { mask: Some(mask), ..Case::new([1, 1, 1, 40, 50, depth, 7], true, None, random) };
    let (_, runs) = case.gradients(&pools(), random);
    for (index, gradient) in runs[0][..40 * depth].iter().enumerate() {
        assert_eq!(gradient.is_nan(), index / depth == 21, "element {index}");
    }
}
