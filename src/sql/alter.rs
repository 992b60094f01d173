//! Runs ALTER and COMMENT ON.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::dataframe::DataFrame;
use datafusion::datasource::provider_as_source;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::Ident;

use super::planner::Planner;
use super::statement::{Alteration, ColumnChange, PropertyChanges, display_name};
use crate::catalog::AnyTable;
use crate::error::{Error, Result};
use crate::iceberg::{Attempt, Draft, IcebergTable, Version};
use crate::scan::Provider;
use crate::storage::Storage;
use crate::table::Table;
use crate::table::folder::check_is_in_no_table;
use crate::table::schema::{descendants, struct_path};

/// The fields that `draft` makes required.
pub(super) fn tightened(table: &dyn Table, draft: &Draft) -> Vec<i32> {
    let was_optional = |id: &i32| table.schema().field(*id).is_some_and(|old| !old.required);
    descendants(&draft.schema().fields)
        .filter(|field| field.required)
        .map(|field| field.id)
        .filter(was_optional)
        .collect()
}

/// Fails if a table is told to write into another table's folder, whose upkeep would delete the files.
pub(super) async fn check_new_folders(draft: &Draft, storage: &Storage, own: Option<&str>) -> Result<()> {
    for folder in draft.new_folders() {
        check_is_in_no_table(storage, &storage.absolute(folder)?, own).await?;
    }
    Ok(())
}

impl Planner<'_> {
    /// After a lost race the changes are made anew, to the table as it then is.
    pub async fn alter_table(&mut self, name: &[Ident], if_exists: bool, changes: &[Alteration]) -> Result<()> {
        if if_exists && self.find_table(name).await?.is_none() {
            return Ok(());
        }
        let (table, planner) = (self.table(name).await?.table, &*self);
        match table {
            AnyTable::Iceberg(table) => {
                table.commit_with(|head| async move { Ok((planner.attempt(&head, changes).await?, ())) }).await
            }
            AnyTable::Delta(table) => self.alter_delta(&table, changes).await,
        }
    }

    async fn attempt(&self, table: &IcebergTable, changes: &[Alteration]) -> Result<Attempt> {
        match changes {
            [Alteration::Ref(new)] => return table.create_ref(new).await,
            [Alteration::DropRef { kind, name, if_exists }] => return table.drop_ref(kind, name, *if_exists),
            _ => {}
        }
        let mut draft = Draft::of(table)?;
        changes.iter().try_for_each(|change| self.apply(&mut draft, change))?;
        check_new_folders(&draft, table.storage(), Some(&table.metadata().location)).await?;
        let tightened = tightened(table, &draft);
        let attempt = table.alter(draft, !tightened.is_empty())?;
        for id in tightened {
            // Every branch is read with the current schema, so none may hold a null.
            let branches: Vec<_> =
                table.metadata().refs.iter().filter(|(_, head)| head.is_branch()).map(|(name, _)| name).collect();
            for name in branches {
                let branch = table.at(Version::Branch { name: name.clone(), may_be_new: false })?;
                self.check_no_nulls(Arc::new(branch), id, &format!("the branch {name}")).await?;
            }
        }
        Ok(attempt)
    }

    pub async fn check_no_nulls(&self, table: Arc<dyn Table>, id: i32, place: &str) -> Result<()> {
        let refuse = |cause: &str| format!("cannot make column {} NOT NULL: {cause}", table.schema().path_name(id));
        let path = struct_path(&table.schema().fields, id)
            .ok_or_else(|| Error::unsupported(refuse("it is inside a list or a map")))?;
        let step = |parent: Option<Expr>, name: &str| match parent {
            Some(parent) => parent.field(name),
            None => Expr::Column(Column::new_unqualified(name)),
        };
        let (mut parent, mut value) = (None, None);
        for (_, field) in path {
            parent = value;
            value = Some(step(parent.clone(), &field.name));
        }
        let is_missing =
            value.map(Expr::is_null).into_iter().chain(parent.map(Expr::is_not_null)).fold(lit(true), Expr::and);
        let source = provider_as_source(Arc::new(Provider::pinned(Arc::clone(&table), Vec::new(), self.zone())));
        let first = LogicalPlanBuilder::scan("t", source, None)?.filter(is_missing)?.limit(0, Some(1))?.build()?;
        match DataFrame::new(self.state.clone(), first).count().await? {
            0 => Ok(()),
            _ => Err(Error::invalid(refuse(&format!("a row of {place} has NULL there")))),
        }
    }

    /// The longest start of `name` that is a table or a view is taken for one.
    pub async fn comment_on_column(&mut self, name: &[Ident], comment: Option<String>) -> Result<()> {
        for (owner, column) in (1..name.len()).rev().map(|length| name.split_at(length)) {
            if self.find_table(owner).await?.is_some() {
                return self
                    .alter_table(owner, false, &[Alteration::Column(column.to_vec(), ColumnChange::Comment(comment))])
                    .await;
            }
            if let Some(view) = self.catalogs.find_view(owner).await? {
                return view.comment_on_column(column, comment).await;
            }
        }
        match name.split_last() {
            Some((_, owner @ [_, ..])) => Err(self.not_a_table(owner).await),
            _ => Err(Error::invalid("COMMENT ON COLUMN takes a table and its column, as in t.id")),
        }
    }

    pub async fn alter_namespace(&self, name: &[Ident], changes: PropertyChanges) -> Result<()> {
        let place = self.catalogs.namespace(name).await?;
        if place.namespace.is_empty() {
            return Err(Error::invalid(format!("{} is a catalog, not a namespace", display_name(name))));
        }
        if let Some((key, _)) = changes.iter().find(|(key, _)| key == "exists") {
            return Err(Error::unsupported(format!("the namespace property {key} cannot be changed")));
        }
        for (key, value) in changes {
            place.catalog().set_namespace_property(&place.namespace, &key, value).await?;
        }
        Ok(())
    }

    /// A new name without a namespace stays in the old one.
    pub async fn rename(&mut self, name: &[Ident], to: &[Ident], is_view: bool, if_exists: bool) -> Result<()> {
        let found = match is_view {
            _ if self.is_session_name(name).await? => {
                return Err(Error::unsupported(format!("{} is temporary, and cannot be renamed", display_name(name))));
            }
            true => self.catalogs.find_view(name).await?.map(|view| (view.place, view.id)),
            false => self.catalogs.find_table(name).await?.map(|(place, id, _)| (place, id)),
        };
        let (place, old) = match found {
            Some(found) => found,
            None if if_exists => return Ok(()),
            None if is_view => return Err(self.catalogs.no_such_view(name).await),
            None => return Err(self.not_a_table(name).await),
        };
        let (home, new) = match to {
            [new] => (place.clone(), new),
            to => self.catalogs.new_home(to).await?,
        };
        if home.catalog().name() != place.catalog().name() {
            return Err(Error::unsupported(format!("{old} cannot be renamed into another catalog")));
        }
        match home.occupant(new).await? {
            // Its letter case may change.
            Some((kind, taken)) if home.id(&taken) != old || taken == new.value => Err(home.already_has(kind, &taken)),
            _ => place.catalog().rename(&old, &home.id(&new.value)).await,
        }
    }
}
