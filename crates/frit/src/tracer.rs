//! What this thread notes while [`compile`](crate::compile) runs a closure.
//!
//! All that may differ between calls enters the graph as a *placeholder*: the inputs, each `Var` when it is first used,
//! symbolic sizes as operands, and the keys of random draws. The closure reads and sets stand-ins for the slots of
//! `Var`s, so tracing changes nothing, and other threads see none of it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use frit_ir::graph::Op;
use frit_ir::scoped::{Scoped, ScopedKey};
use frit_ir::symbols::{self, Bindings};
use frit_ir::{DType, Dim, Number, Result, Shape};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::device::DeviceId;
use crate::generator::Generator;
use crate::node::Role;
use crate::node::panel_shape;
use crate::node::{Content, Type, Unreadable, Value};
use crate::record::{node, node_on, require};
use crate::var::{Slot, WeakVar};
use crate::{Tensor, Var};

thread_local! {
    static SERIAL: Cell<u32> = const { Cell::new(0) };
    static NOTES: Scoped<Notes> = const { Scoped::empty() };
}

/// What a placeholder stands for.
#[derive(Clone, Copy)]
pub(crate) enum Leaf {
    Input(usize),
    /// The value that this one of the trace's `Var`s has when a call begins.
    Var(usize),
    Fed(Fed),
}

/// A number that each call works out.
#[derive(Clone, Copy)]
pub(crate) enum Fed {
    Size(Dim),
    /// One word of the key of the call's random draw with this number.
    Key {
        draw: u64,
        word: usize,
    },
    Seed,
    /// The generator's count of draws, once the call has made this many.
    Draws(u64),
}

impl Fed {
    pub fn bits(self, dtype: DType, bindings: &Bindings, generator: Generator) -> u64 {
        match self {
            Self::Size(size) => Number::Integer(bindings.value(size).into()).to_bits(dtype),
            Self::Key { draw, word } => generator.key(draw).map_or(0, |key| key[word].into()),
            Self::Seed => generator.seed.unwrap_or(0),
            Self::Draws(made) => generator.draws.wrapping_add(made),
        }
    }

    pub fn tensor(self, dtype: DType, bindings: &Bindings, generator: Generator) -> Tensor {
        node(Op::Constant(self.bits(dtype, bindings, generator)), [], dtype, Shape::new()).into()
    }
}

pub(crate) struct UsedVar {
    pub var: Var,
    /// The slot as the trace found it, with a placeholder for its tensor.
    pub before: Slot,
    pub stand_in: Rc<RefCell<Slot>>,
}

/// For an axis of a `Var` of this shape: the size that it had in an earlier trace, if it has been seen to change.
pub(crate) type Changing = dyn Fn(&Var, &[Dim], usize) -> Option<i64>;

pub(crate) struct Notes {
    /// By their identities. The tensors keep those from being reused.
    pub leaves: FxHashMap<(usize, u8), (Leaf, Tensor)>,
    /// The axis that gives each symbol its value.
    pub symbols: Vec<(Leaf, usize)>,
    pub vars: Vec<UsedVar>,
    /// The `Var`s that the closure made, which need no stand-ins, each with its first slot.
    pub born: Vec<(WeakVar, Slot)>,
    /// By address: a position in `vars`, or `None` for one that was born here.
    positions: FxHashMap<usize, Option<usize>>,
    /// What the closure asked to have computed, in order.
    pub evaluated: Vec<Value>,
    /// Whether a backward pass would have gone on into the history of an input, or of a captured tensor.
    pub has_gradient_outside: bool,
    /// The results of `custom_vjp` whose rules may hold tensors or sizes of this trace, and so cannot serve another call.
    pub capturing_rules: Vec<Value>,
    /// The generator as the closure left it.
    pub generator: Generator,
    changing: Box<Changing>,
    shared_symbols: FxHashMap<(i64, i64), Dim>,
}

/// The running trace's, or 0.
#[inline]
pub(crate) fn serial() -> u32 {
    SERIAL.get()
}

/// Runs `body` as the trace with this serial number, inside a trace of symbols.
pub(crate) fn run<T>(serial: u32, changing: Box<Changing>, body: impl FnOnce() -> T) -> (T, Notes) {
    struct Restore(Generator);
    impl Drop for Restore {
        fn drop(&mut self) {
            SERIAL.set(0);
            self.0.install();
        }
    }
    let _plain = Restore(Generator::UNKNOWN.install());
    SERIAL.set(serial);
    let empty = Notes {
        leaves: FxHashMap::default(),
        symbols: Vec::new(),
        vars: Vec::new(),
        born: Vec::new(),
        positions: FxHashMap::default(),
        evaluated: Vec::new(),
        has_gradient_outside: false,
        capturing_rules: Vec::new(),
        generator: Generator::UNKNOWN,
        changing,
        shared_symbols: FxHashMap::default(),
    };
    let (result, notes) = NOTES.during(empty, body);
    (result, Notes { generator: Generator::current(), ..notes })
}

