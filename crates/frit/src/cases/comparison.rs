//! Runs the cases on a device and on the CPU, and compares the results.

use std::collections::HashMap;

use super::generator::Generator;
use super::recorded::Recorded;
use super::{large, table};
use crate::device::runtime;
use crate::{Device, Error, Result, Tensor, eval, set_default_device};

const SEEDS: u64 = 60;

pub(super) type Operation = fn(&[Tensor]) -> Tensor;

type Group = fn(&mut Comparison) -> Result<()>;

/// The name of each group of cases, and what runs it. That changes the default device for a while, so nothing else may
/// be making tensors.
pub const GROUPS: [(&str, Group); 3] =
    [("operations", operations), ("random graphs", random_graphs), ("large shapes", large_shapes)];

/// How a device has done so far.
pub struct Comparison {
    device: Device,
    /// How many results were compared.
    pub count: usize,
    /// A line about each that differed, or that the device could not compute.
    pub failures: Vec<String>,
}

/// How far a result may be from the CPU's.
#[derive(Clone, Copy)]
enum Tolerance {
    /// This many times the rounding of one operation.
    Roundings(f64),
    Absolute(f64),
    /// This part of the largest element.
    Relative(f64),
}

type Cases = Vec<(String, Tensor, Tolerance)>;

impl Comparison {
    /// One of `device` that has not begun.
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), count: 0, failures: Vec::new() }
    }

    fn compare(&mut self, cases: impl Fn() -> Cases) -> Result<()> {
        let before = Device(runtime()?.device);
        let [expected, found] = [Device::cpu(), self.device.clone()].map(|device| {
            set_default_device(&device);
            let cases = cases();
            // Together, their kernels are compiled side by side. One that fails does so again when it is read.
            let _ = eval(cases.iter().map(|case| &case.1).filter(|tensor| tensor.check().is_ok()));
            let read =
                |(name, tensor, tolerance): (_, Tensor, _)| (name, Recorded::of(&tensor.to(&Device::cpu())), tolerance);
            cases.into_iter().map(read).collect::<Vec<_>>()
        });
        set_default_device(&before);
        for ((name, expected, tolerance), (_, found, _)) in expected.into_iter().zip(found) {
            let failure = match (found, expected) {
                (Ok(found), Ok(expected)) => difference(&found, &expected, tolerance),
                (Err(_), Err(_)) => continue,
                (Err(error), Ok(_)) => Some(error.to_string()),
                (Ok(_), Err(error)) => Some(format!("only the CPU fails, with: {error}")),
            };
            self.count += 1;
            self.failures.extend(failure.map(|failure| format!("{name}: {failure}")));
        }
        Ok(())
    }
}

fn difference(found: &Recorded, expected: &Recorded, tolerance: Tolerance) -> Option<String> {
    let sizes = expected.elements.iter().map(|element| element.float().abs()).filter(|size| size.is_finite());
    let allowed = match tolerance {
        Tolerance::Roundings(slack) => return found.difference(expected, slack),
        Tolerance::Absolute(allowed) => allowed,
        Tolerance::Relative(part) if expected.dtype.is_float() => part * sizes.fold(0.0, f64::max),
        Tolerance::Relative(_) => 0.0,
    };
    let differs = |(_, (found, expected)): &(usize, (&frit_ir::Number, &frit_ir::Number))| {
        let is_near = allowed > 0.0 && (found.float() - expected.float()).abs() <= allowed;
        !(found == expected || (found.is_nan() && expected.is_nan()) || is_near)
    };
    let (at, (found, expected)) = found.elements.iter().zip(&expected.elements).enumerate().find(differs)?;
    Some(format!("element {at} is {found:?}, not {expected:?}"))
}

fn operations(comparison: &mut Comparison) -> Result<()> {
    let fixtures: HashMap<String, Vec<String>> =
        serde_json::from_str(include_str!("../../tests/fixtures/pytorch.json")).map_err(Error::other)?;
    for (family, rows) in table::FAMILIES {
        for inputs in &fixtures[*family] {
            comparison.compare(|| {
                let inputs: Vec<Recorded> = inputs.split(" | ").map(Recorded::parse).collect();
                let dtypes: Vec<String> = inputs.iter().map(|input| input.dtype.to_string()).collect();
                let operands: Vec<Tensor> = inputs.iter().map(Recorded::tensor).collect();
                let case = |(name, operation): &(_, Operation)| {
                    (format!("`{name}` of {}", dtypes.join(" and ")), operation(&operands), Tolerance::Roundings(2.0))
                };
                rows.iter().map(case).collect()
            })?;
        }
    }
    Ok(())
}

fn random_graphs(comparison: &mut Comparison) -> Result<()> {
    (0..SEEDS).try_for_each(|seed| {
        comparison.compare(|| {
            let samples = Generator::samples(seed, 0).into_iter();
            samples.map(|it| (format!("seed {seed}"), it.tensor, Tolerance::Absolute(2.0 * it.error))).collect()
        })
    })
}

fn large_shapes(comparison: &mut Comparison) -> Result<()> {
    large::GROUPS.iter().try_for_each(|group| {
        let case = |(name, tensor): (String, Tensor)| {
            let is_half = tensor.dtype().is_ok_and(frit_ir::dtype::is_half);
            (name, tensor, Tolerance::Relative(if is_half { 1e-2 } else { 5e-5 }))
        };
        comparison.compare(|| group().into_iter().map(case).collect())
    })
}
