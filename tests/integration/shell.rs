//! The command line, through the real binary.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::support::files_below;

pub fn spawn(folder: &Path, arguments: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nunatak"));
    command
        .current_dir(folder)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// The exit code, standard output and standard error.
pub fn finish(child: Child) -> (i32, String, String) {
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

pub fn run(folder: &Path, arguments: &[&str]) -> (i32, String, String) {
    finish(spawn(folder, arguments))
}

pub fn wait_until(is_done: impl Fn() -> bool) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(120);
    while !is_done() {
        assert!(std::time::Instant::now() < deadline, "gave up waiting");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

#[test]
fn each_format_tells_null_from_the_empty_string() {
    let folder = tempfile::tempdir().unwrap();
    for (format, expected) in [
        ("csv", "n,s\n1,\"\"\n,\"a,\"\"|\"\n"),
        ("tsv", "n\ts\n1\t\"\"\n\t\"a,\"\"|\"\n"),
        ("json", "[\n{\"n\":1,\"s\":\"\"},\n{\"n\":null,\"s\":\"a,\\\"|\"}\n]\n"),
        ("ndjson", "{\"n\":1,\"s\":\"\"}\n{\"n\":null,\"s\":\"a,\\\"|\"}\n"),
        ("markdown", "| n | s |\n| ---: | --- |\n| 1 |  |\n| NULL | a,\"\\| |\n"),
        (
            "table",
            "┌────────┬────────┐\n│      n │ s      │\n│ bigint │ string │\n├────────┼────────┤\n│      1 │        │\n│   NULL │ a,\"|   │\n└────────┴────────┘\n2 rows\n",
        ),
    ] {
        let result =
            run(folder.path(), &["--format", format, "-c", "SELECT * FROM (VALUES (1, ''), (NULL, 'a,\"|')) v(n, s)"]);
        assert_eq!(result, (0, expected.to_owned(), String::new()));
    }
    assert_eq!(
        run(folder.path(), &["--format", "ndjson", "-c", "SELECT [map([1], ['a'])] AS m"]).1,
        "{\"m\":[{\"1\":\"a\"}]}\n"
    );
    assert_eq!(run(folder.path(), &["--format", "csv", "-c", "SHOW TABLES"]).1, "namespace,tableName,isTemporary\n");
    assert!(!folder.path().join("warehouse").exists(), "reading made the warehouse");
}

#[test]
fn values_of_several_lines_are_shown_whole() {
    let folder = tempfile::tempdir().unwrap();
    let shown = |format| run(folder.path(), &["--format", format, "-c", "SELECT 'a\nbc' AS text, NULL::int AS n"]).1;
    assert!(
        shown("table").ends_with("│ a↵     │ NULL │\n│ bc     │      │\n└────────┴──────┘\n"),
        "{}",
        shown("table")
    );
    assert_eq!(shown("vertical"), "── row 1 ──\ntext │ a\n     │ bc\nn    │ NULL\n");
}

#[test]
fn output_sends_every_row_to_a_file_until_it_is_ended() {
    let folder = tempfile::tempdir().unwrap();
    let script = ".output 'my rows.txt'\nFROM range(100);\n.mode csv\nSELECT 1 AS a;\n.output\nSELECT 2 AS b;";
    assert_eq!(run(folder.path(), &["-c", script]), (0, "b\n2\n".to_owned(), String::new()));
    let written = std::fs::read_to_string(folder.path().join("my rows.txt")).unwrap();
    assert!(written.contains(" 50 │") && written.ends_with("100 rows\na\n1\n"), "{written}");
    assert!(run(folder.path(), &["-c", ".output absent/rows.txt"]).2.contains("cannot write absent/rows.txt"));
}

#[test]
fn summarize_describes_each_column_of_a_table_or_a_query() {
    let folder = tempfile::tempdir().unwrap();
    let create = "CREATE TABLE from_2026 AS SELECT * FROM (VALUES (2, 'b', [1]), (2, 'a', NULL), (NULL, 'a', NULL)) v(n, \"it's\", l)";
    assert_eq!(run(folder.path(), &["-c", create]).0, 0);
    let expected = "column_name,column_type,min,max,approx_unique,avg,std,q25,q50,q75,count,nulls\n\
        n,bigint,2,2,1,2.0,0.0,2.0,2.0,2.0,2,1\nit's,string,a,b,2,,,,,,3,0\nl,array<bigint>,,,,,,,,,1,2\n";
    for dialect in ["datafusion", "spark"] {
        for statement in ["SUMMARIZE from_2026", "summarize SELECT * FROM from_2026 -- all"] {
            let result = run(folder.path(), &["--dialect", dialect, "--format", "csv", "-c", statement]);
            assert_eq!(result, (0, expected.to_owned(), String::new()));
        }
    }
    assert!(run(folder.path(), &["-c", "SUMMARIZE absent"]).2.contains("absent does not exist"));
}

#[test]
fn explain_analyze_opens_with_a_short_tree() {
    let folder = tempfile::tempdir().unwrap();
    run(
        folder.path(),
        &["-c", "CREATE TABLE t PARTITIONED BY (p) AS SELECT value AS v, value % 3 AS p FROM range(99)"],
    );
    let shown = run(folder.path(), &["-c", "EXPLAIN ANALYZE SELECT v + 1 FROM t WHERE p = 1 ORDER BY v DESC"]).1;
    let tree: Vec<_> = shown.lines().take_while(|line| !line.is_empty()).collect();
    let [headings, sort, scan] = tree[..] else { panic!("{shown}") };
    assert!(headings.starts_with("operator") && sort.starts_with("Sort ") && sort.ends_with(" 33"), "{shown}");
    assert!(scan.starts_with("  Scan main.default.t ") && scan.ends_with("33  1 of 3 files"), "{shown}");
}

#[test]
fn scripts_run_in_order_and_stop_at_the_first_error() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("load.sql"),
        "\u{FEFF}-- rows; two\r\nINSERT INTO t\r\nVALUES (';'), ($name);\r\n",
    )
    .unwrap();
    let script = [
        "-c",
        "CREATE TABLE t (s STRING)",
        "-f",
        "load.sql",
        "-c",
        "SELECT max(s) AS s FROM t; SELECT nope; DROP TABLE t",
    ];
    let options =
        ["--format", "csv", "--timing", "--threads", "1", "--memory-limit", "1.5GiB", "--var", "name=x'); --"];
    let (code, output, errors) = run(folder.path(), &[&script[..], &options].concat());
    assert!(
        code == 1
            && output.starts_with("count,inserted,updated,deleted,snapshot_id\n2,2,0,0,")
            && output.ends_with("\ns\nx'); --\n"),
        "{output}"
    );
    let errors: Vec<_> = errors.lines().collect();
    assert!(
        errors.len() == 6
            && errors[..3].iter().all(|line| line.starts_with("Elapsed ") && line.ends_with(" s"))
            && errors[3].contains("nope"),
        "{errors:?}"
    );

    let mut piped = spawn(folder.path(), &["./warehouse", "--format", "csv"]);
    piped.stdin.take().unwrap().write_all(b"SELECT count(*) AS n\nFROM t; SELECT 'a;\nb' AS s").unwrap();
    assert_eq!(finish(piped), (0, "n\n2\ns\n\"a;\nb\"\n".to_owned(), String::new()));
}

#[test]
fn wrong_usage_exits_with_2() {
    let folder = tempfile::tempdir().unwrap();
    for arguments in [
        &["--nope"][..],
        &["--format", "xml"],
        &["--memory-limit", "lots"],
        &["--threads", "0"],
        &["--var", "x"],
        &["--timing", "serve"],
    ] {
        assert_eq!(run(folder.path(), arguments).0, 2, "{arguments:?}");
    }
    let (code, _, error) = run(folder.path(), &["-f", "none.sql"]);
    assert!(code == 1 && error.contains("none.sql"), "{error}");
}

#[test]
fn an_error_points_at_its_place_and_suggests_a_name() {
    let folder = tempfile::tempdir().unwrap();
    run(folder.path(), &["-c", "CREATE NAMESPACE sales; CREATE TABLE orders (amount INT)"]);
    for (statement, message, marked) in [
        (
            "SELECT '東', amuont FROM orders",
            "column amuont does not exist; did you mean amount?",
            "             ^^^^^^",
        ),
        ("FROM orders o WHERE o.amont > 1", "did you mean amount?", "                    ^^^^^^^"),
        ("SELECT 1; FROM ordrs", "did you mean orders?", "               ^^^^^"),
        ("FROM sale.t", "did you mean sales?", "     ^^^^"),
        ("FROM orders.snapshot", "did you mean snapshots?", "            ^^^^^^^^"),
        ("INSERT INTO orders (amout) VALUES (1)", "did you mean amount?", "                    ^^^^^"),
        ("SELECT uper('a')", "upper", "       ^^^^"),
        ("SELCT 1", "did you mean SELECT?", "^^^^^"),
        ("SELECT (1 FROM orders", "syntax error: expected ), found FROM", "          ^^^^"),
        ("DELETE FROM", "but the statement ended", "           ^"),
    ] {
        let (code, _, error) = run(folder.path(), &["-c", statement]);
        assert!(
            code == 1 && error.contains(message) && error.ends_with(&format!("\n1 | {statement}\n  | {marked}\n")),
            "{error}"
        );
    }
    std::fs::write(folder.path().join("a.sql"), "SELECT 1;\r\n.read b.sql\r\n").unwrap();
    for (script, place) in [
        ("-- x;\n.mode csv\nSELECT\n\tnope;", " --> b.sql:4:2\n4 |  nope\n  |  ^^^^\n"),
        ("SELECT 'a\n.b';\n-- why\nSELECT 1 / 0;", " --> b.sql:4\n4 | SELECT 1 / 0\n"),
        ("\n.tabels", "did you mean .tables?\n --> b.sql:2\n2 | .tabels\n"),
        (".read a.sql", "does it read itself?\n --> b.sql:1\n1 | .read a.sql\n"),
    ] {
        std::fs::write(folder.path().join("b.sql"), script).unwrap();
        let (code, _, error) = run(folder.path(), &["-f", "a.sql"]);
        assert!(code == 1 && error.ends_with(place), "{error}");
    }
}

#[test]
fn dot_commands_work_in_scripts() {
    let folder = tempfile::tempdir().unwrap();
    let script = "CREATE NAMESPACE db; CREATE TABLE db.\"it's\" (id INT NOT NULL); CREATE TABLE t (s STRING);
        .MODE csv\n.mode\n.tables\n.tables db.*\n.schema db.\"it's\";\n.schema\n.timer on\nSELECT 1 AS a;\n.help\n.quit\nnever run";
    let (code, output, errors) = run(folder.path(), &["-c", script]);
    let (tables, columns) =
        ("catalog,namespace,name\nmain,db,it's\n", "col_name,data_type,nullable,comment,partitioning\n");
    let expected = format!(
        "csv\n{tables}main,default,t\n{tables}{columns}id,int,false,,\nt\n{columns}s,string,true,,\na\n1\n.edit"
    );
    assert!(code == 0 && output.starts_with(&expected) && output.contains(".layout TABLE"), "{output}{errors}");
    assert_eq!(errors.matches("Elapsed").count(), 1);
    for (command, cause) in
        [(".mode xml", "usage: .mode"), (".history", "usage"), (".history t; DROP TABLE t", "is not a name")]
    {
        let (code, _, error) = run(folder.path(), &["-c", command]);
        assert!(code == 1 && error.contains(cause), "{error}");
    }
}

#[test]
fn variables_are_values_or_names_and_never_sql() {
    let folder = tempfile::tempdir().unwrap();
    let with = |name: &str, sql: &str| {
        let variables = [format!("t={name}"), "c=Select".to_owned(), "n=1".to_owned(), "f=it's.csv".to_owned()];
        let variables = variables.iter().flat_map(|variable| ["--var", variable]);
        run(folder.path(), &variables.chain(["--format", "csv", "-c", sql]).collect::<Vec<_>>())
    };
    let sql = "CREATE TABLE IDENTIFIER($t) (identifier($c) INT); INSERT INTO \"a b\" VALUES ($n), (1), (2);
        COPY (SELECT *, '$n' AS s FROM IDENTIFIER($t) WHERE IDENTIFIER('SELECT') = $n LIMIT $n) TO $f; FROM $f";
    let (code, output, error) = with("default.\"a b\"", sql);
    assert!(code == 0 && output.ends_with("Select,s\n1,$n\n"), "{output}{error}");
    for name in ["x; DROP TABLE y", "x WHERE true", "x--", "", "x."] {
        assert!(with(name, "DELETE FROM IDENTIFIER($t)").2.contains("is not a name"), "{name}");
    }
    assert!(with("x", "FROM IDENTIFIER($tt)").2.contains("$tt has no value"));
    assert!(with("x", "SELECT $other").2.contains("$other"));
}

#[test]
fn read_only_refuses_every_write_and_touches_no_file() {
    let folder = tempfile::tempdir().unwrap();
    run(folder.path(), &["-c", "CREATE NAMESPACE db; CREATE TABLE t AS SELECT 1 AS id"]);
    let contents =
        || files_below(folder.path()).into_iter().map(|path| (std::fs::read(&path).unwrap(), path)).collect::<Vec<_>>();
    let before = contents();
    for statement in [
        "CREATE NAMESPACE n",
        "DROP NAMESPACE db",
        "CREATE TABLE u (id INT)",
        "CREATE OR REPLACE TABLE t AS SELECT 2 AS id",
        "DROP TABLE t PURGE",
        "INSERT OVERWRITE t VALUES (2)",
        "TRUNCATE t",
        "UPDATE t SET id = 2",
        "EXPLAIN ANALYZE DELETE FROM t",
        "MERGE INTO t USING t s ON true WHEN MATCHED THEN DELETE",
        "COPY t TO 'out.csv'",
    ] {
        let (code, _, error) = run(folder.path(), &["--read-only", "-c", statement]);
        assert!(code == 1 && error.contains("read-only"), "{statement}: {error}");
    }
    let reads = "CREATE TEMPORARY VIEW v AS FROM t; SET TIME ZONE 'UTC'; USE db; FROM v";
    assert_eq!(run(folder.path(), &["--read-only", "--format", "csv", "-c", reads]).1, "id\n1\n");
    assert!(contents() == before);
}

#[test]
fn an_endless_result_streams_until_its_pipe_closes() {
    let folder = tempfile::tempdir().unwrap();
    for format in ["csv", "tsv", "json", "ndjson", "markdown"] {
        let mut child = spawn(folder.path(), &["--format", format, "-c", "FROM range(1000000000000)"]);
        std::io::Read::read_exact(&mut child.stdout.take().unwrap(), &mut [0; 100_000]).unwrap();
        assert_eq!(finish(child), (141, String::new(), String::new()));
    }
}

#[test]
fn help_has_examples_and_completions_load_in_bash() {
    let folder = tempfile::tempdir().unwrap();
    assert!(run(folder.path(), &["--help"]).1.contains("Examples:"));
    for shell in ["zsh", "fish", "powershell"] {
        assert!(run(folder.path(), &["completions", shell]).1.contains("memory-limit"));
    }
    let ask = "COMP_WORDS=(nunatak --read); COMP_CWORD=1; _nunatak nunatak --read nunatak; echo $COMPREPLY";
    let script = run(folder.path(), &["completions", "bash"]).1 + ask;
    assert_eq!(Command::new("bash").args(["-c", &script]).output().unwrap().stdout, b"--read-only\n");
}

#[test]
fn the_tour_runs_twice() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let (code, output, error) =
            run(folder.path(), &["-f", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tour.sql")]);
        assert!(code == 0 && output.contains("PUFFIN"), "{error}");
    }
}

#[cfg(unix)]
fn signal(child: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success());
}

