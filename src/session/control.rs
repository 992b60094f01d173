//! The commands that change the session itself: its catalogs, settings, transaction and temporary objects.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, DdlStatement, LogicalPlan};
use datafusion::sql::sqlparser::ast::Ident;

use super::Session;
use super::settings::{self, Applied};
use crate::bind::environment::Environment;
use crate::bind::planner::Planner;
use crate::bind::views::{Origin, View};
use crate::catalog::DEFAULT_NAMESPACE;
use crate::command::after_commit::follow_commit;
use crate::error::{Context, Error, ErrorClass, Result};
use crate::files::ExternalTable;
use crate::storage::StorageProperties;
use crate::syntax::dialect::Language;
use crate::syntax::statement::{Command, CreateView, display_name};
use crate::table::Transaction;
use crate::table::zone::time_zone;

fn out_of_order(cause: &str) -> Error {
    Error::of(ErrorClass::InvalidTransactionState, cause)
}

impl Session {
    /// Runs any command. It leaves those that change a catalog to `planner`.
    pub(super) async fn run(&self, command: Command, planner: &mut Planner<'_>) -> Result<()> {
        let environment = planner.environment;
        match command {
            Command::Attach { name, options } => Box::pin(self.attach(&name.value, options)).await,
            Command::Detach { .. } if self.is_in_transaction() => {
                Err(out_of_order("a catalog cannot be detached in a transaction; COMMIT or ROLLBACK first"))
            }
            Command::Detach { name, if_exists } => {
                self.update(|environment| environment.catalogs.detach(&name, if_exists))
            }
            Command::Use(name) => {
                let mut place = environment.catalogs.namespace(&name).await?;
                if place.namespace.is_empty() {
                    place = place.descend(&[Ident::new(DEFAULT_NAMESPACE)]).await?.0;
                }
                self.update(|environment| environment.catalogs.current = place);
                Ok(())
            }
            Command::Session(change) => Box::pin(self.change_objects(change, planner)).await,
            Command::Begin => self.update(|environment| match environment.transaction {
                Some(_) => Err(out_of_order("a transaction is open already")),
                None => {
                    environment.transaction = Some(Arc::new(Transaction::new()));
                    Ok(())
                }
            }),
            Command::Commit => {
                planner.commit.watch.begin_sending()?;
                for table in
                    self.end_transaction(environment)?.commit().await.context(|| "the transaction has ended")?
                {
                    follow_commit(&*table, planner.state).await;
                }
                Ok(())
            }
            Command::Rollback => self.end_transaction(environment).map(|transaction| transaction.roll_back()),
            Command::Set { key, value, written } => self.set(&key, value, written).await,
            Command::DropTable { name, .. } if !planner.language().is_spark() && environment.view(&name)?.is_some() => {
                Err(Error::invalid(format!("{} is a view; use DROP VIEW", display_name(&name))))
            }
            Command::CreateView(create) if create.text.is_none() => {
                self.create_temporary_view(create, environment, planner.state).await
            }
            Command::DropView { name, .. } | Command::DropTable { name, .. }
                if let Some(view) = environment.view(&name)? =>
            {
                self.update(|environment| environment.views.retain(|other| other.name != view.name));
                Ok(())
            }
            of_catalog => {
                planner.commit.watch.begin_sending()?;
                Box::pin(planner.run(of_catalog)).await
            }
        }
    }

    async fn set(&self, key: &str, value: Option<String>, written: String) -> Result<()> {
        if StorageProperties::is_meant_by(key) {
            return self.storage.set_default(key, value);
        }
        if !self.engine.has_one_session() && key.to_ascii_lowercase().starts_with("datafusion.runtime.") {
            let cause =
                format!("{key} belongs to the engine, which other sessions share, so one session cannot set it");
            return Err(Error::of(ErrorClass::PermissionDenied, cause));
        }
        let applied = settings::set(self.context(), key, value).await?;
        self.update(|environment| match applied {
            Applied::DynamicOverwrite(is_dynamic) => environment.overwrites_dynamically = is_dynamic,
            Applied::WapBranch(branch) => environment.wap_branch = branch,
            Applied::SnapshotProperty(key, Some(value)) => drop(environment.summary.insert(key, value)),
            Applied::SnapshotProperty(key, None) => drop(environment.summary.remove(&key)),
            Applied::Variable(name, Some(_)) => drop(environment.variables.insert(name, written)),
            Applied::Variable(name, None) => drop(environment.variables.remove(&name)),
            Applied::ToDataFusion => {}
        });
        Ok(())
    }

    /// Ends the transaction that was open when the statement was prepared, and never a later one.
    fn end_transaction(&self, prepared_in: &Environment) -> Result<Arc<Transaction>> {
        let meant = prepared_in.transaction.as_ref().ok_or_else(|| out_of_order("no transaction is open"))?;
        self.update(|environment| environment.transaction.take_if(|open| Arc::ptr_eq(open, meant)))
            .ok_or_else(|| out_of_order("the transaction that this statement was prepared in has ended"))
    }

    pub(super) async fn create_external_table(&self, create: CreateExternalTable, state: &SessionState) -> Result<()> {
        if !create.file_type.eq_ignore_ascii_case("parquet") {
            let plan = LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create.into()));
            return Ok(self.context().execute_logical_plan(plan).await.map(drop)?);
        }
        match self.context().table_exist(create.name.clone())? {
            true if create.if_not_exists => return Ok(()),
            true if !create.or_replace => {
                return Err(Error::of(ErrorClass::TableAlreadyExists, format!("table {} already exists", create.name)));
            }
            _ => {}
        }
        let table = ExternalTable::new(&create, &self.storage, time_zone(state.config_options()), state).await?;
        self.context().deregister_table(create.name.clone())?;
        Ok(self.context().register_table(create.name.clone(), Arc::new(table)).map(drop)?)
    }

    pub(super) async fn create_temporary_view(
        &self,
        create: CreateView,
        environment: &Environment,
        state: &SessionState,
    ) -> Result<()> {
        let CreateView { name, or_replace, if_not_exists, columns, query, .. } = create;
        let old = environment.view(&name)?;
        if old.is_some() && !or_replace {
            return if if_not_exists {
                Ok(())
            } else {
                Err(Error::of(ErrorClass::TableAlreadyExists, format!("view {} already exists", display_name(&name))))
            };
        }
        let view = View {
            name: name.into_iter().map(|only| only.value).collect(),
            columns: columns.into_iter().map(|(name, _)| name).collect(),
            query,
            catalogs: environment.catalogs.clone(),
            is_new: false,
            has_first_names: false,
            origin: Origin::Session,
            language: Language::of(state.config_options()),
            table_columns: Default::default(),
            datasets: environment.datasets.clone(),
        };
        let replace = |environment: &mut Environment| {
            environment.views.retain(|other| old.is_none_or(|old| old.name != other.name));
            environment.views.push(Arc::new(view.clone()));
        };
        let mut trial = environment.clone();
        replace(&mut trial);
        Planner::new(&trial, state).expand(&View { is_new: true, ..view.clone() }).await?;
        self.update(replace);
        Ok(())
    }
}
