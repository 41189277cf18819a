//! What one run of a plan leaves for the next. It holds no tensor's memory, so an idle plan pins none.

use std::sync::{Mutex, MutexGuard, OnceLock, TryLockError};

use crate::loops::Launch;
use crate::operand::Operand;

#[derive(Default)]
pub struct Workspace {
    /// Where each slot starts in the arena.
    pub slots: Vec<usize>,
    /// Where each buffer is.
    pub addresses: Vec<*mut u8>,
    /// The operands and results of the current step.
    pub operands: Vec<Operand>,
    /// One for each step.
    pub launches: Vec<KeptLaunch>,
    /// The most workers that a step had a use for.
    pub helpers: usize,
}

// SAFETY: the pointers are only addresses, which each run sets afresh before it uses them.
unsafe impl Send for Workspace {}

#[derive(Default)]
pub struct KeptLaunch {
    pub launch: Option<Launch>,
    /// What the nest's symbolic sizes were when it was made.
    pub sizes: Vec<i64>,
}

/// A chain of workspaces, which grows to as many as have been in use at once.
#[derive(Default)]
pub struct Shelf {
    workspace: Mutex<Workspace>,
    next: OnceLock<Box<Shelf>>,
}

impl Shelf {
    /// The first that no other run is using. It never waits, so a host function may run the plan that called it.
    pub fn take(&self) -> MutexGuard<'_, Workspace> {
        let mut shelf = self;
        loop {
            match shelf.workspace.try_lock() {
                Ok(workspace) => return workspace,
                // A panic in a step leaves every launch either whole or absent.
                Err(TryLockError::Poisoned(poisoned)) => return poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => shelf = shelf.next.get_or_init(Box::default),
            }
        }
    }
}
