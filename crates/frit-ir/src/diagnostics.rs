//! The `FRIT_DEBUG` and `FRIT_EXACT` switches, and the counters of this process.

use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::{env, fmt};

/// Kernels that a back end has generated code for.
pub static KERNELS_COMPILED: AtomicU64 = AtomicU64::new(0);
/// Graphs that have been compiled to plans.
pub static PLANS_BUILT: AtomicU64 = AtomicU64::new(0);
/// Bytes in buffers that are in use.
pub static LIVE_BYTES: AtomicU64 = AtomicU64::new(0);

/// Whether `FRIT_EXACT=1` forbids giving up any accuracy for speed.
pub fn is_exact() -> bool {
    static IS_EXACT: LazyLock<bool> =
        LazyLock::new(|| env::var_os("FRIT_EXACT").is_some_and(|exact| !exact.is_empty() && exact != "0"));
    *IS_EXACT
}

/// A word in the comma-separated `FRIT_DEBUG`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// Print each graph, as recorded and as simplified.
    Graph,
    /// Print each plan with its kernels.
    Kernels,
    /// Print the code of each kernel.
    Assembly,
    /// Print how long each compilation and each kernel takes.
    Timings,
    /// Panic at a faulty operation.
    Panic,
    /// Compare each kernel's results with the reference.
    Check,
}

static SWITCHES: LazyLock<Vec<Switch>> = LazyLock::new(|| {
    let mut switches = Vec::new();
    for word in env::var("FRIT_DEBUG").unwrap_or_default().split(',') {
        match word.trim() {
            "" | "0" => {}
            "graph" => switches.push(Switch::Graph),
            "kernels" => switches.push(Switch::Kernels),
            "assembly" => switches.push(Switch::Assembly),
            "timings" => switches.push(Switch::Timings),
            "panic" => switches.push(Switch::Panic),
            "check" => switches.push(Switch::Check),
            "all" | "1" => switches.extend([Switch::Graph, Switch::Kernels, Switch::Assembly, Switch::Timings]),
            other => report(format_args!(
                "frit: ignoring `{other}` in FRIT_DEBUG, which takes graph, kernels, assembly, timings, all, panic and check\n"
            )),
        }
    }
    switches
});

impl Switch {
    /// Whether the user asked for it.
    pub fn is_on(self) -> bool {
        SWITCHES.contains(&self)
    }

    /// Writes to standard error if the user asked for it.
    pub fn report(self, text: fmt::Arguments<'_>) {
        if self.is_on() {
            report(text);
        }
    }
}

fn report(text: fmt::Arguments<'_>) {
    // A closed standard error is no reason to stop computing.
    let _ = io::stderr().write_all(text.to_string().as_bytes());
}
