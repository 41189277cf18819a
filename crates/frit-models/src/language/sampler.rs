//! Picking a token from logits, in a few linear passes: sorting a vocabulary would take milliseconds.

use std::hash::{BuildHasher, RandomState};

use frit::{Result, Tensor};

use super::{GenerateOptions, damaged_weights};

/// Scans look at this many scores at once, without branches, so that they compile to vector code.
const BLOCK: usize = 128;
const LANES: usize = 16;

pub struct Sampler {
    temperature: f32,
    top_k: usize,
    top_p: f64,
    state: u64,
}

impl Sampler {
    pub fn new(options: &GenerateOptions) -> Self {
        let &GenerateOptions { temperature, top_k, top_p, seed, .. } = options;
        let state = seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        Self { temperature: temperature as f32, top_k, top_p, state }
    }

    /// The softmax joins the pending model, so that a token is one evaluation.
    pub fn pick(&mut self, logits: Tensor) -> Result<u32> {
        let is_greedy = self.temperature < f32::MIN_POSITIVE || self.top_k == 1;
        // The maximum comes off first, so that a tiny temperature cannot overflow.
        let scores = if is_greedy { logits } else { ((&logits - logits.max(0)) / self.temperature).exp() };
        let scores: Vec<f32> = scores.to_vec()?;
        if scores.iter().fold(false, |found, score| found | score.is_nan() | (*score == f32::INFINITY)) {
            return Err(damaged_weights());
        }
        let token = if is_greedy {
            largest(&scores, 1)[0]
        } else if (1..scores.len()).contains(&self.top_k) {
            let tokens = largest(&scores, self.top_k);
            tokens[self.draw_from_nucleus(&tokens.iter().map(|&token| scores[token]).collect::<Vec<_>>())]
        } else {
            self.draw_from_nucleus(&scores)
        };
        Ok(token as u32)
    }

    /// Top-p by rejection. A token is in the nucleus if those likelier than it weigh less than `top_p` of the whole.
    /// If it is not, neither is any that is no likelier, so each draw leaves those out of the next.
    fn draw_from_nucleus(&mut self, weights: &[f32]) -> usize {
        let mut floor = 0.0;
        let mut mass = mass_above(weights, floor);
        let nucleus = self.top_p * mass;
        loop {
            let token = locate(weights, floor, self.uniform() * mass);
            floor = weights[token];
            mass = mass_above(weights, floor);
            if mass < nucleus || mass == 0.0 {
                return token;
            }
        }
    }

    /// A number in `0..1`, by SplitMix64. The sampler has its own generator so that it leaves the thread's alone.
    fn uniform(&mut self) -> f64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((bits ^ (bits >> 31)) >> 11) as f64 / (1u64 << 53) as f64
    }
}

/// Where the `count` largest of `scores` are. Among equals the first wins.
fn largest(scores: &[f32], count: usize) -> Vec<usize> {
    // Keeps the best `count`, and gives the score that a later one must beat.
    let prune = |kept: &mut Vec<usize>| {
        // Adding zero makes -0 equal to 0.
        kept.select_nth_unstable_by(count - 1, |&a, &b| {
            (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)).then(a.cmp(&b))
        });
        kept.truncate(count);
        scores[kept[count - 1]]
    };
    let mut kept: Vec<usize> = (0..count).collect();
    let mut floor = prune(&mut kept);
    for (start, block) in (count..).step_by(BLOCK).zip(scores[count..].chunks(BLOCK)) {
        if block.iter().fold(false, |found, &score| found | (score > floor)) {
            kept.extend((start..).zip(block).filter(|&(_, &score)| score > floor).map(|(index, _)| index));
            if kept.len() >= 2 * count {
                floor = prune(&mut kept);
            }
        }
    }
    prune(&mut kept);
    kept.sort_unstable();
    kept
}

/// The sum of the weights above `floor`.
fn mass_above(weights: &[f32], floor: f32) -> f64 {
    weights.chunks(BLOCK).map(|block| block_mass_above(block, floor)).sum()
}

fn block_mass_above(block: &[f32], floor: f32) -> f64 {
    let above = |weight: f32| if weight > floor { weight } else { 0.0 };
    let (rows, rest) = block.as_chunks::<LANES>();
    let sums = rows.iter().fold([0.0; LANES], |sums, row| std::array::from_fn(|lane| sums[lane] + above(row[lane])));
    f64::from(sums.into_iter().chain(rest.iter().copied().map(above)).sum::<f32>())
}

