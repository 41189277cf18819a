//! A loop nest in plain numbers, and the edits that make one out of another.

use std::borrow::Cow;

use frit_ir::kernel::{Axis, AxisSet, Kernel, Operation, Store, Value, ValueId};
use frit_ir::plan::{LoopNest, Place};
use frit_ir::symbols::Bindings;
use frit_ir::{DType, Layout, PerAxis, ReduceOp, ScalarOp};

use crate::operand::{Location, Operand};
use crate::signature::Arguments;

pub const NEAR_BITS: u32 = 29;

#[derive(Clone)]
pub struct Access {
    /// `None` if the kernel wants only the position.
    pub memory: Option<(Location, DType)>,
    pub strides: PerAxis<i64>,
    pub offset: i64,
}

#[derive(Clone)]
pub struct Nest<'a> {
    pub kernel: Cow<'a, Kernel>,
    pub sizes: PerAxis<i64>,
    pub accesses: Vec<Access>,
    pub scalars: &'a [usize],
}

impl<'a> Nest<'a> {
    pub fn bound(nest: &'a LoopNest, places: &[Place], bindings: &Bindings) -> Self {
        let bind = |dims: &[_]| dims.iter().map(|&dim| bindings.value(dim)).collect();
        let accesses = nest.accesses.iter().map(|access| Access {
            memory: access.buffer.map(|(buffer, dtype)| (Location::Planned(places[buffer]), dtype)),
            strides: bind(&access.strides),
            offset: bindings.value(access.offset),
        });
        let kernel = Cow::Borrowed(&nest.kernel);
        Self { kernel, sizes: bind(&nest.sizes), accesses: accesses.collect(), scalars: &nest.scalars }
    }

    /// One that does nothing yet, with these parallel axes.
    pub fn over(sizes: &[i64]) -> Self {
        let kernel =
            Kernel { levels: vec![(0..sizes.len()).filter(|&axis| sizes[axis] != 1).collect()], ..Kernel::default() };
        Self { kernel: Cow::Owned(kernel), sizes: sizes.into(), accesses: Vec::new(), scalars: &[] }
    }

    pub fn count(&self, axes: AxisSet) -> i64 {
        axes.iter().map(|axis| self.sizes[axis]).product()
    }

    pub fn operand(&self, access: usize) -> Option<Operand> {
        let Access { memory, strides, offset } = self.accesses[access].clone();
        memory.map(|(at, dtype)| Operand::new(at, dtype, Layout { shape: self.sizes.clone(), strides, offset }))
    }

    /// The arguments of its rendering, but for its sizes. `lanes` is the width of each access.
    pub fn describe(&self, arguments: &mut Arguments, lanes: impl Fn(usize) -> usize) {
        arguments.scalars(self.scalars);
        for (number, Access { strides, offset, .. }) in self.accesses.iter().enumerate() {
            let is_store = self.kernel.stores.iter().any(|store| store.access == number);
            match self.operand(number) {
                Some(operand) => arguments.vectors(format_args!("a{number}"), &operand, lanes(number), is_store),
                // In two parts, so that the far end of a long range does not make every position wide.
                None => {
                    arguments.number(format_args!("a{number}_far"), offset >> NEAR_BITS);
                    arguments.number(format_args!("a{number}_offset"), offset & ((1 << NEAR_BITS) - 1));
                }
            }
            for axis in self.kernel.accesses[number].iter() {
                arguments.number(format_args!("a{number}_stride{axis}"), strides[axis]);
            }
            let moves = self.sizes.iter().zip(strides).map(|(size, stride)| (size - 1).saturating_mul(stride.abs()));
            arguments.reach(moves.fold(0, i64::saturating_add));
        }
    }

    /// An axis that nothing moves along yet.
    pub fn add_axis(&mut self, size: i64) -> Axis {
        self.sizes.push(size);
        self.accesses.iter_mut().for_each(|access| access.strides.push(0));
        self.sizes.len() - 1
    }

    /// Takes an outer axis of size `parts` off `axis`, as one more parallel axis.
    pub fn split(&mut self, axis: Axis, parts: i64) -> Axis {
        let (outer, kernel) = (self.add_axis(parts), self.kernel.to_mut());
        self.sizes[axis] /= parts;
        kernel.levels[0] = kernel.levels[0] | AxisSet::of(outer);
        for (access, axes) in self.accesses.iter_mut().zip(&mut kernel.accesses).filter(|it| it.1.contains(axis)) {
            (access.strides[outer], *axes) = (access.strides[axis] * self.sizes[axis], *axes | AxisSet::of(outer));
        }
        outer
    }

