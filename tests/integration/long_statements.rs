//! Long statements take other ways through the planner than short ones, and must give the same rows.

use nunatak::ErrorKind;

use crate::support::{Lake, assert_error};

async fn lake() -> Lake {
    let lake = Lake::new();
    lake.run(
        "CREATE TABLE t AS SELECT value AS id, nullif(value % 3, 0)::INT AS i, (value + 1.25)::DECIMAL(9, 2) AS d,
           (value / 4e0)::FLOAT AS f, 's' || value AS s FROM range(6)",
    )
    .await;
    lake
}

fn each(count: usize, between: &str, part: impl Fn(usize) -> String) -> String {
    (0..count).map(part).collect::<Vec<_>>().join(between)
}

#[tokio::test]
async fn a_long_chain_of_operators_equals_the_same_in_brackets() {
    let lake = lake().await;
    for (first, links) in [
        ("i", &[" + i", " - id", " + 7"][..]),
        ("1", &[" + d", " - i", " + 2", " - 0.125"]),
        ("d", &[" * d", " / d", " * 1.5", " / 3", " % 1000"]),
        ("i", &[" + i", " + i", " + i", " + i", " + i", " + d", " + f", " + NULL::INT"]),
        ("f", &[" / f", " * i"]),
        ("DATE '2026-01-01'", &[" + i", " - 1"]),
        ("s", &[" || s", " || 'x'"]),
        ("[id]", &[" || i", " || [1]"]),
        ("id > 4", &[" OR i = 2", " OR id < 0"]),
        ("id > 0", &[" AND 12 / id > 2", " AND i < 9"]),
    ] {
        let links = || links.iter().cycle().take(18);
        let (long, bracketed) = (
            links().fold(first.to_owned(), |all, link| all + link),
            links().fold(first.to_owned(), |all, link| format!("({all}{link})")),
        );
        let rows = async |value: &str| {
            lake.run(&format!("SELECT v, arrow_typeof(v) FROM (SELECT id, {value} AS v FROM t) ORDER BY id")).await
        };
        assert_eq!(rows(&long).await, rows(&bracketed).await, "{long}");
    }
    let overflow = lake.error(&format!("SELECT id{} FROM t", " + 1000000000000000000".repeat(20))).await;
    assert_error(&overflow, ErrorKind::InvalidInput, "overflow");
}

#[tokio::test]
async fn a_long_chain_of_joins_keeps_the_columns_that_are_used() {
    let lake = lake().await;
    let kind = |n: usize| if n % 10 == 9 { "LEFT JOIN" } else { "JOIN" };
    let joins = each(40, " ", |n| format!("{} t t{n} ON t{n}.id = t.id + {}", kind(n), n % 10 / 9));
    let query = format!(
        "SELECT t3.s, t39.id, (SELECT count(*) FROM t o WHERE o.id < t20.id) FROM t {joins}
         WHERE t7.i IS NOT NULL AND coalesce(t9.id, 9) > 2 AND t11.id IN (SELECT id FROM t WHERE id <> 4) ORDER BY t30.d"
    );
    assert_eq!(lake.run(&query).await, ["s2 3 2", "s5 NULL 5"]);
    let (tables, keys) =
        (each(40, ", ", |n| format!("t t{n}")), each(39, " AND ", |n| format!("t{n}.id = t{}.id", n + 1)));
    assert_eq!(lake.one(&format!("SELECT sum(t39.id + t0.i) FROM {tables} WHERE {keys}")).await, "18");
}

/// Without care, each level of these would double the plan.
#[tokio::test]
async fn what_uses_a_value_twice_at_each_level_stays_small() {
    let lake = lake().await;
    let nested =
        |before: &str, after: &str| format!("SELECT sum(({}i{})::INT) FROM t", before.repeat(15), after.repeat(15));
    let steps =
        each(30, "", |n| format!(", c{} AS (SELECT CASE WHEN id > 1 THEN id ELSE 0 END AS id FROM c{n})", n + 1));
    for (query, answer) in [
        (
            format!(
                "SELECT sum({}) FROM t",
                each(30, " + ", |n| format!("(SELECT count(*) FROM t u WHERE u.id = t.id + {n})"))
            ),
            "21",
        ),
        (
            format!(
                "SELECT count(*) FROM t WHERE {}",
                each(30, " AND ", |n| format!("id < (SELECT max(u.id + {n}) FROM t u WHERE u.id > t.id)"))
            ),
            "5",
        ),
        (
            format!(
                "SELECT max(id + i{}) FROM (SELECT id + i{} AS id, 0 AS i FROM t GROUP BY id + i)",
                " + 0".repeat(20),
                " + 1".repeat(20)
            ),
            "27",
        ),
        (nested("coalesce(", ", id)"), "9"),
        (nested("coalesce(", ", 6 / (id + 1))"), "13"),
        (nested("coalesce(abs(", "), id)"), "9"),
        (nested("(", " BETWEEN 1 AND 1)::INT"), "2"),
        (
            format!(
                "WITH c0 AS (SELECT id FROM t){steps} SELECT count(*) FROM c30 JOIN range(4) ON id = value WHERE id > 2"
            ),
            "1",
        ),
    ] {
        assert_eq!(lake.one(&query).await, answer, "{query}");
        let plan = lake.run(&format!("EXPLAIN FORMAT indent {query}")).await.concat();
        assert!(plan.len() < 100 * query.len(), "{} bytes for {query}", plan.len());
    }
    let doubled = each(30, "", |n| format!(", c{} AS (FROM c{n} UNION ALL FROM c{n})", n + 1));
    for (query, cause) in [
        (format!("WITH c0 AS (FROM t){doubled} FROM c30"), "over 20000 steps"),
        (nested("coalesce(abs(", "), 6 / id)"), "nested over 10 deep"),
        (format!("SELECT {}true{}", "(".repeat(12), " <> ANY([true]))".repeat(12)), "nested too deeply"),
    ] {
        assert_error(&lake.error(&query).await, ErrorKind::InvalidInput, cause);
    }
}

/// Each of these would be parsed a million times.
#[tokio::test]
async fn nested_special_forms_are_parsed_at_once() {
    let lake = Lake::new();
    let wrong = format!("coalesce({}+)", "1, ".repeat(200));
    for (before, after) in
        [("CAST(", " AS INT)"), ("floor(", ")"), ("ARRAY[", "]"), ("substring(", " FROM 1)"), ("CAST(", "")]
    {
        let error = lake.error(&format!("SELECT {}{wrong}{}", before.repeat(20), after.repeat(20))).await;
        assert_error(&error, ErrorKind::InvalidInput, "found");
    }
    assert_eq!(lake.one(&format!("SELECT {}1{}", "position(".repeat(20), "::STRING, '1')".repeat(20))).await, "1");
}
