//! Rewrites manifests into few, each with a narrow range of partitions.

use std::collections::BTreeMap;

use futures::TryStreamExt;

use super::Attempt;
use super::removal::Removal;
use super::snapshot::{MAX_MANIFEST_ENTRIES, Producer, existing_entries};
use crate::error::Result;
use crate::iceberg::IcebergTable;
use crate::iceberg::spec::manifest_list::ManifestFile;
use crate::table::ManifestCounts;
use crate::table::Predicate;
use crate::table::Version;

/// By whether they hold deletes, and their spec id.
fn by_kind(manifests: &[ManifestFile]) -> BTreeMap<(bool, i32), Vec<ManifestFile>> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    manifests.iter().for_each(|one| kinds.entry((one.holds_deletes, one.spec_id)).or_default().push(one.clone()));
    kinds
}

fn needed(manifests: &[ManifestFile]) -> usize {
    let files = manifests.iter().filter_map(ManifestFile::live_files).fold(0, u64::saturating_add);
    (files as usize).div_ceil(MAX_MANIFEST_ENTRIES)
}

impl IcebergTable {
    /// How many manifests there are, and how many their files need.
    pub(in crate::iceberg) async fn count_manifests(&self) -> Result<ManifestCounts> {
        let manifests = self.current_manifests().await?;
        let needed = by_kind(&manifests).values().map(|members| needed(members)).sum();
        Ok(ManifestCounts { present: manifests.len(), needed })
    }

    /// Sorts entries by these partition fields and then the others. Unless `is_forced`, a lone
    /// manifest stays. Gives the counts of manifests that went and that came.
    pub async fn regroup_manifests(
        &self,
        spec_id: Option<i32>,
        sort_by: &[usize],
        is_forced: bool,
    ) -> Result<(Attempt, [usize; 2])> {
        self.writable()?;
        let (mut producer, mut attempt) = (Producer::new(self), Attempt::default());
        let (mut kept, mut counts) = (Vec::new(), [0, 0]);
        let manifests = producer.remove(Removal::of(Default::default())).await?;
        for ((_, own_spec), members) in by_kind(&manifests) {
            if spec_id.is_some_and(|id| id != own_spec) || (members.len() < 2 && !is_forced) {
                kept.extend(members);
                continue;
            }
            counts = [counts[0] + members.len(), counts[1] + needed(&members)];
            let entries =
                self.visit_manifests(members, &Predicate::True, |_, _, manifest| Ok(existing_entries(&manifest)));
            let mut entries: Vec<_> = entries.try_concat().await?;
            entries.sort_by_cached_key(|entry| {
                let partition = &entry.file.partition;
                (sort_by.iter().map(|index| partition.get(*index).cloned()).collect::<Vec<_>>(), partition.clone())
            });
            producer.write_manifests(own_spec, &entries)?;
        }
        if let (Version::Branch { name, .. }, true) =
            (&self.version, self.snapshot().is_some() && (counts[0] > 0 || is_forced))
        {
            let snapshot_id = attempt.add_snapshot(self, producer.finish(kept, true)?);
            attempt.move_branch(self, name, snapshot_id);
        }
        Ok((attempt, counts))
    }
}
