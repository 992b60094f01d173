//! Lets an application's `RelationPlanner`s plan a table before the binder does.

use std::borrow::Cow;

use datafusion::common::{DFSchema, Result as DataFusionResult, TableReference};
use datafusion::logical_expr::planner::{ContextProvider, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::planner::{IdentNormalizer, object_name_to_table_reference};
use datafusion::sql::sqlparser::ast::{self, Ident, ObjectName, TableFactor};

use super::from::aliased;
use super::scope::{TableName, Visibility};
use super::{Binder, Relation, labelled};
use crate::bind::names::Binding;
use crate::error::Result;

impl Binder<'_> {
    /// If no planner takes the table, it comes back, perhaps changed.
    pub(super) fn planned_by_application<'f>(
        &mut self,
        factor: &'f TableFactor,
    ) -> Result<Result<Relation, Cow<'f, TableFactor>>> {
        let mut factor = Cow::Borrowed(factor);
        for planner in self.tables.context.state.relation_planners() {
            let planned = match planner.plan_relation(factor.into_owned(), self)? {
                RelationPlanning::Planned(planned) => planned,
                RelationPlanning::Original(original) => {
                    factor = Cow::Owned(*original);
                    continue;
                }
            };
            let names = planned.plan.schema().columns();
            let mut relation = self.adopt(planned.plan)?;
            for (own, name) in relation.columns.iter_mut().zip(names) {
                own.table = name.relation.map(|table| TableName::new(&table.to_vec(), &table.to_vec()));
            }
            return Ok(Ok(Relation { columns: aliased(relation.columns, planned.alias.as_ref())?, ..relation }));
        }
        Ok(Err(factor))
    }

    fn normalizes_names(&self) -> bool {
        self.tables.context.options().sql_parser.enable_ident_normalization
    }
}

/// A planner sees columns under their labels, as it would with DataFusion's own planner.
impl RelationPlannerContext for Binder<'_> {
    fn context_provider(&self) -> &dyn ContextProvider {
        &self.tables.context
    }

    fn plan(&mut self, factor: TableFactor) -> DataFusionResult<LogicalPlan> {
        let mut relation = self.table(&factor)?;
        relation.columns.retain(|column| column.visibility == Visibility::Visible);
        Ok(labelled(relation)?)
    }

    fn sql_to_expr(&mut self, expr: ast::Expr, schema: &DFSchema) -> DataFusionResult<Expr> {
        let mut tables: Vec<_> = schema.iter().filter_map(|(table, _)| table).collect();
        tables.dedup();
        let binding = |table: &TableReference| Binding::new(table.to_vec(), table.to_vec(), Vec::new(), Vec::new());
        let bindings: Vec<_> = tables.into_iter().map(binding).collect();
        Ok(Binder::new(self.tables).row_expression(&expr, &bindings, schema)?)
    }

    fn sql_expr_to_logical_expr(&mut self, expr: ast::Expr, schema: &DFSchema) -> DataFusionResult<Expr> {
        self.sql_to_expr(expr, schema)
    }

    fn normalize_ident(&self, name: Ident) -> String {
        IdentNormalizer::new(self.normalizes_names()).normalize(name)
    }

    fn object_name_to_table_reference(&self, name: ObjectName) -> DataFusionResult<TableReference> {
        object_name_to_table_reference(name, self.normalizes_names())
    }
}
