//! Programs that put a back end through its paces. The tests run them, and so does `frit doctor --check`.

#[cfg(feature = "doctor")]
pub mod comparison;
pub mod generator;
#[cfg(feature = "doctor")]
mod large;
#[cfg(feature = "doctor")]
mod recorded;
pub mod sample;
#[cfg(feature = "doctor")]
mod table;

/// Makes `FAMILIES` of the table: each one's name, and the name and function of each of its rows.
#[cfg(feature = "doctor")]
macro_rules! cases {
    ($($family:ident $operands:tt { $($expression:literal => $body:expr;)* })*) => {
        pub(super) const FAMILIES: &[(&str, &[(&str, super::comparison::Operation)])] =
            &[$((stringify!($family), &[$(($expression, cases!(@operation $operands $body))),*])),*];
    };
    (@operation ($($operand:ident),*) $body:expr) => {
        |operands| {
            #[allow(unused_variables, reason = "some rows use only the first")]
            let [$($operand),*] = operands else { unreachable!("the family has other operands") };
            $body
        }
    };
}
#[cfg(feature = "doctor")]
use cases;
