//! Delta logs as other writers leave them, and races between writers.

use std::path::PathBuf;

use nunatak::ErrorKind;
use serde_json::{Value, json};

use crate::support::{Lake, assert_error, copy_folder, files_below, lines};

fn commit_file(lake: &Lake, version: u64) -> PathBuf {
    lake.folder.join(format!("default/t/_delta_log/{version:020}.json"))
}

/// Changes each action of one kind in a commit of `t`.
fn edit(lake: &Lake, version: u64, kind: &str, change: impl Fn(&mut Value)) -> Lake {
    let text = std::fs::read_to_string(commit_file(lake, version)).unwrap();
    let mut actions: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(actions.iter_mut().filter_map(|action| action.get_mut(kind)).map(change).count() > 0);
    std::fs::write(commit_file(lake, version), actions.iter().map(|action| format!("{action}\n")).collect::<String>())
        .unwrap();
    // It has a copy of the protocol and the metadata.
    std::fs::remove_file(commit_file(lake, version).with_extension("crc")).ok();
    lake.reopen()
}

/// Changes JSON that is stored as a string.
fn within(text: &mut Value, change: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_str(text.as_str().unwrap()).unwrap();
    change(&mut value);
    *text = value.to_string().into();
}

async fn made(definition: &str) -> Lake {
    let lake = Lake::new();
    lake.run(&format!("CREATE TABLE t USING delta {definition}")).await;
    lake
}

#[tokio::test]
async fn an_inline_vector_is_read_and_added_to() {
    let lake = made("AS SELECT value AS id FROM range(30)").await;
    let bitmap = "^Bg9^0rr910000000000iXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L";
    let vector = json!({"storageType": "i", "pathOrInlineDv": bitmap, "sizeInBytes": 44, "cardinality": 6});
    let lake = edit(&lake, 0, "add", |add| add["deletionVector"] = vector.clone());
    let missing = "SELECT value FROM range(30) EXCEPT SELECT id FROM t ORDER BY 1";
    assert_eq!(lake.run(missing).await.join(" "), "3 4 7 11 18 29");
    lake.run("DELETE FROM t WHERE id = 0").await;
    assert_eq!(lake.reopen().run(missing).await.join(" "), "0 3 4 7 11 18 29");
}

