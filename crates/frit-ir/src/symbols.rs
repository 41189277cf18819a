//! The expressions and guards behind symbolic [`Dim`]s.

use std::cell::RefCell;
use std::num::NonZeroU32;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Dim;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ExpressionId(NonZeroU32);

impl ExpressionId {
    fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Term {
    Number(i64),
    Expression(ExpressionId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Max,
}

impl Operator {
    /// Total, because expressions are evaluated before the guards that would rule a binding out.
    #[inline]
    pub(crate) fn apply(self, left: i64, right: i64) -> i64 {
        match self {
            Self::Add => left.wrapping_add(right),
            Self::Subtract => left.wrapping_sub(right),
            Self::Multiply => left.wrapping_mul(right),
            Self::Divide => left.checked_div_euclid(right).unwrap_or(0),
            Self::Remainder => left.checked_rem_euclid(right).unwrap_or(0),
            Self::Max => left.max(right),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Relation {
    Equal,
    Less,
}

impl Relation {
    #[inline]
    pub(crate) fn test(self, left: i64, right: i64) -> bool {
        match self {
            Self::Equal => left == right,
            Self::Less => left < right,
        }
    }
}

type Expression = (Operator, Term, Term);
type Guard = (Relation, Term, Term, bool);

/// What a trace computed from its symbols, and the questions that it asked of them.
#[derive(Debug, Default)]
pub struct Guards {
    /// Numbered after the symbols, each using only earlier ones.
    expressions: Vec<Expression>,
    guards: FxHashSet<Guard>,
}

/// The value of every expression of a trace, for one choice of its symbols.
#[derive(Debug, Default)]
pub struct Bindings(Vec<i64>);

#[derive(Default)]
struct Trace {
    symbol_count: usize,
    interned: FxHashMap<Expression, ExpressionId>,
    recorded: Guards,
}

thread_local! {
    static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

/// Runs `body` with a symbol for each of `values`. Its result holds for every binding that the guards accept.
///
/// A symbolic `Dim` in the result has meaning only through [`Bindings::value`].
pub fn trace<T>(values: &[i64], body: impl FnOnce(&[Dim]) -> T) -> (T, Guards) {
    let symbols = values.iter().enumerate();
    let symbols: Vec<_> = symbols.map(|(at, &value)| Dim { value, expression: Some(ExpressionId::new(at)) }).collect();
    let outer = TRACE.replace(Some(Trace { symbol_count: values.len(), ..Trace::default() }));
    let result = body(&symbols);
    (result, TRACE.replace(outer).unwrap_or_default().recorded)
}

#[cold]
pub(crate) fn record_expression(operator: Operator, left: Dim, right: Dim) -> Option<ExpressionId> {
    TRACE.with_borrow_mut(|trace| {
        let Trace { symbol_count, interned, recorded } = trace.as_mut()?;
        let expression = (operator, left.term(), right.term());
        Some(*interned.entry(expression).or_insert_with(|| {
            recorded.expressions.push(expression);
            ExpressionId::new(*symbol_count + recorded.expressions.len() - 1)
        }))
    })
}

#[cold]
pub(crate) fn record_guard(relation: Relation, left: Dim, right: Dim, answer: bool) {
    TRACE.with_borrow_mut(|trace| {
        if let Some(trace) = trace {
            trace.recorded.guards.insert((relation, left.term(), right.term(), answer));
        }
    });
}

impl Guards {
    /// Binds the symbols to `values`, or gives `None` if the trace would have gone another way with them.
    pub fn bind(&self, values: Vec<i64>) -> Option<Bindings> {
        let mut bindings = Bindings(values);
        for &(operator, left, right) in &self.expressions {
            bindings.0.push(operator.apply(bindings.term(left), bindings.term(right)));
        }
        let holds = |&(relation, left, right, answer): &Guard| {
            relation.test(bindings.term(left), bindings.term(right)) == answer
        };
        self.guards.iter().all(holds).then_some(bindings)
    }
}

impl Bindings {
    /// The value of `dim` under these bindings.
    #[inline]
    pub fn value(&self, dim: Dim) -> i64 {
        self.term(dim.term())
    }

    #[inline]
    fn term(&self, term: Term) -> i64 {
        match term {
            Term::Number(value) => value,
            Term::Expression(id) => self.0[id.index()],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_holds_wherever_the_questions_have_the_same_answers() {
        let (half, guards) = trace(&[10, 3], |symbols| {
            assert!(symbols[0] % 2 == 0 && symbols[1] < symbols[0]);
            symbols[0] / 2 + symbols[1]
        });
        assert_eq!(guards.bind(vec![100, 7]).unwrap().value(half), 57);
        assert!(guards.bind(vec![11, 3]).is_none());
        assert!(guards.bind(vec![4, 4]).is_none());
    }

    #[test]
    fn reading_a_symbol_pins_it_and_a_hint_does_not() {
        let (_, guards) = trace(&[5, 6], |symbols| symbols[0].get() + symbols[1].hint());
        assert!(guards.bind(vec![5, 99]).is_some());
        assert!(guards.bind(vec![6, 6]).is_none());
    }
}
