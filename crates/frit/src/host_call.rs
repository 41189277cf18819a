//! Running a user's closure in the middle of a plan, which may have locked `Var`s and claimed tensors.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::record::{fault, in_name_of};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy)]
enum State {
    Outside,
    Running,
    /// It tried this, perhaps through a call that has no way to say that it failed.
    Refused(&'static str),
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Outside) };
}

pub(crate) fn is_in_host_op() -> bool {
    !matches!(STATE.get(), State::Outside)
}

/// Inside a closure, an error that says that it cannot do this. The closure then fails, even if it drops the error.
pub(crate) fn refuse_in_host_op(action: &'static str) -> Result<()> {
    if !is_in_host_op() {
        return Ok(());
    }
    STATE.set(State::Refused(action));
    Err(refusal(action))
}

fn refusal(action: &str) -> Error {
    fault(ErrorKind::Other, format_args!("the closure of a `host_op` cannot {action}"))
}

/// Calls a closure, and turns its panic into an error.
pub(crate) fn guarded(call: impl FnOnce() -> Result<()>) -> Result<()> {
    let outer = STATE.replace(State::Running);
    match (catch_unwind(AssertUnwindSafe(|| in_name_of(None, call))), STATE.replace(outer)) {
        (Ok(Err(error)), _) => Err(error),
        (_, State::Refused(action)) => Err(refusal(action)),
        (Ok(Ok(())), _) => Ok(()),
        (Err(panic), _) => {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(Error::msg(format_args!("the closure panicked: {}", message.unwrap_or("no message"))))
        }
    }
}
