//! The variables and the SQL functions of Spark's dialect, and EXECUTE IMMEDIATE.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::dataframe::DataFrame;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr as Value;
use datafusion::sql::sqlparser::ast::{self, Expr, Ident, Query, SelectItem, SetExpr};

use super::Session;
use super::prepare::Prepared;
use crate::bind::environment::{Environment, SessionObjects, Variable};
use crate::bind::names::can_mean;
use crate::bind::planner::Planner;
use crate::error::{Error, ErrorClass, Result};
use crate::functions::spark::{self, Typed};
use crate::syntax::statement::{
    Command, Execute, Original, Planned, RoutineBody, SessionChange, SqlFunction, Statement,
};
use crate::syntax::trees::{alone, function, query_of, select_all, select_from, table};

fn no_variable(name: &Ident) -> Error {
    Error::not_found(format!("there is no variable {name}; DECLARE it first")).at(name.span)
}

fn select(value: Expr) -> Box<Query> {
    let mut select = select_from(Vec::new());
    select.projection = vec![SelectItem::UnnamedExpr(value)];
    query_of(SetExpr::Select(select))
}

/// Puts each variable's default in the place of a DEFAULT that is assigned to it.
pub(super) fn fill_defaults(change: &mut SessionChange, objects: &SessionObjects) {
    let SessionChange::Assign { names, query } = change else { return };
    let SetExpr::Select(select) = &mut *query.body else { return };
    for (item, name) in select.projection.iter_mut().zip(names) {
        if matches!(item, SelectItem::UnnamedExpr(Expr::Identifier(word)) if can_mean(word, "default") && select.from.is_empty())
            && let Some(default) = objects.variable(name).and_then(|own| own.default.clone())
        {
            *item = SelectItem::UnnamedExpr(default);
        }
    }
}

/// The values of a query's only row, which are NULL if it has none.
async fn only_row(planner: &mut Planner<'_>, query: Box<Query>) -> Result<Vec<Typed>> {
    let plan = planner.query(query).await?;
    let schema = Arc::clone(plan.schema());
    let batches = DataFrame::new(planner.state.clone(), plan).limit(0, Some(2))?.collect().await?;
    if batches.iter().map(|batch| batch.num_rows()).sum::<usize>() > 1 {
        return Err(Error::invalid("a query that gives values to variables has more than one row"));
    }
    let (row, context) = (batches.iter().find(|batch| batch.num_rows() > 0), spark::Context::new(planner.state)?);
    let value = |(place, column)| {
        let like = Typed::of(Value::Column(column), &*schema)?;
        let value = row.map_or(Ok(ScalarValue::Null), |row| ScalarValue::try_from_array(row.column(place), 0))?;
        context.cast_like(Typed::scalar(value), &like)
    };
    schema.columns().into_iter().enumerate().map(value).collect()
}

/// A call with NULL for each argument, which shows whether the body can be bound.
fn trial_of(own: &SqlFunction) -> Box<Query> {
    let null = ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(Expr::value(ast::Value::Null)));
    let (name, arguments) = (vec![own.name.clone()], vec![null; own.parameters.len()]);
    match own.body {
        RoutineBody::Scalar(_) => select(Expr::Function(function(name, arguments))),
        RoutineBody::Table { .. } => {
            query_of(SetExpr::Select(select_from(vec![alone(table(name.into(), Some(arguments)))])))
        }
    }
}

impl Session {
    fn update_objects(&self, change: impl FnOnce(&mut SessionObjects)) {
        self.update(|environment| change(Arc::make_mut(&mut environment.objects)));
    }

    fn put_variables(&self, variables: Vec<Variable>) {
        self.update_objects(|objects| {
            objects.variables.retain(|old| variables.iter().all(|new| !can_mean(&Ident::new(&new.name), &old.name)));
            objects.variables.extend(variables);
        });
    }

