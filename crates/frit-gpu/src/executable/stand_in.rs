//! A step that the device cannot do. The CPU runs it as a plan of its own, on copies of the buffers that it touches.

use std::sync::Arc;

use frit_ir::Result;
use frit_ir::backend::{Arguments, Backend, Executable};
use frit_ir::plan::{Place, Plan, Step};
use frit_ir::{DType, Dim, Layout};

use super::Placed;
use crate::driver::Driver;
use crate::gpu::host_words;
use crate::operand::Location;

pub struct StandIn {
    host: Arc<dyn Backend>,
    executable: Box<dyn Executable>,
    /// For each of its inputs: the place in the whole plan, and whether the step writes there.
    places: Vec<(Place, bool)>,
}

impl StandIn {
    pub fn new(host: &Arc<dyn Backend>, plan: &Plan, step: &Step) -> Result<Self> {
        let mut places: Vec<(Place, bool)> = Vec::new();
        let mut own =
            Plan { steps: vec![step.clone()], places: vec![Place::Input(0); plan.places.len()], ..Plan::default() };
        for buffer in step.buffers() {
            let place = plan.places[buffer];
            let input = places.iter().position(|known| known.0 == place).unwrap_or_else(|| {
                places.push((place, step.written().any(|written| plan.places[written] == place)));
                places.len() - 1
            });
            own.places[buffer] = Place::Input(input);
        }
        Ok(Self { host: host.clone(), executable: host.prepare(Arc::new(own))?, places })
    }

    pub(super) fn run<D: Driver>(&self, driver: &D, placed: &Placed<'_, D>, arguments: &Arguments<'_>) -> Result<()> {
        let memory = |place| placed.memory(Location::Planned(place));
        let fetch = |&(place, _): &(Place, bool)| {
            let mut copy = self.host.allocate(placed.byte_count(place, arguments))?;
            self.host.write(&mut copy, &mut |bytes| driver.read(memory(place), 0, bytes)).map(|()| copy)
        };
        let inputs = &self.places.iter().map(fetch).collect::<Result<Vec<_>>>()?;
        self.executable.run(Arguments { inputs, observer: None, ..*arguments })?;
        self.places.iter().zip(inputs).filter(|it| it.0.1).try_for_each(|(&(place, _), copy)| {
            let mut words = host_words(copy.byte_count())?;
            let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..copy.byte_count()];
            self.host.read(copy, DType::U8, &Layout::stored(&[Dim::new(bytes.len() as i64)]), bytes)?;
            driver.write(memory(place), bytes)
        })
    }
}
