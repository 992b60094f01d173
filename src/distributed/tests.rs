//! Round trips. DataFusion's own exchanges stand in for Ballista's shuffles, so no cluster is needed.

use std::sync::Arc;

use ballista_scheduler::state::task_builder::restrict_plan_to_partitions;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::SessionConfig;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};

use super::client::stages::Cutter;
use super::failure::Failure;
use super::wire::{Codec, Worker};
use crate::session::Session;
use crate::storage::Storage;
use crate::syntax::parser::split_statements;
use crate::{Error, ErrorKind};

type Plan = Arc<dyn ExecutionPlan>;

const FIRST_ATTEMPT: &str = "TID job/1.0/0.0";

struct Lake {
    alone: Session,
    client: Session,
    _folder: tempfile::TempDir,
}

fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let mut lines: Vec<_> = pretty_format_batches(batches).unwrap().to_string().lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

fn encode(plan: Plan) -> Vec<u8> {
    physical_plan_to_bytes_with_extension_codec(plan, &Codec::default()).unwrap().into()
}

/// As an executor does, which shares nothing with the client.
fn decode(bytes: &[u8]) -> datafusion::error::Result<Plan> {
    let worker = Worker { storage: Storage::local(), runtime: tokio::runtime::Handle::current() };
    let codec = Codec { worker: Some(Arc::new(worker)), ..Codec::default() };
    physical_plan_from_bytes_with_extension_codec(bytes, &TaskContext::default(), &codec)
}

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

impl Lake {
    async fn new(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let state = || {
            SessionStateBuilder::new()
                .with_default_features()
                .with_config(SessionConfig::new().with_target_partitions(2))
        };
        let session = || Session::with_state(&folder, state().build()).unwrap();
        // It is never contacted.
        let lake =
            Self { alone: session(), client: session().with_cluster("df://127.0.0.1:1").unwrap(), _folder: folder };
        let (statements, last) = split_statements(script);
        for statement in statements.into_iter().chain(last) {
            lake.rows(statement).await;
        }
        lake
    }

    async fn rows(&self, sql: &str) -> Vec<String> {
        lines(&self.alone.sql(sql).await.unwrap().collect().await.unwrap())
    }

    /// The statement's plan, its part for the executors, and that part as it is sent.
    async fn job(&self, sql: &str) -> (Plan, Plan, Plan) {
        let plan = self.client.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        let mut path = std::iter::successors(Some(&plan), |plan| plan.children().first().copied());
        let part = Arc::clone(path.find(|node| node.name() == "ClusterExec").expect(sql).children()[0]);
        let context = self.client.context().task_ctx();
        let reservation = MemoryConsumer::new("test").register(context.memory_pool());
        let cutter =
            Cutter { access: self.client.storage.access().await, context: &context, reservation: &reservation };
        let tasks = cutter.task(&part).await.unwrap();
        (plan, part, tasks)
    }

    async fn run(&self, plan: Plan, task_id: &str) -> crate::Result<Vec<RecordBatch>> {
        let context = TaskContext::from(self.client.context()).with_task_id(task_id.to_owned());
        Ok(collect(plan, Arc::new(context)).await?)
    }

    /// Runs a statement whose part for the executors has all of `names` in it, through its encoding.
    async fn round_trip(&self, sql: &str, names: &[&str]) -> Vec<String> {
        let (plan, part, tasks) = self.job(sql).await;
        let shown = displayable(part.as_ref()).indent(false).to_string();
        assert!(names.iter().all(|name| shown.contains(name)), "{shown}");
        let copy = decode(&encode(tasks)).unwrap();
        let replace = |node: Plan| {
            Ok(if node.name() == "ClusterExec" { Transformed::yes(Arc::clone(&copy)) } else { Transformed::no(node) })
        };
        lines(&self.run(plan.transform_down(replace).unwrap().data, FIRST_ATTEMPT).await.unwrap())
    }

