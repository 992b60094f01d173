//! `groupBy`, `rollup`, `cube`, `groupingSets` and `pivot`.

use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, GroupByExpr, SelectItem, Value};

use super::Sets;
use crate::bind::query::scope::Labelled;
use crate::bind::query::spark::calls::invalid;
use crate::bind::query::{Binder, Relation};
use crate::error::Result;
use crate::syntax::dataset::{Aggregate, Grouping};

fn with_alias(item: &SelectItem) -> Option<ExprWithAlias> {
    match item {
        SelectItem::UnnamedExpr(expr) => Some(ExprWithAlias { expr: expr.clone(), alias: None }),
        SelectItem::ExprWithAlias { expr, alias } => {
            Some(ExprWithAlias { expr: expr.clone(), alias: Some(alias.clone()) })
        }
        _ => None,
    }
}

impl Binder<'_> {
    /// The keys and then the values. With them come the unlisted aggregates, which are only in the plan.
    pub(super) fn aggregated(&mut self, rows: Relation, aggregate: &Aggregate) -> Result<(Relation, Vec<Labelled>)> {
        let mut rows = self.grouped(rows, &[], |binder| binder.groups(aggregate))?;
        let unlisted = rows.columns.split_off(rows.columns.len() - aggregate.unlisted.len());
        Ok((rows, unlisted))
    }

    fn groups(&mut self, Aggregate { keys, values, grouping, unlisted }: &Aggregate) -> Result<Sets> {
        keys.iter().try_for_each(|key| self.item(key))?;
        self.frame()?.keys = keys.iter().filter_map(with_alias).map(|key| key.expr).collect();
        let position = |place: usize| ast::Expr::value(Value::Number((place + 1).to_string(), false));
        let each_key: Vec<_> = (0..self.frame()?.outputs.len()).map(|place| vec![position(place)]).collect();
        let group_by = match grouping {
            Grouping::Plain | Grouping::Pivot { .. } => ast::Expr::Tuple(each_key.concat()),
            Grouping::Rollup => ast::Expr::Rollup(each_key),
            Grouping::Cube => ast::Expr::Cube(each_key),
            Grouping::Sets(sets) => ast::Expr::GroupingSets(sets.clone()),
        };
        let sets = self.grouping_sets(&GroupByExpr::Expressions(vec![group_by], Vec::new()))?;
        if let Grouping::Pivot { key, values: pivot_values } = grouping {
            let calls = values.iter().map(with_alias).collect::<Option<Vec<_>>>();
            let calls = calls.ok_or_else(|| invalid("a pivot takes aggregates, and no star".to_owned()))?;
            for value in pivot_values {
                let value = ExprWithAlias { expr: value.clone(), alias: None };
                let columns = self.pivot_columns(std::slice::from_ref(key), &value, &calls)?;
                self.frame()?.outputs.extend(columns);
            }
        } else {
            values.iter().try_for_each(|value| self.item(value))?;
        }
        for (name, call) in unlisted {
            let output = self.output(call, Some(name.clone()))?;
            self.frame()?.outputs.push(output);
        }
        Ok(sets)
    }
}
