//! Which data files differ between snapshots.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::IcebergTable;
use super::spec::manifest_list::ManifestFile;
use super::spec::metadata::Snapshot;
use super::version::find_snapshot;
use crate::error::{Context, Error, Result};
use crate::table::{FileChanges, Predicate, ScanFile, Table};

impl IcebergTable {
    pub(super) async fn file_changes(&self, from: Option<i64>, to: Option<i64>, net: bool) -> Result<Vec<FileChanges>> {
        let (metadata, about) = (self.metadata(), || format!("table {}", self.name()));
        let mut before = from.map(|id| find_snapshot(metadata, id)).transpose().context(about)?;
        let mut commits =
            metadata.snapshots_between(from, to).ok_or_else(|| self.no_ancestry(from, to)).context(about)?;
        let is_rewrite = |snapshot: &Snapshot| snapshot.operation() == Some("replace");
        if net {
            commits.truncate(usize::from(!commits.iter().all(|snapshot| is_rewrite(snapshot))));
        }
        let mut changes = Vec::new();
        for after in commits.into_iter().rev() {
            if net || !is_rewrite(after) {
                let (snapshot_id, timestamp_ms) = (after.snapshot_id, after.timestamp_ms);
                let files = self.compare(before, after).await?;
                changes.push(FileChanges { snapshot_id, timestamp_ms, files, change_files: Vec::new() });
            }
            before = Some(after);
        }
        Ok(changes)
    }

    fn no_ancestry(&self, from: Option<i64>, to: Option<i64>) -> Error {
        let metadata = self.metadata();
        let oldest = metadata.ancestors(to).last();
        let began = from.and_then(|id| metadata.snapshot(id)).map_or(i64::MIN, |from| from.timestamp_ms);
        match (oldest.filter(|oldest| oldest.timestamp_ms >= began).and_then(|oldest| oldest.parent_snapshot_id), to) {
            (Some(expired), _) => Error::not_found(format!("the range needs snapshot {expired}, which has expired")),
            (None, Some(to)) => Error::invalid(format!("snapshot {} is not an ancestor of {to}", from.unwrap_or(0))),
            (None, None) => Error::invalid("the range ends before it starts"),
        }
    }

    async fn compare(
        &self,
        before: Option<&Arc<Snapshot>>,
        after: &Snapshot,
    ) -> Result<Vec<[Option<Arc<ScanFile>>; 2]>> {
        let old = match before {
            Some(snapshot) => self.manifest_list(snapshot).await?,
            None => Arc::default(),
        };
        let lists = [old, self.manifest_list(after).await?];
        let paths = lists.each_ref().map(|list| list.iter().map(|manifest| &manifest.path).collect::<HashSet<_>>());
        let is_shared = |manifest: &ManifestFile| paths.iter().all(|paths| paths.contains(&manifest.path));
        // With the same deletes on both sides, a manifest that both have holds no change.
        let has_same_deletes =
            lists.iter().flat_map(|list| list.iter()).all(|one| !one.holds_deletes || is_shared(one));
        let mut files = BTreeMap::<_, [Option<Arc<ScanFile>>; 2]>::new();
        for (side, list) in lists.iter().enumerate() {
            let needed = list.iter().filter(|one| one.holds_deletes || !has_same_deletes || !is_shared(one));
            for file in self.plan_files(&needed.cloned().collect::<Vec<_>>(), &Predicate::True).await?.files {
                let path = Arc::clone(&file.path);
                files.entry(path).or_default()[side] = Some(file);
            }
        }
        let deletes =
            |file: &Option<Arc<ScanFile>>| Some(file.as_ref()?.deletes.iter().cloned().collect::<HashSet<_>>());
        Ok(files.into_values().filter(|[before, after]| deletes(before) != deletes(after)).collect())
    }
}
