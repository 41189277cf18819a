//! Fused loop nests.

mod nest;
mod reductions;
mod render;
mod schedule;
mod stages;

use frit_ir::Result;
use frit_ir::kernel::{AxisSet, Kernel, ValueId};

pub use self::nest::Nest;
use self::render::Renderer;
use self::schedule::Schedule;
use crate::limits::Limits;
use crate::operand::Operand;
use crate::program::Template;
use crate::recipe::Launcher;

#[derive(Hash)]
struct Loops<'a>(&'a Kernel, &'a Schedule);

impl Template for Loops<'_> {
    fn text(&self, limits: &Limits) -> String {
        Renderer::kernel(self.0, self.1) + &self.1.team.items("team", limits)
    }
}

pub fn launch(launcher: &mut Launcher<'_>, nest: Nest<'_>) -> Result<()> {
    let schedule = Schedule::of(&nest, launcher.limits());
    let threads = schedule.groups(&nest) * schedule.threads as i64;
    if schedule.team.size == 1 || 2 * threads > launcher.limits().busy_threads {
        return launch_whole(launcher, &nest, &schedule);
    }
    let rest = stages::staged(launcher, nest, &schedule)?;
    launch_whole(launcher, &rest, &Schedule::of(&rest, launcher.limits()))
}

fn launch_whole(launcher: &mut Launcher<'_>, nest: &Nest<'_>, schedule: &Schedule) -> Result<()> {
    let shared = reductions::outermost(&nest.kernel).iter().map(|it| nest.count(it.axes)).max();
    let longest = nest.count(nest.kernel.output_axes()).max(shared.unwrap_or(0));
    launcher.launch(&Loops(&nest.kernel, schedule), schedule.groups(nest), schedule.threads, |arguments| {
        for axis in 0..nest.sizes.len() {
            arguments.number(format_args!("size{axis}"), schedule.steps(nest, AxisSet::of(axis)));
        }
        arguments.reach(longest);
        nest.describe(arguments, |access| if schedule.is_vector[access] { schedule.lanes } else { 1 });
    })
}

/// The function `finish(at0, at1, .., product)`, for a nest with one level and no reduction whose value `product` is
/// given.
pub fn ending(kernel: &Kernel, axes: usize, product: ValueId) -> String {
    Renderer::ending(kernel, &Schedule::plain(axes, kernel.accesses.len()), product)
}

/// Copies between two tensors of one shape, casting if their dtypes differ.
pub fn copy(launcher: &mut Launcher<'_>, source: &Operand, target: &Operand) -> Result<()> {
    if target.count() == 0 {
        return Ok(());
    }
    let [source, target] = [source, target].map(|it| if source.dtype == target.dtype { it.bits() } else { it.clone() });
    let mut nest = Nest::over(&target.sizes);
    let value = nest.load_as(&source, target.dtype);
    nest.store(&target, value);
    launch(launcher, nest)
}
