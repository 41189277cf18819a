//! Positions as affine functions of loop axes.

use frit_ir::kernel::{Axis, AxisSet};
use frit_ir::{Dim, Layout, View};
use smallvec::{SmallVec, smallvec};

/// A constant plus a multiple of each of some axes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Affine {
    /// Sorted by axis, and no multiple is zero.
    pub terms: SmallVec<[(Axis, Dim); 2]>,
    pub constant: Dim,
}

/// A position in a tensor: one function for each of its axes.
pub(crate) type Index = Vec<Affine>;

impl Affine {
    pub fn constant(constant: Dim) -> Self {
        Self { terms: smallvec![], constant }
    }

    pub fn axis(axis: Axis) -> Self {
        Self { terms: smallvec![(axis, Dim::ONE)], constant: Dim::ZERO }
    }

    pub fn axes(&self) -> AxisSet {
        self.terms.iter().map(|&(axis, _)| axis).collect()
    }

    pub fn multiple(&self, axis: Axis) -> Dim {
        self.terms.iter().find(|term| term.0 == axis).map_or(Dim::ZERO, |term| term.1)
    }

    pub fn add_term(&mut self, axis: Axis, multiple: Dim) {
        match self.terms.binary_search_by_key(&axis, |term| term.0) {
            Ok(at) if self.terms[at].1 + multiple == 0 => drop(self.terms.remove(at)),
            Ok(at) => self.terms[at].1 = self.terms[at].1 + multiple,
            Err(at) if multiple != 0 => self.terms.insert(at, (axis, multiple)),
            Err(_) => {}
        }
    }

    pub fn add_scaled(&mut self, other: &Self, scale: Dim) {
        self.constant = self.constant + other.constant * scale;
        for &(axis, multiple) in &other.terms {
            self.add_term(axis, multiple * scale);
        }
    }

    /// Replaces `axis` by `axis * inner_size + inner`.
    pub fn split(&mut self, axis: Axis, inner: Axis, inner_size: Dim) {
        if let Some(term) = self.terms.iter_mut().find(|term| term.0 == axis) {
            let multiple = term.1;
            term.1 = multiple * inner_size;
            self.add_term(inner, multiple);
        }
    }

    /// The least and greatest values, given the size of each axis.
    pub fn range(&self, sizes: &[Dim]) -> (Dim, Dim) {
        self.terms.iter().fold((self.constant, self.constant), |(least, greatest), &(axis, multiple)| {
            let reach = multiple * (sizes[axis] - 1);
            if multiple < 0 { (least + reach, greatest) } else { (least, greatest + reach) }
        })
    }

    /// Whether it takes each value in `0..count` exactly once.
    pub fn covers(&self, count: Dim, sizes: &[Dim]) -> bool {
        let mut terms = self.terms.clone();
        terms.sort_by_key(|term| term.1.hint());
        let next = |covered: Dim, &(axis, multiple): &(Axis, Dim)| (multiple == covered).then(|| covered * sizes[axis]);
        self.constant == 0 && terms.iter().try_fold(Dim::ONE, next) == Some(count)
    }
}

pub(crate) fn axes_of(index: &[Affine]) -> AxisSet {
    index.iter().fold(AxisSet::EMPTY, |axes, position| axes | position.axes())
}

/// The position in a view's source.
pub(crate) fn through_view(index: &[Affine], view: &View) -> Index {
    let mut source: Index = view.starts.iter().map(|&start| Affine::constant(start)).collect();
    for (position, step) in index.iter().zip(&view.steps) {
        if let Some((axis, step)) = *step {
            source[axis].add_scaled(position, step);
        }
    }
    source
}

/// The position in an operand of this shape that is being broadcast.
pub(crate) fn through_broadcast(index: &[Affine], shape: &[Dim]) -> Index {
    let positions = index[index.len() - shape.len()..].iter().zip(shape);
    positions.map(|(position, &size)| if size == 1 { Affine::constant(Dim::ZERO) } else { position.clone() }).collect()
}

/// The position in a buffer.
pub(crate) fn address(index: &[Affine], layout: &Layout) -> Affine {
    let mut address = Affine::constant(layout.offset);
    index.iter().zip(&layout.strides).for_each(|(position, &stride)| address.add_scaled(position, stride));
    address
}
