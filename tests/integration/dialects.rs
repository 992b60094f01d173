//! The ways to choose Spark's dialect, and what it does with files and with text that it prints.

use nunatak::{Dialect, ErrorClass};

use crate::shell::run;
use crate::support::Lake;

#[test]
fn the_option_comes_before_the_configuration_file() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config.toml"), "dialect = \"spark\"").unwrap();
    let half = |options: &[&str]| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_nunatak"));
        command.current_dir(&folder).env("NUNATAK_CONFIG", "config.toml").args(options);
        String::from_utf8(command.args(["--format", "csv", "-c", "SELECT 7 / 2 AS h"]).output().unwrap().stdout)
            .unwrap()
    };
    assert_eq!((half(&[]), half(&["--dialect", "datafusion"])), ("h\n3.5\n".to_owned(), "h\n3\n".to_owned()));
}

#[test]
fn json_output_takes_maps_with_any_keys() {
    let folder = tempfile::tempdir().unwrap();
    let sql = "SELECT map(array(1, 2), NULL) AS a, map(double('inf'), 1, 2D, 3) AS b, '${v}' AS c";
    let (_, output, _) = run(folder.path(), &["--dialect", "spark", "--var", "v=x", "--format", "ndjson", "-c", sql]);
    assert_eq!(output.trim(), r#"{"a":{"[1,2]":null},"b":{"Infinity":1,"2.0":3},"c":"x"}"#);
}

#[tokio::test]
async fn a_sessions_errors_have_sparks_classes() {
    let lake = Lake::new();
    lake.session.set_dialect(Dialect::Spark);
    let cases = [
        ("CAST(300 AS TINYINT)", ErrorClass::CastOverflow),
        ("array(1) + 1", ErrorClass::TypeMismatch),
        ("upper()", ErrorClass::WrongNumberOfArguments),
        ("array(1)[1]", ErrorClass::InvalidArrayIndex),
        ("map(1, 2, 1, 3)", ErrorClass::DuplicatedMapKey),
        ("to_date('x', 'yyyy')", ErrorClass::CannotParseTimestamp),
        ("from_json('x', 'a INT', map('mode', 'FAILFAST'))", ErrorClass::MalformedRecord),
        ("raise_error('no')", ErrorClass::UserRaised),
        ("1 / 0", ErrorClass::DivideByZero),
    ];
    for (expression, class) in cases {
        assert_eq!(lake.error(&format!("SELECT {expression}")).await.class(), class, "{expression}");
    }
}

#[tokio::test]
async fn a_shown_definition_keeps_its_text_as_text() {
    let lake = Lake::new();
    lake.session.set_dialect(Dialect::Spark);
    lake.run(r"CREATE TABLE t (x INT COMMENT 'a\\\'b\\')").await;
    let shown = lake.one("SHOW CREATE TABLE t").await;
    lake.run("DROP TABLE t PURGE").await;
    lake.session.sql(&shown).await.unwrap();
    assert_eq!(lake.one("DESCRIBE t").await, r"x int a\'b\");
}

#[tokio::test]
async fn a_view_of_files_goes_by_its_options() {
    let lake = Lake::new();
    lake.session.set_dialect(Dialect::Spark);
    let path = tempfile::Builder::new().suffix(".csv").tempfile().unwrap().into_temp_path();
    std::fs::write(&path, "\u{feff}\r\nid;day\r\n1;31.01.2026\r\n\r\nx;\r\n").unwrap();
    let options = format!("path '{}', header 'true', sep ';', dateFormat 'dd.MM.yyyy'", path.display());
    lake.session
        .sql(&format!("CREATE TEMPORARY VIEW v (id INT, day DATE) USING csv OPTIONS ({options})"))
        .await
        .unwrap();
    assert_eq!(lake.run("SELECT * FROM v ORDER BY id").await, ["NULL NULL", "1 2026-01-31"]);
    for text in ["id;day\n", ""] {
        std::fs::write(&path, text).unwrap();
        assert_eq!(lake.one("SELECT count(*) FROM v").await, "0");
    }
}

#[tokio::test]
async fn a_filter_on_the_day_or_the_year_skips_files() {
    let lake = Lake::new();
    lake.session.set_dialect(Dialect::Spark);
    lake.run(
        "CREATE TABLE t PARTITIONED BY (days(ts)) AS SELECT timestamp_seconds(id * 400 * 86400) AS ts FROM range(3)",
    )
    .await;
    for condition in ["to_date(ts) = '1970-01-01'", "year(ts) = 1971"] {
        assert_eq!(lake.metric(&format!("SELECT ts FROM t WHERE {condition}"), "files").await, (1, 3), "{condition}");
    }
}
