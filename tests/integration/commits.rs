//! Races between writers. A statement is planned, another commits, and then the first one runs.

use nunatak::ErrorKind;

use crate::support::{Lake, MODES, assert_error, copy_folder, files_below, lines, mode_properties};

/// Gives the table afterwards, or `None` if `late` conflicted, in which case it left no trace.
async fn race(properties: &str, late: &str, early: &str) -> Option<String> {
    let lake = Lake::new();
    lake.run(&format!("CREATE TABLE t (id INT, part INT) PARTITIONED BY (part) TBLPROPERTIES ({properties}, 'commit.retry.num-retries' = '0')")).await;
    lake.run("INSERT INTO t VALUES (1, 1), (2, 1), (3, 1), (4, 2), (5, 2)").await;
    let planned = lake.prepare(late).await;
    lake.reopen().run(early).await;
    let files = files_below(&lake.folder);
    match lines(planned).await {
        Ok(_) => Some(lake.reopen().run("SELECT id FROM t ORDER BY id").await.join(" ")),
        Err(error) => {
            assert_error(&error, ErrorKind::Conflict, "nothing was committed");
            assert_eq!(files_below(&lake.folder), files);
            None
        }
    }
}

#[tokio::test]
async fn only_statements_that_overlap_conflict() {
    let upsert = "MERGE INTO t USING (SELECT 9 AS id, 1 AS part) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *";
    for (version, mode) in MODES {
        for (late, early, expected) in [
            ("INSERT INTO t VALUES (6, 1)", "INSERT INTO t VALUES (7, 1)", Some("1 2 3 4 5 6 7")),
            ("INSERT INTO t VALUES (6, 1)", "DELETE FROM t", Some("6")),
            ("DELETE FROM t WHERE id = 1", "DELETE FROM t WHERE id = 4", Some("2 3 5")),
            ("UPDATE t SET id = 0 WHERE part = 1 AND id = 1", "UPDATE t SET id = 9 WHERE id = 4", Some("0 2 3 5 9")),
            ("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (8, 1)", Some("2 3 4 5 8")),
            (
                "INSERT OVERWRITE t PARTITION (part = 1) VALUES (6)",
                "INSERT INTO t VALUES (7, 1), (8, 2)",
                Some("4 5 6 8"),
            ),
            // Different rows of one file: either vector or copy would undo the other's delete.
            ("DELETE FROM t WHERE id = 1", "DELETE FROM t WHERE id = 2", None),
            ("DELETE FROM t WHERE id = 1", "DELETE FROM t WHERE part = 1", None),
            ("DELETE FROM t WHERE part = 1", "UPDATE t SET part = 3 WHERE id = 1", None),
            ("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (1, 3)", None),
            (
                "DELETE FROM t WHERE id = 1 AND EXISTS (SELECT 1 FROM t WHERE id = 7) IS FALSE",
                "INSERT INTO t VALUES (7, 3)",
                None,
            ),
            (upsert, upsert, None),
            ("INSERT INTO t SELECT max(id) + 1, 1 FROM t", "INSERT INTO t VALUES (6, 1)", None),
            ("INSERT INTO t SELECT 6, 1 FROM t WHERE id = 4", "INSERT INTO t VALUES (7, 1)", Some("1 2 3 4 5 6 7")),
            (
                "DELETE FROM t WHERE id = 1 AND EXISTS (SELECT 1 FROM t WHERE id = 4)",
                "DELETE FROM t WHERE id = 4",
                None,
            ),
            ("INSERT OVERWRITE t SELECT id + 1, part FROM t", "INSERT INTO t VALUES (7, 1)", None),
            ("CREATE OR REPLACE TABLE t AS SELECT id FROM t", "INSERT INTO t VALUES (7, 1)", None),
            ("DELETE FROM t WHERE id = 1", "CREATE OR REPLACE TABLE t (id INT, part INT)", None),
            ("INSERT INTO t VALUES (6, 1)", "CREATE OR REPLACE TABLE t (id STRING)", None),
            (
                "DELETE FROM t WHERE id = 1",
                "CALL system.rewrite_data_files('t', options => map('rewrite-all', 'true'))",
                None,
            ),
            (
                "DELETE FROM t WHERE id = 1",
                "CALL system.rewrite_data_files('t', options => map('rewrite-all', 'true'), where => 'part = 2')",
                Some("2 3 4 5"),
            ),
            ("CREATE TABLE u AS SELECT 1 AS a", "CREATE TABLE u (b INT)", None),
        ] {
            assert_eq!(
                race(&mode_properties(version, mode), late, early).await.as_deref(),
                expected,
                "v{version} {mode}: {late} after {early}"
            );
        }
    }
}

