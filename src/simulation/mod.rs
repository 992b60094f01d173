//! Seeded histories of writers, readers, compaction and expiry, over a store and a catalog that
//! fail. Each is checked against a model that applies the commits one after another.
//!
//! `NUNATAK_HISTORIES=0..10000` chooses the seeds.

mod model;
mod world;

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionConfig;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use self::model::{Operation, Record, Rows, TABLES};
use self::world::{Actor, World};
use crate::catalog::{Catalog, SqlCatalog};
use crate::error::{Error, Result};
use crate::session::Session;
use crate::storage::Storage;

const ACTORS: usize = 3;
const OPERATIONS_EACH: usize = 3;

fn session(catalog: Arc<dyn Catalog>) -> Session {
    let config = SessionConfig::new().with_target_partitions(1);
    Session::on(catalog, SessionStateBuilder::new().with_default_features().with_config(config).build())
}

/// The rows of the last statement, if they are pairs of numbers.
async fn run(session: &Session, statements: &[String]) -> Result<Rows> {
    let mut rows = Rows::new();
    for statement in statements {
        rows.clear();
        for batch in session.sql(statement).await?.collect().await.map_err(Error::from)? {
            if let [k, v] = batch.columns()
                && let Some((k, v)) = k.as_primitive_opt::<Int64Type>().zip(v.as_primitive_opt::<Int64Type>())
            {
                rows.extend(k.values().iter().copied().zip(v.values().iter().copied()));
            }
        }
    }
    rows.sort();
    Ok(rows)
}

async fn act(actor: Arc<Actor>, operations: Vec<Operation>) -> Vec<Record> {
    let (session, mut records) = (session(Arc::clone(&actor) as _), Vec::new());
    for operation in operations {
        let began = actor.begin_operation().await;
        let outcome = run(&session, &operation.sql()).await;
        if session.is_in_transaction() {
            session.sql("ROLLBACK").await.unwrap();
        }
        let (ended, commits) = actor.end_operation();
        records.push(Record { operation, began, ended, commits, outcome });
    }
    actor.leave();
    records
}

/// Gives the records of a history that the model allows, or else the reason why not.
async fn history(seed: u64, isolation: &str) -> Result<Vec<Record>, String> {
    let (mut random, folder) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
    let warehouse = folder.path().to_str().unwrap();
    let plain = || session(Arc::new(SqlCatalog::new(warehouse, Storage::local()).unwrap()));
    let mode = ["copy-on-write", "merge-on-read", "merge-on-read"][random.random_range(0..3)];
    let modes = ["delete", "update", "merge"]
        .map(|kind| format!("'write.{kind}.mode' = '{mode}', 'write.{kind}.isolation-level' = '{isolation}'"));
    let (version, retries) = (random.random_range(2..=3), random.random_range(0..4));
    let partitioning = ["", "PARTITIONED BY (truncate(3, k))"][random.random_range(0..2)];
    let create = |name| {
        format!(
            "CREATE TABLE {name} {partitioning} TBLPROPERTIES ({}, 'format-version' = '{version}', 'commit.retry.num-retries' = '{retries}',
             'commit.retry.min-wait-ms' = '0', 'commit.manifest.min-count-to-merge' = '3') AS SELECT value AS k, 1 AS v FROM range({})",
            modes.join(", "),
            model::FIRST_KEYS
        )
    };
    run(&plain(), &TABLES.map(create)).await.unwrap();

    let (world, mut actors) = (World::new(warehouse), Vec::new());
    let fault_rate = [0.0, 0.05, 0.15][random.random_range(0..3)];
    for _ in 0..ACTORS {
        let operations = (0..OPERATIONS_EACH).map(|_| Operation::random(&mut random)).collect();
        actors.push(tokio::spawn(act(world.join(random.random(), fault_rate), operations)));
    }
    world.schedule(ACTORS, &mut random).await;
    let records: Vec<_> = futures::future::try_join_all(actors).await.unwrap().into_iter().flatten().collect();

    let fail = |cause: String| format!("seed {seed}: {cause}\n{records:#?}");
    let (expected, checker) = (model::check(&records).map_err(fail)?, plain());
    for (name, expected) in TABLES.iter().zip(expected) {
        let found = run(&checker, &[format!("FROM {name}")]).await.map_err(|error| fail(error.to_string()))?;
        if found != expected {
            return Err(fail(format!("table {name} holds {found:?}, and the model {expected:?}")));
        }
        let files = async {
            Ok::<_, Error>(checker.sql(&format!("SELECT file_path FROM {name}.all_files")).await?.collect().await?)
        };
        for batch in files.await.map_err(|error| fail(error.to_string()))? {
            if let Some(lost) =
                batch.column(0).as_string::<i32>().iter().flatten().find(|path| !std::path::Path::new(path).exists())
            {
                return Err(fail(format!("a snapshot has lost {lost}")));
            }
        }
    }
    Ok(records)
}

#[tokio::test]
async fn every_history_is_a_serial_one() {
    let seeds = std::env::var("NUNATAK_HISTORIES").unwrap_or_else(|_| "0..60".to_owned());
    let (from, to) = seeds.split_once("..").unwrap();
    let mut endings = std::collections::BTreeMap::<_, usize>::new();
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        for record in history(seed, "serializable").await.unwrap_or_else(|cause| panic!("{cause}")) {
            *endings
                .entry(record.outcome.map_or_else(|error| format!("{:?}", error.kind()), |_| "Ok".to_owned()))
                .or_default() += 1;
        }
    }
    println!("{endings:?}");
    assert!(
        ["Ok", "Conflict", "CommitUnknown", "Io"].iter().all(|ending| endings.contains_key(*ending)),
        "{endings:?}"
    );
}

/// Snapshot isolation is serializable less one check: that for rows which another writer has added.
#[tokio::test]
async fn the_model_notices_a_missing_conflict_check() {
    for seed in 0..500 {
        if let Err(cause) = history(seed, "snapshot").await {
            return assert!(cause.contains("the model"), "{cause}");
        }
    }
    panic!("every history passed");
}
