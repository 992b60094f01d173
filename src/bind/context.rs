//! What the binder, DataFusion's planner and an application's planners may ask: the session's functions, and the tables loaded beforehand.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::file_options::file_type::FileType;
use datafusion::common::{DFSchema, Result, TableReference};
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::file_format::format_as_file_type;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::var_provider::{VarType, is_system_variables};
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;

use crate::bind::table_functions::table_functions;
use crate::dialect;
use crate::error::{Error, ErrorClass};
use crate::table::zone::time_zone;

pub(crate) struct Context<'a> {
    pub state: &'a SessionState,
    pub tables: HashMap<TableReference, Arc<dyn TableProvider>>,
}

impl<'a> Context<'a> {
    pub fn new(state: &'a SessionState) -> Self {
        Self { state, tables: HashMap::new() }
    }

    /// Coerces an expression that has no columns, and folds it to a literal if it can.
    pub fn fold(&self, expr: Expr) -> Result<Expr> {
        self.simplify(expr, &Arc::new(DFSchema::empty()))
    }

    pub fn simplify(&self, expr: Expr, schema: &Arc<DFSchema>) -> Result<Expr> {
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(schema))
            .with_config_options(Arc::clone(self.state.config_options()))
            .with_query_execution_start_time(self.state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        simplifier.simplify(simplifier.coerce(expr, schema)?)
    }
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let table = self
            .tables
            .get(&name)
            .ok_or_else(|| Error::of(ErrorClass::TableNotFound, format!("table {name} does not exist")))?;
        Ok(provider_as_source(Arc::clone(table)))
    }

    fn get_table_function_source(&self, name: &str, arguments: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let functions = self.state.table_functions();
        let function = functions.get(name).or_else(|| functions.get(&name.to_lowercase()));
        let function = function.ok_or_else(|| {
            let error = Error::of(ErrorClass::RoutineNotFound, format!("table function {name} does not exist"));
            error.suggesting(name, functions.keys().cloned().chain(table_functions()))
        })?;
        let arguments: Vec<_> = arguments.into_iter().map(|argument| self.fold(argument)).collect::<Result<_>>()?;
        let call = |arguments: &[Expr]| {
            function.create_table_provider_with_args(TableFunctionArgs::new(arguments, self.state))
        };
        let is_series = ["generate_series", "range"].contains(&function.name());
        (if is_series { dialect::series(arguments, call) } else { call(&arguments) }).map(provider_as_source)
    }

    fn get_file_type(&self, extension: &str) -> Result<Arc<dyn FileType>> {
        let format = self.state.get_file_format_factory(&extension.to_lowercase());
        Ok(format_as_file_type(
            format.ok_or_else(|| Error::unsupported(format!("the file format {extension} is not supported")))?,
        ))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        self.state.relation_planners()
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(dialect::Types { zone: time_zone(self.options()).into() }))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.state.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, names: &[String]) -> Option<DataType> {
        let kind = if is_system_variables(names) { VarType::System } else { VarType::UserDefined };
        self.state.execution_props().get_var_provider(kind)?.get_type(names)
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
