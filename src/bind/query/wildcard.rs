//! The columns of `*`.

use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Ident, RenameSelectItem, SelectItemQualifiedWildcardKind as Before, WildcardAdditionalOptions,
};

use super::scope::{Labelled, Visibility};
use super::{Binder, refuse};
use crate::bind::names::can_mean;
use crate::error::{Error, ErrorClass, Result};

/// The places of the columns that `name` means. Unlike in an expression, it may be in several tables.
fn places(columns: &[Labelled], name: &[Ident]) -> Result<Vec<usize>> {
    let Some((name, qualifier)) = name.split_last() else { return Ok(Vec::new()) };
    let candidates = || columns.iter().enumerate().filter(|(_, one)| qualifier.is_empty() || one.is_of(qualifier));
    let is_exact = candidates().any(|(_, one)| one.label == name.value);
    let is_meant = |one: &Labelled| if is_exact { one.label == name.value } else { can_mean(name, &one.label) };
    let places: Vec<_> = candidates().filter(|(_, one)| is_meant(one)).map(|(place, _)| place).collect();
    if places.is_empty() {
        let error =
            Error::of(ErrorClass::ColumnNotFound, format!("column {} does not exist", name.value)).at(name.span);
        return Err(error.suggesting(&name.value, columns.iter().map(|one| &one.label)));
    }
    Ok(places)
}

fn excluded(options: &WildcardAdditionalOptions) -> Vec<Vec<Ident>> {
    let names = match &options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &[],
    };
    let exclude = names.iter().map(|name| name.0.iter().filter_map(|part| part.as_ident().cloned()).collect());
    let except =
        options.opt_except.iter().flat_map(|list| [&list.first_element].into_iter().chain(&list.additional_elements));
    exclude.chain(except.map(|name| vec![name.clone()])).collect()
}

impl Binder<'_> {
    /// Adds the columns to the select list.
    pub(super) fn wildcard(&mut self, before: Option<&Before>, options: &WildcardAdditionalOptions) -> Result<()> {
        let columns = self.star_columns(before, options)?;
        self.frame()?.outputs.extend(columns);
        Ok(())
    }

    pub(super) fn star_columns(
        &mut self,
        before: Option<&Before>,
        options: &WildcardAdditionalOptions,
    ) -> Result<Vec<Labelled>> {
        refuse([(options.opt_ilike.is_some(), "* ILIKE"), (options.opt_alias.is_some(), "an alias for *")])?;
        let mut columns = self.columns_of(before)?;
        let mut dropped = Vec::new();
        for name in excluded(options) {
            match places(&columns, &name) {
                Err(_) if self.is_spark() && self.drop_field(&mut columns, &name)? => {}
                found => dropped.extend(found?),
            }
        }
        columns = (0..).zip(columns).filter(|(place, _)| !dropped.contains(place)).map(|(_, one)| one).collect();
        for item in options.opt_replace.iter().flat_map(|replace| &replace.items) {
            let found = places(&columns, std::slice::from_ref(&item.column_name));
            // In format 1, a column that is not there was passed over.
            for place in if self.takes_first_names { found.unwrap_or_default() } else { found? } {
                columns[place] = self.output(&item.expr, Some(columns[place].label.clone()))?;
            }
        }
        let renames = match &options.opt_rename {
            Some(RenameSelectItem::Single(rename)) => std::slice::from_ref(rename),
            Some(RenameSelectItem::Multiple(renames)) => renames,
            None => &[],
        };
        let old = if renames.is_empty() { Vec::new() } else { columns.clone() };
        for rename in renames {
            for place in places(&old, std::slice::from_ref(&rename.ident))? {
                columns[place] = Labelled::new(&rename.alias.value, old[place].column.clone());
            }
        }
        Ok(columns)
    }

    fn columns_of(&mut self, before: Option<&Before>) -> Result<Vec<Labelled>> {
        let has_datasets = self.tables.datasets.is_some();
        let all = &self.frame()?.columns;
        let name: Vec<_> = match before {
            // A DataFrame may have no columns.
            None if all.is_empty() && !has_datasets => {
                return Err(Error::of(ErrorClass::InvalidStatement, "* needs a table in FROM"));
            }
            None => return Ok(all.iter().filter(|one| one.visibility == Visibility::Visible).cloned().collect()),
            Some(Before::Expr(expr)) => return self.value(expr).and_then(|value| self.fields_of(value)),
            Some(Before::ObjectName(name)) => name.0.iter().filter_map(|part| part.as_ident().cloned()).collect(),
        };
        if let Some(plan_id) = name.first().and_then(crate::syntax::dataset::plan_of).filter(|_| name.len() == 1) {
            return self.columns_of_plan(plan_id);
        }
        let own = all.iter().filter(|one| one.visibility != Visibility::Hidden && one.is_of(&name));
        let own: Vec<_> = own.map(|one| Labelled { visibility: Visibility::Visible, ..one.clone() }).collect();
        let own = if own.is_empty() && self.is_spark() { self.outer_star(&name)? } else { own };
        if !own.is_empty() {
            return Ok(own);
        }
        let no_table = |_| {
            let written = crate::syntax::statement::display_name(&name);
            Error::of(ErrorClass::TableNotFound, format!("FROM has no table {written}")).about(&written)
        };
        let value =
            self.expr(&datafusion::sql::sqlparser::ast::Expr::CompoundIdentifier(name.clone())).map_err(no_table)?;
        self.fields_of(value)
    }
}
