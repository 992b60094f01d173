//! Tables as other engines leave them, made by editing our own metadata.

use std::io::Write;

use nunatak::ErrorKind;
use serde_json::{Value as Json, json};

use crate::support::{Lake, assert_error};
use crate::writers::current_manifests;

async fn table(definition: &str) -> Lake {
    let lake = Lake::new();
    lake.run(&format!("CREATE TABLE t {definition}")).await;
    lake
}

/// Makes a changed copy of the schema's fields the current schema.
fn evolve(table: &mut Json, change: impl FnOnce(&mut Vec<Json>)) {
    let mut schema = table["schemas"][0].clone();
    change(schema["fields"].as_array_mut().unwrap());
    (schema["schema-id"], table["current-schema-id"], table["last-column-id"]) = (1.into(), 1.into(), 99.into());
    table["schemas"].as_array_mut().unwrap().push(schema);
}

#[tokio::test]
async fn a_commit_keeps_what_it_does_not_understand_and_writes_no_null() {
    let owner = table("PARTITIONED BY (id) AS SELECT 1 AS id").await;
    let kept = [
        ("/future", json!({"a": [1, 2]})),
        ("/encryption-keys", json!([{"key-id": "k", "encrypted-key-metadata": "AA=="}])),
        ("/statistics", json!([{"snapshot-id": 1, "statistics-path": "s"}])),
        ("/partition-statistics", json!([{"snapshot-id": 1, "statistics-path": "p"}])),
        ("/schemas/0/fields/0/future", json!(1)),
        ("/partition-specs/0/fields/0/future", json!(2)),
        ("/snapshots/0/future", json!(3)),
        ("/snapshot-log/0/future", json!(4)),
        ("/refs/main/min-snapshots-to-keep", json!(5)),
    ];
    let ahead = 4_000_000_000_000_i64;
    let lake = owner.edit_metadata("t", |table| {
        for (pointer, value) in &kept {
            let (parent, key) = pointer.rsplit_once('/').unwrap();
            table.pointer_mut(parent).unwrap()[key] = value.clone();
        }
        // Another machine's clock was ahead.
        (table["snapshot-log"][0]["timestamp-ms"], table["last-updated-ms"]) = (ahead.into(), ahead.into());
    });
    lake.run("DELETE FROM t").await;
    let table = lake.metadata("t");
    kept.iter().for_each(|(pointer, value)| assert_eq!(table.pointer(pointer), Some(value), "{pointer}"));
    assert!(!table.to_string().contains(":null"), "{table}");
    assert!(table["snapshot-log"][1]["timestamp-ms"].as_i64().unwrap() >= ahead);
    let last = &table["snapshots"][1];
    assert_eq!([&last["first-row-id"], &last["added-rows"], &table["next-row-id"]], [1, 0, 1]);
    assert_eq!([&last["summary"]["operation"], &last["summary"]["total-files-size"]], ["delete", "0"]);
}

#[tokio::test]
async fn columns_are_matched_by_id_through_renames_and_promotions() {
    let owner = table("(a STRING, b STRING, n INT, f FLOAT, d DATE, l ARRAY<STRUCT<x: INT, y: INT>>)").await;
    owner.run("INSERT INTO t VALUES ('A', 'B', -7, 3.5, '1969-12-31', [struct(1, 2), NULL])").await;
    let lake = owner.edit_metadata("t", |table| {
        evolve(table, |fields| {
            (fields[0]["name"], fields[1]["name"]) = ("b".into(), "a".into());
            (fields[2]["type"], fields[3]["type"], fields[4]["type"]) = ("long".into(), "double".into(), "timestamp".into());
            let inner = &mut fields[5]["type"]["element"]["fields"];
            *inner = json!([{"id": 50, "name": "y", "type": "int", "required": false}, {"id": inner[1]["id"], "name": "x", "type": "long", "required": false}]);
        })
    });
    let filter = "a = 'B' AND n < -6 AND f = 3.5 AND d > '1969-12-30 12:00:00' AND d < '1969-12-31 00:00:01'";
    assert_eq!(
        lake.one(&format!("SELECT a, b, n, f, d, l FROM t WHERE {filter}")).await,
        "B A -7 3.5 1969-12-31T00:00:00 [{y: NULL, x: 2}, NULL]"
    );
    assert_eq!(
        lake.metric("SELECT * FROM t WHERE n > 4000000000 OR f > 4 OR d > '1970-01-01' OR a = 'A'", "files").await,
        (0, 1)
    );
}

