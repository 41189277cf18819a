//! Every call of MPI that moves bytes.
//!
//! The `mpi` crate does not check that the two buffers of a call have one type, so here each states it.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use frit_ir::DType;
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

use crate::Transfer;

/// The most that one call moves. MPI counts in 32 bits, and may allocate as much again for itself.
const MOST_BYTES: usize = 32 << 20;

/// The ranks must have agreed on it, and neither slice may be empty.
pub fn run(world: &SimpleCommunicator, transfer: Transfer, input: &[u8], output: &mut [u8]) {
    match transfer {
        Transfer::Nothing => {}
        Transfer::Sum(DType::F32) => sum::<f32>(world, input, output),
        Transfer::Sum(DType::F64) => sum::<f64>(world, input, output),
        // Unsigned sums wrap in C too, to the same bits.
        Transfer::Sum(_) => sum::<u64>(world, input, output),
        Transfer::Broadcast(root) => broadcast(world, root as i32, input, output),
        Transfer::Gather => gather(world, input, output),
        Transfer::SumAndScatter(DType::F32) => sum_and_scatter::<f32>(world, input, output),
        Transfer::SumAndScatter(DType::F64) => sum_and_scatter::<f64>(world, input, output),
        Transfer::SumAndScatter(_) => sum_and_scatter::<u64>(world, input, output),
    }
}

fn sum<T: Equivalence + Pod>(world: &SimpleCommunicator, input: &[u8], output: &mut [u8]) {
    for (own, total) in input.chunks(MOST_BYTES).zip(output.chunks_mut(MOST_BYTES)) {
        world.all_reduce_into(cast_slice::<_, T>(own), cast_slice_mut::<_, T>(total), SystemOperation::sum());
    }
}

fn broadcast(world: &SimpleCommunicator, root: i32, input: &[u8], output: &mut [u8]) {
    if world.rank() == root {
        output.copy_from_slice(input);
    }
    output.chunks_mut(MOST_BYTES).for_each(|piece| world.process_at_rank(root).broadcast_into(piece));
}

/// How many elements of each rank's part one call moves.
fn piece_length<T>(world: &SimpleCommunicator) -> usize {
    (MOST_BYTES / size_of::<T>() / world.size() as usize).max(1)
}

fn gather(world: &SimpleCommunicator, input: &[u8], output: &mut [u8]) {
    let (length, mut gathered) = (piece_length::<u8>(world), Vec::<u8>::new());
    if input.len() <= length {
        return world.all_gather_into(input, output);
    }
    for (start, own) in (0..).step_by(length).zip(input.chunks(length)) {
        gathered.resize(own.len() * world.size() as usize, 0);
        world.all_gather_into(own, &mut gathered[..]);
        for (part, piece) in output.chunks_mut(input.len()).zip(gathered.chunks(own.len())) {
            part[start..][..piece.len()].copy_from_slice(piece);
        }
    }
}

fn sum_and_scatter<T: Equivalence + Pod>(world: &SimpleCommunicator, input: &[u8], output: &mut [u8]) {
    let (input, output): (&[T], &mut [T]) = (cast_slice(input), cast_slice_mut(output));
    let (length, parts, mut pieces) = (piece_length::<T>(world), input.chunks(output.len()), Vec::<T>::new());
    if output.len() <= length {
        return world.reduce_scatter_block_into(input, output, SystemOperation::sum());
    }
    for (start, own) in (0..).step_by(length).zip(output.chunks_mut(length)) {
        pieces.clear();
        parts.clone().for_each(|part| pieces.extend_from_slice(&part[start..][..own.len()]));
        world.reduce_scatter_block_into(&pieces[..], own, SystemOperation::sum());
    }
}

/// Whether every rank has this number: then the greatest is also the least, which the complements give.
pub fn all_equal(ranks: &SimpleCommunicator, number: i64) -> bool {
    let mut greatest = [0i64; 2];
    ranks.all_reduce_into(&[number, !number], &mut greatest, SystemOperation::max());
    greatest[0] == !greatest[1]
}

/// The elements of each rank, which may differ in number.
pub fn gather_lists<T: Equivalence + Pod>(ranks: &SimpleCommunicator, own: &[T]) -> Vec<Vec<T>> {
    let mut lengths: Vec<usize> = vec![0; ranks.size() as usize];
    ranks.all_gather_into(&own.len(), &mut lengths[..]);
    let longest = lengths.iter().copied().fold(1, usize::max);
    let (mut padded, mut all) = (own.to_vec(), vec![T::zeroed(); longest * lengths.len()]);
    padded.resize(longest, T::zeroed());
    ranks.all_gather_into(&padded[..], &mut all[..]);
    all.chunks(longest).zip(lengths).map(|(list, length)| list[..length].to_vec()).collect()
}
