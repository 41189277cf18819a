//! The expressions and guards behind symbolic [`Dim`]s.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Dim;
use crate::scoped::{Scoped, ScopedKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ExpressionId {
    /// To any other trace, the `Dim` is just the number that it was.
    trace: NonZeroU32,
    index: u32,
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
    Min,
}

impl Operator {
    /// Total, because expressions are evaluated before the guards that would rule a binding out. It saturates,
    /// so that an overflow fails any guard on the result's size.
    #[inline]
    pub(crate) fn apply(self, left: i64, right: i64) -> i64 {
        match self {
            Self::Add => left.saturating_add(right),
            Self::Subtract => left.saturating_sub(right),
            Self::Multiply => left.saturating_mul(right),
            Self::Divide => left.checked_div_euclid(right).unwrap_or(0),
            Self::Remainder => left.checked_rem_euclid(right).unwrap_or(0),
            Self::Max => left.max(right),
            Self::Min => left.min(right),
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

/// An expression's position in its trace, or a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operand {
    Number(i64),
    Earlier(u32),
}

type Expression = (Operator, Operand, Operand);
type Guard = (Relation, Operand, Operand, bool);

/// What a trace computed from its symbols, and the questions that it asked of them.
#[derive(Debug, Default)]
pub struct Guards {
    trace: Option<NonZeroU32>,
    /// Each uses only earlier ones. `None` is the next symbol.
    expressions: Vec<Option<Expression>>,
    guards: Vec<Guard>,
}

/// The value of every expression of a trace, for one choice of its symbols.
#[derive(Clone, Debug)]
pub struct Bindings<T = i64> {
    trace: Option<NonZeroU32>,
    values: Vec<T>,
}

struct Trace {
    serial: NonZeroU32,
    expressions: Vec<Option<Expression>>,
    interned: FxHashMap<Expression, u32>,
    guards: FxHashSet<Guard>,
}

thread_local! {
    static TRACE: Scoped<Trace> = const { Scoped::empty() };
}

/// Runs `body` with a symbol for each of `values`. Its result holds for every binding that the guards accept.
///
/// A symbolic `Dim` in the result has meaning only through [`Bindings::value`].
pub fn trace<T>(values: &[i64], body: impl FnOnce(&[Dim]) -> T) -> (T, Guards) {
    static SERIAL: AtomicU32 = AtomicU32::new(0);
    let serial = NonZeroU32::MIN.saturating_add(SERIAL.fetch_add(1, Relaxed));
    let fresh = Trace { serial, expressions: Vec::new(), interned: FxHashMap::default(), guards: FxHashSet::default() };
    let (result, Trace { expressions, guards, .. }) =
        TRACE.during(fresh, || body(&values.iter().map(|&value| symbol(value)).collect::<Vec<_>>()));
    (result, Guards { trace: Some(serial), expressions, guards: guards.into_iter().collect() })
}

/// One more symbol of the running trace, with this value for now.
pub fn symbol(value: i64) -> Dim {
    let add = |trace: &mut Trace| {
        trace.expressions.push(None);
        ExpressionId { trace: trace.serial, index: trace.expressions.len() as u32 - 1 }
    };
    Dim { value, expression: TRACE.inside(add) }
}

/// Whether `dim` is symbolic in the running trace.
pub fn varies(dim: Dim) -> bool {
    let is_running = |id: ExpressionId| TRACE.inside(|trace| trace.serial) == Some(id.trace);
    dim.expression.is_some_and(is_running)
}

#[inline]
fn operand(dim: Dim, trace: Option<NonZeroU32>) -> Operand {
    let own = dim.expression.filter(|id| Some(id.trace) == trace);
    own.map_or(Operand::Number(dim.value), |id| Operand::Earlier(id.index))
}

/// Calls `record` with the running trace, unless neither `Dim` is symbolic in it.
fn recorded<T>(dims: [Dim; 2], record: impl FnOnce(&mut Trace, [Operand; 2]) -> T) -> Option<T> {
    TRACE.inside(|trace| {
        let operands = dims.map(|dim| operand(dim, Some(trace.serial)));
        operands.iter().any(|operand| matches!(operand, Operand::Earlier(_))).then(|| record(trace, operands))
    })?
}

#[cold]
pub(crate) fn record_expression(operator: Operator, left: Dim, right: Dim) -> Option<ExpressionId> {
    recorded([left, right], |Trace { serial, expressions, interned, .. }, [left, right]| {
        let index = *interned.entry((operator, left, right)).or_insert_with(|| {
            expressions.push(Some((operator, left, right)));
            expressions.len() as u32 - 1
        });
        ExpressionId { trace: *serial, index }
    })
}

#[cold]
pub(crate) fn record_guard(relation: Relation, left: Dim, right: Dim, answer: bool) {
    recorded([left, right], |trace, [left, right]| trace.guards.insert((relation, left, right, answer)));
}

impl Guards {
    /// Binds the symbols to `values`, or gives `None` if the trace would have gone another way with them.
    pub fn bind(&self, values: impl IntoIterator<Item = i64>) -> Option<Bindings> {
        let mut bindings = Bindings { trace: self.trace, values: Vec::with_capacity(self.expressions.len()) };
        let mut values = values.into_iter();
        for expression in &self.expressions {
            bindings.values.push(match *expression {
                Some((operator, left, right)) => operator.apply(bindings.of(left), bindings.of(right)),
                None => values.next()?,
            });
        }
        let holds =
            |&(relation, left, right, answer): &Guard| relation.test(bindings.of(left), bindings.of(right)) == answer;
        self.guards.iter().all(holds).then_some(bindings)
    }

    /// The expressions over other `symbols`, which are those of a later trace and pass these guards.
    ///
    /// An expression that a guard holds to one number becomes that number.
    pub fn substitute(&self, symbols: &[Dim]) -> Bindings<Dim> {
        let pinned = |guard: &Guard| match *guard {
            (Relation::Equal, Operand::Earlier(index), Operand::Number(value), true)
            | (Relation::Equal, Operand::Number(value), Operand::Earlier(index), true) => Some((index, value)),
            _ => None,
        };
        let pinned: FxHashMap<u32, i64> = self.guards.iter().filter_map(pinned).collect();
        let mut bindings: Bindings<Dim> = Bindings { trace: self.trace, values: Vec::new() };
        let mut symbols = symbols.iter();
        for (index, expression) in (0..).zip(&self.expressions) {
            let value = match *expression {
                Some((operator, left, right)) => bindings.of(left).combine(operator, bindings.of(right)),
                None => *symbols.next().expect("there is one for each symbol"),
            };
            bindings.values.push(pinned.get(&index).map_or(value, |&value| Dim::new(value)));
        }
        bindings
    }
}

/// No symbols at all.
impl Default for Bindings {
    fn default() -> Self {
        Self { trace: None, values: Vec::new() }
    }
}

impl<T: Copy + From<i64>> Bindings<T> {
    /// The value of `dim` under these bindings.
    #[inline]
    pub fn value(&self, dim: Dim) -> T {
        self.of(operand(dim, self.trace))
    }

    #[inline]
    fn of(&self, operand: Operand) -> T {
        match operand {
            Operand::Number(value) => value.into(),
            Operand::Earlier(index) => self.values[index as usize],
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

    #[test]
    fn a_size_from_an_earlier_trace_is_a_number() {
        let (old, _) = trace(&[1, 2, 5], |symbols| symbols[2] * 2);
        let (sum, guards) = trace(&[3], |symbols| symbols[0] + old);
        let bindings = guards.bind([4]).unwrap();
        assert_eq!((bindings.value(sum), bindings.value(old)), (14, 10));
    }

    #[test]
    fn expressions_carry_over_to_a_later_trace() {
        let (area, first) = trace(&[3], |symbols| (symbols[0] + 1) * symbol(7).get());
        let (area, second) = trace(&[4, 7], |symbols| first.substitute(symbols).value(area));
        assert_eq!((area.hint(), second.bind([9, 7]).unwrap().value(area)), (35, 70));
    }
}
