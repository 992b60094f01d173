//! The ORDER BY of a select list that has computed columns.
//!
//! DataFusion doesn't recognise a selected expression after DISTINCT, nor its position after an
//! aggregate. It also takes a column for another value of its name, as it names a cast after the value
//! inside. Such a list is sorted from outside.

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, Distinct, ExcludeSelectItem, Expr, GroupByExpr, Ident, LimitClause, Offset, OffsetRows,
    OrderByKind, Query, Select, SelectItem, SetExpr, TableAlias, TableFactor, TableWithJoins, Value,
    WildcardAdditionalOptions,
};

use super::query::{bare_query, select_from};
use super::{Resolver, quoted};
use crate::error::Result;
use crate::syntax::visit::{Visitor, visit};

/// What an expression names.
#[derive(Default)]
struct Names {
    /// The first part of each name of a column.
    columns: Vec<String>,
    functions: Vec<String>,
    /// Whether it has a qualified name, a window, a lambda or a subquery.
    is_complex: bool,
}

impl Names {
    fn of(expr: &Expr) -> Result<Self> {
        let mut names = Self::default();
        visit(&mut expr.clone(), &mut names)?;
        Ok(names)
    }
}

fn is_complex(expr: &Expr) -> bool {
    match expr {
        Expr::Function(call) => call.over.is_some(),
        Expr::CompoundIdentifier(_) | Expr::Lambda(_) => true,
        _ => matches!(expr, Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. }),
    }
}

impl Visitor for Names {
    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        self.is_complex |= is_complex(expr);
        match expr {
            Expr::Identifier(name) => self.columns.push(name.value.clone()),
            Expr::CompoundIdentifier(parts) => self.columns.extend(parts.first().map(|name| name.value.clone())),
            Expr::Function(call) => self.functions.push(call.name.to_string().replace('"', "").to_lowercase()),
            _ => {}
        }
        Ok(())
    }
}

/// The names that the list gives to other values. In ORDER BY they hide the tables' columns.
fn aliases(select: &Select) -> Vec<String> {
    let of_item = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { expr: Expr::Identifier(name), alias } if name.value == alias.value => Vec::new(),
        SelectItem::ExprWithAlias { alias, .. } => vec![alias.value.clone()],
        SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
            let replaced = options.opt_replace.iter().flat_map(|replace| &replace.items);
            replaced.map(|item| item.column_name.value.clone()).collect()
        }
        _ => Vec::new(),
    };
    select.projection.iter().flat_map(of_item).collect()
}

/// Replaces each part of a key that needs more than the query's columns by a column to be added.
struct Splitter<'a> {
    resolver: &'a Resolver<'a>,
    aliases: &'a [String],
    /// The query's columns, and the added ones.
    columns: Vec<String>,
    added: Vec<(Expr, Ident)>,
    /// Whether a part can be computed neither in the select list nor after it.
    is_stuck: bool,
}

impl Visitor for Splitter<'_> {
    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        let (names, has_aggregate) = (Names::of(expr)?, self.resolver.has_aggregate(expr)?);
        if !names.is_complex && !has_aggregate && names.columns.iter().all(|name| self.columns.contains(name)) {
            return Ok(());
        }
        // An aggregate's arguments are the tables' columns, whatever the aliases.
        if self.resolver.is_aggregate(expr) || !names.columns.iter().any(|name| self.aliases.contains(name)) {
            let alias = quoted(&format!("order:{}", self.added.len()));
            self.columns.push(alias.value.clone());
            self.added.push((std::mem::replace(expr, Expr::Identifier(alias.clone())), alias));
        } else {
            self.is_stuck |= is_complex(expr);
        }
        Ok(())
    }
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
fn has_duplicate_name(select: &Select) -> bool {
    let aliases = aliases(select);
    select.projection.iter().any(|item| match item {
        SelectItem::UnnamedExpr(expr) => matches!(unbracketed(expr), Expr::Cast { .. }),
        SelectItem::ExprWithAlias { expr, alias } => {
            matches!(unbracketed(expr), Expr::Identifier(name) if name.value != alias.value && aliases.contains(&name.value))
        }
        _ => false,
    })
}

/// The position of the column that computes `key`.
fn position(key: &Expr, select: &Select, aliases: &[String]) -> Result<Option<Expr>> {
    if is_position(key) || Names::of(key)?.columns.iter().any(|name| aliases.contains(name)) {
        return Ok(None);
    }
    for (item, position) in select.projection.iter().zip(1..) {
        // `*` and `unnest` can be several columns, after which positions are unknown.
        let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item else { break };
        if Names::of(expr)?.functions.iter().any(|name| name == "unnest") {
            break;
        }
        if expr == key {
            return Ok(Some(Expr::value(Value::Number(position.to_string(), false))));
        }
    }
    Ok(None)
}

/// `(body OFFSET 0)`, of which an ORDER BY sees only the finished columns. The optimizer removes the offset.
fn finished(body: SetExpr) -> SetExpr {
    // DataFusion takes a part of a key that equals the offset for a column, so it must not be a plain 0.
    let expr = Box::new(Expr::value(Value::SingleQuotedString("-0".to_owned())));
    let value =
        Expr::Cast { kind: CastKind::Cast, expr, data_type: DataType::BigInt(None), array: false, format: None };
    let offset = Some(Offset { value, rows: OffsetRows::None });
    let limit_clause = Some(LimitClause::LimitOffset { limit: None, offset, limit_by: Vec::new() });
    SetExpr::Query(Box::new(Query { limit_clause, ..bare_query(body) }))
}

fn is_bracketed_duplicate(body: &SetExpr) -> bool {
    let SetExpr::Query(inner) = body else { return false };
    matches!(&*inner.body, SetExpr::Select(select) if has_duplicate_name(select)) || is_bracketed_duplicate(&inner.body)
}

impl Resolver<'_> {
    /// Names must have been resolved, and `outputs` are those of the query's columns.
    pub(super) fn restate_order(&self, query: &mut Query, outputs: &[String]) -> Result<()> {
        if query.order_by.is_some() && is_bracketed_duplicate(&query.body) {
            *query.body = finished((*query.body).clone());
        }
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
        if !(is_distinct || has_position || has_duplicate_name(select)) {
            return Ok(());
        }

        let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        let (mut restated, aliases) = (keys.clone(), aliases(select));
        let columns = [outputs, &aliases].concat();
        let mut splitter = Splitter { resolver: self, aliases: &aliases, columns, added: Vec::new(), is_stuck: false };
        for key in restated.iter_mut().map(|key| &mut key.expr) {
            match position(key, select, &aliases)? {
                Some(position) => *key = position,
                None => visit(key, &mut splitter)?,
            }
        }
        let Splitter { added, is_stuck, .. } = splitter;
        let mut can_add = !is_stuck && !is_distinct && (is_grouped || has_duplicate_name(select));
        if matches!(select.group_by, GroupByExpr::All(_)) {
            // Any other would become a key of the groups.
            for (expr, _) in &added {
                can_add &= self.has_aggregate(expr)?;
            }
        }
        if added.is_empty() && !is_stuck {
            *keys = restated;
            *query.body = finished((*query.body).clone());
        } else if can_add {
            *keys = restated;
            *query.body = self.with_hidden_columns(select.clone(), added)?;
        } else if is_distinct {
            for key in keys {
                key.expr = position(&key.expr, select, &aliases)?.unwrap_or_else(|| key.expr.clone());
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
