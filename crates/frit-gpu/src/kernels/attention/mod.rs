//! Attention and its gradients.

use frit_ir::graph::Attention;
use frit_ir::{DType, PerAxis, Result};

use super::for_each_thread;
use super::loops::{self, Nest};
use super::products::{FEW, TILE};
use super::team::Team;
use crate::language::emit;
use crate::limits::Limits;
use crate::operand::{Operand, power_of_two, runs, with};
use crate::program::Template;
use crate::recipe::{Launcher, THREADS};
use crate::signature::Arguments;

#[derive(Clone, Copy, Hash)]
enum Part {
    /// With the elements in each load, and the team that shares the keys for each vector of the result.
    Rows(usize, Team),
    Tiles,
    /// Of the query, the key or the value.
    Gradient(usize),
}

#[derive(Hash)]
struct Attending {
    part: Part,
    is_causal: bool,
    has_mask: bool,
}

impl Template for Attending {
    fn text(&self, limits: &Limits) -> String {
        let mut text = format!("alias Real = f32;\nconst IS_CAUSAL = {};\n", self.is_causal);
        for (function, name, is_there) in
            [("bias", "mask", self.has_mask), ("upstream_element", "upstream", matches!(self.part, Part::Gradient(_)))]
        {
            let at = format!(
                "item * {name}_stride0 + head * {name}_stride1 + row * {name}_stride2 + column * {name}_stride3"
            );
            let element = if is_there { format!("load_{name}({at})") } else { "0.0f".to_owned() };
            emit!(
                text,
                "fn {function}(item: Index, head: Index, row: Index, column: Index) -> f32 {{ return {element}; }}"
            );
        }
        let (function, team) = match self.part {
            Part::Rows(lanes, team) => {
                emit!(text, "const LANES = {lanes};\nconst TEAM = {};", team.size);
                text += &Team::of_neighbours(THREADS).items("everyone", limits);
                ("attend_row", team)
            }
            Part::Tiles => ("attend_tile", Team::of_neighbours(16)),
            Part::Gradient(operand) => {
                emit!(text, "const OPERAND = {operand};");
                (if operand == 0 { "query_gradient" } else { "key_gradient" }, Team::ALONE)
            }
        };
        emit!(text, "fn run(group: Index, thread: Index) {{ {function}(group, thread); }}");
        text += &team.items("team", limits);
        text + include_str!("shared.wgsl")
            + include_str!("rows.wgsl")
            + include_str!("tiles.wgsl")
            + include_str!("../tile.wgsl")
    }
}

#[derive(Hash)]
struct Joining;

impl Template for Joining {
    fn text(&self, _: &Limits) -> String {
        for_each_thread("join_at") + include_str!("shared.wgsl") + include_str!("rows.wgsl")
    }
}

/// Query, key and value, and how they are put together.
struct Inputs<'a> {
    options: Attention,
    operands: &'a [Operand],
    mask: Option<&'a Operand>,
}

impl Inputs<'_> {
    fn launch(
        &self,
        launcher: &mut Launcher<'_>,
        (part, groups): (Part, i64),
        result: &Operand,
        describe: impl Fn(&mut Arguments),
    ) -> Result<()> {
        let [query, key, value] = [0, 1, 2].map(|operand| &self.operands[operand]);
        let lanes = if let Part::Rows(lanes, _) = part { lanes } else { 1 };
        let template = Attending { part, is_causal: self.options.causal, has_mask: self.mask.is_some() };
        launcher.launch(&template, groups, THREADS, |arguments| {
            let inputs = [("query", query), ("key", key), ("value", value)].map(|(name, it)| (name, it, lanes));
            for (name, operand, lanes) in inputs.into_iter().chain(self.mask.map(|mask| ("mask", mask, 1))) {
                arguments.vectors(name, operand, lanes, false);
                arguments.strides(name, &operand.strides);
            }
            arguments.write("result", result);
            arguments.strides("result", &result.strides);
            let scale = i64::from(self.options.scale_bits);
            let numbers = [
                ("heads", query.sizes[1]),
                ("sharing", query.sizes[1] / key.sizes[1].max(1)),
                ("queries", query.sizes[2]),
                ("keys", key.sizes[2]),
                ("head_size", query.sizes[3]),
                ("value_size", value.sizes[3]),
                ("result_heads", result.sizes[1]),
                ("result_rows", result.sizes[2]),
                ("result_columns", result.sizes[3]),
                ("scale_low", scale & 0xffff),
                ("scale_high", scale >> 16),
            ];
            numbers.into_iter().for_each(|(name, value)| arguments.number(name, value));
            describe(arguments);
        })
    }
}

