//! Compaction, expiry and orphan removal, and the files that they leave.

use std::path::Path;
use std::time::{Duration, SystemTime};

use nunatak::ErrorKind;

use crate::support::{Lake, MODES, assert_error, copy_folder, files_below, lines, mode_properties};

const FOREVER: &str = "TIMESTAMP '2999-01-01'";

pub fn plant(path: &Path, hours_old: u64) -> String {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = std::fs::File::options().create(true).append(true).open(path).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(hours_old * 3600)).unwrap();
    path.to_str().unwrap().to_owned()
}

fn age_everything(lake: &Lake) {
    files_below(&lake.folder).iter().for_each(|file| drop(plant(file, 100)));
}

#[tokio::test]
async fn a_write_that_loses_to_a_compaction_runs_again() {
    for (version, mode) in MODES {
        let lake = Lake::new();
        lake.run(&format!(
            "CREATE TABLE t TBLPROPERTIES ({}) AS FROM range(4); INSERT INTO t VALUES (4), (5)",
            mode_properties(version, mode)
        ))
        .await;
        let planned =
            [lake.prepare("DELETE FROM t WHERE value = 1").await, lake.prepare("INSERT INTO t VALUES (6)").await];
        lake.run("DELETE FROM t WHERE value = 4; CALL system.rewrite_data_files('t', options => map('min-input-files', '2'))").await;
        assert_eq!(lake.one("SELECT count(*) FROM t.files").await, "1");
        for write in planned {
            assert!(lines(write).await.unwrap()[0].starts_with("1 "));
        }
        assert_eq!(lake.run("FROM t ORDER BY 1").await, ["0", "2", "3", "5", "6"]);
    }
}

#[tokio::test]
async fn compaction_fills_files_of_the_target_size_in_parts() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (id BIGINT, s STRING) PARTITIONED BY (bucket(4, id))").await;
    for start in (0..6).map(|turn| turn * 8000) {
        lake.run(&format!("INSERT INTO t SELECT value, md5(value::STRING) FROM range({start}, {start} + 8000)")).await;
    }
    let options = "map('target-file-size-bytes', '100000', 'partial-progress.enabled', 'true', 'partial-progress.max-commits', '2')";
    assert!(lake.one(&format!("CALL system.rewrite_data_files('t', options => {options})")).await.starts_with("24 8 "));
    assert_eq!(lake.one("SELECT count(*) FROM t.snapshots WHERE operation = 'replace'").await, "2");
    assert_eq!(lake.one("SELECT count(*) FROM t.files WHERE file_size_in_bytes BETWEEN 75000 AND 180000").await, "8");
    assert_eq!(lake.one("SELECT count(DISTINCT id), count(*) FROM t WHERE s = md5(id::STRING)").await, "48000 48000");
    assert!(lake.one(&format!("CALL system.rewrite_data_files('t', options => {options})")).await.starts_with("0 0 "));
}

#[tokio::test]
async fn a_z_order_prunes_by_each_of_its_columns() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t AS SELECT value % 512 AS x, 'key ' || (1000 + value / 512) AS y, md5(value::STRING) AS s FROM range(262144) ORDER BY s").await;
    lake.run("CALL system.rewrite_data_files('t', 'sort', 'zorder(x, y)', map('rewrite-all', 'true', 'target-file-size-bytes', '200000'))").await;
    for filter in ["x = 77", "y = 'key 1400'"] {
        let query = format!("SELECT count(s) FROM t WHERE {filter}");
        let (kept, all) = lake.metric(&query, "files").await;
        assert!(all >= 16 && kept * 2 <= all, "{filter} reads {kept} of {all}");
        assert_eq!(lake.one(&query).await, "512");
    }
}

