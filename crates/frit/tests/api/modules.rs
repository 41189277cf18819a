//! Modules: their names, their modes, and saving and loading them.

use frit::prelude::*;

#[derive(Module)]
struct Pair<A, Label>(A, #[module(skip)] Label, #[module(flatten, transient)] Option<[Var; 1]>);

#[test]
fn a_generic_tuple_struct_is_named_by_position() {
    let pair = Pair(vec![Var::param(1.0)], "label", None);
    assert_eq!((pair.named_parameters()[0].0.as_str(), pair.1), ("0.0", "label"));
}
