//! What every operation is made of: the caller's line, errors that name it, and new nodes.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::Location;
use std::sync::Arc;

use frit_ir::diagnostics::Switch;
use frit_ir::graph::{Op, Origin};
use frit_ir::{DType, Dim, Error, ErrorKind, Result, Shape, error};
use smallvec::{SmallVec, smallvec};

use crate::Tensor;
use crate::device::DeviceId;
use crate::evaluate::{evaluate, issue};
use crate::node::Role;
use crate::node::{Content, Input, Node, Stored, Type, Value};

/// Half of the axes that a kernel can have, since the compiler may split each.
const MOST_AXES: usize = 32;

/// Leaves room for sizes in bytes, and sums of them, in an `i64`.
pub(crate) const MOST_ELEMENTS: i64 = 1 << 56;

thread_local! {
    /// The operation that the user called and where. Those that it is made of speak in its name.
    static CALL: Cell<Option<(&'static str, Origin)>> = const { Cell::new(None) };
}

/// Runs `body` as the operation `name`, unless it is part of another.
#[track_caller]
#[inline]
pub(crate) fn named<T>(name: &'static str, body: impl FnOnce() -> T) -> T {
    in_name_of(CALL.get().or(Some((name, Location::caller()))), body)
}

/// Runs `body` as this operation, whatever it is part of. With `None`, its operations speak for themselves.
#[inline]
pub(crate) fn in_name_of<T>(call: Option<(&'static str, Origin)>, body: impl FnOnce() -> T) -> T {
    struct Restore(Option<(&'static str, Origin)>);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            CALL.set(self.0);
        }
    }
    let _outer = Restore(CALL.replace(call));
    body()
}

/// Records the operation `name`, or its failure.
#[track_caller]
#[inline]
pub(crate) fn record(name: &'static str, body: impl FnOnce() -> Result<Tensor>) -> Tensor {
    named(name, body).into()
}

/// Records the operation `name`, which has several results. After a mistake each of them is failed.
#[track_caller]
pub(crate) fn record_all<const N: usize>(
    name: &'static str,
    body: impl FnOnce() -> Result<[Tensor; N]>,
) -> [Tensor; N] {
    named(name, body).unwrap_or_else(|error| std::array::from_fn(|_| Tensor(Err(error.clone()))))
}

#[track_caller]
#[inline]
fn call() -> (&'static str, Origin) {
    CALL.get().unwrap_or(("tensor", Location::caller()))
}

/// The line of the current operation.
#[inline]
pub(crate) fn origin() -> Origin {
    call().1
}

/// An error in the current operation.
#[cold]
pub(crate) fn fault(kind: ErrorKind, message: impl Display) -> Error {
    let (name, origin) = call();
    let error = error::at(origin, kind, format_args!("{name}: {message}"));
    assert!(!Switch::Panic.is_on(), "{error}");
    error
}

/// Returns an error in the current operation unless the condition holds.
macro_rules! require {
    ($condition:expr, $kind:ident, $($message:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::record::fault(frit_ir::ErrorKind::$kind, format_args!($($message)*)));
        }
    }};
}
pub(crate) use require;

/// The first error to have been made among those of `tensors`.
pub(crate) fn earliest_error<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<()> {
    let errors = tensors.into_iter().filter_map(|tensor| tensor.0.as_ref().err());
    errors.min_by_key(|error| error::serial(error)).cloned().map_or(Ok(()), Err)
}

/// The values of tensors, none of which has failed.
pub(crate) fn values<const N: usize>(tensors: [&Tensor; N]) -> Result<[&Value; N]> {
    earliest_error(tensors)?;
    Ok(tensors.map(|tensor| tensor.0.as_ref().unwrap_or_else(|_| unreachable!("none has failed"))))
}

pub(crate) fn check_float(dtype: DType) -> Result<()> {
    require!(dtype.is_float(), DType, "takes floats, not {dtype}: use `to_dtype` first");
    Ok(())
}

pub(crate) fn check_shape(shape: &[Dim]) -> Result<()> {
    require!(shape.len() <= MOST_AXES, Shape, "a tensor has at most {MOST_AXES} axes, not {}", shape.len());
    require!(shape.iter().all(|&size| size >= 0), Shape, "the shape {shape:?} has a negative size");
    let count: Dim = shape.iter().map(|size| size.greater(Dim::ONE)).product();
    require!(count <= MOST_ELEMENTS, Shape, "the shape {shape:?} has too many elements");
    Ok(())
}

/// A node with any content and outputs.
#[inline]
pub(crate) fn node_of(op: Option<Op>, content: Content, outputs: SmallVec<[Type; 1]>) -> Result<Tensor> {
    node_in_role(op, content, outputs, Role::Computed)
}

#[inline]
pub(crate) fn node_in_role(
    op: Option<Op>,
    content: Content,
    outputs: SmallVec<[Type; 1]>,
    role: Role,
) -> Result<Tensor> {
    let mut device = None;
    if let Content::Pending(inputs) = &content {
        // The other inputs of an identity are never read.
        let read = if matches!(op, Some(Op::Identity)) { &inputs[..1] } else { inputs };
        for own in read.iter().filter_map(|input| input.value()?.node.device) {
            let first = *device.get_or_insert(own);
            require!(first == own, Device, "the tensors are on two devices, {first} and {own}: move one with `to`");
        }
    }
    node_on(device, op, content, outputs, role)
}

#[inline]
pub(crate) fn node_on(
    device: Option<DeviceId>,
    op: Option<Op>,
    content: Content,
    outputs: SmallVec<[Type; 1]>,
    role: Role,
) -> Result<Tensor> {
    check_shape(&outputs[0].shape)?;
    let node = Node::new(device, op, content, outputs, origin(), role);
    if node.op.as_ref().is_some_and(Op::is_effect) { issue(Value { node, port: 0 }) } else { tensor_of(node) }
}

/// The first output of a new node, which evaluates itself if too much is pending behind it.
#[inline]
pub(crate) fn tensor_of(node: Arc<Node>) -> Result<Tensor> {
    let value = Value { node, port: 0 };
    // What is too large to store may still be fine to reduce.
    if value.node.is_overdue()
        && let Err(error) = evaluate(&[&value])
        && error.kind() != ErrorKind::OutOfMemory
    {
        return Err(error);
    }
    Ok(Tensor(Ok(value)))
}

impl Tensor {
    /// One that has been computed, and is tied to its device unless that is `None`.
    pub(crate) fn from_stored(stored: Stored, dtype: DType, device: Option<DeviceId>, role: Role) -> Result<Self> {
        let outputs = smallvec![Type { dtype, shape: stored.layout.shape.iter().map(|&size| size.into()).collect() }];
        node_on(device, None, Content::Stored([stored].into()), outputs, role)
    }

    /// Another output of the same node.
    pub(crate) fn sibling(&self, port: usize) -> Result<Self> {
        Ok(Self(Ok(Value { node: self.value()?.node.clone(), port: port as u8 })))
    }
}

/// A pending node with one output.
pub(crate) fn node<'a>(
    op: Op,
    inputs: impl IntoIterator<Item = &'a Value>,
    dtype: DType,
    shape: Shape,
) -> Result<Tensor> {
    let inputs = inputs.into_iter().cloned().map(Input::Value).collect();
    node_of(Some(op), Content::Pending(inputs), smallvec![Type { dtype, shape }])
}
