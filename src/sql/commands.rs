//! Statements that run at once and return nothing.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::Ident;

use super::names::pick;
use super::planner::Planner;
use super::procedures::follow_commit;
use super::session::{Environment, Session};
use super::settings::{self, Applied};
use super::statement::{Command, CreateView, display_name};
use super::views::{Origin, View};
use super::{ddl, dialect, transaction};
use crate::catalog::DEFAULT_NAMESPACE;
use crate::delta;
use crate::error::{Context, Error, Result};
use crate::files::ExternalTable;
use crate::iceberg::Transaction;
use crate::storage::StorageProperties;
use datafusion::logical_expr::CreateExternalTable;

impl Session {
    pub(super) async fn run(&self, command: Command, environment: &Environment, state: &SessionState) -> Result<()> {
        let changes_table =
            matches!(command, Command::CreateTable(_) | Command::AlterTable { .. } | Command::CommentOnColumn { .. });
        let mut planner = Planner::new(environment, state);
        Box::pin(self.run_with(command, &mut planner)).await?;
        if changes_table {
            planner.update_mirrors().await;
        }
        Ok(())
    }

    async fn run_with(&self, command: Command, planner: &mut Planner<'_>) -> Result<()> {
        let (environment, state) = (planner.environment, planner.state);
        let catalogs = &environment.catalogs;
        match command {
            Command::Attach { name, options } => self.attach(&name.value, options).await,
            Command::Detach { .. } if environment.commit.transaction.is_some() => {
                Err(Error::invalid("a catalog cannot be detached in a transaction; COMMIT or ROLLBACK first"))
            }
            Command::Detach { name, if_exists } => {
                self.update(|environment| environment.catalogs.detach(&name, if_exists))
            }
            Command::Use(name) => {
                let mut place = catalogs.namespace(&name).await?;
                if place.namespace.is_empty() {
                    place = place.descend(&[Ident::new(DEFAULT_NAMESPACE)]).await?.0;
                }
                self.update(|environment| environment.catalogs.current = place);
                Ok(())
            }
            Command::Begin => self.update(|environment| match environment.commit.transaction {
                Some(_) => Err(Error::invalid("a transaction is open already")),
                None => {
                    environment.commit.transaction = Some(Arc::new(Transaction::new()));
                    environment.delta_transaction = Some(Arc::new(delta::Transaction::new()));
                    Ok(())
                }
            }),
            Command::Commit => {
                let (iceberg, delta) = self.end_transaction()?;
                environment.commit.begin_sending();
                let committed = transaction::commit(&iceberg, &delta).await;
                iceberg.roll_back();
                delta.roll_back();
                for table in committed.context(|| "the transaction has ended")? {
                    follow_commit(&table, state).await;
                }
                Ok(())
            }
            Command::Rollback => self.end_transaction().map(|(iceberg, delta)| {
                iceberg.roll_back();
                delta.roll_back();
            }),
            Command::Set { key, value } if StorageProperties::is_meant_by(&key) => {
                self.storage.set_default(&key, value)
            }
            Command::Set { key, value } => {
                match settings::set(self.context(), &key, value).await? {
                    Applied::DynamicOverwrite(is_dynamic) => {
                        self.update(|environment| environment.overwrites_dynamically = is_dynamic)
                    }
                    Applied::WapBranch(branch) => self.update(|environment| environment.wap_branch = branch),
                    Applied::SnapshotProperty(key, value) => self.update(|environment| {
                        environment.commit.summary.remove(&key);
                        environment.commit.summary.extend(value.map(|value| (key, value)));
                    }),
                    Applied::ToDataFusion => {}
                }
                Ok(())
            }
            Command::CreateNamespace { name, if_not_exists, properties } => {
                ddl::create_namespace(catalogs, &name, if_not_exists, properties).await
            }
            Command::DropNamespace { name, if_exists, cascade } => {
                ddl::drop_namespace(catalogs, &name, if_exists, cascade).await
            }
            Command::CreateTable(create) => planner.create_table(create).await,
            Command::DropTable { name, if_exists, purge } => match &name[..] {
                [name] if pick(name, &environment.views, |view| &view.name)?.is_some() => {
                    Err(Error::invalid(format!("{name} is a view; use DROP VIEW")))
                }
                [only] => match pick(only, planner.temporary_names(), |name| name)? {
                    Some(registered) => Ok(self
                        .context()
                        .deregister_table(datafusion::common::TableReference::bare(registered))
                        .map(drop)?),
                    None => ddl::drop_table(catalogs, &name, if_exists, purge).await,
                },
                name => ddl::drop_table(catalogs, name, if_exists, purge).await,
            },
            Command::CreateView(mut create) => match create.text.take() {
                Some(text) => planner.store_view(create, &text).await,
                None => self.create_temporary_view(create, environment, state).await,
            },
            Command::DropView { name, if_exists } => match environment.view(&name)? {
                Some(view) => {
                    self.update(|environment| environment.views.retain(|other| other.name != view.name));
                    Ok(())
                }
                None => ddl::drop_view(catalogs, &name, if_exists).await,
            },
            Command::AlterTable { name, if_exists, changes } => planner.alter_table(&name, if_exists, &changes).await,
            Command::AlterView { name, changes } => match catalogs.find_view(&name).await? {
                _ if environment.view(&name)?.is_some() => {
                    Err(Error::unsupported("a temporary view has no comment or properties"))
                }
                Some(view) => view.change_properties(changes).await,
                None => Err(catalogs.no_such_view(&name).await),
            },
            Command::AlterNamespace { name, changes } => planner.alter_namespace(&name, changes).await,
            Command::Rename { name, to, is_view, if_exists } => planner.rename(&name, &to, is_view, if_exists).await,
            Command::CommentOnColumn { name, comment } => planner.comment_on_column(&name, comment).await,
        }
    }

    pub(super) async fn create_external_table(&self, create: &CreateExternalTable, state: &SessionState) -> Result<()> {
        match self.context().table_exist(create.name.clone())? {
            true if create.if_not_exists => return Ok(()),
            true if !create.or_replace => return Err(Error::invalid(format!("table {} already exists", create.name))),
            _ => {}
        }
        let table =
            ExternalTable::new(create, &self.storage, dialect::time_zone(state.config_options()), state).await?;
        self.context().deregister_table(create.name.clone())?;
        Ok(self.context().register_table(create.name.clone(), Arc::new(table)).map(drop)?)
    }

    fn end_transaction(&self) -> Result<(Arc<Transaction>, Arc<delta::Transaction>)> {
        self.update(|environment| environment.commit.transaction.take().zip(environment.delta_transaction.take()))
            .ok_or_else(|| Error::invalid("no transaction is open"))
    }

    async fn create_temporary_view(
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
                Err(Error::invalid(format!("view {} already exists", display_name(&name))))
            };
        }
        let view = View {
            name: name.into_iter().map(|only| only.value).collect(),
            columns: columns.into_iter().map(|(name, _)| name).collect(),
            query,
            catalogs: environment.catalogs.clone(),
            is_new: false,
            origin: Origin::Session,
            table_columns: Default::default(),
        };
        let replace = |environment: &mut Environment| {
            environment.views.retain(|other| old.is_none_or(|old| old.name != other.name));
            environment.views.push(view.clone());
        };
        let mut trial = environment.clone();
        replace(&mut trial);
        Planner::new(&trial, state).expand(&View { is_new: true, ..view.clone() }).await?;
        self.update(replace);
        Ok(())
    }
}
