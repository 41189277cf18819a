//! Ranges whose ends have different types, such as `1..length - 1`, which Rust's own cannot have.

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};
use quote::quote;

/// From `[function] expression`: the expression, with the function applied to each end if it is a range with two.
pub fn with_converted_ends(input: TokenStream) -> TokenStream {
    let mut input = input.into_iter();
    let Some(TokenTree::Group(function)) = input.next() else { return quote!(compile_error!("expected a function")) };
    let (function, expression) = (function.stream(), input.collect::<TokenStream>());
    let tokens = ungrouped(expression.clone());
    let is = |at: usize, symbol: char| matches!(tokens.get(at), Some(TokenTree::Punct(it)) if it.as_char() == symbol);
    let is_joint = |at: usize| matches!(&tokens[at], TokenTree::Punct(it) if it.spacing() == Spacing::Joint);
    // No operator that could stand in a position binds more loosely than a range's dots.
    let Some(dots) = (0..tokens.len()).find(|&at| is(at, '.') && is_joint(at) && is(at + 1, '.')) else {
        return expression;
    };
    let after = dots + 2 + usize::from(is(dots + 2, '='));
    let (start, operator, end) = (&tokens[..dots], &tokens[dots..after], &tokens[after..]);
    if start.is_empty() || end.is_empty() {
        return expression;
    }
    quote!(#function(#(#start)*) #(#operator)* #function(#(#end)*))
}

/// An expression comes from a declarative macro in an invisible group.
fn ungrouped(stream: TokenStream) -> Vec<TokenTree> {
    match &stream.into_iter().collect::<Vec<_>>()[..] {
        [TokenTree::Group(group)] if group.delimiter() == Delimiter::None => ungrouped(group.stream()),
        tokens => tokens.to_vec(),
    }
}
