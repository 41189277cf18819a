//! `Var`, and the standard containers of modules, as modules.

use std::sync::Arc;

use super::{Layer, Leaf, Module, Visitor};
use crate::{DimVar, Tensor, Var};

impl Module for Var {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.leaf(Leaf::Var(self));
    }
}

/// It may be a field of a module, and is never saved.
impl Module for DimVar {
    fn visit(&self, _: &mut Visitor<'_>) {}
}

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|module| module.visit(visitor));
    }
}

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().enumerate().for_each(|(position, module)| visitor.field(position, module));
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.as_slice().visit(visitor);
    }
}

impl<M: Module> Module for Vec<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.as_slice().visit(visitor);
    }
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<M: Module + ?Sized> Module for $pointer {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                M::visit(self, visitor);
            }
        }

        impl<M: Layer + ?Sized> Layer for $pointer {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                M::forward_from_caller(self, x)
            }
        }
    )*};
}

pointers!(&M, &mut M, Box<M>, Arc<M>);

/// Calls a macro for each length of tuple, with a type and a position for each item.
macro_rules! for_tuples {
    ($each:ident) => {
        $each!(A 0);
        $each!(A 0, B 1);
        $each!(A 0, B 1, C 2);
        $each!(A 0, B 1, C 2, D 3);
        $each!(A 0, B 1, C 2, D 3, E 4);
        $each!(A 0, B 1, C 2, D 3, E 4, F 5);
        $each!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);
        $each!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7);
        $each!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8);
        $each!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9);
        $each!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9, K 10);
        $each!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9, K 10, L 11);
    };
}
pub(crate) use for_tuples;

macro_rules! tuple {
    ($($item:ident $position:tt),*) => {
        impl<$($item: Module),*> Module for ($($item,)*) {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                $(visitor.field($position, &self.$position);)*
            }
        }
    };
}

for_tuples!(tuple);

/// Holds nothing.
impl Module for () {
    fn visit(&self, _: &mut Visitor<'_>) {}
}
