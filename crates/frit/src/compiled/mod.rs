//! Tracing a closure once, and replaying its plan.
//!
//! A *trace* is what the closure recorded, with the conditions under which it would record the same again. It has a
//! few plans, since the compiler asks its own questions about sizes. A *call* is one use of a trace.

mod call;
mod fold;
mod function;
mod inputs;
mod outcome;
mod plans;
mod program;
mod recompute;
mod recording;
mod rewrite;
mod trace;

use std::fmt;
use std::marker::PhantomData;

use self::function::{Dynamic, Function};
pub use self::inputs::Inputs;
use self::rewrite::Rewrite;
use crate::evaluate::with_values;
use crate::record::named;
use crate::transforms::{on_lists, tensors};
use crate::{Axis, Operand, Outputs, Report, Result, Tensor};

/// Traces `function` at its first call, and from then on replays a plan, with no graph built.
///
/// A call gives what the closure would. It follows the [`Var`](crate::Var)s and [`DimVar`](crate::DimVar)s that the
/// closure reads and sets, training mode, trainability, the learning rate and the random generator. Other captured
/// values are frozen at the trace. The closure cannot read a tensor's value.
///
/// An input of another dtype or shape traces again, unless the axis is [`dynamic`](Compiled::dynamic).
///
/// ```
/// use frit::{nn, optim, prelude::*};
///
/// let model = nn::Linear::new(3, 1);
/// let optimizer = optim::Sgd::new(model.parameters(), 0.2);
/// let step = frit::compile(|[x]| {
///     let loss = nn::mse_loss(model.forward(&x), x.sum(keep(1)));
///     optimizer.step(&loss.backward()?)?;
///     Ok(loss)
/// })
/// .dynamic(0, 0, "batch");
///
/// frit::seed(0);
/// for batch in 50..150 {
///     let _loss = step.call([Tensor::randn([batch, 3])])?;
/// }
/// assert!((&model.weight - 1).abs().max(..).item::<f32>()? < 1e-3);
/// # frit::Result::Ok(())
/// ```
pub fn compile<'a, const N: usize, O: Outputs>(
    function: impl Fn([Tensor; N]) -> Result<O> + Send + Sync + 'a,
) -> Compiled<'a, N, O> {
    Compiled { function: Function::new(Box::new(move |inputs| on_lists(&function)(inputs))), outputs: PhantomData }
}

/// As [`compile`], for any number of inputs. Another number traces again.
///
/// ```
/// use frit::prelude::*;
///
/// let mean = frit::compile_vec(|inputs| Ok(Tensor::stack(inputs, 0).mean(0)));
/// assert_eq!(mean.call([1.0, 2.0, 6.0])?.item::<f32>()?, 3.0);
/// # frit::Result::Ok(())
/// ```
pub fn compile_vec<'a, O: Outputs>(
    function: impl Fn(Vec<Tensor>) -> Result<O> + Send + Sync + 'a,
) -> CompiledVec<'a, O> {
    let on_list = move |inputs| on_lists(|[]| function(inputs))(Vec::new());
    CompiledVec { function: Function::new(Box::new(on_list)), outputs: PhantomData }
}

/// A function of `N` tensors, from [`compile`].
///
/// Threads may share it. Calls that set the same `Var` run one after the other, and the rest run side by side. The
/// exception is a call that must run the closure itself, because a gradient goes on into the history of an input.
pub struct Compiled<'a, const N: usize, O = Tensor> {
    function: Function<'a>,
    outputs: PhantomData<fn() -> O>,
}

/// A function of any number of tensors, from [`compile_vec`]. It is otherwise like [`Compiled`].
pub struct CompiledVec<'a, O = Tensor> {
    function: Function<'a>,
    outputs: PhantomData<fn() -> O>,
}

macro_rules! methods {
    ($inputs:ty) => {
        /// Makes one axis of one input symbolic, so that one trace serves all its sizes. Axes of one name must have the
        /// same size in each call.
        ///
        /// Where the closure asks something about the size, as broadcasting asks whether it is 1, a call for which the
        /// answer differs traces again.
        #[must_use]
        pub fn dynamic(mut self, input: usize, axis: impl Axis, name: impl Into<String>) -> Self {
            self.function.make_dynamic(Dynamic { input, axis: axis.number(), name: name.into() });
            self
        }

        /// Wherever the function does what `pattern` does, has it do `replacement` on the same tensors instead.
        ///
        /// `examples` are any tensors that `pattern` accepts. Only their shapes and dtypes are used, to learn what to
        /// look for, and it is found at other sizes too. Rules apply in the order given, after gradients are taken.
        ///
        /// ```
        /// use frit::prelude::*;
        ///
        /// let softplus = frit::compile(|[x]| Ok((x.exp() + 1).log() * 2));
        /// assert_eq!(softplus.call([200.0])?.item::<f32>()?, f32::INFINITY);
        ///
        /// let stable = softplus.rewrite([0.0], |[x]| Ok((x.exp() + 1).log()), |[x]| Ok(x.softplus()));
        /// assert_eq!(stable.call([200.0])?.item::<f32>()?, 400.0);
        /// # frit::Result::Ok(())
        /// ```
        #[must_use]
        #[track_caller]
        pub fn rewrite<const M: usize>(
            mut self,
            examples: [impl Operand; M],
            pattern: impl Fn([Tensor; M]) -> Result<Tensor> + Send + Sync + 'a,
            replacement: impl Fn([Tensor; M]) -> Result<Tensor> + Send + Sync + 'a,
        ) -> Self {
            self.function.add_rule(Rewrite::new(named("rewrite", || tensors(examples)), pattern, replacement));
            self
        }

        /// Runs the function. Its results have been computed when it returns, and so have the `Var`s that it sets.
        /// After an error no `Var` has changed.
        ///
        /// The results can be differentiated, which computes the forward pass again. Inside another transform, the call
        /// is just a call of the closure.
        #[track_caller]
        pub fn call(&self, inputs: $inputs) -> Result<O> {
            let outcome = with_values("compile", inputs, |inputs| self.function.call(inputs));
            outcome.inspect_err(|error| self.function.note_failure(error)).map(O::from_list)
        }

        /// As [`explain`](crate::explain), for the plan that a call on these inputs would run.
        ///
        /// It traces if it must, and computes the inputs and the constants. It sets no `Var`.
        #[track_caller]
        pub fn explain(&self, inputs: $inputs) -> Result<Report> {
            with_values("explain", inputs, |inputs| self.function.report(inputs, false))
        }

        /// As [`profile`](crate::profile), for that plan. It sets no `Var` either.
        #[track_caller]
        pub fn profile(&self, inputs: $inputs) -> Result<Report> {
            with_values("profile", inputs, |inputs| self.function.report(inputs, true))
        }
    };
}

impl<'a, const N: usize, O: Outputs> Compiled<'a, N, O> {
    methods!(impl Inputs<N>);
}

impl<'a, O: Outputs> CompiledVec<'a, O> {
    methods!(impl IntoIterator<Item = impl Operand>);
}

impl<const N: usize, O> fmt::Debug for Compiled<'_, N, O> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Compiled").field("traces", &self.function.traces().len()).finish_non_exhaustive()
    }
}

impl<O> fmt::Debug for CompiledVec<'_, O> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CompiledVec").field("traces", &self.function.traces().len()).finish_non_exhaustive()
    }
}
