//! A closure and its traces: which one serves a call, and when another is made.

use std::sync::{Arc, Mutex, PoisonError, RwLock};

use super::call::{Call, List};
use super::fold::Holders;
use super::rewrite::Rewrite;
use super::trace::Trace;
use crate::evaluate::evaluate;
use crate::generator::item_number;
use crate::host_call::is_in_host_op;
use crate::lock::lock;
use crate::node::Mode;
use crate::node::Value;
use crate::record::{fault, require};
use crate::var::{all_or_nothing, is_journalled};
use crate::{Error, ErrorKind, Report, Result, Tensor, job, tracer};

/// Past this many, the oldest is forgotten.
const MOST_TRACES: usize = 64;

/// An attempt fails only if another thread has traced, or changed a `Var`, meanwhile.
const MOST_ATTEMPTS: usize = 256;

pub(super) type Closure<'a> = Box<dyn Fn(Vec<Tensor>) -> Result<Vec<Tensor>> + Send + Sync + 'a>;

/// Newest first.
pub(super) type Traces = Arc<[Arc<Trace>]>;

pub(super) struct Dynamic {
    pub input: usize,
    pub axis: i128,
    pub name: String,
}

pub(super) struct Function<'a> {
    pub closure: Closure<'a>,
    pub dynamic: Vec<Dynamic>,
    pub rules: Vec<Rewrite<'a>>,
    pub holders: Arc<Holders>,
    traces: RwLock<Traces>,
    /// Held while tracing, so that threads which start together trace once.
    tracing: Mutex<()>,
}

impl<'a> Function<'a> {
    pub fn new(closure: Closure<'a>) -> Self {
        Self {
            closure,
            dynamic: Vec::new(),
            rules: Vec::new(),
            holders: Arc::default(),
            traces: RwLock::default(),
            tracing: Mutex::new(()),
        }
    }

    pub fn make_dynamic(&mut self, axis: Dynamic) {
        self.dynamic.push(axis);
        self.traces = RwLock::default();
    }

    pub fn add_rule(&mut self, rule: Rewrite<'a>) {
        self.rules.push(rule);
        self.traces = RwLock::default();
    }

    pub fn traces(&self) -> Traces {
        self.traces.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn call(&self, inputs: &[&Value]) -> Result<List<Tensor>> {
        let plain = || (self.closure)(inputs.iter().map(|&input| Tensor(Ok(input.clone()))).collect());
        if is_nested() {
            return plain().map(List::from);
        }
        self.with_call(inputs, |call| call.run())?.map_or_else(|| all_or_nothing(plain).map(List::from), Ok)
    }

    /// After a call has failed, other ranks may be waiting for its collectives.
    pub fn note_failure(&self, error: &Error) {
        if self.traces().iter().flat_map(|trace| &trace.program.graph.nodes).any(|node| node.op.is_effect()) {
            job::note_failure(error);
        }
    }

    pub fn report(&self, inputs: &[&Value], is_timed: bool) -> Result<Report> {
        require!(!is_nested(), Other, "inside a transform, a compiled function has no plan of its own");
        let reason = "this call runs the closure itself, for the sake of a gradient: try it under `no_grad`, or on \
                      inputs that are detached";
        self.with_call(inputs, |call| call.report(is_timed))?.ok_or_else(|| fault(ErrorKind::Other, reason))
    }

    /// Calls `body` with a call of the trace that serves these inputs. `None` if the closure itself must run.
    fn with_call<T>(&self, inputs: &[&Value], body: impl Fn(&mut Call) -> Result<T>) -> Result<Option<T>> {
        evaluate(inputs)?;
        let serve = |trace: &Trace| {
            let mut call = Call::admit(trace, inputs)?;
            Some(if trace.needs_closure { Ok(None) } else { body(&mut call).map(Some) })
        };
        for _ in 0..MOST_ATTEMPTS {
            let known = self.traces();
            if let Some(outcome) = known.iter().find_map(|trace| serve(trace)) {
                return outcome;
            }
            let turn = lock(&self.tracing);
            let Some(trace) = self.trace(inputs, &known)? else { continue };
            // It gives the `Var`s that it made their first values, which would undo another thread's call.
            let _turn = trace.is_single_use.then_some(turn);
            if let Some(outcome) = serve(&trace) {
                return outcome;
            }
        }
        Ok(None)
    }

    /// `None` if another thread has traced since `known` was read.
    fn trace(&self, inputs: &[&Value], known: &Traces) -> Result<Option<Arc<Trace>>> {
        if !Arc::ptr_eq(known, &self.traces()) {
            return Ok(None);
        }
        let trace = Arc::new(Trace::new(self, inputs, known)?);
        if !trace.is_single_use {
            let traces = [&trace].into_iter().chain(&**known).take(MOST_TRACES).cloned().collect();
            *self.traces.write().unwrap_or_else(PoisonError::into_inner) = traces;
        }
        Ok(Some(trace))
    }
}

/// Whether something else is recording this thread's graph or its changes, or running a plan on it.
fn is_nested() -> bool {
    tracer::serial() != 0
        || Mode::current().in_transform
        || item_number().is_some()
        || is_in_host_op()
        || is_journalled()
}
