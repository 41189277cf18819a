//! Panics of other crates, as errors. Those for tokenizers, templates and images trust parts of their input.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::thread;

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, which calls another crate on what a file holds. A panic in it prints nothing and becomes the error.
///
/// `work` must leave nothing half changed that is used after an error.
pub fn contain<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    // Where a panic aborts, its message is all that the user gets. And a thread that is unwinding cannot set a hook.
    if cfg!(panic = "unwind") && !thread::panicking() {
        HOOK.call_once(|| {
            let earlier = panic::take_hook();
            panic::set_hook(Box::new(move |details| {
                if !IS_CONTAINED.get() {
                    earlier(details);
                }
            }));
        });
    }
    let was_contained = IS_CONTAINED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(was_contained);
    outcome.map_err(|cause| {
        let words = cause.downcast_ref::<String>().map(String::as_str).or(cause.downcast_ref().copied());
        format!("its parts do not fit together ({})", words.and_then(|words| words.lines().next()).unwrap_or_default())
    })
}
