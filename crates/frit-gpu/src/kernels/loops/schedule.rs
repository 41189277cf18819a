//! How the points of a loop nest are dealt out to threads.
//!
//! Each point of the parallel axes goes to a [`Team`], which shares the loops directly inside them. Deeper loops are
//! each thread's own. Along one axis a thread takes several *lanes* at a time, which it loads and stores as a vector.
//! Neighbouring threads take neighbouring memory.

use std::cmp::Reverse;

use frit_ir::kernel::{Axis, AxisSet};

use super::nest::Nest;
use super::reductions::outermost;
use crate::kernels::team::Team;
use crate::limits::Limits;
use crate::operand::{Operand, power_of_two, runs};
use crate::recipe::THREADS;

/// The most iterations of a shared loop that are written out, so that later loops find its values in registers.
const MOST_TRIPS: i64 = 4;

/// The most copies of values that lanes and trips may make, which bounds the time to compile.
const MOST_COPIES: usize = 1024;

/// The most terms that one thread sums in a shared loop, so that a sum does not drift.
const MOST_TERMS: i64 = 1024;

/// The fewest neighbouring threads that read neighbouring memory. Fewer would waste part of each transaction.
const FEWEST_NEIGHBOURS: usize = 8;

/// The elements that a workgroup takes along the contiguous axis of a nest that transposes.
const TILE_WIDTH: usize = 16;

#[derive(Debug, Hash)]
pub struct Schedule {
    pub team: Team,
    /// Every axis, from the one that changes fastest.
    pub order: Vec<Axis>,
    /// How many elements of the first of those a thread takes at a time.
    pub lanes: usize,
    /// Whether each access moves those as one vector.
    pub is_vector: Vec<bool>,
    /// Parallel axes, and the extent of a workgroup along each, if it takes a tile and not a line.
    pub tile: Vec<(Axis, usize)>,
    /// The shared loops that are written out, and their iterations.
    pub unrolled: Option<(AxisSet, usize)>,
    pub threads: usize,
}

impl Schedule {
    /// One element for each thread.
    pub fn plain(axes: usize, accesses: usize) -> Self {
        let (order, is_vector) = ((0..axes).rev().collect(), vec![false; accesses]);
        Self { team: Team::ALONE, order, lanes: 1, is_vector, tile: Vec::new(), unrolled: None, threads: THREADS }
    }

    pub fn of(nest: &Nest<'_>, limits: &Limits) -> Self {
        let mut schedule = Self::plain(nest.sizes.len(), nest.accesses.len());
        if nest.count(nest.kernel.output_axes() | nest.kernel.reduced_axes()) < limits.small_work {
            return schedule;
        }
        // From the one that moves the most bytes. Of equals a store comes first, since it suffers most from a stride.
        let mut operands: Vec<(i64, usize, Operand)> = Vec::with_capacity(nest.accesses.len());
        for (access, &axes) in nest.kernel.accesses.iter().enumerate() {
            operands.extend(
                nest.operand(access).map(|it| (nest.count(axes) * it.dtype.size_in_bytes() as i64, access, it)),
            );
        }
        let is_store = |access| nest.kernel.stores.iter().any(|store| store.access == access);
        operands.sort_by_key(|&(bytes, access, _)| Reverse((bytes, is_store(access))));
        let distances = |axis: Axis| operands.iter().map(move |it| it.2.strides[axis].unsigned_abs().wrapping_sub(1));
        schedule.order.sort_by(|&left, &right| distances(left).cmp(distances(right)));

        schedule.choose_lanes(nest, &operands);
        schedule.choose_team(nest, limits);
        if schedule.team == Team::ALONE {
            schedule.choose_tile(nest, &operands);
        }
        schedule
    }

    /// How many steps a loop over these axes takes.
    pub fn steps(&self, nest: &Nest<'_>, axes: AxisSet) -> i64 {
        nest.count(axes) / if self.has_lanes(axes) { self.lanes as i64 } else { 1 }
    }

    pub fn has_lanes(&self, axes: AxisSet) -> bool {
        self.lanes > 1 && axes.contains(self.order[0])
    }

