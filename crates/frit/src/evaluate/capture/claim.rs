//! Taking a capture while other threads may be evaluating the same nodes.
//!
//! Every path from outside to a donated node goes through an output. So the outputs are claimed, and another thread that
//! meets a claimed node waits for it.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use frit_ir::Result;
use frit_ir::graph::Op;

use super::{Capture, Outputs};
use crate::host_call::refuse_in_host_op;
use crate::lock::lock;
use crate::node::{Node, Value, release};

/// A capture of up to this many nodes hands its lists on to the thread's next, which then allocates nothing.
const MOST_KEPT_NODES: usize = 1024;

thread_local! {
    static SPARE: Cell<Option<Box<Capture>>> = const { Cell::new(None) };
}

struct Lock {
    captures: u32,
    waiting: usize,
}

static LOCK: Mutex<Lock> = Mutex::new(Lock { captures: 0, waiting: 0 });
static RELEASED: Condvar = Condvar::new();

/// A capture that is to be run. Other threads wait for its outputs until it is dropped.
pub(in crate::evaluate) struct Claim(Option<Box<Capture>>);

impl Capture {
    /// Captures the graph in order to run it, once `read` has read the nodes that are still in their files.
    pub(in crate::evaluate) fn claim(
        roots: &[&Value],
        outputs: Outputs,
        read: impl Fn(&[Arc<Node>]) -> Result<()>,
    ) -> Result<Claim> {
        let (capture, _lock) = loop {
            let (capture, lock) = Self::locked(roots, outputs)?;
            if capture.unread.is_empty() {
                break (capture, lock);
            }
            // The rest of the capture goes first, since other threads would take what it holds for the user's.
            let unread = { capture }.unread;
            drop(lock);
            read(&unread)?;
        };
        for entry in &capture.entries {
            // What the user holds is not stored the first time, since it is usually just a name for a step on the way.
            if entry.is_output {
                entry.node.running.store(true, Relaxed);
                entry.node.runs_with_host.store(!capture.functions.is_empty(), Relaxed);
            } else if entry.is_held && !matches!(entry.op(), Some(Op::Constant(_) | Op::Iota)) {
                entry.node.want();
            }
        }
        Ok(Claim(Some(capture)))
    }

    /// Captures the graph in order to look at it.
    pub fn inspect(roots: &[&Value]) -> Result<Self> {
        Ok(*Self::locked(roots, Outputs::AlsoWanted)?.0)
    }

    fn locked(roots: &[&Value], outputs: Outputs) -> Result<(Box<Self>, MutexGuard<'static, Lock>)> {
        let mut lock = lock(&LOCK);
        loop {
            lock.captures = lock.captures.wrapping_add(1);
            let mut capture = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
            if capture.discover(roots, outputs, lock.captures) {
                capture.sort();
                capture.choose_outputs(outputs);
                capture.gather_arguments();
                return Ok((capture, lock));
            }
            // A plan that calls closures may be the one that is waiting for this thread.
            let is_claimed_with_host = |node: &Node| node.running.load(Relaxed) && node.runs_with_host.load(Relaxed);
            if capture.entries.iter().any(|entry| is_claimed_with_host(&entry.node)) {
                refuse_in_host_op("read a tensor that is being computed: pass it as an input")?;
            }
            drop(capture);
            lock.waiting += 1;
            lock = RELEASED.wait(lock).unwrap_or_else(PoisonError::into_inner);
            lock.waiting -= 1;
        }
    }
}

impl Deref for Claim {
    type Target = Capture;

    fn deref(&self) -> &Capture {
        self.0.as_ref().expect("only dropping takes it")
    }
}

impl DerefMut for Claim {
    fn deref_mut(&mut self) -> &mut Capture {
        self.0.as_mut().expect("only dropping takes it")
    }
}

/// Gives up the claims, whether the run succeeded, failed or panicked.
impl Drop for Claim {
    fn drop(&mut self) {
        let Some(mut capture) = self.0.take() else { return };
        let lock = lock(&LOCK);
        capture.outputs().for_each(|node| node.running.store(false, Relaxed));
        if lock.waiting > 0 {
            RELEASED.notify_all();
        }
        drop(lock);
        let is_small = capture.entries.len() <= MOST_KEPT_NODES;
        let Capture { entries, edges, order, arguments, buffers, scalars, functions, has_bystanders, .. } =
            &mut *capture;
        release(entries.drain(..).map(|entry| entry.node));
        edges.clear();
        order.clear();
        arguments.clear();
        buffers.clear();
        scalars.clear();
        functions.clear();
        *has_bystanders = false;
        if is_small {
            // A thread that is ending keeps nothing.
            let _ = SPARE.try_with(|spare| spare.set(Some(capture)));
        }
    }
}
