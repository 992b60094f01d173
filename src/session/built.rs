//! Statements that a server builds for its clients, and the state of the session that it builds them in.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::Expr;
use futures::future::BoxFuture;

use super::prepare::Prepared;
use super::{Session, Statement, located, on_engine};
use crate::bind::datasets::Datasets;
use crate::bind::environment::{Environment, Variable};
use crate::bind::names::can_mean;
use crate::bind::planner::Planner;
use crate::error::Result;
use crate::functions::spark::{self, UserName};
use crate::syntax::parser::Reader;
use crate::syntax::statement::{Original, Statement as Tree};
use crate::table::zone::time_zone;

/// A session as it was at one moment. A change to it holds only for the statements that it prepares.
pub(crate) struct Draft {
    pub(super) session: Session,
    pub(super) environment: Arc<Environment>,
    pub(super) state: SessionState,
}

impl Clone for Draft {
    fn clone(&self) -> Self {
        Self { session: self.session.share(), environment: Arc::clone(&self.environment), state: self.state.clone() }
    }
}

impl Session {
    pub(crate) fn draft(&self) -> Draft {
        Draft { session: self.share(), environment: self.environment(), state: self.context.state() }
    }

    /// A session that starts as this one is now, and whose transaction is its own.
    pub(crate) fn fork(&self) -> Self {
        Self { environment: Arc::new(parking_lot::Mutex::new(self.environment())), ..self.share() }
    }

    /// Lets `spark_catalog` mean `main`.
    pub(crate) fn add_spark_catalog(&self) {
        self.update(|environment| environment.catalogs.has_spark_catalog = true);
    }

    /// What `current_user()` gives.
    pub(crate) fn set_user_name(&self, name: &str) {
        self.context.state_ref().write().config_mut().set_extension(Arc::new(UserName(name.to_owned())));
    }
}

impl Draft {
    pub fn read<T>(&self, read: impl FnOnce(Reader) -> Result<T>) -> Result<T> {
        Planner::new(&self.environment, &self.state).read(read)
    }

    pub fn spark(&self) -> Result<spark::Context<'_>> {
        spark::Context::new(&self.state)
    }

    pub fn zone(&self) -> &str {
        time_zone(self.state.config_options())
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// Gives parameters such as `$1` or `$name` the values of constant expressions.
    pub fn with_arguments(mut self, arguments: &[(String, Expr)]) -> Result<Self> {
        for (name, value) in arguments {
            let value = Planner::new(&self.environment, &self.state).spark_constant(value.clone())?;
            let objects = Arc::make_mut(&mut Arc::make_mut(&mut self.environment).objects);
            objects.variables.push(Variable { name: name.clone(), value, default: None });
        }
        Ok(self)
    }

    pub fn with_datasets(mut self, mut datasets: Datasets) -> Self {
        let is_named = |view: &str| {
            let mut names = datasets.mentions.tables.iter().filter_map(|(name, _)| name.0.first()?.as_ident());
            names.any(|name| can_mean(name, view))
        };
        datasets.views = self.environment.views.iter().filter(|view| is_named(&view.name)).cloned().collect();
        Arc::make_mut(&mut self.environment).datasets = Some(Arc::new(datasets));
        self
    }

    pub fn with_dynamic_overwrite(mut self, is_dynamic: bool) -> Self {
        Arc::make_mut(&mut self.environment).overwrites_dynamically = is_dynamic;
        self
    }

    /// Its statements neither see the session's open transaction nor join it.
    pub fn outside_transaction(mut self) -> Self {
        Arc::make_mut(&mut self.environment).transaction = None;
        self
    }

    pub fn prepare_text(self, sql: &str) -> BoxFuture<'static, Result<Statement>> {
        let (engine, sql) = (self.session.engine.clone(), Arc::<str>::from(sql));
        on_engine(&engine, async move {
            let prepared = Box::pin(Prepared::of_sql(self.session, self.environment, Arc::clone(&sql))).await;
            Statement::new(prepared.map_err(|error| located(error, &sql))?)
        })
    }

    pub fn prepare(self, tree: Tree) -> BoxFuture<'static, Result<Statement>> {
        self.prepare_tree(tree, true)
    }

    /// For a write that reads a stream, and so cannot run again after a conflict.
    pub fn prepare_once(self, tree: Tree) -> BoxFuture<'static, Result<Statement>> {
        self.prepare_tree(tree, false)
    }

    fn prepare_tree(self, tree: Tree, may_run_again: bool) -> BoxFuture<'static, Result<Statement>> {
        let (engine, original) = (self.session.engine.clone(), Original::Tree(Arc::new(tree)));
        on_engine(&engine, async move {
            let (now, parse) = ((self.environment, self.state), |planner: &Planner| planner.tree_of(&original));
            let mut prepared = Box::pin(Prepared::new(self.session, now, original.clone(), parse)).await?;
            prepared.may_run_again &= may_run_again;
            Statement::new(prepared)
        })
    }
}
