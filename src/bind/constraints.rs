//! Binds the expressions that a table stores: its CHECK constraints and its defaults.

use std::sync::Arc;

use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::context::Context;
use super::names::Binding;
use super::planner::{Planner, Tables};
use crate::dml;
use crate::error::{Context as _, Error, Result};
use crate::scan::Provider;
use crate::syntax::dialect::{Dialect, Language};
use crate::syntax::parser::Reader;
use crate::table::{Check, Constraint, Field, Table};

impl Planner<'_> {
    /// A constraint's text is Spark's SQL, since Spark enforces it too.
    pub fn condition_of(&self, constraint: &Constraint, table: &dyn Table) -> Result<Expr> {
        let language = Language { dialect: Dialect::Spark, ..self.language() };
        let condition = Reader { language, ..Reader::new(self.state.config_options()) }.expression(&constraint.sql)?;
        let schema = Arc::new(table.schema().to_arrow(self.zone()));
        let name = vec!["t".to_owned()];
        let binding = Binding::of(name.clone(), name, schema.fields(), 0);
        let columns = DFSchema::try_from_qualified_schema("t", &schema)?;
        let condition = Tables { language, objects: Arc::default(), ..self.no_tables() }.row_expression(
            &[binding],
            &columns,
            &condition,
        )?;
        if !Provider::can_evaluate(&condition) {
            return Err(Error::invalid("it can have no subquery and no random value"));
        }
        let no_rows = provider_as_source(Arc::new(MemTable::try_new(schema, vec![Vec::new()])?));
        let plan = LogicalPlanBuilder::scan(TableReference::bare("t"), no_rows, None)?.filter(condition)?.build()?;
        match self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| {})? {
            LogicalPlan::Filter(filter) => {
                Ok(Context::new(self.state).simplify(filter.predicate, filter.input.schema())?)
            }
            _ => Err(Error::invalid("it is no condition")),
        }
    }

    /// The value for a new row that gives none.
    pub fn default_value(&self, field: &Field) -> Result<Expr> {
        let Some(sql) = &field.default_sql else { return dml::default_value(field, self.zone()) };
        let language = Language { dialect: Dialect::Spark, ..self.language() };
        let tables = Tables { language, objects: Arc::default(), ..self.no_tables() };
        let value = Reader { language, ..Reader::new(self.state.config_options()) }.expression(sql);
        let value = value.and_then(|value| tables.row_expression(&[], &DFSchema::empty(), &value));
        let about = || format!("the default of column {}, {sql}", field.name);
        Ok(dml::assign(value.context(about).map_err(|error| error.about(""))?, field, self.zone()))
    }

    /// The table, ready to take rows.
    pub fn with_checks(&self, table: Arc<dyn Table>) -> Result<Arc<dyn Table>> {
        let check = |constraint: &Constraint| {
            let schema = DFSchema::try_from(table.schema().to_arrow(self.zone()))?;
            let condition = self.condition_of(constraint, &*table);
            let condition = condition
                .and_then(|condition| Ok(self.state.create_physical_expr(unnormalize_col(condition), &schema)?));
            let about = || format!("the constraint {} of table {}, {}", constraint.name, table.name(), constraint.sql);
            // A place in the constraint's text is no place in the statement.
            let condition = condition.context(about).map_err(|error| error.about(""))?;
            Ok(Check { constraint: constraint.clone(), condition })
        };
        let checks = table.constraints().iter().map(check).collect::<Result<_>>()?;
        Ok(table.with_checks(checks))
    }
}
