//! Takes everything but the newest version out of a table's folder, for a request to erase rows.
//!
//! A row's values can be in old data files, in change files, and in the log: as bounds, as partition values, and in the
//! text of a statement. Each version is built on those before it, so none of them can stay.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Fields};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::actions::{self, Action};
use super::columns::{Columns, Mapping};
use super::protocol::Protocol;
use super::vacuum::announcement;
use super::{DeltaTable, Json, kernel, log, now_ms, uniform};
use crate::error::{Error, Result};
use crate::scan::ForeignFile;
use crate::storage::location::{canonical, join, split};
use crate::storage::{FileEntry, Links, MAX_CONCURRENT_REQUESTS};
use crate::table::{Field, History, MIN_ORPHAN_AGE_MS, Past, Table, Type};

/// No engine knows this feature, so each refuses a version that demands it.
const ERASED: &str = "erasedVersion";

pub(super) fn is_erased(actions: &[Action]) -> bool {
    actions.iter().flat_map(|action| &action.protocol).any(|protocol| protocol.has(ERASED))
}

/// Stands in for a recent commit. If its name were free, a writer that has not yet seen that version could create it, and
/// would believe that it had committed.
fn placeholder(commit: &[Action]) -> Result<Vec<u8>> {
    let info = commit.iter().find_map(|action| action.commit_info.as_ref()).unwrap_or(&Json::Null);
    let mut kept = json!({"operation": "ERASED", "operationParameters": {}});
    for key in ["timestamp", "inCommitTimestamp"].into_iter().filter(|key| info.get(key).is_some()) {
        kept[key] = info[key].clone();
    }
    let features = Some([ERASED.to_owned()].into());
    let protocol = Protocol {
        min_reader_version: 3,
        min_writer_version: 7,
        reader_features: features.clone(),
        writer_features: features,
    };
    actions::encode(&[
        Action { commit_info: Some(kept), ..Action::default() },
        Action { protocol: Some(protocol), ..Action::default() },
    ])
}

/// Hadoop keeps a file's checksum beside it on a local disk. It would refuse a placeholder, and keep a partition's folder.
fn hadoop_checksum(location: &str) -> String {
    let (folder, name) = split(location);
    join(folder, &format!(".{name}.crc"))
}

#[async_trait]
impl History for DeltaTable {
    async fn past(&self) -> Result<Past> {
        if uniform::has_feature(&self.snapshot.protocol) {
            return Err(Error::unsupported(format!(
                "table {} has UniForm, whose Iceberg metadata would keep the values",
                self.name
            )));
        }
        // A day ahead, since another writer's clock may be ahead of ours.
        let unneeded = self.find_unneeded(Some(-MIN_ORPHAN_AGE_MS)).await?;
        let (table, mut versions) = (&unneeded.table, Vec::new());
        let all: Vec<_> = table.times().await?.into_iter().map(|(version, _)| version).collect();
        for (version, commit) in all.iter().zip(log::read_each(self.storage(), self.root(), all.clone()).await?) {
            versions.extend(commit.filter(|commit| !is_erased(commit)).map(|_| *version));
        }
        Ok(Past { versions, files: unneeded.removed, orphans: [unneeded.orphans, unneeded.young_orphans].concat() })
    }

