//! Gather and scatter.

use frit_ir::{DType, PerAxis, Result, ScalarOp};

use super::for_each_thread;
use super::sort::{self, Keys};
use crate::language::{computing_type, emit, values};
use crate::limits::Limits;
use crate::operand::{Operand, fault, row_major, with};
use crate::program::Template;
use crate::recipe::Launcher;
use crate::signature::Arguments;

/// The position that an index chooses, or -1 once it has been reported as out of range.
pub const CHECKED: &str = "\
fn checked(chosen: i64) -> Index {
    if (chosen >= -i64(extent) && chosen < i64(extent)) { return Index(chosen) + select(0, extent, chosen < i64(0)); }
    if (claim_fault()) {
        store_fault(1, u32(step_number));
        store_fault(2, u32(u64(chosen)));
        store_fault(3, u32(u64(chosen) >> 32u));
    }
    return -1;
}
";

/// The arguments of [`CHECKED`], and the index itself.
pub fn describe_check(arguments: &mut Arguments, index: &Operand, extent: i64, step: usize) {
    arguments.read("index", index);
    arguments.write("fault", &fault());
    arguments.number("extent", extent);
    arguments.number("step_number", step as i64);
}

#[derive(Hash)]
enum Indexing {
    Gather,
    WeightedGather(DType),
    Check,
    Scatter { dtype: DType, accumulate: bool },
}

impl Template for Indexing {
    fn text(&self, _: &Limits) -> String {
        let mut text = String::new();
        let function = match *self {
            Self::Gather => "gather_at",
            Self::Check => "check_at",
            Self::WeightedGather(real) => {
                emit!(text, "alias Real = {real};");
                "weighted_gather_at"
            }
            Self::Scatter { dtype, accumulate } => {
                let (kind, sum) = (computing_type(dtype), values::map(ScalarOp::Add, &["old", "given"], [dtype; 2]));
                let result = if accumulate { &sum } else { "given" };
                emit!(text, "fn scattered(old: {kind}, given: {kind}) -> {kind} {{ return {result}; }}");
                "scatter_at"
            }
        };
        text + &for_each_thread(function) + CHECKED + include_str!("indexing.wgsl")
    }
}

/// Gives `place_NAME` over `sizes`, without `axis`, and the stride along that.
fn describe_lines(arguments: &mut Arguments, name: &str, operand: &Operand, sizes: &[i64], axis: usize) {
    arguments.walk(name, sizes, &with(&operand.strides, axis, 0));
    arguments.strides(name, &operand.strides[axis..=axis]);
}

pub fn gather(launcher: &mut Launcher<'_>, axis: usize, [table, index, result]: [&Operand; 3]) -> Result<()> {
    let step = launcher.step;
    launcher.spread(&Indexing::Gather, result.count(), |arguments| {
        describe_check(arguments, index, table.sizes[axis], step);
        arguments.walk("index", &result.sizes, &index.strides);
        arguments.read("table", &table.bits());
        describe_lines(arguments, "table", table, &result.sizes, axis);
        arguments.write("result", &result.bits());
    })
}

pub fn weighted_gather(launcher: &mut Launcher<'_>, axis: usize, operands: [&Operand; 4]) -> Result<()> {
    let ([table, index, weights, result], step) = (operands, launcher.step);
    launcher.spread(&Indexing::WeightedGather(result.dtype), result.count(), |arguments| {
        describe_check(arguments, index, table.sizes[axis], step);
        arguments.strides("index", &index.strides);
        arguments.read("weights", weights);
        arguments.strides("weights", &weights.strides);
        arguments.read("table", table);
        describe_lines(arguments, "table", table, &result.sizes, axis);
        arguments.write("result", result);
        arguments.number("inner", result.sizes[axis + 1..].iter().product());
        arguments.number("outputs", index.sizes[0]);
        arguments.number("terms", index.sizes[1]);
    })
}

pub fn scatter(launcher: &mut Launcher<'_>, axis: usize, accumulate: bool, operands: [&Operand; 3]) -> Result<()> {
    let ([index, source, table], step) = (operands, launcher.step);
    // Where the index repeats along another axis, as it does for whole rows, one line of it serves all.
    let is_kept = |at: usize| at == axis || index.strides[at] != 0;
    let sizes: PerAxis<i64> = (0..index.sizes.len()).map(|at| if is_kept(at) { index.sizes[at] } else { 1 }).collect();
    let distinct = index.viewed(&sizes, &index.strides);
    launcher.spread(&Indexing::Check, distinct.count(), |arguments| {
        describe_check(arguments, &distinct, table.sizes[axis], step);
        arguments.walk("index", &sizes, &distinct.strides);
    })?;

    let length = sizes[axis];
    let [keys, order] = sort::sorted(launcher, &distinct, axis, Keys::Indices(table.sizes[axis]), length)?;
    let lines = row_major(&with(&sizes, axis, 1));
    let strides: PerAxis<i64> = (0..sizes.len()).map(|at| if is_kept(at) { lines[at] * length } else { 0 }).collect();
    let [source, table] = [source, table].map(|it| if accumulate { it.clone() } else { it.bits() });
    launcher.spread(&Indexing::Scatter { dtype: table.dtype, accumulate }, index.count(), |arguments| {
        arguments.guard();
        arguments.read("keys", &keys);
        arguments.read("order", &order);
        arguments.walk("sorted", &index.sizes, &with(&strides, axis, 1));
        arguments.number("length", length);
        arguments.read("source", &source);
        describe_lines(arguments, "source", &source, &index.sizes, axis);
        arguments.write("table", &table);
        describe_lines(arguments, "table", &table, &index.sizes, axis);
    })
}
