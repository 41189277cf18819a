use std::sync::Mutex;

use frit_ir::graph::Slide;

use super::*;
use crate::dense::convolution::{convolution, is_traded};

/// As a part of the largest output. The manual states it.
const WINOGRAD_TOLERANCE: f64 = 1e-5;

/// One axis of pixels: the input's length, the taps, the windows and how they move.
type Axis = (usize, usize, usize, Slide);

fn axis(length: usize, taps: usize, [stride, dilation, spread]: [u32; 3], padding: i32) -> Axis {
    let room = (length as i32 - 1) * spread as i32 + 2 * padding - (taps as i32 - 1) * dilation as i32;
    (length, taps, (room.max(0) / stride as i32 + 1) as usize, Slide { stride, dilation, spread, padding })
}

/// The definition. A tap that falls on no element adds nothing.
fn plain_loops(
    [images, groups, channels, filters]: [usize; 4],
    axes: &[Axis],
    input: &[f64],
    weight: &[f64],
) -> Vec<f64> {
    // Each window, tap and pixel that meet, numbered in row-major order.
    let mut meetings = vec![[0; 3]];
    for &(length, taps, windows, slide) in axes {
        let pairs = (0..windows).flat_map(|window| (0..taps).map(move |tap| (window, tap)));
        let along: Vec<_> =
            pairs.filter_map(|(window, tap)| Some([window, tap, slide.source(window, tap, length)?])).collect();
        let extend = |[window, tap, pixel]: [usize; 3]| {
            along
                .iter()
                .map(move |inner| [window * windows + inner[0], tap * taps + inner[1], pixel * length + inner[2]])
        };
        meetings = meetings.into_iter().flat_map(extend).collect();
    }
    let [pixels, taps, windows] = axes.iter().fold([1; 3], |[a, b, c], axis| [a * axis.0, b * axis.1, c * axis.2]);
    let mut out = vec![0.0; images * groups * filters * windows];
    for plane in 0..images * groups * filters {
        for channel in 0..channels {
            let input = &input[(plane / filters * channels + channel) * pixels..];
            let weight = &weight[(plane % (groups * filters) * channels + channel) * taps..];
            meetings
                .iter()
                .for_each(|&[window, tap, pixel]| out[plane * windows + window] += input[pixel] * weight[tap]);
        }
    }
    out
}

struct Outcome {
    /// What a constant weight was packed in.
    format: Option<Format>,
    /// Whether Winograd's method was used for a weight that is not constant.
    is_traded: bool,
}

