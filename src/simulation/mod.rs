//! Seeded histories of three processes that read, write, redefine, drop and maintain two tables of either format, over a
//! disk and a catalog that fail. Each history must be one that could have happened one operation at a time.
//!
//! `NUNATAK_HISTORIES=0..10000` chooses the seeds.

mod devices;
mod model;
mod operation;
mod world;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionConfig;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::runtime::Handle;

use self::model::{Answer, Found, NO_SERIAL_ORDER, Record};
use self::operation::{Operation, Setup, TABLES, creation};
use self::world::{Actor, World};
use crate::catalog::SqlCatalog;
use crate::engine::Engine;
use crate::error::{ErrorClass, Result};
use crate::session::Session;
use crate::storage::Storage;

const ACTORS: usize = 3;
const OPERATIONS_EACH: usize = 3;

/// A check that a history runs without, to show that the model would notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Sabotage {
    None,
    /// Snapshot isolation is serializable less one check: that for rows which another writer has added.
    IcebergAddedRows,
    #[cfg(feature = "delta")]
    DeltaReadValidation,
}

/// On the test's one thread, so that the seed alone decides the order of events.
fn session(catalog: SqlCatalog) -> Session {
    let state =
        SessionStateBuilder::new().with_default_features().with_config(SessionConfig::new().with_target_partitions(1));
    let engine = Engine::builder("").with_main(Arc::new(catalog)).with_state(state.build());
    engine.with_runtime(Handle::current()).open_session().unwrap()
}

fn numbers(batches: &[RecordBatch], column: &str) -> Vec<i64> {
    let columns = batches.iter().filter_map(|batch| batch.column_by_name(column));
    columns.flat_map(|column| column.as_primitive::<Int64Type>().iter().flatten()).collect()
}

async fn query(session: &Session, sql: &str) -> Result<Vec<RecordBatch>> {
    session.prepare(sql).await?.collect().await
}

fn answer(batches: &[RecordBatch]) -> Answer {
    let mut rows: Vec<_> = numbers(batches, "k").into_iter().zip(numbers(batches, "v")).collect();
    rows.sort_unstable();
    Answer { rows, count: numbers(batches, "count").pop().map(|count| count as usize) }
}

async fn act(session: Session, actor: Arc<Actor>, operations: Vec<Operation>, setups: [Setup; 2]) -> Vec<Record> {
    let mut records = Vec::new();
    for operation in operations {
        let began = actor.begin_operation().await;
        let mut outcome = Ok(Answer::default());
        for statement in operation.sql(&setups) {
            if outcome.is_ok() {
                outcome = query(&session, &statement).await.map(|batches| answer(&batches));
            }
        }
        if session.is_in_transaction() {
            query(&session, "ROLLBACK").await.unwrap();
        }
        let (ended, met_fault) = actor.end_operation();
        records.push(Record { operation, began, ended, met_fault, outcome });
    }
    actor.leave();
    records
}

fn random_setup(random: &mut StdRng, sabotage: Sabotage) -> Setup {
    let is_delta = match sabotage {
        Sabotage::None => random.random_bool(0.5) && cfg!(feature = "delta"),
        other => other != Sabotage::IcebergAddedRows,
    };
    let (merges_on_read, is_partitioned, has_row_ids) =
        (random.random_bool(0.7), random.random(), random.random::<bool>());
    let mut properties = vec![
        format!("'commit.retry.num-retries' = '{}'", random.random_range(0..4)),
        "'commit.retry.min-wait-ms' = '0'".to_owned(),
    ];
    let (format, partitioning) = if is_delta {
        properties.push(format!(
            "'delta.enableDeletionVectors' = '{merges_on_read}', 'delta.enableRowTracking' = '{has_row_ids}'"
        ));
        properties.push("'delta.checkpointInterval' = '3'".to_owned());
        properties.extend((sabotage != Sabotage::None).then(|| "'test.skip-read-validation' = 'true'".to_owned()));
        ("delta", "k")
    } else {
        let mode = if merges_on_read { "merge-on-read" } else { "copy-on-write" };
        let level = if sabotage == Sabotage::None { "serializable" } else { "snapshot" };
        let of_command =
            |command| format!("'write.{command}.mode' = '{mode}', 'write.{command}.isolation-level' = '{level}'");
        properties.extend(["delete", "update", "merge"].map(of_command));
        properties.push(format!(
            "'format-version' = '{}', 'commit.manifest.min-count-to-merge' = '3'",
            2 + u8::from(has_row_ids)
        ));
        ("iceberg", "truncate(3, k)")
    };
    let partitioning = if is_partitioned { format!("PARTITIONED BY ({partitioning})") } else { String::new() };
    Setup {
        is_delta,
        clauses: format!("USING {format} {partitioning} TBLPROPERTIES ({})", properties.join(", ")),
        first_version: 0,
    }
}

