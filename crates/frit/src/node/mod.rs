//! The lazy graph behind tensors.

mod backlog;
mod history;
mod quantized;
mod reuse;

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use frit_ir::backend::Buffer;
use frit_ir::graph::{Op, Origin};
use frit_ir::{DType, Error, Layout, Result, ScalarOp, Shape};
use smallvec::SmallVec;

use self::backlog::{Backlog, SharedBacklog};
pub(crate) use self::history::{History, Mode, PARAMETERS, Role, Rule, next_serial};
pub(crate) use self::quantized::{panel_count, panel_shape, row_count};
pub(crate) use self::reuse::release;
use crate::Tensor;
use crate::device::DeviceId;
use crate::lock::lock;
use crate::tracer;

/// One output of a node.
#[derive(Clone)]
pub(crate) struct Value {
    pub node: Arc<Node>,
    pub port: u8,
}

#[derive(Clone)]
pub(crate) struct Type {
    pub dtype: DType,
    pub shape: Shape,
}

#[derive(Clone)]
pub(crate) struct Stored {
    pub buffer: Buffer,
    pub layout: Layout<i64>,
    pub device: DeviceId,
}

/// Row-major bytes that are read when they are first needed.
pub(crate) trait Source: Send + Sync {
    fn read(&self, target: &mut [u8]) -> Result<()>;
}

/// The source of a tensor that only stands for others. It holds the reason.
pub(crate) struct Unreadable(pub &'static str);

impl Source for Unreadable {
    fn read(&self, _: &mut [u8]) -> Result<()> {
        Err(Error::msg(self.0))
    }
}

#[derive(Clone)]
pub(crate) enum Input {
    Value(Value),
    /// The bits of a number, which is too common an operand to be given a node of its own.
    Scalar(u64, DType),
}

pub(crate) type Inputs = SmallVec<[Input; 3]>;

pub(crate) enum Content {
    Pending(Inputs),
    Unread(Arc<dyn Source>),
    /// One for each output. The inputs have been let go, or moved to the node's history.
    Stored(Box<[Stored]>),
}

/// An operation with a number, on a temporary that nothing else saw and that so needed no node of its own.
pub(crate) struct Link {
    pub op: ScalarOp,
    /// Of the node's dtype.
    pub bits: u64,
    /// Which operand the number is.
    pub side: u8,
    pub origin: Origin,
}

pub(crate) struct Node {
    /// `None` if it never was pending.
    pub op: Option<Op>,
    pub outputs: SmallVec<[Type; 1]>,
    pub origin: Origin,
    /// What is done to the result of `op`. Only a map with no history and no trace has any.
    pub tail: Vec<Link>,
    pub history: Option<Box<History>>,
    /// `None` if it comes from no data.
    pub device: Option<DeviceId>,
    /// The trace of `compile` that recorded it, or 0.
    pub trace: u32,
    content: Mutex<Content>,
    /// Whether to store it if an evaluation computes it and leaves it alive.
    pub wanted: AtomicBool,
    /// Whether an evaluation that will store it is under way. Changed only under the capture lock.
    pub running: AtomicBool,
    /// Whether that evaluation calls functions on the host.
    pub runs_with_host: AtomicBool,
    /// The capture that last saw it, and its position there.
    pub mark: AtomicU64,
    backlog: SharedBacklog,
}

impl Value {
    #[inline]
    pub fn kind(&self) -> &Type {
        &self.node.outputs[usize::from(self.port)]
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.kind().dtype
    }

    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.kind().shape
    }

    /// Puts other values of the same type in a stored tensor that nothing else can see.
    pub fn refill(&self, new: Stored) {
        if let Content::Stored(outputs) = &mut *self.node.content() {
            outputs[usize::from(self.port)] = new;
        }
    }

    /// The same for every clone, and for no other value that is alive.
    pub fn identity(&self) -> (usize, u8) {
        (Arc::as_ptr(&self.node).addr(), self.port)
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    pub fn stored(&self) -> Option<Stored> {
        if let Content::Stored(outputs) = &*self.node.content() {
            Some(outputs[usize::from(self.port)].clone())
        } else {
            None
        }
    }
}

impl Stored {
    /// Whether it starts its buffer, and has no gaps or other order.
    pub fn is_row_major(&self) -> bool {
        let mut next = 1;
        let mut axes = self.layout.shape.iter().zip(&self.layout.strides).rev();
        self.layout.offset == 0
            && axes.all(|(&size, &stride)| size == 1 || stride == mem::replace(&mut next, stride * size))
    }

    /// Whether a plan that is given it may use all of its buffer for a tensor of the same size.
    pub fn fills_buffer(&self, dtype: DType) -> bool {
        self.layout.element_count() * dtype.size_in_bytes() == self.buffer.byte_count()
    }
}

impl Input {
    pub fn value(&self) -> Option<&Value> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }

    pub fn tensor(&self) -> Tensor {
        match *self {
            Self::Value(ref value) => Tensor(Ok(value.clone())),
            Self::Scalar(bits, dtype) => crate::record::node(Op::Constant(bits), [], dtype, Shape::new()).into(),
        }
    }
}

