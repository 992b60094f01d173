//! `df.write.parquet`, `csv` and `json`: a COPY into a folder, with Spark's modes.

use std::collections::HashSet;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement as DataFusionStatement};
use datafusion::sql::sqlparser::ast::{Expr, Ident, SelectItem, Value};
use futures::TryStreamExt;

use super::errors::refused;
use super::proto::write_operation::SaveMode;
use super::translate::{Options, Translator, one_row, select};
use super::types::labels_of;
use crate::bind::copy::HAS_JSON_LINES;
use crate::catalog::FORMATS;
use crate::error::{Error, ErrorClass, ErrorKind, Result};
use crate::storage::Links;
use crate::storage::location::{below, join, split};
use crate::syntax::dataset::{Dataset, Step};
use crate::syntax::statement::{Planned, Statement as Tree};
use crate::syntax::trees::{call, column_at, text};
use crate::table::arrays::checked_cast;

/// Schedulers wait for this file.
const SUCCESS: &str = "_SUCCESS";

pub(super) struct FileWrite {
    pub format: String,
    pub folder: String,
    pub mode: SaveMode,
    pub keys: Vec<String>,
    pub options: Options,
    pub is_dynamic: bool,
}

fn named(value: Expr, name: &str) -> SelectItem {
    SelectItem::ExprWithAlias { expr: value, alias: Ident::new(name) }
}

/// A slip in a path must not wipe out a table or a warehouse, which have other things in their folders.
fn check_may_replace(folder: &str, old: &[String]) -> Result<()> {
    let is_foreign = |file: &&str| {
        let (folders, name) = file.rsplit_once('/').unwrap_or(("=", file));
        name.ends_with(".db")
            || folders.split('/').any(|own| !own.contains('=') && !own.starts_with('.') && own != "_temporary")
    };
    match old
        .iter()
        .map(|file| below(folder, file).unwrap_or_default())
        .find(|file| file.is_empty() || is_foreign(file))
    {
        Some(file) => Err(Error::invalid(format!(
            "{folder} holds {file}, which no write of plain files has put there, so it is not overwritten"
        ))),
        None => Ok(()),
    }
}

