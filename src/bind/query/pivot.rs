//! PIVOT, which is an aggregate with a filter for each value, and UNPIVOT, which unnests lists of columns.

use std::collections::HashSet;

use datafusion::common::Column;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, ExprWithAlias, Ident, PivotValueSource, Value};

use super::scope::{Frame, Labelled, Visibility};
use super::select::{UNGROUPED, unbracketed};
use super::{Binder, Relation, distinct};
use crate::bind::plans::{self, columns_read, value_of};
use crate::error::{Error, ErrorClass, Result};

fn invalid(cause: String) -> Error {
    Error::of(ErrorClass::InvalidStatement, cause)
}

/// The members of `(a, b)`, or else the one expression.
fn members(expr: &ast::Expr) -> &[ast::Expr] {
    match unbracketed(expr) {
        ast::Expr::Tuple(members) => members,
        single => std::slice::from_ref(single),
    }
}

/// Its alias, or else its members as they read without quotes.
fn label_of(item: &ExprWithAlias) -> String {
    let plain = |member: &ast::Expr| match member {
        ast::Expr::Value(ast::ValueWithSpan { value: Value::SingleQuotedString(text), .. }) => text.clone(),
        ast::Expr::Identifier(name) => name.value.clone(),
        other => other.to_string(),
    };
    let written = || members(&item.expr).iter().map(plain).collect::<Vec<_>>().join("_");
    item.alias.as_ref().map_or_else(written, |alias| alias.value.clone())
}

fn both(left: ast::Expr, right: ast::Expr) -> ast::Expr {
    ast::Expr::BinaryOp { left: Box::new(left), op: BinaryOperator::And, right: Box::new(right) }
}

impl Binder<'_> {
    /// The result has the columns that `bind` did not use, and then those that it gives. `finish` gets the former.
    fn reshape(
        &mut self,
        rows: Relation,
        bind: impl FnOnce(&mut Self) -> Result<Vec<Labelled>>,
        finish: impl FnOnce(&mut Self, LogicalPlan, Vec<Column>) -> Result<LogicalPlan>,
    ) -> Result<Relation> {
        let reshaped = |binder: &mut Self| {
            let new = bind(binder)?;
            let frame = binder.frame()?;
            let used: HashSet<_> = frame.definitions.all.iter().flat_map(|one| columns_read(&one.expr)).collect();
            let is_kept = |one: &&Labelled| one.visibility == Visibility::Visible && !used.contains(&one.column);
            let kept: Vec<_> = frame.columns.iter().filter(is_kept).cloned().collect();
            let plan = finish(binder, rows.plan, distinct(kept.iter().map(|one| &one.column)))?;
            let columns = [kept, new].concat();
            let plan = binder.project(plan, &distinct(columns.iter().map(|one| &one.column)), UNGROUPED)?;
            Ok(Relation { plan, columns })
        };
        Ok(self.within(Frame { columns: rows.columns, ..Frame::default() }, reshaped)?.0)
    }

    pub(super) fn pivot(
        &mut self,
        rows: Relation,
        calls: &[ExprWithAlias],
        keys: &[ast::Expr],
        values: &PivotValueSource,
    ) -> Result<Relation> {
        let PivotValueSource::List(values) = values else {
            return Err(Error::unsupported("PIVOT needs its values spelled out after IN"));
        };
        let column = |binder: &mut Self, value: &ExprWithAlias, call: &ExprWithAlias| {
            let mut filtered = match &call.expr {
                ast::Expr::Function(function) if function.over.is_none() => function.clone(),
                other => return Err(invalid(format!("PIVOT takes calls of aggregates, and {other} is not one"))),
            };
            if members(&value.expr).len() != keys.len() {
                return Err(invalid(format!(
                    "PIVOT has {} columns after FOR, which {} does not fit",
                    keys.len(),
                    value.expr
                )));
            }
            let same = |(key, value): (&ast::Expr, &ast::Expr)| {
                ast::Expr::IsNotDistinctFrom(Box::new(key.clone()), Box::new(value.clone()))
            };
            let conditions =
                keys.iter().zip(members(&value.expr)).map(same).chain(filtered.filter.take().map(|own| *own));
            filtered.filter = conditions.reduce(both).map(Box::new);
            let label =
                if calls.len() > 1 { format!("{}_{}", label_of(value), label_of(call)) } else { label_of(value) };
            binder.output(&ast::Expr::Function(filtered), Some(label))
        };
        let pairs = values.iter().flat_map(|value| calls.iter().map(move |call| (value, call)));
        self.reshape(
            rows,
            |binder| match binder.is_spark() {
                true => Ok(values
                    .iter()
                    .map(|value| binder.pivot_columns(keys, value, calls))
                    .collect::<Result<Vec<_>>>()?
                    .concat()),
                false => pairs.map(|(value, call)| column(binder, value, call)).collect(),
            },
            |binder, plan, kept| binder.group(plan, Some(vec![kept]), false),
        )
    }

    pub(super) fn unpivot(
        &mut self,
        rows: Relation,
        values: &ast::Expr,
        name: &Ident,
        sources: &[ExprWithAlias],
        keeps_nulls: bool,
    ) -> Result<Relation> {
        let values = members(values);
        if let Some(odd) = sources.iter().find(|source| members(&source.expr).len() != values.len()) {
            return Err(invalid(format!(
                "UNPIVOT makes {} columns of values, which {} does not fit",
                values.len(),
                odd.expr
            )));
        }
        let unnested = |binder: &mut Self, label: &str, elements: Vec<Expr>| -> Result<Labelled> {
            let list = match binder.is_spark() {
                true => {
                    binder
                        .apply(
                            "array",
                            elements.into_iter().map(|own| binder.with_type(own)).collect::<Result<Vec<_>>>()?,
                        )?
                        .expr
                }
                false => binder.call("make_array", elements)?,
            };
            Ok(Labelled::new(label, binder.define_unnest(label, list, false)?))
        };
        let bind = |binder: &mut Self| {
            let mut columns =
                vec![unnested(binder, &name.value, sources.iter().map(|source| lit(label_of(source))).collect())?];
            for (place, value) in values.iter().enumerate() {
                let ast::Expr::Identifier(value) = value else {
                    return Err(invalid(format!("UNPIVOT needs a name in place of {value}")));
                };
                let elements =
                    sources.iter().map(|source| binder.value(&members(&source.expr)[place])).collect::<Result<_>>()?;
                columns.push(unnested(binder, &value.value, elements)?);
            }
            Ok(columns)
        };
        let Relation { plan, columns } = self.reshape(rows, bind, |_, plan, _| Ok(plan))?;
        let has_value = columns.iter().rev().take(values.len()).map(|one| value_of(&one.column).is_not_null());
        Ok(Relation { plan: plans::filter(plan, disjunction(has_value).filter(|_| !keeps_nulls))?, columns })
    }
}
