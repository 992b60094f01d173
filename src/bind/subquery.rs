//! Restates subqueries that DataFusion cannot plan, or plans without regard to NULL.
//!
//! Its `IN` is right only where NULL and FALSE both drop the row. It has no `IN` of several
//! columns, no `EXISTS` outside a filter, and no correlated scalar subquery without an aggregate.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result as DataFusionResult, internal_datafusion_err};
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use datafusion::logical_expr::{LogicalPlanBuilder, col};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, Ident, LimitClause, OrderByKind, Query, SelectItem, SetExpr, TableFactor, Value,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::error::{Error, Result};
use crate::syntax::visit::{Visitor, visit};

pub(crate) const AT_MOST_ONE: &str = "scalar_subquery_value";

/// What the place of a condition needs of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// Only whether it is TRUE: in a filter, under an even number of NOTs.
    IsTrue,
    /// Only whether it is FALSE: under an odd number.
    IsFalse,
    /// TRUE, FALSE or NULL.
    Value,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Subquery<'a> {
    pub query: &'a Query,
    pub is_correlated: bool,
    pub is_in_filter: bool,
}

impl Subquery<'_> {
    /// The text that tests for a row of the subquery, with `width` columns, where `condition` holds.
    fn has_row(self, width: usize, condition: &str, uses_outer_row: bool) -> String {
        let columns: Vec<_> = (0..width).map(|index| format!("__c{index}")).collect();
        let columns = if width == 0 { String::new() } else { format!("({})", columns.join(", ")) };
        let rows = format!("FROM __subquery AS __rows{columns} WHERE {condition}");
        // A count is computed once, where an uncorrelated EXISTS becomes a join without keys.
        match self.is_in_filter && (uses_outer_row || self.is_correlated) {
            true => format!("EXISTS (SELECT 1 {rows})"),
            false => format!("((SELECT count(*) {rows}) > 0)"),
        }
    }

    /// `operand [NOT] IN (subquery)`; `None` if DataFusion's own plan is right.
    pub fn contains(self, operand: &Expr, negated: bool, need: Need) -> Result<Option<Expr>> {
        let operands = match operand {
            Expr::Tuple(operands) => &operands[..],
            single => std::slice::from_ref(single),
        };
        let width = operands.len();
        let each = |test: fn(usize) -> String| (0..width).map(test).collect::<Vec<_>>().join(" AND ");
        let matches = self.has_row(width, &each(|index| format!("${index} = __c{index}")), true);
        let is_unknown = match width {
            1 => self.meets_null(),
            _ => self.has_row(width, &each(|index| format!("(${index} = __c{index}) IS NOT FALSE")), true),
        };
        if (need, negated, width) == (Need::IsTrue, false, 1) {
            return Ok(None);
        }
        self.fill(&any_row(&matches, &is_unknown, negated, need), operands).map(Some)
    }

    /// `operand op ANY (subquery)`, or `ALL`. DataFusion's own plan mixes up the columns of two tables of one name.
    pub fn compares(self, operand: &Expr, op: &BinaryOperator, is_all: bool, need: Need) -> Result<Expr> {
        use BinaryOperator::*;
        // ALL holds if the opposite holds for no row.
        let opposites = [(Eq, NotEq), (NotEq, Eq), (Lt, GtEq), (GtEq, Lt), (Gt, LtEq), (LtEq, Gt)];
        let Some((own, opposite)) = opposites.into_iter().find(|(own, _)| own == op) else {
            return Err(Error::unsupported(format!("{op} before ANY or ALL and a subquery is not supported")));
        };
        let op = if is_all { opposite } else { own };
        if op == Eq {
            let (expr, subquery) = (Box::new(operand.clone()), Box::new(self.query.clone()));
            return Ok(self.contains(operand, is_all, need)?.unwrap_or(Expr::InSubquery {
                expr,
                subquery,
                negated: is_all,
            }));
        }
        let test = any_row(&self.has_row(1, &format!("$0 {op} __c0"), true), &self.meets_null(), is_all, need);
        self.fill(&test, std::slice::from_ref(operand))
    }

    /// The text that tests whether comparing one operand with some row gives NULL.
    fn meets_null(self) -> String {
        let (has_null, has_any) = (self.has_row(1, "__c0 IS NULL", false), self.has_row(1, "true", false));
        format!("({has_null} OR ($0 IS NULL AND {has_any}))")
    }

    /// `[NOT] EXISTS (subquery)`; `None` if DataFusion can plan it.
    pub fn exists(self, negated: bool) -> Result<Option<Expr>> {
        let test = format!("({}{})", if negated { "NOT " } else { "" }, self.has_row(0, "true", false));
        (!self.is_in_filter).then(|| self.fill(&test, &[])).transpose()
    }

    /// The one value of a correlated subquery that has no aggregate. Rows are counted apart, so
    /// that only a row which is really looked up can fail the statement.
    pub fn scalar(self) -> Result<Expr> {
        if let Some(first) = self.first_row()? {
            return Ok(first);
        }
        let rows = "FROM __subquery AS __rows(__c0)";
        self.fill(&format!("{AT_MOST_ONE}((SELECT count(*) {rows}), (SELECT first_value(__c0) {rows}))"), &[])
    }

    /// `(SELECT x ... ORDER BY y LIMIT 1)` as `(SELECT first_value(x ORDER BY y) ...)`.
    fn first_row(self) -> Result<Option<Expr>> {
        let mut query = self.query.clone();
        let (SetExpr::Select(select), Some(LimitClause::LimitOffset { limit: Some(limit), offset: None, .. })) =
            (&mut *query.body, query.limit_clause.take())
        else {
            return Ok(None);
        };
        let is_plain = select.distinct.is_none()
            && select.qualify.is_none()
            && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
        let ([SelectItem::UnnamedExpr(value)], true) =
            (&mut select.projection[..], is_plain && limit.to_string() == "1")
        else {
            return Ok(None);
        };
        let order = match query.order_by.take().map(|order| order.kind) {
            // A number there is a position in the select list.
            Some(OrderByKind::Expressions(order)) if order.iter().all(|key| !matches!(key.expr, Expr::Value(_))) => {
                order
            }
            Some(_) => return Ok(None),
            None => Vec::new(),
        };
        let keys: Vec<_> = order.iter().zip(1..).map(|(key, index)| format!("${index}{}", key.options)).collect();
        let ordering = if keys.is_empty() { String::new() } else { format!(" ORDER BY {}", keys.join(", ")) };
        let operands: Vec<_> = std::iter::once(value.clone()).chain(order.into_iter().map(|key| key.expr)).collect();
        *value = self.fill(&format!("first_value($0{ordering})"), &operands)?;
        Ok(Some(Expr::Subquery(Box::new(query))))
    }

    /// Parses a template and puts the user's trees into it, so their text is never parsed again.
    fn fill(self, template: &str, operands: &[Expr]) -> Result<Expr> {
        let mut expr = Parser::new(&GenericDialect).try_with_sql(template)?.parse_expr()?;
        visit(&mut expr, &mut Filler { query: self.query, operands })?;
        Ok(expr)
    }
}