#[tokio::test]
async fn a_table_that_optimizes_itself_keeps_few_files() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (id INT) TBLPROPERTIES ('nunatak.auto-optimize' = 'true')").await;
    for id in 0..40 {
        let insert = format!("INSERT INTO t WITH ('idempotency-key' = '{id}') VALUES ({id})");
        lake.run(&if id < 20 { insert } else { format!("BEGIN; {insert}; COMMIT") }).await;
    }
    assert_eq!(lake.one("SELECT count(*), sum(id), (SELECT count(*) FROM t.files) FROM t").await, "40 780 10");
    let replaced =
        "SELECT count(*), count(summary['nunatak.idempotency-key']) FROM t.snapshots WHERE operation = 'replace'";
    assert_eq!(lake.one(replaced).await, "2 0");
}

#[tokio::test]
async fn expiry_keeps_what_each_ref_asks_for_and_deletes_the_rest() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t AS FROM range(4); ALTER TABLE t CREATE TAG first; ALTER TABLE t CREATE BRANCH b WITH SNAPSHOT RETENTION 2 SNAPSHOTS;
         INSERT OVERWRITE t.branch_b VALUES (10); INSERT OVERWRITE t.branch_b VALUES (11); INSERT OVERWRITE t.branch_b VALUES (12);
         INSERT OVERWRITE t VALUES (20), (21); ALTER TABLE t CREATE TAG brief RETAIN 1 MINUTES; CALL system.compute_table_stats('t');
         INSERT INTO t VALUES (22), (23); DELETE FROM t WHERE value % 2 = 0; DELETE FROM t WHERE value = 21",
    )
    .await;
    let lake = lake.edit_metadata("t", |table| table["refs"]["brief"]["max-ref-age-ms"] = 1.into());
    let (before, planned) = (files_below(&lake.folder), lake.run("VACUUM t RETAIN 0 HOURS DRY RUN").await);
    assert_eq!(files_below(&lake.folder), before);
    assert_eq!(lake.run("VACUUM t RETAIN 0 HOURS").await, planned);
    let count = |kind: &str| planned.iter().filter(|row| row.starts_with(kind)).count();
    // Of two data files' vectors, one has gone with its file and one is still needed.
    assert_eq!(["tag brief", "snapshot ", "data file", "position", "statistics"].map(count), [1, 4, 2, 1, 1]);

    let (lake, mut contents) = (lake.reopen(), Vec::new());
    for id in lake.run("SELECT snapshot_id FROM t.snapshots").await {
        contents.push(lake.one(&format!("SELECT sum(value) FROM t VERSION AS OF {id}")).await);
    }
    assert_eq!(contents, ["6", "11", "12", "23"]);
    let orphans = lake.run(&format!("CALL system.remove_orphan_files('t', {FOREVER}, dry_run => true)")).await;
    assert_eq!((orphans, lake.run("VACUUM t RETAIN 0 HOURS").await), (vec![], vec![]));
    let head = lake.one("SELECT snapshot_id FROM t.refs WHERE name = 'first'").await;
    let error = lake.error(&format!("CALL system.expire_snapshots('t', snapshot_ids => ARRAY({head}))")).await;
    assert_error(&error, ErrorKind::InvalidInput, "the tag first points to it");
}

#[tokio::test]
async fn only_old_files_that_nothing_names_are_orphans() {
    let lake = Lake::new();
    lake.run(&format!(
        "ATTACH '{}' AS h (TYPE hadoop); CREATE NAMESPACE h.default; CREATE TABLE h.default.t AS FROM range(4)",
        lake.folder.display()
    ))
    .await;
    lake.run("USE h.default; DELETE FROM t WHERE value = 1; CALL system.compute_table_stats('t')").await;
    // Other engines spell the same locations differently.
    let (folder, newest) = (lake.folder.join("default/t"), lake.files("t", ".metadata.json").pop().unwrap());
    let respelled = std::fs::read_to_string(&newest)
        .unwrap()
        .replace("\":\"/", "\":\"file:///")
        .replace("/metadata/", "//metadata/");
    std::fs::write(newest, respelled).unwrap();
    age_everything(&lake);
    let (old, day_old) =
        (plant(&folder.join("data/x=1/old.parquet"), 100), plant(&folder.join("metadata/old.avro"), 30));
    plant(&folder.join("data/young.parquet"), 23);
    plant(&folder.join("_SUCCESS"), 100);
    let count = files_below(&lake.folder).len();

    assert_eq!(lake.run("CALL system.remove_orphan_files('t', dry_run => true)").await, [&*old]);
    assert_eq!(files_below(&lake.folder).len(), count);
    assert_eq!(lake.run("CALL system.remove_orphan_files('t')").await, [old]);
    assert_eq!(lake.run("VACUUM t").await, [format!("orphan {day_old}")]);
    assert_eq!(files_below(&lake.folder).len(), count - 2);
    assert_eq!(lake.reopen().one(&format!("SELECT sum(value) FROM iceberg_scan('{}')", folder.display())).await, "5");
}

