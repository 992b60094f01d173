//! The parameters and the result columns of each procedure. They are Spark's, in Spark's order, and then come ours.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::{self, Boolean, Int32, Int64, Utf8};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};

use crate::bind::arguments::Parameter;

type Columns = &'static [(&'static str, DataType)];

pub(in crate::command) struct Procedure {
    pub name: &'static str,
    pub parameters: &'static [Parameter],
    pub columns: Columns,
}

pub(super) fn schema(columns: impl IntoIterator<Item = &'static (&'static str, DataType)>) -> SchemaRef {
    Arc::new(Schema::new(columns.into_iter().map(|(name, ty)| Field::new(*name, ty.clone(), true)).collect::<Vec<_>>()))
}

pub(super) const MOVED: Columns = &[("previous_snapshot_id", Int64), ("current_snapshot_id", Int64)];
pub(super) const VACUUMED: Columns = &[("kind", Utf8), ("name", Utf8)];
pub(super) const REPAIRED: Columns = &[
    ("dataFilePath", Utf8),
    ("dataFileMissing", Boolean),
    ("deletionVectorPath", Utf8),
    ("deletionVectorFileMissing", Boolean),
];
pub(super) const REWRITTEN: Columns = &[
    ("rewritten_data_files_count", Int32),
    ("added_data_files_count", Int32),
    ("rewritten_bytes_count", Int64),
    ("failed_data_files_count", Int32),
    ("removed_delete_files_count", Int32),
];
pub(super) const REWRITTEN_MANIFESTS: Columns =
    &[("rewritten_manifests_count", Int32), ("added_manifests_count", Int32)];

/// Sorted by name.
pub(in crate::command) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "add_files",
        parameters: &["table", "source_table", "partition_filter?", "check_duplicate_files?", "parallelism?"],
        columns: &[("added_files_count", Int64), ("changed_partition_count", Int64)],
    },
    Procedure {
        name: "ancestors_of",
        parameters: &["table", "snapshot_id?"],
        columns: &[("snapshot_id", Int64), ("timestamp", Int64)],
    },
    Procedure {
        name: "cherrypick_snapshot",
        parameters: &["table", "snapshot_id"],
        columns: &[("source_snapshot_id", Int64), ("current_snapshot_id", Int64)],
    },
    Procedure {
        name: "compute_partition_stats",
        parameters: &["table", "snapshot_id?"],
        columns: &[("partition_statistics_file", Utf8)],
    },
    Procedure {
        name: "compute_table_stats",
        parameters: &["table", "snapshot_id?", "columns?"],
        columns: &[("statistics_file", Utf8)],
    },
    Procedure {
        name: "create_changelog_view",
        parameters: &[
            "table",
            "changelog_view?",
            "options?",
            "compute_updates?",
            "identifier_columns?",
            "net_changes?",
        ],
        columns: &[("changelog_view", Utf8)],
    },
    Procedure {
        name: "erase",
        parameters: &["table", "where", "expire?", "dry_run?"],
        columns: &[("kind", Utf8), ("name", Utf8), ("outcome", Utf8)],
    },
    Procedure {
        name: "expire_snapshots",
        parameters: &[
            "table",
            "older_than?",
            "retain_last?",
            "max_concurrent_deletes?",
            "stream_results?",
            "snapshot_ids?",
            "clean_expired_metadata?",
            "dry_run?",
        ],
        columns: &[
            ("deleted_data_files_count", Int64),
            ("deleted_position_delete_files_count", Int64),
            ("deleted_equality_delete_files_count", Int64),
            ("deleted_manifest_files_count", Int64),
            ("deleted_manifest_lists_count", Int64),
            ("deleted_statistics_files_count", Int64),
        ],
    },
    Procedure {
        name: "fast_forward",
        parameters: &["table", "branch", "to"],
        columns: &[("branch_updated", Utf8), ("previous_ref", Int64), ("updated_ref", Int64)],
    },
    Procedure {
        name: "migrate",
        parameters: &["table", "properties?", "drop_backup?", "backup_table_name?", "parallelism?", "location?"],
        columns: &[("migrated_files_count", Int64)],
    },
    Procedure {
        name: "mirror",
        parameters: &["table", "format", "location?"],
        columns: &[("format", Utf8), ("location", Utf8)],
    },
    Procedure {
        name: "publish_changes",
        parameters: &["table", "wap_id"],
        columns: &[("source_snapshot_id", Int64), ("current_snapshot_id", Int64)],
    },
    Procedure {
        name: "register_table",
        parameters: &["table", "metadata_file"],
        columns: &[("current_snapshot_id", Int64), ("total_records_count", Int64), ("total_data_files_count", Int64)],
    },
    Procedure { name: "relocate", parameters: &["table"], columns: &[("previous_location", Utf8), ("location", Utf8)] },
    Procedure {
        name: "remove_orphan_files",
        parameters: &[
            "table",
            "older_than?",
            "location?",
            "dry_run?",
            "max_concurrent_deletes?",
            "file_list_view?",
            "equal_schemes?",
            "equal_authorities?",
            "prefix_mismatch_mode?",
            "prefix_listing?",
            "stream_results?",
        ],
        columns: &[("orphan_file_location", Utf8)],
    },
    Procedure {
        name: "rewrite_data_files",
        parameters: &["table", "strategy?", "sort_order?", "options?", "where?", "branch?"],
        columns: REWRITTEN,
    },
    Procedure {
        name: "rewrite_manifests",
        parameters: &["table", "use_caching?", "spec_id?", "sort_by?"],
        columns: REWRITTEN_MANIFESTS,
    },
    Procedure {
        name: "rewrite_position_delete_files",
        parameters: &["table", "options?", "where?"],
        columns: &[
            ("rewritten_delete_files_count", Int32),
            ("added_delete_files_count", Int32),
            ("rewritten_bytes_count", Int64),
            ("added_bytes_count", Int64),
        ],
    },
    Procedure {
        name: "rewrite_table_path",
        parameters: &[
            "table",
            "source_prefix",
            "target_prefix",
            "start_version?",
            "end_version?",
            "staging_location?",
            "create_file_list?",
        ],
        columns: &[
            ("latest_version", Utf8),
            ("file_list_location", Utf8),
            ("rewritten_manifest_file_paths_count", Int32),
            ("rewritten_delete_file_paths_count", Int32),
        ],
    },
    Procedure { name: "rollback_to_snapshot", parameters: &["table", "snapshot_id"], columns: MOVED },
    Procedure { name: "rollback_to_timestamp", parameters: &["table", "timestamp"], columns: MOVED },
    Procedure { name: "set_current_snapshot", parameters: &["table", "snapshot_id?", "ref?"], columns: MOVED },
    Procedure {
        name: "snapshot",
        parameters: &["source_table", "table", "location?", "properties?", "parallelism?"],
        columns: &[("imported_files_count", Int64)],
    },
];