/// Where the running sum of the weights above `floor` passes `target`.
fn locate(weights: &[f32], floor: f32, target: f64) -> usize {
    let (block, rest) = passing(weights.chunks(BLOCK).map(|block| block_mass_above(block, floor)), target);
    let start = block * BLOCK;
    let weights = weights[start..].iter().take(BLOCK);
    start + passing(weights.map(|&weight| if weight > floor { weight.into() } else { 0.0 }), rest).0
}

/// Which mass takes the running sum past `target`, and how far into it. If rounding leaves the sum short, it is the
/// last that is not zero.
fn passing(masses: impl Iterator<Item = f64>, mut target: f64) -> (usize, f64) {
    let mut found = (0, 0.0);
    for (index, mass) in masses.enumerate().filter(|&(_, mass)| mass > 0.0) {
        found = (index, target);
        if target < mass {
            break;
        }
        target -= mass;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tensor(logits: &[f32]) -> Tensor {
        Tensor::from_vec(logits.to_vec(), [logits.len()])
    }

    #[test]
    fn greedy_takes_the_first_maximum() {
        let mut logits = vec![-1.0; 1000];
        (logits[300], logits[301], logits[900]) = (-0.0, 0.0, 0.0);
        let mut sampler = Sampler::new(&GenerateOptions::new().temperature(0.0));
        assert_eq!(sampler.pick(tensor(&logits)).unwrap(), 300);
    }

    #[test]
    fn the_largest_are_those_that_a_stable_sort_puts_first() {
        let scores: Vec<f32> = (0..1000).map(|index| (index * 7919 % 301) as f32).collect();
        let mut sorted: Vec<usize> = (0..scores.len()).collect();
        sorted.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        for count in [1, 2, 40, 129, 999, 1000] {
            let mut expected = sorted[..count].to_vec();
            expected.sort();
            assert_eq!(largest(&scores, count), expected, "{count}");
        }
    }

    #[test]
    fn draws_follow_the_filtered_distribution() {
        const DRAWS: usize = 2000;
        // Spread over several blocks, among tokens that cannot be drawn.
        let tokens = [299, 3, 128, 127];
        let mut logits = vec![f32::NEG_INFINITY; 300];
        for (token, probability) in tokens.into_iter().zip([0.4f32, 0.3, 0.2, 0.1]) {
            logits[token] = probability.ln() + 50.0;
        }
        let plain = || GenerateOptions::new().temperature(1.0).top_p(1.0).seed(1);
        let cases = [
            (plain(), [4.0, 3.0, 2.0, 1.0]),
            (plain().temperature(0.5), [16.0, 9.0, 4.0, 1.0]),
            (plain().temperature(1e-37), [1.0, 0.0, 0.0, 0.0]),
            (plain().top_k(2), [4.0, 3.0, 0.0, 0.0]),
            (plain().top_k(5000), [4.0, 3.0, 2.0, 1.0]),
            (plain().top_p(0.75), [4.0, 3.0, 2.0, 0.0]),
            (plain().top_p(1e-300), [1.0, 0.0, 0.0, 0.0]),
            // Top-p sees what top-k left: 7 of 9 is over 0.75.
            (plain().top_k(3).top_p(0.75), [4.0, 3.0, 0.0, 0.0]),
        ];
        for (options, weights) in cases {
            let mut sampler = Sampler::new(&options);
            let draws: Vec<_> = (0..DRAWS).map(|_| sampler.pick(tensor(&logits)).unwrap() as usize).collect();
            assert!(draws.iter().all(|draw| tokens.contains(draw)), "{options:?}");
            for (token, weight) in tokens.into_iter().zip(weights) {
                let expected: f64 = weight / weights.iter().sum::<f64>();
                let share = draws.iter().filter(|&&draw| draw == token).count() as f64 / DRAWS as f64;
                let deviation = (expected * (1.0 - expected) / DRAWS as f64).sqrt();
                assert!((share - expected).abs() <= 4.0 * deviation, "{options:?}: {share}, not {expected}");
            }
        }
    }

    #[test]
    fn logits_that_are_not_numbers_are_an_error() {
        for temperature in [0.0, 1.0] {
            let mut sampler = Sampler::new(&GenerateOptions::new().temperature(temperature));
            assert!(sampler.pick(tensor(&[1.0, f32::NAN, 2.0])).is_err());
            assert!(sampler.pick(tensor(&[1.0, f32::INFINITY, 2.0])).is_err());
        }
    }
}