#[tokio::test]
async fn nothing_is_deleted_where_there_is_doubt() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t AS SELECT 1 AS id; INSERT OVERWRITE t VALUES (2); CREATE TABLE u AS FROM t; INSERT INTO u VALUES (3)").await;
    copy_folder(&lake.folder.join("default/u"), &lake.folder.join("default/t/inner"));
    std::fs::remove_file(&lake.files("u", "-m0.avro")[0]).unwrap();
    age_everything(&lake);
    let (lake, before) = (lake.reopen(), files_below(&lake.folder));
    for (table, kind, cause) in
        [("t", ErrorKind::InvalidInput, "holds another table's"), ("u", ErrorKind::NotFound, "-m0.avro")]
    {
        for statement in
            [format!("VACUUM {table} RETAIN 0 HOURS"), format!("CALL system.remove_orphan_files('{table}')")]
        {
            assert_error(&lake.error(&statement).await, kind, cause);
        }
    }
    assert_eq!(files_below(&lake.folder), before);
}

#[tokio::test]
async fn imported_files_are_read_in_place_and_never_deleted() {
    let (lake, source) = (Lake::new(), Lake::new());
    let folder = source.folder.display();
    lake.run(&format!("COPY (SELECT value AS id, 'r/' || (value % 2) AS region FROM range(6)) TO '{folder}/' STORED AS PARQUET PARTITIONED BY (region)")).await;
    plant(&source.folder.join("_SUCCESS"), 0);
    let (originals, add) =
        (files_below(&source.folder), |rest: &str| format!("CALL system.add_files('t', '`parquet`.`{folder}`'{rest})"));
    lake.run("CREATE TABLE t (region STRING, id BIGINT)").await;
    assert_error(&lake.error(&add("")).await, ErrorKind::InvalidInput, "only its folder has the column region");
    lake.run("DROP TABLE t; CREATE TABLE t (region STRING, id STRING) PARTITIONED BY (region)").await;
    assert_error(&lake.error(&add("")).await, ErrorKind::InvalidInput, "column id");
    lake.run("DROP TABLE t; CREATE TABLE t (region STRING, id BIGINT) PARTITIONED BY (region)").await;

    assert_eq!(lake.one(&add(", map('region', 'r/1')")).await, "1 1");
    assert_error(&lake.error(&add("")).await, ErrorKind::InvalidInput, "already has");
    assert_eq!(lake.one(&add(", map('region', 'r/0')")).await, "1 1");
    lake.run("ALTER TABLE t RENAME COLUMN id TO n; DELETE FROM t WHERE n = 3").await;
    assert_eq!(lake.metric("FROM t WHERE n = 5", "files").await, (1, 2));
    lake.run("OPTIMIZE t; VACUUM t RETAIN 0 HOURS").await;
    assert_eq!(lake.run("SELECT region, sum(n) FROM t GROUP BY 1 ORDER BY 1").await, ["r/0 6", "r/1 6"]);
    lake.run("DROP TABLE t PURGE").await;
    assert_eq!(files_below(&source.folder), originals);
}

