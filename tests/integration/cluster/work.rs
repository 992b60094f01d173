//! What runs on the executors, and what stays on the client.

use std::sync::Arc;

use nunatak::ErrorKind;
use nunatak::datafusion::arrow::datatypes::DataType;
use nunatak::datafusion::common::ScalarValue;
use nunatak::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use nunatak::datafusion::object_store::memory::InMemory;
use nunatak::datafusion::physical_plan::collect;
use nunatak::slt::Suite;

use super::Cluster;
use crate::shell::{run, wait_until};
use crate::support::{assert_error, files_below, mode_properties};

#[tokio::test(flavor = "multi_thread")]
async fn sql_tests() {
    let cluster = Cluster::start(&[1, 2]);
    let suite = Suite::new([concat!(env!("CARGO_MANIFEST_DIR"), "/sql-tests")]).with_cluster(&cluster.url);
    let report = suite.run().await.unwrap();
    assert!(report.is_success() && report.files().len() > 10, "{report}");
    for executor in &cluster.executors {
        for name in ["files_read", "files_written", "rows_removed_by_deletes"] {
            assert!(executor.counts(name).iter().sum::<usize>() > 0, "{name}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn scans_writes_and_compaction_run_on_the_executors() {
    let cluster = Cluster::start(&[1, 1]);
    let iceberg = |version, mode| format!("TBLPROPERTIES ({})", mode_properties(version, mode));
    let kinds = [
        (iceberg(3, "merge-on-read"), false),
        (iceberg(2, "merge-on-read"), false),
        (iceberg(3, "copy-on-write"), true),
        ("USING delta".to_owned(), false),
        ("USING delta TBLPROPERTIES ('delta.enableDeletionVectors' = 'false')".to_owned(), true),
    ];
    for (kind, copies) in kinds {
        let lake = cluster.lake();
        // The rows that executors wrote, and whether they read a file.
        let work = async |sql: &str| {
            let (written, read) = (cluster.total("rows_written"), cluster.total("files_read"));
            lake.run(sql).await;
            (cluster.total("rows_written") - written, cluster.total("files_read") > read)
        };
        let rows = |from: usize| format!("SELECT value AS id, 0 AS n FROM range({from}, {})", from + 100);
        assert_eq!(work(&format!("CREATE TABLE t {kind} AS {}", rows(0))).await, (100, false), "{kind}");
        assert_eq!(work(&format!("INSERT INTO t {}", rows(100))).await, (100, false), "{kind}");
        assert_eq!(work("DELETE FROM t WHERE id % 10 = 0").await, (if copies { 180 } else { 0 }, true), "{kind}");
        assert_eq!(work("UPDATE t SET n = 1 WHERE id % 10 = 1").await, (if copies { 180 } else { 20 }, true), "{kind}");
        let merge = "MERGE INTO t USING range(201) ON id = value WHEN MATCHED THEN UPDATE SET n = n + 10 \
                     WHEN NOT MATCHED AND value = 200 THEN INSERT VALUES (value, 100)";
        assert_eq!(work(merge).await, (181, true), "{kind}");
        assert_eq!(
            work("CALL system.rewrite_data_files('t', options => map('rewrite-all', 'true'))").await,
            (181, true)
        );
        assert_eq!(work("OPTIMIZE t ZORDER BY (id, n)").await, (181, true), "{kind}");
        let answer = "SELECT count(*), sum(id), sum(n) FROM t";
        assert_eq!(work(answer).await, (0, true), "{kind}");
        assert_eq!([lake.one(answer).await, lake.reopen().one(answer).await], ["181 18200 1920"; 2], "{kind}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_of_a_few_rows_shuffles_only_their_partners_unless_those_could_change() {
    let cluster = Cluster::start(&[1, 1]);
    let lake = cluster.lake();
    lake.run("CREATE TABLE t AS SELECT value AS id, 0 AS n FROM range(5000)").await;
    lake.run("CREATE TABLE s AS SELECT nullif(value, 0) * 1000 AS k FROM range(7)").await;
    let merge = |source: &str| {
        format!(
            "MERGE INTO t USING {source} ON id = k WHEN MATCHED THEN UPDATE SET n = n + 1 \
             WHEN NOT MATCHED THEN INSERT VALUES (k, 100)"
        )
    };
    assert!(lake.physical_plan(&merge("s")).await.contains("RightSemi"));
    lake.run(&merge("s")).await;
    assert_eq!(lake.one("SELECT count(*), count(id), sum(n) FROM t").await, "5003 5002 304");
    for source in ["(SELECT k FROM s WHERE random() < 0.5)", "(SELECT k FROM s LIMIT 3)"] {
        assert!(!lake.physical_plan(&merge(source)).await.contains("RightSemi"), "{source}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_that_share_a_file_give_it_one_vector() {
    let cluster = Cluster::start(&[1, 1]);
    let lake = cluster.lake();
    lake.run("CREATE TABLE t AS SELECT value AS id FROM range(1000)").await;
    // The join deals the file's rows out to four tasks.
    let delete = "DELETE FROM t WHERE NOT EXISTS (SELECT 1 FROM range(0, 1000, 3) WHERE value = id)";
    lake.run("SET datafusion.optimizer.join_reordering = false").await;
    assert!(lake.metric(delete, "tasks").await.0 >= 4);
    assert_eq!(lake.run("SELECT record_count FROM t.delete_files").await, ["666"]);
    assert_eq!(lake.one("SELECT count(*), max(id % 3) FROM t").await, "334 0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tasks_plan_lists_only_its_own_files() {
    let cluster = Cluster::start(&[1]);
    let (lake, mut largest) = (cluster.lake(), Vec::new());
    lake.run("SET datafusion.execution.target_partitions = 1").await;
    for files in [256, 1024] {
        let create =
            format!("CREATE TABLE t{files} PARTITIONED BY (id) AS SELECT value AS id, 1 AS n FROM range({files})");
        lake.reopen().run(&create).await;
        let before = cluster.executors[0].counts("plan_bytes").len();
        assert_eq!(lake.one(&format!("SELECT sum(n) FROM t{files}")).await, files.to_string());
        assert_eq!(cluster.executors[0].counts("files_read")[before..], vec![256; files / 256]);
        largest.push(cluster.executors[0].counts("plan_bytes")[before..].iter().copied().max().unwrap());
    }
    assert!(largest[0] > 10_000 && largest[1] < largest[0] * 11 / 10, "{largest:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_after_a_shuffle_does_not_grow_with_the_tasks_before_it() {
    let cluster = Cluster::start(&[1]);
    let (lake, executor, mut largest) = (cluster.lake(), &cluster.executors[0], Vec::new());
    lake.reopen().run("CREATE TABLE t PARTITIONED BY (id) AS SELECT value AS id, 1 AS k FROM range(40)").await;
    for scans in [2, 40] {
        lake.run(&format!("SET datafusion.execution.target_partitions = {scans}")).await;
        let before = executor.counts("plan_bytes").len();
        assert_eq!(lake.one("SELECT count(*) FROM t GROUP BY k").await, "40");
        assert_eq!(executor.counts("files_read")[before..][..scans], vec![40 / scans; scans]);
        largest.push(executor.counts("plan_bytes")[before + scans..].iter().copied().max().unwrap());
    }
    assert!(largest[1] < largest[0] * 11 / 10, "{largest:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_joins_keys_rule_out_files_on_the_executors() {
    let cluster = Cluster::start(&[1]);
    let lake = cluster.lake();
    lake.run("CREATE TABLE facts PARTITIONED BY (day) AS SELECT value % 40 AS day, value AS n FROM range(4000)").await;
    lake.run("CREATE TABLE days AS SELECT value AS day, value % 40 = 7 AS is_wanted FROM range(40)").await;
    let join = "SELECT count(n) FROM facts JOIN days USING (day) WHERE is_wanted";
    assert_eq!(lake.one(join).await, "100");
    assert_eq!((cluster.total("files_read"), cluster.total("files_skipped_at_run_time")), (2, 39));
    let plan = lake.run(&format!("EXPLAIN ANALYZE {join}")).await.join("");
    assert!(plan.contains("files_skipped_at_run_time=39"), "{plan}");
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_says_what_stays_on_the_client() {
    let cluster = Cluster::start(&[1]);
    let lake = cluster.lake();
    // It has the name of one that executors have.
    let seven = |_: &[ColumnarValue]| Ok(ScalarValue::from(7_i64).into());
    let own = create_udf("abs", vec![DataType::Int64], DataType::Int64, Volatility::Immutable, Arc::new(seven));
    lake.session.context().register_udf(own);
    lake.session.context().register_object_store(&"s3://private".parse().unwrap(), Arc::new(InMemory::new()));
    lake.run("CREATE TABLE t AS SELECT value AS id FROM range(3)").await;
    lake.run("CREATE TABLE private LOCATION 's3://private/t' AS FROM t").await;
    let csv = lake.folder.join("ids.csv");
    std::fs::write(&csv, "id\n1\n2\n").unwrap();
    let recursive =
        "WITH RECURSIVE r AS (SELECT max(id) AS n FROM t UNION ALL SELECT n - id FROM r, t WHERE id = 1 AND n > 0)";
    for (sql, answer, reason, uses_cluster) in [
        ("SELECT 1", "1", "it reads no table", false),
        ("SELECT sum(abs(id)) FROM t", "21", "executors lack the function abs", true),
        ("SELECT sum(id) FROM private", "3", "executors lack the application's object store", false),
        (
            &format!("SELECT sum(id) FROM t JOIN '{}' USING (id)", csv.display()),
            "3",
            "its rows are sent with the plan",
            true,
        ),
        (&format!("{recursive} SELECT sum(n) FROM r"), "3", "executors do not run StreamingTableExec", true),
    ] {
        let plan = lake.run(&format!("EXPLAIN {sql}")).await.pop().unwrap();
        assert!(plan.contains(&format!("ClientExec: on the client ({reason})")), "{plan}");
        assert_eq!(plan.contains(&format!("ClusterExec: on the executors of {}", cluster.url)), uses_cluster, "{plan}");
        let tasks = cluster.total("plan_bytes");
        assert_eq!(lake.one(sql).await, answer);
        assert_eq!(cluster.total("plan_bytes") > tasks, uses_cluster, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_can_be_placed_twice() {
    let cluster = Cluster::start(&[1]);
    let lake = cluster.lake();
    lake.run("CREATE TABLE t AS FROM range(7)").await;
    let (state, query) = lake.session.sql("SELECT value % 2 AS k FROM t GROUP BY k").await.unwrap().into_parts();
    let (plan, placement) = (state.create_physical_plan(&query).await.unwrap(), state.physical_optimizers().last());
    let plan = placement.unwrap().optimize(plan, state.config_options()).unwrap();
    let batches = collect(plan, state.task_ctx()).await.unwrap();
    assert_eq!((batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), cluster.total("files_read")), (2, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tasks_error_keeps_its_kind_and_words() {
    let cluster = Cluster::start(&[1]);
    let lake = cluster.lake();
    lake.run("CREATE TABLE t (id INT NOT NULL); INSERT INTO t VALUES (1)").await;
    let words = r#"a "b" \ [ü] 100%"#;
    let failing = format!("SELECT raise_error('{words}' || id) FROM t");
    assert_eq!(lake.error(&failing).await.to_string(), lake.reopen().error(&failing).await.to_string());
    assert_error(&lake.error("UPDATE t SET id = NULL").await, ErrorKind::InvalidInput, "NOT NULL");
    let [file] = lake.files("t", ".parquet").try_into().unwrap();
    std::fs::remove_file(&file).unwrap();
    assert_error(&lake.error("FROM t").await, ErrorKind::NotFound, file.to_str().unwrap());
}

#[test]
fn the_shell_reads_parquet_files_there_and_leaves_no_shuffle_behind() {
    let (cluster, folder) = (Cluster::start(&[1]), tempfile::tempdir().unwrap());
    let script = "COPY (SELECT value % 3 AS k, value AS n FROM range(9)) TO 'rows' STORED AS PARQUET PARTITIONED BY (k); \
                  CREATE TABLE t AS FROM 'rows' WHERE n > 0; SELECT k, sum(n) AS n FROM t GROUP BY k ORDER BY k";
    let (code, rows, error) = run(folder.path(), &["--cluster", &cluster.url, "--format=csv", "-c", script]);
    assert!(code == 0 && rows.ends_with("k,n\n0,9\n1,12\n2,15\n"), "{rows}{error}");
    assert_eq!(cluster.total("rows_written"), 8);
    wait_until(|| files_below(cluster.folder.path()).len() == 2);
}
