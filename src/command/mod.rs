//! The statements and procedures, each in a file of its own. They reach a table only through the traits in `table`.
//!
//! A statement goes through here twice. When it is prepared, `accesses.rs` finds the objects that it will change, and
//! nothing changes. When it is executed, [`Planner::run`] or [`Planner::call`] does the work.

mod accesses;
mod accounts;
pub(crate) mod after_commit;
mod alter_table;
mod create_from_files;
mod create_like;
pub(crate) mod create_table;
mod definition;
mod drop;
mod namespace;
mod optimize;
pub(crate) mod plan;
pub(crate) mod procedures;
mod rename;
mod repair;
mod restore;
mod show;
mod vacuum;
mod view;

use crate::bind::planner::Planner;
use crate::error::{Error, Result};
use crate::syntax::statement::Command;

impl Planner<'_> {
    /// Runs a command that changes a catalog. The session runs those that change only itself.
    pub async fn run(&mut self, command: Command) -> Result<()> {
        match command {
            Command::CreateNamespace { name, if_not_exists, properties } => {
                namespace::create(&self.catalogs, &name, if_not_exists, properties).await
            }
            Command::AlterNamespace { name, changes } => {
                namespace::alter(&self.catalogs, &name, changes, &self.commit.watch).await
            }
            Command::DropNamespace { name, if_exists, cascade } => {
                namespace::drop(&self.catalogs, &name, if_exists, cascade, &self.commit.watch).await
            }
            Command::Account(change) => self.change_account(change).await,
            Command::CreateTable(create) => self.create_table(create).await,
            Command::AlterTable { name, if_exists, changes } => self.alter_table(&name, if_exists, &changes).await,
            Command::CommentOnColumn { name, comment } => self.comment_on_column(&name, comment).await,
            Command::DropTable { name, if_exists, purge } => drop::table(&self.catalogs, &name, if_exists, purge).await,
            Command::CreateView(create) => self.store_view(create).await,
            Command::AlterView { name, changes } => self.alter_view(&name, changes).await,
            Command::DropView { name, if_exists } => drop::view(&self.catalogs, &name, if_exists).await,
            Command::Rename { name, to, is_view, if_exists } => self.rename(&name, &to, is_view, if_exists).await,
            Command::Attach { .. }
            | Command::Detach { .. }
            | Command::Use(_)
            | Command::Session(_)
            | Command::Begin
            | Command::Commit
            | Command::Rollback
            | Command::Set { .. } => Err(Error::internal("a command of the session was sent to a catalog")),
        }
    }
}
