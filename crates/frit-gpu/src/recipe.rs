//! What one step of a plan asks of a device, for the sizes at hand.

use std::sync::Arc;

use frit_ir::plan::Place;
use frit_ir::{DType, Result};

use crate::limits::Limits;
use crate::operand::{Location, Operand, runs};
use crate::program::{Program, Programs, Template};
use crate::signature::{Arguments, Names};

/// The threads in a workgroup, unless a kernel has a reason for another number.
pub const THREADS: usize = 256;

pub enum Command {
    Launch(Launch),
    /// For the device's library: left, right and result, each `[batch, rows, columns]`. The first two have one dtype
    /// and a contiguous axis, and the last is row-major.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only CUDA has such a library"))]
    Product(Box<[Operand; 3]>),
}

pub struct Launch {
    pub program: Arc<Program>,
    pub groups: i64,
    /// For each of the program's bindings.
    pub locations: Vec<Location>,
    numbers: Vec<i64>,
    scalars: Vec<usize>,
}

impl Launch {
    /// Appends the kernel's `Given`: its scalars, and then its numbers.
    pub fn write_given(&self, scalars: &[u64], bytes: &mut Vec<u8>) {
        self.scalars.iter().for_each(|&slot| bytes.extend(scalars[slot].to_le_bytes()));
        match self.program.signature.is_wide {
            true => self.numbers.iter().for_each(|number| bytes.extend(number.to_le_bytes())),
            false => self.numbers.iter().for_each(|&number| bytes.extend((number as i32).to_le_bytes())),
        }
    }
}

#[derive(Default)]
pub struct Recipe {
    pub commands: Vec<Command>,
    /// The bytes that each [`Location::Scratch`] needs.
    pub scratch: Vec<usize>,
}

/// Builds a [`Recipe`].
pub struct Launcher<'a> {
    pub recipe: Recipe,
    pub programs: &'a Programs,
    /// The step's number, for its reports of faults.
    pub step: usize,
    /// Whether an index may have been found out of range by now. No input may be overwritten then.
    pub follows_checks: bool,
}

impl Launcher<'_> {
    pub fn limits(&self) -> &Limits {
        &self.programs.limits
    }

    /// A row-major tensor that lasts until the end of the step.
    pub fn scratch(&mut self, dtype: DType, sizes: &[i64]) -> Operand {
        let operand = Operand::row_major(Location::Scratch(self.recipe.scratch.len()), dtype, sizes);
        self.recipe.scratch.push(operand.count() as usize * dtype.size_in_bytes());
        operand
    }

    /// Launches at least `count` threads. The kernel is told that number.
    pub fn spread(&mut self, template: &impl Template, count: i64, describe: impl Fn(&mut Arguments)) -> Result<()> {
        self.launch(template, runs(count, THREADS as i64), THREADS, |arguments| {
            arguments.number("thread_count", count);
            describe(arguments);
        })
    }

    /// `describe` may be called twice.
    pub fn launch(
        &mut self,
        template: &impl Template,
        groups: i64,
        threads: usize,
        describe: impl Fn(&mut Arguments),
    ) -> Result<()> {
        if groups == 0 {
            return Ok(());
        }
        let collect = |names| {
            let mut arguments = Arguments { names, piece_bytes: self.limits().piece_bytes, ..Arguments::default() };
            arguments.signature.threads = threads;
            arguments.number("groups", groups);
            arguments.reach(groups.saturating_mul(threads as i64));
            describe(&mut arguments);
            let mut bindings = arguments.locations.iter().zip(&arguments.signature.bindings);
            let overwrites = bindings.any(|(at, it)| it.is_written && matches!(at, Location::Planned(Place::Input(_))));
            if self.follows_checks && overwrites {
                arguments.guard();
            }
            arguments
        };
        let Arguments { signature, locations, numbers, scalars, .. } = collect(None);
        let names = || collect(Some(Names::default())).names.unwrap_or_default();
        let program = self.programs.get(template, signature, names)?;
        self.recipe.commands.push(Command::Launch(Launch { program, groups, locations, numbers, scalars }));
        Ok(())
    }
}