/// `None` outside a trace.
#[inline]
pub(crate) fn with_notes<T>(body: impl FnOnce(&mut Notes) -> T) -> Option<T> {
    if serial() == 0 { None } else { NOTES.inside(body) }
}

pub(crate) fn refuse_reading() -> Result<()> {
    require!(
        serial() == 0,
        Other,
        "cannot read a tensor's value inside a trace of `compile`, where there is none yet: return the tensor, and read \
         it after the call"
    );
    Ok(())
}

/// Says whether a trace took the note.
#[inline]
pub(crate) fn note_evaluation(roots: &[&Value]) -> bool {
    with_notes(|notes| notes.evaluated.extend(roots.iter().copied().cloned())).is_some()
}

pub(crate) fn note_gradient_outside() {
    with_notes(|notes| notes.has_gradient_outside = true);
}

pub(crate) fn note_capturing_rule(result: &Value) {
    with_notes(|notes| notes.capturing_rules.push(result.clone()));
}

pub(crate) fn note_birth(var: &Var) {
    with_notes(|notes| {
        notes.positions.insert(var.address(), None);
        notes.born.push((var.downgrade(), var.lock().clone()));
    });
}

/// A scalar that each call works out.
pub(crate) fn feed(fed: Fed, dtype: DType) -> Tensor {
    let scalar = Type { dtype, shape: Shape::new() };
    with_notes(|notes| notes.placeholder(Leaf::Fed(fed), scalar, None, Role::Computed)).expect("only a trace is fed")
}

/// What the running trace uses in place of the slot of `var`.
#[inline]
pub(crate) fn stand_in(var: &Var) -> Option<Rc<RefCell<Slot>>> {
    with_notes(|notes| {
        let position = notes.positions.get(&var.address()).copied().unwrap_or_else(|| Some(notes.add_var(var)))?;
        Some(notes.vars[position].stand_in.clone())
    })?
}

impl Notes {
    /// A new symbol, which has the size of this axis.
    pub fn symbol(&mut self, leaf: Leaf, axis: usize, size: Dim) -> Dim {
        self.symbols.push((leaf, axis));
        symbols::symbol(size.hint())
    }

    fn placeholder(&mut self, leaf: Leaf, kind: Type, device: Option<DeviceId>, role: Role) -> Tensor {
        let source = Unreadable(
            "a tensor from inside a trace of `compile` has no value outside it, or on another thread: return it from \
             the closure, or keep it in a `Var`",
        );
        let tensor = Tensor::from(node_on(device, None, Content::Unread(Arc::new(source)), smallvec![kind], role));
        self.leaves.extend(tensor.value().map(|value| (value.identity(), (leaf, tensor.clone()))));
        tensor
    }

    /// A placeholder for `value`, but with the sizes of `kind`. That of a quantized one stands for its panels.
    pub fn placeholder_for(&mut self, value: &Value, leaf: Leaf, mut kind: Type, role: Role) -> Tensor {
        let Some(format) = value.quantization() else { return self.placeholder(leaf, kind, value.node.device, role) };
        kind.shape.iter_mut().for_each(|size| *size = size.get().into());
        let panels = Type { dtype: DType::U8, shape: panel_shape(format, &kind.shape) };
        Tensor::from_panels(&self.placeholder(leaf, panels, value.node.device, role), format, kind.shape).into()
    }

    fn add_var(&mut self, var: &Var) -> usize {
        let (mut slot, position) = (var.lock().clone(), self.vars.len());
        if let Ok(value) = slot.tensor.0.clone() {
            let leaf = Leaf::Var(position);
            let size = |(axis, &size): (usize, &Dim)| match (self.changing)(var, value.shape(), axis) {
                _ if slot.is_size && axis == 0 => self.symbol(leaf, axis, size),
                None => Dim::new(size.hint()),
                // Sizes that have moved together so far, such as those of a cache's layers, share a symbol.
                Some(earlier) => self.shared_symbols.get(&(earlier, size.hint())).copied().unwrap_or_else(|| {
                    let symbol = self.symbol(leaf, axis, size);
                    *self.shared_symbols.entry((earlier, size.hint())).or_insert(symbol)
                }),
            };
            let kind = Type { dtype: value.dtype(), shape: value.shape().iter().enumerate().map(size).collect() };
            let parameter = Role::Parameter { var: var.downgrade(), version: slot.version };
            let role = if slot.is_trainable { parameter } else { Role::Computed };
            slot.tensor = self.placeholder_for(&value, leaf, kind, role);
        }
        self.positions.insert(var.address(), Some(position));
        self.vars.push(UsedVar { var: var.clone(), before: slot.clone(), stand_in: Rc::new(RefCell::new(slot)) });
        position
    }
}
