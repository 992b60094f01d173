//! ALTER TABLE and COMMENT ON COLUMN.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::dataframe::DataFrame;
use datafusion::datasource::provider_as_source;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::Ident;

use super::after_commit::follow_with_mirror;
use super::definition::check_new_folders;
use crate::bind::objects::{Object, ObjectKind};
use crate::bind::planner::Planner;
use crate::error::{Error, ErrorClass, ErrorKind, Result};
use crate::scan::Provider;
use crate::syntax::statement::{Alteration, ColumnChange};
use crate::table::schema::{descendants, struct_path};
use crate::table::{AlterPurpose, CommitContext, Definition, Features, Predicate, Retries, Table, Traces, Version};

/// The fields that `definition` makes required.
fn newly_required(table: &dyn Table, definition: &Definition) -> Vec<i32> {
    let was_optional = |id: &i32| table.schema().field(*id).is_some_and(|old| !old.required);
    descendants(&definition.schema.fields)
        .filter(|field| field.required)
        .map(|field| field.id)
        .filter(was_optional)
        .collect()
}

/// Each branch of a table, with the words that name it in a message.
fn branches(table: &Arc<dyn Table>) -> Result<Vec<(Arc<dyn Table>, String)>> {
    let Some(branching) = table.as_branching() else { return Ok(vec![(Arc::clone(table), "the table".to_owned())]) };
    let names = branching.refs().into_iter().filter(|head| head.kind == "branch").map(|head| head.name);
    let branch = |name: String| {
        let place = format!("the branch {name}");
        Ok((branching.at_version(Version::Branch { name, may_be_new: false })?, place))
    };
    names.map(branch).collect()
}

