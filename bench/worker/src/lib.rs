//! The side of the race that a Rust contestant speaks. `race/worker.py` describes the commands.

use std::error::Error;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, io};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Computes a row once, from stored inputs to a stored result.
pub type Run<Output> = Box<dyn FnMut() -> Result<Output>>;

const ROUND: Duration = Duration::from_millis(200);
const LEAST_RUNS: usize = 3;

/// Answers commands until standard input ends. `prepare` gives `None` for a row that the contestant sits out.
pub fn serve<Output>(
    prepare: impl Fn(&str, &Path) -> Result<Option<Run<Output>>>,
    elements: impl Fn(Output) -> Result<Vec<f32>>,
) -> Result<()> {
    let folder = PathBuf::from(env::args_os().skip(1).last().ok_or("expected the folder of the inputs")?);
    let (mut current, mut loading) = (None, 0.0);
    for line in io::stdin().lines() {
        let line = line?;
        let (command, row) = line.split_once(' ').unwrap_or((&line, ""));
        if command == "load" {
            drop(current);
            let started = Instant::now();
            (current, loading) = (prepare(row, &folder)?, started.elapsed().as_secs_f64());
        }
        match (command, &mut current) {
            ("ready", _) => println!("0"),
            ("loading", _) => println!("{loading}"),
            ("load", None) => println!("absent"),
            ("load" | "run", Some(run)) => {
                let (seconds, output) = timed(run)?;
                let bytes: Vec<u8> = elements(output)?.into_iter().flat_map(f32::to_le_bytes).collect();
                fs::write(folder.join("output"), bytes)?;
                println!("{seconds}");
            }
            ("time", Some(run)) => {
                let round = if row.is_empty() { ROUND } else { Duration::try_from_secs_f64(row.parse()?)? };
                println!("{}", median_seconds(run, round)?);
            }
            _ => return Err("expected `load ROW`, and then `run` or `time`".into()),
        }
    }
    Ok(())
}

fn timed<Output>(run: &mut Run<Output>) -> Result<(f64, Output)> {
    let started = Instant::now();
    let output = black_box(run()?);
    Ok((started.elapsed().as_secs_f64(), output))
}

fn median_seconds<Output>(run: &mut Run<Output>, round: Duration) -> Result<f64> {
    let (started, mut times) = (Instant::now(), Vec::new());
    while times.len() < LEAST_RUNS || started.elapsed() < round {
        times.push(timed(run)?.0);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}
