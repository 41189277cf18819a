//! Any text as an equation. What `einsum` accepts must equal the sum that the equation describes.
#![no_main]

use std::collections::BTreeMap;

use frit::prelude::*;

/// A letter, or an axis of `...` as a negative count from the last.
type Label = i32;

fn labels(text: &str, unnamed: i32) -> Vec<Label> {
    let letters = |text: &str| Vec::from_iter(text.chars().map(|letter| letter as Label));
    match text.split_once("...") {
        Some((before, after)) => [letters(before), (-unnamed..0).collect(), letters(after)].concat(),
        None => letters(text),
    }
}

/// The position in a row-major tensor, where an axis of size 1 broadcasts.
fn position(labels: &[Label], shape: &[usize], point: &BTreeMap<Label, usize>) -> usize {
    labels.iter().zip(shape).fold(0, |position, (label, size)| position * size + point[label] % size)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [seed, ranks, equation @ ..] = bytes else { return };
    let equation = String::from_utf8_lossy(equation);
    let compact: String = equation.split_whitespace().collect();
    let (left, right) = compact.split_once("->").map_or((&*compact, None), |(left, right)| (left, Some(right)));

    let inputs: Vec<_> =
        left.split(',').zip(0..).map(|(text, at)| labels(text, (ranks.rotate_right(2 * at) & 3).into())).collect();
    let size = |label: Label| [2, 3, 1, 4, 2, 5, 3, 0][(label * 3 + i32::from(*seed)).rem_euclid(8) as usize];
    let sizes: BTreeMap<_, _> = inputs.concat().into_iter().map(|label| (label, size(label))).collect();
    let is_modest =
        |sizes: &mut dyn Iterator<Item = usize>| sizes.fold(1, |n, size| size.max(1).saturating_mul(n)) < 2000;
    if !is_modest(&mut sizes.values().copied())
        || !inputs.iter().all(|it| is_modest(&mut it.iter().map(|it| sizes[it])))
    {
        return;
    }
    let shapes: Vec<Vec<usize>> = inputs.iter().map(|labels| labels.iter().map(|it| sizes[it]).collect()).collect();
    let element = |at: usize| (at * 7 % 5) as i64 - 2;
    let operand = |shape: &Vec<usize>| Tensor::from_vec((0..shape.iter().product()).map(element).collect(), shape);
    let result = Tensor::einsum(&equation, shapes.iter().map(operand));
    let Ok(shape) = result.shape() else { return };

    let is_kept = |label: &Label| *label < 0 || inputs.concat().iter().filter(|other| *other == label).count() == 1;
    let output = match right {
        Some(text) => labels(text, sizes.keys().filter(|label| **label < 0).count() as i32),
        None => sizes.keys().copied().filter(is_kept).collect(),
    };
    assert_eq!(shape, Vec::from_iter(output.iter().map(|label| sizes[label])), "{equation}");
    let mut expected = vec![0i64; shape.iter().product()];
    for mut rest in 0..sizes.values().product() {
        let mut point = BTreeMap::new();
        for (&label, size) in &sizes {
            point.insert(label, rest % size);
            rest /= size;
        }
        let factors = inputs.iter().zip(&shapes).map(|(labels, shape)| element(position(labels, shape, &point)));
        let sum = &mut expected[position(&output, &shape, &point)];
        *sum = sum.wrapping_add(factors.fold(1, i64::wrapping_mul));
    }
    assert_eq!(result.to_vec::<i64>().unwrap(), expected, "{equation}");
});