/// The workgroups for a result. One with no columns still has its totals.
fn tiles(result: &Operand) -> i64 {
    result.sizes[0] * result.sizes[1] * runs(result.sizes[2], TILE) * runs(result.sizes[3], TILE).max(1)
}

pub fn attention(
    launcher: &mut Launcher<'_>,
    options: Attention,
    operands: &[Operand],
    results: &[Operand],
) -> Result<()> {
    let (inputs, result, totals) = (Inputs { options, operands, mask: operands.get(3) }, &results[0], &results[1]);
    let has_vectors = |&lanes: &usize| operands[..3].iter().all(|operand| operand.has_vectors(3, lanes));
    let lanes = [16 / operands[1].dtype.size_in_bytes(), 4].into_iter().find(has_vectors).unwrap_or(1);
    let (columns, keys, rows) = (result.sizes[3], operands[1].sizes[2], totals.count());
    let spacing = power_of_two(columns / lanes as i64);
    if result.sizes[2] > FEW || spacing > THREADS || result.count() == 0 {
        return inputs.launch(launcher, (Part::Tiles, tiles(result)), result, |it| it.write("totals", totals));
    }

    let chunk = THREADS as i64;
    let slice_keys = runs(runs(keys, chunk), runs(launcher.limits().busy_threads, rows * chunk)).max(1) * chunk;
    let slices = runs(keys, slice_keys).max(1);
    let mut own = [result.clone(), totals.clone()];
    if slices > 1 {
        let sizes = [with(&result.sizes, 3, slices * columns), PerAxis::from_slice(&[rows, slices])];
        own = sizes.map(|sizes| launcher.scratch(DType::F32, &sizes));
    }
    let part = Part::Rows(lanes, Team { size: THREADS / spacing, spacing });
    inputs.launch(launcher, (part, rows * slices), &own[0], |arguments| {
        arguments.write("totals", &own[1]);
        arguments.number("slices", slices);
        arguments.number("slice_keys", slice_keys);
    })?;
    launcher.spread(&Joining, if slices > 1 { result.count() } else { 0 }, |arguments| {
        arguments.read("partials", &own[0]);
        arguments.read("partial_totals", &own[1]);
        arguments.write("result", result);
        arguments.walk("result", &result.sizes, &result.strides);
        arguments.write("totals", totals);
        arguments.number("slices", slices);
        arguments.number("columns", columns);
    })
}

pub fn gradients(
    launcher: &mut Launcher<'_>,
    options: Attention,
    operands: &[Operand],
    results: &[Operand],
) -> Result<()> {
    let [output, totals, upstream] = [3, 4, 5].map(|operand| &operands[operand]);
    let [means, own_totals] = [(); 2].map(|()| launcher.scratch(DType::F32, &totals.sizes));
    if means.count() > 0 {
        // For each query, how its result lies to the gradient. The totals come along, since they may be a view.
        let mut nest = Nest::over(&totals.sizes);
        let axis = nest.add_axis(output.sizes[3]);
        let spread = |it: &Operand| it.viewed(&output.sizes, &[&it.strides[..], &[0]].concat());
        let (mean, total) = (nest.dot([output, upstream], axis, DType::F32), nest.load(&spread(totals)));
        nest.store(&spread(&means), mean);
        nest.store(&spread(&own_totals), total);
        loops::launch(launcher, nest)?;
    }
    let inputs = Inputs { options, operands, mask: operands.get(6) };
    results.iter().enumerate().filter(|(_, result)| result.count() > 0).try_for_each(|(operand, result)| {
        inputs.launch(launcher, (Part::Gradient(operand), tiles(result)), result, |arguments| {
            arguments.read("means", &means);
            arguments.read("totals", &own_totals);
            arguments.read("upstream", upstream);
            arguments.strides("upstream", &upstream.strides);
        })
    })
}
