//! `#[derive(Module)]`, and part of `s!`. This crate is internal to frit, and promises nothing between versions.

mod field;
mod range;

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Data, DeriveInput, Error, Result};

use crate::field::Field;

/// Implements `Module` for a struct, by visiting each field under its own name, or its position in a tuple struct.
///
/// | On a field | Means |
/// | --- | --- |
/// | `#[module(skip)]` | It is not a module, and is passed over. |
/// | `#[module(rename = "ln_1")]` | It goes by this name. |
/// | `#[module(flatten)]` | It adds nothing to the names of what it holds. |
/// | `#[module(transient)]` | It is moved by `to`, but never saved or loaded, as suits a cache. |
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    syn::parse(input).and_then(|input| expand(&input)).unwrap_or_else(Error::into_compile_error).into()
}

/// Part of `s!`.
#[proc_macro]
pub fn with_converted_ends(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    range::with_converted_ends(input.into()).into()
}

fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let fields = visited_fields(input)?;
    let visits = fields.iter().map(Field::visit);

    let (name, (parameters, arguments, clause)) = (&input.ident, input.generics.split_for_impl());
    let own_bounds = clause.iter().flat_map(|clause| &clause.predicates);
    let type_parameters: Vec<&Ident> = input.generics.type_params().map(|parameter| &parameter.ident).collect();
    // A parameter that only skipped fields use need not be a module. A field that holds the struct itself is left out,
    // since its bound would go round in a circle.
    let generic_types = fields.iter().map(|field| field.ty.to_token_stream());
    let generic_types = generic_types.filter(|ty| mentions(ty, &type_parameters) && !mentions(ty, &[name]));
    let is_shared = (!type_parameters.is_empty()).then(|| quote!(Self: ::core::marker::Send + ::core::marker::Sync));

    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::frit::Module for #name #arguments
        where #(#own_bounds,)* #(#generic_types: ::frit::Module,)* #is_shared
        {
            fn visit(&self, visitor: &mut ::frit::Visitor<'_>) {
                #(#visits;)*
            }
        }
    })
}

fn visited_fields(input: &DeriveInput) -> Result<Vec<Field<'_>>> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(&input.ident, "`Module` is derived for structs only: write `visit` by hand"));
    };
    if let Some(attribute) = input.attrs.iter().find(|attribute| attribute.path().is_ident("module")) {
        return Err(Error::new_spanned(attribute, "`#[module(..)]` goes on a field, not on the struct"));
    }
    let mut fields: Vec<Field> = Vec::new();
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let Some(parsed) = Field::parse(field, member)? else { continue };
        if let Some(name) = &parsed.name
            && fields.iter().any(|earlier| earlier.name == parsed.name)
        {
            return Err(Error::new_spanned(field, format!("two fields are named `{name}`")));
        }
        fields.push(parsed);
    }
    Ok(fields)
}

fn mentions(tokens: &TokenStream, names: &[&Ident]) -> bool {
    tokens.clone().into_iter().any(|token| match token {
        TokenTree::Ident(name) => names.contains(&&name),
        TokenTree::Group(group) => mentions(&group.stream(), names),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn mistakes_are_explained() {
        let cases = [
            ("enum E { A }", "for structs only"),
            ("#[module(skip)] struct S;", "goes on a field"),
            ("struct S { #[module(skipp)] a: A }", "expected `skip`, `rename = \"..\"`, `flatten` or `transient`"),
            ("struct S { #[module(skip, transient)] a: A }", "a skipped field takes no other option"),
            ("struct S { #[module(flatten)] #[module(rename = \"b\")] a: A }", "has no name"),
            ("struct S { #[module(rename = \"\")] a: A }", "must not be empty"),
            ("struct S { #[module(rename = \"b\", rename = \"c\")] a: A }", "renamed twice"),
            ("struct S { #[module(rename = \"type\")] a: A, r#type: A }", "two fields are named `type`"),
            ("struct S(A, #[module(rename = \"0\")] A);", "two fields are named `0`"),
        ];
        for (source, expected) in cases {
            let message = super::expand(&syn::parse_str(source).unwrap()).unwrap_err().to_string();
            assert!(message.contains(expected), "{source}: {message}");
        }
    }
}