    async fn assert_same(&self, sql: &str, names: &[&str]) {
        let expected = self.rows(sql).await;
        assert!(expected.len() > 4, "{sql} gives no rows");
        assert_eq!(self.round_trip(sql, names).await, expected, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn deleted_rows_stay_deleted() {
    let mut kinds = vec!["", "TBLPROPERTIES ('format-version' = '2')"];
    kinds.extend(cfg!(feature = "delta").then_some("USING delta TBLPROPERTIES ('delta.columnMapping.mode' = 'name')"));
    for kind in kinds {
        let lake =
            Lake::new(&format!("CREATE TABLE t {kind} AS FROM range(100); DELETE FROM t WHERE value % 49 > 0")).await;
        assert_eq!(
            lake.rows("SELECT record_count FROM t.files WHERE content = 0").await,
            lake.rows("SELECT 100 AS record_count").await
        );
        let left = lake.rows("FROM range(0, 100, 49)").await;
        assert_eq!(lake.round_trip("FROM t", &["DataSourceExec"]).await, left, "{kind}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn scans_aggregates_and_the_change_feed() {
    let lake = Lake::new(
        "CREATE TABLE t PARTITIONED BY (bucket(3, id)) AS SELECT value AS id, 'k' || (value % 3) AS s, value / 2e0 AS x FROM range(30);
         ALTER TABLE t ADD COLUMN price DECIMAL(9, 2) DEFAULT 1.50;
         UPDATE t SET x = CAST('NaN' AS DOUBLE) WHERE id % 7 = 0",
    )
    .await;
    lake.assert_same("SELECT *, _pos, _row_id, _partition FROM t WHERE x > 13", &["predicate="]).await;
    lake.assert_same("SELECT id FROM t ORDER BY id DESC LIMIT 3", &["DynamicFilter"]).await;
    lake.assert_same("SELECT s, sum(price), max(x) FROM t GROUP BY s", &["FewGroupsExec", "ordered_bits"]).await;
    lake.assert_same("FROM table_changes('t', NULL)", &["PairExec", "row_key"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_constant_that_a_join_pads_is_still_sorted() {
    let lake = Lake::new("CREATE TABLE t AS FROM range(6); CREATE TABLE u AS FROM range(0, 6, 2)").await;
    let padded = "t LEFT JOIN (SELECT value, 7 AS seven FROM u) USING (value)";
    let sql = format!("SELECT value, row_number() OVER (ORDER BY seven, value) AS n FROM {padded}");
    lake.assert_same(&format!("SELECT sum(n * value), value % 2 FROM ({sql}) GROUP BY 2"), &["ForgetExec"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn functions() {
    let lake = Lake::new(
        "CREATE TABLE t AS SELECT value AS id, parse_json('{\"a\": \"2026-01-01 10:00:00\"}') AS v FROM range(3)",
    )
    .await;
    for session in [&lake.alone, &lake.client] {
        session.sql("SET timezone = 'Asia/Tokyo'").await.unwrap();
    }
    let values = "-id * id - id, system.bucket(4, id), array(id), v:a::timestamptz, variant_get(v, '$.a', 'timestamptz') AS z, \
                  TRY_CAST(v AS INT) AS i, st_astext(st_point(id, 1)), to_timestamp(id)";
    lake.assert_same(&format!("SELECT {values} FROM t"), &["checked_negate", "checked_subtract", "try cast as"]).await;
    lake.assert_same("SELECT (SELECT u.id FROM t u WHERE u.id = t.id) FROM t", &["scalar_subquery_value"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn writers() {
    let lake = Lake::new(
        "CREATE TABLE t (id INT, s STRUCT<a: INT, b: STRING>) PARTITIONED BY (truncate(10, id))
            TBLPROPERTIES ('write.parquet.compression-codec' = 'gzip');
         ALTER TABLE t WRITE ORDERED BY id DESC",
    )
    .await;
    let insert = "INSERT INTO t SELECT value, named_struct('a', 0, 'b', 'x') FROM range(20)";
    lake.round_trip(insert, &["WriteExec", "truncate[10]", "assign"]).await;
    let firsts = lake.rows("SELECT CAST(id AS BIGINT) AS value FROM t WHERE _pos = 0").await;
    assert_eq!(firsts, lake.rows("FROM range(9, 20, 10)").await);
    lake.round_trip("UPDATE t SET s.a = id WHERE id < 5", &["WriteExec", "with_field"]).await;
    assert_eq!(
        lake.rows("SELECT count(*) AS n, sum(s.a) AS a FROM t").await,
        lake.rows("SELECT 20 AS n, 10 AS a").await
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_runs_twice_adds_its_rows_once() {
    let lake = Lake::new("CREATE TABLE t (id BIGINT)").await;
    let insert = "INSERT INTO t FROM range(5)";
    let (.., tasks) = lake.job(insert).await;
    lake.run(decode(&encode(tasks)).unwrap(), FIRST_ATTEMPT).await.unwrap();
    lake.round_trip(insert, &["WriteExec"]).await;
    assert_eq!(lake.rows("SELECT id AS value FROM t").await, lake.rows("FROM range(5)").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_refuses_to_repair_a_stage_or_to_run_another_versions_plan() {
    let lake = Lake::new("CREATE TABLE t AS FROM range(5)").await;
    let bytes = encode(lake.job("FROM t").await.2);
    assert!(lake.run(decode(&bytes).unwrap(), "TID job/10.0/3.1").await.is_ok());
    for task_id in ["TID job/1.1/0.0", "TID job/1.10/0.0", "of another form"] {
        let error = lake.run(decode(&bytes).unwrap(), task_id).await.unwrap_err();
        assert!(matches!(Failure::find(&error.to_string()), Some(Failure::Lost(_))), "{error}");
    }
    let mut other = bytes.clone();
    other[bytes.windows(8).position(|window| window == b"nunatak ").unwrap() + 8] += 1;
    let Some(Failure::Error(error)) = Failure::find(&format!("{:?}", decode(&other).unwrap_err())) else { panic!() };
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("one version"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_has_no_secret_and_a_task_only_its_own_files() {
    let lake = Lake::new("CREATE TABLE t PARTITIONED BY (value) AS FROM range(2)").await;
    let settings = [
        ("s3.region", "eu-far-1"),
        ("s3.secret-access-key", "hush"),
        ("s3.sse.type", "custom"),
        ("s3.sse.key", "hush"),
        ("adls.connection-string.one", "AccountName=one;AccountKey=hush"),
        ("adls.connection-string.two", "https://two.example?sig=hush"),
    ];
    settings.iter().for_each(|(key, value)| lake.client.storage.set_default(key, Some((*value).to_owned())).unwrap());
    let (.., tasks) = lake.job("FROM t").await;
    let whole = encode(Arc::clone(&tasks));
    assert!(holds(&whole, "eu-far-1") && !holds(&whole, "hush"));
    let files = |bytes: &[u8]| ["value=0", "value=1"].iter().filter(|folder| holds(bytes, folder)).count();
    assert_eq!([files(&whole), files(&encode(restrict_plan_to_partitions(tasks, &[1]).unwrap()))], [2, 1]);
}

#[test]
fn an_address_is_a_host_and_a_port() {
    let parse = |text: &str| {
        text.parse().map(|address: super::Address| address.to_string()).map_err(|error: Error| error.to_string())
    };
    assert_eq!(parse("df://example.org").unwrap(), "df://example.org:50050");
    assert_eq!(parse("DF://[::1]:7/").unwrap(), "df://[::1]:7");
    for text in [
        "",
        "host:1",
        "http://host:1",
        "df://",
        "df://host:99999",
        "df://user:hush@host",
        "df://host/path",
        "df://host?x",
    ] {
        assert_eq!(parse(text).unwrap_err(), "a scheduler's address has the form df://HOST:PORT");
    }
}
