//! Nodes with an effect, such as a collective, which must happen once each and in the order in which they were recorded.
//!
//! So none is ever left pending. Plain code runs it as it is recorded. A trace makes it a root of its plan, and since
//! those are sorted in turn, that keeps the order too.

use std::cell::RefCell;

use super::evaluate;
use crate::node::{Input, Value};
use crate::{Result, Tensor, distributed};

thread_local! {
    /// Those that stand for a batch, and that the innermost `vmap` has yet to record again for the whole of it.
    static BATCHED: RefCell<Vec<Tensor>> = const { RefCell::new(Vec::new()) };
}

/// Sees to it that a node which has just been recorded has its effect.
pub(crate) fn issue(effect: Value) -> Result<Tensor> {
    if effect.is_batched() {
        BATCHED.with_borrow_mut(|batched| batched.push(Tensor(Ok(effect.clone()))));
    } else {
        // It has a plan to itself, since an evaluation that fails may be tried a second time.
        let inputs = effect.node.inputs().unwrap_or_default();
        let inputs: Vec<&Value> = inputs.iter().filter_map(Input::value).collect();
        evaluate(&inputs).and_then(|()| evaluate(&[&effect])).inspect_err(distributed::note_failure)?;
    }
    Ok(Tensor(Ok(effect)))
}

/// Runs the closure of a `vmap`, and also gives the effects in it that stand for a batch.
pub(crate) fn with_batched_effects<T>(body: impl FnOnce() -> T) -> (T, Vec<Tensor>) {
    let outer = BATCHED.with_borrow(Vec::len);
    (body(), BATCHED.with_borrow_mut(|batched| batched.split_off(outer)))
}