/// The text of a test that is TRUE if a row matches, and else NULL if that is unknown of one.
fn any_row(matches: &str, is_unknown: &str, negated: bool, need: Need) -> String {
    let test = match (need, negated) {
        (Need::IsTrue, false) | (Need::IsFalse, true) => matches.to_owned(),
        (Need::IsTrue, true) | (Need::IsFalse, false) => format!("({matches} OR {is_unknown})"),
        (Need::Value, _) => format!("CASE WHEN {matches} THEN true WHEN {is_unknown} THEN NULL ELSE false END"),
    };
    format!("({}{test})", if negated { "NOT " } else { "" })
}

struct Filler<'a> {
    query: &'a Query,
    operands: &'a [Expr],
}

impl Visitor for Filler<'_> {
    fn leave_table(&mut self, factor: &mut TableFactor) {
        if let TableFactor::Table { alias, .. } = factor {
            *factor = TableFactor::Derived {
                lateral: false,
                subquery: Box::new(self.query.clone()),
                alias: alias.take(),
                sample: None,
            };
        }
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(name) = &value.value
            && let Some(operand) = name[1..].parse().ok().and_then(|index: usize| self.operands.get(index))
        {
            *expr = Expr::Nested(Box::new(operand.clone()));
        }
        Ok(())
    }
}

/// Plans `(subquery) AS __rows(...)` as a projection. DataFusion cannot lift a correlation past an alias.
#[derive(Debug)]
pub(crate) struct RowsPlanner;

impl RelationPlanner for RowsPlanner {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> DataFusionResult<RelationPlanning> {
        let alias = match &mut relation {
            TableFactor::Derived { alias, .. } => alias.take_if(|alias| alias.name == Ident::new("__rows")),
            _ => None,
        };
        let Some(alias) = alias else { return Ok(RelationPlanning::Original(Box::new(relation))) };
        let mut plan = context.plan(relation)?;
        let (columns, wanted) = (plan.schema().columns(), alias.columns.len());
        if wanted > 0 {
            if columns.len() != wanted {
                return Err(Error::invalid(format!(
                    "a subquery has {} columns where {wanted} are needed",
                    columns.len()
                ))
                .into());
            }
            let renamed =
                columns.into_iter().zip(alias.columns).map(|(column, name)| col(column).alias(name.name.value));
            plan = LogicalPlanBuilder::from(plan).project(renamed)?.build()?;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

pub(crate) fn at_most_one() -> Arc<ScalarUDF> {
    Arc::new(ScalarUDF::new_from_impl(AtMostOne(Signature::any(2, Volatility::Immutable))))
}

/// Takes a subquery's row count and its first value.
#[derive(Debug, PartialEq, Eq, Hash)]
struct AtMostOne(Signature);

impl ScalarUDFImpl for AtMostOne {
    fn name(&self) -> &str {
        AT_MOST_ONE
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> DataFusionResult<DataType> {
        arguments.last().cloned().ok_or_else(|| internal_datafusion_err!("{AT_MOST_ONE} needs arguments"))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let [counts, value] = datafusion::common::utils::take_function_args(AT_MOST_ONE, arguments.args)?;
        match counts.into_array(1)?.as_primitive_opt::<Int64Type>().and_then(datafusion::arrow::compute::max) {
            Some(count @ 2..) => {
                Err(Error::invalid(format!("a subquery that is used as a value returned {count} rows")).into())
            }
            _ => Ok(value),
        }
    }
}
