//! Input that is too large or too deep is refused by name, on an ordinary thread's stack.

use std::io::Write;

use nunatak::ErrorKind;

use crate::shell::run;
use crate::support::{Lake, assert_error};

#[tokio::test]
async fn a_statement_past_a_limit_is_refused() {
    let (lake, many) = (Lake::new(), |part: &str| part.repeat(100_000));
    for (statement, cause) in [
        (format!("SELECT '{}'", "x".repeat(17 << 20)), "limit of 16 MiB"),
        (format!("SELECT {}1", many("(")), "nested too deeply"),
        (format!("SELECT {}1{}", "(".repeat(200), ")".repeat(200)), "nested too deeply"),
        (format!("SELECT {}true", "NOT ".repeat(5000)), "4096 operators"),
        (format!("SELECT {}1{}", "CAST (".repeat(49), " AS INT)".repeat(49)), "20 levels of CAST"),
        (format!("SELECT {}1{}", "CASE WHEN true THEN ".repeat(70), " END".repeat(70)), "nested too deeply"),
        (format!("SELECT {}", many("CASE WHEN a THEN ")), "nested too deeply"),
        (format!("SELECT 1{}", many(" + 1")), "4096 operators"),
        (format!("SELECT true{}", many(" OR f(1, 2)")), "4096 operators"),
        (format!("SELECT true{}", many(" OR CASE WHEN a THEN b END")), "4096 operators"),
        (format!("SELECT 1{}", many("::INT")), "4096 operators"),
        (format!("SELECT 1::INT{}", many("[]")), "4096 operators"),
        (format!("SELECT 1, 2{}", many(" UNION ALL SELECT 1, 2")), "1024 joins"),
        (format!("SELECT 1 FROM t{}", many(", t")), "1024 joins"),
        (format!("WITH a AS (SELECT 1){} FROM a", many(", a AS (FROM a)")), "1024 joins"),
        (format!("SELECT {}'1' DAY", many("INTERVAL ")), "nested too deeply"),
        (format!("SELECT {}", "INTERVAL - ".repeat(40)), "nested too deeply"),
        (format!("SELECT 1{}", " + case".repeat(40)), "nested too deeply"),
        (format!("SELECT {}+", "a.".repeat(40)), "20 dots"),
        (format!("SELECT {}+", "a[1].".repeat(40)), "20 dots"),
        (format!("SELECT 1{}", many(" + t.when")), "4096 operators"),
        (format!("CREATE TABLE t (a {}INT{})", "ARRAY<".repeat(99), " >".repeat(99)), "nested"),
    ] {
        let error = lake.session.sql(&statement).await.expect_err(&statement[..40]);
        assert!(error.to_string().contains(cause), "{}: {error}", &statement[..40]);
    }
}

#[test]
fn a_statement_within_the_limits_runs() {
    let folder = tempfile::tempdir().unwrap();
    let list =
        |count: i32, item: fn(i32) -> String, separator: &str| (0..count).map(item).collect::<Vec<_>>().join(separator);
    let script = [
        format!("SELECT sum(0{}) AS n FROM range(4)", " + value * 2 - 1".repeat(200)),
        format!("SELECT sum(0.5{}) AS n FROM range(4)", " - value + 1.25".repeat(100)),
        format!("SELECT sum(0e0{}) AS n FROM range(4)", " + value".repeat(400)),
        format!("SELECT count(*) AS n FROM range(9) WHERE value IN ({})", list(9000, |n| format!("-{n}"), ", ")),
        format!("SELECT CASE {} END AS n", list(5000, |n| format!("WHEN {n} = 7 THEN {n}"), " ")),
        format!("SELECT 0{} AS n FROM (SELECT 1 AS \"end\", 2 AS \"case\") t", " + t.case + t.case - t.end".repeat(60)),
        format!("SELECT count(*) AS n FROM VALUES {}", list(1100, |n| format!("({n})"), ", ")),
    ];
    std::fs::write(folder.path().join("long.sql"), script.join(";")).unwrap();
    assert_eq!(
        run(folder.path(), &["--format", "csv", "-f", "long.sql"]),
        (0, "n\n1600\nn\n-98.00\nn\n2400.0\nn\n1\nn\n7\nn\n180\nn\n1100\n".to_owned(), String::new())
    );
}

#[tokio::test]
async fn metadata_past_a_limit_is_refused() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t AS FROM range(3); DELETE FROM t WHERE value = 1").await;
    let refuses = async |file: &std::path::Path, content: &[u8], cause: &str| {
        let intact = std::fs::read(file).unwrap();
        std::fs::write(file, content).unwrap();
        let error = lake.reopen().error("SELECT sum(value) FROM t").await;
        assert!(error.to_string().contains(cause) && error.kind() != ErrorKind::Io, "{error}");
        std::fs::write(file, intact).unwrap();
    };
    let (metadata, manifest) =
        (lake.files("t", ".metadata.json").pop().unwrap(), lake.files("t", "-m0.avro").pop().unwrap());
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&vec![b' '; 1 << 20]).unwrap();
    refuses(&metadata, &gzip.finish().unwrap().repeat(300), "256 MB").await;
    refuses(&metadata, format!("{{\"z\":[{}0]}}", "0,".repeat(1_100_000)).as_bytes(), "a million").await;
    let deep = format!("\"deep\":{}{},\"schemas\"", "[".repeat(100_000), "]".repeat(100_000));
    refuses(
        &metadata,
        std::fs::read_to_string(&metadata).unwrap().replacen("\"schemas\"", &deep, 1).as_bytes(),
        "recursion limit",
    )
    .await;

    let content = std::fs::read(&manifest).unwrap();
    let sync = &content[content.len() - 16..];
    let header = &content[..content.windows(16).position(|window| window == sync).unwrap() + 16];
    let terabyte = [0x80, 0x80, 0x80, 0x80, 0x80, 0x40];
    refuses(&manifest, &[header, &[2], &terabyte, sync].concat(), "Avro").await;
    refuses(&manifest, &[&b"Obj\x01"[..], &terabyte, &terabyte].concat(), "Avro").await;
    let puffin = lake.files("t", ".puffin").pop().unwrap();
    let mut content = std::fs::read(&puffin).unwrap();
    content[4] = 0x7F;
    refuses(&puffin, &content, "its length is wrong").await;

    let nest = |ty, id| serde_json::json!({"type": "list", "element-id": id, "element-required": false, "element": ty});
    let lake =
        lake.edit_metadata("t", |table| table["schemas"][0]["fields"][0]["type"] = (10..110).fold("int".into(), nest));
    assert_error(&lake.error("FROM t").await, ErrorKind::Unsupported, "nested");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_too_wide_for_the_memory_limit_is_refused_before_its_encoders_are_made() {
    let mut lake = Lake::new();
    lake.session = nunatak::Engine::builder(&lake.folder).with_memory_limit(100 << 20).open_session().unwrap();
    let file = lake.folder.join("sparse.json");
    std::fs::write(&file, (0..6000).map(|n| format!("{{\"m\": {{\"k{}\": {n}}}}}\n", n % 3000)).collect::<String>())
        .unwrap();
    let batches = lake.prepare(&format!("FROM '{}'", file.display())).await.collect().await.unwrap();
    assert!(batches.iter().all(|batch| batch.get_array_memory_size() < 40 << 20) && batches.len() > 1);
    let error = lake.error(&format!("CREATE TABLE t AS FROM '{}'", file.display())).await;
    crate::support::assert_error(&error, nunatak::ErrorKind::ResourceExhausted, "a table of 3000 columns");
}