/// Convolves on each pool, and checks the output and the calls to the epilogue. The input comes from `element`.
///
/// It does so again with the weight as a constant, where it can be one.
fn check(
    pools: &[Pool],
    counts: [usize; 4],
    axes: &[Axis],
    random: &mut Random,
    element: fn(&mut Random) -> f32,
) -> Outcome {
    let [images, groups, channels, filters] = counts;
    let sizes = |leading: [usize; 3], size: fn(&Axis) -> usize| -> Vec<_> {
        leading.into_iter().chain(axes.iter().map(size)).collect()
    };
    let mut operand = |sizes: Vec<usize>, element: fn(&mut Random) -> f32| {
        let (layout, dtype) = match random.below(3) {
            0 => (Layout::Dense, DType::F32),
            _ => (random.pick(&Layout::ALL), random.pick(&DTYPES)),
        };
        Operand::new(View::new(&sizes, layout, random), dtype, |_| element(random))
    };
    let input = operand(sizes([images, groups, channels], |axis| axis.0), element);
    let weight = operand(sizes([groups, filters, channels], |axis| axis.1), Random::signed_unit);
    let view = View::new(&sizes([images, groups, filters], |axis| axis.2), Layout::Dense, random);
    let case = format!("{axes:?} of {} {:?} with {} {:?}", input.dtype, input.view, weight.dtype, weight.view);
    let expected = plain_loops(counts, axes, &input.values, &weight.values);

    let (slides, pixels): (Vec<_>, usize) =
        (axes.iter().map(|axis| axis.3).collect(), view.sizes[3..].iter().product());
    let strided = |address: *const u8, dtype, view: &View| crate::operand::Operand {
        address: address.cast_mut(),
        dtype,
        sizes: view.sizes[..].into(),
        strides: view.strides[..].into(),
    };
    let shapes = [&input.view, &weight.view, &view].map(|view| strided(std::ptr::null(), DType::F32, view));
    let run = |pool, constant| {
        let reported = Mutex::new(vec![None; expected.len()]);
        let elements = collect(&view, |out| {
            let [input, weight] = [&input, &weight].map(|it| strided(it.data(), it.dtype, &it.view));
            let out = &strided(out.cast(), DType::F32, &view);
            // SAFETY: the operands have these sizes and strides, and a finished block may be read.
            unsafe {
                convolution(pool, &slides, [&input, &weight, out], constant, &|block| {
                    let indices = block.into_iter().zip([images, groups, filters, pixels]).fold(
                        vec![0],
                        |outer, (range, size)| {
                            outer.into_iter().flat_map(|outer| range.clone().map(move |at| outer * size + at)).collect()
                        },
                    );
                    let mut reported = reported.lock().unwrap();
                    for index in indices {
                        let bits = out.at::<f32>(index as isize).read().to_bits();
                        assert!(reported[index].replace(bits).is_none(), "{case}: {index} finished twice");
                    }
                });
            }
        });
        let final_bits = elements.iter().map(|element| Some(element.to_bits()));
        assert!(final_bits.eq(reported.into_inner().unwrap()), "{case}: an element was not reported when final");
        elements
    };
    let depth: usize = weight.view.sizes[2..].iter().product();
    let constant = weight.as_constant();
    let mut exact = Vec::new();
    for constant in [None].into_iter().chain(constant.as_ref().map(Some)) {
        let runs: Vec<_> = pools.iter().map(|pool| run(pool, constant)).collect();
        if !is_traded(&slides, shapes.each_ref(), constant.is_some()) {
            exact.extend(runs);
            continue;
        }
        let largest = expected.iter().fold(0.0, |largest, sum| sum.abs().max(largest));
        let error = runs[0].iter().zip(&expected).map(|(&found, sum)| (f64::from(found) - sum).abs());
        let error = error.max_by(f64::total_cmp).unwrap();
        assert!(error <= WINOGRAD_TOLERANCE * largest, "{case}: off by {error} where the largest is {largest}");
        assert!(runs.iter().all(|run| *run == runs[0]), "{case}: the result depends on the threads");
    }
    if !exact.is_empty() {
        assert_agree(&exact, &expected, 2e-7 * (depth + 4) as f64, &case);
    }
    let format = constant.as_ref().and_then(|constant| constant.packed_formats().pop());
    Outcome { format, is_traded: is_traded(&slides, shapes.each_ref(), false) }
}

/// A small convolution of any form, with its windows sometimes far outside the input.
fn random_case(random: &mut Random) -> ([usize; 4], Vec<Axis>) {
    let rank = 1 + random.below(3);
    let (longest, is_gradient) = ([70, 20, 7][rank - 1], random.below(3) == 0);
    let counts = [
        random.pick(&[1, 2, 3]),
        random.pick(&[1, 1, 2, 5]),
        random.pick(&[1, 2, 9]),
        random.pick(&[1, 2, 3, 7, 17, 35]),
    ];
    let axes = (0..rank).map(|_| {
        let [stride, dilation, spread] = [(); 3].map(|()| random.pick(&[1, 1, 1, 1, 2, 2, 3, 4, 9]));
        let (length, few, many) = (1 + random.below(longest), 1 + random.below(4), 1 + random.below(longest));
        let (taps, windows) = if is_gradient { (many, few) } else { (few, many) };
        (length, taps, windows, Slide { stride, dilation, spread, padding: random.below(7) as i32 - 2 })
    });
    (counts, axes.collect())
}

#[test]
fn every_slide_and_remainder_is_handled() {
    let (pools, random) = (pools(), &mut Random(1));
    for _ in 0..3000 {
        let (counts, axes) = random_case(random);
        check(&pools, counts, &axes, random, Random::signed_unit);
    }
}