#[tokio::test]
async fn a_copy_is_writable_once_relocated_and_leaves_the_original_alone() {
    for version in [2, 3] {
        let (original, warehouse, elsewhere) = (Lake::new(), Lake::new(), Lake::new());
        original
            .run(&format!(
                "CREATE TABLE t TBLPROPERTIES ('format-version' = '{version}') AS FROM range(6); ALTER TABLE t CREATE TAG whole;
                 DELETE FROM t WHERE value = 1; CALL system.compute_table_stats('t'); UPDATE t SET value = 20 WHERE value = 2"
            ))
            .await;
        let query = "SELECT value, _row_id, _last_updated_sequence_number FROM t ORDER BY 1";
        let (rows, files) = (original.run(query).await, files_below(&original.folder));
        assert_error(
            &original.error("CALL system.relocate('t')").await,
            ErrorKind::InvalidInput,
            "it is where its metadata says",
        );
        let register = |file: &Path| format!("CALL system.register_table('t', '{}')", file.display());
        let again = register(&original.files("t", ".metadata.json").pop().unwrap()).replace("'t'", "'twin'");
        assert_error(&original.error(&again).await, ErrorKind::InvalidInput, "two tables must not share a folder");

        copy_folder(&original.folder, &warehouse.folder);
        copy_folder(&original.folder.join("default/t"), &elsewhere.folder.join("default/t"));
        assert!(
            elsewhere.one(&register(&elsewhere.files("t", ".metadata.json").pop().unwrap())).await.ends_with(" 7 2")
        );
        for copy in [&warehouse, &elsewhere] {
            assert_error(&copy.error("DELETE FROM t").await, ErrorKind::Unsupported, "copied or moved");
            assert!(
                copy.one("CALL system.relocate('t')").await.ends_with(&format!(" {}/default/t", copy.folder.display()))
            );
            assert_eq!(copy.reopen().run(query).await, rows);
            assert_eq!(copy.one("SELECT count(*) FROM t.tag_whole").await, "6");
            copy.run(
                "DELETE FROM t WHERE value = 3; ALTER TABLE t DROP TAG whole; OPTIMIZE t; VACUUM t RETAIN 0 HOURS",
            )
            .await;
        }
        assert_eq!((original.reopen().run(query).await, files_below(&original.folder)), (rows, files));
        drop(original);
        for copy in [warehouse, elsewhere] {
            assert_eq!(copy.reopen().one("SELECT sum(value) FROM t").await, "29");
        }
    }
}

#[tokio::test]
async fn a_table_that_two_catalogs_commit_to_is_not_cleaned() {
    for catalog in ["main", "h"] {
        let (original, second) = (Lake::new(), Lake::new());
        let attach = format!("ATTACH '{}' AS h (TYPE hadoop); CREATE NAMESPACE h.default", original.folder.display());
        original
            .run(&format!("CREATE NAMESPACE other; {attach}; CREATE TABLE {catalog}.default.t AS FROM range(2)"))
            .await;
        let file = original.files("t", ".metadata.json").pop().unwrap();
        second.run(&format!("CALL system.register_table('t', '{}')", file.display())).await;
        age_everything(&original);
        assert_error(&second.error("VACUUM t").await, ErrorKind::InvalidInput, "gc.enabled is false");
        second.run("ALTER TABLE t SET TBLPROPERTIES ('gc.enabled' = 'true')").await;

        original.run(&format!("INSERT INTO {catalog}.default.t VALUES (2)")).await;
        age_everything(&original);
        let before = files_below(&original.folder);
        assert_error(&second.error("VACUUM t").await, ErrorKind::InvalidInput, "another catalog may have committed");
        assert_eq!(files_below(&original.folder), before);
    }
}

#[tokio::test]
async fn versions_that_left_the_log_or_came_with_a_copy_are_orphans() {
    let (original, copy) = (Lake::new(), Lake::new());
    original
        .run(&format!(
            "ATTACH '{}' AS h (TYPE hadoop); CREATE NAMESPACE h.default; USE h.default;
             CREATE TABLE t TBLPROPERTIES ('write.metadata.previous-versions-max' = '1') AS FROM range(2); {}",
            original.folder.display(),
            "INSERT INTO t VALUES (2);".repeat(4)
        ))
        .await;
    copy_folder(&original.folder.join("default/t"), &copy.folder.join("default/t"));
    let file = copy.folder.join("default/t/metadata/v5.metadata.json");
    copy.run(&format!("CALL system.register_table('t', '{}'); CALL system.relocate('t')", file.display())).await;
    for (lake, versions) in [(original, 3), (copy, 5)] {
        age_everything(&lake);
        let removed = lake.run("VACUUM t").await;
        assert_eq!(removed.iter().filter(|file| file.ends_with(".metadata.json")).count(), versions, "{removed:?}");
        assert_eq!(lake.one("SELECT sum(value) FROM t").await, "9");
    }
}

