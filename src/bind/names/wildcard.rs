//! The columns of `*`.

use datafusion::sql::sqlparser::ast::{
    ExceptSelectItem, ExcludeSelectItem, Ident, Query, SelectItem, SelectItemQualifiedWildcardKind, TableWithJoins,
    WildcardAdditionalOptions,
};

use super::query::{bare_query, object_name, select_from};
use super::{Binding, Resolver, pick, quoted};
use crate::error::{Error, ErrorClass, Result};

pub(super) fn visible(binding: &Binding) -> Vec<String> {
    binding.columns.iter().filter(|column| !binding.merged.contains(column)).cloned().collect()
}

impl Resolver<'_> {
    /// What stands for a `*` without a table's name, and the names of its columns.
    pub(super) fn whole_row(
        &mut self,
        mut options: WildcardAdditionalOptions,
    ) -> Result<(Vec<SelectItem>, Vec<String>)> {
        let bindings = self.bindings().clone();
        let hidden: Vec<_> = bindings.iter().flat_map(|binding| binding.hidden.clone()).collect();
        let columns: Vec<_> = bindings.iter().flat_map(visible).collect();
        // An exclusion cannot name a column that two tables have.
        let can_hide =
            hidden.iter().all(|name| hidden.iter().chain(&columns).filter(|other| *other == name).count() == 1);
        // Of the two columns of USING, DataFusion keeps the one whose table's name sorts first.
        let keeps_left_keys = bindings.iter().all(|binding| binding.merged.is_empty());
        // It also drops one for a USING in a subquery, if that is over tables of the same names.
        let is_mistaken = |(table, key): &(Vec<String>, String)| {
            let holders: Vec<_> = bindings.iter().filter(|binding| binding.columns.contains(key)).collect();
            holders.len() > 1 && holders.iter().any(|binding| binding.reference == *table)
        };
        if can_hide && keeps_left_keys && !self.ever_merged.iter().any(is_mistaken) {
            let shown = self.wildcard(&mut options, &columns, &hidden)?;
            return Ok((vec![SelectItem::Wildcard(options)], shown));
        }
        if bindings.iter().any(|binding| binding.reference.is_empty()) {
            return Err(Error::unsupported(
                "to use * with USING or metadata columns in this join, give each table an alias",
            ));
        }
        let shown = self.wildcard(&mut options, &columns, &[])?;
        let replace = options.opt_replace.take();
        let excluded = match options.opt_exclude.take() {
            Some(ExcludeSelectItem::Multiple(names)) => names,
            _ => Vec::new(),
        };
        let excluded = excluded.iter().filter_map(|name| name.0.last()?.as_ident());
        let replaced = replace.iter().flat_map(|replace| &replace.items).map(|item| &item.column_name);
        if let Some(unknown) = excluded.chain(replaced).find(|name| !columns.contains(&name.value)) {
            return Err(Error::of(ErrorClass::ColumnNotFound, format!("column {} does not exist", unknown.value)));
        }
        let each = bindings.iter().map(|binding| {
            let (own, mut options) = (visible(binding), options.clone());
            let dropped = own.iter().filter(|column| !shown.contains(column));
            let dropped: Vec<_> = dropped.chain(&binding.hidden).chain(&binding.merged).cloned().collect();
            self.wildcard(&mut options, &own, &dropped)?;
            options.opt_replace = replace.clone().and_then(|mut replace| {
                replace.items.retain(|item| own.contains(&item.column_name.value));
                (!replace.items.is_empty()).then_some(replace)
            });
            let table = SelectItemQualifiedWildcardKind::ObjectName(object_name(&binding.reference));
            Ok(SelectItem::QualifiedWildcard(table, options))
        });
        Ok((each.collect::<Result<_>>()?, shown))
    }

    /// A subquery for a join of `tables` that has an alias, under which DataFusion keeps both columns of USING.
    pub(super) fn without_merged_columns(
        &mut self,
        join: &TableWithJoins,
        tables: &[Binding],
    ) -> Result<Option<Box<Query>>> {
        if tables.iter().all(|table| table.merged.is_empty()) || tables.iter().any(|table| table.reference.is_empty()) {
            return Ok(None);
        }
        let each = tables.iter().map(|table| {
            let mut options = WildcardAdditionalOptions::default();
            self.wildcard(&mut options, &table.columns, &table.merged)?;
            let table = SelectItemQualifiedWildcardKind::ObjectName(object_name(&table.reference));
            Ok(SelectItem::QualifiedWildcard(table, options))
        });
        Ok(Some(Box::new(bare_query(select_from(each.collect::<Result<_>>()?, join.clone())?))))
    }

    /// Resolves the options of a `*` over `columns`, excludes `hidden`, and returns what is left.
    pub(super) fn wildcard(
        &mut self,
        options: &mut WildcardAdditionalOptions,
        columns: &[String],
        hidden: &[String],
    ) -> Result<Vec<String>> {
        let exact = |written: &Ident| {
            Ok::<_, Error>(pick(written, columns, |name| name)?.cloned().unwrap_or_else(|| written.value.clone()))
        };
        let mut written: Vec<Ident> = match options.opt_exclude.take() {
            Some(ExcludeSelectItem::Single(name)) => vec![name],
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => Vec::new(),
        }
        .iter()
        .filter_map(|name| name.0.last()?.as_ident().cloned())
        .collect();
        if let Some(ExceptSelectItem { first_element, additional_elements }) = options.opt_except.take() {
            written.extend(std::iter::once(first_element).chain(additional_elements));
        }
        let mut excluded: Vec<String> = written.iter().map(exact).collect::<Result<_>>()?;
        excluded.extend(hidden.iter().filter(|name| !excluded.contains(name)).cloned().collect::<Vec<_>>());
        if !excluded.is_empty() {
            options.opt_exclude = Some(ExcludeSelectItem::Multiple(
                excluded.iter().map(|name| object_name(std::slice::from_ref(name))).collect(),
            ));
        }
        for replacement in options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items) {
            self.values(&mut replacement.expr)?;
            replacement.column_name = quoted(&exact(&replacement.column_name)?);
        }
        Ok(columns.iter().filter(|column| !excluded.contains(column)).cloned().collect())
    }
}