#[cfg(unix)]
pub fn data_files(warehouse: &Path) -> usize {
    files_below(&warehouse.join("default/t/data")).len()
}

#[cfg(unix)]
#[test]
fn a_signal_cancels_a_write_and_removes_its_files() {
    for (name, code) in [("INT", 130), ("TERM", 143)] {
        let folder = tempfile::tempdir().unwrap();
        let child = spawn(
            folder.path(),
            &["-c", "CREATE TABLE t (id BIGINT); INSERT INTO t SELECT * FROM range(100000000000)"],
        );
        wait_until(|| data_files(&folder.path().join("warehouse")) > 0);
        signal(&child, name);
        assert_eq!(finish(child), (code, String::new(), "Cancelled.\n".to_owned()));
        assert_eq!(data_files(&folder.path().join("warehouse")), 0);
    }
}

/// Starts a statement and holds its commit at the catalog, until the returned lock is dropped.
#[cfg(unix)]
fn held_at_commit(folder: &Path, statement: &str) -> (Child, rusqlite::Connection) {
    let metadata_files =
        || files_below(folder).iter().filter(|file| file.to_str().unwrap().ends_with(".metadata.json")).count();
    let (lock, before) = (rusqlite::Connection::open(folder.join("warehouse/catalog.db")).unwrap(), metadata_files());
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let child = spawn(folder, &["-c", statement]);
    wait_until(|| metadata_files() > before);
    (child, lock)
}

