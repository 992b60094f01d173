//! The rows of `table_health`.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, Float64Array, RecordBatch};

use super::columns::dotted;
use super::lookup::Loaded;
use super::objects::ObjectKind;
use crate::error::Result;
use crate::table::Predicate;
use crate::table::report::{rows, texts};
use crate::upkeep::Health;

pub(super) async fn report(Loaded { table, object, path, .. }: Loaded) -> Result<RecordBatch> {
    let health = Health::of(&*table, &table.plan(&Predicate::True).await?.files, &table.layout_settings()?);
    let metadata = table.metadata_health().await?;
    let optimize = |is_due: bool| is_due.then(|| format!("OPTIMIZE {}", dotted(&path)));
    // VACUUM takes the whole table, and not the branch that the path may end in.
    let main = if object.kind() == ObjectKind::Table { object.name() } else { &path };
    let clustering = match (health.unclustered_files, health.overlap) {
        (Some(files), _) => {
            let keys: Vec<_> = table.details().clustering.iter().map(|id| table.schema().path_name(*id)).collect();
            (Some(files as f64), format!("data files that are not yet clustered by ({})", keys.join(", ")), files > 0)
        }
        (None, Some(overlap)) => {
            let partitions = health.unsorted_partitions;
            let detail = format!("files per value of the first sort column; {partitions} partitions need sorting");
            (Some(overlap), detail, partitions > 0)
        }
        (None, None) => (None, "the table has no sort order".to_owned(), false),
    };
    let report = [
        (
            "small_files",
            Some(health.small_files as f64),
            format!(
                "{} of {} data files are small, and {} can be merged",
                health.small_files, health.files, health.mergeable_files
            ),
            optimize(health.mergeable_files > 0),
        ),
        (
            "deleted_share",
            Some(health.deleted_share),
            format!("{} data files have a tenth of their rows deleted, or equality deletes", health.thinned_files),
            optimize(health.thinned_files > 0),
        ),
        (
            "manifests",
            Some(metadata.manifests.present as f64),
            format!("{} would hold all the files", metadata.manifests.needed),
            optimize(metadata.manifests.are_too_many()),
        ),
        (
            "snapshots",
            Some(metadata.snapshots as f64),
            format!("{} are past the table's retention", metadata.expirable_snapshots),
            (metadata.may_vacuum && metadata.expirable_snapshots > 0).then(|| format!("VACUUM {}", dotted(main))),
        ),
        ("clustering", clustering.0, clustering.1, optimize(clustering.2)),
    ];
    rows(vec![
        ("aspect", texts(report.iter().map(|row| Some(row.0)))),
        ("value", Arc::new(report.iter().map(|row| row.1).collect::<Float64Array>())),
        ("healthy", Arc::new(report.iter().map(|row| Some(row.3.is_none())).collect::<BooleanArray>())),
        ("detail", texts(report.iter().map(|row| Some(&row.2)))),
        ("advice", texts(report.iter().map(|row| row.3.as_ref()))),
    ])
}
