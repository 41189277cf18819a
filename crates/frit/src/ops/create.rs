//! Tensors from data and from nothing.

use frit_ir::backend::HostVector;
use frit_ir::dim::element_count;
use frit_ir::graph::Op;
use frit_ir::{DType, ErrorKind, Layout, Number, Result};
use smallvec::smallvec;

use crate::arguments::Argument;
use crate::device::runtime;
use crate::node::Role;
use crate::node::Stored;
use crate::record::{check_shape, fault, node, record, require};
use crate::{Element, IntoDim, IntoShape, Operand, Tensor};

/// A tensor from nested lists of literals, which become `f32`, `i64` or `bool`.
///
/// ```
/// use frit::prelude::*;
///
/// let x = tensor![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
/// assert_eq!((x.shape()?, x.dtype()?), (vec![2, 3], DType::F32));
/// # frit::Result::Ok(())
/// ```
#[macro_export]
macro_rules! tensor {
    ($($items:tt)*) => {
        $crate::__private::literal([$($items)*])
    };
}

pub trait Literal {
    type Element: Element;

    fn push_sizes(shape: &mut Vec<usize>);
    fn push_elements(self, elements: &mut Vec<Self::Element>);
}

macro_rules! literals {
    ($($type:ty => $element:ty),*) => {$(
        impl Literal for $type {
            type Element = $element;

            fn push_sizes(_: &mut Vec<usize>) {}

            fn push_elements(self, elements: &mut Vec<$element>) {
                elements.push(self as $element);
            }
        }
    )*};
}

// With one integer type, a literal too large for `i32` still compiles.
literals!(f32 => f32, f64 => f32, i64 => i64, bool => bool);

impl<T: Literal, const N: usize> Literal for [T; N] {
    type Element = T::Element;

    fn push_sizes(shape: &mut Vec<usize>) {
        shape.push(N);
        T::push_sizes(shape);
    }

    fn push_elements(self, elements: &mut Vec<T::Element>) {
        self.into_iter().for_each(|item| item.push_elements(elements));
    }
}

/// What `tensor!` calls.
#[track_caller]
pub fn literal<T: Literal>(nested: T) -> Tensor {
    let (mut shape, mut elements) = (Vec::new(), Vec::new());
    T::push_sizes(&mut shape);
    nested.push_elements(&mut elements);
    Tensor::from_vec(elements, shape)
}

/// # Making
impl Tensor {
    /// A tensor of `elements` in row-major order. It keeps their type, and takes the `Vec` without a copy.
    #[track_caller]
    pub fn from_vec<T: Element>(elements: Vec<T>, shape: impl IntoShape) -> Self {
        record("from_vec", || Self::uploaded(elements, shape, true))
    }

    /// As `from_vec`, for a table of an operation's own, which follows the device of what it meets.
    pub(crate) fn table<T: Element>(elements: Vec<T>, shape: impl IntoShape) -> Self {
        Self::uploaded(elements, shape, false).into()
    }

    fn uploaded<T: Element>(elements: Vec<T>, shape: impl IntoShape, is_tied: bool) -> Result<Self> {
        let shape = shape.sizes()?;
        check_shape(&shape)?;
        let (wanted, given) = (element_count(&shape), elements.len());
        require!(wanted == given as i64, Shape, "the shape {shape:?} holds {wanted} elements, not {given}");
        let runtime = runtime()?;
        let (buffer, device) = (runtime.backend.upload(HostVector::new(elements))?, runtime.device);
        Self::from_stored(
            Stored { buffer, layout: Layout::stored(&shape), device },
            T::DTYPE,
            is_tied.then_some(device),
            Role::Computed,
        )
    }

    /// `value` everywhere. A number becomes `f32`, `i64` or `bool`.
    #[track_caller]
    pub fn full(shape: impl IntoShape, value: impl Operand) -> Self {
        record("full", || {
            let shape = shape.sizes()?;
            check_shape(&shape)?;
            match value.argument() {
                number @ Argument::Number(value, dtype) if number.fits(dtype) => {
                    node(Op::Constant(value.to_bits(dtype)), [], dtype, shape)
                }
                other => other.into_tensor().broadcast_to(&shape),
            }
        })
    }

    /// `f32` zeros.
    #[track_caller]
    pub fn zeros(shape: impl IntoShape) -> Self {
        record("zeros", || Ok(Self::full(shape, 0.0)))
    }

