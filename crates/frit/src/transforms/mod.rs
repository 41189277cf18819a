//! Functions of functions. Each runs a closure on marked inputs, and then works on the graph that it recorded.

mod batching;
mod check;
mod derivatives;
mod vmap;

pub use self::check::gradcheck;
pub use self::derivatives::{Pullback, custom_vjp, grad, jvp, value_and_grad, vjp};
pub use self::vmap::vmap;
use crate::{Operand, Tensor};

/// What a transformed closure may return: a tensor, an array or `Vec` of tensors, or `()`.
#[expect(private_bounds, reason = "that is what hides its methods")]
pub trait Outputs: sealed::Outputs {}
impl<T: sealed::Outputs> Outputs for T {}

pub(crate) mod sealed {
    use crate::Tensor;

    pub(crate) trait Outputs {
        fn into_list(self) -> Vec<Tensor>;

        /// The list has as many as `into_list` gave.
        fn from_list(tensors: impl IntoIterator<Item = Tensor>) -> Self;
    }

    impl Outputs for Tensor {
        fn into_list(self) -> Vec<Tensor> {
            vec![self]
        }

        fn from_list(tensors: impl IntoIterator<Item = Tensor>) -> Self {
            let [tensor] = Outputs::from_list(tensors);
            tensor
        }
    }

    impl<const N: usize> Outputs for [Tensor; N] {
        fn into_list(self) -> Vec<Tensor> {
            self.into()
        }

        fn from_list(tensors: impl IntoIterator<Item = Tensor>) -> Self {
            let mut tensors = tensors.into_iter();
            std::array::from_fn(|_| tensors.next().expect("a transform keeps the number of tensors"))
        }
    }

    impl Outputs for () {
        fn into_list(self) -> Vec<Tensor> {
            Vec::new()
        }

        fn from_list(_: impl IntoIterator<Item = Tensor>) -> Self {}
    }

    impl Outputs for Vec<Tensor> {
        fn into_list(self) -> Vec<Tensor> {
            self
        }

        fn from_list(tensors: impl IntoIterator<Item = Tensor>) -> Self {
            tensors.into_iter().collect()
        }
    }
}

/// A user's closure as one on lists, whose operations speak in their own names and not in the transform's.
pub(crate) fn on_lists<const N: usize, O: Outputs>(
    function: impl FnOnce([Tensor; N]) -> crate::Result<O>,
) -> impl FnOnce(Vec<Tensor>) -> crate::Result<Vec<Tensor>> {
    use sealed::Outputs;
    |inputs| {
        let outputs = crate::record::in_name_of(None, || function(Outputs::from_list(inputs)))?.into_list();
        crate::record::earliest_error(&outputs).map(|()| outputs)
    }
}

pub(crate) fn tensors(operands: impl IntoIterator<Item = impl Operand>) -> crate::Result<Vec<Tensor>> {
    let tensors: Vec<Tensor> = operands.into_iter().map(|operand| operand.tensor()).collect();
    crate::record::earliest_error(&tensors).map(|()| tensors)
}
