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
