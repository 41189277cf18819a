//! Sorting each line along one axis.
//!
//! Each element has a key, an unsigned integer that is in the wanted order. A whole line is sorted as words that have
//! the key above the position, which makes any sort of them stable. For the first few of a line, most are never kept.

mod neighbours;
mod words;

use std::hint::select_unpredictable;
use std::slice;

use frit_ir::{DType, Error, ErrorKind, Number, Result};

use self::neighbours::Neighbours;
use crate::loan::{Loan, lendable};
use crate::memory::Arena;
use crate::operand::{Offsets, Operand, with_bits};
use crate::pool::{Pool, share};
use crate::vector::{prefetch, vectorized};

/// Elements that are worth a task.
const TASK_ELEMENTS: usize = 8 << 10;

/// How far ahead the sorted values are asked for, since they lie all over their line.
const PREFETCHED: usize = 32;

/// Elements that are tested together for one that is worth keeping.
const GLANCE: usize = 32;

/// Up to this many are kept in order all along, which is quicker than partitioning them now and then.
const FEW_WANTED: usize = 16;

lendable!((u64, usize));

/// A stable sort into `values` and their `positions`, which may have room for only the first few.
///
/// # Safety
/// All three operands must be live, and the results writable.
#[allow(clippy::useless_conversion, clippy::unnecessary_cast, reason = "the body serves every width")]
pub unsafe fn sort(
    pool: &Pool,
    source: &Operand,
    [values, positions]: [&Operand; 2],
    axis: usize,
    descending: bool,
) -> Result<()> {
    let (length, wanted) = (source.sizes[axis], values.sizes[axis]);
    let (starts, [stride, value_stride, position_stride]) =
        (source.line_starts(axis), [source, values, positions].map(|it| it.strides[axis]));
    let count: usize = starts.iter().product();
    let together = Neighbours::wanted(source, axis).min(count.div_ceil(pool.threads()));
    share(pool, count, TASK_ELEMENTS.div_ceil(length).max(together), |lines| {
        let mut memory = None;
        let mut sorter = Sorter::new(pool, &mut memory, length, wanted).ok_or_else(|| {
            Error::new(ErrorKind::OutOfMemory, format!("out of memory: cannot sort {length} elements"))
        })?;
        let mut neighbours = Neighbours::new(source, axis);
        let mut offsets = Offsets::new([source, values, positions], &starts, lines.start);
        with_bits!(source.dtype, Bits => {
            let Encoding { sign, bias, infinity, reversal } = Encoding::new(source.dtype, descending);
            let (sign, bias, infinity, reversal) = (sign as Bits, bias as Bits, infinity.map(|it| it as Bits), reversal as Bits);
            // NaN is greatest, and the two zeros are equal. Signs are as good as random, so nothing branches on them.
            let key = move |bits: Bits| {
                let magnitude = bits & (sign - 1);
                let of_float = select_unpredictable(bits & sign == 0, sign + magnitude, sign - magnitude);
                reversal ^ infinity.map_or(bits ^ bias, |infinity| if magnitude > infinity { Bits::MAX } else { of_float })
            };
            for line in lines.clone() {
                let [from, to_value, to_position] = offsets.advance();
                let (first, stride) = match &mut neighbours {
                    // SAFETY: the rest of this task's lines start at `from`.
                    Some(neighbours) => (unsafe { neighbours.copy(line..lines.end, source.at::<Bits>(from)) }, 1),
                    None => (source.at::<Bits>(from).cast_const(), stride),
                };
                // SAFETY: the sorter asks only for positions on this task's own line.
                let element = move |at: usize| unsafe { *first.offset(at as isize * stride) };
                // SAFETY: as above, and with a stride of 1 they are contiguous.
                let run = move |at: usize| unsafe { &*first.add(at).cast::<[Bits; GLANCE]>() };
                let skip = |mut at: usize, bound: u64| vectorized!(_simd => {
                    while stride == 1 && at + GLANCE <= length {
                        let mut least = Bits::MAX;
                        for &bits in run(at) {
                            least = least.min(key(bits));
                        }
                        if u64::from(least) < bound {
                            break;
                        }
                        at += GLANCE;
                    }
                    at
                });
                let order = sorter.order(move |at| key(element(at)).into(), skip);
                for (rank, &at) in (0..).zip(order) {
                    if let Some(&later) = order.get(rank as usize + PREFETCHED) {
                        prefetch(first.wrapping_offset(later as isize * stride));
                    }
                    // SAFETY: the rank is on this task's own line of both results.
                    unsafe {
                        *values.at(to_value + rank * value_stride) = element(at as usize);
                        *positions.at(to_position + rank * position_stride) = at;
                    }
                }
            }
        });
        Ok(())
    })
}

/// The bits that turn an element into its key.
struct Encoding {
    sign: u64,
    /// What makes an integer unsigned.
    bias: u64,
    /// `None` for integers.
    infinity: Option<u64>,
    reversal: u64,
}

impl Encoding {
    fn new(dtype: DType, descending: bool) -> Self {
        let sign = 1 << (8 * dtype.size_in_bytes() - 1);
        Self {
            sign,
            bias: if dtype.is_signed() { sign } else { 0 },
            infinity: dtype.is_float().then(|| Number::Float(f64::INFINITY).to_bits(dtype)),
            reversal: if descending { u64::MAX } else { 0 },
        }
    }
}

