//! Memory and time, with a column for each kernel.

use std::fmt::{self, Formatter};

use super::text;
use crate::insight::Report;
use crate::insight::timing::Timings;
use crate::insight::words::{duration, quantity, shortened};

struct Column {
    /// The heights of the two layers, from the bottom.
    heights: [f64; 2],
    caption: String,
}

pub(super) fn memory(report: &Report, out: &mut Formatter<'_>) -> fmt::Result {
    writeln!(
        out,
        "<h2>Memory</h2>\n<p class=note><i class=\"key low\"></i>Results and <i class=\"key high\"></i>temporaries"
    )?;
    writeln!(out, "in use as each kernel runs. The dashed line is what the plan allocates. Inputs are not counted.")?;
    let columns = report.memory_in_use().into_iter().map(|bytes| {
        let total = bytes.results + bytes.temporaries;
        Column { heights: [bytes.results, total], caption: quantity(total, "B") }
    });
    let top = report.peak_bytes() as f64;
    chart(report, "memory", (top, quantity(top, "B")), &columns.collect::<Vec<_>>(), out)
}

pub(super) fn time(report: &Report, timings: &Timings, out: &mut Formatter<'_>) -> fmt::Result {
    writeln!(out, "<h2>Time</h2>\n<p class=\"note time\"><i class=\"key low\"></i>Each kernel's floor, and")?;
    writeln!(out, "<i class=\"key high\"></i>what it takes beyond that. {}", timings.method())?;
    let columns = timings.kernels.iter().map(|timing| Column {
        heights: [timing.floor.min(timing.seconds), timing.seconds],
        caption: timing.caption(),
    });
    let top = timings.kernels.iter().map(|timing| timing.seconds).fold(0.0, f64::max);
    chart(report, "time", (top, duration(top)), &columns.collect::<Vec<_>>(), out)
}

fn chart(report: &Report, class: &str, top: (f64, String), columns: &[Column], out: &mut Formatter<'_>) -> fmt::Result {
    let count = columns.len();
    write!(out, "<figure class={class}><span>{}</span>", top.1)?;
    writeln!(out, "<svg viewBox=\"0 0 {count} 100\" preserveAspectRatio=none>")?;
    // Gaps between columns that are about a pixel wide would only shimmer.
    let width = if count <= 300 { 0.86 } else { 1.0 };
    for (layer, class) in [(1, "high"), (0, "low")] {
        write!(out, "<path class={class} d=\"")?;
        for (number, column) in columns.iter().enumerate() {
            let height = 100.0 * column.heights[layer] / top.0.max(f64::MIN_POSITIVE);
            write!(out, "M{number} 100v-{:.1}h{width}V100z", height.abs())?;
        }
        writeln!(out, "\"/>")?;
    }
    for (number, (column, kernel)) in columns.iter().zip(&report.kernels).enumerate() {
        write!(out, "<a href=#k{number}><rect x={number} width=1 height=100>")?;
        writeln!(
            out,
            "<title>{number}: {}\n{}</title></rect></a>",
            text(&shortened(&kernel.summary, 60)),
            column.caption
        )?;
    }
    writeln!(out, "</svg><figcaption><span>kernel 0</span><span>{}</span></figcaption></figure>", count - 1)
}
