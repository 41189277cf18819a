//! Each row under the transforms.

use frit::prelude::*;

use crate::recorded::Recorded;
use crate::{Case, Operation, Outcome};

/// Every family has one operand or two. A missing second is empty.
fn pair(operands: Vec<Tensor>) -> ([Tensor; 2], usize) {
    ([operands[0].clone(), operands.get(1).map_or_else(|| Tensor::zeros([0]), Tensor::clone)], operands.len())
}

/// The gradient of the elements of `score`, weighted by 1, 2, 3, 1 and so on.
fn gradients(score: impl Fn(&[Tensor; 2]) -> Tensor, operands: &[Tensor; 2]) -> frit::Result<[Tensor; 2]> {
    let total = |operands| {
        let elements = score(&operands).flatten();
        Ok((&elements * (Tensor::arange(elements.size(0)) % 3 + 1)).sum(..))
    };
    frit::grad(total, operands.each_ref())
}

/// Where PyTorch's are finite: at a pole or outside the domain, each library has infinities and NaNs of its own.
pub fn gradients_agree_with_pytorch(case: &Case) -> Outcome {
    if case.gradients == "none" {
        return Ok(());
    }
    let (operands, count) = pair(case.gradient_inputs.iter().map(Recorded::tensor).collect());
    let found = gradients(|operands| (case.operation)(&operands[..count]), &operands)?;
    for (number, (found, expected)) in found.iter().zip(case.gradients.split(" | ").map(Recorded::parse)).enumerate() {
        let expected = expected.tensor();
        let [found, expected] = [found, &expected].map(|it| Recorded::of(&(expected.isfinite().select(it, 0) + 0)));
        found?.difference(&expected?, 4.0).map_or(Ok(()), |difference| Err(format!("input {number}: {difference}")))?;
    }
    Ok(())
}

/// `f64` values from `low` to `high`, none of them near another or a whole number of halves.
fn scattered(shape: &[usize], salt: usize, [low, high]: [f64; 2]) -> Tensor {
    let fraction = |at: usize| ((at + 40 * salt + 1) as f64 * 0.618_033_988_749_895).fract();
    Tensor::from_vec((0..shape.iter().product()).map(|at| low + (high - low) * fraction(at)).collect(), shape)
}

/// In reverse and forward mode, at first and second order. In `f32`, where products have kernels and rules of their
/// own, the same derivatives must come out.
pub fn derivatives_agree_with_finite_differences(case: &Case) -> Outcome {
    let within = |range| {
        pair(case.gradient_inputs.iter().zip(0..).map(|(it, salt)| scattered(&it.shape, salt, range)).collect())
    };
    let result = |(operands, count): &([Tensor; 2], usize)| (case.operation)(&operands[..*count]);
    if !result(&within([0.1, 0.9])).dtype().is_ok_and(|dtype| dtype == DType::F64) {
        return Ok(());
    }
    let mut inputs = [[-2.9, 2.9], [0.1, 0.9], [1.1, 2.9]].into_iter().map(within);
    let (operands, count) =
        inputs.find(|it| result(it).isfinite().all(..).item().unwrap()).ok_or("no finite result")?;
    let operation = |operands: &[Tensor; 2]| (case.operation)(&operands[..count]);
    // Through a sine, so that even a linear operation has a second derivative.
    let slopes = |operands: &[Tensor; 2]| gradients(|operands| operation(operands).sin(), operands);
    frit::gradcheck(|operands| Ok(operation(&operands)), operands.each_ref())?;
    frit::gradcheck(|operands| slopes(&operands), operands.each_ref())?;

    let [single, double] = [DType::F32, DType::F64].map(|dtype| {
        let operands = operands.each_ref().map(|it| it.to_dtype(DType::F32).to_dtype(dtype));
        let (first, second) = frit::jvp(|operands| slopes(&operands), operands.each_ref(), operands.each_ref())?;
        frit::Result::Ok(Tensor::cat(first.iter().chain(&second).map(Tensor::flatten), 0))
    });
    let (single, double) = (single?, double?);
    let error = ((single - &double).abs().max(..) / (double.abs().max(..) + 1)).item::<f64>()?;
    Ok(if error < 1e-3 { Ok(()) } else { Err(format!("the derivatives in f32 are off by {error}")) }?)
}

