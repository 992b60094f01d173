//! What an earlier release stored opens whole, and takes writes.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nunatak::ErrorKind;

use crate::shell::finish;
use crate::support::{Lake, assert_error, copy_folder};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1").join(name)
}

async fn assert_reads_whole(lake: &Lake) {
    assert_eq!(lake.run("FROM sales.ORDERS ORDER BY id").await, ["1 2026-01-05 10.50 none", "3 2026-02-01 3.00 none"]);
    assert_eq!(lake.one("SELECT sum(amount) FROM sales.orders VERSION AS OF 'first'").await, "20.75");
    assert_eq!(lake.run("FROM sales.large").await, ["1 10.50"]);
    assert_eq!(lake.run("FROM v2 ORDER BY id").await, ["1", "2", "3"]);
    assert_eq!(lake.run("FROM visits ORDER BY id").await, ["0 page 0", "1 page 1", "2 page 2"]);
    assert!(lake.run("DESCRIBE NAMESPACE EXTENDED sales").await.concat().contains("north"));
}

async fn assert_takes_writes(lake: &Lake) {
    lake.run("INSERT INTO sales.orders (id, day, amount) VALUES (4, '2026-03-01', 8)").await;
    lake.run("UPDATE sales.orders SET amount = 6 WHERE id = 3; OPTIMIZE sales.orders").await;
    lake.run("DELETE FROM v2 WHERE id = 1; UPDATE visits SET id = id + 10 WHERE id > 0").await;
    lake.run("CREATE TABLE sales.fresh USING delta AS SELECT 1 AS id; ALTER TABLE v2 RENAME TO sales.moved").await;
    assert_error(&lake.error("INSERT INTO visits VALUES (-1, '')").await, ErrorKind::InvalidInput, "known");

    let lake = lake.reopen();
    assert_eq!(lake.run("FROM sales.large ORDER BY id").await, ["1 10.50", "3 6.00", "4 8.00"]);
    assert_eq!(lake.run("FROM sales.moved ORDER BY id").await, ["2", "3"]);
    assert_eq!(lake.run("SELECT id FROM visits ORDER BY id").await, ["0", "11", "12"]);
    assert_eq!(lake.one("FROM sales.FRESH").await, "1");
}

#[cfg(all(target_os = "linux", feature = "delta"))]
#[tokio::test]
async fn a_warehouse_of_format_1_opens_and_takes_writes_where_it_was_made() {
    // Iceberg's metadata holds whole paths, so the place is fixed. The lock is for two runs of the tests at once.
    let folder = Path::new("/tmp/nunatak-format-1");
    let lock = std::fs::File::open(fixture("make.sql")).unwrap();
    lock.lock().unwrap();
    if folder.exists() {
        std::fs::remove_dir_all(folder).unwrap();
    }
    copy_folder(&fixture("warehouse"), folder);

    let lake = Lake::at(folder);
    assert_reads_whole(&lake).await;
    let database = |folder: &Path| std::fs::read(folder.join("catalog.db")).unwrap();
    assert!(database(folder) == database(&fixture("warehouse")), "reading has changed the catalog's database");
    assert_takes_writes(&lake).await;

    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join("nunatak")).unwrap();
    std::fs::copy(fixture("config.toml"), home.path().join("nunatak/config.toml")).unwrap();
    let mut shell = Command::new(env!("CARGO_BIN_EXE_nunatak"));
    shell.arg(folder).args([
        "--format",
        "csv",
        "-c",
        "INSERT INTO other.db.t VALUES (2); SELECT sum(id) AS n FROM other.db.t",
    ]);
    shell.env_clear().envs([("XDG_CONFIG_HOME", home.path()), ("HOME", home.path()), ("WAREHOUSE", folder)]);
    let (code, output, errors) = finish(shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    assert!(code == 0 && output.ends_with("n\n3\n"), "{output}{errors}");
    std::fs::remove_dir_all(folder).unwrap();
}

#[cfg(feature = "delta")]
#[tokio::test]
async fn a_warehouse_of_format_1_opens_and_takes_writes_after_a_move() {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&fixture("warehouse"), folder.path());
    let lake = Lake::at(&folder.path().canonicalize().unwrap());
    assert_reads_whole(&lake).await;
    lake.run("CALL system.relocate('sales.orders'); CALL system.relocate('v2')").await;
    assert_takes_writes(&lake).await;
}

#[tokio::test]
async fn views_of_format_1_keep_their_columns_and_rows() {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&fixture("views"), folder.path());
    for (view, lines) in [
        ("unnamed", r#"sum(t.x),Int64(7) / Int64(2),"max(coalesce(t.y,Int64(1)))" 1,3,2"#),
        ("beside_star", r#"x,y,t.x + Int64(1),"coalesce(t.y,Int64(0))",t.s[a],subquery 0,0,1,0,10,2 1,2,2,2,11,2"#),
        ("listed", r#"p,q,r,u 0,0,"0,0",10 1,2,"1,2",11"#),
        ("through_star", "count(*),sum(t.x + Int64(1)),min(t.y) 2,3,0"),
        ("quoting", "total,a,b 1,10,B 2,11,B"),
        ("nested", r#"more,sum(t.x),Int64(7) / Int64(2),"max(coalesce(t.y,Int64(1)))" 2,1,3,2"#),
        ("repeated", "x,x:2,again 0,0,0 1,1,1"),
        ("joined", "x,y,z 0,0,1 1,2,3"),
        ("alike", "x,other 0,1"),
        ("two_fields", "p,r 11,10"),
        ("field_and_alias", "t.s[a],a 10,0 11,5"),
        ("ordered_by_alias", "x 1"),
        ("unnested", "a 0 1"),
        ("cast_and_subquery", "p,r 0,1 1,1"),
        ("lenient", "n 1 2"),
    ] {
        let mut shell = Command::new(env!("CARGO_BIN_EXE_nunatak"));
        shell.arg(folder.path()).args(["--format", "csv", "-c", &format!("FROM {view} ORDER BY 1")]);
        let (_, output, errors) = finish(shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        assert_eq!(output.trim_end().replace('\n', " "), lines, "{errors}");
    }
}

#[tokio::test]
async fn a_database_that_a_later_release_has_migrated_is_refused() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t AS SELECT 1 AS id").await;
    let database = rusqlite::Connection::open(lake.folder.join("catalog.db")).unwrap();
    database.execute("INSERT INTO nunatak_migrations VALUES (999)", []).unwrap();
    for statement in ["FROM t", "CREATE NAMESPACE other"] {
        assert_error(&lake.reopen().error(statement).await, ErrorKind::Unsupported, "has version 999");
    }
}
