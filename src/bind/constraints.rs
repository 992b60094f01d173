//! Binds the expressions that a table stores: its CHECK constraints, its defaults and its generated columns.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Volatility};

use super::context::Context;
use super::names::Binding;
use super::planner::{Planner, Tables};
use super::plans::is_self_contained;
use crate::dml;
use crate::error::{Context as _, Error, Result};
use crate::scan::Provider;
use crate::syntax::dialect::{Dialect, Language};
use crate::syntax::parser::Reader;
use crate::table::{Check, Constraint, Field, Table, Type};

impl Planner<'_> {
    /// An expression on the columns of a table that is called `t`. Its text is Spark's SQL, since Spark evaluates it too.
    fn stored_expression(&self, sql: &str, table: &dyn Table) -> Result<(Expr, DFSchema)> {
        let language = Language { dialect: Dialect::Spark, ..self.language() };
        let parsed = Reader { language, ..Reader::new(self.state.config_options()) }.expression(sql)?;
        let schema = table.schema().to_arrow(self.zone());
        let name = vec!["t".to_owned()];
        let binding = Binding::of(name.clone(), name, schema.fields(), 0);
        let columns = DFSchema::try_from_qualified_schema("t", &schema)?;
        let tables = Tables { language, objects: Arc::default(), ..self.no_tables() };
        match tables.row_expression(&[binding], &columns, &parsed)? {
            expr if Provider::can_evaluate(&expr) => Ok((expr, columns)),
            _ => Err(Error::invalid("it can have no subquery and no random value")),
        }
    }

    /// The plan of a write, with the values that its table generates. Any other plan stays as it is.
    pub fn generating(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let Some(table) = dml::written_table(&plan) else { return Ok(plan) };
        let mut expressions = Vec::new();
        for (index, field) in table.schema().fields.iter().enumerate() {
            if let Some(sql) = field.generation_expression() {
                let (value, _) = self.stored_expression(sql, &*table)?;
                expressions.push((index, dml::assign(unnormalize_col(value), field, self.zone())));
            }
        }
        dml::generating(plan, expressions)
    }

    /// Fails for a generated column that Spark would refuse.
    pub fn check_generated(&self, table: &dyn Table) -> Result<()> {
        let fields = &table.schema().fields;
        let check = |field: &Field, sql: &str| {
            let (value, columns) = self.stored_expression(sql, table)?;
            let is_used = |other: &&Field| value.column_refs().iter().any(|column| column.name == other.name);
            if let Some(other) = fields.iter().filter(|other| other.generation_expression().is_some()).find(is_used) {
                return Err(Error::invalid(format!("it cannot use {}, which is generated", other.name)));
            }
            let varies = |part: &Expr| {
                Ok(
                    matches!(part, Expr::ScalarFunction(call) if call.args.is_empty() && call.func.signature().volatility != Volatility::Immutable),
                )
            };
            if value.exists(varies)? {
                return Err(Error::invalid("it cannot depend on when it is computed"));
            }
            match Type::from_arrow(&value.get_type(&columns)?)? {
                own if own.to_string() == field.ty.to_string() => Ok(()),
                own => Err(Error::invalid(format!("it gives {own}, and the column is {}; CAST it", field.ty))),
            }
        };
        for field in fields {
            if let Some(sql) = field.generation_expression() {
                let about = || format!("the generated column {}, {sql}", field.name);
                check(field, sql).context(about).map_err(|error| error.about(""))?;
            }
        }
        Ok(())
    }

    pub fn condition_of(&self, constraint: &Constraint, table: &dyn Table) -> Result<Expr> {
        let (condition, columns) = self.stored_expression(&constraint.sql, table)?;
        let schema = Arc::clone(columns.inner());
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

    /// The values of the columns that have a default, by name.
    pub fn declared_defaults(&self, table: &dyn Table) -> Result<std::collections::HashMap<String, Expr>> {
        let fields = table.schema().fields.iter();
        let declared = fields.filter(|field| field.write_default.is_some() || field.default_sql.is_some());
        declared.map(|field| Ok((field.name.clone(), self.default_value(field)?))).collect()
    }

    /// Fails unless the column's default can be stored in it.
    pub fn check_default(&self, field: &Field) -> Result<()> {
        match self.default_value(field)? {
            value if is_self_contained(&value) => {
                self.value_of(super::context::Context::new(self.state).fold(value)?).map(drop)
            }
            _ => Err(Error::unsupported(format!("the default of column {} cannot have a subquery", field.name))),
        }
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
