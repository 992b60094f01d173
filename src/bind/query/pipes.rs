//! Pipe syntax, as in `FROM t |> WHERE x > 0 |> AGGREGATE count(*) GROUP BY y`. Most steps are a SELECT on the rows so far.

use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, ExprWithAliasAndOrderBy, GroupByExpr, Ident, PipeOperator};
use datafusion::sql::sqlparser::ast::{Query, Select, SelectItem, SetExpr, SetOperator, SetQuantifier, TableAlias};
use datafusion::sql::sqlparser::ast::{ReplaceSelectElement, ReplaceSelectItem, WildcardAdditionalOptions};

use super::sets::{is_by_name, keeps_repeats};
use super::{Binder, Order, Relation, refuse};
use crate::error::{Error, Result};
use crate::syntax::trees::select_all;

fn item(ExprWithAlias { expr, alias }: ExprWithAlias) -> SelectItem {
    match alias {
        Some(alias) => SelectItem::ExprWithAlias { expr, alias },
        None => SelectItem::UnnamedExpr(expr),
    }
}

fn alias_of(name: &Ident) -> TableAlias {
    TableAlias { explicit: true, name: name.clone(), columns: Vec::new(), at: None }
}

/// Makes `SELECT *` do what a step does.
fn restate(step: &PipeOperator, select: &mut Select, query: &mut Query) -> Result<()> {
    let mut star = WildcardAdditionalOptions::default();
    match step {
        PipeOperator::Where { expr } => select.selection = Some(expr.clone()),
        PipeOperator::Select { exprs } => select.projection.clone_from(exprs),
        PipeOperator::Extend { exprs } => select.projection.extend(exprs.iter().cloned()),
        PipeOperator::Limit { expr, offset } => {
            let offset = offset.clone().map(|value| ast::Offset { value, rows: ast::OffsetRows::None });
            query.limit_clause =
                Some(ast::LimitClause::LimitOffset { limit: Some(expr.clone()), offset, limit_by: Vec::new() });
        }
        PipeOperator::OrderBy { exprs } => {
            query.order_by =
                Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(exprs.clone()), interpolate: None });
        }
        PipeOperator::Aggregate { full_table_exprs, group_by_expr } => {
            let all = || group_by_expr.iter().chain(full_table_exprs);
            let is_ordered = |one: &ExprWithAliasAndOrderBy| one.order_by != ast::OrderByOptions::default();
            refuse([(all().any(is_ordered), "ASC or DESC in |> AGGREGATE")])?;
            select.projection = all().map(|one| item(one.expr.clone())).collect();
            select.group_by =
                GroupByExpr::Expressions(group_by_expr.iter().map(|key| key.expr.expr.clone()).collect(), Vec::new());
        }
        PipeOperator::Drop { columns } => {
            star.opt_exclude =
                Some(ast::ExcludeSelectItem::Multiple(columns.iter().map(|name| name.clone().into()).collect()));
        }
        PipeOperator::Rename { mappings } => star.opt_rename = Some(ast::RenameSelectItem::Multiple(mappings.clone())),
        PipeOperator::Set { assignments } => {
            let replacement = |one: &ast::Assignment| match &one.target {
                ast::AssignmentTarget::ColumnName(name)
                    if let [ast::ObjectNamePart::Identifier(only)] = &name.0[..] =>
                {
                    Ok(Box::new(ReplaceSelectElement {
                        expr: one.value.clone(),
                        column_name: only.clone(),
                        as_keyword: true,
                    }))
                }
                other => Err(Error::unsupported(format!("|> SET takes the name of a column, not {other}"))),
            };
            star.opt_replace =
                Some(ReplaceSelectItem { items: assignments.iter().map(replacement).collect::<Result<_>>()? });
        }
        other => return Err(Error::unsupported(format!("|> {other} is not supported"))),
    }
    if star != WildcardAdditionalOptions::default() {
        select.projection = vec![SelectItem::Wildcard(star)];
    }
    Ok(())
}

impl Binder<'_> {
    pub(super) fn pipe(&mut self, rows: Relation, step: &PipeOperator) -> Result<Relation> {
        match step {
            PipeOperator::As { alias } => self.aliased(rows, Some(&alias_of(alias))),
            PipeOperator::Join(join) => self.joined_to(rows, join),
            PipeOperator::Union { set_quantifier, queries } => {
                self.piped_sets(rows, SetOperator::Union, *set_quantifier, queries)
            }
            PipeOperator::Intersect { set_quantifier, queries } => {
                self.piped_sets(rows, SetOperator::Intersect, *set_quantifier, queries)
            }
            PipeOperator::Except { set_quantifier, queries } => {
                self.piped_sets(rows, SetOperator::Except, *set_quantifier, queries)
            }
            _ => {
                let mut query = select_all(Ident::new("rows").into());
                let SetExpr::Select(mut select) = (*query.body).clone() else {
                    return Err(Error::internal("this is no SELECT"));
                };
                restate(step, &mut select, &mut query)?;
                self.select_from(Some(rows), &select, Some(&query), Order::Seen)
            }
        }
    }

    fn piped_sets(
        &mut self,
        rows: Relation,
        op: SetOperator,
        quantifier: SetQuantifier,
        queries: &[Query],
    ) -> Result<Relation> {
        refuse([(op != SetOperator::Union && is_by_name(quantifier), "except after UNION, BY NAME")])?;
        queries.iter().try_fold(rows, |left, query| {
            let right = self.query(query, Order::Unseen)?;
            match op {
                SetOperator::Union => self.union(vec![left, right], quantifier),
                _ => self.compare_sets(left, op, keeps_repeats(quantifier), right),
            }
        })
    }
}
