//! Finds the objects that a command will change, without changing them.

use datafusion::sql::sqlparser::ast::Ident;

use crate::bind::lookup::path_in;
use crate::bind::objects::{Object, ObjectKind};
use crate::bind::planner::Planner;
use crate::catalog::Named;
use crate::error::Result;
use crate::syntax::statement::{Command, CreateTable, SessionChange};

fn as_written(name: &[Ident]) -> Vec<String> {
    name.iter().map(|part| part.value.clone()).collect()
}

impl Planner<'_> {
    /// Notes what a command writes. Whether that exists is for its run to find out.
    pub async fn note_writes_of(&mut self, command: &Command) -> Result<()> {
        let object = match command {
            Command::CreateNamespace { name, .. }
            | Command::AlterNamespace { name, .. }
            | Command::DropNamespace { name, .. } => {
                let (root, levels) = self.catalogs.split(name)?;
                let (known, missing) = root.descend(levels).await?;
                Object::new(ObjectKind::Namespace, [known.path(), as_written(missing)].concat())
            }
            Command::CreateTable(create) => return self.note_created(create).await,
            Command::AlterTable { name, .. } => self.changed_table(name).await?,
            Command::DropTable { name, .. } => self.listed(Named::Table, name).await?,
            Command::CreateView(create) if create.text.is_none() => {
                Object::new(ObjectKind::Temporary, as_written(&create.name))
            }
            Command::CreateView(create) => {
                self.new_object(Named::View, &create.name, create.or_replace || create.if_not_exists).await?
            }
            Command::AlterView { name, .. } | Command::DropView { name, .. } => self.listed(Named::View, name).await?,
            Command::Rename { name, to, is_view, .. } => {
                let kind = if *is_view { Named::View } else { Named::Table };
                let old = self.listed(kind, name).await?;
                let new = match (&to[..], old.name().split_last()) {
                    ([only], Some((_, home))) => {
                        Object::new(old.kind(), [home, std::slice::from_ref(&only.value)].concat())
                    }
                    _ => self.new_object(kind, to, false).await?,
                };
                self.accesses.writes.insert(new);
                old
            }
            Command::CommentOnColumn { name, .. } => match self.column_owner(name).await? {
                Some((object, _)) => object,
                None => return Ok(()),
            },
            // What it reads must be known before it runs.
            Command::Session(SessionChange::Assign { query, .. }) => return self.query(query.clone()).await.map(drop),
            Command::Session(_)
            | Command::Account(_)
            | Command::Attach { .. }
            | Command::Detach { .. }
            | Command::Use(_)
            | Command::Begin
            | Command::Commit
            | Command::Rollback
            | Command::Set { .. } => return Ok(()),
        };
        self.accesses.writes.insert(object);
        Ok(())
    }

    pub(super) async fn note_created(&mut self, create: &CreateTable) -> Result<()> {
        if let Some(source) = &create.like {
            let source = self.changed_table(source).await?;
            self.accesses.reads.insert(source);
        }
        let table = self.new_object(Named::Table, &create.name, create.or_replace || create.if_not_exists).await?;
        self.accesses.writes.extend(create.location.as_deref().map(Object::path).into_iter().chain([table]));
        Ok(())
    }

    /// A table that the statement will load, and whose name may end in a branch.
    pub(super) async fn changed_table(&mut self, name: &[Ident]) -> Result<Object> {
        match self.find_version(name).await? {
            Some((loaded, _)) => Ok(loaded.object),
            None => self.new_object(Named::Table, name, false).await,
        }
    }

    /// A table or a view that the statement will not load, since it may be damaged.
    async fn listed(&self, kind: Named, name: &[Ident]) -> Result<Object> {
        match name {
            [only] if self.is_session_name(name).await? => {
                Ok(Object::new(ObjectKind::Temporary, vec![only.value.clone()]))
            }
            _ => self.new_object(kind, name, true).await,
        }
    }

    /// With `may_exist`, one that is there under another letter case is the one that is meant.
    pub(super) async fn new_object(&self, named: Named, name: &[Ident], may_exist: bool) -> Result<Object> {
        if let Some((_, path)) = path_in(name) {
            return Ok(Object::path(&self.folder_at(path)?.root));
        }
        let kind = if named == Named::View { ObjectKind::View } else { ObjectKind::Table };
        let (Some(home), last) = self.catalogs.find_home(name).await? else {
            return Ok(Object::new(kind, as_written(name)));
        };
        let exact = if may_exist { home.find(named, last).await? } else { None };
        Ok(home.object(kind, exact.as_ref().unwrap_or(&last.value)))
    }
}
