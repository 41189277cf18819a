//! A report as one web page. All of it is markup that is written here, and its script reads only numbers.

mod charts;
mod drawing;

use std::fmt::{self, Display, Formatter, Write};

use super::Report;
use super::kernels::Kernel;
use super::words::{duration, listed, quantity};

/// How many kernels the list of the dearest has.
const DEAREST: usize = 8;

pub(super) fn write(report: &Report, out: &mut Formatter<'_>) -> fmt::Result {
    let title = text(report.title.as_deref().unwrap_or("Plan"));
    writeln!(out, "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>")?;
    writeln!(out, "<meta name=viewport content=\"width=device-width, initial-scale=1\">")?;
    let policy = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
    writeln!(out, "<meta http-equiv=Content-Security-Policy content=\"{policy}\">")?;
    writeln!(out, "<title>{title}</title>\n<style>\n{}</style>\n<h1>{title}</h1>", include_str!("page.css"))?;
    totals(report, out)?;
    if !report.kernels.is_empty() {
        charts::memory(report, out)?;
        report.timings.iter().try_for_each(|timings| charts::time(report, timings, out))?;
        dearest(report, out)?;
        boundaries(report, out)?;
        writeln!(out, "<h2>Kernels</h2>\n<p class=note>In the order in which they run. The lines on the left carry")?;
        writeln!(
            out,
            "results to their readers: click a kernel to follow them. Point at an operation for its shape and line."
        )?;
        writeln!(out, "<div id=kernels><svg id=wires></svg>")?;
        report.kernels.iter().enumerate().try_for_each(|(number, kernel)| card(report, number, kernel, out))?;
        writeln!(out, "</div>\n<script>\n{}</script>", include_str!("page.js"))?;
    }
    writeln!(out, "</html>")
}

/// Text that stays text, in an element or in a quoted attribute.
fn text(text: &str) -> impl Display {
    fmt::from_fn(move |out| {
        text.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(out, "&#{};", u32::from(character)),
            _ => out.write_char(character),
        })
    })
}

fn link(kernel: usize) -> String {
    format!("<a href=#k{kernel}>{kernel}</a>")
}

fn totals(report: &Report, out: &mut Formatter<'_>) -> fmt::Result {
    let (bytes, flops) = report.totals();
    let mut totals = vec![
        ("Kernels", report.kernel_count().to_string()),
        ("Peak memory", quantity(report.peak_bytes() as f64, "B")),
        ("Inputs", quantity(report.input_bytes(), "B")),
        ("Moved", quantity(bytes, "B")),
        ("FLOPs", quantity(flops, "")),
    ];
    totals
        .extend(report.timings.iter().flat_map(|it| [("Time", duration(it.total())), ("Floor", duration(it.floor()))]));
    writeln!(out, "<dl>")?;
    totals.iter().try_for_each(|(name, value)| writeln!(out, "<div><dt>{name}<dd>{value}</div>"))?;
    writeln!(out, "</dl>")
}

/// The kernels that take the most time, or without times those that move the most.
fn dearest(report: &Report, out: &mut Formatter<'_>) -> fmt::Result {
    if report.kernel_count() <= DEAREST {
        return Ok(());
    }
    let weight = |number: usize| report.timing(number).map_or(report.kernels[number].cost.bytes(), |it| it.seconds);
    let mut numbers: Vec<usize> = (0..report.kernel_count()).collect();
    numbers.sort_by(|&left, &right| weight(right).total_cmp(&weight(left)));
    let (heading, columns) = match report.timings {
        Some(_) => ("Slowest kernels", "<th class=n>Time<th class=n>Share<th class=n>Over floor"),
        None => ("Kernels that move the most", ""),
    };
    writeln!(out, "<h2>{heading}</h2>\n<table><tr><th class=n>#<th>Operations<th>Source")?;
    writeln!(out, "<th class=n>Moved<th class=n>FLOPs{columns}")?;
    for &number in &numbers[..DEAREST] {
        let kernel @ Kernel { summary, cost, .. } = &report.kernels[number];
        write!(
            out,
            "<tr><td class=n>{}<td>{}<td><code>{}</code>",
            link(number),
            text(summary),
            text(&kernel.source_lines(0))
        )?;
        writeln!(out, "<td class=n>{}<td class=n>{}", quantity(cost.bytes(), "B"), quantity(cost.flops, ""))?;
        if let Some(timing) = report.timing(number) {
            let (time, share, ratio) = (duration(timing.seconds), timing.share, timing.over_floor());
            writeln!(out, "<td class=n>{time}<td class=n>{share:.1}%<td class=n>{ratio}")?;
        }
    }
    writeln!(out, "</table>")
}

fn boundaries(report: &Report, out: &mut Formatter<'_>) -> fmt::Result {
    let groups = report.boundaries();
    if groups.is_empty() {
        return Ok(());
    }
    writeln!(out, "<h2>Not fused</h2>\n<table><tr><th>Why a value is stored<th>Between kernels<th class=n>Stored")?;
    for group in groups {
        // Advice is ours, and its backticks come in pairs.
        let parts = group
            .reason
            .advice
            .split('`')
            .zip(["", "<code>"].into_iter().chain(["</code>", "<code>"].into_iter().cycle()));
        let advice: String = parts.map(|(part, tag)| format!("{tag}{}", text(part))).collect();
        let pair = |&(writer, reader): &(usize, usize)| format!("{}&nbsp;→&nbsp;{}", link(writer), link(reader));
        writeln!(out, "<tr><td><b>{}</b><p class=note>{advice}", text(&group.reason.cause))?;
        writeln!(
            out,
            "<td class=pairs>{}<td class=n>{}",
            listed(group.pairs.iter().map(pair), 6),
            quantity(group.bytes, "B")
        )?;
    }
    writeln!(out, "</table>")
}

fn card(report: &Report, number: usize, kernel: &Kernel, out: &mut Formatter<'_>) -> fmt::Result {
    let (cost, writers) = (&kernel.cost, kernel.writers());
    writeln!(
        out,
        "<section id=k{number} data-writers=\"{writers:?}\"><header><h3><i>{number}</i>{}</h3>",
        text(&kernel.summary)
    )?;
    writeln!(out, "<span>{} moved · {}</span>", quantity(cost.bytes(), "B"), quantity(cost.flops, "FLOP"))?;
    if let Some(timing) = report.timing(number) {
        let (time, share, ratio, limit) = (duration(timing.seconds), timing.share, timing.over_floor(), timing.limit);
        let filled = (100.0 * timing.floor / timing.seconds).min(100.0);
        writeln!(
            out,
            "<span><b>{time}</b> · {share:.1}%</span><span class=meter><i style=\"width:{filled:.0}%\"></i></span>"
        )?;
        writeln!(out, "<span class=ratio>{ratio} floor ({limit})</span>")?;
    }
    writeln!(out, "</header>")?;
    drawing::write(report, kernel, out)?;
    write!(out, "<footer><code>{}</code>", text(&kernel.source_lines(usize::MAX)))?;
    let mut cuts: Vec<_> = kernel.writes.iter().filter_map(|it| Some((&it.reason, it.first_reader?))).collect();
    cuts.sort_by_key(|&(reason, reader)| (&reason.cause, reader));
    cuts.dedup();
    for alike in cuts.chunk_by(|left, right| left.0 == right.0) {
        let (reason, readers) = (alike[0].0, listed(alike.iter().map(|cut| link(cut.1)), 6));
        write!(out, "<p title=\"{}\">Stored for {readers}: {}", text(reason.advice), text(&reason.cause))?;
    }
    writeln!(out, "</footer></section>")
}