impl Planner<'_> {
    pub(super) async fn alter_table(&mut self, name: &[Ident], if_exists: bool, changes: &[Alteration]) -> Result<()> {
        if if_exists && self.find_table(name).await?.is_none() {
            return Ok(());
        }
        let table = self.table(name).await?.table;
        match changes {
            [Alteration::Ref(new)] => table.branching("branches and tags")?.create_ref(new).await?,
            [Alteration::DropRef { kind, name, if_exists }] => {
                table.branching("branches and tags")?.drop_ref(kind, name, *if_exists).await?;
            }
            [Alteration::DropFeature(feature)] => Box::pin(self.drop_feature(name, feature)).await?,
            _ => {
                self.redefine(Arc::clone(&table), changes).await?;
                // A property may have given it a mirror.
                if matches!(changes, [Alteration::Properties(_)])
                    && table.mirror_folders().is_empty()
                    && let Ok(now) = table.refresh().await
                {
                    follow_with_mirror(&*now).await;
                }
            }
        }
        follow_with_mirror(&*table).await;
        Ok(())
    }

    /// It commits several times, and can be run again if it stops part of the way.
    async fn drop_feature(&mut self, name: &[Ident], feature: &str) -> Result<()> {
        fn features(table: &dyn Table) -> Result<&dyn Features> {
            table.as_features().ok_or_else(|| table.lacks("DROP FEATURE"))
        }
        let traces = features(&*self.table(name).await?.table)?.turn_off(feature).await?;
        self.loaded.clear();
        if traces != Traces::None {
            let table = self.target(name).await?.table;
            self.rewrite_chosen(&table, &Predicate::True, |file| {
                traces == Traces::InAnyFile || !file.deletes.is_empty()
            })
            .await?;
            self.loaded.clear();
        }
        features(&*self.table(name).await?.table)?.drop_feature(feature).await
    }

    /// After a lost race the changes are made anew, to the table as it then is.
    async fn redefine(&self, mut table: Arc<dyn Table>, changes: &[Alteration]) -> Result<()> {
        let mut retries = Retries::new();
        let mut is_stale = false;
        loop {
            let turn = table.take_turn().await;
            if is_stale || turn.has_waited {
                table = table.refresh().await.map_err(Error::into_lost_race)?;
            }
            let in_turn = table.with_context(CommitContext { turn: Some(Arc::new(turn)), ..table.context().clone() });
            match self.try_redefine(in_turn, changes).await {
                Err(error) if error.kind() == ErrorKind::Conflict => is_stale = true,
                outcome => return outcome,
            }
            if retries.has_lost() {
                retries.pause(&*table).await?;
            }
        }
    }

    async fn try_redefine(&self, table: Arc<dyn Table>, changes: &[Alteration]) -> Result<()> {
        let mut definition = table.definition()?;
        let old_constraints = definition.constraints.clone();
        for change in changes {
            self.apply(&mut definition, table.format(), change)?;
        }
        let folders = definition.new_folders(Some(table.properties()));
        check_new_folders(&folders, table.storage(), Some(&table.details().location)).await?;

        let required = newly_required(&*table, &definition);
        let mut added = definition.constraints.clone();
        added.retain(|constraint| !old_constraints.contains(constraint));
        let checks_rows = !required.is_empty() || !added.is_empty();
        let purpose = if checks_rows { AlterPurpose::CheckedRows } else { AlterPurpose::Definition };
        let new = table.stage_alter(definition, purpose).await?;

        // A constraint must not lose its column, though one that we can't read may stay as it is.
        let changes_column =
            |change: &Alteration| matches!(change, Alteration::DropColumn { .. } | Alteration::Column(..));
        if !added.is_empty() || changes.iter().any(changes_column) {
            self.with_checks(Arc::clone(&new))?;
        }
        for constraint in &added {
            if self.has_row(&new, self.condition_of(constraint, &*new)?.is_not_true()).await? {
                let cause = format!("a row of table {} breaks the constraint {}", table.name(), constraint.name);
                return Err(Error::of(ErrorClass::CheckViolation, cause));
            }
        }
        for id in required {
            // Every branch is read with the current schema, so none may hold a null.
            for (branch, place) in branches(&table)? {
                self.check_no_nulls(branch, id, &place).await?;
            }
        }
        new.commit_staged().await
    }

    async fn has_row(&self, table: &Arc<dyn Table>, condition: Expr) -> Result<bool> {
        let rows = provider_as_source(Arc::new(Provider::pinned(Arc::clone(table), Vec::new(), self.zone())));
        let first = LogicalPlanBuilder::scan("t", rows, None)?.filter(condition)?.limit(0, Some(1))?.build()?;
        Ok(DataFrame::new(self.state.clone(), first).count().await? > 0)
    }

    async fn check_no_nulls(&self, table: Arc<dyn Table>, id: i32, place: &str) -> Result<()> {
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
        match self.has_row(&table, is_missing).await? {
            true => Err(Error::of(ErrorClass::NotNullViolation, refuse(&format!("a row of {place} has NULL there")))),
            false => Ok(()),
        }
    }

    /// The longest start of a column's dotted name that is a table or a view, and how many parts that has.
    pub(super) async fn column_owner(&mut self, name: &[Ident]) -> Result<Option<(Object, usize)>> {
        for length in (1..name.len()).rev() {
            if let Some(loaded) = self.find_table(&name[..length]).await? {
                return Ok(Some((loaded.object, length)));
            }
            if let Some(view) = self.catalogs.find_view(&name[..length]).await? {
                return Ok(Some((view.object(), length)));
            }
        }
        Ok(None)
    }

    pub(super) async fn comment_on_column(&mut self, name: &[Ident], comment: Option<String>) -> Result<()> {
        let Some((object, length)) = self.column_owner(name).await? else {
            return Err(match name.split_last() {
                Some((_, owner @ [_, ..])) => self.not_a_table(owner).await,
                _ => Error::invalid("COMMENT ON COLUMN takes a table and its column, as in t.id"),
            });
        };
        let (owner, column) = name.split_at(length);
        match object.kind() {
            ObjectKind::View => self.comment_on_view_column(owner, column, comment).await,
            _ => {
                self.alter_table(owner, false, &[Alteration::Column(column.to_vec(), ColumnChange::Comment(comment))])
                    .await
            }
        }
    }
}
