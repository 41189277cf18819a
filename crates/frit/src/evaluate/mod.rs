//! From pending nodes to stored ones: capture the graph, find its plan, run it, and hand each node its result.

mod capture;
mod effects;
mod encode;
mod plans;
#[cfg(test)]
mod properties;
mod unsettled;

use std::sync::{Arc, Mutex};

use frit_ir::backend::Arguments;
use frit_ir::dim::element_count;
use frit_ir::graph::Op;
use frit_ir::{ErrorKind, Layout, Result};
use smallvec::SmallVec;

pub(crate) use self::capture::Capture;
use self::capture::{Claim, Outputs};
pub(crate) use self::effects::{issue, with_batched_effects};
pub(crate) use self::plans::{PlanCache, Prepared};
pub(crate) use self::unsettled::settle_with_its_inputs;
use crate::device::Runtime;
use crate::lock::lock;
use crate::node::{Content, Node, Stored, Value};
use crate::record::{earliest_error, named, node};
use crate::{Operand, Tensor, tracer};

/// Computes several tensors in one plan, so that they share their work. Reading them afterwards computes nothing.
///
/// ```
/// use frit::prelude::*;
///
/// let x = Tensor::linspace(0.0, 1.0, 100).exp();
/// let (least, greatest) = (x.min(..), x.max(..));
/// frit::eval([&least, &greatest])?;
/// assert_eq!(least.item::<f32>()?, 1.0);
/// # frit::Result::Ok(())
/// ```
#[track_caller]
pub fn eval(tensors: impl IntoIterator<Item = impl Operand>) -> Result<()> {
    with_values("eval", tensors, evaluate)
}

/// Calls `body` with the values of `tensors`, unless one has failed.
#[track_caller]
pub(crate) fn with_values<T>(
    name: &'static str,
    tensors: impl IntoIterator<Item = impl Operand>,
    body: impl FnOnce(&[&Value]) -> Result<T>,
) -> Result<T> {
    // The iterator may run the user's own operations, which must not speak in this one's name.
    let operands: SmallVec<[_; 4]> = tensors.into_iter().collect();
    named(name, || {
        let tensors: SmallVec<[Tensor; 4]> = operands.into_iter().map(|operand| operand.tensor()).collect();
        earliest_error(&tensors)?;
        body(&tensors.iter().map(Tensor::value).collect::<Result<SmallVec<[_; 4]>>>()?)
    })
}

/// Computes a value in order to look at it.
pub(crate) fn stored(value: &Value) -> Result<Stored> {
    tracer::refuse_reading()?;
    if let Some(stored) = value.stored() {
        return Ok(stored);
    } else if value.quantization().is_some() {
        return stored(node(Op::Identity, [value], value.dtype(), value.shape().clone())?.value()?);
    }
    evaluate(&[value])?;
    Ok(value.stored().expect("evaluation stores its roots"))
}

/// Inside a trace this only notes that each call must compute them.
pub(crate) fn evaluate(roots: &[&Value]) -> Result<()> {
    if tracer::note_evaluation(roots) || roots.iter().all(|root| root.node.is_stored()) {
        return Ok(());
    } else if roots.iter().any(|root| root.quantization().is_some()) {
        let storage: Vec<Value> = roots.iter().map(|root| root.storage()).collect();
        return evaluate(&storage.iter().collect::<Vec<_>>());
    }
    let device = roots.iter().find_map(|root| root.node.device);
    let is_here = |root: &&Value| root.node.device.is_none_or(|own| Some(own) == device);
    if roots.iter().all(is_here) {
        return evaluate_on(&*Runtime::of(device)?, roots);
    }
    let (here, elsewhere): (Vec<_>, Vec<_>) = roots.iter().copied().partition(is_here);
    evaluate(&here).and_then(|()| evaluate(&elsewhere))
}

fn evaluate_on(runtime: &Runtime, roots: &[&Value]) -> Result<()> {
    let capture = claim(runtime, roots, Outputs::AlsoWanted)?;
    let has_bystanders = capture.has_bystanders;
    match run(runtime, capture) {
        // Storing a value for later must not be what makes an evaluation fail.
        Err(error) if has_bystanders || error.kind() == ErrorKind::OutOfMemory => {
            run(runtime, claim(runtime, roots, Outputs::RootsOnly)?)
        }
        outcome => outcome,
    }
}

fn claim(runtime: &Runtime, roots: &[&Value], outputs: Outputs) -> Result<Claim> {
    Capture::claim(roots, outputs, |unread| read_sources(runtime, unread))
}

/// A capture with all its arguments on this device, to be run by a caller that overwrites and stores nothing.
pub(crate) fn capture_for_trial(runtime: &Runtime, roots: &[&Value]) -> Result<Capture> {
    tracer::refuse_reading()?;
    loop {
        let mut capture = Capture::inspect(roots)?;
        if capture.unread.is_empty() {
            return capture.move_to(runtime).map(|()| capture);
        }
        read_sources(runtime, &capture.unread)?;
    }
}

fn run(runtime: &Runtime, mut capture: Claim) -> Result<()> {
    if capture.outputs().next().is_none() {
        return Ok(());
    }
    let _span = tracing::debug_span!("evaluate", nodes = capture.entries.len()).entered();
    capture.move_to(runtime)?;
    capture.encode();
    let (cached, bindings) = runtime.plans.find_or_build(&capture, &*runtime.backend)?;
    let prepared = &cached.prepared;
    let Capture { buffers: inputs, scalars, functions, .. } = &*capture;
    let arguments = Arguments { inputs, scalars, functions, bindings: &bindings, observer: None };
    let buffers = prepared.executable.run(arguments)?;
    let regions = buffers.into_iter().zip(&prepared.plan.outputs);
    let mut results = regions.map(|(buffer, region)| Stored {
        buffer,
        layout: region.layout.bind(&bindings),
        device: runtime.device,
    });
    capture.outputs().for_each(|node| node.store(results.by_ref().take(node.outputs.len()).collect()));
    Ok(())
}

/// Everything is allocated before anything is filled, so that neighbouring buffers can share huge pages.
fn read_sources(runtime: &Runtime, nodes: &[Arc<Node>]) -> Result<()> {
    // Threads that start together would each allocate the whole model.
    static READING: Mutex<()> = Mutex::new(());
    let _turn = lock(&READING);
    // A node is not kept locked while its file is read, since every capture would wait behind one that meets it.
    let source = |node: &Arc<Node>| if let Content::Unread(it) = &*node.content() { Some(it.clone()) } else { None };
    let unread: Vec<_> = nodes.iter().filter_map(|node| Some((node, source(node)?))).collect();
    let allocate = |(node, _): &(&Arc<Node>, _)| {
        let output = &node.outputs[0];
        runtime.backend.allocate(element_count(&output.shape).get() as usize * output.dtype.size_in_bytes())
    };
    let buffers = unread.iter().map(allocate).collect::<Result<Vec<_>>>()?;
    for ((node, source), mut buffer) in unread.into_iter().zip(buffers) {
        runtime.backend.write(&mut buffer, &mut |bytes| source.read(bytes))?;
        let layout = Layout::stored(&node.outputs[0].shape);
        *node.content() = Content::Stored([Stored { buffer, layout, device: runtime.device }].into());
    }
    Ok(())
}
