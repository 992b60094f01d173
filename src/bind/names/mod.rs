//! Resolves the names in a query before DataFusion plans it.
//!
//! DataFusion folds unquoted names to lower case and has no hidden columns. This pass follows
//! SQL's scopes, rewrites each name that it recognises to its exact, quoted spelling, and keeps
//! metadata columns out of `*`. It leaves what it doesn't know for DataFusion to report.

mod expression;
mod ignored;
mod mentions;
mod order;
mod query;
mod wildcard;

use std::collections::{BTreeSet, HashMap};

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::Ident;

pub(crate) use mentions::{Mentions, factor_key};

use crate::error::{Error, ErrorClass, Result};

pub(crate) fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

fn is_same_but_for_case(a: &str, b: &str) -> bool {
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

fn outer_key(key: &str) -> Error {
    Error::unsupported(format!(
        "the merged column {key} of a RIGHT or FULL JOIN ... USING is not supported; write coalesce(a.{key}, b.{key})"
    ))
}

/// Something in a FROM clause.
#[derive(Debug, Clone, Default)]
pub(crate) struct Binding {
    /// Its full name, any ending of which can qualify a column. Empty if it has none.
    pub path: Vec<String>,
    /// The name that DataFusion knows it by, of at most three parts.
    pub reference: Vec<String>,
    pub columns: Vec<String>,
    /// Metadata columns, which can be named but are not part of `*`.
    pub hidden: Vec<String>,
    /// Columns that USING merged into those of an earlier table.
    merged: Vec<String>,
    /// Of a join with an alias, those of [`Scope::outer_keys`] that it holds.
    outer_keys: Vec<String>,
}

impl Binding {
    pub fn new(path: Vec<String>, reference: Vec<String>, columns: Vec<String>, hidden: Vec<String>) -> Self {
        Self { path, reference, columns, hidden, ..Self::default() }
    }

    pub fn aliased(self, alias: &str) -> Self {
        Self { path: vec![alias.to_owned()], reference: vec![alias.to_owned()], ..self }
    }

    pub fn is_named(&self, qualifier: &[Ident]) -> bool {
        qualifier.len() <= self.path.len()
            && qualifier.iter().rev().zip(self.path.iter().rev()).all(|(written, name)| can_mean(written, name))
    }

    fn column(&self, written: &Ident) -> Result<Option<&String>> {
        pick(written, self.columns.iter().chain(&self.hidden), |name| name)
    }
}

/// The tables that a statement names, by [`factor_key`].
#[derive(Debug, Default)]
pub(crate) struct Known {
    /// A failure matters only if the name turns out not to be a CTE's.
    pub tables: HashMap<String, Result<Binding>>,
    /// The names of all struct fields in those tables.
    pub nested_names: BTreeSet<String>,
}

#[derive(Debug, Default)]
struct Scope {
    bindings: Vec<Binding>,
    /// The names in the select list, once later clauses can use them.
    outputs: Vec<String>,
    outputs_come_first: bool,
    /// The USING columns of RIGHT and FULL joins, for which DataFusion gives the left side's value.
    outer_keys: Vec<String>,
}

pub(crate) struct Resolver<'a> {
    known: &'a Known,
    /// False inside a view, whose text is another statement's.
    keeps_spans: bool,
    state: &'a SessionState,
    scopes: Vec<Scope>,
    ctes: Vec<Binding>,
    /// Each table and column that a USING has merged so far, in any scope.
    ever_merged: Vec<(Vec<String>, String)>,
    /// The outermost scope that a name has resolved to, which tells a correlated subquery.
    outermost_used: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(known: &'a Known, keeps_spans: bool, state: &'a SessionState) -> Self {
        let (scopes, ctes, ever_merged) = Default::default();
        Self { known, keeps_spans, state, scopes, ctes, ever_merged, outermost_used: usize::MAX }
    }

    /// Makes `bindings` what expressions from here on can name.
    pub fn set_scope(&mut self, bindings: Vec<Binding>) {
        self.scopes = vec![Scope { bindings, ..Scope::default() }];
    }
}
