//! Nodes with an effect, such as a collective, which must happen once each and in the order in which they were recorded.
//!
//! So none is ever left pending. Plain code runs it as it is recorded. A trace makes it a root of its plan, and since
//! those are sorted in turn, that keeps the order too.

use frit_ir::scoped::{Scoped, ScopedKey};

use super::evaluate;
use crate::node::{Input, Value};
use crate::{Result, Tensor, job};

thread_local! {
    /// Those that stand for a batch, and that the innermost `vmap` has yet to record again for the whole of it.
    static BATCHED: Scoped<Vec<Tensor>> = const { Scoped::empty() };
}

/// Sees to it that a node which has just been recorded has its effect.
pub(crate) fn issue(effect: Value) -> Result<Tensor> {
    if effect.is_batched() {
        BATCHED.inside(|batched| batched.push(Tensor(Ok(effect.clone()))));
    } else {
        // It has a plan to itself, since an evaluation that fails may be tried a second time.
        let inputs = effect.node.inputs().unwrap_or_default();
        let inputs: Vec<&Value> = inputs.iter().filter_map(Input::value).collect();
        evaluate(&inputs).and_then(|()| evaluate(&[&effect])).inspect_err(job::note_failure)?;
    }
    Ok(Tensor(Ok(effect)))
}

/// Runs the closure of a `vmap`, and also gives the effects in it that stand for a batch.
pub(crate) fn with_batched_effects<T>(body: impl FnOnce() -> T) -> (T, Vec<Tensor>) {
    BATCHED.during(Vec::new(), body)
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use frit_ir::graph::Op;
    use frit_ir::host::{Closure, Host};

    use crate::record::node;
    use crate::{DType, Result, Tensor, compile, no_grad, vmap};

    #[test]
    fn each_happens_once_and_in_its_turn() -> Result<()> {
        let log = Arc::new(Mutex::new(Vec::new()));
        let writer = log.clone();
        let closure: Closure = Arc::new(move |operands, _| {
            writer.lock().unwrap().push(operands[0].shape.to_vec());
            Ok(())
        });
        let effect = |x: &Tensor| {
            let host = Host { is_effect: true, ..Host::new("log", closure.clone()) };
            no_grad(|| node(Op::Host(Box::new(host)), [x.value()?], DType::F32, x.value()?.shape().clone()))
        };
        // Twins, constants, an empty one and a batch. Most are unused, and the others are used out of turn.
        let function = |[x]: [Tensor; 1]| {
            let (constant, empty) = (Tensor::ones([1]), Tensor::ones([0]));
            let results = [&constant, &constant, &x, &empty].map(effect);
            vmap(|[row]| effect(&row).map(drop), [Tensor::ones([3, 4])])?;
            Ok(effect(&constant)? + results[2].clone()? + results[0].clone()?)
        };
        let (x, compiled) = (Tensor::ones([2]), compile(function));
        for is_compiled in [false, true, true] {
            let _unread = if is_compiled { compiled.call([&x]) } else { function([x.clone()]) }?;
            assert_eq!(std::mem::take(&mut *log.lock().unwrap()), [&[1][..], &[1], &[2], &[0], &[3, 4], &[1]]);
        }
        compiled.profile([&x])?;
        assert!(log.lock().unwrap().is_empty());
        Ok(())
    }
}
