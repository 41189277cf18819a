//! Each row's values, on every input of its family.

use frit::prelude::*;

use crate::recorded::Recorded;
use crate::{Case, Outcome};

fn stored(tensor: Tensor) -> Tensor {
    frit::eval([&tensor]).unwrap();
    tensor
}

type View = (&'static str, fn(&Tensor) -> Tensor);

/// The same values, lying in memory in other ways.
const VIEWS: [View; 4] = [
    ("pending", Tensor::clone),
    ("backwards", |x| stored(Tensor::stack([x.flip(..), x.flip(..)], 0)).slice(s![1]).flip(..)),
    ("with gaps", |x| stored(Tensor::stack([x, x, x], -1)).narrow(-1, 1, 1).squeeze(-1)),
    ("column-major", |x| {
        let reversed: Vec<usize> = (0..x.rank().unwrap()).rev().collect();
        stored(Tensor::stack([x.permute(&reversed), x.permute(&reversed)], 0)).slice(s![0]).permute(&reversed)
    }),
];

/// Each input is tried stored, and then in one of the views, which take turns.
pub fn agree_with_pytorch(case: &Case) -> Outcome {
    assert!(case.answers.iter().any(|answer| answer.contains(' ')), "PyTorch never answers {}", case.expression);
    for (number, (inputs, answer)) in case.inputs.iter().zip(case.answers).enumerate() {
        let turn = VIEWS[(number + case.expression.len()) % VIEWS.len()];
        for (name, view) in [("stored", (|x| stored(x.clone())) as fn(&Tensor) -> Tensor), turn] {
            let operands: Vec<Tensor> = inputs.iter().map(|input| view(&input.tensor())).collect();
            let difference = match (Recorded::of(&(case.operation)(&operands)), &answer[..]) {
                (_, "none") | (Err(_), "error") => None,
                (Ok(_), "error") => Some("no error".to_string()),
                (Err(error), _) => Some(error.to_string()),
                (Ok(found), expected) => found.difference(&Recorded::parse(expected), 1.0),
            };
            difference.map_or(Ok(()), |difference| Err(format!("on {name} {operands:?}: {difference}")))?;
        }
    }
    Ok(())
}
