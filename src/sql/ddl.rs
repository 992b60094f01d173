//! Creates and drops namespaces and tables.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Ident;

use super::alter::check_new_folders;
use super::catalogs::Catalogs;
use super::definition::add_partition_field;
use super::delta::path_in;
use super::planner::Planner;
use super::statement::{CreateTable, Properties, display_name};
use crate::catalog::AnyTable;
use crate::error::{Error, Result, unless_missing};
use crate::iceberg::{Draft, IcebergTable};
use crate::storage::location::is_same_folder;
use crate::table::{Schema, Table};

pub(super) async fn create_namespace(
    catalogs: &Catalogs,
    name: &[Ident],
    if_not_exists: bool,
    properties: Properties,
) -> Result<()> {
    let (root, levels) = catalogs.split(name)?;
    if levels.is_empty() {
        return Err(Error::invalid(format!("{} is the name of a catalog", display_name(name))));
    }
    let (parent, missing) = root.descend(levels).await?;
    let place = missing.iter().fold(parent, |place, level| place.child(&level.value));
    let is_new = !missing.is_empty() && place.catalog().create_namespace(&place.namespace, properties).await?;
    if is_new || if_not_exists {
        Ok(())
    } else {
        Err(Error::invalid(format!("namespace {} already exists", place.path().join("."))))
    }
}

pub(super) async fn drop_namespace(catalogs: &Catalogs, name: &[Ident], if_exists: bool, cascade: bool) -> Result<()> {
    if if_exists && catalogs.find_namespace(name).await?.is_none() {
        return Ok(());
    }
    let place = catalogs.namespace(name).await?;
    if place.namespace.is_empty() {
        return Err(Error::invalid(format!("{} is a catalog, not a namespace", display_name(name))));
    }
    if place.namespace == [crate::catalog::DEFAULT_NAMESPACE] {
        return Err(Error::invalid("the namespace default cannot be dropped"));
    }
    let places = if cascade { place.with_descendants().await? } else { vec![place] };
    for place in places.iter().rev() {
        for table in if cascade { place.catalog().tables(&place.namespace).await? } else { Vec::new() } {
            Arc::clone(place.catalog()).drop_table(&place.id(&table), false).await?;
        }
        for view in if cascade { place.catalog().views(&place.namespace).await? } else { Vec::new() } {
            place.catalog().drop_view(&place.id(&view)).await?;
        }
        if !place.catalog().drop_namespace(&place.namespace).await? {
            let advice = if cascade { "" } else { "; drop what is in it, or add CASCADE" };
            return Err(Error::invalid(format!("namespace {} is not empty{advice}", place.path().join("."))));
        }
    }
    Ok(())
}

