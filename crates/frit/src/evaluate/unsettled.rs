//! Pending values in `Var`s that no result may ever need, such as running statistics during training.
//!
//! Left pending, each would keep its step's activations alive, and the next step's would pile on top. So an evaluation
//! that computes a near input of one computes it too.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use crate::node::{Content, Input, Node, Value};

/// How many are remembered, and how many nodes behind each are looked at. These bound what an evaluation pays.
const MOST_VALUES: usize = 1024;
const NEARBY_NODES: usize = 24;

thread_local! {
    static UNSETTLED: RefCell<VecDeque<Weak<Node>>> = const { RefCell::new(VecDeque::new()) };
}

/// A thread that is ending has none.
fn with_unsettled(body: impl FnOnce(&mut VecDeque<Weak<Node>>)) {
    let _ = UNSETTLED.try_with(|unsettled| body(&mut unsettled.borrow_mut()));
}

pub(crate) fn settle_with_its_inputs(value: &Value) {
    if value.node.trace == 0 && value.node.is_pending() {
        with_unsettled(|unsettled| {
            unsettled.truncate(MOST_VALUES - 1);
            unsettled.push_front(Arc::downgrade(&value.node));
        });
    }
}

/// Those of this thread that are not captured themselves, but are a few steps from a pending node that is.
pub(super) fn beside(is_captured: impl Fn(&Arc<Node>) -> bool) -> Vec<Arc<Node>> {
    let shares_work = |value: &Arc<Node>| {
        let mut found = vec![value.clone()];
        (0..NEARBY_NODES).any(|next| {
            let Some(node) = found.get(next).cloned() else { return false };
            let Content::Pending(inputs) = &*node.content() else { return false };
            found.extend(inputs.iter().filter_map(Input::value).map(|input| input.node.clone()));
            is_captured(&node)
        })
    };
    let mut chosen = Vec::new();
    with_unsettled(|unsettled| {
        unsettled.retain(|value| {
            let value = value.upgrade().filter(|value| value.is_pending());
            chosen.extend(value.clone().filter(|value| !is_captured(value) && shares_work(value)));
            value.is_some()
        });
    });
    chosen
}