    /// `f32` ones.
    #[track_caller]
    pub fn ones(shape: impl IntoShape) -> Self {
        record("ones", || Ok(Self::full(shape, 1.0)))
    }

    /// `value` everywhere, with this tensor's shape and dtype.
    #[track_caller]
    pub fn full_like(&self, value: impl Operand) -> Self {
        record("full_like", || Ok(Self::full(self.value()?.shape().as_slice(), self.cast_source(value.argument()))))
    }

    /// Zeros with this tensor's shape and dtype.
    #[track_caller]
    pub fn zeros_like(&self) -> Self {
        record("zeros_like", || Ok(self.full_like(0)))
    }

    /// Ones with this tensor's shape and dtype.
    #[track_caller]
    pub fn ones_like(&self) -> Self {
        record("ones_like", || Ok(self.full_like(1)))
    }

    /// The `i64` vector from 0 up to `end`, which it leaves out.
    #[track_caller]
    pub fn arange(end: impl IntoDim) -> Self {
        record("arange", || node(Op::Iota, [], DType::I64, smallvec![end.dim()?]))
    }

    /// The numbers from `start` up to `end`, which it leaves out, `step` apart: `i64` if all three are integers, and
    /// otherwise `f32`.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// assert_eq!(Tensor::arange_step(5, 0, -2).to_vec::<i64>()?, [5, 3, 1]);
    /// assert_eq!(Tensor::arange_step(0, 1, 0.25).to_vec::<f32>()?, [0.0, 0.25, 0.5, 0.75]);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn arange_step(start: impl Operand, end: impl Operand, step: impl Operand) -> Self {
        record("arange", || {
            let arguments = [start.argument(), end.argument(), step.argument()];
            let dtype = Argument::common_dtype(&arguments)?;
            if let [Some(start), Some(end), Some(step)] = arguments.each_ref().map(Argument::size)
                && ![start, end, step].iter().all(|size| size.is_number())
            {
                let (span, stride) = if step < 0 { (start - end, step * -1) } else { (end - start, step) };
                require!(span >= 0 && stride > 0, Shape, "cannot go from {start} to {end} in steps of {step}");
                return Ok(Self::arange((span + stride - 1) / stride) * step + start);
            }
            let arguments = arguments.map(Argument::pinned);
            let [Argument::Number(start, _), Argument::Number(end, _), Argument::Number(step, _)] = arguments else {
                return Err(fault(ErrorKind::DType, "takes numbers, not tensors"));
            };
            let [from, to, by] = [start, end, step].map(Number::float);
            let is_reached = ((to - from) / by).is_finite() && (to - from) / by >= 0.0 && by.is_finite();
            require!(is_reached, Shape, "cannot go from {from} to {to} in steps of {by}");
            if dtype.is_float() {
                let positions = Self::arange(((to - from) / by).ceil() as i64).to_dtype(DType::F64);
                return Ok((positions * by + from).to_dtype(dtype));
            }
            require!(arguments.iter().all(|it| it.fits(DType::I64)), DType, "{from}, {to} or {by} is beyond i64");
            // Large integers that differ may be equal as floats.
            let [start, end, step] = [start, end, step].map(Number::integer);
            require!(
                (end - start).signum() != -step.signum(),
                Shape,
                "cannot go from {start} to {end} in steps of {step}"
            );
            let count = (end - start).unsigned_abs().div_ceil(step.unsigned_abs());
            Ok(Self::arange(count as u64) * &arguments[2] + &arguments[0])
        })
    }

    /// The `f32` identity matrix.
    #[track_caller]
    pub fn eye(size: impl IntoDim) -> Self {
        record("eye", || {
            let positions = Self::arange(size);
            Ok(positions.unsqueeze(1).eq(&positions).to_dtype(DType::F32))
        })
    }

    /// `count` evenly spaced `f32` values, from exactly `start` to exactly `end`.
    #[track_caller]
    pub fn linspace(start: impl Into<f64>, end: impl Into<f64>, count: impl IntoDim) -> Self {
        let (start, end) = (start.into(), end.into());
        record("linspace", || {
            let fraction = Self::arange(count).to_dtype(DType::F64) / (count.dim()? - 1).greater(1.into());
            Ok(((1.0 - &fraction) * start + fraction * end).to_dtype(DType::F32))
        })
    }
}
