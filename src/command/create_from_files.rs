//! A new table over Parquet files that stay where they lie: CONVERT TO DELTA, `snapshot` and `migrate`.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use percent_encoding::percent_decode_str;

use super::after_commit::follow_with_mirror;
use crate::bind::names::quoted;
use crate::bind::planner::Planner;
use crate::error::{Context, Error, Result};
use crate::files::{self, Format, Options};
use crate::scan::ForeignFile;
use crate::storage::location::{below, canonical};
use crate::storage::{FileEntry, Links, MAX_CONCURRENT_REQUESTS, Storage};
use crate::syntax::statement::{ColumnDefinition, CreateTable, PartitionTerm, Term};
use crate::table::{Details, Field, PartitionField, Primitive, Transform, Type, UTC};

/// To Spark an INT96 timestamp is an instant.
fn as_instants(field: &mut Field) {
    if let Type::Primitive(Primitive::Timestamp { nanos, zoned }) = &mut field.ty {
        (*nanos, *zoned) = (false, true);
    }
    field.ty.children_mut().iter_mut().for_each(as_instants);
}

/// The keys of the `key=value` folders above the files, and the columns that any of them stores as INT96.
async fn survey(storage: &Storage, folder: &str) -> Result<(Vec<String>, HashSet<String>)> {
    let names = |file: &FileEntry| -> Vec<String> {
        below(folder, &file.location).unwrap_or_default().split('/').map(str::to_owned).collect()
    };
    let mut files = storage.io().walk(folder, Links::Follow).await?;
    files.retain(|file| names(file).iter().all(|name| !name.starts_with(['.', '_']) || name.contains('=')));
    let mut above = files.first().map(names).unwrap_or_default();
    above.pop();
    let keys = above
        .iter()
        .filter_map(|name| name.split_once('='))
        .map(|(key, _)| percent_decode_str(key).decode_utf8_lossy().into_owned());
    let look = |file: FileEntry| async move {
        ForeignFile::open(storage, &file.location.into(), file.size).await.map(|file| file.int96_columns())
    };
    let looks: Vec<_> = files.into_iter().map(look).collect();
    let keys = keys.collect();
    let columns: Vec<_> = stream::iter(looks).buffered(MAX_CONCURRENT_REQUESTS).try_concat().await?;
    Ok((keys, columns.iter().map(|name| name.to_lowercase()).collect()))
}

impl Planner<'_> {
    /// The statement may give the partition columns, and the files give all others. Gives the number of files.
    pub(super) async fn create_from_files(&mut self, mut create: CreateTable, folder: &str) -> Result<usize> {
        if create.if_not_exists && self.is_taken(&create).await? {
            return Ok(0);
        }
        self.environment.check_publishes("making a table of files")?;
        let storage = self.catalogs.main_storage();
        let folder = &storage.absolute(folder)?;
        let found = files::open(folder, Options::new(Format::Parquet, Vec::new())?, storage, self.zone(), self.state)
            .await?
            .schema();
        let (keys, instants) = survey(storage, folder).await?;
        let mut declared = std::mem::take(&mut create.columns);
        for column in found.fields() {
            let own = declared.iter().position(|own| own.field.name.eq_ignore_ascii_case(column.name()));
            create.columns.push(match own {
                Some(index) => declared.remove(index),
                None => {
                    let ty = Type::from_arrow(column.data_type()).context(|| format!("column {}", column.name()))?;
                    let mut field = Field::optional(0, column.name(), ty);
                    if instants.contains(&field.name.to_lowercase()) {
                        as_instants(&mut field);
                    }
                    ColumnDefinition { field, default: None }
                }
            });
        }
        if let Some(lacking) = declared.first() {
            return Err(Error::not_found(format!("no folder in {folder} is named {}=...", lacking.field.name)));
        }
        if create.partitioning.is_empty() {
            let columns = keys
                .iter()
                .filter_map(|key| create.columns.iter().find(|own| own.field.name.eq_ignore_ascii_case(key)));
            let term =
                |own: &ColumnDefinition| Term { source: vec![quoted(&own.field.name)], transform: Transform::Identity };
            create.partitioning = columns.map(|own| PartitionTerm { term: term(own), name: None }).collect();
        }
        let Some(table) = self.stage_table(&create, true).await? else { return Ok(0) };
        let Details { location, spec, .. } = table.details();
        if !create.adopts_files && below(&canonical(folder)?, &canonical(&location)?).is_some() {
            return Err(Error::invalid(format!("the new table cannot lie inside {folder}, whose files it shares")));
        }
        let is_instant = |field: &PartitionField| matches!(field.source_type, Primitive::Timestamp { zoned: true, .. });
        if self.zone() != UTC && spec.fields.iter().any(is_instant) {
            return Err(Error::unsupported(
                "a time in a folder's name is read in UTC, and the session has another zone",
            ));
        }
        let count = table.commit_with_files(folder).await?;
        follow_with_mirror(&*table).await;
        Ok(count)
    }
}
