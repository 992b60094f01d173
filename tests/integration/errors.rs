//! The classes of errors, and what their messages must not hold.

use nunatak::ErrorClass;

use crate::sessions::{FORMATS, engine, run, try_run};

#[tokio::test]
async fn each_cause_has_its_class_in_either_format() {
    use ErrorClass::*;
    for format in FORMATS {
        let (engine, _folder) = engine();
        let session = engine.session().unwrap();
        run(&session, &format!("CREATE TABLE t (id INT NOT NULL) USING {format}; INSERT INTO t VALUES (0)")).await;
        for (sql, class) in [
            ("SELEC 1", Syntax),
            ("SELECT sum('a')", InvalidStatement),
            ("SELECT date_trunc(1, 2)", InvalidStatement),
            ("SELECT date_bin(1)", InvalidStatement),
            ("SELECT id FROM t, t AS u", AmbiguousReference),
            ("CREATE TABLE t (id INT)", TableAlreadyExists),
            ("CREATE NAMESPACE default", NamespaceAlreadyExists),
            ("ALTER TABLE t ADD COLUMN id INT", ColumnAlreadyExists),
            ("SELECT $1", UnboundParameter),
            ("SELECT 1 / id FROM t", DivideByZero),
            ("SELECT 9223372036854775807 + (id + 1) FROM t", ArithmeticOverflow),
            ("SELECT CAST('x' AS INT)", InvalidCast),
            ("INSERT INTO t VALUES (NULL)", NotNullViolation),
            ("MERGE INTO t USING range(2) ON true WHEN MATCHED THEN UPDATE SET id = 1", MergeCardinalityViolation),
            ("ROLLBACK", InvalidTransactionState),
            (&format!("SELECT {}1{}", "(".repeat(300), ")".repeat(300)), LimitExceeded),
            ("FROM 'missing.csv'", NotFound),
            ("DETACH missing", CatalogNotFound),
            ("CREATE TABLE missing.t (id INT)", NamespaceNotFound),
            ("FROM missing", TableNotFound),
            ("DROP TABLE missing", TableNotFound),
            ("SELECT missing FROM t", ColumnNotFound),
            ("ALTER TABLE t DROP COLUMN missing", ColumnNotFound),
            ("SELECT missing(1)", RoutineNotFound),
            ("FROM missing(1)", RoutineNotFound),
            ("CALL system.missing('t')", RoutineNotFound),
            ("CREATE TEMPORARY TABLE u (id INT)", Unsupported),
        ] {
            let error = try_run(&session, sql).await.expect_err(sql);
            assert_eq!(error.class(), class, "{sql}: {error}");
            let debug_text = ["Some(", "None", " { ", "Ident", "Span("];
            assert!(!debug_text.iter().any(|text| error.message().contains(text)), "{sql}: {error}");
        }
    }
}

#[test]
fn the_manual_lists_every_class_with_its_kind_and_sqlstate() {
    let manual = include_str!("../../docs/errors.md");
    let rows: Vec<_> =
        manual.lines().filter(|line| line.starts_with("| `") && line.matches(" | ").count() == 3).collect();
    assert_eq!(rows.len(), ErrorClass::ALL.len());
    for class in ErrorClass::ALL {
        let start = format!("| `{class}` | {} | `{:?}` | ", class.sqlstate(), class.kind());
        assert!(rows.iter().any(|row| row.starts_with(&start)), "{start}");
    }
}
