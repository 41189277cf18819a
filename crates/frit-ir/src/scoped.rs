//! Thread-local values that hold something only while a call is running.
//!
//! They need no destructor. Without one they outlast every other thread-local, so a user's own may use tensors as it is
//! dropped.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::thread::LocalKey;

/// What to put in a `thread_local!`.
pub struct Scoped<T>(ManuallyDrop<RefCell<Option<T>>>);

impl<T> Scoped<T> {
    /// One that holds nothing.
    pub const fn empty() -> Self {
        Self(ManuallyDrop::new(RefCell::new(None)))
    }
}

/// The ways to use one.
pub trait ScopedKey<T> {
    /// Holds `value` while `body` runs, and gives it back. What was there before returns even after a panic.
    fn during<R>(&'static self, value: T, body: impl FnOnce() -> R) -> (R, T);

    /// Calls `body` with what it holds, if anything.
    fn inside<R>(&'static self, body: impl FnOnce(&mut T) -> R) -> Option<R>;
}

impl<T> ScopedKey<T> for LocalKey<Scoped<T>> {
    fn during<R>(&'static self, value: T, body: impl FnOnce() -> R) -> (R, T) {
        struct Restore<T: 'static>(&'static LocalKey<Scoped<T>>, Option<T>);
        impl<T> Drop for Restore<T> {
            fn drop(&mut self) {
                self.0.with(|slot| slot.0.replace(self.1.take()));
            }
        }
        let _outer = Restore(self, self.with(|slot| slot.0.replace(Some(value))));
        (body(), self.with(|slot| slot.0.take()).expect("each scope restores the one around it"))
    }

    #[inline]
    fn inside<R>(&'static self, body: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.with(|slot| slot.0.borrow_mut().as_mut().map(body))
    }
}
