//! Dropping nodes, and making the commonest ones cheaply.
//!
//! On small tensors, building and dropping nodes is most of the time. So a dead map is kept to be filled in again, and
//! an operation between a temporary and a number joins the temporary's own node.

use std::cell::RefCell;
use std::sync::Arc;

use frit_ir::ScalarOp;
use frit_ir::graph::{Op, Origin};
use smallvec::{SmallVec, smallvec};

use super::{Backlog, Role};
use super::{Content, Input, Inputs, Link, Node, Type, Value};
use crate::device::DeviceId;
use crate::tracer;

const MOST_SPARES: usize = 256;

/// Bounds what a spare holds.
const LONGEST_TAIL: usize = 32;

thread_local! {
    /// Dead maps, pending and with no inputs or tail.
    static SPARES: RefCell<Vec<Arc<Node>>> = const { RefCell::new(Vec::new()) };
}

type Orphans = SmallVec<[Arc<Node>; 8]>;

impl Value {
    /// Applies `link` in place, unless anything else can see this value.
    #[inline]
    pub fn extend(&mut self, link: Link) -> bool {
        let is_plain_map = matches!(self.node.op, Some(Op::Map(_))) && self.node.history.is_none();
        if !is_plain_map || Arc::strong_count(&self.node) > 1 || self.node.trace | tracer::serial() != 0 {
            return false;
        }
        let Some(node) = Arc::get_mut(&mut self.node) else { return false };
        let has_room = node.tail.len() < LONGEST_TAIL && node.inputs_mut().is_some();
        if has_room {
            node.tail.push(link);
            node.backlog.lengthen();
        }
        has_room
    }
}

impl Node {
    /// A pending map of `inputs`, none of which has a history. Its type and device are those of the one at `model`.
    #[inline]
    pub fn map<const N: usize>(op: ScalarOp, inputs: [Input; N], model: usize, origin: Origin) -> Arc<Self> {
        let model = inputs[model].value().expect("the model is a tensor");
        let Some(mut spare) = SPARES.try_with(|spares| spares.borrow_mut().pop()).ok().flatten() else {
            return Self::fresh_map(op, model.kind().clone(), model.node.device, inputs.into_iter().collect(), origin);
        };
        let node = Arc::get_mut(&mut spare).expect("nothing else holds a spare");
        if let Some(Op::Map(old)) = &mut node.op {
            *old = op;
        }
        let (own, Type { dtype, shape }) = (&mut node.outputs[0], model.kind());
        own.dtype = *dtype;
        own.shape.clear();
        shape.iter().for_each(|&size| own.shape.push(size));
        (node.origin, node.device, node.trace) = (origin, model.node.device, tracer::serial());
        node.backlog.set(Backlog::behind(&inputs));
        *node.wanted.get_mut() = false;
        let own = node.inputs_mut().expect("a spare is pending");
        inputs.into_iter().for_each(|input| own.push(input));
        spare
    }

    fn fresh_map(op: ScalarOp, kind: Type, device: Option<DeviceId>, inputs: Inputs, origin: Origin) -> Arc<Self> {
        Self::new(device, Some(Op::Map(op)), Content::Pending(inputs), smallvec![kind], origin, Role::Computed)
    }

    #[inline]
    fn give_up_inputs(&mut self, orphans: &mut Orphans) {
        let Some(inputs) = self.inputs_mut() else { return };
        while let Some(input) = inputs.pop() {
            if let Input::Value(value) = input {
                orphans.push(value.node);
            }
        }
    }
}

/// Drops nodes in a loop, because a long chain would overflow the stack.
pub(crate) fn release(nodes: impl IntoIterator<Item = Arc<Node>>) {
    let (mut nodes, mut orphans) = (nodes.into_iter(), Orphans::new());
    while let Some(mut orphan) = orphans.pop().or_else(|| nodes.next()) {
        let Some(node) = (Arc::strong_count(&orphan) == 1).then(|| Arc::get_mut(&mut orphan)).flatten() else {
            // It may have only weak references, or its other holders may be letting go just now.
            if let Some(mut node) = Arc::into_inner(orphan) {
                node.give_up_inputs(&mut orphans);
            }
            continue;
        };
        node.give_up_inputs(&mut orphans);
        if matches!(node.op, Some(Op::Map(_))) && node.history.is_none() && node.inputs_mut().is_some() {
            node.tail.clear();
            // A thread that is ending has no spares.
            let _ = SPARES.try_with(|spares| {
                let mut spares = spares.borrow_mut();
                if spares.len() < MOST_SPARES {
                    spares.push(orphan);
                }
            });
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let mut orphans = Orphans::new();
        self.give_up_inputs(&mut orphans);
        if !orphans.is_empty() {
            release(orphans);
        }
    }
}
