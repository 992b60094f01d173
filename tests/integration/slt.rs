//! Runs `sql-tests/`, and tests the runner itself through `nunatak test`.

use std::path::Path;

use nunatak::datafusion::arrow::datatypes::DataType;
use nunatak::datafusion::logical_expr::{Volatility, create_udf};
use nunatak::slt::{FileReport, Suite};

use crate::shell::run;
use crate::support::state;

#[tokio::test(flavor = "multi_thread")]
async fn sql_tests() {
    let report = Suite::new([concat!(env!("CARGO_MANIFEST_DIR"), "/sql-tests")]).run().await.unwrap();
    let changed: Vec<_> = report.files().iter().flat_map(changed_outcomes).collect();
    assert!(report.is_success() && report.files().len() > 10, "{report}");
    assert!(changed.is_empty(), "{}\nIf this is right, run the test with NUNATAK_RECORD=1.", changed.join("\n"));
}

/// The names, types and error classes that differ from those in `tests/recorded/`.
fn changed_outcomes(file: &FileReport) -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let name = file.path().strip_prefix(root.join("sql-tests")).unwrap();
    let path = root.join("tests/recorded").join(name).with_extension("txt");
    let line = |(sql, outcome): &(String, String)| {
        let start: String = sql.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(60).collect();
        format!("{start} => {}\n", outcome.replace('\n', " "))
    };
    let now: String = file.outcomes().iter().map(line).collect();
    if std::env::var_os("NUNATAK_RECORD").is_some() {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, &now).unwrap();
    }
    let before = std::fs::read_to_string(&path).unwrap_or_default();
    let only_in = |text: &str, other: &str, sign: char| {
        let lines = text.lines().filter(|line| !other.lines().any(|same| same == *line));
        lines.map(|line| format!("{sign} {}: {line}", name.display())).collect::<Vec<_>>()
    };
    [only_in(&before, &now, '-'), only_in(&now, &before, '+')].concat()
}

fn write(folder: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.join(name), text).unwrap();
    }
}

const PASSING: &str = "\u{FEFF}statement count 2
CREATE TABLE t AS SELECT * FROM range(2)

connection other
query I
INSERT INTO t VALUES (5)
----
1

connection other
statement ok
CREATE TEMPORARY VIEW v AS SELECT 1

statement error table v does not exist
SELECT * FROM v

query IRRBTTDP?T
SELECT sum(value), 2e0 / 3, 1.50, true, '', $who, DATE '2026-01-02', TIMESTAMP '2026-01-02 03:04:05', [1, NULL], 'a' || chr(10) || '  b' FROM t
----
6 0.666666666667 1.5 true (empty) me 2026-01-02 2026-01-02T03:04:05 [1, NULL]
01)a
02)--b

halt

statement ok
never run
";

#[test]
fn each_file_has_its_own_warehouse_and_each_connection_its_own_session() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), &[("suite [1]/a.slt", PASSING), ("suite [1]/deep/b.SLT", &PASSING.replace('\n', "\r\n"))]);
    let (code, output, _) = run(folder.path(), &["test", "suite [1]", "--var", "who=me"]);
    assert!(code == 0 && output.ends_with("2 passed, 0 failed\n"), "{output}");
    assert!(!folder.path().join("warehouse").exists());
}

#[test]
fn a_failure_shows_a_diff_and_reaches_the_exit_code_and_junit() {
    let folder = tempfile::tempdir().unwrap();
    let wrong = "query T\nVALUES ('a'), ('<b&>')\n----\na\nc\n\nquery T\nSELECT 1\n----\n1\n\nstatement count 9\nCREATE TABLE t AS SELECT 1 a";
    let files = [
        ("ok.slt", "statement ok\nSELECT 1"),
        ("wrong.slt", wrong),
        ("loop.slt", "include loop.slt"),
        ("typo.slt", "\nqeury I\n"),
    ];
    write(folder.path(), &files);
    std::fs::write(folder.path().join("latin.slt"), b"# caf\xE9").unwrap();
    let (code, output, _) = run(folder.path(), &["test", ".", "--junit", "report.xml"]);
    assert_eq!(code, 1);
    let parts = [
        "-   c\n+   <b&>\nat wrong.slt:1",
        "wrong.slt:7",
        "affected 1 rows",
        "include itself",
        "typo.slt:2",
        "UTF-8",
        "1 passed, 4 failed",
    ];
    parts.iter().for_each(|part| assert!(output.contains(part), "{part} is not in {output}"));
    let junit = std::fs::read_to_string(folder.path().join("report.xml")).unwrap();
    assert!(
        junit.contains(r#"tests="5""#) && junit.contains(r#"failures="4""#) && junit.contains("&lt;b&amp;&gt;"),
        "{junit}"
    );

    std::fs::create_dir(folder.path().join("empty")).unwrap();
    for (path, cause) in [("empty", "no .slt files"), ("none.slt", "none.slt")] {
        let (code, _, error) = run(folder.path(), &["test", path]);
        assert!(code == 1 && error.contains(cause), "{error}");
    }
}

#[test]
fn complete_rewrites_the_results_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let file = "# Kept.\ninclude part\n\nquery I rowsort\nFROM t\n----\n7\n\nstatement ok\nSELECT 1 / 0\n";
    write(
        folder.path(),
        &[("a.slt", file), ("part", "query\nCREATE TABLE t AS VALUES (2), (1)\n"), ("b.slt", "#\n\n\n")],
    );
    assert_eq!(run(folder.path(), &["test", "--complete", "a.slt", "b.slt"]).0, 0);
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let completed = read("a.slt");
    assert!(
        completed.starts_with("# Kept.\ninclude part\n\nquery I rowsort\nFROM t\n----\n1\n2\n\nstatement error "),
        "{completed}"
    );
    assert_eq!(read("part"), "query IIIII\nCREATE TABLE t AS VALUES (2), (1)\n----\n2 2 0 0 (snapshot)\n");
    assert_eq!(read("b.slt"), "#\n\n\n");
    assert_eq!(run(folder.path(), &["test", "a.slt"]).0, 0);

    let odd =
        "query TT\nSELECT 'a' || chr(10) || chr(10), 'b'\n\ncontrol resultmode valuewise\n\nquery II\nVALUES (1, 2)\n";
    write(folder.path(), &[("odd.slt", odd)]);
    assert_eq!(
        run(folder.path(), &["test", "--complete", "odd.slt"]).0 + run(folder.path(), &["test", "odd.slt"]).0,
        0
    );
    assert!(read("odd.slt").ends_with("----\n1\n2\n"));
}

#[tokio::test]
async fn a_suite_can_use_an_applications_functions() {
    let folder = tempfile::tempdir().unwrap();
    write(folder.path(), &[("a.slt", "query I\nSELECT same(4)\n----\n4\n")]);
    let same = |arguments: &[nunatak::datafusion::logical_expr::ColumnarValue]| Ok(arguments[0].clone());
    let same =
        create_udf("same", vec![DataType::Int64], DataType::Int64, Volatility::Immutable, std::sync::Arc::new(same));
    let suite = Suite::new([&folder]);
    assert!(suite.run().await.unwrap().files()[0].failures()[0].contains("same"));
    let suite = suite.with_state(move || state().with_scalar_functions(vec![same.clone().into()]).build());
    assert!(suite.run().await.unwrap().is_success());
}