#[tokio::test]
async fn old_rows_take_the_initial_default_and_new_rows_the_write_default() {
    let owner = table("AS SELECT * FROM (VALUES (1, named_struct('x', 1)), (2, NULL)) v(id, p)").await;
    let lake = owner.edit_metadata("t", |table| {
        evolve(table, |fields| {
            fields[1]["type"]["fields"].as_array_mut().unwrap().push(json!({"id": 10, "name": "y", "type": "decimal(9, 2)", "required": true, "initial-default": "14.20"}));
            fields.push(json!({"id": 11, "name": "tier", "type": "string", "required": true, "initial-default": "old", "write-default": "new"}));
            fields.push(json!({"id": 12, "name": "at", "type": "timestamptz", "required": false, "initial-default": "2017-11-16T22:31:08.123456+00:00"}));
            fields.push(json!({"id": 13, "name": "raw", "type": "binary", "required": false, "initial-default": "00ff"}));
        })
    });
    lake.run("INSERT INTO t (id) VALUES (3); UPDATE t SET id = 10 WHERE id = 1 AND tier = 'old'").await;
    let expected = [
        "2 NULL old 2017-11-16T22:31:08.123456Z 00ff",
        "3 NULL new NULL NULL",
        "10 14.20 old 2017-11-16T22:31:08.123456Z 00ff",
    ];
    assert_eq!(lake.run("SELECT id, p.y, tier, at, raw FROM t ORDER BY id").await, expected);
    assert_eq!(lake.run("SELECT id FROM t WHERE at IS NULL OR tier <> 'old'").await, ["3"]);

    let owner = table("AS SELECT 1 AS id").await;
    let lake = owner.edit_metadata("t", |table| {
        evolve(table, |fields| fields.push(json!({"id": 9, "name": "must", "type": "int", "required": true})))
    });
    assert_error(&lake.error("SELECT * FROM t").await, ErrorKind::InvalidInput, "lacks the required column must");
}

#[tokio::test]
async fn only_what_touches_an_unsupported_column_is_refused() {
    for ty in ["vector(3)", "interval"] {
        let owner = table("AS SELECT 1 AS id").await;
        let lake = owner.edit_metadata("t", |table| {
            evolve(table, |fields| fields.push(json!({"id": 9, "name": "v", "type": ty, "required": false})))
        });
        assert_eq!(lake.one("SELECT id FROM t").await, "1");
        assert_eq!(lake.one("SELECT record_count FROM t.files").await, "1");
        for statement in
            ["SELECT * FROM t", "SELECT id FROM t WHERE v IS NULL", "INSERT INTO t (id) VALUES (2)", "DELETE FROM t"]
        {
            assert_error(&lake.error(statement).await, ErrorKind::Unsupported, &format!("column v uses the type {ty}"));
        }
    }
}

#[tokio::test]
async fn unsupported_features_are_refused_by_name() {
    type Edit = fn(&mut Json);
    let cases: [(Edit, bool, &str); 5] = [
        (|table| table["format-version"] = 4.into(), false, "format version 4"),
        (|table| table["properties"]["encryption.key-id"] = "k".into(), false, "encrypted"),
        (|table| table["snapshots"][0]["key-id"] = "k".into(), false, "encrypted"),
        (|table| table["format-version"] = 1.into(), true, "read-only: it has format version 1"),
        (|table| table["partition-specs"][0]["fields"][0]["transform"] = "zorder".into(), true, "the transform zorder"),
    ];
    for (edit, is_readable, cause) in cases {
        let owner = table("PARTITIONED BY (bucket(4, id)) AS SELECT 1 AS id").await;
        let lake = owner.edit_metadata("t", edit);
        assert_eq!(
            lake.try_run("SELECT id FROM t WHERE id = 1").await.ok(),
            is_readable.then(|| vec!["1".to_owned()]),
            "{cause}"
        );
        assert_error(&lake.error("INSERT INTO t VALUES (2)").await, ErrorKind::Unsupported, cause);
        lake.run("DROP TABLE t").await;
    }
}

