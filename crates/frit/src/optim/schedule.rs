//! The learning rate as a function of the step.

use std::f64::consts::PI;

/// A learning rate for each step. It has no state, so a resumed run needs only the number of its step.
///
/// ```
/// use frit::optim::Schedule;
///
/// let schedule = Schedule::cosine(1.0, 110).warm_up(10).min_lr(0.5);
/// assert_eq!([0, 9, 60, 110, 500].map(|step| schedule.at(step)), [0.1, 1.0, 0.75, 0.5, 0.5]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Schedule {
    peak: f64,
    floor: f64,
    warm_up: usize,
    /// The step at which the floor is reached, unless the rate is constant.
    end: Option<usize>,
}

impl Schedule {
    /// The same rate at every step.
    pub fn constant(lr: f64) -> Self {
        Self { peak: lr, floor: 0.0, warm_up: 0, end: None }
    }

    /// A rate that falls from `lr` along half a cosine, reaches its least at step `steps`, and stays there.
    pub fn cosine(lr: f64, steps: usize) -> Self {
        Self { end: Some(steps), ..Self::constant(lr) }
    }

    /// Spends the first `steps` steps rising evenly to the full rate. A cosine starts after them, and ends no later.
    pub fn warm_up(self, steps: usize) -> Self {
        Self { warm_up: steps, ..self }
    }

    /// The rate at which a cosine ends. The default is 0.
    pub fn min_lr(self, lr: f64) -> Self {
        Self { floor: lr, ..self }
    }

    /// The rate for this step, counting from 0, to give to [`set_lr`](super::Optimizer::set_lr).
    pub fn at(&self, step: usize) -> f64 {
        match self.end {
            _ if step < self.warm_up => self.peak * (step + 1) as f64 / self.warm_up as f64,
            None => self.peak,
            Some(end) if step >= end => self.floor,
            Some(end) => {
                let progress = (step - self.warm_up) as f64 / (end - self.warm_up) as f64;
                self.floor + (self.peak - self.floor) * (1.0 + (PI * progress).cos()) / 2.0
            }
        }
    }
}
