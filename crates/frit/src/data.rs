//! Batches of a data set.

use frit_ir::scalar::threefry;

use crate::record::{earliest_error, named, require};
use crate::{Operand, Result, Tensor, distributed, eval};

/// The rows of some tensors, such as inputs and their labels, a batch at a time.
///
/// The order of an epoch follows from its number and the seed alone, so a resumed run sees the batches that an
/// unbroken one would.
///
/// ```
/// use frit::{data::Batches, prelude::*};
///
/// let (inputs, labels) = (Tensor::randn([100, 3]), Tensor::arange(100));
/// let batches = Batches::new([&inputs, &labels], 32)?.shuffle(7).drop_last();
/// for epoch in 0..2 {
///     for [inputs, labels] in batches.epoch(epoch) {
///         assert_eq!((inputs.shape()?, labels.shape()?), (vec![32, 3], vec![32]));
///     }
/// }
/// # frit::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Batches<const N: usize> {
    tensors: [Tensor; N],
    rows: usize,
    size: usize,
    seed: Option<u64>,
    drops_last: bool,
    is_sharded: bool,
}

impl<const N: usize> Batches<N> {
    /// Batches of `size` rows, in order. The tensors must be equally long on their first axis, and are computed now.
    #[track_caller]
    pub fn new(tensors: [impl Operand; N], size: usize) -> Result<Self> {
        named("Batches::new", || {
            let tensors = tensors.map(|tensor| tensor.tensor());
            earliest_error(&tensors)?;
            let shapes = tensors.iter().map(Tensor::shape).collect::<Result<Vec<_>>>()?;
            let rows = shapes.first().and_then(|shape| shape.first()).copied().unwrap_or(0);
            let agree = shapes.iter().all(|shape| shape.first() == Some(&rows));
            require!(rows > 0 && agree, Shape, "needs as many rows in each tensor, at least one, but has {shapes:?}");
            require!(size > 0, Shape, "a batch has at least one row");
            let has_room = Vec::<i64>::new().try_reserve_exact(rows).is_ok();
            require!(has_room, OutOfMemory, "out of memory for the order of {rows} rows");
            eval(&tensors).map(|()| Self { tensors, rows, size, seed: None, drops_last: false, is_sharded: false })
        })
    }

    /// Gives each epoch a random order of its own. This thread's generator is not used.
    pub fn shuffle(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Leaves out each epoch's last batch if it is short.
    pub fn drop_last(self) -> Self {
        Self { drops_last: true, ..self }
    }

    /// Gives this rank only its [`shard`](distributed::shard) of each batch. The size stays that of the whole batch.
    pub fn shard(self) -> Self {
        Self { is_sharded: true, ..self }
    }

    /// The number of batches in an epoch.
    pub fn per_epoch(&self) -> usize {
        if self.drops_last { self.rows / self.size } else { self.rows.div_ceil(self.size) }
    }

    /// The batches of the epoch with this number.
    pub fn epoch(&self, number: usize) -> impl ExactSizeIterator<Item = [Tensor; N]> {
        self.rest_of_epoch(number, 0)
    }

    /// The batches of one epoch after another, without end, passing over the first `step` of them. There are none if
    /// [`drop_last`](Self::drop_last) leaves an epoch empty.
    pub fn starting_at(&self, step: usize) -> impl Iterator<Item = [Tensor; N]> {
        let first = step.checked_div(self.per_epoch());
        let epochs = first.into_iter().flat_map(|first| first..=usize::MAX);
        epochs.flat_map(move |epoch| {
            self.rest_of_epoch(epoch, step.saturating_sub(epoch.saturating_mul(self.per_epoch())))
        })
    }

    fn rest_of_epoch(&self, epoch: usize, first: usize) -> impl ExactSizeIterator<Item = [Tensor; N]> {
        let order = self.order(epoch);
        (first..self.per_epoch()).map(move |batch| {
            let rows = order.chunks(self.size).nth(batch).expect("the batch is in the epoch");
            let rows = Tensor::from_vec(rows.to_vec(), [rows.len()]);
            let rows = if self.is_sharded { distributed::shard(rows) } else { rows };
            self.tensors.each_ref().map(|tensor| tensor.index_select(0, &rows))
        })
    }

    fn order(&self, epoch: usize) -> Vec<i64> {
        let mut order: Vec<i64> = (0..self.rows as i64).collect();
        if let Some(seed) = self.seed {
            // The complement keeps clear of the keys of a generator that has the same seed.
            let key = threefry(bytemuck::cast(!(epoch as u64)), bytemuck::cast(seed));
            for last in 1..order.len() {
                let bits: u64 = bytemuck::cast(threefry(bytemuck::cast(last as u64), key));
                order.swap(last, (bits % (last as u64 + 1)) as usize);
            }
        }
        order
    }
}
