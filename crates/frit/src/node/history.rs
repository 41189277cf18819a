//! What a node remembers so that it can be differentiated or mapped.
//!
//! A node that has been computed lets go of its inputs, unless a gradient may have to pass through it. Then it keeps
//! them as its *recipe*. Setting a trainable `Var` makes all that came from its old value *stale*: those recipes are
//! dropped, so that they pin no memory and the old value can be overwritten in place.

use std::cell::Cell;
use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use frit_ir::Result;
use rustc_hash::FxHashMap;

use super::{Input, Inputs, Node, Type, Value};
use crate::Tensor;
use crate::lock::lock;
use crate::var::WeakVar;

/// The source of everything that depends on a trainable `Var`. A transform's inputs have its serial number instead.
pub(crate) const PARAMETERS: u64 = 0;

/// Rises from node to node, so that sorting by it puts each after its inputs.
pub(crate) fn next_serial() -> u64 {
    static SERIAL: AtomicU64 = AtomicU64::new(PARAMETERS + 1);
    SERIAL.fetch_add(1, Relaxed)
}

/// How this thread records.
#[derive(Clone, Copy)]
pub(crate) struct Mode {
    /// Whether gradients pass through new nodes.
    pub tracks: bool,
    /// Whether a transform is running. It needs its nodes' recipes even if they are stale.
    pub in_transform: bool,
}

thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode { tracks: true, in_transform: false }) };
}

impl Mode {
    pub fn current() -> Self {
        MODE.get()
    }

    pub fn during<T>(self, body: impl FnOnce() -> T) -> T {
        struct Restore(Mode);
        impl Drop for Restore {
            fn drop(&mut self) {
                MODE.set(self.0);
            }
        }
        let _outer = Restore(MODE.replace(self));
        body()
    }
}

type Pull = dyn Fn(&[Tensor], &Tensor, &Tensor) -> Result<Vec<Tensor>> + Send + Sync;

/// From inputs, their result and its gradient, to the gradient of each input.
#[derive(Clone)]
pub(crate) struct Rule(pub Arc<Pull>);

impl Rule {
    pub fn of_arrays<const N: usize>(
        rule: impl Fn(&[Tensor; N], &Tensor, &Tensor) -> Result<[Tensor; N]> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |inputs, result, gradient| {
            rule(inputs.try_into().expect("a rule stays with its inputs"), result, gradient).map(Vec::from)
        }))
    }
}

/// What a node is to a gradient.
#[derive(Clone)]
pub(crate) enum Role {
    /// It passes one on by the rule of its op.
    Computed,
    /// It passes none on.
    Cut,
    /// It is the value that a trainable `Var` had when it had been set `version` times.
    Parameter { var: WeakVar, version: u64 },
    /// It is an input of the transform with this serial number, and otherwise as `Computed`.
    Variable(u64),
    /// It passes one on to its first input unchanged, and to the others by this rule.
    Custom(Rule),
    /// It stands for any item of a batch under `vmap`, and has that batch's source.
    Item(Option<u64>),
    /// It was computed from parameters that have since been set, and has no inputs to show for it.
    Stale,
}

/// Only nodes that have a source or are batched have one.
pub(crate) struct History {
    pub serial: u64,
    pub role: Role,
    /// The earliest thing behind it that a gradient could be asked for.
    pub source: Option<u64>,
    /// Whether it depends on an [`Role::Item`], and so has no one value.
    pub is_batched: bool,
    in_transform: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_stale: bool,
    recipe: Option<Inputs>,
    /// The nodes that become stale with this one.
    users: Vec<Weak<Node>>,
}

impl Node {
    pub fn role(&self) -> Option<&Role> {
        self.history.as_ref().map(|history| &history.role)
    }
}

impl Value {
    pub fn source(&self) -> Option<u64> {
        self.node.history.as_ref()?.source.filter(|_| self.dtype().is_float())
    }

    /// Whether a gradient through it would need a parameter that has since been set.
    pub fn is_stale(&self) -> bool {
        self.source().is_some() && self.node.history.as_ref().is_some_and(|history| history.is_stale())
    }

    pub fn is_batched(&self) -> bool {
        self.node.history.as_ref().is_some_and(|history| history.is_batched)
    }
}

fn values(inputs: &[Input]) -> impl Iterator<Item = &Value> {
    inputs.iter().filter_map(Input::value)
}

