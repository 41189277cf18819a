//! Running reductions. Each thread takes a segment of a line, and starts from the scan of the segments' totals.

use frit_ir::{DType, ReduceOp, Result};

use super::for_each_thread;
use crate::language::{emit, values};
use crate::limits::Limits;
use crate::operand::{Operand, runs, with};
use crate::program::Template;
use crate::recipe::Launcher;

const SEGMENT: i64 = 32;

#[derive(Clone, Copy, Hash, PartialEq)]
enum Pass {
    /// Stores only where each segment ends up.
    Totals,
    /// Each line is one segment.
    Whole,
    Carried,
}

#[derive(Hash)]
struct Scan {
    op: ReduceOp,
    dtypes: [DType; 2],
    pass: Pass,
}

impl Template for Scan {
    fn text(&self, _: &Limits) -> String {
        let (&Self { op, dtypes: [from, to], pass }, mut text) = (self, for_each_thread("scan_at"));
        let element = |at: &str| values::cast(&format!("load_input(start + {at} * input_stride0)"), from, to);
        let join = |total: &str, at: &str| values::map(op.combiner(), &[total, &element(at)], [to; 2]);
        let store = |at: &str| format!("store_result(place_result(own) + {at} * result_stride0, total);");
        emit!(text, "fn scan_at(at: Index) {{");
        emit!(text, "    let own = quotient(at, segments * inner) * inner + modulo(at, inner);");
        emit!(text, "    let segment = modulo(quotient(at, inner), segments);");
        emit!(text, "    let start = place_input(own);\n    let first = segment * span;");
        emit!(text, "    var total = {};", element("first"));
        if pass == Pass::Carried {
            emit!(text, "    if (segment > 0) {{ total = {}; }}", join("load_totals(at - inner)", "first"));
        }
        let [first, next] = ["first", "next"].map(|at| if pass == Pass::Totals { String::new() } else { store(at) });
        emit!(
            text,
            "    {first}\n    for (var next = first + 1; next < min(first + span, length); next++) {{ // unroll 8"
        );
        emit!(text, "        total = {};\n        {next}\n    }}", join("total", "next"));
        emit!(text, "    {}\n}}", if pass == Pass::Totals { "store_totals(at, total);" } else { "" });
        text
    }
}

pub fn scan(launcher: &mut Launcher<'_>, op: ReduceOp, axis: usize, [input, result]: [&Operand; 2]) -> Result<()> {
    let (length, inner) = (input.sizes[axis], input.sizes[axis + 1..].iter().product());
    let (lines, line_sizes) = (input.count() / length, with(&input.sizes, axis, 1));
    let span = if length <= 2 * SEGMENT { length } else { SEGMENT };
    let segments = runs(length, span);
    let launch = |launcher: &mut Launcher<'_>, pass, totals: Option<&Operand>| {
        launcher.spread(&Scan { op, dtypes: [input.dtype, result.dtype], pass }, lines * segments, |arguments| {
            for (name, value) in [("length", length), ("inner", inner), ("span", span), ("segments", segments)] {
                arguments.number(name, value);
            }
            for (name, operand, is_written) in [("input", input, false), ("result", result, true)] {
                arguments.vectors(name, operand, 1, is_written);
                arguments.walk(name, &line_sizes, &operand.strides);
                arguments.strides(name, &operand.strides[axis..=axis]);
            }
            totals.iter().for_each(|totals| arguments.vectors("totals", totals, 1, pass == Pass::Totals));
        })
    };
    if segments == 1 {
        return launch(launcher, Pass::Whole, None);
    }
    let totals = launcher.scratch(result.dtype, &[lines / inner, segments, inner]);
    launch(launcher, Pass::Totals, Some(&totals))?;
    scan(launcher, op, 1, [&totals, &totals])?;
    launch(launcher, Pass::Carried, Some(&totals))
}
