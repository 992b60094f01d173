//! The library inside an application's own DataFusion session.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use nunatak::datafusion::arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use nunatak::datafusion::catalog::Session;
use nunatak::datafusion::common::ScalarValue;
use nunatak::datafusion::dataframe::DataFrameWriteOptions;
use nunatak::datafusion::error::DataFusionError;
use nunatak::datafusion::error::Result;
use nunatak::datafusion::execution::SendableRecordBatchStream;
use nunatak::datafusion::execution::context::QueryPlanner;
use nunatak::datafusion::execution::memory_pool::FairSpillPool;
use nunatak::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use nunatak::datafusion::logical_expr::LogicalPlan;
use nunatak::datafusion::physical_plan::ExecutionPlan;
use nunatak::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use nunatak::datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use nunatak::datafusion::prelude::SessionContext;
use nunatak::{CatalogOptions, Error, ErrorKind};

use crate::support::{Lake, assert_error, cells, lines, state};

#[derive(Debug, Default)]
struct CountingPlanner(AtomicUsize);

#[async_trait::async_trait]
impl QueryPlanner for CountingPlanner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(1, Ordering::SeqCst);
        DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await
    }
}

#[tokio::test]
async fn an_application_keeps_its_planner_and_tables() {
    let planner = Arc::new(CountingPlanner::default());
    let lake = Lake::with_state(state().with_query_planner(planner.clone()));
    lake.session.context().sql("CREATE TABLE prices AS VALUES (1, 10), (2, 20)").await.unwrap();
    let before = planner.0.load(Ordering::SeqCst);
    let insert = lake.prepare("CREATE TABLE t AS SELECT column1 AS id, 0 AS price FROM datafusion.public.prices").await;
    assert_eq!(lake.error("SELECT * FROM t").await.kind(), ErrorKind::NotFound);
    lines(insert).await.unwrap();
    lines(lake.prepare("MERGE INTO t USING Prices ON id = column1 WHEN MATCHED THEN UPDATE SET price = column2").await)
        .await
        .unwrap();
    assert_eq!(lake.one("SELECT sum(price) FROM t").await, "30");
    assert_eq!(planner.0.load(Ordering::SeqCst) - before, 3);
}

#[tokio::test]
async fn a_bare_provider_follows_the_table_and_is_never_wrong_in_a_stock_session() {
    let lake = Lake::new();
    lake.session
        .attach(
            "h",
            CatalogOptions::new("hadoop", lake.folder.to_str().unwrap())
                .with_option("table-default.format-version", "2"),
        )
        .await
        .unwrap();
    lake.run("CREATE NAMESPACE h.db; CREATE TABLE h.db.t (id BIGINT NOT NULL, s STRING)").await;
    let stock = SessionContext::new();
    stock.register_table("t", lake.session.table("h.db.T").await.unwrap()).unwrap();
    let run = async |sql: &str| lines(stock.sql(sql).await.map_err(Error::from)?).await;

    assert_eq!(run("INSERT INTO t VALUES (1, 'a'), (2, 'b')").await.unwrap(), ["2"]);
    lake.run("INSERT INTO h.db.t VALUES (3, 'c'); DELETE FROM h.db.t WHERE id = 1").await;
    assert_eq!(run("SELECT * FROM t WHERE id < 9 ORDER BY id").await.unwrap(), ["2 b", "3 c"]);
    for statement in
        ["DELETE FROM t WHERE id IN (SELECT 99)", "UPDATE t SET s = 'x' WHERE 1 = 2", "REPLACE INTO t VALUES (1, 'a')"]
    {
        assert_eq!(run(statement).await.unwrap_err().kind(), ErrorKind::Unsupported, "{statement}");
    }
    assert_error(
        &run("INSERT INTO t SELECT nullif(id, 2), s FROM t").await.unwrap_err(),
        ErrorKind::InvalidInput,
        "column id is NOT NULL",
    );
    run("INSERT OVERWRITE t VALUES (7, 'only')").await.unwrap();
    assert_eq!(lake.run("SELECT *, _row_id FROM h.db.t").await, ["7 only NULL"]);
}

