//! Einstein summation, as a chain of matrix products.

use frit_ir::dim::element_count;
use frit_ir::{Dim, ErrorKind, Result, Shape};

use super::reduce::accumulated;
use crate::arguments::Argument;
use crate::evaluate::with_values;
use crate::node::Value;
use crate::record::{fault, require};
use crate::{Operand, Tensor};

/// Finding the best pair takes time in the cube of this, so more operands are taken a few at a time.
const MOST_CANDIDATES: usize = 12;

/// An axis: a letter, or one of those that `...` stands for, counted from the last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Unnamed(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A tensor with a label for each axis.
struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

impl Tensor {
    /// Multiplies any number of operands and sums over the letters that the result does not name.
    ///
    /// The rules are NumPy's. Without `->`, the result has the letters that occur once, in alphabetical order. `...`
    /// stands for any axes, a letter that is repeated in one operand takes a diagonal, and sizes of 1 broadcast.
    /// Operands meet in pairs, as matrix products, in a greedy order that keeps each step cheap.
    ///
    /// ```
    /// use frit::prelude::*;
    ///
    /// let (query, key) = (Tensor::ones([2, 5, 8]), Tensor::ones([2, 7, 8]));
    /// assert_eq!(Tensor::einsum("bqd,bkd->bqk", [&query, &key]).shape()?, [2, 5, 7]);
    /// assert_eq!(Tensor::einsum("ii", [Tensor::eye(3)]).item::<f32>()?, 3.0);
    /// # frit::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn einsum(equation: &str, operands: impl IntoIterator<Item = impl Operand>) -> Self {
        with_values("einsum", operands, |operands| einsum(equation, operands)).into()
    }
}

fn einsum(equation: &str, operands: &[&Value]) -> Result<Tensor> {
    let (inputs, output) = parse(equation, operands)?;
    let sizes = Sizes::of(&inputs, operands)?;
    let arguments: Vec<_> = operands.iter().map(|&value| Argument::Tensor(Tensor(Ok(value.clone())))).collect();
    let dtype = Argument::common_dtype(&arguments)?;
    let term = |(argument, labels): (Argument, _)| Term { tensor: argument.cast(dtype), labels }.tidied(&sizes);
    let mut terms: Vec<Term> = arguments.into_iter().zip(inputs).map(term).collect::<Result<_>>()?;

    while terms.len() > 1 {
        let candidates = terms.len().min(MOST_CANDIDATES);
        let pairs = (0..candidates).flat_map(|second| (0..second).map(move |first| (first, second)));
        let work = |&(first, second): &(usize, usize)| {
            let extra = terms[second].labels.iter().filter(|label| !terms[first].labels.contains(label));
            terms[first].labels.iter().chain(extra).fold(1i64, |work, &it| work.saturating_mul(sizes.get(it).hint()))
        };
        let (first, second) = pairs.min_by_key(work).unwrap_or((0, 1));
        let (right, left) = (terms.remove(second), terms.remove(first));
        let is_needed = |label: &Label| output.contains(label) || terms.iter().any(|it| it.labels.contains(label));
        let product = left.times(right, &is_needed, &sizes)?;
        terms.insert(first, product);
    }
    let result = terms.remove(0).summed(&|label| output.contains(label))?;
    Ok(result.arranged(&[&output], &sizes)?.reshaped(sizes.shape(&output))?.to_dtype(dtype))
}

/// The labels of each operand, and of the result.
fn parse(equation: &str, operands: &[&Value]) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
    let compact: String = equation.split_whitespace().collect();
    let (inputs, output) = compact.split_once("->").map_or((&compact[..], None), |(left, right)| (left, Some(right)));
    let (named, given) = (inputs.split(',').count(), operands.len());
    require!(named == given, Shape, "{equation:?} names {named} operands, but {given} were given");
    // The letters, with `...` standing for as many axes as `unnamed` says, given the number of letters.
    let labels = |text: &str, unnamed: &dyn Fn(usize) -> usize| -> Result<Vec<Label>> {
        let (before, after) = text.split_once("...").unwrap_or((text, ""));
        if let Some(stray) = before.chars().chain(after.chars()).find(|it| !it.is_ascii_alphabetic()) {
            return Err(fault(
                ErrorKind::Shape,
                format_args!("{stray:?} in {equation:?} is not a letter or one `...`"),
            ));
        }
        let count = if before == text { 0 } else { unnamed(before.len() + after.len()) };
        let middle = (0..count).rev().map(|from_last| Label::Unnamed(std::cmp::Reverse(from_last)));
        Ok(before.chars().map(Label::Letter).chain(middle).chain(after.chars().map(Label::Letter)).collect())
    };
    let input = |(text, operand): (&str, &&Value)| {
        let labels = labels(text, &|letters| operand.rank().saturating_sub(letters))?;
        require!(labels.len() == operand.rank(), Shape, "{text:?} does not name each axis of {:?}", operand.shape());
        Ok(labels)
    };
    let inputs: Vec<Vec<Label>> = inputs.split(',').zip(operands).map(input).collect::<Result<_>>()?;

    let mut all = inputs.concat();
    all.sort_unstable();
    let groups = || all.chunk_by(|left, right| left == right);
    let is_unnamed = |group: &&[Label]| matches!(group[0], Label::Unnamed(_));
    let Some(text) = output else {
        return Ok((inputs, groups().filter(|it| is_unnamed(it) || it.len() == 1).map(|group| group[0]).collect()));
    };
    let output = labels(text, &|_| groups().filter(is_unnamed).count())?;
    for (at, label) in output.iter().enumerate() {
        require!(all.contains(label), Shape, "the result of {equation:?} has {label}, which no operand has");
        require!(!output[..at].contains(label), Shape, "the result of {equation:?} has {label} twice");
    }
    Ok((inputs, output))
}