#[cfg(unix)]
#[test]
fn a_signal_does_not_cancel_a_commit_that_was_sent() {
    let folder = tempfile::tempdir().unwrap();
    run(folder.path(), &["-c", "CREATE TABLE t (id INT)"]);
    let (child, lock) = held_at_commit(folder.path(), "INSERT INTO t VALUES (7)");
    signal(&child, "INT");
    std::thread::sleep(std::time::Duration::from_millis(300));
    drop(lock);
    let (code, _, error) = finish(child);
    assert!(code == 130 && error.contains("had already committed"), "{code}: {error}");
    assert_eq!(run(folder.path(), &["--format", "csv", "-c", "SELECT id FROM t"]).1, "id\n7\n");
}

#[cfg(unix)]
#[test]
fn losing_to_another_writer_exits_with_3() {
    let folder = tempfile::tempdir().unwrap();
    run(folder.path(), &["-c", "CREATE TABLE t AS SELECT 1 AS id"]);
    let (child, lock) = held_at_commit(folder.path(), "UPDATE t SET id = 2");
    lock.execute_batch("DELETE FROM iceberg_tables; COMMIT").unwrap();
    assert_eq!(finish(child).0, 3);
    assert_eq!(data_files(&folder.path().join("warehouse")), 1);
}

#[test]
fn json_keeps_what_is_not_a_finite_number() {
    let folder = tempfile::tempdir().unwrap();
    let query = "SELECT ['NaN'::float, '-inf'::float, 0.1::float, NULL] AS x";
    assert_eq!(
        run(folder.path(), &["--format", "ndjson", "-c", query]).1,
        "{\"x\":[\"NaN\",\"-Infinity\",0.1,null]}\n"
    );
}

