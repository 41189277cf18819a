//! Sizes, strides and offsets that may be symbolic.
//!
//! Nothing is proved about a symbol. A comparison is answered from the current values, and the answer is kept as a
//! guard on the [trace](crate::symbols::trace). Code that is written over `Dim` is therefore right for every binding
//! that passes the guards, as long as it uses [`Dim::hint`] only where any answer would do.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::{fmt, iter, ops};

use smallvec::SmallVec;

use crate::diagnostics::Switch;
use crate::symbols::{self, Operator, Relation, Term};

/// A number, or an integer expression over the symbols of a trace.
#[derive(Clone, Copy)]
pub struct Dim {
    pub(crate) value: i64,
    pub(crate) expression: Option<symbols::ExpressionId>,
}

/// One value for each axis, on the stack for the ranks that are common.
pub type PerAxis<T> = SmallVec<[T; 4]>;

/// The sizes of a tensor's axes.
pub type Shape = PerAxis<Dim>;

impl Dim {
    /// The number 0.
    pub const ZERO: Self = Self::new(0);
    /// The number 1.
    pub const ONE: Self = Self::new(1);

    /// A plain number.
    pub const fn new(value: i64) -> Self {
        Self { value, expression: None }
    }

    /// The current value, without a guard. For heuristics and messages only.
    pub fn hint(self) -> i64 {
        self.value
    }

    /// The value. From here on the trace holds for this value only.
    pub fn get(self) -> i64 {
        self.holds(Relation::Equal, Self::new(self.value));
        self.value
    }

    /// Whether the value is the same under every binding.
    pub fn is_number(self) -> bool {
        self.expression.is_none()
    }

    /// As `==`, where the answer "no" is always safe, as it is for an optimisation. That answer leaves no guard, so
    /// sizes that merely happen to meet later need no other plan.
    #[inline]
    pub fn surely_equals(self, other: Self) -> bool {
        self.value == other.value && self == other
    }

    /// The greater of two, as an expression, so that it needs no guard.
    #[inline]
    pub fn greater(self, other: Self) -> Self {
        if self.term() == other.term() { self } else { self.combine(Operator::Max, other) }
    }

    /// The lesser of two, likewise.
    pub fn lesser(self, other: Self) -> Self {
        if self.term() == other.term() { self } else { self.combine(Operator::Min, other) }
    }

    #[inline]
    fn term(self) -> Term {
        self.expression.map_or(Term::Number(self.value), Term::Expression)
    }

    #[inline]
    pub(crate) fn combine(self, operator: Operator, other: Self) -> Self {
        let value = operator.apply(self.value, other.value);
        if self.is_number() && other.is_number() {
            return Self::new(value);
        }
        match (operator, self.term(), other.term()) {
            (Operator::Add | Operator::Subtract, _, Term::Number(0)) => self,
            (Operator::Multiply | Operator::Divide, _, Term::Number(1)) => self,
            (Operator::Add, Term::Number(0), _) | (Operator::Multiply, Term::Number(1), _) => other,
            (Operator::Multiply, Term::Number(0), _) | (Operator::Multiply, _, Term::Number(0)) => Self::ZERO,
            (Operator::Remainder, _, Term::Number(1)) => Self::ZERO,
            _ => Self { value, expression: symbols::record_expression(operator, self, other) },
        }
    }

    #[inline]
    fn holds(self, relation: Relation, other: Self) -> bool {
        let answer = relation.test(self.value, other.value);
        if self.expression != other.expression {
            symbols::record_guard(relation, self, other, answer);
        }
        answer
    }
}

/// The number of elements in a tensor of this shape.
pub fn element_count(shape: &[Dim]) -> Dim {
    shape.iter().copied().product()
}

impl From<i64> for Dim {
    fn from(value: i64) -> Self {
        Self::new(value)
    }
}

macro_rules! arithmetic {
    ($($name:ident $method:ident $operator:ident;)*) => {$(
        impl<T: Into<Dim>> ops::$name<T> for Dim {
            type Output = Dim;
            #[inline]
            fn $method(self, other: T) -> Dim {
                self.combine(Operator::$operator, other.into())
            }
        }
    )*};
}

arithmetic! { Add add Add; Sub sub Subtract; Mul mul Multiply; Div div Divide; Rem rem Remainder; }

impl iter::Product for Dim {
    fn product<I: Iterator<Item = Self>>(factors: I) -> Self {
        factors.fold(Self::ONE, ops::Mul::mul)
    }
}

impl iter::Sum for Dim {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, ops::Add::add)
    }
}

impl<T: Into<Dim> + Copy> PartialEq<T> for Dim {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        self.holds(Relation::Equal, (*other).into())
    }
}

impl Eq for Dim {}

/// Each operator is spelled out so that it guards only what it asked.
impl<T: Into<Dim> + Copy> PartialOrd<T> for Dim {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        Some(match () {
            () if self < other => Ordering::Less,
            () if self > other => Ordering::Greater,
            () => Ordering::Equal,
        })
    }

    #[inline]
    fn lt(&self, other: &T) -> bool {
        self.holds(Relation::Less, (*other).into())
    }

    #[inline]
    fn gt(&self, other: &T) -> bool {
        (*other).into().holds(Relation::Less, *self)
    }

    fn le(&self, other: &T) -> bool {
        !PartialOrd::gt(self, other)
    }

    fn ge(&self, other: &T) -> bool {
        !PartialOrd::lt(self, other)
    }
}

/// Plan keys rely on this being the only `write_i64` in the hash of a graph node.
impl Hash for Dim {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_i64(self.value);
    }
}

/// A symbolic value shows its current value, after a `~` if graphs or plans are being printed.
impl fmt::Debug for Dim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_marked = !self.is_number() && (Switch::Graph.is_on() || Switch::Kernels.is_on());
        write!(formatter, "{}{}", if is_marked { "~" } else { "" }, self.value)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