fn stream(batches: Vec<Result<RecordBatch>>) -> SendableRecordBatchStream {
    let schema = batches[0].as_ref().unwrap().schema();
    Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::iter(batches)))
}

fn people(ids: &[i32], name: &str) -> Result<RecordBatch> {
    let names: ArrayRef = Arc::new(StringArray::from(vec![name; ids.len()]));
    Ok(RecordBatch::try_from_iter([("Name", names), ("id", Arc::new(Int32Array::from(ids.to_vec())))])?)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_is_appended_or_merged_whole_and_once() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (id BIGINT, name STRING, age INT) PARTITIONED BY (name)").await;
    let append = async |batches| lines(lake.session.append("t", stream(batches)).await?).await;
    assert!(append(vec![people(&[1, 2], "a"), people(&[3], "b")]).await.unwrap()[0].starts_with("3 3 0 0 "));
    let broken = Err(DataFusionError::Execution("the feed broke".to_owned()));
    assert!(append(vec![people(&[8], "a"), broken]).await.unwrap_err().to_string().contains("the feed broke"));
    let narrow = people(&[9], "a").unwrap().project(&[1]).unwrap();
    assert!(append(vec![people(&[8], "a"), Ok(narrow)]).await.unwrap_err().to_string().contains("the stream's schema"));

    let merge = "MERGE INTO t USING news n ON t.id = n.id WHEN MATCHED THEN UPDATE SET name = n.name
        WHEN NOT MATCHED THEN INSERT (id, name) VALUES (id, name) WHEN NOT MATCHED BY SOURCE THEN DELETE";
    lake.session.register_stream("news", stream(vec![people(&[7], "replaced")])).unwrap();
    lake.session.register_stream("news", stream(vec![people(&[2], "c"), people(&[4], "d")])).unwrap();
    lake.run(&format!("EXPLAIN {merge}; {merge}")).await;
    assert_error(&lake.error(merge).await, ErrorKind::InvalidInput, "news is a stream, and can be read only once");
    assert_eq!(lake.run("FROM t ORDER BY id").await, ["2 c NULL", "4 d NULL"]);
    assert_eq!(lake.one("SELECT count(*) FROM t.snapshots").await, "2");

    lake.session.context().register_batch("own", people(&[1], "a").unwrap()).unwrap();
    assert!(lake.session.register_stream("own", stream(vec![people(&[2], "b")])).is_err());
    assert_eq!(lake.one("FROM own").await, "a 1");
}

#[tokio::test]
async fn a_write_with_a_stream_is_not_run_again() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t AS SELECT 1 AS id").await;
    lake.session.register_stream("news", stream(vec![people(&[1], "a")])).unwrap();
    let merge = lake.prepare("MERGE INTO t USING news n ON t.id = n.id WHEN MATCHED THEN DELETE").await;
    lake.run("UPDATE t SET id = 1").await;
    assert_error(&lines(merge).await.unwrap_err(), ErrorKind::Conflict, "nothing was committed");
}