/// On every input that has an answer, with both operands mapped, and with each alone.
pub fn vmap_agrees_with_a_loop(case: &Case) -> Outcome {
    let answered = case.inputs.iter().zip(case.answers).filter(|(_, answer)| answer.contains(' '));
    for (number, (inputs, _)) in
        answered.enumerate().filter(|(number, (inputs, _))| number % 4 == 0 || inputs[0].dtype == DType::F32)
    {
        let is_mapped = |operand: usize| inputs.len() == 1 || number % 3 != 1 + operand;
        let item = |item: usize| -> Vec<Tensor> {
            let operand = |(at, input): (usize, &Recorded)| {
                if item == 1 && is_mapped(at) { input.tensor().flip(..) } else { input.tensor() }
            };
            inputs.iter().enumerate().map(operand).collect()
        };
        let Ok(expected) = Recorded::of(&Tensor::stack([0, 1, 0].map(|it| (case.operation)(&item(it))), 0)) else {
            continue;
        };
        let batch = |at: usize| Tensor::stack([0, 1, 0].map(|it| item(it).remove(at.min(inputs.len() - 1))), 0);
        match mapped(case.operation, [batch(0), batch(1)], &item(0), &is_mapped) {
            Err(error) if error.to_string().contains("cannot read a value inside `vmap`") => {}
            found => Recorded::of(&found?)?
                .difference(&expected, 1.0)
                .map_or(Ok(()), |it| Err(format!("input {number}: {it}")))?,
        }
    }
    Ok(())
}

fn mapped(
    operation: Operation,
    batches: [Tensor; 2],
    shared: &[Tensor],
    is_mapped: &dyn Fn(usize) -> bool,
) -> frit::Result<Tensor> {
    let choose = |items: [Tensor; 2]| -> Vec<Tensor> {
        items
            .into_iter()
            .zip(shared)
            .enumerate()
            .map(|(at, (item, shared))| if is_mapped(at) { item } else { shared.clone() })
            .collect()
    };
    frit::vmap(|items| Ok(operation(&choose(items))), batches)
}

/// With every axis dynamic, and the gradients too, at sizes for which the first trace will mostly serve.
pub fn a_compiled_row_agrees_at_other_sizes(case: &Case) -> Outcome {
    let shapes: Vec<&[usize]> = case.gradient_inputs.iter().map(|input| &input.shape[..]).collect();
    let function = |operands: [Tensor; 2]| {
        let operation = |operands: &[Tensor; 2]| (case.operation)(&operands[..shapes.len()]);
        let slopes = gradients(operation, &operands).into_iter().flatten();
        Ok([operation(&operands)].into_iter().chain(slopes).collect::<Vec<_>>())
    };
    let axes = shapes.iter().enumerate().flat_map(|(input, shape)| (0..shape.len()).map(move |axis| (input, axis)));
    let compiled =
        axes.fold(frit::compile(function), |it, (input, axis)| it.dynamic(input, axis, format!("{input} {axis}")));
    // Only some axes can grow where a row has sizes of its own.
    for (first_axis, growth) in [(0, 4), (0, 6), (0, 7), (2, 0), (2, 2), (2, 5)] {
        let grown = |(axis, &size): (usize, &usize)| if axis < first_axis || size == 1 { size } else { size + growth };
        let input = |(shape, salt): (&&[usize], _)| {
            scattered(&shape.iter().enumerate().map(grown).collect::<Vec<_>>(), salt, [0.1, 0.9]).to_dtype(DType::F32)
        };
        let (operands, _) = pair(shapes.iter().zip(0..).map(input).collect());
        let recorded =
            |results: frit::Result<Vec<Tensor>>| results?.iter().map(Recorded::of).collect::<frit::Result<Vec<_>>>();
        match (recorded(compiled.call(operands.each_ref())), recorded(function(operands))) {
            (Err(error), _) if error.to_string().contains("cannot read a tensor's value inside a trace") => {}
            (Err(_), Err(_)) => {}
            (found, expected) => {
                let (found, expected) = (found?, expected?);
                assert_eq!(found.len(), expected.len());
                let difference =
                    found.iter().zip(&expected).find_map(|(found, expected)| found.difference(expected, 4.0));
                difference.map_or(Ok(()), |difference| Err(format!("grown by {growth}: {difference}")))?;
            }
        }
    }
    Ok(())
}
