//! The functions that give rows, such as `explode`, in a select list and in FROM, and the windows of time in GROUP BY.

use datafusion::sql::sqlparser::ast::{self, FunctionArg, Ident, ObjectName, TableAlias, TableFactor};

use super::calls::{in_order, invalid};
use crate::bind::plans::value_of;
use crate::bind::query::calls::{Call, registered_name};
use crate::bind::query::definitions::Kind;
use crate::bind::query::from::aliased;
use crate::bind::query::scope::{Frame, Labelled, Visibility};
use crate::bind::query::select::{UNGROUPED, unbracketed};
use crate::bind::query::{Binder, Relation, distinct};
use crate::error::Result;
use crate::functions::spark;

impl Binder<'_> {
    /// An application's function of the same name comes first in the default dialect.
    fn generator_name(&self, name: &ObjectName) -> Option<String> {
        let (name, state) = (registered_name(name), self.tables.context.state);
        let is_taken = state.scalar_functions().contains_key(&name) || state.table_functions().contains_key(&name);
        (spark::is_generator(&name) && (self.is_spark() || !is_taken)).then_some(name)
    }

    /// Defines a column for each list of a generator.
    fn generated(&mut self, name: &str, arguments: &[FunctionArg], keeps_empty: bool) -> Result<Vec<Labelled>> {
        let parameter = if name.contains("explode") && !name.starts_with("variant") { "collection" } else { "input" };
        let arguments = in_order(name, [parameter].into_iter(), self.named_arguments(arguments)?)?;
        let generated = spark::generate(&self.spark()?, name, arguments.into_iter().flatten().collect())?;
        let keeps_empty = keeps_empty || generated.keeps_empty;
        // Lists that are ready together are unnested side by side. Two generators give each row of one with each row of the
        // other, so the second is made to wait for the first.
        let earlier = self.frame()?.definitions.columns(|kind| matches!(kind, Kind::Unnest { .. })).pop();
        let column = |(label, mut list): (String, spark::Typed)| {
            if let Some(earlier) = &earlier {
                list = self.apply("value after", [list, self.with_type(value_of(earlier))?])?;
            }
            Ok(Labelled::new(&label, self.define_unnest(&label, list.expr, keeps_empty)?))
        };
        generated.lists.into_iter().map(column).collect()
    }

    /// `None` if the item is no call of a generator.
    pub(in crate::bind::query) fn generated_outputs(
        &mut self,
        item: &ast::Expr,
        aliases: &[Ident],
    ) -> Result<Option<Vec<Labelled>>> {
        let ast::Expr::Function(syntax) = unbracketed(item) else { return Ok(None) };
        let Some(name) = self.generator_name(&syntax.name) else { return Ok(None) };
        let call = Call::new(syntax)?;
        call.check_is_plain()?;
        let mut columns = self.generated(&name, call.arguments, false)?;
        if !aliases.is_empty() && aliases.len() != columns.len() {
            return Err(invalid(format!("{name} gives {} columns, but has {} aliases", columns.len(), aliases.len())));
        }
        columns.iter_mut().zip(aliases).for_each(|(own, alias)| own.label.clone_from(&alias.value));
        Ok(Some(columns))
    }

    /// The name, the arguments and the alias of a table that is a generator.
    pub(in crate::bind::query) fn as_generator<'f>(
        &self,
        factor: &'f TableFactor,
    ) -> Option<(String, &'f [FunctionArg], Option<&'f TableAlias>)> {
        let (name, arguments, alias) = match factor {
            TableFactor::Table { name, args: Some(arguments), alias, sample: None, with_ordinality: false, .. } => {
                (name, &arguments.args, alias)
            }
            TableFactor::Function { name, args, alias, with_ordinality: false, .. } => (name, args, alias),
            _ => return None,
        };
        Some((self.generator_name(name)?, arguments, alias.as_ref()))
    }

    /// Repeats each row of `left` for the rows that a generator makes of it.
    pub(in crate::bind::query) fn generate_beside(
        &mut self,
        left: Relation,
        (name, arguments, alias): (String, &[FunctionArg], Option<&TableAlias>),
        keeps_empty: bool,
    ) -> Result<Relation> {
        let bind = |binder: &mut Self| {
            let columns = binder.generated(&name, arguments, keeps_empty)?;
            let wanted = distinct(columns.iter().map(|one| &one.column));
            if let Some(call) = binder.frame()?.definitions.call_behind(&wanted) {
                return Err(call.misplaced("FROM"));
            }
            Ok((binder.provide(left.plan, wanted, UNGROUPED)?, columns))
        };
        let frame = Frame { columns: left.columns, ..Frame::default() };
        let ((plan, own), frame) = self.lateral(|binder| binder.within(frame, bind))?;
        Ok(Relation { plan, columns: [frame.columns, aliased(own, alias)?].concat() })
    }

    /// A row is repeated for each window that it falls in. The result's name `window` is known before GROUP BY is bound.
    pub(super) fn time_window(&mut self, call: &Call) -> Result<Labelled> {
        let arguments: Vec<_> = self.named_arguments(call.arguments)?.into_iter().map(|(_, value)| value).collect();
        let windows = self.apply("windows of", arguments)?;
        Ok(Labelled {
            visibility: Visibility::Hidden,
            ..Labelled::new("window", self.define_unnest("window", windows.expr, false)?)
        })
    }

    /// Notes the keys of GROUP BY, which `grouping_id()` stands for.
    pub(in crate::bind::query) fn note_keys(&mut self, group_by: &ast::GroupByExpr) -> Result<()> {
        let ast::GroupByExpr::Expressions(keys, _) = group_by else { return Ok(()) };
        let (mut pending, mut found): (Vec<_>, Vec<ast::Expr>) = (keys.iter().rev().collect(), Vec::new());
        while let Some(key) = pending.pop() {
            match key {
                ast::Expr::Rollup(sets) | ast::Expr::Cube(sets) | ast::Expr::GroupingSets(sets) => {
                    pending.extend(sets.iter().flatten().rev())
                }
                ast::Expr::Function(call) if registered_name(&call.name) == "window" => {
                    let window = self.time_window(&Call::new(call)?)?;
                    self.frame()?.columns.push(window);
                }
                other => found.extend((!found.contains(other)).then(|| other.clone())),
            }
        }
        self.frame()?.keys = found;
        Ok(())
    }
}
