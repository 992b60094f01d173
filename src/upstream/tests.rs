//! Shows each fault on DataFusion alone, and that Nunatak does not have it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::min;
use datafusion::logical_expr::{LogicalPlan, col, lit};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use sqllogictest::{DefaultColumnType, QueryExpect, Record, SortMode};

use super::rules::fold;
use crate::Session;
use crate::slt::{Suite, printed_rows};

/// The files that are no fault's.
const TOOLS: [&str; 8] = ["mod", "rules", "shield", "fence", "filter_fence", "forget", "tests", "simplifier/mod"];
/// The faults that have a test of their own below.
const WITHOUT_SQL: [&str; 5] =
    ["deep_joins", "deep_projections", "extreme_filters", "null_structs", "repeated_projections"];

fn faults() -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/upstream");
    let all = glob::glob(&format!("{}/**/*.rs", glob::Pattern::escape(&root.to_string_lossy()))).unwrap();
    let is_other =
        |file: &PathBuf| TOOLS.iter().chain(&WITHOUT_SQL).any(|name| *file == root.join(name).with_extension("rs"));
    all.map(Result::unwrap).filter(|file| !is_other(file)).map(|file| file.with_extension("slt")).collect()
}

fn stock() -> SessionContext {
    let mut config = SessionConfig::new().with_target_partitions(4);
    config.options_mut().sql_parser.parse_float_as_decimal = true;
    SessionContext::new_with_config(config)
}

async fn lines(frame: Result<DataFrame>) -> Result<Vec<String>> {
    let batches = frame?.collect().await?;
    Ok(batches.iter().flat_map(|batch| printed_rows(batch).unwrap()).map(|row| row.join(" ")).collect())
}

/// The queries of a file that DataFusion alone gets right.
async fn right_without_us(file: &Path) -> Vec<String> {
    let (context, scratch, mut right, mut queries) = (stock(), tempfile::tempdir().unwrap(), Vec::new(), 0);
    let filled = |sql: &str| sql.replace("${__WAREHOUSE__}", &scratch.path().to_string_lossy());
    for record in sqllogictest::parse_file::<DefaultColumnType>(file).unwrap() {
        match record {
            Record::Statement { sql, loc, .. } => {
                lines(context.sql(&filled(&sql)).await).await.unwrap_or_else(|error| panic!("{loc}: {error}"));
            }
            Record::Query { sql, loc, expected, .. } => {
                let (context, sql) = (context.clone(), filled(&sql));
                let run = tokio::spawn(async move { lines(context.sql(&sql).await).await });
                // A panic is a fault too, and so is a query that never ends.
                let stop = run.abort_handle();
                let answer = tokio::time::timeout(Duration::from_secs(20), run).await;
                stop.abort();
                let is_right = match (answer, expected) {
                    (Ok(Ok(Ok(mut rows))), QueryExpect::Results { results, sort_mode, .. }) => {
                        if sort_mode == Some(SortMode::RowSort) {
                            rows.sort();
                        }
                        rows == results
                    }
                    (Ok(Ok(Err(_))), QueryExpect::Error(_)) => true,
                    (Ok(Ok(Err(error))), _) => {
                        println!("{loc}: {error}");
                        false
                    }
                    _ => false,
                };
                queries += 1;
                right.extend(is_right.then(|| loc.to_string()));
            }
            _ => {}
        }
    }
    assert!(queries > 0, "{} has no query", file.display());
    right
}

#[tokio::test(flavor = "multi_thread")]
async fn datafusion_still_has_each_fault() {
    let (files, missing): (Vec<_>, Vec<_>) = faults().into_iter().partition(|file| file.exists());
    let mut mended = Vec::new();
    for file in &files {
        mended.extend(right_without_us(file).await);
    }
    assert!(mended.is_empty(), "DataFusion gets these right, so a workaround may be needless: {mended:#?}");
    assert!(missing.is_empty() && files.len() > 10, "these faults have no test: {missing:#?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn nunatak_has_none_of_them() {
    let report = Suite::new(faults().into_iter().filter(|file| file.exists())).run().await.unwrap();
    assert!(report.is_success(), "{report}");
}

/// DataFusion alone, and then with our rules.
fn both() -> [SessionContext; 2] {
    [stock(), Session::open("unused").unwrap().context().clone()]
}

#[tokio::test]
async fn repeated_projections() {
    for (context, answer) in both().into_iter().zip(["1", "2"]) {
        let next = || vec![(col("n") + lit(1)).alias("n")];
        let frame = context.sql("SELECT value AS n FROM range(1)").await.unwrap();
        assert_eq!(lines(frame.select(next()).unwrap().select(next())).await.unwrap(), [answer]);
    }
}

/// Whether the answer is wrong depends on which file a thread finishes first, so this looks at the plan.
#[tokio::test]
async fn extreme_filters() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("t.parquet").display().to_string();
    lines(stock().sql(&format!("COPY (SELECT value AS a, -value AS b FROM range(9)) TO '{file}'")).await)
        .await
        .unwrap();
    for (context, is_stock) in both().into_iter().zip([true, false]) {
        context.sql("SET datafusion.execution.target_partitions = 4").await.unwrap();
        let table = context.read_parquet(vec![&file, &file], Default::default()).await.unwrap();
        for (calls, is_safe) in [(vec![min(col("a"))], true), (vec![min(col("a")), min(col("b") * col("b"))], false)] {
            let rows = table.clone().filter(col("a").not_eq(col("b"))).unwrap();
            let plan = lines(rows.aggregate(Vec::new(), calls).unwrap().explain(false, false)).await.unwrap().join("");
            assert_eq!(plan.contains("DynamicFilter"), is_safe || is_stock, "{plan}");
        }
    }
}

