//! Small arrays that are known while recording: constants, shapes, and what is computed from them.

use frit::{DType, Dim, Tensor, Var};

use super::{MOST_AXES, Number, broadcast};

/// Enough for the pads of any tensor.
pub const MOST_ON_HOST: usize = 2 * MOST_AXES;

#[derive(Clone)]
pub struct Host {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub numbers: Vec<Number>,
    /// Whether it depends on the size of a tensor. Such numbers must not decide the shape of another `Host`.
    pub is_measured: bool,
    /// The same elements as a tensor, for a constant.
    stored: Option<Var>,
}

impl Host {
    pub fn new(dtype: DType, shape: Vec<usize>, numbers: Vec<Number>) -> Self {
        Self { dtype, shape, numbers, is_measured: false, stored: None }
    }

    pub fn scalar(dtype: DType, number: impl Into<Number>) -> Self {
        Self::new(dtype, Vec::new(), vec![number.into()])
    }

    pub fn vector(dtype: DType, numbers: impl IntoIterator<Item = Number>) -> Self {
        let numbers = Vec::from_iter(numbers);
        Self::new(dtype, vec![numbers.len()], numbers)
    }

    pub fn stored_in(self, var: Var) -> Self {
        Self { stored: Some(var), ..self }
    }

    pub fn measured(self, is_measured: bool) -> Self {
        Self { is_measured, ..self }
    }

    pub fn sizes(&self) -> Vec<Dim> {
        self.shape.iter().map(|&size| size.into()).collect()
    }

    pub fn tensor(&self) -> Tensor {
        match (&self.numbers[..], &self.stored) {
            ([], _) => Number::from(0).fill(&self.sizes(), self.dtype),
            ([number, rest @ ..], _)
                if rest
                    .iter()
                    .all(|other| !self.is_measured && matches!(other, Number::Whole(_)) && other == number) =>
            {
                number.fill(&self.sizes(), self.dtype)
            }
            (_, Some(var)) => var.get().reshape(&self.shape),
            (numbers, None) => {
                Tensor::stack(numbers.iter().map(|number| number.fill(&[], self.dtype)), 0).reshape(&self.shape)
            }
        }
    }

    /// `sizes` as the shape of a `Host`, if they are valid and small enough.
    pub fn fitting(sizes: &[Dim]) -> Option<Vec<usize>> {
        let shape: Vec<usize> = sizes.iter().map(|size| size.get().ok()).collect::<Option<_>>()?;
        let bound = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)))?;
        (bound <= MOST_ON_HOST && shape.len() <= 8).then_some(shape)
    }

    /// The array of `shape` that has `element(position)` at each position.
    pub fn tabulate(
        dtype: DType,
        shape: Vec<usize>,
        mut element: impl FnMut(&mut [usize]) -> Option<Number>,
    ) -> Option<Self> {
        let mut position = vec![0; shape.len()];
        let at = |mut offset: usize| {
            for (place, size) in position.iter_mut().zip(&shape).rev() {
                (*place, offset) = (offset % size, offset / size);
            }
            element(&mut position)
        };
        let numbers = (0..shape.iter().product()).map(at).collect::<Option<_>>()?;
        Some(Self::new(dtype, shape, numbers))
    }

    /// The element at `position` of any shape that this broadcasts to.
    pub fn at(&self, position: &[usize]) -> Number {
        let places = &position[position.len() - self.shape.len()..];
        self.numbers[places.iter().zip(&self.shape).fold(0, |offset, (place, size)| offset * size + place % size)]
    }

    /// An array of `sizes`, where `source` changes each position to the one here that it comes from.
    pub fn rearranged(&self, sizes: &[Dim], source: impl Fn(&mut [usize])) -> Option<Self> {
        let moved = Self::tabulate(self.dtype, Self::fitting(sizes)?, |position| {
            source(position);
            Some(self.at(position))
        });
        Some(moved?.measured(self.is_measured))
    }

    /// Applies `rule` to the broadcast elements. Gives nothing if it has no answer for one of them.
    pub fn zip<const N: usize>(
        operands: [&Self; N],
        dtype: DType,
        rule: impl Fn([Number; N]) -> Option<Number>,
    ) -> Option<Self> {
        let sizes = operands.iter().try_fold(Vec::new(), |sizes, host| broadcast(&sizes, &host.sizes()).ok())?;
        let element = |position: &mut [usize]| rule(operands.map(|host| host.at(position)))?.cast(dtype);
        let result = Self::tabulate(dtype, Self::fitting(&sizes)?, element)?;
        Some(result.measured(operands.iter().any(|host| host.is_measured)))
    }
}
