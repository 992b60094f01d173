//! Agrees with the server on a new table's folder, format version and properties.

use reqwest::Method;
use serde_json::json;

use super::client::Endpoint;
use super::http::has_status;
use super::{RestCatalog, TABLES, bodies};
use crate::catalog::{Catalog, LOCATION};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::iceberg::{Draft, NEW_TABLE_PROPERTIES, Site, TableOperations};
use crate::storage::location::{absolute, below, escape_name, is_same_folder, join};
use crate::table::TableId;
use crate::table::folder::{any_file, check_is_in_no_table, holds_files};

/// A name that no earlier table had, so that the folder is empty.
fn unique(folder: &str) -> String {
    format!("{}-{}", folder.trim_end_matches('/'), uuid::Uuid::new_v4().simple())
}

impl RestCatalog {
    /// A folder for the table below the nearest namespace that has a location.
    async fn inherited_folder(&self, id: &TableId) -> Result<Option<(String, String)>> {
        for depth in (1..=id.namespace.len()).rev() {
            match self.namespace_properties(&id.namespace[..depth]).await {
                // The second is Glue's name for it.
                Ok(found) if let Some(parent) = found.get(LOCATION).or(found.get("locationUri")).cloned() => {
                    return Ok(Some((unique(&join(&parent, &escape_name(&id.name))), parent)));
                }
                Err(error) if error.kind() == ErrorKind::Io => return Err(error),
                // Who may create a table need not be allowed to read its namespace.
                _ => {}
            }
        }
        Ok(None)
    }

    /// What the statement left to our defaults gives way if the server objects to it.
    async fn stage_at(&self, id: &TableId, location: Option<&str>, draft: &Draft) -> Result<Site> {
        let mut outline = draft.outline()?;
        outline.location = location.unwrap_or(bodies::ANY_LOCATION).to_owned();
        outline.properties.extend(self.client.settings_below("table-override."));
        let mut defaults = Vec::from(NEW_TABLE_PROPERTIES);
        defaults.retain(|(key, _)| !outline.properties.contains_key(*key));
        // A server's refusal does not say what it objects to in any fixed form, so each retreat is tried in turn.
        let may_retreat = outline.format_version > 2 && !draft.states_format_version();
        let versions = [outline.format_version].into_iter().chain(may_retreat.then_some(2));
        let mut offers: Vec<_> =
            versions.flat_map(|version| [(version, defaults.clone()), (version, Vec::new())]).collect();
        offers.dedup();
        let mut offers = offers.into_iter();
        let mut refusal = Error::internal("no table was offered");
        let (mut body, reply, defaults) = loop {
            let (format_version, defaults) = offers.next().ok_or(refusal)?;
            let mut table = outline.clone();
            table.format_version = format_version;
            table.properties.extend(defaults.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())));
            let body = bodies::creation(&id.name, &table, true)?;
            match self.send(Endpoint(Method::POST, TABLES).within(&id.namespace).with(&body).repeatable()).await {
                Ok(reply) => break (body, reply, defaults),
                Err(error) if has_status(&error, &[400]) => refusal = error,
                // The name is free, so it is no race. Lakekeeper answers 409 to a property that it doesn't support.
                Err(error)
                    if error.kind() == ErrorKind::Conflict
                        && self.load(id).await.is_ok_and(|table| table.is_none()) =>
                {
                    return Err(error.with_kind(ErrorKind::InvalidInput));
                }
                Err(error) => return Err(error),
            }
        };
        let staged = reply.json().and_then(|loaded| self.metadata(&loaded)).context(|| format!("table {id}"))?;
        body["location"] = json!(staged.location);
        Ok(Site {
            storage: self.storage_of(id, &reply, Some(body))?,
            location: staged.location,
            uuid: staged.table_uuid,
            properties: staged.properties,
            default_properties: defaults,
            default_format_version: Some(staged.format_version.max(2)),
        })
    }

    pub(super) async fn stage(&self, id: &TableId, asked: Option<&str>, draft: &Draft) -> Result<Site> {
        let Some(asked) = asked.map(absolute).transpose()? else { return self.stage_anywhere(id, draft).await };
        let site = match self.stages_tables {
            true => self.stage_at(id, Some(&asked), draft).await?,
            false => Site::at(asked.clone(), &self.storage),
        };
        if !is_same_folder(&asked, &site.location) {
            let cause = format!("{}: it ignores LOCATION, and would put the table at {}", self.about(), site.location);
            return Err(Error::unsupported(cause));
        }
        check_is_in_no_table(&site.storage, &asked, None).await?;
        // A folder that we may not list is none that we could vacuum.
        match any_file(&site.storage, &asked, |_| true).await.unwrap_or_default() {
            Some(file) => Err(holds_files(&asked, &file)),
            None => Ok(site),
        }
    }

    async fn stage_anywhere(&self, id: &TableId, draft: &Draft) -> Result<Site> {
        let inherited = self.inherited_folder(id).await?;
        if !self.stages_tables {
            // Glue chooses no folder by itself.
            let location = inherited.map_or_else(|| bodies::ANY_LOCATION.to_owned(), |(folder, _)| folder);
            return Ok(Site::at(location, &self.storage));
        }
        let site = self.stage_at(id, None, draft).await?;
        // Some servers ignore a namespace's location, and others refuse to be told one.
        if let Some((folder, _)) = inherited.filter(|(_, parent)| below(parent, &site.location).is_none()) {
            return self.stage_at(id, Some(&folder), draft).await;
        }
        // Many choose the folder that a dropped table has left full. Some put the staged table's own metadata there.
        let metadata = join(&site.location, "metadata");
        match any_file(&site.storage, &site.location, |file| below(&metadata, file).is_none()).await.unwrap_or_default()
        {
            Some(_) => self.stage_at(id, Some(&unique(&site.location)), draft).await,
            None => Ok(site),
        }
    }
}
