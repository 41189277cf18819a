//! A report in the DOT language.

use std::fmt::{self, Formatter};

use super::Report;
use super::words::{listed, quantity, wrapped};

/// The width of the text in a box.
const WIDTH: usize = 48;

/// Long edges would keep Graphviz busy for minutes. So beyond this many kernels, what is far away is named in a box.
const FEW_KERNELS: usize = 150;

/// How many kernels an edge may then span.
const NEAR: usize = 12;

pub(super) fn write(report: &Report, out: &mut Formatter<'_>) -> fmt::Result {
    writeln!(out, "digraph {{")?;
    report.title.iter().try_for_each(|title| writeln!(out, "  label=\"{}\" labelloc=t", escaped(title)))?;
    let reach = if report.kernel_count() > FEW_KERNELS { NEAR } else { FEW_KERNELS };
    if reach == NEAR {
        writeln!(out, "  nslimit=1 nslimit1=1 mclimit=0.2")?;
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
        lines.extend(report.timing(number).map(|timing| timing.caption()));
        lines.push(format!("→ {}", listed(kernel.writes.iter().map(|it| report.tensors[it.tensor].kind.clone()), 2)));
        for write in kernel.writes.iter().filter(|write| write.first_reader.is_some()).take(2) {
            lines.extend(wrapped(&format!("stored: {}", write.reason.cause), WIDTH));
        }
        // The box of an input or a result sits beside the first kernel that touches it.
        let is_near = |tensor: usize| report.tensors[tensor].life.is_some_and(|life| number - life.0 <= reach);
        let (writers, far): (Vec<_>, Vec<_>) =
            kernel.writers().into_iter().partition(|writer| number - writer <= reach);
        let inputs = kernel.reads.iter().map(|read| read.tensor).filter(|&tensor| report.tensors[tensor].is_input);
        let (inputs, far_inputs): (Vec<_>, Vec<_>) = inputs.partition(|&tensor| is_near(tensor));
        let far_inputs = far_inputs.iter().map(|&tensor| report.tensors[tensor].to_string());
        let far: Vec<String> = far.iter().map(|writer| format!("#{writer}")).chain(far_inputs).collect();
        if !far.is_empty() {
            lines.extend(wrapped(&format!("also reads {}", listed(far.into_iter(), 6)), WIDTH));
        }
        let label: String = lines.iter().map(|line| escaped(line) + "\\l").collect();
        writeln!(out, "  k{number} [label=\"{label}\" fillcolor=aliceblue]")?;

        writers.iter().try_for_each(|writer| writeln!(out, "  k{writer} -> k{number}"))?;
        inputs.iter().try_for_each(|input| writeln!(out, "  t{input} -> k{number}"))?;
        let is_result = |tensor: usize| report.tensors[tensor].is_output && is_near(tensor);
        for write in kernel.writes.iter().filter(|write| is_result(write.tensor)) {
            writeln!(out, "  k{number} -> t{}", write.tensor)?;
        }
    }
    writeln!(out, "}}")
}

/// Graphviz reads entities even in a plain label.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