impl History {
    #[inline]
    pub fn of(inputs: &[Input], outputs: &[Type], role: Role) -> Option<Box<Self>> {
        let is_plain = matches!(role, Role::Computed) && values(inputs).all(|input| input.node.history.is_none());
        if is_plain { None } else { Self::new(inputs, outputs, role) }
    }

    fn new(inputs: &[Input], outputs: &[Type], role: Role) -> Option<Box<Self>> {
        let Mode { tracks, in_transform } = Mode::current();
        let passes = tracks && outputs.iter().any(|output| output.dtype.is_float());
        let role = if !passes && matches!(role, Role::Computed | Role::Custom(_)) { Role::Cut } else { role };
        let inherited = values(inputs).filter_map(Value::source).min();
        let source = match role {
            Role::Computed | Role::Custom(_) => inherited,
            Role::Cut => None,
            Role::Parameter { .. } | Role::Stale => Some(PARAMETERS),
            Role::Variable(serial) => inherited.or(Some(serial)),
            Role::Item(source) => source,
        };
        let is_batched = matches!(role, Role::Item(_)) || values(inputs).any(Value::is_batched);
        let state = Mutex::new(State { is_stale: matches!(role, Role::Stale), ..State::default() });
        (source.is_some() || is_batched)
            .then(|| Box::new(Self { serial: next_serial(), role, source, is_batched, in_transform, state }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Has `node`, whose history this is, become stale when any of its `inputs` does.
    pub fn follow(&self, node: &Arc<Node>, inputs: &[Input]) {
        if self.source != Some(PARAMETERS) || matches!(self.role, Role::Parameter { .. }) {
            return;
        }
        let mut is_stale = false;
        for input in values(inputs).filter(|input| input.source() == Some(PARAMETERS)) {
            let mut state = input.node.history.as_ref().expect("it has a source").state();
            // A parameter that is never set outlives most of its users.
            if state.users.len() == state.users.capacity() {
                state.users.retain(|user| user.strong_count() > 0);
                let alive = state.users.len();
                state.users.reserve(alive);
            }
            state.users.push(Arc::downgrade(node));
            is_stale |= state.is_stale;
        }
        self.state().is_stale |= is_stale;
    }

    pub fn is_stale(&self) -> bool {
        self.state().is_stale
    }

    pub fn wants_recipe(&self) -> bool {
        self.source.is_some() && !matches!(self.role, Role::Parameter { .. }) && (self.in_transform || !self.is_stale())
    }

    /// Keeps the inputs of a node that has just been computed, or gives them back to be dropped.
    pub fn keep(&self, inputs: Inputs) -> Option<Inputs> {
        if self.wants_recipe() { self.state().recipe.replace(inputs) } else { Some(inputs) }
    }

    pub fn recipe(&self) -> Option<Inputs> {
        self.state().recipe.clone()
    }

    pub fn recipe_mut(&mut self) -> Option<&mut Inputs> {
        self.state.get_mut().unwrap_or_else(PoisonError::into_inner).recipe.as_mut()
    }

    /// Makes a node stale, and all between it and the parameters, which stay as they are.
    pub fn outdate_ancestors(node: &Arc<Node>) {
        let is_between = |node: &Node| {
            let history = node.history.as_ref().filter(|history| history.source == Some(PARAMETERS));
            history.is_some_and(|history| !matches!(history.role, Role::Parameter { .. }))
        };
        let (mut waiting, mut found) = (vec![node.clone()], FxHashMap::default());
        while let Some(node) = waiting.pop() {
            if is_between(&node) && found.insert(Arc::as_ptr(&node), node.clone()).is_none() {
                waiting.extend(node.inputs().iter().flat_map(|inputs| values(inputs)).map(|input| input.node.clone()));
            }
        }
        found.values().for_each(Self::outdate);
    }

    /// Makes a node stale, and all that came from it.
    pub fn outdate(node: &Arc<Node>) {
        // Recipes are dropped last, so that no user dies before it has passed the word on.
        let (mut reached, mut recipes) = (vec![node.clone()], Vec::new());
        while let Some(node) = reached.pop() {
            let Some(history) = &node.history else { continue };
            let mut state = history.state();
            state.is_stale = true;
            recipes.extend(state.recipe.take_if(|_| !history.in_transform));
            let users = mem::take(&mut state.users);
            drop(state);
            reached.extend(users.iter().filter_map(Weak::upgrade));
        }
    }
}