#[cfg(unix)]
#[test]
fn a_signal_is_heard_while_the_optimizer_is_busy() {
    let folder = tempfile::tempdir().unwrap();
    // It folds the constant, and that takes hours.
    let slow = "SELECT levenshtein(repeat('a', 3000000), repeat('b', 3000000)) FROM range(3)";
    let child = spawn(folder.path(), &["-c", slow]);
    std::thread::sleep(std::time::Duration::from_secs(3));
    signal(&child, "TERM");
    assert_eq!(finish(child), (143, String::new(), "Cancelled.\n".to_owned()));
}

#[test]
fn no_error_shows_a_secret_of_attach() {
    let folder = tempfile::tempdir().unwrap();
    for statement in [
        "ATTACH 'x' AS r (TYPE rest, token 'hunter2')",
        "ATTACH 'x' AS r (TYPE rest, token 'a' 'hunter2')",
        "ATTACH 'x' AS r (TYPE rest, credential) 'hunter2'",
        "ATTACH 'x' AS r (TYPE rest, token 'hunter2",
        "ATTACH 'x' AS r (TYPE rest, 'header.a b' 'hunter2')",
        "ATTACH 'x' AS r (TYPE rest, 'header.Authorization: Bearer hunter2' '')",
        "ATTACH 'x' AS r (TYPE rest, 'token=hunter2' 'x')",
        "ATTACH 'https://me:hunter2@127.0.0.1' AS r (TYPE rest)",
        "ATACH 'x' AS r (TYPE rest, token 'hunter2')",
    ] {
        std::fs::write(folder.path().join("job.sql"), statement).unwrap();
        let (code, _, error) = run(folder.path(), &["-f", "job.sql"]);
        assert!(code == 1 && error.contains("job.sql:1") && !error.contains("hunter2"), "{error}");
    }
    let options = nunatak::CatalogOptions::new("rest", "https://me:hunter2@127.0.0.1").with_option("token", "hunter2");
    assert!(!format!("{options:?}").contains("hunter2"));
}
