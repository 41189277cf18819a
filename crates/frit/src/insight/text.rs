//! A report as a table.

use std::fmt::{self, Formatter};

use super::Report;
use super::words::{counted, duration, listed, quantity, wrapped};

/// The width of the column of operations.
const OPERATIONS: usize = 44;

/// The width of running text.
const PROSE: usize = 100;

pub(super) fn write(report: &Report, out: &mut Formatter<'_>) -> fmt::Result {
    report.title.iter().try_for_each(|title| writeln!(out, "{title}"))?;
    let (bytes, flops) = report.totals();
    let (kernels, peak) = (counted(report.kernel_count(), "kernel"), quantity(report.peak_bytes() as f64, "B"));
    write!(out, "{kernels}, {peak} at the peak, {} moved, {}", quantity(bytes, "B"), quantity(flops, "FLOP"))?;
    if let Some(timings) = &report.timings {
        write!(out, ", {} (floor {})", duration(timings.total()), duration(timings.floor()))?;
    }
    writeln!(out)?;
    if !report.kernels.is_empty() {
        table(report, out)?;
    }

    for (position, group) in report.boundaries().iter().enumerate() {
        let pairs = listed(group.pairs.iter().map(|(writer, reader)| format!("{writer} → {reader}")), 4);
        let heading = if position == 0 { "\nNot fused:\n" } else { "" };
        writeln!(out, "{heading}  {pairs} ({}): {}", quantity(group.bytes, "B"), group.reason.cause)?;
        wrapped(group.reason.advice, PROSE).iter().try_for_each(|line| writeln!(out, "      {line}"))?;
    }
    report.timings.iter().try_for_each(|timings| writeln!(out, "\n{}", wrapped(&timings.method(), PROSE).join("\n")))
}

fn table(report: &Report, out: &mut Formatter<'_>) -> fmt::Result {
    let times = |[time, share, floor]: [&str; 3]| format!(" {time:>8} {share:>6} {floor:>13}");
    let heading = report.timings.as_ref().map(|_| times(["time", "share", "over floor"])).unwrap_or_default();
    writeln!(out, "\n{:>4}  {:OPERATIONS$} {:>8} {:>7}{heading}  source", "#", "operations", "moved", "FLOPs")?;
    for (number, kernel) in report.kernels.iter().enumerate() {
        let (bytes, flops) = (quantity(kernel.cost.bytes(), "B"), quantity(kernel.cost.flops, ""));
        let times = report.timing(number).map_or(String::new(), |timing| {
            let floor = format!("{} {:6}", timing.over_floor(), timing.limit);
            times([&duration(timing.seconds), &format!("{:.1}%", timing.share), &floor])
        });
        let (operations, lines) = (wrapped(&kernel.summary, OPERATIONS), kernel.source_lines(1));
        writeln!(out, "{number:>4}  {:OPERATIONS$} {bytes:>8} {flops:>7}{times}  {lines}", operations[0])?;
        operations[1..].iter().try_for_each(|line| writeln!(out, "      {line}"))?;

        let reads = listed(kernel.reads.iter().map(|read| report.tensors[read.tensor].to_string()), 3);
        let writes = listed(kernel.writes.iter().map(|write| report.tensors[write.tensor].to_string()), 3);
        writeln!(out, "        {}", format!("{reads} → {writes}").trim_start())?;
    }
    Ok(())
}
