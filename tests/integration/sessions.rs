//! Many sessions on one engine: what they share, and what each keeps to itself.

use std::num::NonZeroUsize;
use std::sync::Arc;

use nunatak::datafusion::object_store::memory::InMemory;
use nunatak::{CatalogOptions, Engine, ErrorClass, ErrorKind, Result, Session};
use tempfile::TempDir;

use crate::guarded_bucket;
use crate::support::{assert_error, cells, state};

pub const FORMATS: &[&str] = if cfg!(feature = "delta") { &["iceberg", "delta"] } else { &["iceberg"] };

pub fn engine() -> (Engine, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Engine::open(&folder).unwrap(), folder)
}

/// Runs a script through [`Session::prepare`], and gives the rows of its last statement.
pub async fn try_run(session: &Session, script: &str) -> Result<Vec<String>> {
    let (statements, last) = nunatak::script::split_statements(script);
    let mut batches = Vec::new();
    for statement in statements.into_iter().chain(last) {
        batches = session.prepare(statement).await?.collect().await?;
    }
    Ok(cells(&batches).iter().map(|row| row.join(" ")).collect())
}

pub async fn run(session: &Session, script: &str) -> Vec<String> {
    try_run(session, script).await.unwrap_or_else(|error| panic!("{script}: {error}"))
}

pub async fn class_of(session: &Session, script: &str) -> ErrorClass {
    try_run(session, script).await.expect_err(script).class()
}

#[tokio::test]
async fn a_session_keeps_its_settings_objects_and_transaction_to_itself() {
    let (engine, folder) = engine();
    let (one, other) = (engine.session().unwrap(), engine.session().unwrap());
    let place = folder.path().display();
    run(&one, "CREATE TABLE t AS SELECT 1 AS id; CREATE NAMESPACE sales; CREATE TEMPORARY VIEW v AS FROM t").await;
    run(&one, &format!("COPY t TO '{place}/t.csv'; CREATE EXTERNAL TABLE e STORED AS CSV LOCATION '{place}/t.csv'"))
        .await;
    run(&one, &format!("ATTACH '{place}' AS h (TYPE hadoop); SET TIME ZONE 'Asia/Tokyo'")).await;
    run(&one, "BEGIN; INSERT INTO t VALUES (2); USE sales").await;
    one.set_variable("day", "Monday");

    let hour = "SELECT date_part('hour', TIMESTAMPTZ '2026-01-01 00:00:00Z')";
    assert_eq!(run(&one, hour).await, ["9"]);
    for session in [other, engine.session().unwrap()] {
        assert_eq!(run(&session, hour).await, ["0"]);
        assert_eq!(run(&session, "FROM t").await, ["1"]);
        assert_eq!(run(&session, "SHOW CATALOGS").await, ["main"]);
        assert_eq!(class_of(&session, "FROM v").await, ErrorClass::TableNotFound);
        assert_eq!(class_of(&session, "FROM e").await, ErrorClass::TableNotFound);
        assert_eq!(class_of(&session, "SELECT $day").await, ErrorClass::UnboundParameter);
        assert_eq!(class_of(&session, "COMMIT").await, ErrorClass::InvalidTransactionState);
        assert_eq!(
            class_of(&session, "SET datafusion.runtime.memory_limit = '1M'").await,
            ErrorClass::PermissionDenied
        );
    }
    run(&one, "COMMIT").await;
    assert_eq!(run(&engine.session().unwrap(), "SELECT sum(id) FROM t").await, ["3"]);
}

#[tokio::test]
async fn sessions_share_the_engines_catalogs_and_the_applications_tables() {
    let folder = tempfile::tempdir().unwrap();
    let application = nunatak::datafusion::prelude::SessionContext::new_with_state(state().build());
    application.sql("CREATE TABLE prices AS VALUES (7)").await.unwrap();
    let engine = Engine::builder(folder.path().join("w")).with_state(application.state()).open().unwrap();
    engine.attach("h", CatalogOptions::new("hadoop", folder.path().to_str().unwrap())).await.unwrap();

    let (one, other) = (engine.session().unwrap(), engine.session().unwrap());
    run(&one, "CREATE NAMESPACE h.db; CREATE TABLE h.db.t AS FROM prices; DETACH h").await;
    assert_error(&try_run(&one, "DROP TABLE prices").await.unwrap_err(), ErrorKind::Unsupported, "the application's");
    assert_eq!(run(&other, "FROM h.db.t, prices").await, ["7 7"]);
}

