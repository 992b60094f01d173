//! How joins are planned. One that spills gives the rows that DataFusion's sort-merge join gives.

use crate::support::{Lake, state};

const TABLES: &str = "
    CREATE TABLE large AS SELECT value % 300 AS id, nullif(value % 7, 3) AS k, 'l' || (value % 5) AS s, value AS n FROM range(400);
    CREATE TABLE small AS SELECT value AS n, 's' || (value % 3) AS s, nullif(value % 4, 1) AS k, value * 7 AS id FROM range(60)";

/// The first has no memory for a hash table. The second joins by sorting.
async fn lakes() -> (Lake, Lake) {
    let (spilling, sorting) = (Lake::without_memory_for(state(), "HashJoinInput"), Lake::new());
    tokio::join!(spilling.run(TABLES), sorting.run(TABLES));
    spilling.run("SET datafusion.execution.batch_size = 16").await;
    sorting.run("SET datafusion.optimizer.prefer_hash_join = false").await;
    (spilling, sorting)
}

async fn sorted(lake: &Lake, query: &str) -> Vec<String> {
    let mut rows = lake.run(query).await;
    rows.sort();
    rows
}

const SIDES: [(&str, &str); 2] = [("large", "small"), ("small", "large")];
const CONDITIONS: [&str; 3] = ["a.id = b.id", "a.id = b.id AND a.k < b.k", "a.id = b.id AND b.s || a.s > 's1' || b.k"];