#[test]
fn every_method_handles_several_blocks() {
    let (pools, random) = (pools(), &mut Random(2));
    let same = |length| axis(length, 3, [1, 1, 1], 1);
    let (halved, doubled) = (|length| axis(length, 3, [2, 1, 1], 1), |length| axis(length, 4, [1, 1, 2], 2));
    let (point, gradient) = (|length| axis(length, 1, [1, 1, 1], 0), |length| axis(length, length, [1, 1, 1], 1));
    // Images, groups, channels and filters, then the axes.
    let cases: &[([usize; 4], &[Axis])] = &[
        // Empty.
        ([0, 1, 2, 3], &[same(5)]),
        ([2, 1, 2, 0], &[same(5)]),
        ([2, 2, 0, 3], &[same(5)]),
        ([2, 2, 3, 20], &[axis(0, 2, [1, 1, 1], 2)]),
        // Plain products, and small images that are not.
        ([2, 2, 19, 21], &[point(13), point(15)]),
        ([9, 1, 300, 50], &[point(5), point(7)]),
        // Many filters.
        ([2, 1, 70, 53], &[same(23), same(19)]),
        ([7, 1, 37, 530], &[same(5), same(7)]),
        ([1, 2, 3, 29], &[halved(9), halved(21), halved(41)]),
        ([1, 1, 5, 31], &[doubled(3), doubled(300)]),
        ([1, 1, 2, 33], &[axis(1500, 350, [1, 2, 1], 9)]),
        ([1, 1, 250, 40], &[same(7), same(7)]),
        ([2, 1, 3, 41], &[halved(101), halved(95)]),
        // Few filters.
        ([2, 150, 1, 1], &[same(7), same(7)]),
        ([1, 3, 1, 2], &[halved(201), halved(190)]),
        ([2, 1, 40, 3], &[doubled(25), doubled(31)]),
        ([1, 1, 1, 1], &[axis(3000, 400, [1, 1, 1], 0)]),
        // A lone filter: several blocks, taps cut by channels and by rows, and rows that are strided as they are dilated.
        ([2, 3, 1, 1], &[axis(150, 7, [1, 1, 1], 3), axis(131, 7, [1, 1, 1], 3)]),
        ([3, 2, 11, 1], &[same(3), axis(13, 5, [1, 1, 1], 2), halved(37)]),
        ([1, 2, 1, 1], &[axis(40, 17, [1, 1, 1], 1), axis(35, 11, [1, 1, 1], 0)]),
        ([2, 5, 2, 1], &[axis(41, 4, [2, 2, 1], 1), axis(16, 1, [1, 1, 1], 0)]),
        // Weight gradients.
        ([70, 1, 7, 150], &[gradient(7), gradient(7)]),
        ([3, 1, 4, 19], &[axis(61, 31, [1, 2, 1], 1), axis(53, 27, [1, 2, 1], 1)]),
        ([1, 40, 3, 1], &[gradient(29), gradient(30)]),
        ([30, 2, 1, 3], &[gradient(5000)]),
        // The largest steps.
        (
            [1, 1, 2, 20],
            &[axis(9, 2, [1 << 31, 1, 1], 1), (2, 3, 5, Slide { stride: 1, dilation: 1, spread: 1 << 31, padding: 2 })],
        ),
    ];
    for &(counts, axes) in cases {
        (0..4).for_each(|_| _ = check(&pools, counts, axes, random, Random::signed_unit));
    }
}

/// Checks a case in several layouts and dtypes, until its weight has been packed twice, each time in `format`.
fn check_packed(pools: &[Pool], counts: [usize; 4], axes: &[Axis], format: Format, random: &mut Random) {
    let formats = (0..16).filter_map(|_| check(pools, counts, axes, random, Random::signed_unit).format);
    assert!(formats.take(2).eq([format; 2]), "{counts:?} {axes:?}");
}

