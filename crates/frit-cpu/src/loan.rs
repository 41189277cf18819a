//! Vectors that each thread keeps between uses, so that a warm kernel never calls the allocator.

use std::cell::{Cell, RefCell};
use std::ops::{Deref, DerefMut};
use std::thread::LocalKey;

/// Larger vectors are freed after use. The work that fills one takes far longer than allocating it.
const LARGEST_KEPT_BYTES: usize = 4 << 20;

/// An element whose vectors can be borrowed. [`lendable`] implements it.
pub trait Lendable: Sized + 'static {
    /// A stack, since a kernel that holds a vector may call another that needs one.
    const IDLE: &'static LocalKey<RefCell<Vec<Vec<Self>>>>;
}

macro_rules! lendable {
    ($element:ty) => {
        impl $crate::loan::Lendable for $element {
            const IDLE: &'static std::thread::LocalKey<std::cell::RefCell<Vec<Vec<Self>>>> = {
                thread_local! {
                    static IDLE: std::cell::RefCell<Vec<Vec<$element>>> = const { std::cell::RefCell::new(Vec::new()) };
                }
                &IDLE
            };
        }
    };
}
pub(crate) use lendable;

/// A vector on loan from this thread's store until dropped.
pub struct Loan<T: Lendable>(Vec<T>);

impl<T: Lendable> Loan<T> {
    /// With whatever its last user left in it.
    pub fn used() -> Self {
        Self(T::IDLE.try_with(|idle| idle.borrow_mut().pop()).ok().flatten().unwrap_or_default())
    }

    pub fn empty() -> Self {
        let mut loan = Self::used();
        loan.clear();
        loan
    }
}

impl<T: Lendable> Deref for Loan<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.0
    }
}

impl<T: Lendable> DerefMut for Loan<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.0
    }
}

impl<T: Lendable> Drop for Loan<T> {
    fn drop(&mut self) {
        if self.0.capacity() * size_of::<T>() <= LARGEST_KEPT_BYTES {
            // On a thread that is ending the store may be gone, and then the vector is freed.
            let _ = T::IDLE.try_with(|idle| idle.borrow_mut().push(std::mem::take(&mut self.0)));
        }
    }
}

/// Lends `body` a value that this thread keeps whatever its size, or a new one if the thread is ending.
#[inline]
pub fn with_kept<T: Default>(store: &'static LocalKey<Cell<T>>, body: impl FnOnce(&mut T)) {
    let mut value = store.try_with(Cell::take).unwrap_or_default();
    body(&mut value);
    let _ = store.try_with(|store| store.set(value));
}