impl std::fmt::Display for Label {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unnamed(_) => formatter.write_str("an axis of `...`"),
            Self::Letter(letter) => write!(formatter, "`{letter}`"),
        }
    }
}

/// The size of each label whose size is not 1.
struct Sizes(Vec<(Label, Dim)>);

impl Sizes {
    fn of(inputs: &[Vec<Label>], operands: &[&Value]) -> Result<Self> {
        let mut sizes = Self(Vec::new());
        let axes = inputs.iter().zip(operands).flat_map(|(labels, operand)| labels.iter().zip(operand.shape()));
        for (&label, &size) in axes.filter(|axis| *axis.1 != 1) {
            let known = sizes.get(label);
            require!(known == 1 || known == size, Shape, "{label} has both the sizes {known} and {size}");
            sizes.0.extend((known == 1).then_some((label, size)));
        }
        Ok(sizes)
    }

    fn get(&self, label: Label) -> Dim {
        self.0.iter().find(|known| known.0 == label).map_or(Dim::ONE, |known| known.1)
    }

    fn shape(&self, labels: &[Label]) -> Shape {
        labels.iter().map(|&label| self.get(label)).collect()
    }
}

impl Term {
    /// With the diagonal of each repeated label taken, and without the axes of size 1.
    fn tidied(mut self, sizes: &Sizes) -> Result<Self> {
        while let Some((first, second)) = (0..self.labels.len()).find_map(|second| {
            Some((self.labels[..second].iter().position(|label| *label == self.labels[second])?, second))
        }) {
            let (label, lengths) = (self.labels.remove(second), [first, second].map(|axis| self.tensor.size(axis)));
            require!(lengths[0] == lengths[1], Shape, "{label} has both the sizes 1 and {}", sizes.get(label));
            self.tensor = self.tensor.movedim(second, -1).movedim(first, -1).diagonal().movedim(-1, first);
        }
        let shape = self.tensor.value()?.shape();
        let labels = self.labels.iter().zip(shape).filter(|axis| *axis.1 != 1).map(|axis| *axis.0).collect();
        Ok(Self { tensor: self.tensor.squeeze(..), labels })
    }

    fn summed(self, is_kept: &dyn Fn(&Label) -> bool) -> Result<Self> {
        let axes: Vec<usize> = (0..self.labels.len()).filter(|&axis| !is_kept(&self.labels[axis])).collect();
        let tensor = self.tensor.sum(axes).to_dtype(self.tensor.dtype()?);
        Ok(Self { tensor, labels: self.labels.into_iter().filter(is_kept).collect() })
    }

    /// With one axis for each group of labels. Those that it lacks must have size 1.
    fn arranged(&self, groups: &[&[Label]], sizes: &Sizes) -> Result<Tensor> {
        let position = |label: &Label| self.labels.iter().position(|own| own == label);
        let order: Vec<usize> = groups.iter().copied().flatten().filter_map(position).collect();
        self.tensor.permute(order).reshaped(groups.iter().map(|group| element_count(&sizes.shape(group))).collect())
    }

    /// The product, summed over the labels that nothing else needs.
    fn times(self, other: Self, is_needed: &dyn Fn(&Label) -> bool, sizes: &Sizes) -> Result<Self> {
        let left = self.summed(&|label| is_needed(label) || other.labels.contains(label))?;
        let right = other.summed(&|label| is_needed(label) || left.labels.contains(label))?;
        let (shared, rows): (Vec<Label>, Vec<Label>) = left.labels.iter().partition(|it| right.labels.contains(it));
        let (batch, depth): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| is_needed(label));
        let columns: Vec<Label> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();

        // Batch axes stay apart, since merging them could need a copy.
        let stacked = |term: &Self, matrix: [&[Label]; 2]| {
            term.arranged(&batch.chunks(1).chain(matrix).collect::<Vec<_>>(), sizes)
        };
        let (x, y) = (stacked(&left, [&rows, &depth])?, stacked(&right, [&depth, &columns])?);
        let dtype = x.dtype()?;
        // What has no matrix in it is better fused with its neighbours.
        let product = match (depth.is_empty(), rows.is_empty() && columns.is_empty()) {
            (true, _) => x * y,
            (_, true) => (x.to_dtype(accumulated(dtype)) * y.transpose(-1, -2)).sum(-1).to_dtype(dtype),
            _ => x.matmul(y),
        };
        let labels = [batch, rows, columns].concat();
        Ok(Self { tensor: product.reshaped(sizes.shape(&labels))?, labels })
    }
}
