//! The ORDER BY of a select list that has computed columns.
//!
//! DataFusion doesn't recognise a selected expression after DISTINCT, nor its position after an
//! aggregate. It also takes a column for another value of its name, as it names a cast after the value
//! inside. Such a list is sorted from outside.

use datafusion::sql::sqlparser::ast::{
    Distinct, ExcludeSelectItem, Expr, GroupByExpr, Ident, LimitClause, Offset, OffsetRows, OrderByKind, Query, Select,
    SelectItem, SetExpr, TableAlias, TableFactor, TableWithJoins, Value, WildcardAdditionalOptions,
};

use super::query::{bare_query, select_from};
use super::{Resolver, quoted};
use crate::error::Result;
use crate::sql::visit::{Visitor, visit};

/// The unqualified columns and the functions that an expression names.
#[derive(Default)]
struct Names {
    columns: Vec<String>,
    functions: Vec<String>,
}

impl Visitor for Names {
    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        match expr {
            Expr::Identifier(name) => self.columns.push(name.value.clone()),
            Expr::Function(call) => self.functions.push(call.name.to_string().replace('"', "").to_lowercase()),
            _ => {}
        }
        Ok(())
    }
}

/// Whether `expr` means the same single column in the select list as in ORDER BY, where aliases hide columns.
fn is_movable(expr: &Expr, select: &Select) -> Result<bool> {
    let mut names = Names::default();
    visit(&mut expr.clone(), &mut names)?;
    let hides = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { expr: Expr::Identifier(name), alias } if name.value == alias.value => false,
        SelectItem::ExprWithAlias { alias, .. } => names.columns.contains(&alias.value),
        _ => false,
    };
    Ok(!select.projection.iter().any(hides) && !is_position(expr))
}

fn is_position(key: &Expr) -> bool {
    matches!(key, Expr::Value(value) if matches!(value.value, Value::Number(..)))
}

fn unbracketed(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// Whether a column has the name of another value that the list uses.
fn has_namesake(select: &Select) -> bool {
    let is_taken = |name: &str| {
        select.projection.iter().any(|item| match item {
            SelectItem::ExprWithAlias { alias, .. } => alias.value == name,
            SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => options.opt_replace.is_some(),
            _ => false,
        })
    };
    select.projection.iter().any(|item| match item {
        SelectItem::UnnamedExpr(expr) => matches!(unbracketed(expr), Expr::Cast { .. }),
        SelectItem::ExprWithAlias { expr, alias } => {
            matches!(unbracketed(expr), Expr::Identifier(name) if name.value != alias.value && is_taken(&name.value))
        }
        _ => false,
    })
}

/// The position of the column that computes `key`.
fn position(key: &Expr, select: &Select) -> Result<Option<Expr>> {
    for (item, position) in select.projection.iter().zip(1..) {
        // `*` and `unnest` can be several columns, after which positions are unknown.
        let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item else { break };
        let mut names = Names::default();
        visit(&mut expr.clone(), &mut names)?;
        if names.functions.iter().any(|name| name == "unnest") {
            break;
        }
        if expr == key && is_movable(key, select)? {
            return Ok(Some(Expr::value(Value::Number(position.to_string(), false))));
        }
    }
    Ok(None)
}

/// `(body OFFSET 0)`, of which an ORDER BY sees only the finished columns. The optimizer removes the offset.
fn finished(body: SetExpr) -> SetExpr {
    let offset = Some(Offset { value: Expr::value(Value::Number("0".to_owned(), false)), rows: OffsetRows::None });
    let limit_clause = Some(LimitClause::LimitOffset { limit: None, offset, limit_by: Vec::new() });
    SetExpr::Query(Box::new(Query { limit_clause, ..bare_query(body) }))
}

impl Resolver<'_> {
    /// Names must have been resolved, and `outputs` are those of the query's columns.
    pub(super) fn restate_order(&self, query: &mut Query, outputs: &[String]) -> Result<()> {
        let (SetExpr::Select(select), Some(order_by)) = (&mut *query.body, &mut query.order_by) else { return Ok(()) };
        let OrderByKind::Expressions(keys) = &mut order_by.kind else { return Ok(()) };
        let is_distinct = match select.distinct {
            Some(Distinct::On(_)) => return Ok(()),
            Some(Distinct::Distinct) => true,
            Some(Distinct::All) | None => false,
        };
        let is_unnamed =
            |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(expr) if !matches!(expr, Expr::Identifier(_)));
        let has_position = select.projection.iter().any(is_unnamed) && keys.iter().any(|key| is_position(&key.expr));
        if !(is_distinct || has_position || has_namesake(select)) {
            return Ok(());
        }

        let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        let (mut restated, mut added) = (keys.clone(), Vec::new());
        let mut can_add = !is_distinct && (is_grouped || has_namesake(select));
        for key in restated.iter_mut().map(|key| &mut key.expr) {
            if let Some(position) = position(key, select)? {
                *key = position;
            } else if !is_position(key) && !matches!(key, Expr::Identifier(name) if outputs.contains(&name.value)) {
                let becomes_group = matches!(select.group_by, GroupByExpr::All(_)) && !self.has_aggregate(key)?;
                can_add &= is_movable(key, select)? && !becomes_group;
                let alias = quoted(&format!("order:{}", added.len()));
                added.push((std::mem::replace(key, Expr::Identifier(alias.clone())), alias));
            }
        }
        if added.is_empty() {
            *keys = restated;
            *query.body = finished((*query.body).clone());
        } else if can_add {
            *keys = restated;
            *query.body = self.with_hidden_columns(select.clone(), added)?;
        } else if is_distinct {
            for key in keys {
                key.expr = position(&key.expr, select)?.unwrap_or_else(|| key.expr.clone());
            }
        }
        Ok(())
    }

    /// `SELECT * EXCLUDE (added) FROM (SELECT ..., added ...)`.
    fn with_hidden_columns(&self, mut select: Box<Select>, added: Vec<(Expr, Ident)>) -> Result<SetExpr> {
        let names = added.iter().map(|(_, alias)| alias.clone().into());
        let opt_exclude = Some(ExcludeSelectItem::Multiple(names.collect()));
        select.projection.extend(added.into_iter().map(|(expr, alias)| SelectItem::ExprWithAlias { expr, alias }));
        // An alias renames repeated columns, but without one `*` would drop a column of USING.
        let alias = TableAlias { explicit: true, name: quoted("order:"), columns: Vec::new(), at: None };
        let alias = Some(alias).filter(|_| !self.ever_merged.is_empty());
        let subquery = Box::new(bare_query(SetExpr::Select(select)));
        let relation = TableFactor::Derived { lateral: false, subquery, alias, sample: None };
        let all = SelectItem::Wildcard(WildcardAdditionalOptions { opt_exclude, ..Default::default() });
        select_from(vec![all], TableWithJoins { relation, joins: Vec::new() })
    }
}