impl Content {
    fn inputs(&self) -> &[Input] {
        if let Self::Pending(inputs) = self { inputs } else { &[] }
    }
}

impl Node {
    #[inline]
    pub fn new(
        device: Option<DeviceId>,
        op: Option<Op>,
        content: Content,
        outputs: SmallVec<[Type; 1]>,
        origin: Origin,
        role: Role,
    ) -> Arc<Self> {
        let backlog = SharedBacklog::new(Backlog::of(&content));
        let node = Arc::new(Self {
            history: History::of(content.inputs(), &outputs, role),
            op,
            outputs,
            origin,
            tail: Vec::new(),
            device,
            trace: tracer::serial(),
            content: Mutex::new(content),
            wanted: AtomicBool::new(false),
            running: AtomicBool::new(false),
            runs_with_host: AtomicBool::new(false),
            mark: AtomicU64::new(0),
            backlog,
        });
        if let Some(history) = &node.history {
            history.follow(&node, node.content().inputs());
        }
        node
    }

    pub fn content(&self) -> MutexGuard<'_, Content> {
        lock(&self.content)
    }

    pub fn is_stored(&self) -> bool {
        matches!(*self.content(), Content::Stored(_))
    }

    pub fn is_pending(&self) -> bool {
        matches!(*self.content(), Content::Pending(_))
    }

    /// What it is or was computed from, unless that has been let go.
    pub fn inputs(&self) -> Option<Inputs> {
        match &*self.content() {
            Content::Pending(inputs) => Some(inputs.clone()),
            _ => self.history.as_ref()?.recipe(),
        }
    }

    /// Has it stored by the first evaluation that computes it and leaves it alive.
    pub fn want(&self) {
        self.wanted.store(true, Relaxed);
    }

    #[inline]
    pub fn is_overdue(&self) -> bool {
        self.backlog.get().is_too_great()
            && !self.history.as_ref().is_some_and(|history| history.is_batched)
            && self.trace == 0
    }

    /// Replaces its inputs by its result.
    pub fn store(&self, outputs: Box<[Stored]>) {
        let stored = Content::Stored(outputs);
        self.backlog.set(Backlog::of(&stored));
        let mut content = self.content();
        let _dropped_after_unlocking = match (mem::replace(&mut *content, stored), &self.history) {
            (Content::Pending(inputs), Some(history)) => history.keep(inputs).map(Content::Pending),
            (earlier, _) => Some(earlier),
        };
        drop(content);
    }

    /// The inputs that it still holds.
    #[inline]
    fn inputs_mut(&mut self) -> Option<&mut Inputs> {
        match self.content.get_mut().unwrap_or_else(PoisonError::into_inner) {
            Content::Pending(inputs) => Some(inputs),
            _ => self.history.as_mut()?.recipe_mut(),
        }
    }
}