    pub(super) async fn change_objects(&self, change: SessionChange, planner: &mut Planner<'_>) -> Result<()> {
        let objects = &planner.environment.objects;
        match change {
            SessionChange::Declare { names, or_replace, default } => {
                if let Some(taken) = names.iter().find(|name| !or_replace && objects.variable(name).is_some()) {
                    return Err(Error::invalid(format!("variable {taken} already exists; use DECLARE OR REPLACE"))
                        .at(taken.span));
                }
                let value = planner.spark_constant((*default).clone())?;
                let variable = |name: Ident| Variable {
                    name: name.value,
                    value: value.clone(),
                    default: Some((*default).clone()),
                };
                self.put_variables(names.into_iter().map(variable).collect());
            }
            SessionChange::Assign { names, query } => {
                let (values, context) = (only_row(planner, query).await?, spark::Context::new(planner.state)?);
                if values.len() != names.len() {
                    return Err(Error::invalid(format!(
                        "{} variables cannot take {} values",
                        names.len(),
                        values.len()
                    )));
                }
                let assigned = |(name, value)| {
                    let old = objects.variable(name).ok_or_else(|| no_variable(name))?;
                    Ok(Variable { value: context.folded(context.cast_like(value, &old.value)?)?, ..old.clone() })
                };
                self.put_variables(names.iter().zip(values).map(assigned).collect::<Result<_>>()?);
            }
            SessionChange::CreateFunction { or_replace, function } => {
                let (function, name) = (Arc::<SqlFunction>::from(function.clone()), function.name.value);
                if spark::is_built_in(&name.to_lowercase()) || (!or_replace && objects.function(&name).is_some()) {
                    return Err(Error::invalid(format!("function {name} already exists")));
                }
                let replace = |objects: &mut SessionObjects| {
                    objects.functions.retain(|old| !can_mean(&old.name, &name));
                    objects.functions.push(Arc::clone(&function));
                };
                let mut trial = planner.environment.clone();
                replace(Arc::make_mut(&mut trial.objects));
                Planner::new(&trial, planner.state).query(trial_of(&function)).await?;
                self.update_objects(replace);
            }
            SessionChange::Drop { name, if_exists, is_function } => {
                let exists = if is_function {
                    objects.function(&name.value).is_some()
                } else {
                    objects.variable(&name).is_some()
                };
                match (exists || if_exists, is_function) {
                    (true, true) => {
                        self.update_objects(|objects| objects.functions.retain(|own| !can_mean(&name, &own.name.value)))
                    }
                    (true, false) => {
                        self.update_objects(|objects| objects.variables.retain(|own| !can_mean(&name, &own.name)))
                    }
                    (false, true) => {
                        return Err(Error::of(ErrorClass::RoutineNotFound, format!("function {name} does not exist")));
                    }
                    (false, false) => return Err(no_variable(&name)),
                }
            }
            SessionChange::Nothing(Some(name)) => drop(planner.query(select_all(name.into())).await?),
            SessionChange::Nothing(None) => {}
        }
        Ok(())
    }
}

impl Prepared {
    /// Prepares the statement that an EXECUTE IMMEDIATE stands for. Its arguments become variables that only it can see.
    pub(super) async fn executed(
        session: Session,
        mut environment: Arc<Environment>,
        state: SessionState,
        mut sql: Arc<str>,
    ) -> Result<Self> {
        const MAX_DEPTH: usize = 8;
        let mut targets = Vec::new();
        for _ in 0..MAX_DEPTH {
            let planner = Planner::new(&environment, &state);
            let Statement::Execute(Execute { text, into, arguments }) =
                planner.read(|reader| reader.statement(&sql))?
            else {
                break;
            };
            let text = planner.evaluate(*text, None)?;
            sql = text.try_as_str().flatten().ok_or_else(|| Error::invalid("EXECUTE IMMEDIATE takes a string"))?.into();
            let mut given = Vec::new();
            for ((name, value), position) in arguments.into_iter().zip(1..) {
                let (value, names) = (
                    planner.spark_constant(value)?,
                    name.map(|name| name.value).into_iter().chain([format!("{position}")]),
                );
                given.extend(names.map(|name| Variable {
                    name: format!("${name}"),
                    value: value.clone(),
                    default: None,
                }));
            }
            Arc::make_mut(&mut Arc::make_mut(&mut environment).objects).variables.extend(given);
            targets.extend(into);
        }
        let parse = |planner: &Planner| match planner.read(|reader| reader.statement(&sql))? {
            statement if targets.is_empty() => Ok(statement),
            Statement::Plan(Planned::DataFusion(datafusion::sql::parser::Statement::Statement(ref inner)))
                if let ast::Statement::Query(query) = &**inner =>
            {
                Ok(Statement::Command(Command::Session(SessionChange::Assign {
                    names: targets.clone(),
                    query: query.clone(),
                })))
            }
            _ => Err(Error::invalid("EXECUTE IMMEDIATE ... INTO takes a query")),
        };
        // A place in the inner text is no place in the statement.
        Self::new(session, (environment, state), Original::Text(Arc::clone(&sql)), parse)
            .await
            .map_err(|error| error.about(""))
    }
}