    async fn forget(&self, files: Vec<String>) -> Result<()> {
        let (storage, root) = (self.storage(), self.root());
        // Before the commit, so that no later checkpoint's sidecar is among them.
        let listed = storage.io().walk(&canonical(root)?, Links::Skip).await?;
        let sidecars = canonical(&join(root, &format!("{}/_sidecars", log::FOLDER)))?;
        let names: HashSet<_> = listed.iter().map(|file| file.location.as_str()).collect();
        let mut edit = announcement(&files, now_ms() + MIN_ORPHAN_AGE_MS);
        edit.forgets_removes = true;
        let committed = self.commit_edit(|_| Ok(edit.clone())).await?.snapshot_id;
        let version = committed.ok_or_else(|| Error::internal("an erasure made no commit"))?;
        // The log goes last, so that another run can still find the files.
        let checksums = files.iter().map(|file| hadoop_checksum(file)).filter(|file| names.contains(file.as_str()));
        let doomed: Vec<_> = files.iter().cloned().chain(checksums).collect();
        storage.delete_each(&doomed).try_collect::<()>().await?;
        if kernel::whole_checkpoint(storage, root, version).await? != Some(version)
            || !kernel::unreconciled(storage, root, version, "remove").await?.is_empty()
        {
            return Err(Error::conflict(format!("table {} got no checkpoint to begin its log anew", self.name)));
        }
        // The checkpoint will be all there is, so it must be readable.
        kernel::state(storage, root, Some(version)).await?;
        // An earlier version must never be read from a part of its log. So the checksums go first, since they would let
        // a reader pass a placeholder. The commits follow from the newest back, and the checkpoints are last.
        let mut old: Vec<_> =
            log::list(storage, root).await?.into_iter().filter(|file| file.version < version).collect();
        old.sort_by_key(|file| (file.ending.starts_with(".checkpoint."), file.is_commit(), -file.version));
        for file in old {
            let FileEntry { location, modified_ms, .. } = &file.entry;
            storage.io().delete(&hadoop_checksum(location)).await?;
            if file.is_commit() && *modified_ms > now_ms() - MIN_ORPHAN_AGE_MS {
                let commit = log::read(storage, root, file.version).await?.unwrap_or_default();
                if !is_erased(&commit) {
                    storage.io().publish(location, placeholder(&commit)?.into(), true).await?;
                }
            } else {
                storage.io().delete(location).await?;
            }
        }
        let sidecars = listed.iter().map(|file| &file.location).filter(|file| split(file).0 == sidecars);
        storage.delete_each(sidecars.collect::<Vec<_>>()).try_collect::<()>().await?;
        // A partition's folder has its value in its name.
        storage.io().remove_empty_folder(root).await.map(drop)
    }
}

/// Whether a file's `stored` fields have one that is not among `fields`, at any depth.
fn has_dropped(stored: &Fields, fields: &[Field], columns: &Columns, is_top: bool) -> bool {
    fn inside(stored: &DataType, field: &Field, columns: &Columns) -> bool {
        match (stored, &field.ty) {
            (DataType::Struct(stored), Type::Struct(fields)) => has_dropped(stored, fields, columns, false),
            (DataType::List(stored), Type::List(element)) => inside(stored.data_type(), element, columns),
            (DataType::Map(entries, _), Type::Map(entry)) if let DataType::Struct(pair) = entries.data_type() => {
                pair.iter().zip(&entry[..]).any(|(stored, part)| inside(stored.data_type(), part, columns))
            }
            _ => false,
        }
    }
    stored.iter().any(|column| {
        match fields.iter().find(|field| columns.physical_name(field.id).eq_ignore_ascii_case(column.name())) {
            Some(field) => inside(column.data_type(), field, columns),
            // The mapping has the hidden columns too.
            None => !is_top || columns.names.find(column.name()).is_none(),
        }
    })
}

impl DeltaTable {
    /// The live files that store a column which the table no longer has.
    pub(super) async fn find_files_with_dropped_columns(&self) -> Result<Vec<Arc<str>>> {
        let columns = &self.snapshot.columns;
        let files = self.snapshot.files.iter().filter(|_| columns.mapping != Mapping::None).map(|file| &file.scan);
        let looks: Vec<_> = files
            .map(|file| async move {
                let opened = ForeignFile::open(self.storage(), &file.path, file.size).await?;
                let has_one = has_dropped(opened.columns(), &columns.schema.fields, columns, true);
                Ok::<_, Error>(has_one.then(|| Arc::clone(&file.path)))
            })
            .collect();
        let found: Vec<_> = stream::iter(looks).buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }
}
