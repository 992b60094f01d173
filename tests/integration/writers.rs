//! How rows become files, and what the files and manifests hold.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use apache_avro::types::Value as Avro;
use nunatak::ErrorKind;
use nunatak::datafusion::execution::memory_pool::{FairSpillPool, MemoryPool};
use nunatak::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use serde_json::{Value as Json, json};

use crate::shell::wait_until;
use crate::support::{Lake, assert_error, files_below, state};

/// An Avro file as an independent library reads it: its header's properties, and its records.
pub fn read_avro(path: &Path) -> (std::collections::HashMap<String, String>, Vec<Json>) {
    let reader = apache_avro::Reader::new(File::open(path).unwrap()).unwrap();
    let header = reader
        .user_metadata()
        .iter()
        .map(|(key, value)| (key.clone(), String::from_utf8(value.clone()).unwrap()))
        .collect();
    (header, reader.map(|record: Result<Avro, _>| Json::try_from(record.unwrap()).unwrap()).collect())
}

pub fn current_manifests(lake: &Lake, table: &str) -> Vec<Json> {
    read_avro(Path::new(
        lake.metadata(table)["snapshots"].as_array().unwrap().last().unwrap()["manifest-list"].as_str().unwrap(),
    ))
    .1
}

#[tokio::test(flavor = "multi_thread")]
async fn all_parallel_writers_files_are_committed_and_roll_at_the_target_size() {
    let lake = Lake::new();
    let rows = (0..4)
        .map(|part| format!("SELECT value + {part} * 40000 AS id, md5(value || '{part}') AS s FROM range(40000)"))
        .collect::<Vec<_>>()
        .join(" UNION ALL ");
    lake.run(&format!("CREATE TABLE t TBLPROPERTIES ('write.target-file-size-bytes' = '300000') AS {rows}")).await;
    assert_eq!(lake.one("SELECT count(DISTINCT id) FROM t").await, "160000");
    let sizes: Vec<_> = lake.files("t", ".parquet").iter().map(|file| file.metadata().unwrap().len()).collect();
    assert!(sizes.len() > 8 && sizes.iter().all(|size| *size < 600_000), "{sizes:?}");
    assert_eq!(
        lake.one("SELECT count(*), sum(file_size_in_bytes) FROM t.files").await,
        format!("{} {}", sizes.len(), sizes.iter().sum::<u64>())
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn many_partitions_get_one_file_each_within_the_memory_limit() {
    let pool = Arc::new(FairSpillPool::new(12 << 20));
    let lake = Lake::with_state(
        state().with_runtime_env(RuntimeEnvBuilder::new().with_memory_pool(pool.clone()).build_arc().unwrap()),
    );
    let create = "CREATE TABLE t PARTITIONED BY (part) AS SELECT value AS id, value % 200 AS part, repeat('x', 100) || value AS s FROM range(150000)";
    assert!(lake.metric(create, "spill_count").await.0 > 0);
    assert_eq!(lake.one("SELECT count(*), min(record_count), max(record_count) FROM t.files").await, "200 750 750");
    assert_eq!(
        lake.one("SELECT count(DISTINCT id) FROM t WHERE _partition.part = id % 200 AND s = repeat('x', 100) || id")
            .await,
        "150000"
    );
    // The cache holds memory for as long as its engine lives.
    drop(lake);
    wait_until(|| pool.reserved() == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_fails_late_removes_the_files_it_wrote() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (id BIGINT NOT NULL) PARTITIONED BY (bucket(4, id)) TBLPROPERTIES ('write.target-file-size-bytes' = '1000')").await;
    let before = files_below(&lake.folder);
    assert_error(
        &lake.error("INSERT INTO t SELECT nullif(value, 99999) FROM range(100000)").await,
        ErrorKind::InvalidInput,
        "NOT NULL",
    );
    assert_eq!(files_below(&lake.folder), before);
}

#[tokio::test]
async fn statistics_cover_every_row_group_and_follow_the_metrics_mode() {
    let lake = Lake::new();
    let properties = "'write.parquet.row-group-size-bytes' = '1', 'write.metadata.metrics.column.secret' = 'counts', 'write.metadata.metrics.column.whole' = 'full'";
    let rows = "SELECT value AS id, CASE WHEN value % 4 = 0 THEN 'NaN'::DOUBLE WHEN value > 7000 THEN value END AS x,
                repeat('東', 70) || value AS s, repeat('w', 70) AS whole, 'hidden' AS secret FROM range(20000) ORDER BY id";
    lake.run("SET datafusion.execution.target_partitions = 1").await;
    lake.run(&format!("CREATE TABLE t TBLPROPERTIES ({properties}) AS {rows}")).await;
    let metrics = async |column: &str| lake.one(&format!("SELECT readable_metrics.{column} FROM t.files")).await;
    assert!(metrics("id").await.ends_with(
        "value_count: 20000, null_value_count: 0, nan_value_count: NULL, lower_bound: 0, upper_bound: 19999}"
    ));
    assert!(
        metrics("x")
            .await
            .contains("null_value_count: 5250, nan_value_count: 5000, lower_bound: 7001.0, upper_bound: 19999.0"),
        "{}",
        metrics("x").await
    );
    assert!(metrics("s").await.ends_with(&format!("lower_bound: {0}東, upper_bound: {0}杲}}", "東".repeat(15))));
    assert!(metrics("whole").await.ends_with(&format!("upper_bound: {}}}", "w".repeat(70))));
    assert!(
        metrics("secret")
            .await
            .ends_with("null_value_count: 0, nan_value_count: NULL, lower_bound: NULL, upper_bound: NULL}")
    );
    assert_eq!(lake.one("SELECT cardinality(split_offsets) FROM t.files").await, "3");
}

#[tokio::test]
async fn manifests_carry_what_strict_readers_need() {
    let lake = Lake::new();
    lake.run(r#"CREATE TABLE t ("1.a" INT, "_1_x2Ea" INT, at TIMESTAMPTZ) PARTITIONED BY ("1.a", "_1_x2Ea", at)"#)
        .await;
    lake.run("INSERT INTO t VALUES (5, NULL, NULL), (NULL, NULL, NULL)").await;
    let [listed] = &current_manifests(&lake, "t")[..] else { panic!("expected one manifest") };
    assert_eq!(
        listed["partitions"][0],
        json!({"contains_null": true, "contains_nan": false, "lower_bound": [5, 0, 0, 0], "upper_bound": [5, 0, 0, 0]})
    );
    let path = Path::new(listed["manifest_path"].as_str().unwrap());
    let (header, entries) = read_avro(path);
    let (metadata, parsed) = (lake.metadata("t"), |key: &str| serde_json::from_str::<Json>(&header[key]).unwrap());
    assert_eq!(
        (parsed("schema"), parsed("partition-spec")),
        (metadata["schemas"][0].clone(), metadata["partition-specs"][0]["fields"].clone())
    );
    assert_eq!(
        ["schema-id", "partition-spec-id", "format-version", "content"].map(|key| header[key].as_str()),
        ["0", "0", "3", "data"]
    );
    assert_eq!(entries[1]["data_file"]["partition"], json!({"_1_x2Ea": 5, "_1_x2Ea_": null, "at": null}));
    let bytes = String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned();
    for attribute in [
        r#""logicalType":"map""#,
        r#""element-id":133"#,
        r#""adjust-to-utc":true"#,
        r#""field-id":1001"#,
        r#""name":"record_count","type":"long","field-id":103"#,
    ] {
        assert!(bytes.contains(attribute), "{attribute}");
    }
}

#[tokio::test]
async fn a_vector_is_stored_as_the_puffin_specification_says() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t AS SELECT * FROM range(5); DELETE FROM t WHERE value IN (1, 3)").await;
    let bytes = std::fs::read(&lake.files("t", ".puffin")[0]).unwrap();
    let (body, tail) = bytes.split_last_chunk::<12>().unwrap();
    let (blobs, footer) = body.split_at(body.len() - u32::from_le_bytes(tail[..4].try_into().unwrap()) as usize);
    assert!(blobs.starts_with(b"PFA1") && blobs.ends_with(b"PFA1") && tail.ends_with(b"\0\0\0\0PFA1"));
    let properties = json!({"referenced-data-file": lake.files("t", ".parquet")[0], "cardinality": "2"});
    let blob = json!({"type": "deletion-vector-v1", "fields": [2147483645], "snapshot-id": -1, "sequence-number": -1, "offset": 4, "length": blobs.len() - 8, "properties": properties});
    assert_eq!(serde_json::from_slice::<Json>(footer).unwrap()["blobs"], json!([blob]));
}

#[tokio::test]
async fn merging_manifests_renumbers_nothing() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t (id INT) TBLPROPERTIES ('commit.manifest.min-count-to-merge' = '3')").await;
    let mut expected = Vec::new();
    for id in 0..12 {
        let row = format!(
            "INSERT INTO t VALUES ({id}); SELECT id, _row_id, _last_updated_sequence_number FROM t WHERE id = {id}"
        );
        expected.push(lake.one(&row).await);
    }
    assert_eq!(
        lake.reopen().run("SELECT id, _row_id, _last_updated_sequence_number FROM t ORDER BY id").await,
        expected
    );
    let (manifests, metadata) = (current_manifests(&lake, "t"), lake.metadata("t"));
    assert!(manifests.len() <= 6, "{} manifests", manifests.len());
    let entries =
        manifests.iter().flat_map(|manifest| read_avro(Path::new(manifest["manifest_path"].as_str().unwrap())).1);
    let existing: Vec<_> = entries.filter(|entry| entry["status"] == 0).collect();
    assert!(existing.len() >= 8);
    for entry in existing {
        let added_by = &metadata["snapshots"][entry["sequence_number"].as_u64().unwrap() as usize - 1];
        assert_eq!(
            [&entry["snapshot_id"], &entry["file_sequence_number"], &entry["data_file"]["first_row_id"]],
            [&added_by["snapshot-id"], &added_by["sequence-number"], &added_by["first-row-id"]]
        );
    }
    // The fourth commit merged three manifests, whose rows take ids again beside its own.
    assert_eq!([&metadata["snapshots"][3]["added-rows"], &metadata["snapshots"][4]["first-row-id"]], [4, 7]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_whose_source_does_not_fit_in_memory_spills() {
    let pool = Arc::new(FairSpillPool::new(48 << 20));
    let lake = Lake::with_state(
        state().with_runtime_env(RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc().unwrap()),
    );
    lake.run("SET datafusion.execution.target_partitions = 1; SET datafusion.execution.sort_spill_reservation_bytes = 4000000").await;
    lake.run("CREATE TABLE t AS SELECT value AS id, md5('a' || value) || md5('b' || value) || repeat('x', 100) AS s FROM range(300000)").await;
    let merge = "MERGE INTO t USING (SELECT id + 1 AS id, s FROM t) u ON t.id = u.id WHEN MATCHED THEN UPDATE SET s = left(t.s, 1) || left(u.s, 1) WHEN NOT MATCHED THEN INSERT *";
    assert!(lake.metric(merge, "spill_count").await.0 > 0);
    assert_eq!(lake.one("SELECT count(*), count(*) FILTER (WHERE length(s) = 2) FROM t").await, "300001 299999");
}
