//! From the calls in a pickle to tensors, each a strided view of a storage that others may share.

use std::collections::hash_map::{Entry, HashMap};
use std::io;

use frit_ir::dim::element_count;
use frit_ir::graph::Op;
use frit_ir::{DType, Dim, Layout, View};
use smallvec::smallvec;

use super::Storages;
use super::globals::{Elements, Global};
use super::pickle::{Id, Object, Pickle};
use crate::Tensor;
use crate::files::array::{Array, shape_of};
use crate::files::failure::{invalid, missing_dtype, unsupported};
use crate::record::node;

/// Real keys are numbers. The limit keeps a look-up cheap.
const MOST_KEY_BYTES: usize = 64;

/// PyTorch's own limit.
const MOST_AXES: usize = 64;

/// What a pickle says of a storage.
pub(super) struct Reference<'a> {
    pub key: &'a str,
    pub elements: &'static Elements,
    /// Before PyTorch 0.4, a storage could itself be a part of another.
    offset: u64,
}

impl<'a> Reference<'a> {
    pub fn parse(pickle: &'a Pickle, object: &Object) -> Option<Self> {
        let &Object::Persistent(fields) = object else { return None };
        let &[_, class, key, _device, _count, ref part @ ..] = pickle.sequence(fields)? else { return None };
        let offset = match part.first().and_then(|&part| pickle.sequence(part)) {
            Some(part) => pickle.count(*part.get(1)?)?,
            None => 0,
        };
        let key = pickle.text(key).filter(|key| key.len() <= MOST_KEY_BYTES)?;
        Some(Self { key, elements: elements(pickle, class)?, offset })
    }
}

fn elements(pickle: &Pickle, id: Id) -> Option<&'static Elements> {
    if let Object::Global(Global::Elements(elements)) = pickle[id] { Some(elements) } else { None }
}

/// What a pickle says of a tensor.
struct Description<'a> {
    key: &'a str,
    elements: &'static Elements,
    offset: u64,
    sizes: Vec<u64>,
    strides: Vec<u64>,
    /// PyTorch may note that the values are to be negated or conjugated, and store them as they were.
    has_flags: bool,
}

impl<'a> Description<'a> {
    fn parse(pickle: &'a Pickle, call: Id) -> Option<Self> {
        let Object::Call(mut function, mut arguments) = pickle[call] else { return None };
        if let Global::TensorWithAttributes = function {
            let &[inner, _class, inner_arguments, _attributes] = pickle.sequence(arguments)? else { return None };
            let Object::Global(inner) = pickle[inner] else { return None };
            (function, arguments) = (inner, inner_arguments);
        }
        let &[storage, offset, sizes, strides, ref rest @ ..] = pickle.sequence(arguments)? else { return None };
        let storage = Reference::parse(pickle, &pickle[storage])?;
        // The first two of the rest are about gradients.
        let (elements, flags) = match function {
            Global::Tensor => (storage.elements, rest.get(2)),
            Global::TensorWithDType => (elements(pickle, *rest.get(2)?)?, rest.get(3)),
            _ => return None,
        };
        let has_flags = flags.is_some_and(|&id| matches!(&pickle[id], Object::Dictionary(set) if !set.is_empty()));
        let counts = |id| -> Option<Vec<u64>> {
            pickle.sequence(id).filter(|items| items.len() <= MOST_AXES)?.iter().map(|&id| pickle.count(id)).collect()
        };
        let (offset, sizes, strides) = (pickle.count(offset)? + storage.offset, counts(sizes)?, counts(strides)?);
        (sizes.len() == strides.len()).then_some(Self { key: storage.key, elements, offset, sizes, strides, has_flags })
    }

    /// The position in the storage of the last element. There must be one.
    fn last_position(&self) -> Option<u64> {
        let mut axes = self.sizes.iter().zip(&self.strides);
        axes.try_fold(self.offset, |position, (size, stride)| position.checked_add(stride.checked_mul(size - 1)?))
    }
}

pub(super) struct Rebuilder<'a> {
    pickle: &'a Pickle,
    storages: &'a Storages,
    /// All of each storage that has been met, so that it is read and held once.
    wholes: HashMap<(&'a str, DType), Tensor>,
}

impl<'a> Rebuilder<'a> {
    pub fn new(pickle: &'a Pickle, storages: &'a Storages) -> Self {
        Self { pickle, storages, wholes: HashMap::new() }
    }

    pub fn tensor(&mut self, call: Id) -> io::Result<Tensor> {
        let description = Description::parse(self.pickle, call).ok_or_else(|| invalid("is described wrongly"))?;
        let Description { key, elements, offset, ref sizes, ref strides, has_flags } = description;
        let dtype = elements.dtype.ok_or_else(|| missing_dtype(elements.name))?;
        if has_flags {
            return Err(unsupported("is stored with its negation pending: in Python, call `resolve_neg()` first"));
        }
        let span = self.storages.spans.get(key).ok_or_else(|| invalid(format!("is in the missing storage `{key}`")))?;
        let array = Array { span: span.clone(), start: 0, dtype, order: self.storages.order };
        let (shape, count) = (shape_of(sizes)?, span.length / elements.size_in_bytes);
        if sizes.contains(&0) {
            return array.into_tensor(sizes);
        } else if description.last_position().is_none_or(|last| last >= count) {
            return Err(invalid(format!("reaches past the {count} elements of its storage")));
        }

        // An axis of size 1 may have any stride.
        let step = |(&size, &stride): (&u64, &u64)| (size > 1 && stride > 0).then(|| (0, Dim::new(stride as i64)));
        let steps = sizes.iter().zip(strides).map(step).collect();
        let view = View { steps, starts: smallvec![Dim::new(offset as i64)] };
        let mut dense = view.steps.iter().zip(sizes).zip(Layout::row_major(&shape).strides);
        let is_whole = element_count(&shape) == count as i64
            && dense.all(|((&step, &size), stride)| size == 1 || step == Some((0, stride)));

        // The usual tensor is all of its storage. Reading that in the tensor's own shape leaves no view to evaluate.
        let whole = match self.wholes.entry((key, dtype)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) if is_whole => slot.insert(array.into_tensor(sizes)?),
            Entry::Vacant(slot) => slot.insert(array.into_tensor(&[count])?),
        };
        let tensor = if is_whole {
            whole.reshaped(shape)
        } else {
            let flat = whole.reshaped(smallvec![Dim::new(count as i64)]);
            flat.and_then(|flat| node(Op::View(Box::new(view)), [flat.value()?], dtype, shape))
        };
        tensor.map_err(io::Error::other)
    }
}
