//! Work that is not done twice: WITH queries and views that are shared, and columns that are decoded already.

use std::sync::Arc;

use nunatak::datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool};
use nunatak::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use nunatak::datafusion::physical_plan::common::collect;

use crate::support::{Lake, state};

const SALES: &str = "
    CREATE TABLE sales PARTITIONED BY (year) AS SELECT value % 4 AS year, value % 3 AS shop, value AS n FROM range(24);
    CREATE VIEW totals AS SELECT year, shop, sum(n) AS n FROM sales GROUP BY year, shop";

#[tokio::test]
async fn an_aggregate_that_is_used_twice_is_computed_once_for_the_rows_that_are_wanted() {
    for lake in [Lake::new(), Lake::without_memory_for(state(), "SharedRows")] {
        lake.run(SALES).await;
        let growth = "SELECT sum(b.n - a.n) FROM totals a JOIN totals b USING (shop) WHERE a.year = 1 AND b.year = 2";
        for query in [
            growth.to_owned(),
            format!("WITH totals AS (SELECT year, shop, sum(n) AS n FROM sales GROUP BY ALL) {growth}"),
        ] {
            assert_eq!(lake.one(&query).await, "6");
            assert_eq!(lake.metric(&query, "files").await, (2, 4), "{}", lake.physical_plan(&query).await);
        }
    }
}

#[tokio::test]
async fn readers_with_unlike_filters_or_of_other_versions_are_not_shared() {
    let lake = Lake::new();
    lake.run(SALES).await;
    let query = "SELECT count(*) FROM totals a, totals b WHERE a.year = 1 AND b.shop = 2";
    assert_eq!(lake.one(query).await, "12");
    assert!(!lake.physical_plan(query).await.contains("SharedExec"));

    lake.run("ALTER TABLE sales CREATE TAG old; DELETE FROM sales WHERE n > 2").await;
    lake.run("CREATE VIEW before AS SELECT sum(n) AS n FROM sales VERSION AS OF 'old'").await;
    lake.run("CREATE VIEW after AS SELECT sum(n) AS n FROM sales").await;
    assert_eq!(lake.one("FROM before, after").await, "276 3");
}

#[tokio::test]
async fn sharing_keeps_each_readers_fields_and_guards() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t AS SELECT value AS v, value % 5 AS k, {'a': value % 3, 'b': value % 2} AS s FROM range(20)",
    )
    .await;
    let fields = "WITH c AS (SELECT s, row_number() OVER (ORDER BY v) AS n FROM t) \
                  SELECT sum(x.s.a), sum(y.s.b) FROM c x JOIN c y ON x.n = y.n + 1";
    assert_eq!(lake.one(fields).await, "19 9");
    let unshared =
        "SELECT sum(r.v) FROM t r JOIN (SELECT s.a AS a FROM t) f ON f.a = r.s.a WHERE r.s.b IN (SELECT s.b FROM t)";
    assert_eq!(lake.one(unshared).await, "1273");
    let guarded = "WITH c AS (SELECT k, sum(v / k) AS r, count(*) AS n FROM t GROUP BY k) \
                   SELECT (SELECT sum(r) FROM c WHERE k <> 0), (SELECT sum(n) FROM c)";
    assert_eq!(lake.one(guarded).await, "75 20");
}

#[tokio::test]
async fn a_window_reads_no_further_than_a_limit_needs() {
    let query = "WITH RECURSIVE f(a, b) AS (SELECT 1, 1 UNION ALL SELECT b, a + b FROM f) SELECT a, lag(a) OVER () FROM f LIMIT 3";
    assert_eq!(Lake::new().run(query).await, ["1 NULL", "1 1", "2 1"]);
}