#[test]
fn constant_filters_are_packed_for_few_pixels_and_change_no_bit() {
    let (pools, random) = (pools(), &mut Random(4));
    let (same, halved) = (|length| axis(length, 3, [1, 1, 1], 1), |length| axis(length, 3, [2, 1, 1], 1));
    let (point, skipping) = (|length| axis(length, 1, [1, 1, 1], 0), |length| axis(length, 1, [2, 1, 1], 0));
    let cases: &[([usize; 4], &[Axis])] = &[
        ([1, 1, 801, 147], &[point(11), point(13)]),
        ([2, 2, 301, 99], &[point(7), point(7)]),
        ([1, 1, 130, 290], &[skipping(27), skipping(25)]),
        ([1, 1, 241, 70], &[same(7), same(7)]),
        ([3, 1, 37, 190], &[halved(13), halved(17)]),
        ([1, 1, 31, 65], &[same(2), same(3)]),
        ([1, 3, 5, 77], &[same(3), halved(9), axis(11, 3, [1, 2, 1], -1)]),
        ([1, 1, 2, 81], &[axis(420, 350, [1, 1, 1], 2)]),
    ];
    cases.iter().for_each(|&(counts, axes)| check_packed(&pools, counts, axes, Format::FilterPanels, random));
    for _ in 0..40 {
        let counts = [1 + random.below(2), 1, 15 + random.below(30), 64 + random.below(20)];
        let axes = [halved(1 + random.below(6)), same(4 + random.below(7))];
        check_packed(&pools, counts, &axes, Format::FilterPanels, random);
    }
}

#[test]
fn winograd_stays_within_its_tolerance() {
    let (pools, random) = (pools(), &mut Random(5));
    let padded = |length, padding| axis(length, 3, [1, 1, 1], padding);
    let cases: &[([usize; 4], &[Axis])] = &[
        ([1, 1, 600, 17], &[padded(12, 1), padded(12, 1)]),
        ([1, 1, 70, 131], &[padded(14, 1), padded(14, 1)]),
        ([7, 1, 33, 50], &[padded(7, 1), padded(7, 1)]),
        ([1, 1, 16, 16], &[padded(5, 0), padded(301, 1)]),
        ([1, 1, 17, 19], &[padded(3, 13), padded(5, 20)]),
    ];
    cases.iter().for_each(|&(counts, axes)| check_packed(&pools, counts, axes, Format::Winograd, random));
    for _ in 0..30 {
        let counts = [1 + random.below(2), 1, 16 + random.below(20), 16 + random.below(40)];
        let axes = [(); 2].map(|()| padded(15 + random.below(16), random.below(4) as i32 - 1));
        check_packed(&pools, counts, &axes, Format::Winograd, random);
    }
}

#[test]
fn winograd_serves_weights_that_change_and_their_gradients() {
    let (pools, random) = (pools(), &mut Random(6));
    let forward = |length, padding| axis(length, 3, [1, 1, 1], padding);
    let gradient = |length, padding| axis(length, forward(length, padding).2, [1, 1, 1], padding);
    let mut cases = vec![
        ([9, 1, 33, 50], [forward(7, 1), forward(8, 1)]),
        // One part, then several, of one unit and of four.
        ([16, 1, 2, 16], [gradient(14, 1), gradient(14, 1)]),
        ([17, 1, 37, 19], [gradient(14, 1), gradient(12, 2)]),
        ([70, 1, 1, 67], [gradient(66, 0), gradient(61, 1)]),
        ([16, 1, 1, 33], [gradient(4, 1), gradient(1301, 1)]),
    ];
    for _ in 0..10 {
        let [images, channels, filters] = [2 + random.below(3), 16 + random.below(20), 16 + random.below(40)];
        let axes = [(); 2].map(|()| (19 + random.below(12), random.below(4) as i32 - 1));
        cases.push(([images, 1, channels, filters], axes.map(|(length, padding)| forward(length, padding))));
        cases.push(([channels, 1, images, filters], axes.map(|(length, padding)| gradient(length, padding))));
    }
    for (counts, axes) in cases {
        assert!(check(&pools, counts, &axes, random, Random::signed_unit).is_traded, "{counts:?} {axes:?}");
    }
}

#[test]
fn infinities_and_nan_reach_only_their_own_windows() {
    let (pools, random) = ([Pool::new(1)], &mut Random(3));
    for _ in 0..1000 {
        let (counts, axes) = random_case(random);
        check(&pools, counts, &axes, random, |random| match random.below(100) {
            0 => random.pick(&[f32::INFINITY, f32::NEG_INFINITY, f32::NAN]),
            _ => random.signed_unit(),
        });
    }
}
