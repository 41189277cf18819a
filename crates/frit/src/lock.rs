//! Locking, for data that is whole at every point where a panic can occur.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks it even if another thread has panicked while holding it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