#[tokio::test]
async fn a_filtered_rank_drops_rows_before_the_sort() {
    let query =
        "SELECT value FROM range(99) QUALIFY row_number() OVER (PARTITION BY value % 2 ORDER BY -value) = 1 ORDER BY 1";
    for lake in [Lake::new(), Lake::without_memory_for(state(), "FirstRows")] {
        assert_eq!(lake.run(query).await, ["97", "98"]);
        assert!(lake.physical_plan(query).await.contains("first_rows=1"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_groups_are_found_without_keeping_all() {
    for lake in [Lake::new(), Lake::without_memory_for(state(), "TopGroups")] {
        lake.run("SET datafusion.execution.batch_size = 10").await;
        let rows = "SELECT value % 100 AS k, 'k' || value % 100 AS word, nullif(value, 950) AS n FROM range(1000)";
        lake.run(&format!("CREATE TABLE t AS {rows}")).await;
        for (query, expected, drops) in [
            ("SELECT k, count(*), max(n) FROM t GROUP BY k ORDER BY k LIMIT 2", ["0 10 900", "1 10 901"], true),
            // The cast could fail on the total of a group that has lost rows.
            ("SELECT k, CAST(sum(n) AS INT) FROM t GROUP BY k ORDER BY k LIMIT 2", ["0 4500", "1 4510"], false),
            ("SELECT DISTINCT word FROM t ORDER BY word DESC LIMIT 2", ["k99", "k98"], true),
            ("SELECT k, min(n) FROM t GROUP BY k ORDER BY 2 LIMIT 2", ["0 0", "1 1"], true),
            // The group 50 would come first if it kept only its NULL.
            ("SELECT k, min(n) FROM t GROUP BY k ORDER BY 2 NULLS FIRST LIMIT 2", ["0 0", "1 1"], false),
            ("SELECT k, max(n) FROM t GROUP BY k ORDER BY 2 LIMIT 2", ["50 850", "0 900"], false),
            ("SELECT k, min(n), count(*) FROM t GROUP BY k ORDER BY 2 LIMIT 2", ["0 0 10", "1 1 10"], false),
            ("SELECT k FROM t GROUP BY k HAVING max(n) > 990 ORDER BY k LIMIT 2", ["91", "92"], false),
            ("SELECT k, 9 / (count(*) - 1) FROM t GROUP BY k ORDER BY k LIMIT 2", ["0 1", "1 1"], false),
        ] {
            assert_eq!(lake.run(query).await, expected, "{query}");
            let plan = lake.physical_plan(query).await;
            assert_eq!(plan.contains("top_groups=2"), drops, "{plan}");
        }
    }
}

#[tokio::test]
async fn extremes_come_from_statistics_only_where_those_are_exact() {
    for format in ["iceberg", "delta"] {
        let lake = Lake::new();
        let columns = "value % 3 AS p, nullif(value, 0) AS n, DATE '2026-01-01' + CAST(value AS INT) AS day, \
                       to_timestamp_micros(value) AS at, repeat('z', 40) || value AS word";
        lake.run(&format!("CREATE TABLE t USING {format} PARTITIONED BY (p) AS SELECT {columns} FROM range(9)")).await;
        let check = async |query: &str, expected: &str, reads: bool| {
            assert_eq!(lake.one(query).await, expected, "{format}: {query}");
            assert_eq!(lake.physical_plan(query).await.contains("DataSourceExec"), reads, "{format}: {query}");
        };
        check("SELECT min(n), max(day), max(p), count(*) FROM t", "1 2026-01-09 2 9", false).await;
        check("SELECT min(n), max(n), count(*) FROM t WHERE p = 0", "3 6 3", false).await;
        check("SELECT max(n), count(*) FROM t WHERE p = 7", "NULL 0", false).await;
        check("SELECT max(n) FROM t WHERE n < 5", "4", true).await;
        check("SELECT max(n) FILTER (WHERE p = 0) FROM t", "6", true).await;
        check("SELECT max(n), count(n) FROM t", "8 8", true).await;
        check("SELECT max(n) FROM (SELECT * FROM t ORDER BY n LIMIT 2)", "2", true).await;
        check("SELECT max(at) FROM t", "1970-01-01T00:00:00.000008Z", true).await;
        check("SELECT length(max(word)) FROM t", "41", true).await;
        lake.run("ALTER TABLE t ADD COLUMN late INT; INSERT INTO t (p, late) VALUES (1, 5)").await;
        assert_eq!(lake.one("SELECT min(late), max(n) FROM t").await, "5 8");
        lake.run("DELETE FROM t WHERE n = 8").await;
        check("SELECT max(n) FROM t", "7", true).await;
    }
}

#[tokio::test]
async fn statistics_say_nothing_of_the_lineage_that_rows_inherit() {
    let lake = Lake::new();
    lake.run("SET datafusion.execution.target_partitions = 1").await;
    lake.run("CREATE TABLE t TBLPROPERTIES ('write.merge.mode' = 'copy-on-write') AS SELECT value AS n FROM range(2)")
        .await;
    lake.run("MERGE INTO t USING range(1, 3) ON n = value WHEN MATCHED THEN UPDATE SET n = 7 WHEN NOT MATCHED THEN INSERT VALUES (8)").await;
    lake.run("RESET datafusion.execution.target_partitions").await;
    assert_eq!(lake.one("SELECT max(_last_updated_sequence_number) FROM t").await, "2");
    assert_eq!(lake.run("SELECT n FROM t WHERE _last_updated_sequence_number > 1 ORDER BY n").await, ["7", "8"]);
    assert_eq!(lake.run("SELECT n FROM t WHERE _row_id > 1").await, ["8"]);
    assert_eq!(lake.run("SELECT n FROM t ORDER BY _row_id DESC LIMIT 1").await, ["8"]);
    lake.run("DELETE FROM t WHERE _row_id IS NULL OR _last_updated_sequence_number IS NULL").await;
    assert_eq!(lake.one("SELECT count(*) FROM t").await, "3");
}

#[tokio::test]
async fn one_extreme_does_not_skip_the_rows_that_another_needs() {
    let lake = Lake::new();
    let rows =
        "SELECT value % 16 AS p, 'a' AS same, CASE WHEN value % 16 = 9 THEN 'z' END AS rare, value AS n FROM range(64)";
    lake.run(&format!("CREATE TABLE t PARTITIONED BY (p) AS {rows}")).await;
    assert_eq!(lake.one("SELECT max(same), min(rare) FROM t").await, "a z");
    assert_eq!(lake.one("SELECT max(same), min(n * n - 18 * n), max(n + 1) FROM t").await, "a -81 64");
}

#[tokio::test]
async fn analyze_table_tells_the_optimizer_how_many_rows_a_filter_leaves() {
    let lake = Lake::new();
    lake.run("CREATE TABLE large AS SELECT value AS id, 'code ' || value AS code FROM range(20000)").await;
    lake.run("CREATE TABLE small AS SELECT value AS id FROM range(300)").await;
    let query = "SELECT small.id FROM small JOIN large USING (id) WHERE code = 'code 150'";
    let builds_on_large = async || {
        let plan = lake.physical_plan(query).await;
        plan.find("default.large").unwrap() < plan.find("default.small").unwrap()
    };
    assert!(!builds_on_large().await);
    assert_eq!(lake.run("ANALYZE TABLE large COMPUTE STATISTICS FOR COLUMNS id").await, [""; 0]);
    assert!(!builds_on_large().await);
    lake.run("ANALYZE TABLE large; INSERT INTO large VALUES (-1, 'late')").await;
    assert!(builds_on_large().await);
    assert_eq!(lake.one(query).await, "150");

    let of_delta = "ANALYZE TABLE d COMPUTE STATISTICS FOR ALL COLUMNS";
    let refusal = lake.error(&format!("CREATE TABLE d USING delta AS SELECT 1 AS n; {of_delta}")).await;
    crate::support::assert_error(&refusal, nunatak::ErrorKind::Unsupported, "ANALYZE TABLE");
    lake.run(&format!(
        "SET nunatak.dialect = spark; {of_delta}; ANALYZE TABLE small COMPUTE STATISTICS FOR COLUMNS id"
    ))
    .await;
    assert_eq!(lake.files("small", ".stats").len(), 1);
    lake.run("CREATE TEMPORARY VIEW v AS SELECT 1 AS n; CREATE TABLE lists AS SELECT array(1) AS a").await;
    let analyze = |name: &str| format!("ANALYZE TABLE {name} COMPUTE STATISTICS FOR ALL COLUMNS");
    lake.run(&format!("{}; {}", analyze("v"), analyze("lists"))).await;
    assert_eq!(lake.error(&analyze("missing")).await.kind(), nunatak::ErrorKind::NotFound);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_output_of_a_repartition_that_falls_behind_gets_all_its_rows_from_disk() {
    let lake = Lake::without_memory_for(state(), "Repartition");
    lake.run("SET datafusion.execution.batch_size = 50").await;
    let frame = lake.prepare("SELECT DISTINCT value * 7 % 5003 FROM range(20000)").await;
    let (context, plan) = (Arc::new(frame.task_ctx()), frame.create_physical_plan().await.unwrap());
    let mut rows = 0;
    for partition in 0..4 {
        let batches = collect(plan.execute(partition, Arc::clone(&context)).unwrap()).await.unwrap();
        rows += batches.iter().map(|batch| batch.num_rows()).sum::<usize>();
    }
    assert_eq!(rows, 5003);
    let repartition = plan.children()[0].children()[0];
    assert!(repartition.metrics().unwrap().spill_count().unwrap() > 0);
}

async fn bytes_of_three_runs(lake: &Lake, query: &str) -> [usize; 3] {
    let mut bytes = [0; 3];
    for run in &mut bytes {
        *run = lake.metric(query, "bytes_scanned").await.0;
    }
    bytes
}

#[tokio::test(flavor = "multi_thread")]
async fn decoded_columns_are_kept_from_the_second_scan_on_and_give_way_first() {
    let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(64 << 20));
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(&pool)).build_arc().unwrap();
    let lake = Lake::with_state(state().with_runtime_env(runtime));
    lake.run("CREATE TABLE t AS SELECT value AS id, 'some long text ' || nullif(value % 9, 0) AS s FROM range(50000)")
        .await;
    let query = "SELECT sum(id), count(s) FROM t WHERE id % 3 = 0";
    let [first, second, third] = bytes_of_three_runs(&lake, query).await;
    assert!(first > 0 && second > 0 && third == 0, "{first} {second} {third}");
    assert_eq!(lake.one(query).await, "416658333 11111");
    lake.run("DELETE FROM t WHERE id >= 10").await;
    assert_eq!(lake.one(query).await, "18 2");

    let (before, large) =
        (pool.reserved(), MemoryConsumer::new("large").register(&lake.session.context().runtime_env().memory_pool));
    large.try_grow((64 << 20) - before + (400 << 10)).unwrap();
    assert!(pool.reserved() <= 64 << 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_is_larger_than_the_cache_keeps_a_part_there() {
    let runtime =
        RuntimeEnvBuilder::new().with_memory_pool(Arc::new(GreedyMemoryPool::new(4 << 20))).build_arc().unwrap();
    let writer = Lake::new();
    writer.run("CREATE TABLE t PARTITIONED BY (bucket(8, id)) AS SELECT value AS id FROM range(260000)").await;
    let session = nunatak::Session::with_state(&writer.folder, state().with_runtime_env(runtime).build()).unwrap();
    let mut lake = writer.reopen();
    lake.session = session;
    let [all, ..] = bytes_of_three_runs(&lake, "SELECT sum(id) FROM t").await;
    for bytes in bytes_of_three_runs(&lake, "SELECT sum(id) FROM t").await {
        assert!(bytes > all / 4 && bytes < all * 4 / 5, "{bytes} of {all}");
    }
}
