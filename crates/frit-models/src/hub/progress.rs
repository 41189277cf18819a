//! A download's progress, on standard error.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

/// Smaller files arrive too quickly to be worth a line.
const SMALLEST_SHOWN: u64 = 1_000_000;
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
const BAR_WIDTH: usize = 20;
/// Keeps the line within 80 columns, since a wrapped line cannot be redrawn.
const NAME_WIDTH: usize = 32;

/// A bar in a terminal, and a single line elsewhere.
pub struct Progress<'a> {
    file: &'a str,
    size: u64,
    received: u64,
    /// When the bar was last drawn, if there is one.
    drawn: Option<Instant>,
}

impl<'a> Progress<'a> {
    pub fn start(file: &'a str, size: u64, enabled: bool) -> Self {
        let mut progress = Self { file, size, received: 0, drawn: None };
        if enabled && size >= SMALLEST_SHOWN {
            if io::stderr().is_terminal() {
                progress.draw();
            } else {
                show(&format!("Downloading {file} ({:.0} MB)\n", size as f64 / 1e6));
            }
        }
        progress
    }

    pub fn advance(&mut self, bytes: usize) {
        self.received += bytes as u64;
        if self.drawn.is_some_and(|drawn| drawn.elapsed() >= REDRAW_INTERVAL) {
            self.draw();
        }
    }

    fn draw(&mut self) {
        let (received, size) = (self.received as f64 / 1e6, self.size as f64 / 1e6);
        let bar = "#".repeat((received / size * BAR_WIDTH as f64) as usize);
        show(&format!("\r{:.NAME_WIDTH$} [{bar:BAR_WIDTH$}] {received:.0} of {size:.0} MB", self.file));
        self.drawn = Some(Instant::now());
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if self.drawn.is_some() {
            self.draw();
            show("\n");
        }
    }
}

/// Unlike `eprint!`, this survives a closed standard error.
fn show(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