#[tokio::test]
async fn partition_values_come_from_the_log_as_they_are() {
    let lake =
        made("PARTITIONED BY (at, s) AS SELECT 1 AS id, CAST('2020-01-01' AS TIMESTAMPTZ) AS at, 'x' AS s").await;
    let stored = std::fs::read_to_string(commit_file(&lake, 0)).unwrap();
    assert!(stored.contains(r#""at":"2020-01-01T00:00:00.000000Z""#), "{stored}");
    for (at, s, expected) in [
        ("2020-06-01T12:00:00+02:00", "a%20b", "2020-06-01T10:00:00Z a%20b"),
        ("2020-06-01 10:00:00", "", "2020-06-01T10:00:00Z NULL"),
    ] {
        let lake = edit(&lake, 0, "add", |add| add["partitionValues"] = json!({"at": at, "s": s}));
        assert_eq!(lake.one("SELECT at, s FROM t WHERE at = '2020-06-01T10:00:00Z'").await, expected);
    }
    let lake = edit(&lake, 0, "add", |add| add["partitionValues"]["at"] = "noon".into());
    assert_error(&lake.error("FROM t").await, ErrorKind::InvalidInput, "noon");
}

#[tokio::test]
async fn cut_statistics_prune_no_row_that_matches() {
    let lake = made("AS SELECT CAST('2020-01-01T00:00:00.000999Z' AS TIMESTAMPTZ) AS at, 'abcz' AS s").await;
    let cut = json!({"at": "2020-01-01T00:00:00.000Z", "s": "abc"});
    let lake = edit(&lake, 0, "add", |add| {
        within(&mut add["stats"], |stats| (stats["minValues"], stats["maxValues"]) = (cut.clone(), cut.clone()));
    });
    for (condition, files) in
        [("at > '2020-01-01T00:00:00.0005Z'", 1), ("s > 'abcy'", 1), ("at > '2020-01-01T00:00:01Z'", 0), ("s > 'b'", 0)]
    {
        let query = format!("SELECT s FROM t WHERE {condition}");
        assert_eq!((lake.run(&query).await.len(), lake.metric(&query, "files").await.0), (files, files), "{condition}");
    }
    assert_eq!(lake.one("SELECT max(s) FROM t").await, "abcz");
}

#[tokio::test]
async fn annotations_mean_nothing_while_mapping_is_off() {
    let lake = made("AS SELECT 1 AS a, 2 AS b").await;
    let lake = edit(&lake, 0, "metaData", |metadata| {
        within(&mut metadata["schemaString"], |schema| {
            schema["fields"][0]["metadata"] =
                json!({"delta.columnMapping.id": 2, "delta.columnMapping.physicalName": "b"});
        });
    });
    assert_eq!(lake.one("SELECT a, b FROM t WHERE a = 1").await, "1 2");
}

#[tokio::test]
async fn what_we_cannot_honour_is_refused_by_name() {
    let lake = made("AS SELECT 1 AS a, 2 AS b").await;
    let add = |features: &mut Value| features.as_array_mut().unwrap().push("future".into());
    let other = edit(&lake, 0, "protocol", |protocol| add(&mut protocol["writerFeatures"]));
    assert_eq!(other.one("FROM t").await, "1 2");
    let files = files_below(&lake.folder);
    for statement in ["INSERT INTO t VALUES (1, 2)", "DELETE FROM t", "VACUUM t", "ALTER TABLE t ADD COLUMN c INT"] {
        assert_error(&other.error(statement).await, ErrorKind::Unsupported, "writer feature future");
    }
    assert_eq!(files_below(&lake.folder), files);
    let other = edit(&lake, 0, "protocol", |protocol| add(&mut protocol["readerFeatures"]));
    assert_error(&other.error("FROM t").await, ErrorKind::Unsupported, "future");

    for key in ["delta.generationExpression", "delta.identity.start"] {
        let lake = made("AS SELECT 1 AS a, 2 AS b").await;
        edit(&lake, 0, "protocol", |protocol| *protocol = json!({"minReaderVersion": 1, "minWriterVersion": 6}));
        let other = edit(&lake, 0, "metaData", |metadata| {
            within(&mut metadata["schemaString"], |schema| schema["fields"][1]["metadata"][key] = 1.into());
        });
        assert_error(
            &other.error("INSERT INTO t VALUES (1, 2)").await,
            ErrorKind::Unsupported,
            "b is generated in a way",
        );
    }
}

#[tokio::test]
async fn writer_versions_2_to_6_are_written_and_kept() {
    for version in 2..=6 {
        let lake =
            made("TBLPROPERTIES (delta.enableDeletionVectors = false) AS SELECT value AS id FROM range(3)").await;
        let legacy = json!({"minReaderVersion": 1 + version / 5, "minWriterVersion": version});
        let other = edit(&lake, 0, "protocol", |protocol| *protocol = legacy.clone());
        other.run(&"UPDATE t SET id = id + 1;".repeat(11)).await;
        std::fs::remove_file(commit_file(&lake, 0)).unwrap();
        assert_eq!(lake.reopen().one("SELECT sum(id) FROM t").await, "36");
        assert!(lake.reopen().one("DESCRIBE DETAIL t").await.contains(&format!("}} {} {version} [", 1 + version / 5)));
    }
}

#[tokio::test]
async fn a_damaged_log_or_vector_is_an_error_and_never_other_rows() {
    let lake = made("AS SELECT value AS id FROM range(9); DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (9)").await;
    let [vector] = lake.files("t", ".bin").try_into().unwrap();
    for file in [commit_file(&lake, 1), vector] {
        let whole = std::fs::read(&file).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() - 6] ^= 0x80;
        for damaged in [&whole[..whole.len() - 9], &flipped] {
            std::fs::write(&file, damaged).unwrap();
            lake.reopen().error("SELECT sum(id) FROM t").await;
        }
        std::fs::remove_file(&file).unwrap();
        lake.reopen().error("SELECT sum(id) FROM t").await;
        std::fs::write(&file, whole).unwrap();
    }
    assert_eq!(lake.reopen().one("SELECT sum(id) FROM t").await, "44");
}

#[tokio::test]
async fn what_a_killed_writer_left_is_no_checkpoint() {
    let lake = made("TBLPROPERTIES (delta.logRetentionDuration = 'interval 0 days') AS SELECT 1 AS n").await;
    lake.run("INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)").await;
    for ending in ["checkpoint.parquet#1", "checkpoint.0000000001.0000000002.parquet"] {
        std::fs::write(commit_file(&lake, 1).with_extension(ending), "junk").unwrap();
    }
    assert_eq!(lake.run("VACUUM t").await, [""; 0]);
    assert_eq!(lake.reopen().one("SELECT sum(n) FROM t").await, "6");
}

#[tokio::test]
async fn only_statements_that_overlap_conflict() {
    let upsert = "MERGE INTO t USING (SELECT 9 AS id, 1 AS part) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *";
    for has_vectors in [true, false] {
        for (late, early, expected) in [
            ("INSERT INTO t VALUES (6, 1)", "INSERT INTO t VALUES (7, 1)", Some("0 1 2 3 6 7")),
            ("DELETE FROM t WHERE id = 0", "DELETE FROM t WHERE id = 3", Some("1 2")),
            ("DELETE FROM t WHERE id = 0", "DELETE FROM t WHERE id = 1", None),
            (
                "UPDATE t SET id = 8 WHERE id = 0",
                "CALL system.rewrite_data_files('t', options => map('rewrite-all', 'true'))",
                None,
            ),
            (upsert, upsert, None),
            (upsert, "INSERT INTO t VALUES (9, 1)", None),
            ("INSERT INTO t VALUES (6, 1)", "ALTER TABLE t ADD CONSTRAINT small CHECK (id < 5)", None),
        ] {
            let lake = made(&format!(
                "PARTITIONED BY (part) TBLPROPERTIES (delta.enableDeletionVectors = {has_vectors}, \
                 'commit.retry.num-retries' = '0') AS SELECT value AS id, value / 2 AS part FROM range(4)"
            ))
            .await;
            let planned = lake.prepare(late).await;
            lake.reopen().run(early).await;
            let files = files_below(&lake.folder);
            match (lines(planned).await, expected) {
                (Ok(_), Some(ids)) => {
                    assert_eq!(lake.reopen().run("SELECT id FROM t ORDER BY id").await.join(" "), ids)
                }
                (Err(error), None) => {
                    assert_error(&error, ErrorKind::Conflict, "nothing was committed");
                    assert_eq!(files_below(&lake.folder), files);
                }
                (outcome, _) => panic!("{late} after {early} gave {outcome:?}"),
            }
        }
    }
}

#[tokio::test]
async fn a_copy_of_the_warehouse_leaves_the_original_alone() {
    let lake = made("AS SELECT value AS id FROM range(4)").await;
    let (copy, files) = (tempfile::tempdir().unwrap(), files_below(&lake.folder));
    copy_folder(&lake.folder, copy.path());
    let other = Lake::at(copy.path());
    assert_eq!(other.one("DELETE FROM t WHERE id > 0; OPTIMIZE t; SELECT count(*) FROM t").await, "1");
    other.run("DROP TABLE t PURGE").await;
    assert_eq!(files_below(&lake.folder), files);
    assert_eq!(lake.reopen().one("SELECT count(*) FROM t").await, "4");
}

#[tokio::test]
async fn a_table_with_a_constraint_gets_checkpoints_that_keep_it() {
    let lake = made("TBLPROPERTIES ('delta.checkpointInterval' = '2') AS SELECT 1 AS id").await;
    lake.run("ALTER TABLE t ADD CONSTRAINT positive CHECK (id > 0); INSERT INTO t VALUES (2)").await;
    for version in 0..2 {
        std::fs::remove_file(commit_file(&lake, version)).unwrap();
    }
    let lake = lake.reopen();
    assert_eq!(lake.one("SELECT sum(id) FROM t").await, "3");
    assert_error(&lake.error("INSERT INTO t VALUES (0)").await, ErrorKind::InvalidInput, "positive");
}

#[tokio::test]
async fn a_transaction_that_also_wrote_by_path_notices_a_dropped_table() {
    let lake = made("AS SELECT 1 AS id").await;
    let by_path = format!("delta.`{}`", lake.folder.join("default/t").display());
    lake.run(&format!("BEGIN; INSERT INTO t VALUES (2); INSERT INTO {by_path} VALUES (3)")).await;
    lake.reopen().run("DROP TABLE t").await;
    assert_error(&lake.error("COMMIT").await, ErrorKind::Conflict, "dropped");
}