    /// The extent of a workgroup along a parallel axis, or 1 if it takes no tile of it.
    pub fn tile_extent(&self, axis: Axis) -> usize {
        self.tile.iter().find(|tiled| tiled.0 == axis).map_or(1, |tiled| tiled.1)
    }

    /// The teams that it takes, with those that only fill up tiles.
    pub fn teams(&self, nest: &Nest<'_>) -> i64 {
        let padded =
            |axis| (self.steps(nest, AxisSet::of(axis)) as usize).next_multiple_of(self.tile_extent(axis)) as i64;
        nest.kernel.levels[0].iter().map(padded).product()
    }

    pub fn groups(&self, nest: &Nest<'_>) -> i64 {
        runs(self.teams(nest), (self.threads / self.team.size) as i64)
    }

    fn choose_lanes(&mut self, nest: &Nest<'_>, operands: &[(i64, usize, Operand)]) {
        let (Some(&axis), Some((.., heaviest))) = (self.order.first(), operands.first()) else { return };
        let widest = (16 / heaviest.dtype.size_in_bytes()).min(8);
        let fits = |&lanes: &usize| lanes <= widest && lanes * nest.kernel.values.len() <= MOST_COPIES;
        if let Some(lanes) = [8, 4, 2].into_iter().filter(fits).find(|&lanes| heaviest.has_vectors(axis, lanes)) {
            self.lanes = lanes;
            operands.iter().for_each(|(_, access, operand)| self.is_vector[*access] = operand.has_vectors(axis, lanes));
        }
    }

    fn choose_team(&mut self, nest: &Nest<'_>, limits: &Limits) {
        let kernel = &*nest.kernel;
        let mut loops: Vec<(AxisSet, usize)> = outermost(kernel).iter().map(|it| (it.axes, it.rank)).collect();
        loops.extend(kernel.levels.get(1).map(|&level| (level, usize::MAX)));
        let Some(&(longest, rank)) = loops.iter().max_by_key(|it| nest.count(it.0)) else { return };
        let (points, steps) = (self.teams(nest), self.steps(nest, longest));
        let filling = power_of_two(limits.busy_threads / points).max(power_of_two(steps / MOST_TERMS));

        if kernel.levels[0].contains(self.order[0]) && points >= FEWEST_NEIGHBOURS as i64 {
            let size = filling.min(power_of_two(steps / MOST_TRIPS)).min(limits.threads / FEWEST_NEIGHBOURS);
            self.threads = (4 * FEWEST_NEIGHBOURS * size).clamp(THREADS, limits.threads);
            self.team = if size == 1 { Team::ALONE } else { Team { size, spacing: self.threads / size } };
        } else {
            let usual = power_of_two(runs(steps, MOST_TRIPS)).clamp(FEWEST_NEIGHBOURS, THREADS);
            let size = usual.max(filling).min(power_of_two(steps)).min(limits.threads);
            (self.team, self.threads) = (Team::of_neighbours(size), size.max(THREADS));
        }
        let trips = runs(steps, self.team.size as i64);
        let is_repeated = loops.iter().any(|&other| other.0 == longest && other.1 != rank);
        if is_repeated && trips <= MOST_TRIPS && trips as usize * self.lanes * kernel.values.len() <= MOST_COPIES {
            self.unrolled = Some((longest, trips as usize));
        }
    }

    /// If a heavy operand is contiguous along another axis than the first, a workgroup takes some of both.
    fn choose_tile(&mut self, nest: &Nest<'_>, operands: &[(i64, usize, Operand)]) {
        let is_long = |axis: Axis| nest.kernel.levels[0].contains(axis) && nest.sizes[axis] >= TILE_WIDTH as i64;
        let Some(&first) = self.order.first().filter(|&&axis| is_long(axis)) else { return };
        let crossing = operands.iter().filter(|it| 4 * it.0 >= operands[0].0 && it.2.strides[first].abs() > 1);
        let mut seconds = crossing.filter_map(|it| it.2.strides.iter().position(|stride| stride.abs() == 1));
        if let Some(second) = seconds.find(|&axis| is_long(axis)) {
            let width = (TILE_WIDTH / self.lanes).max(4);
            self.tile = vec![(first, width), (second, (THREADS / width).min(power_of_two(nest.sizes[second])))];
        }
    }
}
