//! Operands, and the dtype in which they meet.

use frit_ir::graph::Op;
use frit_ir::{DType, ErrorKind, Number, Result, Shape, dtype, symbols};
use half::{bf16, f16};

use super::for_integers;
use super::sealed::Operand;
use crate::node::Input;
use crate::record::{earliest_error, fault, node};
use crate::tracer::{self, Fed};
use crate::{Dim, Tensor, Var};

#[derive(Clone)]
pub enum Argument {
    Tensor(Tensor),
    /// A number, and the dtype that it has when no tensor gives it one.
    Number(Number, DType),
    /// A size that is symbolic in the running trace. It is promoted as an integer is.
    Size(frit_ir::Dim),
}

impl Argument {
    #[inline]
    pub(crate) fn into_tensor(self) -> Tensor {
        match self {
            Self::Tensor(tensor) => tensor,
            Self::Number(_, dtype) => self.cast(dtype),
            Self::Size(_) => self.cast(DType::I64),
        }
    }

    /// An input of `dtype`. An integer that does not fit wraps.
    #[inline]
    pub(crate) fn wrapped(self, dtype: DType) -> Result<Input> {
        match self {
            Self::Tensor(Tensor(Ok(value))) if value.dtype() == dtype => Ok(Input::Value(value)),
            Self::Tensor(tensor) => tensor.to_dtype(dtype).0.map(Input::Value),
            Self::Number(number, _) => Ok(Input::Scalar(number.to_bits(dtype), dtype)),
            Self::Size(size) => tracer::feed(Fed::Size(size), dtype).0.map(Input::Value),
        }
    }

    /// An input of `dtype`. A number that is out of an integer dtype's range is an error.
    pub(crate) fn exactly(self, dtype: DType) -> Result<Input> {
        if !self.fits(dtype)
            && let Self::Number(number, _) = self.clone().pinned()
        {
            return Err(fault(ErrorKind::DType, format_args!("{} is out of range for {dtype}", number.float())));
        }
        self.wrapped(dtype)
    }

    /// As [`Self::exactly`], as a tensor.
    pub(crate) fn cast(self, dtype: DType) -> Tensor {
        crate::attempt(|| match self.exactly(dtype)? {
            Input::Value(value) => Ok(Tensor(Ok(value))),
            Input::Scalar(bits, _) => node(Op::Constant(bits), [], dtype, Shape::new()),
        })
    }

    pub(crate) fn fits(&self, dtype: DType) -> bool {
        if !self.is_number() || !dtype.is_integer() {
            return true;
        }
        let (least, greatest) = dtype::integer_range(dtype);
        match *self {
            Self::Number(number, _) => !number.is_nan() && (least..=greatest).contains(&number.integer()),
            _ => self.size().is_some_and(|size| size >= least as i64 && size <= greatest.min(i64::MAX.into()) as i64),
        }
    }

    /// An integer, which may be symbolic.
    pub(crate) fn size(&self) -> Option<frit_ir::Dim> {
        match *self {
            Self::Number(Number::Integer(number), DType::I64) => i64::try_from(number).ok().map(frit_ir::Dim::new),
            Self::Size(size) => Some(size),
            _ => None,
        }
    }

    /// With a symbolic size as the number that it is now, to which the trace is then held.
    pub(crate) fn pinned(self) -> Self {
        if let Self::Size(size) = self { size.get().argument() } else { self }
    }

    /// PyTorch's rule. Tensors with axes decide, then scalar tensors, then numbers, and each of the later ones only
    /// if it is of a higher kind.
    pub(crate) fn common_dtype(arguments: &[Self]) -> Result<DType> {
        earliest_error(
            arguments.iter().filter_map(|it| if let Self::Tensor(tensor) = it { Some(tensor) } else { None }),
        )?;
        let mut by_standing: [Option<DType>; 3] = [None; 3];
        for argument in arguments {
            let (standing, dtype) = match argument {
                Self::Tensor(tensor) => tensor.value().map(|value| (usize::from(value.rank() == 0), value.dtype()))?,
                Self::Number(_, dtype) => (2, *dtype),
                Self::Size(_) => (2, DType::I64),
            };
            by_standing[standing] = Some(by_standing[standing].map_or(Ok(dtype), |other| promote(other, dtype))?);
        }
        let higher_kind = |first: DType, later| if dtype::kind(later) > dtype::kind(first) { later } else { first };
        Ok(by_standing.into_iter().flatten().reduce(higher_kind).unwrap_or(DType::F32))
    }

    pub(crate) fn is_number(&self) -> bool {
        !matches!(self, Self::Tensor(_))
    }
}

fn promote(left: DType, right: DType) -> Result<DType> {
    dtype::promote(left, right).ok_or_else(|| {
        fault(ErrorKind::DType, format_args!("no dtype holds both {left} and {right}: use `to_dtype` on one"))
    })
}

macro_rules! operands {
    ($($type:ty, |$value:ident| $argument:expr;)*) => {$(
        impl Operand for $type {
            #[inline]
            fn argument(self) -> Argument {
                let $value = self;
                $argument
            }
        }
    )*};
}

operands! {
    Argument, |argument| argument;
    Tensor, |tensor| Argument::Tensor(tensor);
    Var, |var| Argument::Tensor(var.get());
    bool, |flag| Argument::Number(flag.into(), DType::Bool);
    f64, |number| Argument::Number(Number::Float(number), DType::F32);
    f32, |number| f64::from(number).argument();
    f16, |number| f64::from(number).argument();
    bf16, |number| f64::from(number).argument();
    Dim, |size| size.inner().map_or_else(|error| Tensor(Err(error)).argument(), Operand::argument);
    frit_ir::Dim, |size| if symbols::varies(size) { Argument::Size(size) } else { size.hint().argument() };
}

macro_rules! integers {
    ($($type:ty)*) => {
        operands! { $($type, |number| Argument::Number(Number::Integer(number as i128), DType::I64);)* }
    };
}

for_integers!(integers);

impl<T: Operand + Clone> Operand for &T {
    #[inline]
    fn argument(self) -> Argument {
        self.clone().argument()
    }
}
