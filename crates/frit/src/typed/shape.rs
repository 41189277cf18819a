//! Shapes as types, and the rules that combine them.

use std::any::{TypeId, type_name};
use std::fmt;
use std::marker::PhantomData;

use self::sealed::Axis;

/// An axis of size `N`.
pub struct Const<const N: usize>;

/// An axis whose size is known only at run time, named by any type of yours.
///
/// Axes with different names never match. Those with one name must have one size wherever they meet.
pub struct Dyn<Name>(PhantomData<Name>);

/// The size of one axis: [`Const`] or [`Dyn`].
#[expect(private_bounds, reason = "that is what hides its constant")]
pub trait Size: sealed::Size {}

/// A tuple of up to six [`Size`]s. `()` is a scalar's.
#[expect(private_bounds, reason = "that is what hides its constant")]
pub trait Shape: sealed::Shape {}

/// A shape with no [`Dyn`] axis.
#[diagnostic::on_unimplemented(
    message = "the shape `{Self}` has a dynamic axis",
    note = "make a `Tensor` with its sizes, and pass that to `Typed::new`"
)]
pub trait Fixed: Shape {}

/// Shapes that meet in an elementwise operation: they are equal, or one is the end of the other.
#[diagnostic::on_unimplemented(message = "cannot broadcast `{Self}` with `{Right}`")]
pub trait Broadcast<Right: Shape>: Shape {
    /// The longer of the two.
    type Output: Shape;
}

/// Shapes that have a matrix product: the right one is a vector, a matrix, or matrices with the left one's batch axes.
#[diagnostic::on_unimplemented(message = "cannot multiply `{Self}` by `{Right}`")]
pub trait Matmul<Right: Shape>: Shape {
    /// The shape of the product.
    type Output: Shape;
}

/// A shape of two or more axes.
pub trait Transpose: Shape {
    /// The shape with its last two axes swapped.
    type Output: Shape;
}

pub(super) mod sealed {
    use std::any::TypeId;

    /// What a size's type says about it.
    #[derive(Clone, Copy)]
    pub enum Axis {
        Const(usize),
        Dyn { id: TypeId, name: fn() -> &'static str },
    }

    pub(crate) trait Size: 'static {
        const AXIS: Axis;
    }

    pub(crate) trait Shape: 'static {
        const AXES: &[Axis];
    }
}

impl fmt::Debug for Axis {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Const(size) => write!(formatter, "{size}"),
            Self::Dyn { name, .. } if name().contains(['<', '(', '[']) => formatter.write_str(name()),
            Self::Dyn { name, .. } => formatter.write_str(name().rsplit("::").next().unwrap_or_default()),
        }
    }
}

/// How many elements there are, if no axis is dynamic.
pub(super) const fn element_count(axes: &[Axis]) -> Option<usize> {
    match axes {
        [] => Some(1),
        [Axis::Const(size), rest @ ..] => match element_count(rest) {
            Some(count) => Some(count.saturating_mul(*size)),
            None => None,
        },
        _ => None,
    }
}

impl<const N: usize> Size for Const<N> {}

impl<const N: usize> sealed::Size for Const<N> {
    const AXIS: Axis = Axis::Const(N);
}

impl<Name: 'static> Size for Dyn<Name> {}

impl<Name: 'static> sealed::Size for Dyn<Name> {
    const AXIS: Axis = Axis::Dyn { id: TypeId::of::<Name>(), name: type_name::<Name> };
}

/// Implements the rules for a list of axes, and for each of its ends.
macro_rules! for_each_rank {
    ($rules:ident) => {
        $rules!();
    };
    ($rules:ident $first:ident $($rest:ident)*) => {
        $rules!($first $($rest)*);
        for_each_rank!($rules $($rest)*);
    };
}

macro_rules! shapes {
    ($($axis:ident)*) => {
        impl<$($axis: Size),*> Shape for ($($axis,)*) {}

        impl<$($axis: Size),*> sealed::Shape for ($($axis,)*) {
            const AXES: &[Axis] = &[$($axis::AXIS),*];
        }

        impl<$(const $axis: usize),*> Fixed for ($(Const<$axis>,)*) {}

        broadcasts!([$($axis)*] $($axis)*);
    };
}

/// Between the shape in brackets and each of its shorter ends, on either side.
macro_rules! broadcasts {
    ([$($long:ident)*]) => {};
    ([$($long:ident)*] $dropped:ident $($short:ident)*) => {
        impl<$($long: Size),*> Broadcast<($($short,)*)> for ($($long,)*) {
            type Output = Self;
        }

        impl<$($long: Size),*> Broadcast<($($long,)*)> for ($($short,)*) {
            type Output = ($($long,)*);
        }

        broadcasts!([$($long)*] $($short)*);
    };
}

impl<S: Shape> Broadcast<S> for S {
    type Output = S;
}

macro_rules! products {
    ($($leading:ident)*) => {
        impl<$($leading: Size,)* K: Size> Matmul<(K,)> for ($($leading,)* K,) {
            type Output = ($($leading,)*);
        }

        impl<$($leading: Size,)* K: Size, N: Size> Matmul<(K, N)> for ($($leading,)* K,) {
            type Output = ($($leading,)* N,);
        }
    };
}

macro_rules! batched_products {
    ($($batch:ident)*) => {
        impl<First: Size, $($batch: Size,)* M: Size, K: Size, N: Size> Matmul<(First, $($batch,)* K, N)>
            for (First, $($batch,)* M, K)
        {
            type Output = (First, $($batch,)* M, N);
        }
    };
}

macro_rules! transposes {
    ($($batch:ident)*) => {
        impl<$($batch: Size,)* M: Size, N: Size> Transpose for ($($batch,)* M, N) {
            type Output = ($($batch,)* N, M);
        }
    };
}

for_each_rank!(shapes A B C D E F);
for_each_rank!(products A B C D E);
for_each_rank!(transposes A B C D);
for_each_rank!(batched_products A B C);
