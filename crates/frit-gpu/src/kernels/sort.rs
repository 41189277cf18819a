//! Sorting.

use frit_ir::{DType, Number, PerAxis, Result};

use super::for_each_thread;
use crate::language::{computing_type, emit, values};
use crate::limits::Limits;
use crate::operand::{Operand, row_major, runs, with};
use crate::program::Template;
use crate::recipe::Launcher;

/// The length of the first runs.
const RUN: i64 = 64;

/// What is sorted by.
#[derive(Clone, Copy)]
pub enum Keys {
    Values {
        descending: bool,
    },
    /// The position that an index chooses on an axis of this size.
    Indices(i64),
}

#[derive(Hash)]
enum Pass {
    /// With the dtype and direction of values, or `None` for indices.
    Rank {
        values: Option<(DType, bool)>,
        key: DType,
        position: DType,
    },
    Merge,
    Collect,
}

impl Template for Pass {
    fn text(&self, _: &Limits) -> String {
        let own = match *self {
            Self::Merge => for_each_thread("merge_at"),
            Self::Collect => for_each_thread("collect_at"),
            Self::Rank { values, key, position } => {
                let mut text = for_each_thread("rank_at");
                emit!(text, "const RUN = {RUN};\nalias Position = {position};");
                match values {
                    Some((dtype, descending)) => key_of_value(&mut text, dtype, descending, key),
                    None => emit!(
                        text,
                        "fn key_of(chosen: u64) -> {key} {{ return {key}(chosen + u64(extent) * (chosen >> 63u)); }}"
                    ),
                }
                text
            }
        };
        own + include_str!("sort.wgsl")
    }
}

/// From an element's bits to an unsigned number that has its order, with NaN greatest and both zeros equal.
fn key_of_value(text: &mut String, dtype: DType, descending: bool, key: DType) {
    let width = 8 * dtype.size_in_bytes();
    let [sign, ones] = [1 << (width - 1), u64::MAX >> (64 - width)].map(|bits| values::constant(bits, key));
    emit!(text, "fn key_of(bits: {key}) -> {key} {{\n    var key = bits;");
    if dtype.is_float() {
        let infinity = values::constant(Number::Float(f64::INFINITY).to_bits(dtype), key);
        emit!(text, "    let size = bits & ~{sign};\n    key = select({sign} - size, {sign} + size, bits == size);");
        emit!(text, "    key = select(key, {ones}, size > {infinity});");
    } else if dtype.is_signed() {
        emit!(text, "    key ^= {sign};");
    }
    emit!(text, "    return {}key;\n}}", if descending { "~" } else { "" });
}

/// The keys in order and where each came from, both `[lines, length]`. Only the first `kept` of each line are there.
pub fn sorted(
    launcher: &mut Launcher<'_>,
    input: &Operand,
    axis: usize,
    keys: Keys,
    kept: i64,
) -> Result<[Operand; 2]> {
    let (length, line_sizes) = (input.sizes[axis], with(&input.sizes, axis, 1));
    let unsigned_for = |count: i64| if count <= u32::MAX.into() { DType::U32 } else { DType::U64 };
    let (values, key, extent) = match keys {
        Keys::Values { descending } => (Some((input.dtype, descending)), computing_type(input.bits().dtype), 0),
        Keys::Indices(extent) => (None, unsigned_for(extent), extent),
    };
    let (lines, position) = (input.count() / length, unsigned_for(length));
    let pair = |launcher: &mut Launcher<'_>| [key, position].map(|dtype| launcher.scratch(dtype, &[lines, length]));
    let mut new = pair(launcher);
    launcher.spread(&Pass::Rank { values, key, position }, input.count(), |arguments| {
        arguments.read("input", &input.bits());
        arguments.walk("input", &line_sizes, &input.strides);
        arguments.strides("input", &input.strides[axis..=axis]);
        arguments.number("length", length);
        arguments.number("extent", extent);
        arguments.write("new_keys", &new[0]);
        arguments.write("new_order", &new[1]);
    })?;
    let (mut width, mut spare) = (RUN, None);
    while width < length {
        let old = std::mem::replace(&mut new, spare.unwrap_or_else(|| pair(launcher)));
        launcher.spread(&Pass::Merge, lines * runs(length, width) * width.min(kept), |arguments| {
            for (name, value) in [("length", length), ("width", width), ("kept", kept)] {
                arguments.number(name, value);
            }
            arguments.read("keys", &old[0]);
            arguments.read("order", &old[1]);
            arguments.write("new_keys", &new[0]);
            arguments.write("new_order", &new[1]);
        })?;
        (width, spare) = (2 * width, Some(old));
    }
    Ok(new)
}

pub fn sort(launcher: &mut Launcher<'_>, axis: usize, descending: bool, operands: [&Operand; 3]) -> Result<()> {
    let [input, values, positions] = operands;
    let [_, order] = sorted(launcher, input, axis, Keys::Values { descending }, values.sizes[axis])?;
    let lines: PerAxis<i64> = row_major(&with(&input.sizes, axis, 1)).iter().map(|it| it * input.sizes[axis]).collect();
    launcher.spread(&Pass::Collect, values.count(), |arguments| {
        arguments.read("order", &order);
        arguments.walk("order", &values.sizes, &with(&lines, axis, 1));
        arguments.read("input", &input.bits());
        arguments.walk("input", &values.sizes, &with(&input.strides, axis, 0));
        arguments.strides("input", &input.strides[axis..=axis]);
        arguments.write("values", &values.bits());
        arguments.write("positions", positions);
    })
}