#[tokio::test]
async fn early_v1_metadata_is_read_gzipped_too() {
    let lake = table("TBLPROPERTIES ('format-version' = '2') AS SELECT 7 AS id").await;
    let (now, manifest) = (lake.metadata("t"), current_manifests(&lake, "t")[0]["manifest_path"].clone());
    let mut v1 = json!({"format-version": 1, "location": now["location"], "last-updated-ms": 1, "last-column-id": 1, "properties": null,
        "schema": now["schemas"][0], "partition-spec": [], "current-snapshot-id": 5, "snapshots": [{"snapshot-id": 5, "timestamp-ms": 1, "manifests": [manifest]}]});
    for (name, expected) in [("a.gz.metadata.json", "1"), ("b.metadata.json.gz", "0")] {
        let path = lake.folder.join("default/t/metadata").join(name);
        let mut gzip =
            flate2::write::GzEncoder::new(std::fs::File::create(&path).unwrap(), flate2::Compression::fast());
        gzip.write_all(v1.to_string().as_bytes()).unwrap();
        gzip.finish().unwrap();
        assert_eq!(
            lake.one(&format!("SELECT count(*) FROM iceberg_scan('{}') WHERE id = 7", path.display())).await,
            expected
        );
        v1["current-snapshot-id"] = (-1).into();
    }
}

#[tokio::test]
async fn a_stale_or_missing_version_hint_hides_no_commit() {
    let lake = Lake::new();
    lake.run(&format!("ATTACH '{}' AS h (TYPE hadoop); CREATE NAMESPACE h.db; USE h.db", lake.folder.display())).await;
    lake.run("CREATE TABLE t TBLPROPERTIES ('write.metadata.compression-codec' = 'gzip') AS SELECT 1 AS id; INSERT INTO t VALUES (2)").await;
    let hint = lake.folder.join("db/t/metadata/version-hint.text");
    for (text, count) in [("1", "3"), ("garbage", "4"), ("99", "5")] {
        std::fs::write(&hint, text).unwrap();
        assert_eq!(lake.one("INSERT INTO t VALUES (3); SELECT count(*) FROM t").await, count);
        assert_eq!(std::fs::read_to_string(&hint).unwrap(), count);
    }
}

#[tokio::test]
async fn the_catalog_file_is_the_jdbc_catalogs() {
    let lake = table("AS SELECT 1 AS id").await;
    let database = rusqlite::Connection::open(lake.folder.join("catalog.db")).unwrap();
    let text = |query: &str| database.query_row(query, [], |row| row.get::<_, String>(0)).unwrap();
    assert_eq!(
        text("SELECT catalog_name || namespace || property_key || property_value FROM iceberg_namespace_properties"),
        "maindefaultexiststrue"
    );
    for older in [
        "UPDATE iceberg_tables SET iceberg_type = NULL",
        "ALTER TABLE iceberg_tables DROP COLUMN iceberg_type; DROP TABLE nunatak_homes; DROP TABLE nunatak_migrations",
    ] {
        database.execute_batch(older).unwrap();
        assert_eq!(lake.reopen().one("SELECT min(id) FROM t").await, "1");
        lake.reopen().run("INSERT INTO t VALUES (2); CREATE OR REPLACE TABLE u (a INT)").await;
    }
    database.execute_batch("UPDATE iceberg_tables SET iceberg_type = 'VIEW' WHERE table_name = 'u'").unwrap();
    assert_eq!(lake.run("SHOW TABLES").await, ["default t false"]);
}
