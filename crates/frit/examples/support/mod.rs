//! What the training examples share: their arguments, a progress bar, and a loss curve.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Instant;
use std::{env, fs};

use frit::{Error, Result};

const BAR_WIDTH: usize = 30;

/// The path on the command line, if there is one, and the number after `--steps`, or else `steps`.
pub fn arguments(mut steps: usize) -> Result<(Option<PathBuf>, usize)> {
    let (mut path, mut arguments) = (None, env::args_os().skip(1));
    while let Some(argument) = arguments.next() {
        if argument == "--steps" {
            let number = arguments.next().and_then(|number| number.to_str()?.parse().ok());
            steps = number.ok_or_else(|| Error::msg("`--steps` needs a whole number"))?;
        } else if path.is_none() && !argument.to_string_lossy().starts_with('-') {
            path = Some(argument.into());
        } else {
            return Err(Error::msg(format!("unexpected argument `{}`", argument.display())));
        }
    }
    Ok((path, steps))
}

/// Where to keep a result of this name.
pub fn output(name: &str) -> Result<PathBuf> {
    let folder = PathBuf::from("target/training");
    fs::create_dir_all(&folder)?;
    Ok(folder.join(name))
}

/// Shows how far a run has come, and remembers its losses.
pub struct Progress {
    steps: usize,
    losses: Vec<(usize, f32)>,
    start: Instant,
}

impl Progress {
    pub fn new(steps: usize) -> Self {
        Self { steps, losses: Vec::new(), start: Instant::now() }
    }

    /// Notes the loss of a step, counting from 0. A terminal gets a moving bar, and a log gets ten lines.
    pub fn record(&mut self, step: usize, loss: f32) {
        self.losses.push((step, loss));
        let (done, steps) = (step + 1, self.steps);
        let (bar, rate) = ("#".repeat(BAR_WIDTH * done / steps), self.losses.len() as f32 / self.seconds());
        let line = format!("[{bar:.<BAR_WIDTH$}] {done}/{steps}  loss {loss:.5}  {rate:.1} steps/s  ");
        if io::stderr().is_terminal() {
            eprint!("\r{line}{}", if done == steps { "\n" } else { "" });
        } else if 10 * done / steps > 10 * step / steps {
            eprintln!("{}", line.trim_end());
        }
    }

    /// Draws the losses as an SVG file of this name.
    pub fn finish(self, name: &str) -> Result<()> {
        if let Some(picture) = curve(&self.losses) {
            let path = output(name)?;
            fs::write(&path, picture)?;
            println!(
                "{} steps took {:.1} s; their losses are in {}",
                self.losses.len(),
                self.seconds(),
                path.display()
            );
        }
        Ok(())
    }

    fn seconds(&self) -> f32 {
        self.start.elapsed().as_secs_f32()
    }
}

/// The losses on a logarithmic scale, unless there are none to draw.
fn curve(losses: &[(usize, f32)]) -> Option<String> {
    let drawable = losses.iter().map(|&(step, loss)| (step, loss.log10())).filter(|point| point.1.is_finite());
    let points: Vec<(usize, f32)> = drawable.collect();
    let (first, last) = (points.first()?.0, points.last()?.0);
    let low = points.iter().map(|point| point.1).reduce(f32::min)?.floor();
    let high = points.iter().map(|point| point.1).reduce(f32::max)?.floor() + 1.0;
    let x = |step: usize| 60.0 + 560.0 * (step - first) as f32 / (last - first).max(1) as f32;
    let y = |power: f32| 20.0 + 300.0 * (high - power) / (high - low);

    let line: String = points.iter().map(|&(step, power)| format!("{:.1},{:.1} ", x(step), y(power))).collect();
    let rule = |power: i32| {
        let y = y(power as f32);
        format!(r#"<path d="M60 {y}H620" stroke="silver"/><text x="15" y="{y}" dy="4">1e{power}</text>"#)
    };
    let rules: String = (low as i32..=high as i32).map(rule).collect();
    Some(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 360" font-family="sans-serif" font-size="13">
<rect width="640" height="360" fill="white"/>{rules}
<text x="340" y="345" text-anchor="middle">loss over steps {first} to {last}</text>
<polyline points="{line}" fill="none" stroke="steelblue"/>
</svg>
"#
    ))
}
