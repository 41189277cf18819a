//! A report in the DOT language.

use std::fmt::{self, Formatter};

use super::Report;
use super::words::{duration, listed, quantity, wrapped};

/// The width of the text in a box.
const WIDTH: usize = 48;

/// Beyond this many kernels, Graphviz is told to try less hard, or it would take minutes.
const FEW_KERNELS: usize = 150;

pub(super) fn write(report: &Report, out: &mut Formatter<'_>) -> fmt::Result {
    writeln!(out, "digraph {{")?;
    report.title.iter().try_for_each(|title| writeln!(out, "  label=\"{}\" labelloc=t", escaped(title)))?;
    if report.kernel_count() > FEW_KERNELS {
        writeln!(out, "  splines=false nslimit=0.2 nslimit1=0.2 mclimit=0.1")?;
    }
    writeln!(out, "  fontname=Helvetica\n  edge [color=gray45]")?;
    writeln!(out, "  node [fontname=Helvetica fontsize=11 shape=box style=\"rounded,filled\" color=gray60]")?;
    for (buffer, tensor) in report.tensors.iter().enumerate() {
        if tensor.is_input || (tensor.is_output && tensor.life.is_some()) {
            let colour = if tensor.is_input { "gray95" } else { "honeydew" };
            writeln!(out, "  t{buffer} [label=\"{}\" fillcolor={colour} height=0.25]", escaped(&tensor.to_string()))?;
        }
    }
    for (number, kernel) in report.kernels.iter().enumerate() {
        let mut lines = wrapped(&format!("{number}: {}", kernel.summary), WIDTH);
        lines.extend(wrapped(&kernel.source_lines(1), WIDTH));
        lines.push(format!("{} moved, {}", quantity(kernel.cost.bytes(), "B"), quantity(kernel.cost.flops, "FLOP")));
        lines.extend(report.timing(number).map(|timing| {
            format!("{} ({:.1}%), {} its floor", duration(timing.seconds), timing.share, timing.over_floor())
        }));
        lines.push(format!("→ {}", listed(kernel.writes.iter().map(|it| report.tensors[it.tensor].kind.clone()), 2)));
        for write in kernel.writes.iter().filter(|write| write.first_reader.is_some()).take(2) {
            lines.extend(wrapped(&format!("stored: {}", write.reason.cause), WIDTH));
        }
        let label: String = lines.iter().map(|line| escaped(line) + "\\l").collect();
        writeln!(out, "  k{number} [label=\"{label}\" fillcolor=aliceblue]")?;

        kernel.writers().iter().try_for_each(|writer| writeln!(out, "  k{writer} -> k{number}"))?;
        for read in kernel.reads.iter().filter(|read| report.tensors[read.tensor].is_input) {
            writeln!(out, "  t{} -> k{number}", read.tensor)?;
        }
        for write in kernel.writes.iter().filter(|write| report.tensors[write.tensor].is_output) {
            writeln!(out, "  k{number} -> t{}", write.tensor)?;
        }
    }
    writeln!(out, "}}")
}

/// Graphviz reads entities even in a plain label.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