impl Translator<'_> {
    async fn files_in(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.draft.storage().io().walk(folder, Links::Skip).await?.into_iter().map(|file| file.location).collect())
    }

    /// A table's folder of data, or one of its partitions, looks just like a folder of plain files.
    async fn check_is_outside_tables(&self, folder: &str) -> Result<()> {
        let mut outer = split(folder).0;
        // What is left of a bucket's URL ends in a slash.
        while !outer.is_empty() && !outer.ends_with('/') {
            for format in FORMATS {
                let name = format.metadata_folder();
                let entries = match self.draft.storage().io().list(&join(outer, name)).await {
                    // Credentials may reach only the folder itself.
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => Vec::new(),
                    other => other?,
                };
                if entries.iter().any(|entry| format.is_metadata(name, &entry.name)) {
                    return Err(Error::invalid(format!(
                        "{folder} is in the table at {outer}, so it is not overwritten"
                    )));
                }
            }
            outer = split(outer).0;
        }
        Ok(())
    }

    /// The old files go only once the new ones are there, so a job may overwrite the folder that it reads.
    pub(super) async fn write_files(&mut self, rows: Dataset, write: FileWrite) -> Result<()> {
        let storage = self.draft.storage().clone();
        let folder = storage.absolute(write.folder.trim_end_matches('/'))?;
        let mut old = if write.mode == SaveMode::Append { Vec::new() } else { self.files_in(&folder).await? };
        match write.mode {
            _ if old.is_empty() => {}
            SaveMode::Overwrite => {
                check_may_replace(&folder, &old)?;
                self.check_is_outside_tables(&folder).await?;
            }
            SaveMode::Ignore => return Ok(()),
            _ => {
                return Err(Error::of(
                    ErrorClass::InvalidStatement,
                    format!("{folder} already exists; use mode(\"overwrite\") to replace it"),
                ));
            }
        }
        let replaces_some = write.is_dynamic && !write.keys.is_empty();
        let needs_schema = write.format == "parquet" && write.keys.is_empty();
        let (copy, no_rows) = self.copy_of(rows, format!("{folder}/"), write).await?;
        let tree = |copy| Tree::Plan(Planned::DataFusion(DataFusionStatement::CopyTo(copy)));
        self.run(tree(copy.clone())).await?;
        // A reader learns the columns from a file, so there is one even if there were no rows.
        if needs_schema && self.files_in(&folder).await?.len() == old.len() {
            let target = join(&folder, &format!("{}.parquet", uuid::Uuid::new_v4()));
            let source = CopyToSource::Query(self.datasets.add(no_rows));
            self.run(tree(CopyToStatement { target, source, ..copy })).await?;
        }
        if replaces_some && !old.is_empty() {
            let (now, before) = (self.files_in(&folder).await?, old.iter().cloned().collect::<HashSet<_>>());
            let filled: HashSet<_> =
                now.iter().filter(|file| !before.contains(*file)).map(|file| split(file).0).collect();
            old.retain(|file| filled.contains(split(file).0));
        }
        storage.delete_each(&old).try_collect::<()>().await?;
        for emptied in old.iter().map(|file| split(file).0).filter(|own| *own != folder).collect::<HashSet<_>>() {
            storage.io().remove_empty_folder(emptied).await?;
        }
        storage.io().create_folder(&folder).await?;
        storage.io().publish(&join(&folder, SUCCESS), Default::default(), true).await.map(drop)
    }

    /// Also gives the COPY's source without its rows.
    async fn copy_of(
        &mut self,
        mut rows: Dataset,
        target: String,
        mut write: FileWrite,
    ) -> Result<(CopyToStatement, Dataset)> {
        let labels = labels_of(self.prepare_query(rows.clone()).await?.schema());
        let place_of = |key: &String| {
            let place = labels.iter().position(|label| label.eq_ignore_ascii_case(key));
            place.ok_or_else(|| Error::of(ErrorClass::ColumnNotFound, format!("partition column {key} does not exist")))
        };
        let keys = write.keys.iter().map(place_of).collect::<Result<Vec<_>>>()?;
        let others: Vec<_> = (0..labels.len()).filter(|place| !keys.contains(place)).collect();
        let mut options = Vec::new();
        let codec = write.options.take("compression").map(|own| own.to_lowercase().replace("none", "uncompressed"));
        let mut items = match &*write.format {
            "parquet" => {
                let level = |codec: String| match &*codec {
                    "zstd" => "zstd(3)".to_owned(),
                    "gzip" => "gzip(6)".to_owned(),
                    _ => codec,
                };
                options.extend(codec.map(|codec| ("format.compression", level(codec))));
                write.options.check_is_empty("Parquet files")?;
                others.iter().map(|place| named(column_at(*place), &labels[*place])).collect()
            }
            // The functions know Spark's options and spellings. The COPY only writes the lines that they make.
            format @ ("csv" | "json") => {
                let has_header = format == "csv" && write.options.flag("header")?;
                let line = |value: &dyn Fn(usize) -> Expr| {
                    let record =
                        call("named_struct", others.iter().flat_map(|place| [text(&labels[*place]), value(*place)]));
                    call(&format!("to_{format}"), [record, write.options.as_map()])
                };
                let header = if has_header {
                    self.text_value(line(&|place| text(&labels[place]))).await?
                } else {
                    "line of text".into()
                };
                options.extend([
                    ("format.has_header", has_header.to_string()),
                    ("format.quote_style", "never".to_owned()),
                ]);
                options.extend(codec.map(|codec| ("format.compression", codec)));
                options.extend((format == "json").then(|| (HAS_JSON_LINES, String::new())));
                vec![named(line(&column_at), &header)]
            }
            other => return Err(refused(&format!("writing {other} files"))),
        };
        items.extend(keys.iter().map(|place| named(call("string", [column_at(*place)]), &labels[*place])));
        rows.steps.push(select(items));
        let mut no_rows = rows.clone();
        no_rows.steps.push(Step::Limit { skip: 0, fetch: Some(0) });
        let copy = CopyToStatement {
            source: CopyToSource::Query(self.datasets.add(rows)),
            target,
            partitioned_by: keys.iter().map(|place| labels[*place].clone()).collect(),
            stored_as: Some(if write.format == "parquet" { "PARQUET" } else { "CSV" }.to_owned()),
            options: options
                .into_iter()
                .map(|(key, value)| (key.to_owned(), Value::SingleQuotedString(value)))
                .collect(),
        };
        Ok((copy, no_rows))
    }

    async fn text_value(&mut self, value: Expr) -> Result<String> {
        let steps: Vec<Step> = vec![select(vec![named(value, "text")])];
        let statement = self.prepare_query(Dataset { source: one_row(), steps }).await?;
        let rows: Vec<RecordBatch> = self.start(statement).await?.try_collect().await?;
        let column = rows.first().map(|own| checked_cast(own.column(0), &DataType::Utf8)).transpose()?;
        Ok(column.and_then(|own| own.as_string::<i32>().iter().next()?.map(str::to_owned)).unwrap_or_default())
    }
}
