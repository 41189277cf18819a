//! The kernels for each kind of work, written once for both dialects.

mod attention;
mod indexing;
pub mod loops;
mod products;
mod quantized;
mod scan;
mod sort;
mod team;

use frit_ir::dtype::is_half;
use frit_ir::plan::{Plan, Region, Work};
use frit_ir::symbols::Bindings;
use frit_ir::{DType, Result, error};

use self::loops::Nest;
use self::products::Ending;
use crate::limits::Limits;
use crate::operand::{Location, Operand};
use crate::program::Programs;
use crate::recipe::{Launcher, Recipe};

pub fn operand(region: &Region, plan: &Plan, bindings: &Bindings) -> Operand {
    Operand::new(Location::Planned(plan.places[region.buffer]), region.dtype, region.layout.bind(bindings))
}

/// What the step with this number launches. A host function launches nothing.
pub fn recipe(
    plan: &Plan,
    number: usize,
    bindings: &Bindings,
    programs: &Programs,
    follows_checks: bool,
) -> Result<Recipe> {
    let step = &plan.steps[number];
    let bind = |regions: &[Region]| regions.iter().map(|region| operand(region, plan, bindings)).collect::<Vec<_>>();
    let (operands, results) = (bind(&step.operands), bind(&step.results));
    let ending = || Ending::of(step, &results[0], plan, bindings);
    let three = || [&operands[0], &operands[1], &results[0]];
    let launcher = &mut Launcher { recipe: Recipe::default(), programs, step: number, follows_checks };
    let outcome = match step.work {
        Work::Loops(ref nest) => loops::launch(launcher, Nest::bound(nest, &plan.places, bindings)),
        Work::Matmul { weight: None, .. } => products::matmul(launcher, three(), ending()),
        Work::Matmul { weight: Some(weight), .. } => quantized::matmul(launcher, weight, three(), ending()),
        Work::Convolution { ref slides, .. } => products::convolution(launcher, slides, three(), &ending()),
        Work::Host(_) => Ok(()),
        Work::Attention(options) => attention::attention(launcher, options, &operands, &results),
        Work::AttentionGradient(options) => attention::gradients(launcher, options, &operands, &results),
        Work::Scan(op, axis) => scan::scan(launcher, op, axis, [&operands[0], &results[0]]),
        Work::Sort { axis, descending } => {
            sort::sort(launcher, axis, descending, [&operands[0], &results[0], &results[1]])
        }
        Work::Gather(axis) => indexing::gather(launcher, axis, three()),
        Work::WeightedGather(axis) => {
            indexing::weighted_gather(launcher, axis, [&operands[0], &operands[1], &operands[2], &results[0]])
        }
        Work::QuantizedGather(table) => quantized::gather(launcher, table, three()),
        Work::Dequantize(format) => quantized::dequantize(launcher, format, &operands[0], &results[0]),
        Work::Scatter { axis, accumulate } => indexing::scatter(launcher, axis, accumulate, three()),
    };
    outcome.map_err(|cause| error::at(step.origin, cause.kind(), format_args!("{}: {cause}", step.name())))?;
    Ok(std::mem::take(&mut launcher.recipe))
}

/// The `run` of a kernel that is [spread](Launcher::spread), which calls `function` with the number of each thread.
fn for_each_thread(function: &str) -> String {
    let body = format!("if (group * THREADS + thread < thread_count) {{ {function}(group * THREADS + thread); }}");
    format!("fn run(group: Index, thread: Index) {{\n    {body}\n}}\n")
}

/// The dtype in which tensor cores can multiply these operands, if they can.
fn dtype_on_cores(operands: &[&Operand], limits: &Limits) -> Option<DType> {
    let dtype = operands[0].dtype;
    (limits.has_tensor_cores && is_half(dtype) && operands.iter().all(|it| it.dtype == dtype)).then_some(dtype)
}

fn tensor_cores(dtype: DType) -> String {
    include_str!("cores.wgsl").replace("HALF", &dtype.to_string())
}
