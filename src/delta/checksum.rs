//! The version checksum file, from which other engines take a version's totals without reading the log.

use std::collections::HashSet;

use serde_json::json;

use super::Json;
use super::actions::Action;
use super::snapshot::Snapshot;

/// The content for the version that `actions` make of `head`.
pub(super) fn after(head: &Snapshot, actions: &[Action]) -> Json {
    let adds = || actions.iter().flat_map(|action| &action.add);
    // An add takes the place of any other with its path.
    let gone: HashSet<_> =
        actions.iter().flat_map(|action| &action.remove).chain(adds()).map(|file| &file.path).collect();
    let live = head.files.iter().map(|file| &*file.add).filter(|file| !gone.contains(&file.path)).chain(adds());
    let (mut files, mut bytes, mut vectors, mut deleted) = (0_u64, 0_u64, 0_u64, 0_u64);
    for file in live {
        files += 1;
        bytes = bytes.saturating_add(file.size.unwrap_or(0));
        if let Some(vector) = &file.deletion_vector {
            vectors += 1;
            deleted = deleted.saturating_add(vector.cardinality);
        }
    }
    let info = actions.iter().find_map(|action| action.commit_info.as_ref()).unwrap_or(&Json::Null);
    let mut checksum = json!({
        "txnId": info["txnId"],
        "tableSizeBytes": bytes,
        "numFiles": files,
        "numDeletedRecordsOpt": deleted,
        "numDeletionVectorsOpt": vectors,
        "numMetadata": 1,
        "numProtocol": 1,
        "metadata": actions.iter().find_map(|action| action.meta_data.as_ref()).unwrap_or(&head.metadata),
        "protocol": actions.iter().find_map(|action| action.protocol.as_ref()).unwrap_or(&head.protocol),
    });
    if let Some(time) = info.get("inCommitTimestamp") {
        checksum["inCommitTimestampOpt"] = time.clone();
    }
    checksum
}
