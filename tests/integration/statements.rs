//! A prepared statement: what it knows before it runs, and how it is followed and stopped.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use nunatak::datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use nunatak::datafusion::arrow::datatypes::DataType;
use nunatak::datafusion::common::ScalarValue;
use nunatak::datafusion::execution::SendableRecordBatchStream;
use nunatak::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use nunatak::datafusion::prelude::SessionContext;
use nunatak::{CommitStatus, Error, ErrorClass, ErrorKind, Object, Statement, StatementKind};

use crate::sessions::{FORMATS, class_of, engine, run};
use crate::support::{cells, files_below, lines};

/// One row, and then either the end or nothing more for ever.
fn one_row(ends: bool) -> SendableRecordBatchStream {
    let batch = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![1])) as ArrayRef)]).unwrap();
    let rest = futures::stream::pending().take(usize::from(!ends));
    Box::pin(RecordBatchStreamAdapter::new(batch.schema(), futures::stream::iter([Ok(batch)]).chain(rest)))
}

/// Each statement that writes, on a table `t` and a view `v`.
fn writes(format: &str, place: &str) -> Vec<String> {
    let mut all = vec![
        format!("CREATE TABLE n (id INT) USING {format}"),
        format!("CREATE TABLE n USING {format} AS FROM t"),
        format!("CREATE OR REPLACE TABLE t USING {format} AS SELECT 9 AS id"),
        format!("COPY t TO '{place}/out.parquet'"),
    ];
    let others = [
        "CREATE NAMESPACE n",
        "CREATE VIEW n AS FROM t",
        "DROP VIEW v",
        "DROP TABLE t PURGE",
        "ALTER TABLE t ADD COLUMN c INT",
        "ALTER TABLE t RENAME TO n",
        "INSERT INTO t VALUES (5)",
        "UPDATE t SET id = 5",
        "DELETE FROM t",
        "TRUNCATE TABLE t",
        "MERGE INTO t USING v ON t.id = v.id WHEN MATCHED THEN DELETE",
        "EXPLAIN ANALYZE DELETE FROM t",
        "OPTIMIZE t",
        "VACUUM t RETAIN 0 HOURS",
        "RESTORE TABLE t TO TIMESTAMP AS OF '2999-01-01'",
        "CALL system.rewrite_data_files('t')",
    ];
    all.extend(others.map(str::to_owned));
    all
}

#[tokio::test]
async fn preparing_changes_nothing_and_a_read_only_session_prepares_no_write() {
    for format in FORMATS {
        let (engine, folder) = engine();
        let (session, reader) = (engine.session().unwrap(), engine.session().unwrap());
        reader.set_read_only();
        run(&session, &format!("CREATE TABLE t USING {format} AS SELECT 1 AS id; INSERT INTO t VALUES (2)")).await;
        run(&session, "CREATE VIEW v AS FROM t").await;
        let stored = || files_below(folder.path()).into_iter().map(|file| (std::fs::read(&file).unwrap(), file));
        let before: Vec<_> = stored().collect();

        for sql in writes(format, folder.path().to_str().unwrap()) {
            let statement = session.prepare(&sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
            assert!(statement.writes().next().is_some(), "{sql}");
            let handle = statement.handle();
            drop(statement);
            assert!(matches!(handle.commit_status().await, CommitStatus::NotCommitted), "{sql}");
            assert_eq!(reader.prepare(&sql).await.expect_err(&sql).class(), ErrorClass::ReadOnlySession, "{sql}");
            assert_eq!(reader.sql(&sql).await.expect_err(&sql).class(), ErrorClass::ReadOnlySession, "{sql}");
        }
        for sql in ["BEGIN", "CREATE TEMPORARY VIEW own AS SELECT 1", "SET TIME ZONE 'Asia/Tokyo'", "USE main"] {
            session.prepare(sql).await.unwrap();
        }
        assert!(!session.is_in_transaction());
        assert_eq!(class_of(&session, "FROM own").await, ErrorClass::TableNotFound);

        assert_eq!(reader.append("t", one_row(true)).await.unwrap_err().class(), ErrorClass::ReadOnlySession);
        let stock = SessionContext::new();
        stock.register_table("t", reader.table("t").await.unwrap()).unwrap();
        let refused = lines(stock.sql("INSERT INTO t VALUES (3)").await.unwrap()).await.unwrap_err();
        assert_eq!(refused.class(), ErrorClass::ReadOnlySession);
        assert_eq!(run(&reader, "CREATE TEMPORARY VIEW own AS FROM v; SELECT sum(id) FROM own").await, ["3"]);
        let external =
            format!("CREATE EXTERNAL TABLE e (id INT) STORED AS CSV LOCATION '{}/'", folder.path().display());
        run(&reader, &format!("{external}; DROP TABLE e")).await;
        assert!(stored().eq(before));
    }
}

fn objects<'a>(objects: impl Iterator<Item = &'a Object>) -> String {
    objects.map(|object| format!("{:?} {object}", object.kind())).collect::<Vec<_>>().join(", ")
}

