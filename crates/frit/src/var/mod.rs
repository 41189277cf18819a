//! The one thing that changes.

mod transactions;

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::{fmt, mem};

pub(crate) use self::transactions::{all_or_nothing, is_journalled};
use crate::evaluate::settle_with_its_inputs;
use crate::host_call::refuse_in_host_op;
use crate::lock::lock;
use crate::node::Value;
use crate::node::{History, Role};
use crate::record::{named, require};
use crate::{Operand, Result, Tensor, tracer};

/// A shared slot that holds a tensor: a trainable parameter, or state such as a key-value cache. A clone is the same
/// slot.
///
/// A pending tensor in a `Var` is stored by the first evaluation that needs it or shares work with it. If nothing else
/// holds the tensor that it replaced, that one's memory is updated in place.
///
/// ```
/// use frit::prelude::*;
///
/// let cache = Var::new(Tensor::zeros([4]));
/// cache.set(cache.get().slice_set(s![1], 7))?;
/// assert_eq!((&cache * 2).to_vec::<f32>()?, [0.0, 14.0, 0.0, 0.0]);
/// # frit::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Var(Arc<Mutex<Slot>>);

/// How a parameter's value names its `Var`, which holds it.
#[derive(Clone, Default)]
pub(crate) struct WeakVar(Weak<Mutex<Slot>>);

#[derive(Clone)]
pub(crate) struct Slot {
    pub tensor: Tensor,
    pub is_trainable: bool,
    /// Whether it has ever been trainable, which tells a frozen weight from plain state.
    pub is_parameter: bool,
    /// Whether it belongs to a `DimVar`.
    pub is_size: bool,
    /// How many times its tensor has been replaced.
    pub version: u64,
    /// How many times its values have changed, which a compiled call may do without replacing a tensor that no one saw.
    pub edition: u64,
}

impl Slot {
    /// `tensor` as this slot would hold it: without its history, and perhaps as the start of a new one.
    fn adopted(&self, tensor: &Tensor, var: WeakVar, version: u64) -> Result<Tensor> {
        let value = tensor.value()?;
        require!(!value.is_batched(), Other, "inside `vmap`, a tensor stands for a whole batch and cannot be kept");
        require!(
            value.dtype().is_float() || !self.is_trainable,
            DType,
            "only floats are trainable, not {}",
            value.dtype()
        );
        let adopted =
            if self.is_trainable { tensor.in_role(Role::Parameter { var, version }, &[])? } else { tensor.detach() };
        adopted.value()?.storage().node.want();
        Ok(adopted)
    }

    pub fn set_trainable(&mut self, var: &Var, is_trainable: bool) {
        if self.is_trainable != is_trainable && self.tensor.dtype().is_ok_and(|dtype| dtype.is_float()) {
            (self.is_trainable, self.is_parameter) = (is_trainable, true);
            self.tensor = self.adopted(&self.tensor, var.downgrade(), self.version).into();
        }
    }

    /// Gives the old tensor, and the new one as it is held.
    pub fn replace(&mut self, var: &Var, tensor: &Tensor) -> Result<(Tensor, Value)> {
        let new = self.adopted(tensor, var.downgrade(), self.version + 1)?;
        (self.version, self.edition) = (self.version + 1, self.edition + 1);
        let old = mem::replace(&mut self.tensor, new.clone());
        old.0.iter().for_each(|old| History::outdate(&old.node));
        Ok((old, new.0?))
    }
}

impl Var {
    /// A slot for state that is not trained.
    #[track_caller]
    pub fn new(tensor: impl Operand) -> Self {
        named("Var::new", || Self::holding(tensor.tensor(), false))
    }

    /// A trainable slot, for which [`backward`](Tensor::backward) gives a gradient. It holds floats.
    #[track_caller]
    pub fn param(tensor: impl Operand) -> Self {
        named("Var::param", || Self::holding(tensor.tensor(), true))
    }

    pub(crate) fn of_size(tensor: Tensor) -> Self {
        let var = Self::holding(tensor, false);
        var.lock().is_size = true;
        var
    }

