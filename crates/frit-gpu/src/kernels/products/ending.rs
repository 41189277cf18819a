//! What becomes of each element of a product.

use frit_ir::kernel::{Operation, Store, ValueId};
use frit_ir::plan::{Place, Plan, Step};
use frit_ir::symbols::Bindings;
use frit_ir::{DType, ScalarOp};

use crate::kernels::loops::Nest;
use crate::operand::{Operand, row_major};

/// A step's epilogue, or a nest that only stores the product.
pub struct Ending<'a> {
    /// It stores the product too if anything else wants it.
    pub nest: Nest<'a>,
    /// The value that loads the product, and that a fused kernel has at hand instead.
    pub product: ValueId,
}

impl<'a> Ending<'a> {
    pub fn of(step: &'a Step, result: &Operand, plan: &Plan, bindings: &Bindings) -> Self {
        let Some(epilogue) = step.loops() else {
            let sizes = step.work.epilogue_sizes(&result.sizes);
            let mut nest = Nest::over(&sizes);
            let product = nest.load(&result.viewed(&sizes, &row_major(&sizes)));
            nest.kernel.to_mut().stores.push(Store { access: 0, value: product });
            return Self { nest, product };
        };
        let (buffer, mut nest) = (step.results[0].buffer, Nest::bound(epilogue, &plan.places, bindings));
        let access = epilogue.accesses.iter().position(|access| access.buffer.is_some_and(|it| it.0 == buffer));
        let access = access.expect("an epilogue reads its product");
        let product = epilogue.kernel.values.iter().position(|value| value.operation == Operation::Load(access));
        let product = product.expect("an epilogue loads its product");
        if plan.outputs.iter().any(|output| output.buffer == buffer) {
            nest.kernel.to_mut().stores.push(Store { access, value: product });
        }
        Self { nest, product }
    }

    pub fn dtype(&self) -> DType {
        self.nest.kernel.values[self.product].dtype
    }

    /// The nest to run once the product is in its own buffer, unless there is nothing left to do.
    pub fn afterwards(&self) -> Option<Nest<'a>> {
        let mut nest = self.nest.clone();
        let load = nest.kernel.values[self.product].operation;
        nest.kernel.to_mut().stores.retain(|store| Operation::Load(store.access) != load);
        (!nest.kernel.stores.is_empty()).then_some(nest)
    }

    /// Where the product goes, if all that happens is that it is cast to `dtype`, in its own order and into no input.
    pub fn cast_target(&self, dtype: DType) -> Option<Operand> {
        let ([store], [_, cast]) = (&self.nest.kernel.stores[..], &self.nest.kernel.values[..]) else { return None };
        let target = self.nest.operand(store.access)?;
        let is_input = matches!(target.location, crate::operand::Location::Planned(Place::Input(_)));
        let is_cast = cast.operation == Operation::Map(ScalarOp::Cast) && cast.dtype == dtype;
        (is_cast && target.is_row_major() && !is_input).then_some(target)
    }
}
