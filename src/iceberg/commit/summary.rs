//! A snapshot's summary.

use std::collections::{BTreeMap, HashSet};

use crate::iceberg::spec::manifest::{Content, DataFile};
use crate::iceberg::spec::manifest_list::ManifestFile;
use crate::iceberg::spec::metadata::Snapshot;
use crate::table::Partition;

#[derive(Default)]
pub(super) struct Summary {
    counts: BTreeMap<String, u64>,
    partitions: HashSet<(i32, Partition)>,
}

impl Summary {
    pub fn add(&mut self, spec_id: i32, file: &DataFile) {
        self.count(spec_id, file, "added", "added");
    }

    pub fn remove(&mut self, spec_id: i32, file: &DataFile) {
        self.count(spec_id, file, "deleted", "removed");
    }

    /// The specification has one verb for data files and their records, and one for the rest.
    fn count(&mut self, spec_id: i32, file: &DataFile, data_verb: &str, verb: &str) {
        let mut count = |verb: &str, what: &str, amount: u64| {
            let count = self.counts.entry(format!("{verb}-{what}")).or_default();
            *count = count.saturating_add(amount);
        };
        count(verb, "files-size", file.content_size.filter(|_| file.is_vector()).unwrap_or(file.size));
        let (verb, files, records) = match file.content {
            Content::Data => (data_verb, "data-files", "records"),
            Content::PositionDeletes => {
                (verb, if file.is_vector() { "dvs" } else { "position-delete-files" }, "position-deletes")
            }
            Content::EqualityDeletes => (verb, "equality-delete-files", "equality-deletes"),
        };
        count(verb, files, 1);
        count(verb, records, file.record_count);
        if file.content != Content::Data {
            count(verb, "delete-files", 1);
        }
        self.partitions.insert((spec_id, file.partition.clone()));
    }

    pub fn finish(
        self,
        parent: Option<&Snapshot>,
        manifests: &[ManifestFile],
        only_moves_rows: bool,
    ) -> BTreeMap<String, String> {
        let get = |key: &str| self.counts.get(key).copied().unwrap_or(0);
        // Other writers' conflict checks choose snapshots by this, so it says what really happened.
        let name = match (get("added-data-files") > 0, get("deleted-data-files") + get("added-delete-files") > 0) {
            _ if only_moves_rows => "replace",
            (_, false) => "append",
            (false, true) => "delete",
            (true, true) => "overwrite",
        };
        let total = |deletes: bool, count: fn(&ManifestFile) -> Option<u64>| {
            manifests
                .iter()
                .filter(|manifest| manifest.holds_deletes == deletes)
                .try_fold(0_u64, |sum, manifest| sum.checked_add(count(manifest)?))
        };
        // The list doesn't hold these, so they carry on from the parent if that has them.
        let running = |what: &str| {
            let before: u64 =
                parent.map_or(Some(0), |parent| parent.summary.get(&format!("total-{what}"))?.parse().ok())?;
            before.checked_add(get(&format!("added-{what}")))?.checked_sub(get(&format!("removed-{what}")))
        };
        let totals = [
            ("changed-partition-count", Some(self.partitions.len() as u64)),
            ("total-records", total(false, ManifestFile::live_rows)),
            ("total-data-files", total(false, ManifestFile::live_files)),
            ("total-delete-files", total(true, ManifestFile::live_files)),
            ("total-files-size", running("files-size")),
            ("total-position-deletes", running("position-deletes")),
            ("total-equality-deletes", running("equality-deletes")),
        ];
        let mut summary: BTreeMap<_, _> =
            totals.into_iter().filter_map(|(key, count)| Some((key.to_owned(), count?.to_string()))).collect();
        summary.extend(self.counts.iter().map(|(key, count)| (key.clone(), count.to_string())));
        let texts = [("operation", name), ("engine-name", "nunatak"), ("engine-version", env!("CARGO_PKG_VERSION"))];
        summary.extend(texts.map(|(key, value)| (key.to_owned(), value.to_owned())));
        summary
    }
}