    fn holding(tensor: Tensor, is_trainable: bool) -> Self {
        let var = Self(Arc::new_cyclic(|weak| {
            let slot =
                Slot { tensor, is_trainable, is_parameter: is_trainable, is_size: false, version: 0, edition: 0 };
            Mutex::new(Slot { tensor: slot.adopted(&slot.tensor, WeakVar(weak.clone()), 0).into(), ..slot })
        }));
        tracer::note_birth(&var);
        var
    }

    /// The tensor that it holds now. A later `set` does not change the result.
    pub fn get(&self) -> Tensor {
        self.with_slot(|slot| slot.tensor.clone()).into()
    }

    /// Replaces the tensor, computing nothing. No gradient passes back into where the new one came from.
    ///
    /// Shape and dtype may change. A failed tensor is refused with its error.
    #[track_caller]
    pub fn set(&self, tensor: impl Operand) -> Result<()> {
        named("set", || {
            let (_, new) = self.replace(&tensor.tensor())?;
            settle_with_its_inputs(&new.storage());
            Ok(())
        })
    }

    /// Whether [`backward`](Tensor::backward) gives a gradient for it.
    pub fn is_trainable(&self) -> bool {
        self.with_slot(|slot| slot.is_trainable).unwrap_or_default()
    }

    /// Freezes it or makes it trainable, for the operations that are recorded from now on.
    ///
    /// One that does not hold floats stays frozen.
    #[track_caller]
    pub fn set_trainable(&self, is_trainable: bool) {
        let _ = named("set_trainable", || self.change(|slot| slot.set_trainable(self, is_trainable)));
    }

    pub(crate) fn is_parameter(&self) -> bool {
        self.with_slot(|slot| slot.is_parameter).unwrap_or_default()
    }

    /// As `set`, for a caller that cannot return an error. The next to read it gets a failed tensor instead.
    pub(crate) fn set_or_fail(&self, tensor: &Tensor) {
        if let Err(error) = self.replace(tensor) {
            let _ = self.change(|slot| slot.tensor = Tensor(Err(error)));
        }
    }

    /// As `set`, for a tensor that no evaluation need go out of its way to store.
    pub(crate) fn set_unneeded(&self, tensor: &Tensor) -> Result<()> {
        self.replace(tensor).map(drop)
    }

    fn replace(&self, tensor: &Tensor) -> Result<(Tensor, Value)> {
        self.change(|slot| slot.replace(self, tensor))?
    }

    /// As `with_slot`, for a change that may have to be undone.
    fn change<T>(&self, body: impl FnOnce(&mut Slot) -> T) -> Result<T> {
        self.with_slot(|slot| {
            transactions::note(self, slot);
            body(slot)
        })
    }

    /// The same for every clone, and for no other `Var` that is alive.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn version(&self) -> u64 {
        self.with_slot(|slot| slot.version).unwrap_or_default()
    }

    pub(crate) fn downgrade(&self) -> WeakVar {
        WeakVar(Arc::downgrade(&self.0))
    }

    /// Inside a trace, `body` is given the trace's own copy of the slot. The only error also fails the `host_op` that
    /// caused it, so it may be dropped.
    fn with_slot<T>(&self, body: impl FnOnce(&mut Slot) -> T) -> Result<T> {
        refuse_in_host_op("use a `Var`: pass it as an input")?;
        Ok(match tracer::stand_in(self) {
            Some(stand_in) => body(&mut stand_in.borrow_mut()),
            None => body(&mut self.lock()),
        })
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Slot> {
        lock(&self.0)
    }
}

impl WeakVar {
    pub fn upgrade(&self) -> Option<Var> {
        self.0.upgrade().map(Var)
    }
}

/// Whether they are the same slot, whatever they hold.
impl PartialEq for Var {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Var {}

impl std::hash::Hash for Var {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.address().hash(state);
    }
}

impl fmt::Debug for Var {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Var").field(&self.get()).finish()
    }
}