/// The memory in which one task orders its lines.
struct Sorter<'a> {
    pool: &'a Pool,
    length: usize,
    wanted: usize,
    /// How many candidates gather before the worse ones are dropped. `None` if the whole line is sorted.
    room: Option<usize>,
    candidates: Loan<(u64, usize)>,
    words: &'a mut [u64],
}

impl<'a> Sorter<'a> {
    /// It keeps its words in `memory`. `None` if there is too little.
    fn new(pool: &'a Pool, memory: &'a mut Option<Arena>, length: usize, wanted: usize) -> Option<Self> {
        let room = (length > words::FEW && wanted <= length / 8).then_some(2 * wanted + 8);
        let mut candidates = Loan::empty();
        candidates.try_reserve_exact(room.unwrap_or(0)).ok()?;
        // A whole line takes as many words again to sort in.
        let count = if room.is_some() { wanted } else { 2 * length };
        let address = memory.insert(Arena::new(count.checked_mul(size_of::<u64>())?).ok()?).address();
        // SAFETY: an arena is aligned and initialised, and this one stays borrowed.
        let words = unsafe { slice::from_raw_parts_mut(address.cast(), count) };
        Some(Self { pool, length, wanted, room, candidates, words })
    }

    /// The positions of the least keys, in order. From a position, `skip` goes past some keys that are not below a bound.
    #[inline(always)]
    fn order(&mut self, key: impl Fn(usize) -> u64, skip: impl Fn(usize, u64) -> usize) -> &[u64] {
        match self.room {
            Some(_) if self.wanted <= FEW_WANTED => self.select_few(key, skip),
            Some(room) => self.select(room, key, skip),
            None => self.sort_all(key),
        }
        &self.words[..self.wanted]
    }

    #[inline(always)]
    fn select_few(&mut self, key: impl Fn(usize) -> u64, skip: impl Fn(usize, u64) -> usize) {
        let Self { length, wanted, ref mut candidates, ref mut words, .. } = *self;
        candidates.clear();
        candidates.extend((0..wanted).map(|at| (key(at), at)));
        candidates.sort_unstable();
        let Some(&(mut bound, _)) = candidates.last() else { return };
        let mut next = wanted;
        while next < length {
            let end = (next + GLANCE).min(length);
            for at in next..end {
                let new = (key(at), at);
                if new.0 < bound {
                    // It goes after those that are no greater, and each of the rest moves one place on.
                    let mut carried = new;
                    for kept in candidates.iter_mut() {
                        let moves = new.0 < kept.0;
                        (*kept, carried) =
                            (select_unpredictable(moves, carried, *kept), select_unpredictable(moves, *kept, carried));
                    }
                    bound = candidates[wanted - 1].0;
                }
            }
            next = skip(end, bound);
        }
        words.iter_mut().zip(candidates.iter()).for_each(|(word, candidate)| *word = candidate.1 as u64);
    }

    #[inline(always)]
    fn select(&mut self, room: usize, key: impl Fn(usize) -> u64, skip: impl Fn(usize, u64) -> usize) {
        let Self { length, wanted, candidates, words, .. } = self;
        candidates.clear();
        candidates.extend((0..room.min(*length)).map(|at| (key(at), at)));
        let (mut next, mut bound) = (room, u64::MAX);
        while next < *length {
            let end = (next + GLANCE).min(*length);
            for at in next..end {
                if candidates.len() == room {
                    bound = candidates.select_nth_unstable(*wanted - 1).1.0;
                    candidates.truncate(*wanted);
                }
                // A later key that is only equal loses.
                if key(at) < bound {
                    candidates.push((key(at), at));
                }
            }
            next = skip(end, bound);
        }
        candidates.sort_unstable();
        words.iter_mut().zip(candidates.iter()).for_each(|(word, candidate)| *word = candidate.1 as u64);
    }

    #[inline(always)]
    fn sort_all(&mut self, key: impl Fn(usize) -> u64) {
        let (words, spare) = self.words.split_at_mut(self.length);
        let (mut least, mut greatest) = (u64::MAX, 0);
        for (at, word) in words.iter_mut().enumerate() {
            *word = key(at);
            (least, greatest) = (least.min(*word), greatest.max(*word));
        }
        let bit_count = |number: u64| u64::BITS - number.leading_zeros();
        let (key_bits, position_bits) = (bit_count(greatest - least), bit_count(self.length as u64).max(32));
        let dropped = (key_bits + position_bits).saturating_sub(u64::BITS);
        (0..).zip(words.iter_mut()).for_each(|(at, word)| *word = (*word - least) >> dropped << position_bits | at);
        words::sort(self.pool, words, spare, position_bits..position_bits + key_bits - dropped);

        let position = |word: u64| word & ((1 << position_bits) - 1);
        if dropped > 0 {
            let ties =
                words.chunk_by_mut(|left, right| (left ^ right) >> position_bits == 0).filter(|run| run.len() > 1);
            ties.for_each(|run| run.sort_unstable_by_key(|&word| (key(position(word) as usize), word)));
        }
        words[..self.wanted].iter_mut().for_each(|word| *word = position(*word));
    }
}