impl Planner<'_> {
    pub async fn create_table(&mut self, create: CreateTable) -> Result<()> {
        let (name, if_not_exists) = (create.name.clone(), create.if_not_exists);
        let Some(table) = self.stage_table(create, false).await? else { return Ok(()) };
        let committed = match &table {
            AnyTable::Iceberg(table) => table.commit_empty().await,
            AnyTable::Delta(table) => table.commit_definition(false).await,
        };
        match committed {
            // Another process made it a moment ago.
            Err(error)
                if if_not_exists
                    && error.kind() == crate::ErrorKind::Conflict
                    && self.catalogs.find_table(&name).await?.is_some() =>
            {
                Ok(())
            }
            other => other,
        }
    }

    /// The table as it will be once committed. `None` if it exists and may.
    pub async fn stage_table(&mut self, create: CreateTable, has_rows: bool) -> Result<Option<AnyTable>> {
        // A table that the statement read is replaced as of that same snapshot.
        if create.or_replace
            && let Some(old) = self.find_replaced(&create.name).await?
        {
            let name = old.name();
            if let Some(asked) =
                create.location.as_ref().filter(|asked| !is_same_folder(asked, &old.details().location))
            {
                return Err(Error::unsupported(format!(
                    "table {name} cannot move to {asked} as it is replaced; DROP it first"
                )));
            }
            let old = match (&old, create.is_delta) {
                (AnyTable::Iceberg(old), None | Some(false)) => old,
                (AnyTable::Delta(old), None | Some(true)) => {
                    return self
                        .check_may_write_delta(name)
                        .and_then(|()| self.stage_delta_replace(old, &create))
                        .map(Some);
                }
                _ => {
                    return Err(Error::unsupported(format!(
                        "table {name} cannot change its format as it is replaced; DROP it first"
                    )));
                }
            };
            let draft = self.draft(&create, Some(old), &Properties::new())?;
            check_new_folders(&draft, old.storage(), Some(&old.metadata().location)).await?;
            let new = old.stage_replace(draft)?;
            if let Some(branch) = self.wap_branch(old)?.or(self.wap_branch(&new)?) {
                return Err(Error::unsupported(format!(
                    "replacing {name} would empty its main branch, and spark.wap.branch is {branch}"
                )));
            }
            return Ok(Some(new.into()));
        }
        if path_in(&create.name).is_some() {
            return self.stage_delta(None, &create).await;
        }
        let (home, table) = self.catalogs.new_home(&create.name).await?;
        match home.occupant(table).await? {
            Some(_) if create.if_not_exists => return Ok(None),
            Some((kind, taken)) => return Err(home.already_has(kind, &taken)),
            None => {}
        }
        if create.is_delta.unwrap_or(home.catalog().prefers_delta()) {
            return self.stage_delta(Some((&home, &table.value)), &create).await;
        }
        if has_rows && !home.catalog().stages_tables() {
            return Err(home.catalog().cannot("create a table and its rows in one commit; CREATE it, and then INSERT"));
        }
        let (id, draft) = (home.id(&table.value), self.draft(&create, None, &home.attached.table_defaults)?);
        let site = home.catalog().stage_table(&id, create.location.as_deref(), &draft).await?;
        check_new_folders(&draft, &site.storage, None).await?;
        let table = IcebergTable::stage_create(&home.operations(), &id, site, draft)?;
        Ok(Some(table.at(self.session_version(&table)?)?.with_context(self.commit.clone()).into()))
    }

    async fn find_replaced(&mut self, name: &[Ident]) -> Result<Option<AnyTable>> {
        let found = self.find_table(name).await;
        let found = if path_in(name).is_some() { unless_missing(found)?.flatten() } else { found? };
        Ok(found.map(|loaded| loaded.table))
    }

    fn draft(&self, create: &CreateTable, replaced: Option<&IcebergTable>, defaults: &Properties) -> Result<Draft> {
        let fields = create.columns.iter().map(|column| self.define_column(column, false)).collect::<Result<_>>()?;
        let mut draft = Draft::new(Schema { fields }, replaced)?;
        create.partitioning.iter().try_for_each(|term| add_partition_field(&mut draft, term))?;
        for (key, value) in
            defaults.iter().filter(|(key, _)| !create.properties.contains_key(*key)).chain(&create.properties)
        {
            // Spark's SHOW CREATE TABLE has these, which say nothing of a new table.
            if key != "current-snapshot-id" && (key != "format" || value != "iceberg/parquet") {
                self.set_property(&mut draft, key, Some(value))?;
            }
        }
        Ok(draft)
    }
}

/// Doesn't load the table, so one whose metadata is damaged can still be dropped.
pub(super) async fn drop_table(catalogs: &Catalogs, name: &[Ident], if_exists: bool, purge: bool) -> Result<()> {
    if let (Some(home), table) = catalogs.find_home(name).await?
        && let Some(exact) = home.table_name(table).await?
    {
        return Arc::clone(home.catalog()).drop_table(&home.id(&exact), purge).await;
    }
    if catalogs.find_view(name).await?.is_some() {
        return Err(Error::invalid(format!("{} is a view; use DROP VIEW", display_name(name))));
    }
    if if_exists { Ok(()) } else { Err(catalogs.no_such_table(name, Vec::new()).await) }
}

/// Doesn't load the view either.
pub(super) async fn drop_view(catalogs: &Catalogs, name: &[Ident], if_exists: bool) -> Result<()> {
    let (home, view) = catalogs.find_home(name).await?;
    let found = match &home {
        Some(home) => home.occupant(view).await?,
        None => None,
    };
    match home.zip(found) {
        Some((home, ("view", exact))) => home.catalog().drop_view(&home.id(&exact)).await,
        None if if_exists => Ok(()),
        _ => Err(catalogs.no_such_view(name).await),
    }
}
