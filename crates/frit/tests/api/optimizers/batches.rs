//! Batches of a data set.

use frit::data::Batches;
use frit::prelude::*;

use crate::modules::assert_fails;

fn rows(batches: impl Iterator<Item = [Tensor; 1]>) -> Vec<Vec<i64>> {
    batches.map(|[batch]| batch.to_vec().unwrap()).collect()
}

#[test]
fn the_last_batch_is_short_or_dropped() -> frit::Result<()> {
    let batches = Batches::new([Tensor::arange(5)], 2)?;
    assert_eq!(rows(batches.epoch(3)), [vec![0, 1], vec![2, 3], vec![4]]);
    assert_eq!(rows(batches.drop_last().epoch(0)), [[0, 1], [2, 3]]);
    assert_eq!(Batches::new([Tensor::arange(5)], usize::MAX)?.drop_last().starting_at(0).count(), 0);
    Ok(())
}

#[test]
fn a_shuffle_keeps_rows_together_and_follows_the_seed_and_the_epoch() -> frit::Result<()> {
    let numbers = Tensor::arange(20);
    let order = |seed, epoch| rows(Batches::new([&numbers], 8).unwrap().shuffle(seed).epoch(epoch)).concat();
    assert!(order(1, 0) == order(1, 0) && order(1, 0) != order(1, 1) && order(1, 0) != order(2, 0));
    assert_eq!(Tensor::from_vec(order(1, 0), [20]).sort(0).0.to_vec::<i64>()?, numbers.to_vec::<i64>()?);
    for [number, twice] in Batches::new([&numbers, &(&numbers * 2)], 8)?.shuffle(1).epoch(0) {
        assert!((number * 2).eq(twice).all(..).item()?);
    }
    Ok(())
}

#[test]
fn every_order_is_about_as_likely() -> frit::Result<()> {
    let orders = rows(Batches::new([Tensor::arange(3)], 3)?.shuffle(0).starting_at(0).take(1200));
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        assert!((150..250).contains(&orders.iter().filter(|drawn| **drawn == order).count()));
    }
    Ok(())
}

#[test]
fn starting_late_passes_over_the_earlier_batches() -> frit::Result<()> {
    let batches = Batches::new([Tensor::arange(7)], 3)?.shuffle(1);
    let all = rows((0..3).flat_map(|epoch| batches.epoch(epoch)));
    (0..9).for_each(|step| assert_eq!(rows(batches.starting_at(step).take(9 - step)), all[step..]));
    Ok(())
}

#[test]
fn unequal_lengths_and_empty_batches_are_errors() {
    assert_fails(Batches::new([Tensor::ones([3, 2]), Tensor::ones([4])], 2), "but has [[3, 2], [4]]");
    assert_fails(Batches::new([Tensor::ones(())], 2), "but has [[]]");
    assert_fails(Batches::new([Tensor::ones([0])], 2), "but has [[0]]");
    assert_fails(Batches::new([Tensor::ones([3])], 0), "a batch has at least one row");
}
