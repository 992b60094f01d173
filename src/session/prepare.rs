//! Prepares a statement: checks that the session may run it, and binds it, without changing anything.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::ParamValues;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, DdlStatement, LogicalPlan, LogicalPlanBuilder, lit};

use super::Session;
use super::parameters::{self, Parameter, parameters_of};
use crate::bind::environment::Environment;
use crate::bind::names::pick;
use crate::bind::objects::{Accesses, Object, ObjectKind};
use crate::bind::planner::Planner;
use crate::command::create_table::PendingTable;
use crate::command::plan::Bound;
use crate::command::procedures;
use crate::error::{Error, ErrorClass, Result};
use crate::syntax::dialect::{Dialect, Language};
use crate::syntax::parser;
use crate::syntax::statement::{Call, Command, Original, Statement as Tree};
use crate::table::CommitWatch;
use crate::write::{RESULT_COLUMNS, result_schema};

/// What sort of work a [`Statement`](crate::Statement) does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StatementKind {
    /// A query, SHOW, DESCRIBE or EXPLAIN. Its rows come as they are computed.
    Query,
    /// INSERT, UPDATE, DELETE, MERGE, TRUNCATE, CREATE TABLE AS or COPY, which give one row of counts.
    Write,
    /// CALL, OPTIMIZE, VACUUM or RESTORE, which give a report.
    Procedure,
    /// Any other statement. Its result has no columns.
    Command,
}

/// What is left to do once a statement is prepared.
pub(super) enum Work {
    Nothing,
    Command(Box<Command>),
    CreateExternalTable(Box<CreateExternalTable>),
    /// DROP TABLE of one that is registered with DataFusion.
    Deregister(String),
    Call(Box<Call>),
    /// What SHOW or DESCRIBE found.
    Rows(RecordBatch),
    Plan(LogicalPlan),
    CreateTableAs(Box<PendingTable>),
}

impl Work {
    pub fn of(bound: Bound) -> Result<Self> {
        Ok(match bound {
            Bound::Plan(LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create))) => {
                Self::CreateExternalTable(create)
            }
            Bound::Plan(plan) => Self::Plan(plan),
            Bound::CreateTableAs(table) => table.map_or(Self::Nothing, Self::CreateTableAs),
            Bound::Repeat(earlier) => {
                let counts = [0, 0, 0, 0, earlier].into_iter().zip(RESULT_COLUMNS);
                Self::Plan(
                    LogicalPlanBuilder::empty(true)
                        .project(counts.map(|(value, name)| lit(value).alias(name)))?
                        .build()?,
                )
            }
        })
    }

    /// The part that can have parameters.
    fn plan_mut(&mut self) -> Option<&mut LogicalPlan> {
        match self {
            Self::Plan(plan) => Some(plan),
            Self::CreateTableAs(table) => Some(&mut table.rows),
            _ => None,
        }
    }
}

/// A statement that is bound, with the state of its session at that time.
pub(super) struct Prepared {
    pub session: Session,
    /// An empty text for an application's stream.
    pub original: Original,
    pub environment: Arc<Environment>,
    pub state: SessionState,
    pub watch: Arc<CommitWatch>,
    pub kind: StatementKind,
    pub work: Work,
    /// Set for EXPLAIN: its plan, with a stand-in for the statement.
    pub explain: Option<LogicalPlan>,
    /// The types of a plan's columns may still change when it is analyzed.
    pub schema: SchemaRef,
    pub accesses: Accesses,
    pub parameters: Vec<Parameter>,
    pub values: Option<ParamValues>,
    /// Whether a second run, after a conflict, would read the same sources.
    pub may_run_again: bool,
}

/// The one check of what a session may run. It goes by the syntax alone, so that it refuses before any name is looked up.
fn check_is_allowed(tree: &Tree, environment: &Environment) -> Result<()> {
    if !tree.is_write(|name| matches!(environment.view(name), Ok(Some(_))), procedures::writes) {
        return Ok(());
    }
    environment.check_may_write()?;
    match tree {
        Tree::Command(_) | Tree::Call(_) => environment.check_no_transaction(),
        _ => Ok(()),
    }
}

impl Prepared {
    pub async fn of_sql(session: Session, environment: Arc<Environment>, sql: Arc<str>) -> Result<Self> {
        let (mut state, text) = (session.context.state(), Original::Text(Arc::clone(&sql)));
        let parse = |planner: &Planner| planner.read(|reader| reader.statement(&sql));
        if Language::of(state.config_options()).is_spark() {
            return match parser::is_execute(&sql) {
                true => Self::executed(session, environment, state, Arc::clone(&sql)).await,
                false => Self::new(session, (environment, state), text, parse).await,
            };
        }
        let error = match Self::new(session.share(), (Arc::clone(&environment), state), text.clone(), parse).await {
            Err(error)
                if [ErrorClass::Syntax, ErrorClass::Unsupported, ErrorClass::RoutineNotFound]
                    .contains(&error.class()) =>
            {
                error
            }
            other => return other,
        };
        // Preparing changes nothing, so it can tell whether the statement is Spark's.
        state = session.context.state();
        Language::change(state.config_mut().options_mut(), |language| language.dialect = Dialect::Spark);
        Err(match Self::new(session, (environment, state), text, parse).await {
            Ok(_) => error.advising("if this is Spark's SQL, run SET nunatak.dialect = spark first"),
            Err(_) => error,
        })
    }