#[tokio::test]
async fn a_statement_knows_what_it_reads_and_writes() {
    use StatementKind::{Command, Procedure, Query, Write};
    let (engine, folder) = engine();
    let session = engine.session().unwrap();
    let file = folder.path().join("rows.csv").display().to_string();
    run(&session, "CREATE TABLE T (id INT); CREATE TABLE u (id INT); CREATE VIEW v AS FROM u").await;
    run(&session, &format!("CREATE TEMPORARY VIEW own AS FROM t; COPY (SELECT 1 AS id) TO '{file}'")).await;
    let (t, u, path) = ("Table main.default.T", "Table main.default.u", format!("Path {file}"));
    for (sql, kind, reads, writes) in [
        ("WITH t AS (SELECT 1) FROM t", Query, "", ""),
        ("SELECT (SELECT max(id) FROM v) FROM t.snapshots", Query, &format!("{t}, {u}, View main.default.v"), ""),
        ("WITH t AS (FROM u), u AS (FROM t) FROM t, u", Query, u, ""),
        ("FROM own", Query, &format!("{t}, Temporary own"), ""),
        ("DESCRIBE t", Query, t, ""),
        ("INSERT INTO t FROM u", Write, u, t),
        (&format!("INSERT INTO t FROM '{file}'"), Write, &path, t),
        (&format!("COPY u TO '{file}'"), Write, u, &path),
        ("DELETE FROM t WHERE id IN (FROM u)", Write, &format!("{t}, {u}"), t),
        ("CREATE TABLE n AS FROM u", Write, u, "Table main.default.n"),
        ("DROP TABLE u", Command, "", u),
        ("CREATE NAMESPACE sales", Command, "", "Namespace main.sales"),
        ("OPTIMIZE t", Procedure, "", t),
    ] {
        let statement = session.prepare(sql).await.unwrap();
        let found = (statement.kind(), &*objects(statement.reads()), &*objects(statement.writes()));
        assert_eq!(found, (kind, reads, writes), "{sql}");
    }
}

#[tokio::test]
async fn a_statement_knows_its_parameters_and_its_columns() {
    let (engine, _folder) = engine();
    let session = engine.session().unwrap();
    run(&session, "CREATE TABLE t AS SELECT 1 AS id, 'a' AS name").await;
    let sql = "SELECT name, id + $2 AS next FROM t WHERE name = $1";
    let statement = session.prepare(sql).await.unwrap();
    let parameters: Vec<_> = statement.parameters().iter().map(|one| (one.name(), one.data_type())).collect();
    assert!(matches!(parameters[..], [("1", Some(DataType::Utf8 | DataType::Utf8View)), ("2", Some(DataType::Int64))]));
    assert_eq!(statement.schema().field(1).name(), "next");
    assert_eq!(statement.schema().field(1).data_type(), &DataType::Int64);
    let statement = statement.with_parameters(vec![ScalarValue::from("a"), ScalarValue::from(4_i64)]).await.unwrap();
    assert_eq!(cells(&statement.collect().await.unwrap()), [["a", "5"]]);

    assert_eq!(class_of(&session, sql).await, ErrorClass::UnboundParameter);
    assert_eq!(class_of(&session, &format!("EXPLAIN ANALYZE {sql}")).await, ErrorClass::UnboundParameter);
    let too_few = session.prepare(sql).await.unwrap().with_parameters(vec![ScalarValue::from("a")]).await;
    assert_eq!(too_few.unwrap_err().class(), ErrorClass::UnboundParameter);

    let create = session.prepare("CREATE TABLE u AS FROM t WHERE name = $name").await.unwrap();
    create.with_parameters(vec![("name", ScalarValue::from("a"))]).await.unwrap().collect().await.unwrap();
    assert_eq!(run(&session, "FROM u").await, ["1 a"]);
}

#[tokio::test]
async fn a_write_with_parameters_runs_again_after_a_conflict() {
    for format in FORMATS {
        let (engine, _folder) = engine();
        let session = engine.session().unwrap();
        run(&session, &format!("CREATE TABLE t USING {format} AS SELECT 1 AS id, 0 AS n")).await;
        let sql = "UPDATE t SET n = n + $2 WHERE id = $1";
        let values = |step: i64| vec![ScalarValue::from(1_i64), ScalarValue::from(step)];
        let statement = session.prepare(sql).await.unwrap().with_parameters(values(10)).await.unwrap();
        let frame = session.sql(sql).await.unwrap().with_param_values(values(100)).unwrap();
        run(&session, "UPDATE t SET n = n + 1").await;
        statement.collect().await.unwrap();
        frame.collect().await.unwrap();
        assert_eq!(run(&session, "SELECT n FROM t").await, ["111"]);
    }
}

async fn outcome(statement: Statement) -> (Result<(), Error>, CommitStatus) {
    let handle = statement.handle();
    (statement.collect().await.map(drop), handle.commit_status().await)
}