#[tokio::test(flavor = "multi_thread")]
async fn queries() {
    let (spilling, sorting) = lakes().await;
    for ((a, b), on) in SIDES.into_iter().flat_map(|sides| CONDITIONS.map(|on| (sides, on))) {
        let joins = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"].into_iter().flat_map(|join| {
            ["a.id, b.id", "a.n, a.id, b.id, b.n"]
                .map(|shown| format!("SELECT {shown} FROM {a} a {join} {b} b ON {on}"))
        });
        let subqueries = ["EXISTS", "NOT EXISTS", "a.k = 2 OR EXISTS"]
            .map(|test| format!("SELECT a.id, a.n FROM {a} a WHERE {test} (SELECT 1 FROM {b} b WHERE {on})"));
        for query in joins.chain(subqueries) {
            assert!(spilling.metric(&query, "spill_count").await.0 > 0, "{query}");
            assert_eq!(sorted(&sorting, &query).await, sorted(&spilling, &query).await, "{query}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn changes() {
    let (spilling, sorting) = lakes().await;
    for change in [
        "MERGE INTO large a USING small b ON a.id = b.id AND a.k < b.k WHEN MATCHED THEN UPDATE SET n = -b.n",
        "MERGE INTO large a USING small b ON a.id = b.id AND a.k > b.k WHEN MATCHED THEN DELETE \
         WHEN NOT MATCHED THEN INSERT * WHEN NOT MATCHED BY SOURCE AND a.k = 0 THEN UPDATE SET s = 'alone'",
        "DELETE FROM small a WHERE EXISTS (SELECT 1 FROM large b WHERE a.id = b.id AND a.k > b.k)",
    ] {
        assert!(spilling.metric(change, "spill_count").await.0 > 0, "{change}");
        sorting.run(change).await;
        for table in ["FROM large", "FROM small"] {
            assert_eq!(sorted(&sorting, table).await, sorted(&spilling, table).await, "{change}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_with_more_rows_than_fit_is_joined_in_parts() {
    let (spilling, _) = lakes().await;
    let side = "(SELECT value AS n, value / 60 AS k FROM range(61))";
    let query =
        format!("SELECT count(*), count(a.n), count(b.n) FROM {side} a FULL JOIN {side} b ON a.k = b.k AND a.n < b.n");
    assert_eq!(spilling.one(&query).await, "1774 1772 1772");
}

#[tokio::test]
async fn a_join_without_keys_spills() {
    for (lake, spills) in [(Lake::new(), false), (Lake::without_memory_for(state(), "HashJoinInput"), true)] {
        lake.run("CREATE TABLE t AS SELECT value AS n FROM range(40); SET datafusion.execution.batch_size = 16").await;
        for (query, expected) in [
            ("SELECT count(*), count(a.n), count(b.n) FROM t a FULL JOIN t b ON a.n < b.n", "782 781 781"),
            ("SELECT count(*), sum(a.n) FROM t a LEFT JOIN t b ON a.n > 37", "118 3783"),
            ("SELECT count(*), sum(a.n) FROM t a WHERE NOT EXISTS (SELECT 1 FROM t b WHERE b.n > a.n + 2)", "3 114"),
            ("SELECT count(*), sum(a.n * b.n) FROM t a, t b", "1600 608400"),
            ("SELECT count(*) FROM t a, t b WHERE a.n % 2 = 0 AND b.n % 2 = 0", "400"),
        ] {
            assert_eq!(lake.one(query).await, expected, "{query}");
            assert_eq!(lake.metric(query, "spill_count").await.0 > 0, spills, "{query}");
        }
    }
}

/// Each row has 50,000 matches, so going through them all would take hours.
#[tokio::test(flavor = "multi_thread")]
async fn a_semi_join_does_not_visit_every_match() {
    let query = "SELECT count(*) FROM range(150000) a WHERE value % 3 IN (SELECT value % 2 FROM range(100000))";
    assert_eq!(Lake::new().one(query).await, "100000");
}

#[tokio::test]
async fn the_join_that_drops_most_rows_goes_first() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE a AS SELECT value AS id, value % 10 AS k FROM range(3000);
         CREATE TABLE b AS SELECT value % 10 AS k FROM range(2000);
         CREATE TABLE c AS SELECT value * 1000 AS id FROM range(2)",
    )
    .await;
    let query = "SELECT count(*) FROM a JOIN b ON a.k = b.k JOIN c ON a.id = c.id";
    assert_eq!(lake.one(query).await, "400");
    let plan = lake.physical_plan(query).await;
    assert!(plan.find("on=[(k") < plan.find("on=[(id") && plan.contains("on=[(k"), "{plan}");
}

#[tokio::test]
async fn a_null_safe_condition_is_a_key() {
    let lake = Lake::new();
    lake.run(TABLES).await;
    for statement in [
        "SELECT a.n FROM large a JOIN small b ON a.k <=> b.k JOIN small c ON b.id = c.id",
        "SELECT a.n FROM large a LEFT JOIN small b ON a.k <=> b.k AND a.n > b.n",
        "MERGE INTO large a USING small b ON a.id <=> b.id WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT *",
    ] {
        let plan = lake.run(&format!("EXPLAIN FORMAT indent {statement}")).await.concat();
        assert!(plan.contains("NullsEqual: true") && !plan.contains("NestedLoop"), "{plan}");
    }
}

#[tokio::test]
async fn keys_prune_a_scan_below_a_join_whose_sides_have_the_same_names() {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE facts PARTITIONED BY (truncate(1000, id)) AS SELECT value AS id, value % 50 AS k FROM range(8000);
         CREATE TABLE kinds AS SELECT value + 100 AS id, value AS k FROM range(50);
         CREATE TABLE wanted AS SELECT 3 AS id",
    )
    .await;
    let query = "SELECT d.id, f.id FROM kinds d JOIN facts f ON f.k = d.k JOIN wanted w ON w.id = f.id";
    assert_eq!(lake.run(query).await, ["103 3"]);
    assert_eq!(lake.metric(query, "files_read").await.0, 3);
}

#[tokio::test]
async fn rows_that_a_window_has_numbered_are_not_sorted_again() {
    let query = "EXPLAIN FORMAT indent SELECT value, row_number() OVER (ORDER BY value % 7, value) AS n FROM range(99) ORDER BY n";
    let lake = Lake::new();
    lake.run("SET datafusion.explain.physical_plan_only = true").await;
    assert_eq!(lake.run(query).await.concat().matches("SortExec").count(), 1);
}

#[tokio::test]
async fn distinct_values_are_grouped_and_not_kept_in_sets() {
    let query = "SELECT value % 2 AS k, count(DISTINCT value % 5), max(value) FROM range(99) GROUP BY k ORDER BY k";
    let lake = Lake::new();
    assert_eq!(lake.run(query).await, ["0 5 98", "1 5 97"]);
    lake.run("SET datafusion.explain.physical_plan_only = true").await;
    let plan = lake.run(&format!("EXPLAIN FORMAT indent {query}")).await.concat();
    assert!(plan.contains("AggregateExec") && !plan.contains("[count(DISTINCT range"), "{plan}");
    assert!(plan.contains("count(values of"), "{plan}");
}
