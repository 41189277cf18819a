//! Attention and its gradients.

use frit_ir::graph::Attention;
use frit_ir::{DType, PerAxis, Result};

use super::loops::{self, Nest};
use super::products::{FEW, TILE};
use super::team::Team;
use super::{dtype_on_cores, for_each_thread, tensor_cores};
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

/// The rows in a tile on tensor cores, as in `cores.wgsl`. No row may be longer.
const CORE_TILE: i64 = 128;

#[derive(Hash)]
struct Attending {
    part: Part,
    /// The dtype of the operands, and the length to which their rows are padded.
    on_cores: Option<(DType, i64)>,
    is_causal: bool,
    has_mask: bool,
}

impl Template for Attending {
    fn text(&self, limits: &Limits) -> String {
        let mut text = format!("alias Real = f32;\nconst IS_CAUSAL = {};\n", self.is_causal);
        let has_upstream = matches!(self.part, Part::Gradient(_));
        // What is not there still has a function, since the texts are shared.
        for (function, result, reader, name, is_there, otherwise) in [
            ("bias", "f32", "load", "mask", self.has_mask, "0.0f"),
            ("upstream_element", "f32", "load", "upstream", has_upstream, "0.0f"),
            ("upstream_address", "const void*", "address", "upstream", has_upstream, "nullptr"),
        ] {
            let axes = ["item", "head", "row", "column"];
            let at = [0, 1, 2, 3].map(|axis| format!("{} * {name}_stride{axis}", axes[axis])).join(" + ");
            let value = if is_there { format!("{reader}_{name}({at})") } else { otherwise.to_owned() };
            emit!(text, "fn {function}({}: Index) -> {result} {{ return {value}; }}", axes.join(": Index, "));
        }
        if let Some((dtype, size)) = self.on_cores {
            emit!(text, "const SIZE = {size};\n{}{}", tensor_cores(dtype), include_str!("cores.wgsl"));
        }
        let (function, team) = match self.part {
            Part::Rows(lanes, team) => {
                emit!(text, "const LANES = {lanes};\nconst TEAM = {};", team.size);
                text += &Team::of_neighbours(THREADS).items("everyone", limits);
                ("attend_row", team)
            }
            Part::Tiles => ("attend_tile", Team::of_neighbours(if self.on_cores.is_some() { 4 } else { 16 })),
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
    fn on_cores(&self, limits: &Limits) -> Option<(DType, i64)> {
        let operands = [0, 1, 2].map(|operand| &self.operands[operand]);
        let size = operands[1].sizes[3].max(operands[2].sizes[3]);
        let fits = size <= CORE_TILE && operands.iter().all(|it| it.count() > 0 && it.has_vectors(3, 8));
        dtype_on_cores(&operands, limits).filter(|_| fits).map(|dtype| (dtype, runs(size, 16) * 16))
    }

    /// The workgroups for a result. One with no columns still has its totals.
    fn tiles(&self, result: &Operand, limits: &Limits) -> i64 {
        let tile = self.on_cores(limits).map_or(TILE, |_| CORE_TILE);
        result.sizes[0] * result.sizes[1] * runs(result.sizes[2], tile) * runs(result.sizes[3], tile).max(1)
    }

    fn launch(
        &self,
        launcher: &mut Launcher<'_>,
        (part, groups): (Part, i64),
        result: &Operand,
        describe: impl Fn(&mut Arguments),
    ) -> Result<()> {
        let [query, key, value] = [0, 1, 2].map(|operand| &self.operands[operand]);
        let (lanes, on_cores) =
            if let Part::Rows(lanes, _) = part { (lanes, None) } else { (1, self.on_cores(launcher.limits())) };
        let template = Attending { part, on_cores, is_causal: self.options.causal, has_mask: self.mask.is_some() };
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
        let tiles = inputs.tiles(result, launcher.limits());
        return inputs.launch(launcher, (Part::Tiles, tiles), result, |it| it.write("totals", totals));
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
    let mut upstream = upstream.clone();
    if let Some((dtype, _)) = inputs.on_cores(launcher.limits()) {
        // It was of that dtype before it came through the cast of the result.
        let narrow = launcher.scratch(dtype, &upstream.sizes);
        loops::copy(launcher, &std::mem::replace(&mut upstream, narrow.clone()), &narrow)?;
    }
    results.iter().enumerate().filter(|(_, result)| result.count() > 0).try_for_each(|(operand, result)| {
        let tiles = inputs.tiles(result, launcher.limits());
        inputs.launch(launcher, (Part::Gradient(operand), tiles), result, |arguments| {
            arguments.read("means", &means);
            arguments.read("totals", &own_totals);
            arguments.read("upstream", &upstream);
            arguments.strides("upstream", &upstream.strides);
        })
    })
}
