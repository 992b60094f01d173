//! How a name that a user wrote is matched: exactly if it has quotes, and otherwise in any letter case.

use datafusion::arrow::datatypes::Fields;
use datafusion::sql::sqlparser::ast::Ident;

use crate::error::{Error, ErrorClass, Result};

pub(crate) fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

fn is_same_but_for_case(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// Whether `written` can mean `name`: exactly, or in any case if it has no quotes.
pub(crate) fn can_mean(written: &Ident, name: &str) -> bool {
    written.value == name || (written.quote_style.is_none() && is_same_but_for_case(&written.value, name))
}

/// The candidate that `written` means. The exact spelling wins; otherwise there must be just one.
pub(crate) fn pick<T>(
    written: &Ident,
    candidates: impl IntoIterator<Item = T>,
    name: impl Fn(&T) -> &str,
) -> Result<Option<T>> {
    let mut matching: Vec<_> = candidates.into_iter().filter(|candidate| can_mean(written, name(candidate))).collect();
    if let Some(exact) = matching.iter().position(|candidate| name(candidate) == written.value) {
        return Ok(Some(matching.swap_remove(exact)));
    }
    match matching.iter().find(|other| name(other) != name(&matching[0])) {
        Some(other) => Err(ambiguous(written, name(&matching[0]), name(other))),
        None => Ok(matching.into_iter().next()),
    }
}

fn ambiguous(written: &Ident, a: &str, b: &str) -> Error {
    Error::of(
        ErrorClass::AmbiguousReference,
        format!("the name {written} is ambiguous: it could be \"{a}\" or \"{b}\""),
    )
    .at(written.span)
}

/// A table, as a statement can name it and its columns.
#[derive(Debug, Clone)]
pub(crate) struct Binding {
    /// Its full name, any ending of which can qualify a column. Empty if it has none.
    pub path: Vec<String>,
    /// The name that DataFusion knows it by, of at most three parts.
    pub reference: Vec<String>,
    pub columns: Vec<String>,
    /// Metadata columns, which can be named but are not part of `*`.
    pub hidden: Vec<String>,
}

impl Binding {
    pub fn new(path: Vec<String>, reference: Vec<String>, columns: Vec<String>, hidden: Vec<String>) -> Self {
        Self { path, reference, columns, hidden }
    }

    /// The last `hidden` of `fields` are metadata columns.
    pub fn of(path: Vec<String>, reference: Vec<String>, fields: &Fields, hidden: usize) -> Self {
        let mut columns: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
        let hidden = columns.split_off(columns.len() - hidden);
        Self::new(path, reference, columns, hidden)
    }

    pub fn aliased(self, alias: &str) -> Self {
        Self { path: vec![alias.to_owned()], reference: vec![alias.to_owned()], ..self }
    }

    pub fn is_named(&self, qualifier: &[Ident]) -> bool {
        qualifier.len() <= self.path.len()
            && qualifier.iter().rev().zip(self.path.iter().rev()).all(|(written, name)| can_mean(written, name))
    }
}