#[tokio::test]
async fn a_handle_tells_the_progress_and_the_outcome_of_the_commit() {
    let (engine, _folder) = engine();
    let session = engine.session().unwrap();
    let ending = async |sql: &str| outcome(session.prepare(sql).await.unwrap()).await;
    assert!(matches!(
        ending("CREATE TABLE t (id BIGINT)").await,
        (Ok(()), CommitStatus::Committed { snapshot_id: None })
    ));

    let insert = session.prepare("INSERT INTO t FROM range(1000)").await.unwrap();
    let handle = insert.handle();
    assert!(!handle.progress().has_started);
    let (_, CommitStatus::Committed { snapshot_id: Some(snapshot) }) = outcome(insert).await else { panic!() };
    assert_eq!(run(&session, "SELECT snapshot_id FROM t.snapshots").await, [snapshot.to_string()]);
    assert_eq!((handle.progress().rows_read, handle.progress().rows_written), (1000, 1000));

    assert!(matches!(ending("FROM t").await, (Ok(()), CommitStatus::NotCommitted)));
    assert!(matches!(ending("UPDATE t SET id = 1 / (id - 7)").await, (Err(_), CommitStatus::NotCommitted)));
    assert!(matches!(ending("DROP TABLE missing").await, (Err(_), CommitStatus::NotCommitted)));
    run(&session, "BEGIN").await;
    assert!(matches!(ending("DELETE FROM t WHERE id = 1").await, (Ok(()), CommitStatus::Staged)));
    assert!(matches!(ending("COMMIT").await, (Ok(()), CommitStatus::Committed { .. })));
}

#[tokio::test]
async fn a_prepared_commit_ends_only_its_own_transaction() {
    let (engine, _folder) = engine();
    let session = engine.session().unwrap();
    run(&session, "CREATE TABLE t (id INT); BEGIN").await;
    let commit = session.prepare("COMMIT").await.unwrap();
    run(&session, "ROLLBACK; BEGIN; INSERT INTO t VALUES (1)").await;
    assert_eq!(commit.collect().await.unwrap_err().class(), ErrorClass::InvalidTransactionState);
    assert_eq!(run(&session, "ROLLBACK; SELECT count(*) FROM t").await, ["0"]);
}

#[tokio::test]
async fn a_cancelled_statement_stops_and_leaves_nothing() {
    let (engine, folder) = engine();
    let session = engine.session().unwrap();
    run(&session, "CREATE TABLE t (id BIGINT)").await;
    let before = files_below(folder.path());

    session.register_stream("slow", one_row(false)).unwrap();
    let insert = session.prepare("INSERT INTO t FROM slow").await.unwrap();
    let handle = insert.handle();
    let cancel = async {
        while !handle.progress().has_started {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        handle.cancel();
    };
    let ((result, status), ()) = tokio::join!(outcome(insert), cancel);
    assert!(result.unwrap_err().kind() == ErrorKind::Cancelled && matches!(status, CommitStatus::NotCommitted));
    handle.ended().await;

    let drop_table = session.prepare("DROP TABLE t").await.unwrap();
    drop_table.handle().cancel();
    assert_eq!(drop_table.collect().await.unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(run(&session, "SELECT count(*) FROM t").await, ["0"]);
    assert_eq!(files_below(folder.path()), before);

    let endless = session.prepare("FROM range(9000000000000000000)").await.unwrap();
    let handle = endless.handle();
    let mut batches = endless.execute().await.unwrap();
    batches.try_next().await.unwrap();
    handle.cancel();
    let ending = batches.try_for_each(|_| async { Ok(()) }).await;
    assert_eq!(Error::from(ending.unwrap_err()).kind(), ErrorKind::Cancelled);
}

/// A test's thread has the 2 MiB of any thread that an application starts.
#[tokio::test]
async fn a_deep_statement_needs_no_large_stack_of_the_application() {
    let (engine, _folder) = engine();
    let session = engine.session().unwrap();
    run(&session, "CREATE TABLE t AS SELECT 1 AS id").await;
    // Around the depth up to which a `DataFrame` has the statement's own plan, and far beyond it.
    for depth in [10, 17, 19, 30, 35, 36, 37, 38, 39, 40, 41, 300] {
        let nested = depth.min(20);
        for (sql, expected) in [
            (format!("SELECT id{} FROM t", " + id".repeat(depth)), depth + 1),
            (format!("SELECT count(*) FROM t WHERE id = 1{}", " OR id * 2 = 3".repeat(depth)), 1),
            (format!("SELECT count(*) FROM (FROM t{})", " UNION ALL FROM t".repeat(depth)), depth + 1),
            (format!("{}FROM t{}", "SELECT id + 1 AS id FROM (".repeat(nested), ")".repeat(nested)), nested + 1),
            (
                format!(
                    "SELECT t.id FROM t{}",
                    (0..nested).map(|n| format!(" JOIN t t{n} ON t{n}.id = t.id")).collect::<String>()
                ),
                1,
            ),
        ] {
            assert_eq!(lines(session.sql(&sql).await.unwrap()).await.unwrap(), [expected.to_string()], "{sql}");
        }
    }
    let update = format!("UPDATE t SET id = $1{}", " + id".repeat(300));
    let frame = session.sql(&update).await.unwrap().with_param_values(vec![ScalarValue::from(5_i64)]).unwrap();
    lines(frame).await.unwrap();
    assert_eq!(run(&session, "FROM t").await, ["305"]);
}
