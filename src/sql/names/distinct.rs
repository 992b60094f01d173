//! The ORDER BY of a SELECT DISTINCT, in which DataFusion doesn't recognise a selected expression.

use datafusion::sql::sqlparser::ast::{Distinct, Expr, OrderByKind, Query, SelectItem, SetExpr, Value};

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

/// Replaces each such expression by its position. Names must have been resolved.
pub(super) fn order_by_position(query: &mut Query) -> Result<()> {
    let (SetExpr::Select(select), Some(order_by)) = (&mut *query.body, &mut query.order_by) else { return Ok(()) };
    let (Some(Distinct::Distinct), OrderByKind::Expressions(keys)) = (&select.distinct, &mut order_by.kind) else {
        return Ok(());
    };
    let aliases = select.projection.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { expr: Expr::Identifier(name), alias } if name.value == alias.value => None,
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
        _ => None,
    });
    let aliases: Vec<_> = aliases.collect();
    for (item, position) in select.projection.iter_mut().zip(1..) {
        // `*` and `unnest` can be several columns, after which positions are unknown.
        let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item else { break };
        let mut names = Names::default();
        visit(expr, &mut names)?;
        if names.functions.iter().any(|name| name == "unnest") {
            break;
        }
        // In ORDER BY a number is a position, and an alias hides the column of its name.
        if matches!(expr, Expr::Value(_)) || names.columns.iter().any(|name| aliases.contains(name)) {
            continue;
        }
        for key in keys.iter_mut().filter(|key| key.expr == *expr) {
            key.expr = Expr::value(Value::Number(position.to_string(), false));
        }
    }
    Ok(())
}
