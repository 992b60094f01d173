//! What we ask of `delta_kernel`: a version's state from any kind of checkpoint, and a new checkpoint.

mod executor;
mod files;
mod store;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::json::LineDelimitedWriter;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::scan::StatsOptions;
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::{Engine, EngineData, KernelError, KernelResult, Snapshot, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::executor::Executor;
use self::store::{ROOT, TableStore};
use super::actions::{self, Action, Domain, Metadata};
use super::define::CHECKPOINT_POLICY;
use super::protocol::{CONSTRAINT_PREFIX, Protocol, duration, needs_its_catalog};
use super::snapshot::{CLUSTERING_DOMAIN, ROW_TRACKING_DOMAIN, State};
use super::vacuum::FILE_RETENTION;
use crate::error::{Error, ErrorKind, Result};
use crate::storage::Storage;
use crate::table::TableProperties;
use crate::threads::BlockingPool;

#[allow(clippy::unnecessary_wraps, reason = "it fails in a build without the kernel")]
pub(super) fn check_built() -> Result<()> {
    Ok(())
}

fn failed(error: &KernelError, root: &str) -> Error {
    let first: &dyn std::error::Error = match error.without_backtrace() {
        // The kernel does not give this as its source.
        KernelError::ObjectStore(cause) => cause,
        other => other,
    };
    let mut causes = std::iter::successors(Some(first), |error| error.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    // A backtrace may follow.
    let message = error.to_string().lines().next().unwrap_or_default().replace(ROOT, &format!("{root}/"));
    let kind =
        if matches!(error, KernelError::Unsupported(_)) { ErrorKind::Unsupported } else { ErrorKind::InvalidInput };
    Error::new(kind, format!("cannot read the Delta log: {message}"))
}

fn ours(error: Error) -> KernelError {
    KernelError::generic_err(error)
}

/// The kernel's calls block, so they run on a thread that may.
async fn with_snapshot<T: Send + 'static>(
    storage: &Storage,
    root: &str,
    version: Option<i64>,
    work: impl FnOnce(SnapshotRef, &dyn Engine) -> KernelResult<T> + Send + 'static,
) -> Result<T> {
    let (store, executor) = (TableStore::new(storage, root), Arc::new(Executor::new()));
    let open = move |store: TableStore| -> KernelResult<_> {
        let engine = DefaultEngineBuilder::new(Arc::new(store)).with_task_executor(Arc::clone(&executor)).build();
        let builder = || {
            version.into_iter().fold(Snapshot::builder_for(ROOT), |builder, at| builder.at_version(at.cast_unsigned()))
        };
        let snapshot = match builder().build(&engine) {
            // Only a catalog can have told us a version of a table that it manages.
            Err(error) if matches!(error.without_backtrace(), KernelError::MaxCatalogVersion(_)) => match version {
                Some(version) => builder().with_max_catalog_version(version.cast_unsigned()).build(&engine),
                None => Err(ours(needs_its_catalog())),
            },
            other => other,
        };
        Ok((snapshot?, engine))
    };
    let run = move || {
        let (snapshot, engine) = match open(store.clone()) {
            // The kernel insists on the checkpoint that the hint names, though an older one would do.
            Err(error) if matches!(error.without_backtrace(), KernelError::InvalidCheckpoint(_)) => {
                open(store.without_hint())
            }
            other => other,
        }?;
        work(snapshot, &engine)
    };
    BlockingPool::Log.run(run).await?.map_err(|error| failed(&error, root))
}

fn convert<T: DeserializeOwned>(from: &impl Serialize) -> KernelResult<T> {
    Ok(serde_json::from_value(serde_json::to_value(from)?)?)
}

fn json_lines(data: Box<dyn EngineData>) -> KernelResult<Vec<u8>> {
    let batch: RecordBatch = ArrowEngineData::try_from_engine_data(data)?.into();
    let mut writer = LineDelimitedWriter::new(Vec::new());
    writer.write(&batch)?;
    writer.finish()?;
    Ok(writer.into_inner())
}

/// Of the newest version, if none is given.
pub(super) async fn state(storage: &Storage, root: &str, version: Option<i64>) -> Result<State> {
    with_snapshot(storage, root, version, |snapshot, engine| {
        let (version, table) = (snapshot.version().cast_signed(), snapshot.table_configuration());
        let protocol: Protocol = convert(table.protocol())?;
        protocol.check_readable().map_err(ours)?;
        let metadata: Metadata = convert(table.metadata())?;
        // Such a table's checkpoints have statistics only as structs, which the kernel then turns into JSON.
        let has_json = TableProperties(&metadata.configuration).flag("delta.checkpoint.writeStatsAsJson", true);
        let stats = if has_json.unwrap_or(true) { StatsOptions::json_only() } else { StatsOptions::all() };
        let domains = [("rowTracking", ROW_TRACKING_DOMAIN), ("clustering", CLUSTERING_DOMAIN)];
        let domains: Vec<_> = domains.into_iter().filter(|(feature, _)| protocol.has(feature)).collect();
        let mut actions = vec![Action { protocol: Some(protocol), meta_data: Some(metadata), ..Action::default() }];
        for (_, name) in domains {
            let domain = |configuration| Domain { domain: name.to_owned(), configuration, removed: false };
            let domain_metadata = snapshot.get_domain_metadata_internal(name, engine)?.map(domain);
            actions.push(Action { domain_metadata, ..Action::default() });
        }
        let scan = snapshot.scan_builder().with_stats(stats).without_row_transforms().build()?;
        let mut files = Vec::new();
        for rows in scan.scan_metadata(engine)? {
            let rows = ArrowEngineData::try_from_engine_data(rows?.scan_files.apply_selection_vector()?)?;
            files::append(&RecordBatch::from(rows).into(), &mut files).map_err(ours)?;
        }
        Ok(State { version, definition: actions, files })
    })
    .await
}

/// The version of the checkpoint from which `version` is read.
pub(super) async fn whole_checkpoint(storage: &Storage, root: &str, version: i64) -> Result<Option<i64>> {
    let start =
        |snapshot: SnapshotRef, _: &dyn Engine| Ok(snapshot.log_segment().checkpoint_version.map(u64::cast_signed));
    with_snapshot(storage, root, Some(version), start).await
}

/// All actions of one kind in the last checkpoint up to `version` and in the commits since, the newest first.
pub(super) async fn unreconciled(
    storage: &Storage,
    root: &str,
    version: i64,
    kind: &'static str,
) -> Result<Vec<Action>> {
    with_snapshot(storage, root, Some(version), move |snapshot, engine| {
        let kinds = if kind == "remove" { &["remove", "sidecar"][..] } else { &[kind] };
        let schema = delta_kernel::actions::get_all_actions_schema().project(kinds)?;
        let mut found = Vec::new();
        for batch in snapshot.log_segment().read_actions(engine, schema)? {
            let actions = actions::decode(&json_lines(batch?.actions)?).map_err(ours)?;
            found.extend(actions.into_iter().filter(|action| action.remove.is_some() || action.txn.is_some()));
        }
        Ok(found)
    })
    .await
}

pub(super) async fn checkpoint(storage: &Storage, root: &str, version: i64, forgets_removes: bool) -> Result<()> {
    with_snapshot(storage, root, Some(version), move |snapshot, engine| {
        // The kernel refuses a table with rules for rows that it could not keep, such as constraints. They
        // don't bear on a checkpoint, which takes the true protocol and metadata from the log.
        let table = snapshot.table_configuration();
        let mut protocol: Protocol = convert(table.protocol())?;
        // It also writes a v2 checkpoint for any table that could have one.
        let is_v2 =
            table.metadata().configuration().get(CHECKPOINT_POLICY).is_some_and(|own| own.eq_ignore_ascii_case("v2"));
        for features in protocol.reader_features.iter_mut() {
            features.retain(|own| own != super::managed::FEATURE && (is_v2 || own != "v2Checkpoint"));
        }
        let mapping = (protocol.min_reader_version == 2).then(|| "columnMapping".to_owned());
        protocol.writer_features = Some(protocol.reader_features.iter().flatten().cloned().chain(mapping).collect());
        protocol.min_writer_version = 7;
        let mut metadata: Metadata = convert(table.metadata())?;
        metadata.configuration.retain(|key, _| !key.to_lowercase().starts_with(CONSTRAINT_PREFIX));
        if forgets_removes {
            metadata.configuration.insert(FILE_RETENTION.to_owned(), "interval 0 seconds".to_owned());
        }
        // The kernel knows one spelling of a time. For any other it would drop removes after a week, and Spark's
        // VACUUM would then take their files for orphans.
        for key in [FILE_RETENTION, "delta.setTransactionRetentionDuration"] {
            if metadata.configuration.contains_key(key) {
                let millis = duration(TableProperties(&metadata.configuration), key, 0).map_err(ours)?;
                metadata.configuration.insert(key.to_owned(), format!("interval {millis} milliseconds"));
            }
        }
        let table = TableConfiguration::try_new(
            convert(&metadata)?,
            convert(&protocol)?,
            table.table_root().clone(),
            table.version(),
        )?;
        Arc::new(Snapshot::new(snapshot.log_segment().clone(), table)?).checkpoint(engine, None).map(drop)
    })
    .await
}
