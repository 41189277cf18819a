//! One field of a struct, with its options.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, LitStr, Member, Result, Type};

pub struct Field<'a> {
    pub ty: &'a Type,
    /// `None` if it is flattened.
    pub name: Option<String>,
    member: Member,
    is_transient: bool,
}

impl<'a> Field<'a> {
    /// `None` if it is skipped.
    pub fn parse(field: &'a syn::Field, member: Member) -> Result<Option<Self>> {
        let (mut is_skipped, mut is_flat, mut is_transient, mut rename) = (false, false, false, None);
        for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
            attribute.parse_nested_meta(|option| {
                match option.path.get_ident().map(ToString::to_string).as_deref() {
                    Some("skip") => is_skipped = true,
                    Some("flatten") => is_flat = true,
                    Some("transient") => is_transient = true,
                    Some("rename") if rename.is_some() => return Err(option.error("the field is renamed twice")),
                    Some("rename") => rename = Some(option.value()?.parse::<LitStr>()?.value()),
                    _ => return Err(option.error("expected `skip`, `rename = \"..\"`, `flatten` or `transient`")),
                }
                Ok(())
            })?;
        }
        let refuse = |message| Err(Error::new_spanned(field, message));
        let name = match (rename, &member) {
            (None, _) if is_skipped && !is_flat && !is_transient => return Ok(None),
            _ if is_skipped => return refuse("a skipped field takes no other option"),
            (Some(_), _) if is_flat => return refuse("a flattened field has no name to change"),
            (Some(name), _) if name.is_empty() => return refuse("a name must not be empty: use `flatten`"),
            (Some(name), _) => name,
            (None, Member::Named(name)) => name.unraw().to_string(),
            (None, Member::Unnamed(position)) => position.index.to_string(),
        };
        Ok(Some(Self { ty: &field.ty, name: (!is_flat).then_some(name), member, is_transient }))
    }

    /// The expression that visits it.
    pub fn visit(&self) -> TokenStream {
        // If it is not a module, the compiler points at its type.
        let (member, span) = (&self.member, Span::call_site().located_at(self.ty.span()));
        let visit = match &self.name {
            Some(name) => quote_spanned!(span=> visitor.field(#name, &self.#member)),
            None => quote_spanned!(span=> ::frit::Module::visit(&self.#member, visitor)),
        };
        if self.is_transient { quote!(visitor.transient(|visitor| #visit)) } else { visit }
    }
}