/// What a process that has seen nothing of the history finds in the tables.
async fn final_state(session: &Session, setups: &[Setup; 2]) -> Result<Found> {
    let mut found = Found::default();
    for ((name, setup), found) in TABLES.iter().zip(setups).zip(&mut found) {
        let statement = match session.prepare(&format!("FROM {name}")).await {
            Err(error) if error.class() == ErrorClass::TableNotFound => continue,
            other => other?,
        };
        let columns = statement.schema().fields().iter().skip(2).map(|field| field.name().clone()).collect();
        *found = Some((answer(&statement.collect().await?).rows, columns));
        // Each snapshot that is left must have all its files.
        let files = if setup.is_delta { "files" } else { "all_files" };
        for batch in query(session, &format!("SELECT file_path FROM {name}.{files}")).await? {
            for path in batch.column(0).as_string::<i32>().iter().flatten() {
                std::fs::metadata(path)?;
            }
        }
    }
    Ok(found)
}

/// Gives the records of a history that the model allows, or else the reason why not.
async fn history(seed: u64, sabotage: Sabotage) -> Result<Vec<Record>, String> {
    let mut random = StdRng::seed_from_u64(seed);
    let folder = tempfile::tempdir().unwrap();
    let warehouse = folder.path().canonicalize().unwrap().to_str().unwrap().to_owned();
    let plain_session = || session(SqlCatalog::new(&warehouse, Storage::local()).unwrap());

    let mut setups = TABLES.map(|_| random_setup(&mut random, sabotage));
    let creator = plain_session();
    for (name, setup) in TABLES.iter().zip(&mut setups) {
        let created = query(&creator, &creation("CREATE TABLE", name, setup, 1)).await.unwrap();
        setup.first_version = numbers(&created, "snapshot_id")[0];
    }

    let is_one_machine = random.random();
    // Only a catalog can hold a table that was just read. Otherwise it takes the lock that one machine's writers share.
    let may_cross = is_one_machine || setups.iter().all(|setup| !setup.is_delta);
    let fault_rate = [0.0, 0.05, 0.15][random.random_range(0..3)];
    let mut world = World::new(is_one_machine);
    let mut actors = Vec::new();
    for _ in 0..ACTORS {
        let operations = (0..OPERATIONS_EACH).map(|_| Operation::random(&mut random, &setups, may_cross)).collect();
        let actor = world.join(random.random(), fault_rate);
        actors.push(tokio::spawn(act(
            session(devices::catalog(&warehouse, &actor)),
            actor,
            operations,
            setups.clone(),
        )));
    }
    world.schedule(&mut random).await;
    let records: Vec<_> = futures::future::try_join_all(actors).await.unwrap().into_iter().flatten().collect();

    let found = final_state(&plain_session(), &setups).await.map_err(|error| format!("in the end, {error}"));
    match found.and_then(|found| model::check(&records, &setups, &found)) {
        Ok(()) => Ok(records),
        Err(cause) => {
            let lines: Vec<_> = records.iter().map(|record| format!("{record:?}")).collect();
            Err(format!("seed {seed}: {cause}\none machine: {is_one_machine}, {setups:?}\n{}", lines.join("\n")))
        }
    }
}

#[tokio::test]
async fn every_history_is_a_serial_one() {
    let seeds = std::env::var("NUNATAK_HISTORIES").unwrap_or_else(|_| "0..80".to_owned());
    let (from, to) = seeds.split_once("..").unwrap();
    let mut endings = BTreeMap::<_, usize>::new();
    let mut failures = Vec::new();
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        match history(seed, Sabotage::None).await {
            Ok(records) => {
                for record in records {
                    *endings
                        .entry(record.outcome.map_or_else(|error| error.class().name(), |_| "success"))
                        .or_default() += 1;
                }
            }
            Err(cause) => failures.push(cause),
        }
    }
    println!("{endings:?}");
    assert!(failures.is_empty(), "{} histories failed:\n\n{}", failures.len(), failures.join("\n\n"));
    for ending in ["success", "CONCURRENT_MODIFICATION", "COMMIT_STATE_UNKNOWN", "IO_ERROR", "TABLE_OR_VIEW_NOT_FOUND"]
    {
        assert!(endings.contains_key(ending), "no operation ended with {ending}: {endings:?}");
    }
}

async fn assert_model_notices(sabotage: Sabotage) {
    for seed in 0..500 {
        if let Err(cause) = history(seed, sabotage).await {
            println!("{cause}");
            return assert!(cause.contains(NO_SERIAL_ORDER), "{cause}");
        }
    }
    panic!("every history passed");
}

#[tokio::test]
async fn the_model_notices_a_missing_check_of_added_rows() {
    assert_model_notices(Sabotage::IcebergAddedRows).await;
}

#[cfg(feature = "delta")]
#[tokio::test]
async fn the_model_notices_missing_read_validation_in_delta() {
    assert_model_notices(Sabotage::DeltaReadValidation).await;
}
