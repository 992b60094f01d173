//! The procedures that follow and move branches.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;

use crate::bind::arguments::Arguments;
use crate::error::{Error, Result};
use crate::table::report::{longs, texts};
use crate::table::{BranchMove, Point, Table};

pub(super) async fn ancestors(mut table: Arc<dyn Table>, id: Option<i64>) -> Result<Vec<ArrayRef>> {
    table.branching("ancestors_of")?;
    if let Some(id) = id {
        table = table.travel(&Point::SnapshotId(id)).await?;
    }
    let commits = table.history().await?;
    let newest_first = || commits.iter().rev();
    Ok(vec![
        longs(newest_first().map(|commit| Some(commit.id))),
        longs(newest_first().map(|commit| Some(commit.timestamp_ms))),
    ])
}

pub(super) async fn move_branch(
    table: &dyn Table,
    procedure: &str,
    arguments: &Arguments<'_, '_>,
) -> Result<Vec<ArrayRef>> {
    let branching = table.branching(procedure)?;
    let id = || arguments.required("snapshot_id", Arguments::integer);
    let text = |name| arguments.required(name, Arguments::text);
    let how = match procedure {
        "cherrypick_snapshot" => BranchMove::CherrypickSnapshot(id()?),
        "fast_forward" => BranchMove::FastForward { branch: text("branch")?, to: text("to")? },
        "publish_changes" => BranchMove::PublishChanges(text("wap_id")?),
        "rollback_to_snapshot" => BranchMove::RollbackToSnapshot(id()?),
        "rollback_to_timestamp" => BranchMove::RollbackToTimestamp(arguments.required("timestamp", Arguments::time)?),
        _ => BranchMove::SetCurrentSnapshot(match (arguments.integer("snapshot_id")?, arguments.text("ref")?) {
            (Some(id), None) => Point::SnapshotId(id),
            (None, Some(name)) => Point::Ref(name),
            _ => return Err(Error::invalid("set_current_snapshot takes either snapshot_id or ref")),
        }),
    };
    let moved = branching.move_branch(&how).await?;
    let (previous, current) = (longs([moved.previous]), longs([Some(moved.current)]));
    Ok(match how {
        BranchMove::CherrypickSnapshot(_) | BranchMove::PublishChanges(_) => vec![longs([moved.source]), current],
        BranchMove::FastForward { branch, .. } => vec![texts([Some(branch)]), previous, current],
        _ => vec![previous, current],
    })
}