#[tokio::test]
async fn no_procedure_takes_or_deletes_another_tables_files() {
    let lake = Lake::new();
    let (outer, backup) = (lake.folder.join("default/t"), lake.folder.join("backup.metadata.json"));
    let inner = outer.join("inner").display().to_string();
    // We refuse to make a table inside another, but other engines don't.
    let other = Lake::new();
    other.run("CREATE TABLE u AS FROM range(3)").await;
    lake.run("CREATE TABLE t AS FROM range(2)").await;
    copy_folder(&other.folder.join("default/u"), &outer.join("inner"));
    let inner_files = files_below(&outer.join("inner"));
    lake.run("CREATE TABLE w (value BIGINT)").await;
    std::fs::copy(&lake.files("w", ".metadata.json")[0], &backup).unwrap();
    age_everything(&lake);
    for (call, cause) in [
        (format!("remove_orphan_files('t', location => '{inner}/data')"), "holds another table's"),
        (format!("add_files('w', '`parquet`.`{inner}/data`')"), "is a part of the table at"),
        (format!("register_table('old', '{}')", backup.display()), "two tables must not share a folder"),
    ] {
        assert_error(&lake.error(&format!("CALL system.{call}")).await, ErrorKind::InvalidInput, cause);
    }
    assert_eq!(files_below(&outer.join("inner")), inner_files);
}

#[tokio::test]
async fn a_transaction_whose_files_were_cleaned_away_does_not_commit() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t AS FROM range(2); BEGIN; INSERT INTO t VALUES (2)").await;
    age_everything(&lake);
    lake.reopen().run("VACUUM t").await;
    assert_error(&lake.error("COMMIT").await, ErrorKind::Conflict, "removed as an orphan");
    assert_eq!(lake.run("FROM t ORDER BY 1").await, ["0", "1"]);
}

#[tokio::test]
async fn a_file_that_would_be_misread_is_not_imported() {
    for (columns, folder, row, outcome) in [
        ("n BIGINT, p BIGINT", "p=1", "7 AS n, 1 AS p", Ok("7 1")),
        ("n BIGINT, p STRING", "p=a", "7 AS n, 'a' AS p", Ok("7 a")),
        ("n BIGINT, p BIGINT", "p=1", "7 AS n, 2 AS p", Err("another p than its folder says")),
        ("n BIGINT, p BIGINT", "p=1", "7 AS n, CAST(NULL AS BIGINT) AS p", Err("another p than its folder says")),
        ("n INT, p BIGINT", "p=1", "9999999999 AS n", Err("stores it as Int64")),
        ("n BIGINT, p BIGINT NOT NULL", "p=__HIVE_DEFAULT_PARTITION__", "7 AS n", Err("its folder says NULL")),
        ("n STRUCT<a: INT NOT NULL>, p INT", "p=1", "{a: CAST(NULL AS INT)} AS n", Err("may have a NULL")),
    ] {
        let lake = Lake::new();
        let (real, linked) = (lake.folder.join("real"), lake.folder.join("linked"));
        [&real, &linked].into_iter().try_for_each(std::fs::create_dir_all).unwrap();
        std::os::unix::fs::symlink(&real, linked.join(folder)).unwrap();
        lake.run(&format!("COPY (SELECT {row}) TO '{}/a.parquet'", real.display())).await;
        lake.run(&format!("CREATE TABLE t ({columns}) PARTITIONED BY (p)")).await;
        let script = format!("CALL system.add_files('t', '`parquet`.`{}`'); FROM t", linked.display());
        match outcome {
            Ok(row) => assert_eq!(lake.one(&script).await, row),
            Err(cause) => assert_error(&lake.error(&script).await, ErrorKind::InvalidInput, cause),
        }
    }
}
