//! The standard containers of optimizers, as optimizers.

use std::sync::Arc;

use super::{Optimizer, Step};
use crate::module::for_tuples;
use crate::{Grads, Result};

/// Makes an optimizer of a container, given the way to list its members.
macro_rules! group {
    ([$($generics:tt)*] $container:ty, |$this:ident| $members:expr) => {
        impl<$($generics)*> Optimizer for $container {
            fn step(&self, grads: &Grads) -> Result<()> {
                Step::take(self, grads)
            }

            fn set_lr(&self, lr: f64) {
                let $this = self;
                for member in $members {
                    member.set_lr(lr);
                }
            }

            fn join<'a>(&'a self, step: &mut Step<'a>) -> Result<()> {
                let $this = self;
                $members.into_iter().try_for_each(|member| member.join(step))
            }
        }
    };
}

group!([O: Optimizer] [O], |slice| slice);
group!([O: Optimizer] Vec<O>, |vector| vector);
group!([O: Optimizer, const N: usize] [O; N], |array| array);

macro_rules! tuple {
    ($($item:ident $position:tt),*) => {
        group!([$($item: Optimizer),*] ($($item,)*), |tuple| [$(&tuple.$position as &dyn Optimizer),*]);
    };
}

for_tuples!(tuple);

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<O: Optimizer + ?Sized> Optimizer for $pointer {
            fn step(&self, grads: &Grads) -> Result<()> {
                O::step(self, grads)
            }

            fn set_lr(&self, lr: f64) {
                O::set_lr(self, lr);
            }

            fn join<'a>(&'a self, step: &mut Step<'a>) -> Result<()> {
                O::join(self, step)
            }
        }
    )*};
}

pointers!(&O, &mut O, Box<O>, Arc<O>);
