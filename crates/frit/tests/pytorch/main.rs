//! Every operation against the values that PyTorch gave, which `scripts/make_case_fixtures.py` records.

mod table;

use std::collections::HashMap;
use std::sync::LazyLock;

use frit::prelude::*;
use frit_ir::{Number, dtype};

/// Under a family's name its inputs, and under each row's name its answer to each of them.
static FIXTURES: LazyLock<HashMap<String, Vec<String>>> =
    LazyLock::new(|| serde_json::from_str(include_str!("../fixtures/pytorch.json")).unwrap());

struct Recorded {
    dtype: DType,
    shape: Vec<usize>,
    elements: Vec<Number>,
}

impl Recorded {
    fn parse(text: &str) -> Self {
        let mut words = text.split(' ');
        let dtype = words.next().and_then(|name| dtype::ALL.into_iter().find(|it| it.to_string() == name)).unwrap();
        let shape = words.next().unwrap().split(',').filter_map(|size| size.parse().ok()).collect();
        let number = |word: &str| match dtype.is_float() {
            true => Number::Float(word.parse().unwrap()).cast(dtype),
            false => Number::Integer(word.parse().unwrap()),
        };
        Self { dtype, shape, elements: words.map(number).collect() }
    }

    fn of(tensor: &Tensor) -> frit::Result<Self> {
        let dtype = tensor.dtype()?;
        let elements = if dtype.is_float() {
            tensor.to_dtype(DType::F64).to_vec()?.into_iter().map(Number::Float).collect()
        } else {
            let wide = tensor.to_dtype(DType::I64).to_vec::<i64>()?;
            wide.into_iter().map(|it| Number::Integer(it.into()).cast(dtype)).collect()
        };
        Ok(Self { dtype, shape: tensor.shape()?, elements })
    }

    fn tensor(&self) -> Tensor {
        let wide = if self.dtype.is_float() {
            Tensor::from_vec(self.elements.iter().map(|it| it.float()).collect(), &self.shape)
        } else {
            Tensor::from_vec(self.elements.iter().map(|it| it.integer() as i64).collect(), &self.shape)
        };
        wide.to_dtype(self.dtype)
    }

    /// The first way in which it differs from what was `expected`.
    fn difference(&self, expected: &Self) -> Option<String> {
        if (self.dtype, &self.shape) != (expected.dtype, &expected.shape) {
            return Some(format!("{}{:?}, not {}{:?}", self.dtype, self.shape, expected.dtype, expected.shape));
        }
        // A few units in the last place, of the value or of what it was cancelled from.
        let tolerance = match self.dtype {
            DType::F16 => 1e-3,
            DType::BF16 => 8e-3,
            DType::F32 => 2e-6,
            _ => 2e-15,
        };
        let differs = |(found, wanted): &(&Number, &Number)| match (found.float(), wanted.float()) {
            _ if !self.dtype.is_float() => found != wanted,
            (found, wanted) if found == wanted => found.is_sign_negative() != wanted.is_sign_negative(),
            (found, wanted) if !found.is_finite() || !wanted.is_finite() => !(found.is_nan() && wanted.is_nan()),
            (found, wanted) => (found - wanted).abs() > tolerance * wanted.abs().max(1.0),
        };
        let (at, (found, wanted)) =
            self.elements.iter().zip(&expected.elements).enumerate().find(|it| differs(&it.1))?;
        Some(format!("element {at} is {found:?}, not {wanted:?}"))
    }
}

fn stored(tensor: Tensor) -> Tensor {
    frit::eval([&tensor]).unwrap();
    tensor
}

/// The same values, lying in memory in other ways.
const VIEWS: [(&str, fn(&Tensor) -> Tensor); 4] = [
    ("pending", Tensor::clone),
    ("backwards", |x| stored(Tensor::stack([x.flip(..), x.flip(..)], 0)).slice(s![1]).flip(..)),
    ("with gaps", |x| stored(Tensor::stack([x, x, x], -1)).narrow(-1, 1, 1).squeeze(-1)),
    ("column-major", |x| {
        let reversed: Vec<usize> = (0..x.rank().unwrap()).rev().collect();
        stored(Tensor::stack([x.permute(&reversed), x.permute(&reversed)], 0)).slice(s![0]).permute(&reversed)
    }),
];

type Row = (&'static str, fn(&[Tensor]) -> Tensor);

/// Runs each row on each input of its family, stored and then in one of the views, which take turns.
fn check(family: &str, rows: &[Row]) {
    let mut failures = Vec::new();
    for (number, text) in FIXTURES[family].iter().enumerate() {
        let recorded: Vec<Recorded> = text.split(" | ").map(Recorded::parse).collect();
        let plain: Vec<Tensor> = recorded.iter().map(|it| stored(it.tensor())).collect();
        for (turn, (expression, operation)) in rows.iter().enumerate() {
            let answers = FIXTURES.get(&format!("{family}: {expression}")).expect("the fixtures need making again");
            assert!(answers.iter().any(|answer| answer.contains(' ')), "PyTorch never answers {expression}");
            let (name, view) = VIEWS[(number + turn) % VIEWS.len()];
            let viewed: Vec<Tensor> = recorded.iter().map(|it| view(&it.tensor())).collect();
            let failure = [("stored", &plain), (name, &viewed)].into_iter().find_map(|(name, operands)| {
                let difference = match (Recorded::of(&operation(operands)), &answers[number][..]) {
                    (_, "none") | (Err(_), "error") => None,
                    (Ok(_), "error") => Some("no error".to_string()),
                    (Err(error), _) => Some(error.to_string()),
                    (Ok(found), expected) => found.difference(&Recorded::parse(expected)),
                };
                difference.map(|difference| format!("{expression} on {name} {operands:?}: {difference}"))
            });
            failures.extend(failure);
        }
    }
    failures.sort();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

/// A test for each family of inputs. Each row is a Python expression, and the same thing in frit.
macro_rules! cases {
    ($($family:ident $operands:tt { $($expression:literal => $body:expr;)* })*) => {$(
        #[test]
        fn $family() {
            crate::check(stringify!($family), &[$(($expression, cases!(@operation $operands $body))),*]);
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