#[tokio::test(flavor = "multi_thread")]
async fn under_a_memory_limit_a_stream_builds_no_hash_table() {
    let runtime =
        RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(200 << 20))).build_arc().unwrap();
    let lake = Lake::with_state(state().with_runtime_env(runtime));
    lake.run("CREATE TABLE t AS SELECT 1 AS id").await;
    lake.session.register_stream("news", stream(vec![people(&[1, 2], "a")])).unwrap();
    // The table's one row can build the hash table, whatever the stream holds.
    let merge = "MERGE INTO t USING news n ON t.id = n.id WHEN NOT MATCHED THEN INSERT *";
    assert!(lake.run(&format!("EXPLAIN {merge}")).await.concat().contains("join_type=Right"));
    lake.session.register_stream("more", stream(vec![people(&[2, 3], "a")])).unwrap();
    let join = "SELECT id FROM news JOIN more USING (id)";
    assert_eq!(lake.run(join).await, ["2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bare_provider_takes_a_data_frame_and_prunes() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (name STRING, id INT) PARTITIONED BY (truncate(1, name))").await;
    let stock = SessionContext::new();
    stock.register_table("t", lake.session.table("t").await.unwrap()).unwrap();
    let rows = stock.read_batches([people(&[1, 2], "ann").unwrap(), people(&[3], "bo").unwrap()]).unwrap();
    let written =
        rows.with_column_renamed("\"Name\"", "name").unwrap().write_table("t", DataFrameWriteOptions::new()).await;
    assert_eq!(cells(&written.unwrap()), [["3"]]);
    let plan =
        lines(stock.sql("EXPLAIN ANALYZE SELECT id FROM t WHERE name = 'bo'").await.unwrap()).await.unwrap().concat();
    assert!(plan.contains("files=2 total → 1 matched"), "{plan}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bare_provider_gives_an_omitted_column_its_default() {
    for (format, default) in [("iceberg", "'new'"), ("delta", "'new'"), ("delta", "if(rand() < 2, 'new', 'old')")] {
        let lake = Lake::new();
        lake.run("SET nunatak.dialect = spark").await;
        let property = match format {
            "delta" => "'delta.feature.allowColumnDefaults' = 'supported'",
            _ => "'format-version' = '3'",
        };
        let columns = format!("id INT, state STRING DEFAULT {default}");
        lake.run(&format!("CREATE TABLE t ({columns}) USING {format} TBLPROPERTIES ({property})")).await;
        let stock = SessionContext::new();
        stock.register_table("t", lake.session.table("t").await.unwrap()).unwrap();
        lines(stock.sql("INSERT INTO t (id) VALUES (1)").await.unwrap()).await.unwrap();
        assert_eq!(lake.one("SELECT state FROM t").await, "new", "{format}, {default}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wide_result_comes_in_shorter_batches() {
    let lake = Lake::new();
    let longest = async |columns: usize| {
        let list: Vec<_> = (0..columns).map(|n| format!("value + {n} AS c{n}")).collect();
        let query = lake.session.prepare(&format!("SELECT {} FROM range(9000)", list.join(", "))).await.unwrap();
        query.collect().await.unwrap().iter().map(RecordBatch::num_rows).max().unwrap()
    };
    assert_eq!((longest(100).await, longest(1024).await), (8192, 2048));
}

#[tokio::test]
async fn the_parameters_of_an_insert_have_the_types_of_their_columns() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (id INT, name STRING)").await;
    let insert = lake.session.prepare("INSERT INTO t VALUES (?, ?)").await.unwrap();
    assert_eq!(insert.parameters()[0].data_type(), Some(&nunatak::datafusion::arrow::datatypes::DataType::Int32));
    let values = vec![ScalarValue::from(7_i64), ScalarValue::from("it's")];
    insert.with_parameters(values).await.unwrap().collect().await.unwrap();
    assert_eq!(lake.one("SELECT id || name FROM t").await, "7it's");
}

#[tokio::test]
async fn sql_takes_one_statement_and_leaves_its_parameters_to_the_data_frame() {
    let lake = Lake::new();
    let error = lake.session.sql("SELECT 1;\nSELECT 2").await.unwrap_err();
    assert_error(&error, ErrorKind::InvalidInput, "expected the end of the statement, found SELECT (line 2, column 1)");
    lake.run("CREATE TABLE t AS SELECT * FROM range(3)").await;
    let delete = lake.prepare("DELETE FROM t WHERE value = $1").await;
    lines(delete.with_param_values(vec![ScalarValue::from(1_i64)]).unwrap()).await.unwrap();
    assert_eq!(lake.one("SELECT sum(value) FROM t").await, "2");
}

/// What `sql-tests/groups.slt` relies on to test our operator and not DataFusion's.
#[tokio::test]
async fn a_grouping_by_strings_starts_in_our_operator() {
    let lake = Lake::new();
    lake.run("SET datafusion.execution.target_partitions = 2").await;
    let plan = lake.run("EXPLAIN SELECT arrow_cast(value, 'Utf8View'), count(*) FROM range(99999) GROUP BY 1").await;
    assert!(plan.concat().contains("FewGroupsExec"), "{plan:?}");
}