#[tokio::test]
async fn snapshot_isolation_allows_new_rows_but_not_a_second_vector() {
    let isolation = "'write.delete.isolation-level' = 'snapshot'";
    assert_eq!(
        race(isolation, "DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (1, 3)").await.as_deref(),
        Some("1 2 3 4 5")
    );
    assert_eq!(race(isolation, "DELETE FROM t WHERE id = 1", "DELETE FROM t WHERE id = 3").await, None);
}

#[tokio::test]
async fn a_statement_that_conflicts_runs_again_or_names_the_winner() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t AS SELECT 1 AS n").await;
    let (double, once) = ("UPDATE t SET n = n * 2", "INSERT INTO t WITH ('idempotency-key' = 'k') VALUES (100)");
    let planned = [lake.prepare(double).await, lake.prepare(once).await];
    let earlier = lake.reopen().one(&format!("UPDATE t SET n = n + 5; {once}")).await;
    let results = futures::future::try_join_all(planned.map(lines)).await.unwrap().concat();
    assert!(results[0].starts_with("2 0 2 0 "));
    assert_eq!(results[1], earlier.replacen("1 1 ", "0 0 ", 1));
    assert_eq!(lake.run("FROM t ORDER BY n").await, ["12", "200"]);

    lake.run("ALTER TABLE t SET TBLPROPERTIES ('commit.retry.num-retries' = '0')").await;
    let (planned, winner) = (lake.prepare(double).await, lake.reopen().one(double).await);
    let winner = format!("snapshot {}", winner.rsplit(' ').next().unwrap());
    assert_error(&lines(planned).await.unwrap_err(), ErrorKind::Conflict, &winner);
}

#[tokio::test]
async fn a_transaction_leaves_only_the_files_that_it_commits() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t AS FROM range(3)").await;
    let (before, work) =
        (files_below(&lake.folder), "BEGIN; INSERT INTO t VALUES (7), (8); DELETE FROM t WHERE value IN (1, 7)");
    lake.run(&format!("{work}; ROLLBACK")).await;
    lake.reopen().run(work).await;
    assert_eq!(files_below(&lake.folder), before);

    lake.run(work).await;
    let late = lake.prepare("DELETE FROM t WHERE value = 0").await;
    lake.reopen().run("INSERT INTO t VALUES (9)").await;
    lake.run("COMMIT").await;
    assert_error(&lines(late).await.unwrap_err(), ErrorKind::InvalidInput, "has ended");
    assert_eq!(lake.run("SELECT value, _row_id FROM t ORDER BY 1").await, ["0 0", "2 2", "8 5", "9 3"]);
    assert!(lake.run("CALL system.remove_orphan_files('t', TIMESTAMP '2999-01-01', dry_run => true)").await.is_empty());
}

#[tokio::test]
async fn a_write_to_a_table_that_was_dropped_and_made_again_fails() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (id INT)").await;
    let insert = lake.prepare("INSERT INTO t VALUES (1)").await;
    lake.reopen().run("DROP TABLE t; CREATE TABLE t (id INT)").await;
    assert_error(&lines(insert).await.unwrap_err(), ErrorKind::Conflict, "has been dropped");
    assert_eq!(lake.one("SELECT count(*) FROM t").await, "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_appends_all_land_once_with_their_own_row_ids() {
    let lake = Lake::new();
    let attach = format!("ATTACH '{}' AS h (TYPE hadoop)", lake.folder.display());
    lake.run(&format!("{attach}; CREATE NAMESPACE h.db; CREATE TABLE h.db.t (id INT); CREATE TABLE t (id INT)")).await;
    for table in ["t", "h.db.t"] {
        let writer = |writer: usize| {
            let (lake, attach) = (lake.reopen(), attach.clone());
            tokio::spawn(async move {
                lake.run(&attach).await;
                for row in 0..8 {
                    lake.run(&format!("INSERT INTO {table} VALUES ({})", writer * 8 + row)).await;
                }
            })
        };
        futures::future::try_join_all((0..6).map(writer)).await.unwrap();
        let counts = format!(
            "SELECT count(*), count(DISTINCT id), count(DISTINCT _row_id), count(DISTINCT _last_updated_sequence_number) FROM {table}"
        );
        assert_eq!(lake.one(&counts).await, "48 48 48 48");
    }
    // The attempts that lost left nothing behind.
    assert_eq!((lake.files("t", ".metadata.json").len(), lake.files("t", ".parquet").len()), (49, 48));
}