    /// `operand` has a stride for each axis of the nest.
    fn add_access(&mut self, operand: &Operand) -> usize {
        let Operand { location, dtype, ref strides, offset, .. } = *operand;
        self.kernel.to_mut().accesses.push((0..strides.len()).filter(|&axis| strides[axis] != 0).collect());
        self.accesses.push(Access { memory: Some((location, dtype)), strides: strides.clone(), offset });
        self.accesses.len() - 1
    }

    pub fn add(&mut self, operation: Operation, operands: &[ValueId], dtype: DType) -> ValueId {
        self.kernel.to_mut().values.push(Value { operation, operands: operands.into(), dtype });
        self.kernel.values.len() - 1
    }

    pub fn load(&mut self, operand: &Operand) -> ValueId {
        let access = self.add_access(operand);
        self.add(Operation::Load(access), &[], operand.dtype)
    }

    pub fn load_as(&mut self, operand: &Operand, dtype: DType) -> ValueId {
        let value = self.load(operand);
        self.add(Operation::Map(ScalarOp::Cast), &[value], dtype)
    }

    /// The sum over `axis` of the products of two operands' elements.
    pub fn dot(&mut self, factors: [&Operand; 2], axis: Axis, dtype: DType) -> ValueId {
        let factors = factors.map(|factor| self.load_as(factor, dtype));
        let term = self.add(Operation::Map(ScalarOp::Mul), &factors, dtype);
        self.add(Operation::Reduce(ReduceOp::Sum, axis), &[term], dtype)
    }

    pub fn store(&mut self, operand: &Operand, value: ValueId) {
        let access = self.add_access(operand);
        self.kernel.to_mut().stores.push(Store { access, value });
    }

    /// Makes the values anew, in order. Where `replacement` adds values and gives one, that stands for the old one.
    /// Then drops all that no store needs.
    pub fn substitute(&mut self, mut replacement: impl FnMut(&mut Self, ValueId) -> Option<ValueId>) {
        let mut renamed = Vec::new();
        for (id, mut value) in std::mem::take(&mut self.kernel.to_mut().values).into_iter().enumerate() {
            value.operands.iter_mut().for_each(|operand| *operand = renamed[*operand]);
            let replaced = replacement(self, id);
            renamed.push(replaced.unwrap_or_else(|| self.add(value.operation, &value.operands, value.dtype)));
        }
        self.kernel.to_mut().stores.iter_mut().for_each(|store| store.value = renamed[store.value]);
        self.prune();
    }

    /// Drops the values and accesses that no store needs.
    pub fn prune(&mut self) {
        let kernel = self.kernel.to_mut();
        let (mut values, mut accesses) = (vec![false; kernel.values.len()], vec![false; self.accesses.len()]);
        kernel.stores.iter().for_each(|store| (values[store.value], accesses[store.access]) = (true, true));
        for (id, value) in kernel.values.iter().enumerate().rev() {
            let is_needed = values[id];
            value.operands.iter().for_each(|&operand| values[operand] |= is_needed);
            if let Operation::Load(access) | Operation::Index(access) = value.operation {
                accesses[access] |= is_needed;
            }
        }
        let (value_ids, access_ids) = (keep(&mut kernel.values, &values), keep(&mut kernel.accesses, &accesses));
        keep(&mut self.accesses, &accesses);
        for value in &mut kernel.values {
            value.operands.iter_mut().for_each(|operand| *operand = value_ids[*operand]);
            if let Operation::Load(access) | Operation::Index(access) = &mut value.operation {
                *access = access_ids[*access];
            }
        }
        for store in &mut kernel.stores {
            *store = Store { access: access_ids[store.access], value: value_ids[store.value] };
        }
    }
}

/// Keeps the items that are wanted, and gives the new position of each.
fn keep<T>(items: &mut Vec<T>, is_wanted: &[bool]) -> Vec<usize> {
    let mut wishes = is_wanted.iter();
    items.retain(|_| wishes.next() == Some(&true));
    is_wanted
        .iter()
        .scan(0, |count, &is_wanted| Some(std::mem::replace(count, *count + usize::from(is_wanted))))
        .collect()
}
