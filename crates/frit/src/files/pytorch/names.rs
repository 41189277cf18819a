//! Finding the tensors among nested dictionaries and lists, and giving each a dotted name.

use std::io;

use super::globals::Global;
use super::pickle::{Id, Object, Pickle};
use crate::files::failure::invalid;
use crate::files::limits::check_count;

/// The walk may cost this much, and [`ALLOWANCE_PER_OBJECT`] more for each object. A visit costs 1, and each byte of a
/// name another. Real files need a small part of it, but sharing lets a few bytes describe a tree without end.
const LEAST_ALLOWANCE: usize = 1 << 22;
const ALLOWANCE_PER_OBJECT: usize = 64;

/// Each call that makes a tensor, with its name. A tensor that is the root itself has none.
pub(super) fn find_tensors(pickle: &Pickle) -> io::Result<Vec<(Option<String>, Id)>> {
    let mut allowance = LEAST_ALLOWANCE + ALLOWANCE_PER_OBJECT * pickle.objects().len();
    let mut spend = |cost: usize| {
        let left = allowance.checked_sub(cost);
        left.map(|left| allowance = left).ok_or_else(|| invalid("its contents refer to themselves or nest too deeply"))
    };
    let (mut waiting, mut tensors) = (vec![(None, pickle.root)], Vec::new());
    while let Some((name, id)) = waiting.pop() {
        spend(1)?;
        match pickle[id] {
            Object::Call(Global::Tensor | Global::TensorWithDType | Global::TensorWithAttributes, _) => {
                tensors.push((name, id));
            }
            Object::Call(Global::Parameter, arguments) => {
                waiting.extend(pickle.sequence(arguments).and_then(<[Id]>::first).map(|&tensor| (name, tensor)));
            }
            _ => {
                for (position, (key, child)) in children(pickle, id).into_iter().enumerate() {
                    spend(1)?;
                    if matches!(pickle[child], Object::Sequence(_) | Object::Dictionary(_) | Object::Call(..)) {
                        let dotted = join(name.as_deref(), key.map(|key| &pickle[key]), position);
                        spend(dotted.len())?;
                        waiting.push((Some(dotted), child));
                    }
                }
            }
        }
    }
    check_count(tensors.len(), "tensors").map(|()| tensors)
}

/// What a container holds, with the keys where there are any.
fn children(pickle: &Pickle, id: Id) -> Vec<(Option<Id>, Id)> {
    match &pickle[id] {
        Object::Sequence(items) => items.iter().map(|&item| (None, item)).collect(),
        Object::Dictionary(items) => items.as_chunks().0.iter().map(|&[key, value]| (Some(key), value)).collect(),
        // Python 2 makes an `OrderedDict` from a list of pairs.
        &Object::Call(Global::Dictionary, arguments) => {
            let pairs = pickle.sequence(arguments).and_then(|arguments| pickle.sequence(*arguments.first()?));
            let entry = |&pair: &Id| match pickle.sequence(pair) {
                Some(&[key, value]) => (Some(key), value),
                _ => (None, pair),
            };
            pairs.unwrap_or_default().iter().map(entry).collect()
        }
        _ => Vec::new(),
    }
}

fn join(parent: Option<&str>, key: Option<&Object>, position: usize) -> String {
    let own = match key {
        Some(Object::Text(text)) => text.clone(),
        Some(Object::Integer(number)) => number.to_string(),
        _ => position.to_string(),
    };
    if let Some(parent) = parent { format!("{parent}.{own}") } else { own }
}