    /// `parse` gives the statement's tree. It is called again if a configured catalog must be attached first.
    pub async fn new(
        session: Session,
        (environment, mut state): (Arc<Environment>, SessionState),
        original: Original,
        parse: impl Fn(&Planner) -> Result<Tree>,
    ) -> Result<Self> {
        let watch = Arc::<CommitWatch>::default();
        state.config_mut().set_extension(Arc::clone(&watch));
        let bind = |environment: Arc<Environment>| {
            let tree = parse(&Planner::new(&environment, &state));
            let (original, state) = (&original, &state);
            async move {
                let mut planner = Planner::new(&environment, state);
                let described = describe(tree?, original, &mut planner).await?;
                let is_kept = !matches!(original, Original::Text(text) if text.is_empty());
                let may_run_again = planner.written.is_some() && !planner.reads_once && is_kept;
                Ok((described, planner.accesses, may_run_again, Arc::clone(&environment)))
            }
        };
        let (described, accesses, may_run_again, environment) = session.attaching(environment, bind).await?;
        let Described { kind, mut work, explain, schema } = described;
        // Walking a plan of many values takes time, and most statements have no parameter.
        let parameters = work
            .plan_mut()
            .filter(|_| matches!(original, Original::Tree(_)) || original.text().contains(['$', '?', ':', '@']))
            .map_or(Ok(Vec::new()), |plan| parameters_of(plan))?;
        Ok(Self {
            session,
            original,
            environment,
            state,
            watch,
            kind,
            work,
            explain,
            schema,
            accesses,
            parameters,
            values: None,
            may_run_again,
        })
    }

    pub fn bind_parameters(&mut self, values: ParamValues) -> Result<()> {
        if self.values.is_some() {
            return Err(Error::of(
                ErrorClass::InvalidStatement,
                "the statement's parameters have their values already",
            ));
        }
        if let Some(plan) = self.work.plan_mut() {
            *plan = parameters::bind(std::mem::take(plan), &values)?;
        }
        self.values = Some(values);
        Ok(())
    }

    /// The first parameter that still needs a value.
    pub fn unbound_parameter(&self) -> Option<&Parameter> {
        self.parameters.first().filter(|_| self.values.is_none())
    }
}

struct Described {
    kind: StatementKind,
    work: Work,
    explain: Option<LogicalPlan>,
    schema: SchemaRef,
}

async fn describe(tree: Tree, original: &Original, planner: &mut Planner<'_>) -> Result<Described> {
    let no_columns = || Arc::new(Schema::empty());
    if let Tree::Command(Command::DropTable { name, .. }) = &tree
        && let ([only], None) = (&name[..], planner.environment.view(name)?)
        && let Some(registered) = pick(only, planner.temporary_names(), |name| name)?
    {
        planner.accesses.writes.insert(Object::new(ObjectKind::Temporary, vec![registered.clone()]));
        let work = Work::Deregister(registered);
        return Ok(Described { kind: StatementKind::Command, work, explain: None, schema: no_columns() });
    }
    check_is_allowed(&tree, planner.environment)?;
    let (kind, schema, work) = match tree {
        Tree::Execute(_) => return Err(Error::unsupported("EXECUTE IMMEDIATE cannot stand inside another statement")),
        Tree::Command(mut command) => {
            if let Command::Session(change) = &mut command {
                super::objects::fill_defaults(change, &planner.environment.objects);
            }
            planner.note_writes_of(&command).await?;
            (StatementKind::Command, no_columns(), Work::Command(Box::new(command)))
        }
        Tree::Call(call) => (StatementKind::Procedure, planner.describe_call(&call).await?, Work::Call(Box::new(call))),
        Tree::Show(show) => {
            let rows = Box::pin(planner.show(show)).await?;
            (StatementKind::Query, rows.schema(), Work::Rows(rows))
        }
        Tree::Explain(options, statement) => {
            let explain = planner.state.statement_to_plan(options).await?;
            let work = Work::of(Box::pin(planner.plan(statement)).await?)?;
            let schema = Arc::clone(explain.schema().inner());
            return Ok(Described { kind: StatementKind::Query, work, explain: Some(explain), schema });
        }
        Tree::Plan(statement) => {
            let kind = if statement.is_write() { StatementKind::Write } else { StatementKind::Query };
            match Work::of(Box::pin(planner.plan_consistently(statement, original)).await?)? {
                Work::Plan(plan) => (kind, Arc::clone(plan.schema().inner()), Work::Plan(plan)),
                create @ Work::CreateTableAs(_) => (kind, result_schema(), create),
                other => (StatementKind::Command, no_columns(), other),
            }
        }
    };
    Ok(Described { kind, work, explain: None, schema })
}