#[tokio::test]
async fn a_statement_sees_one_snapshot_and_a_write_runs_once() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t AS SELECT 1 AS id; CREATE TEMPORARY VIEW v AS SELECT * FROM t").await;
    let (query, insert) =
        (lake.prepare("SELECT count(*) FROM t, v").await, lake.prepare("INSERT INTO t VALUES (2)").await);
    lines(insert.clone()).await.unwrap();
    assert_error(&lines(insert).await.unwrap_err(), ErrorKind::InvalidInput, "already run");
    assert_eq!(lines(query).await.unwrap(), ["1"]);
    assert_eq!(lake.one("SELECT count(*) FROM t, v").await, "4");
}

#[tokio::test]
async fn a_copied_warehouse_is_read_from_the_copy_and_never_touches_the_original() {
    let (original, copy, outside) = (Lake::new(), Lake::new(), Lake::new());
    original.run("CREATE TABLE t TBLPROPERTIES ('format-version' = '2') AS SELECT * FROM range(4); DELETE FROM t WHERE value = 1").await;
    original.run(&format!("CREATE TABLE far LOCATION '{}' AS SELECT 7 AS id", outside.folder.display())).await;
    original.run(&format!("CREATE NAMESPACE placed LOCATION '{}/inside'", original.folder.display())).await;
    copy_folder(&original.folder, &copy.folder);
    let before = (files_below(&original.folder), files_below(&outside.folder));
    for statement in [
        "INSERT INTO t VALUES (9)",
        "DELETE FROM far",
        "TRUNCATE t",
        "CREATE OR REPLACE TABLE t (a INT)",
        "DROP TABLE t PURGE",
        "DROP TABLE far PURGE",
    ] {
        assert_error(&copy.error(statement).await, ErrorKind::Unsupported, "copied or moved");
    }
    assert_eq!(
        copy.one("CREATE TABLE own AS SELECT * FROM far; INSERT INTO own VALUES (8); SELECT sum(id) FROM own").await,
        "15"
    );
    copy.run("CREATE TABLE placed.t (a INT)").await;
    assert!(copy.folder.join("inside/t/metadata").is_dir());
    assert_eq!((files_below(&original.folder), files_below(&outside.folder)), before);
    drop(original);
    let path = copy.folder.join("default/t");
    assert_eq!(
        copy.reopen()
            .one(&format!(
                "SELECT sum(value) FROM (SELECT * FROM t UNION ALL SELECT * FROM iceberg_scan('{}'))",
                path.display()
            ))
            .await,
        "10"
    );
}

#[tokio::test]
async fn purge_deletes_only_what_the_table_owns() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t TBLPROPERTIES ('write.metadata.previous-versions-max' = '1') AS SELECT * FROM range(4)")
        .await;
    lake.run(
        "DELETE FROM t WHERE value = 1; INSERT OVERWRITE t VALUES (1); INSERT INTO t VALUES (2); DROP TABLE t PURGE",
    )
    .await;
    assert!(!lake.folder.join("default/t").exists());

    lake.run("CREATE TABLE shared TBLPROPERTIES ('gc.enabled' = 'false') AS SELECT 1 AS id").await;
    let files = lake.files("shared", "");
    assert_error(&lake.error("DROP TABLE shared PURGE").await, ErrorKind::InvalidInput, "gc.enabled is false");
    assert_eq!((lake.files("shared", ""), lake.one("FROM shared").await), (files, "1".to_owned()));

    // Without PURGE the files stay, and a new table of that name gets a folder of its own.
    lake.run("CREATE TABLE kept AS SELECT 1 AS id; DROP TABLE kept").await;
    let files = lake.files("kept", "");
    lake.run("CREATE TABLE kept AS SELECT 2 AS id; DROP TABLE kept PURGE").await;
    assert_eq!((lake.files("kept", ""), files.len()), (files, 4));
}
