//! Clauses that the parser takes and DataFusion's planner would ignore or misread.

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, NamedWindowExpr,
    Query, Select, SelectItem, TableFactor, WindowSpec, WindowType,
};

use crate::error::{Error, Result};

/// Refuses the first that is used.
fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    match clauses.into_iter().find(|(is_used, _)| *is_used) {
        Some((_, clause)) => Err(Error::unsupported(format!("{clause} is not supported"))),
        None => Ok(()),
    }
}

pub(super) fn check_query(query: &Query) -> Result<()> {
    refuse([
        (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
        (query.for_clause.is_some(), "FOR JSON, XML or BROWSE"),
        (query.settings.is_some(), "SETTINGS after a query"),
        (query.format_clause.is_some(), "FORMAT after a query"),
    ])
}

pub(super) fn check_select(select: &Select) -> Result<()> {
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    if let Some(modifier) = modifiers.first() {
        return Err(Error::unsupported(format!(
            "GROUP BY ... {modifier} is not supported; write GROUP BY ROLLUP (...), CUBE (...) or GROUPING SETS (...)"
        )));
    }
    if select.prewhere.is_some() || !select.connect_by.is_empty() {
        return Err(Error::unsupported("PREWHERE and CONNECT BY are not supported"));
    }
    for definition in &select.named_window {
        if let NamedWindowExpr::WindowSpec(window) = &definition.1 {
            check_window(window)?;
        }
    }
    let has_pattern = |item: &SelectItem| match item {
        SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => options.opt_ilike.is_some(),
        _ => false,
    };
    refuse([(select.projection.iter().any(has_pattern), "* ILIKE")])
}

pub(super) fn check_table(table: &TableFactor) -> Result<()> {
    match table {
        TableFactor::Table { with_ordinality, with_hints, .. } => {
            refuse([(*with_ordinality, "WITH ORDINALITY"), (!with_hints.is_empty(), "WITH (...) after a table")])
        }
        TableFactor::Function { with_ordinality, .. } => refuse([(*with_ordinality, "WITH ORDINALITY")]),
        _ => Ok(()),
    }
}

pub(super) fn check_expression(expr: &mut Expr, state: &SessionState) -> Result<()> {
    match expr {
        Expr::Function(call) => check_call(call, state),
        // The pattern would be taken for a regular expression that may match anywhere.
        Expr::SimilarTo { .. } => Err(Error::unsupported("SIMILAR TO is not supported; use LIKE or regexp_like")),
        _ => Ok(()),
    }
}

fn check_window(window: &WindowSpec) -> Result<()> {
    match &window.window_name {
        Some(name) => Err(Error::unsupported(format!(
            "a window that builds on {name} is not supported; write OVER {name}, or spell the whole window out"
        ))),
        None => Ok(()),
    }
}

fn check_call(call: &mut Function, state: &SessionState) -> Result<()> {
    let is_scalar = |call: &Function| state.scalar_functions().contains_key(&call.name.to_string().to_lowercase());
    refuse([(call.parameters != FunctionArguments::None, "a second list of arguments")])?;
    if let Some(WindowType::WindowSpec(window)) = &call.over {
        check_window(window)?;
    }
    let is_row_wise = is_scalar(call);
    let is_window_only =
        call.over.is_some() && state.window_functions().contains_key(&call.name.to_string().to_lowercase());
    let FunctionArguments::List(list) = &mut call.args else { return Ok(()) };
    if is_window_only && list.duplicate_treatment == Some(DuplicateTreatment::Distinct) {
        return Err(Error::unsupported(format!("DISTINCT in the window function {} is not supported", call.name)));
    }
    if is_row_wise {
        let clauses = [
            (call.over.is_some(), "OVER"),
            (call.filter.is_some(), "FILTER"),
            (!call.within_group.is_empty(), "WITHIN GROUP"),
            (call.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
            (list.duplicate_treatment.is_some(), "DISTINCT or ALL"),
            (!list.clauses.is_empty(), "a clause after its arguments"),
        ];
        return refuse(clauses).map_err(|error| error.context(format!("{} is not an aggregate", call.name)));
    }
    // In `lag(abs(x) IGNORE NULLS)` the parser gives the clause to the inner call.
    let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(last))) = list.args.last_mut() else { return Ok(()) };
    let mut last = last;
    while let Expr::BinaryOp { right: operand, .. } | Expr::UnaryOp { expr: operand, .. } = last {
        last = operand;
    }
    if let Expr::Function(last) = last
        && is_scalar(last)
        && call.null_treatment.is_none()
    {
        call.null_treatment = last.null_treatment.take();
    }
    Ok(())
}