#[tokio::test]
async fn null_structs() {
    let fields = vec![Field::new("x", DataType::Int64, true)].into();
    let null = StructArray::new(fields, vec![std::sync::Arc::new(Int64Array::from(vec![7]))], Some(vec![false].into()));
    let rows = RecordBatch::try_from_iter([("s", std::sync::Arc::new(null) as ArrayRef)]).unwrap();
    for (context, answer) in both().into_iter().zip(["7", "NULL"]) {
        assert_eq!(lines(context.read_batch(rows.clone()).unwrap().unnest_columns(&["s"])).await.unwrap(), [answer]);
    }
}

#[tokio::test]
async fn deep_projections() {
    let deepest = |plan: LogicalPlan| {
        let mut deepest = 0;
        let depth = |_: &_, operands: Vec<usize>| operands.into_iter().max().unwrap_or(0) + 1;
        plan.apply(|node| {
            deepest = node.expressions().iter().map(|expr| fold(expr, &depth)).fold(deepest, usize::max);
            Ok(TreeNodeRecursion::Continue)
        })
        .unwrap();
        deepest
    };
    for (context, is_deep) in both().into_iter().zip([true, false]) {
        let mut frame = context.sql("SELECT value AS n0 FROM range(1)").await.unwrap();
        for step in 0..40 {
            frame =
                frame.select([(col(format!("n{step}")) % lit(100 - step)).alias(format!("n{}", step + 1))]).unwrap();
        }
        let plan = std::thread::Builder::new().stack_size(64 << 20).spawn(|| frame.into_optimized_plan().unwrap());
        assert_eq!(deepest(plan.unwrap().join().unwrap()) >= 40, is_deep);
    }
}

/// A table that counts how often it is asked for its statistics.
mod asked {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
    use datafusion::catalog::{Session, TableProvider};
    use datafusion::common::tree_node::TreeNodeRecursion;
    use datafusion::common::{Result, Statistics};
    use datafusion::execution::{SendableRecordBatchStream, TaskContext};
    use datafusion::logical_expr::{Expr, TableType};
    use datafusion::physical_plan::empty::EmptyExec;
    use datafusion::physical_plan::*;

    #[derive(Debug, Clone)]
    pub struct Asked(EmptyExec, pub Arc<AtomicUsize>);

    impl Asked {
        pub fn new() -> Self {
            Self(EmptyExec::new(Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, true)]))), Arc::default())
        }
    }

    #[async_trait::async_trait]
    impl TableProvider for Asked {
        fn schema(&self) -> SchemaRef {
            self.0.schema()
        }

        fn table_type(&self) -> TableType {
            TableType::Base
        }

        async fn scan(
            &self,
            _: &dyn Session,
            _: Option<&Vec<usize>>,
            _: &[Expr],
            _: Option<usize>,
        ) -> Result<Arc<dyn ExecutionPlan>> {
            Ok(Arc::new(self.clone()))
        }
    }

    impl DisplayAs for Asked {
        fn fmt_as(&self, format: DisplayFormatType, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            self.0.fmt_as(format, f)
        }
    }

    impl ExecutionPlan for Asked {
        fn name(&self) -> &str {
            "Asked"
        }

        fn properties(&self) -> &Arc<PlanProperties> {
            self.0.properties()
        }

        fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
            Vec::new()
        }

        fn apply_expressions(
            &self,
            _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
        ) -> Result<TreeNodeRecursion> {
            Ok(TreeNodeRecursion::Continue)
        }

        fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
            Ok(self)
        }

        fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
            self.1.fetch_add(1, Ordering::Relaxed);
            Ok(Arc::new(Statistics::new_unknown(&self.0.schema())))
        }

        fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
            self.0.execute(partition, context)
        }
    }
}

#[test]
fn deep_joins() {
    let questions = async |context: &SessionContext, joins: usize| {
        let first = asked::Asked::new();
        context.register_table(format!("first{joins}"), std::sync::Arc::new(first.clone())).unwrap();
        let joined: String = (0..joins).map(|n| format!(" LEFT JOIN range(9) t{n} ON t{n}.value = id")).collect();
        let frame = context.sql(&format!("SELECT id FROM first{joins}{joined}")).await.unwrap();
        frame.create_physical_plan().await.unwrap();
        first.1.load(std::sync::atomic::Ordering::Relaxed)
    };
    let check = async move {
        for (context, grows) in both().into_iter().zip([true, false]) {
            let (fewer, more) = (questions(&context, 40).await, questions(&context, 80).await);
            assert_eq!(more > fewer * 3 / 2, grows, "{fewer} and then {more}");
        }
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_stack_size(64 << 20).enable_all().build().unwrap();
    runtime.block_on(runtime.spawn(check)).unwrap();
}
