//! Every operation, from one table: against the values and gradients that PyTorch gave, which
//! `scripts/make_case_fixtures.py` records, against finite differences, under `vmap`, and compiled.

#[path = "../../src/cases/recorded.rs"]
mod recorded;
#[path = "../../src/cases/table.rs"]
mod table;
mod transformed;
mod values;

use std::collections::HashMap;
use std::sync::LazyLock;

use frit::Tensor;

use self::recorded::Recorded;

/// Under a family's name its inputs, and under each row's name its answer to each. The last is for the gradient.
static FIXTURES: LazyLock<HashMap<String, Vec<String>>> =
    LazyLock::new(|| serde_json::from_str(include_str!("../fixtures/pytorch.json")).unwrap());

type Operation = fn(&[Tensor]) -> Tensor;
type Outcome = Result<(), Box<dyn std::error::Error>>;

/// A row of the table, with its family's inputs.
struct Case<'a> {
    expression: &'a str,
    operation: Operation,
    inputs: &'a [Vec<Recorded>],
    /// A tensor, `error`, or `none` where PyTorch lacks the dtype.
    answers: &'a [String],
    gradient_inputs: &'a [Recorded],
    gradients: &'a str,
}

fn check(family: &str, rows: &[(&str, Operation)], property: fn(&Case) -> Outcome) {
    let inputs: Vec<Vec<_>> =
        FIXTURES[family].iter().map(|it| it.split(" | ").map(Recorded::parse).collect()).collect();
    let (gradient_inputs, inputs) = inputs.split_last().unwrap();
    let failure = |&(expression, operation): &(&str, Operation)| {
        let answers = FIXTURES.get(&format!("{family}: {expression}")).expect("the fixtures need making again");
        let (gradients, answers) = answers.split_last().unwrap();
        let case = Case { expression, operation, inputs, answers, gradient_inputs, gradients };
        property(&case).err().map(|error| format!("\n{expression}: {error}"))
    };
    let failures: String = rows.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{failures}");
}

/// Tests for each family of inputs. Each row is a Python expression, and the same thing in frit.
macro_rules! cases {
    ($($family:ident $operands:tt { $($expression:literal => $body:expr;)* })*) => {$(
        mod $family {
            use super::*;

            const ROWS: &[(&str, crate::Operation)] = &[$(($expression, cases!(@operation $operands $body))),*];
            cases!(@tests $family: values::agree_with_pytorch, transformed::gradients_agree_with_pytorch,
                transformed::derivatives_agree_with_finite_differences, transformed::vmap_agrees_with_a_loop,
                transformed::a_compiled_row_agrees_at_other_sizes);
        }
    )*};
    (@tests $family:ident: $($module:ident::$property:ident),*) => {$(
        #[test]
        fn $property() {
            crate::check(stringify!($family), ROWS, crate::$module::$property);
        }
    )*};
    (@operation ($($operand:ident),*) $body:expr) => {
        |operands| {
            #[allow(unused_variables, reason = "some rows use only the first")]
            let [$($operand),*] = operands else { panic!("the family has other operands") };
            $body
        }
    };
}
use cases;