#[tokio::test]
async fn the_cache_gives_a_session_nothing_that_its_own_credentials_cannot_read() {
    let endpoint = guarded_bucket::start();
    let (engine, _folder) = engine();
    let with_key = async |key: &str| {
        let session = engine.session().unwrap();
        let place = format!("SET s3.endpoint = '{endpoint}'; SET s3.region = 'us-east-1'");
        run(&session, &format!("{place}; SET s3.access-key-id = '{key}'; SET s3.secret-access-key = 'x'")).await;
        session
    };
    let stranger = with_key("another-key").await;
    let owner = with_key(guarded_bucket::ACCESS_KEY).await;
    run(&owner, "COPY (SELECT 42 AS id) TO 's3://b/plain.parquet'; COPY (SELECT 42 AS id) TO 's3://b/plain.csv'").await;
    let mut queries = vec!["FROM 's3://b/plain.parquet'".to_owned(), "FROM 's3://b/plain.csv'".to_owned()];
    for format in FORMATS {
        run(&owner, &format!("CREATE TABLE {format} USING {format} LOCATION 's3://b/{format}' AS SELECT 42 AS id"))
            .await;
        let forms = ["FROM", "SELECT count(*) FROM", "DESCRIBE", "DESCRIBE HISTORY", "SHOW CREATE TABLE"];
        queries.extend(forms.map(|form| format!("{form} {format}")));
        queries.push(format!("FROM {format}.files"));
    }
    for query in &queries {
        assert!(!run(&owner, query).await.is_empty());
        assert_eq!(class_of(&stranger, query).await, ErrorClass::StorageAccessDenied, "{query}");
    }
    // Nor does a session keep what it could read before.
    run(&owner, "SET s3.access-key-id = 'a-third-key'").await;
    for query in &queries {
        assert_eq!(class_of(&owner, query).await, ErrorClass::StorageAccessDenied, "{query}");
    }
}

#[tokio::test]
async fn a_registered_store_serves_only_its_own_session() {
    let endpoint = guarded_bucket::start();
    let (engine, _folder) = engine();
    let (owner, stranger) = (engine.session().unwrap(), engine.session().unwrap());
    for session in [&owner, &stranger] {
        let place = format!("SET s3.endpoint = '{endpoint}'; SET s3.region = 'us-east-1'");
        run(session, &format!("{place}; SET s3.access-key-id = 'another-key'; SET s3.secret-access-key = 'x'")).await;
    }
    owner.context().register_object_store(&"s3://b".parse().unwrap(), Arc::new(InMemory::new()));
    run(&owner, "CREATE TABLE t LOCATION 's3://b/t' AS SELECT 42 AS id; COPY t TO 's3://b/t.csv'").await;
    for query in ["FROM t", "FROM 's3://b/t.csv'"] {
        assert_eq!(run(&owner, query).await, ["42"]);
        assert_eq!(class_of(&stranger, query).await, ErrorClass::StorageAccessDenied, "{query}");
    }
}

#[tokio::test]
async fn the_engine_of_a_lone_session_makes_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let session = Session::open(&folder).unwrap();
    assert_error(&session.engine().session().unwrap_err(), ErrorKind::Unsupported, "one session");
}

#[tokio::test]
async fn readers_of_text_files_hold_no_thread_while_they_wait() {
    let (engine, folder) = engine();
    let (session, file) = (engine.session().unwrap(), folder.path().join("rows.csv"));
    std::fs::write(&file, format!("n\n{}", "1\n".repeat(50))).unwrap();
    run(&session, "SET datafusion.execution.batch_size = 2; SET datafusion.execution.target_partitions = 1").await;
    let query = format!("FROM '{}'", file.display());
    let mut unread = Vec::new();
    // More than the pool has threads.
    for _ in 0..300 {
        unread.push(session.prepare(&query).await.unwrap().execute().await.unwrap());
    }
    assert_eq!(run(&session, &query).await.len(), 50);
}

#[tokio::test]
async fn all_sessions_and_the_cache_draw_on_one_memory_limit() {
    let folder = tempfile::tempdir().unwrap();
    let engine = Engine::builder(&folder).with_memory_limit(64 << 20).open().unwrap();
    assert_eq!((engine.memory_limit(), engine.memory_used()), (Some(64 << 20), 0));
    let session = engine.session().unwrap();
    run(&session, "CREATE TABLE t AS FROM range(10); FROM t").await;
    assert!(engine.memory_used() > 0, "the cache is not charged");
    let greedy = "SELECT cardinality(array_agg(value)) FROM range(20000000)";
    assert_eq!(class_of(&engine.session().unwrap(), greedy).await, ErrorClass::OutOfMemory);
    assert_eq!(run(&session, "SELECT count(*) FROM t").await, ["10"]);

    assert!(Engine::open(&folder).unwrap().memory_limit().is_some());
}

/// Each of these statements has work that blocks and waits for other such work.
#[test]
fn many_sessions_on_one_thread_do_not_wait_for_each_other_for_ever() {
    const SESSIONS: usize = 40;
    let folder = tempfile::tempdir().unwrap();
    let runtime = Engine::runtime(NonZeroUsize::new(1)).unwrap();
    let engine = Engine::builder(folder.path().join("w")).with_runtime(runtime.handle().clone()).open().unwrap();
    let file = folder.path().join("rows.csv");
    let (file, engine) = (file.display(), &engine);
    runtime.block_on(async {
        let first = engine.session().unwrap();
        run(&first, &format!("COPY (FROM range(20000)) TO '{file}'; CREATE TABLE totals (n BIGINT)")).await;
        let work = async |user: usize| {
            let (session, format) = (engine.session().unwrap(), FORMATS[user % FORMATS.len()]);
            let checkpoints = if format == "delta" { "TBLPROPERTIES ('delta.checkpointInterval' = '1')" } else { "" };
            run(&session, &format!("CREATE TABLE t{user} USING {format} {checkpoints} AS FROM '{file}'")).await;
            run(&session, &format!("DELETE FROM t{user} WHERE value > 0")).await;
            run(&session, &format!("INSERT INTO totals SELECT count(*) FROM t{user}")).await;
        };
        futures::future::join_all((0..SESSIONS).map(work)).await;
        assert_eq!(run(&first, "SELECT sum(n) FROM totals").await, [SESSIONS.to_string()]);
    });
}
