"""Delta tables that Delta Spark, delta-rs and DuckDB also read or write."""

import json
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake

from engines import Nunatak, rows
from stores import BUCKET, options

VECTORS = "'delta.enableDeletionVectors' = 'true'"


def log(root, pattern="*"):
    return sorted((root / "_delta_log").glob(pattern))


def actions(root, kind, version=""):
    lines = [line for file in log(root, f"*{version}.json") for line in file.read_text().splitlines()]
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def ducked(duck, root, rest="ORDER BY 1"):
    return rows(duck.sql(f"FROM delta_scan('{root}') {rest}").to_arrow_table())


@pytest.mark.parametrize("mapping", ["name", "id"])
def test_turns_with_vectors_mapping_and_row_tracking(nunatak, spark, agree, duck, delta, root, mapping):
    first, second = (nunatak, spark) if mapping == "name" else (spark, nunatak)
    features = f"{VECTORS}, 'delta.columnMapping.mode' = '{mapping}', 'delta.enableRowTracking' = 'true'"
    columns = "id BIGINT, p STRING, s STRUCT<a: INT, b: ARRAY<STRUCT<c: INT>>>, n INT"
    first.sql(
        f"CREATE TABLE {delta} ({columns}) USING delta PARTITIONED BY (p)"
        f" TBLPROPERTIES ({features}, 'delta.checkpointInterval' = '4')"
    )
    nested = "named_struct('a', 1, 'b', array(named_struct('c', 2)))"
    values = ", ".join(f"({n}, 'p{n % 2}', {nested}, 0)" for n in range(12))
    first.sql(f"INSERT INTO {delta} VALUES {values}")
    row_ids = dict(spark.rows(f"SELECT id, _metadata.row_id FROM {delta}"))
    source = "(SELECT 5 AS id UNION ALL SELECT 6 UNION ALL SELECT 20) x"
    second.sql(f"DELETE FROM {delta} WHERE id = 1")
    first.sql(f"UPDATE {delta} SET n = 1 WHERE id IN (2, 3)", f"ALTER TABLE {delta} RENAME COLUMN n TO m")
    second.sql(
        f"MERGE INTO {delta} t USING {source} ON t.id = x.id WHEN MATCHED THEN UPDATE SET m = 2, p = 'moved'"
        " WHEN NOT MATCHED THEN INSERT (id, m) VALUES (x.id, 3)",
        f"ALTER TABLE {delta} RENAME COLUMN s.a TO z",
        f"ALTER TABLE {delta} RENAME COLUMN p TO q",
        f"ALTER TABLE {delta} ADD COLUMN n INT",
    )
    first.sql(f"DELETE FROM {delta} WHERE id > 6 AND id < 20 AND s.z = 1")
    expected = [(0, "p0", 0), (2, "p0", 1), (3, "p1", 1), (4, "p0", 0), (5, "moved", 2), (6, "moved", 2), (20, None, 3)]
    whole = agree(f"SELECT * FROM {delta} ORDER BY id")
    assert [(id, q, m) for id, q, _, m, _ in whole] == expected
    assert (whole[0][2], whole[0][4]) == ({"z": 1, "b": [{"c": 2}]}, None)
    # DuckDB gives NULL for a mapped partition column, in Spark's files too.
    assert [(id, *rest) for id, _, *rest in ducked(duck, root)] == [(id, *rest) for id, _, *rest in whole]
    assert agree(f"SELECT id FROM {delta} WHERE q = 'moved' AND m > 1 AND s.z = 1 ORDER BY id") == [(5,), (6,)]

    nunatak.sql(f"OPTIMIZE {delta}", f"ALTER TABLE {delta} DROP COLUMN n", f"VACUUM {delta} RETAIN 0 HOURS")
    tracked = spark.rows(f"SELECT id, _metadata.row_id, _metadata.row_commit_version FROM {delta} ORDER BY id")
    assert nunatak.rows(f"SELECT id, _row_id, _last_updated_sequence_number FROM {delta} ORDER BY id") == tracked
    assert [(id, row_id) for id, row_id, _ in tracked[:-1]] == [(id, row_ids[id]) for id, *_ in expected[:-1]]
    assert tracked[-1][1] not in row_ids.values()
    assert agree(f"SELECT * FROM {delta} ORDER BY id") == [row[:4] for row in whole]


def test_types_and_statistics_both_ways(nunatak, spark, agree, duck, tmp_path):
    values = {
        "BOOLEAN": "true",
        "TINYINT": "-128",
        "SMALLINT": "300",
        "BIGINT": "9007199254740993",
        "FLOAT": "0.1",
        "DOUBLE": "'NaN'",
        "DECIMAL(38, 10)": "'1234567890123456789012345678.0123456789'",
        "STRING": f"'{'é' * 50}z'",
        "DATE": "'1969-12-31'",
        "TIMESTAMP_LTZ": "'2020-01-01 00:00:00.000999'",
        "TIMESTAMP_NTZ": "'1969-12-31 23:59:59.999999'",
        "BINARY": "'ab'",
    }
    casts = [f"CAST({value} AS {kind})" for kind, value in values.items()]
    listed = ", ".join(f"{cast} AS c{n}" for n, cast in enumerate(casts))
    wanted = " AND ".join(f"c{n} >= {cast} AND c{n} <= {cast}" for n, cast in enumerate(casts))
    found = []
    for writer in (nunatak, spark):
        for layout in ("", "PARTITIONED BY (c0, c1, c3, c4, c6, c7, c8, c9, c10)"):
            root = tmp_path / f"{writer.name}{len(layout)}"
            query = f"SELECT {listed}, map('k', 1) AS m".replace("é" * 50, "é" * (5 if layout else 50))
            writer.sql(f"CREATE TABLE delta.`{root}` USING delta {layout} AS {query}")
            condition = wanted.replace("é" * 50, "é" * (5 if layout else 50))
            found.append(agree(f"SELECT * FROM delta.`{root}` WHERE {condition}"))
            assert len(found[-1]) == 1
    assert found[:2] == found[2:]
    assert ducked(duck, tmp_path / "Nunatak0") == found[0]
    assert "timestampNtz" in actions(tmp_path / "Nunatak0", "protocol")[0]["readerFeatures"]


def test_paths_and_partition_values_are_escaped_once(nunatak, spark, agree, tmp_path):
    texts = ["a b", "a%20b", "%25", "x/y", "é+=:#?", "null", ""]
    for writer in (nunatak, spark):
        # Spark stores empty text as NULL, and we refuse it.
        literals = [f"'{text}'" if text or writer is spark else "NULL" for text in texts]
        root = tmp_path / f"{writer.name} 100%25"
        table = f"delta.`{root}`"
        writer.sql(
            f"CREATE TABLE {table} (id INT, p STRING) USING delta PARTITIONED BY (p) TBLPROPERTIES ({VECTORS})",
            f"INSERT INTO {table} VALUES " + ", ".join(f"({n}, {literals[n % 7]})" for n in range(14)),
        )
        other = spark if writer is nunatak else nunatak
        other.sql(f"DELETE FROM {table} WHERE id >= 7")
        nunatak.sql(f"VACUUM {table} RETAIN 0 HOURS")
        assert agree(f"SELECT p FROM {table} ORDER BY id") == [(text or None,) for text in texts]


def test_a_vector_keeps_the_physical_count_and_loosens_the_bounds(nunatak, agree, delta, root):
    nunatak.sql(f"CREATE TABLE {delta} USING delta AS SELECT value AS id FROM range(10)")
    nunatak.sql(f"DELETE FROM {delta} WHERE id = 9", f"DELETE FROM {delta} WHERE id = 0")
    ([old], [removed], [new]) = actions(root, "add", 1), actions(root, "remove", 2), actions(root, "add", 2)
    assert removed["deletionVector"] == old["deletionVector"]
    stats = json.loads(new["stats"])
    assert (stats["numRecords"], stats["tightBounds"], new["deletionVector"]["cardinality"]) == (10, False, 2)
    assert agree(f"SELECT min(id), max(id), count(*) FROM {delta}") == [(1, 8, 8)]

    off = "SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'false')"
    nunatak.sql(f"ALTER TABLE {delta} {off}")
    assert agree(f"SELECT count(*) FROM {delta}") == [(8,)]
    nunatak.sql(f"DELETE FROM {delta} WHERE id = 5")
    assert ["deletionVector" in add for add in actions(root, "add", 4)] == [False]
    assert agree(f"SELECT sum(id) FROM {delta}") == [(31,)]


@pytest.mark.parametrize(
    ("settings", "policy", "pattern"),
    [
        ({"checkpoint.partSize": 2}, "classic", "*.checkpoint.*.*.parquet"),
        ({"checkpointV2.topLevelFileFormat": "json"}, "v2", "*.checkpoint.*.json"),
        ({"checkpointV2.topLevelFileFormat": "parquet"}, "v2", "*.checkpoint.*.parquet"),
    ],
)
def test_every_kind_of_checkpoint(nunatak, spark, agree, delta, root, settings, policy, pattern):
    ((key, value),) = settings.items()
    spark.sql(
        f"SET spark.databricks.delta.{key} = {value}",
        f"CREATE TABLE {delta} USING delta PARTITIONED BY (p) TBLPROPERTIES ({VECTORS},"
        f" 'delta.checkpointInterval' = '1', 'delta.checkpointPolicy' = '{policy}',"
        " 'delta.checkpoint.writeStatsAsJson' = 'false', 'delta.checkpoint.writeStatsAsStruct' = 'true')"
        " AS SELECT id, id % 3 AS p FROM range(9)",
        f"DELETE FROM {delta} WHERE id = 4",
        f"RESET spark.databricks.delta.{key}",
    )
    parts = log(root, pattern)
    assert parts
    query = f"SELECT sum(id), count(*) FROM {delta}"
    if policy == "classic":
        shutil.move(parts[-1], root / "part")
        assert nunatak.rows(query) == [(32, 8)], "a checkpoint with a missing part is skipped"
        shutil.move(root / "part", parts[-1])
    log(root, "*0.json")[0].unlink()
    assert nunatak.rows(query) == [(32, 8)]
    nunatak.sql(f"DELETE FROM {delta} WHERE id = 1", f"VACUUM {delta} RETAIN 0 HOURS")
    assert log(root, "*2.checkpoint*")
    assert agree(query) == [(31, 7)]


def test_our_checkpoint_carries_all_state_and_cleanup_leaves_a_whole_log(nunatak, agree, delta, root):
    marked = CommitProperties(app_transactions=[Transaction("stream", 7)])
    write_deltalake(root, pa.table({"id": [1, 2]}), commit_properties=marked)
    settings = "'delta.checkpointInterval' = '3', 'delta.enableRowTracking' = 'true'"
    nunatak.sql(
        f"ALTER TABLE {delta} SET TBLPROPERTIES ({settings})",
        f"DELETE FROM {delta} WHERE id = 1",
        *(f"INSERT INTO {delta} VALUES ({n})" for n in range(3, 9)),
    )
    newest = log(root, "*.checkpoint.parquet")[-1]
    state = pq.read_table(newest).to_pydict()
    assert [(txn["appId"], txn["version"]) for txn in state["txn"] if txn] == [("stream", 7)]
    assert [domain["domain"] for domain in state["domainMetadata"] if domain] == ["delta.rowTracking"]
    assert any(state["remove"])

    retention = "'delta.logRetentionDuration' = 'interval 0 seconds', 'delta.checkpointInterval' = '100'"
    nunatak.sql(f"ALTER TABLE {delta} SET TBLPROPERTIES ({retention})", f"VACUUM {delta}")
    oldest = log(root, "0*")[0].name.split(".")[0]
    assert int(oldest) > 0
    assert {file.name for file in log(root, f"{oldest}*")} == {
        f"{oldest}.{end}" for end in ["json", "crc", "checkpoint.parquet"]
    }
    assert agree(f"SELECT sum(id) FROM {delta}") == [(35,)]
    assert "version 0" in nunatak.error(f"FROM {delta} VERSION AS OF 0")


def test_widened_types_variants_and_time_travel(nunatak, spark, agree, delta):
    spark.sql(
        f"CREATE TABLE {delta} (a SMALLINT, f FLOAT, d DECIMAL(4, 1), day DATE, i INT, v VARIANT) USING delta"
        " TBLPROPERTIES ('delta.feature.timestampNtz' = 'supported',"
        " 'delta.enableTypeWidening' = 'true', 'delta.enableInCommitTimestamps' = 'true')",
        f"""INSERT INTO {delta} SELECT 1, 0.5, 1.5, DATE '2020-01-02', 7, parse_json('{{"k": [1, 2]}}')""",
        f"ALTER TABLE {delta} ALTER COLUMN d TYPE DECIMAL(9, 3)",
        f"ALTER TABLE {delta} ALTER COLUMN day TYPE TIMESTAMP_NTZ",
        f"ALTER TABLE {delta} ALTER COLUMN i TYPE DOUBLE",
    )
    nunatak.sql(
        f"ALTER TABLE {delta} ALTER COLUMN a TYPE BIGINT",
        f"ALTER TABLE {delta} ALTER COLUMN f TYPE DOUBLE",
        f"""INSERT INTO {delta} SELECT 1099511627776, 0.1, 0.001, NULL, 0.5, parse_json('{{"k": [3, 4]}}')""",
    )
    query = f"SELECT a, f, d, day, i, variant_get(v, '$.k[1]', 'int') AS k FROM {delta}"
    assert [(row[0], row[3], row[5]) for row in agree(f"{query} ORDER BY a")] == [
        (1, datetime(2020, 1, 2), 2),
        (1099511627776, None, 4),
    ]
    assert len(agree(f"{query} WHERE d = 1.5 AND i = 7 AND day = TIMESTAMP_NTZ '2020-01-02 00:00:00'")) == 1
    assert agree(f"SELECT day FROM {delta} VERSION AS OF 1") == [(date(2020, 1, 2),)]
    history = {int(row["version"]): row["timestamp"] for row in nunatak.texts(f"DESCRIBE HISTORY {delta}")}
    assert agree(f"SELECT count(*) FROM {delta} TIMESTAMP AS OF '{history[6]}'") == [(1,)]
    nunatak.sql(f"RESTORE {delta} TO VERSION AS OF 6")
    assert agree(f"SELECT a FROM {delta}") == [(1,)]
    assert spark.texts(f"DESCRIBE HISTORY {delta}")[0]["operation"] == "RESTORE"


def test_what_spark_declares_is_enforced_or_refused_by_name(nunatak, spark, agree, tmp_path):
    def made(name, columns="id INT", clause=""):
        table = f"delta.`{tmp_path / name}`"
        spark.sql(f"CREATE TABLE {table} ({columns}) USING delta {clause}", f"INSERT INTO {table} (id) VALUES (1)")
        return table

    table = made("checked", "id INT NOT NULL, s VARCHAR(3)")
    spark.sql(f"ALTER TABLE {table} ADD CONSTRAINT small CHECK (`id` < 10 AND id <> 5)")
    nunatak.sql(f"INSERT INTO {table} VALUES (2, 'abc')", f"ALTER TABLE {table} ADD CONSTRAINT plus CHECK (id > 0)")
    assert "small" in nunatak.error(f"UPDATE {table} SET id = 5")
    assert "id" in nunatak.error(f"INSERT INTO {table} VALUES (NULL, NULL)")
    assert "s" in nunatak.error(f"INSERT INTO {table} VALUES (3, 'abcd')")
    with pytest.raises(Exception, match="plus"):
        spark.sql(f"INSERT INTO {table} VALUES (0, NULL)")
    assert agree(f"SELECT id FROM {table} ORDER BY id") == [(1,), (2,)]

    table = made("appended", clause="TBLPROPERTIES ('delta.appendOnly' = 'true')")
    nunatak.sql(f"INSERT INTO {table} VALUES (2)", f"OPTIMIZE {table}")
    assert "append-only" in nunatak.error(f"UPDATE {table} SET id = 3 WHERE id = 1")
    assert "append-only" in nunatak.error(f"INSERT INTO {table} REPLACE WHERE id = 1 VALUES (1)")
    assert agree(f"SELECT sum(id) FROM {table}") == [(3,)]


def test_turns_with_delta_rs(nunatak, delta, root):
    at = datetime(2020, 1, 1, 12, 0, 0, 999, UTC)
    write_deltalake(root, pa.table({"id": [1, 2, 3], "at": [at] * 3, "p": ["a b"] * 3}), partition_by=["p"])
    nunatak.sql(f"DELETE FROM {delta} WHERE id = 1 AND at > '2020-01-01 12:00:00.0005Z'")
    DeltaTable(root).update({"id": "id * 10"}, predicate="id = 2")
    nunatak.sql(*(f"INSERT INTO {delta} VALUES ({n}, NULL, NULL)" for n in range(100, 110)))
    for file in log(root, "*.json")[:10]:
        file.unlink()
    expected = [(3, at, "a b"), (20, at, "a b"), *((n, None, None) for n in range(100, 110))]
    assert rows(DeltaTable(root).to_pyarrow_table().sort_by("id")) == expected
    assert nunatak.rows(f"FROM delta_scan('{root}') ORDER BY id") == expected
    assert DeltaTable(root).protocol().min_writer_version == 2


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_fifty_appenders_lose_nothing(s3, tmp_path, root, place):
    location = root if place == "disk" else f"s3://{BUCKET}/{uuid.uuid4().hex}"
    shell = Nunatak(
        tmp_path, setup=[f"ATTACH 'jdbc:sqlite:{tmp_path}/c.db' AS c (TYPE sql, {options(s3.properties())})"]
    )
    plain = "TBLPROPERTIES ('delta.enableDeletionVectors' = 'false')"
    shell.sql("CREATE NAMESPACE c.db", f"CREATE TABLE c.db.t (n BIGINT) USING delta LOCATION '{location}' {plain}")
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda n: shell.sql(f"INSERT INTO c.db.t VALUES ({n})"), range(50)))
    shell.sql("DELETE FROM c.db.t WHERE n = 0", "OPTIMIZE c.db.t", "VACUUM c.db.t RETAIN 0 HOURS")
    given = s3.properties()
    access = {f"aws_{key}": given[f"s3.{key.replace('_', '-')}"] for key in ("access_key_id", "secret_access_key")}
    access |= {"aws_endpoint": s3.url, "aws_allow_http": "true", "aws_region": "us-east-1"}
    theirs = DeltaTable(location, storage_options=access if place == "bucket" else None)
    assert sorted(theirs.to_pyarrow_table()["n"].to_pylist()) == list(range(1, 50))
    assert (theirs.version(), len(theirs.file_uris())) == (53, 1)


def test_spark_sees_only_the_iceberg_tables_of_main(nunatak, spark):
    nunatak.sql(
        "CREATE NAMESPACE main.mixed",
        "CREATE TABLE main.mixed.d USING delta AS SELECT 1 AS n",
        "CREATE TABLE main.mixed.i AS FROM main.mixed.d",
    )
    assert [row["tableName"] for row in spark.texts("SHOW TABLES IN main.mixed")] == ["i"]
    assert spark.rows(f"SELECT * FROM delta.`{nunatak.warehouse}/mixed/d` JOIN main.mixed.i USING (n)") == [(1,)]


def test_both_formats_are_described_and_drawn_as_spark_describes_delta(nunatak, spark, delta, root):
    spark.sql(
        f"CREATE TABLE {delta} USING delta PARTITIONED BY (p) TBLPROPERTIES ({VECTORS})"
        " AS SELECT id, id % 2 AS p FROM range(10)"
    )
    nunatak.sql(
        f"CREATE TABLE db.shown_delta USING delta LOCATION '{root}'",
        "CREATE TABLE db.shown_iceberg PARTITIONED BY (p) AS FROM db.shown_delta",
    )
    for kind in ("iceberg", "delta"):
        table = f"db.shown_{kind}"
        nunatak.sql(f"DELETE FROM {table} WHERE id = 1")
        [detail], history = nunatak.texts(f"DESCRIBE DETAIL {table}"), nunatak.texts(f"DESCRIBE HISTORY {table}")
        assert (detail["format"], detail["numFiles"], detail["partitionColumns"]) == (kind, "2", "[p]")
        assert (len(history), history[0]["operation"].upper()) == (2, "DELETE")
        assert "20.0%" in nunatak.run(f".layout {table}").stdout
        assert "2 snapshots" in nunatak.run(f".history {table}").stdout
    [theirs] = spark.texts(f"DESCRIBE DETAIL {delta}")
    assert all(detail[key] == theirs[key] for key in ("id", "sizeInBytes", "minReaderVersion", "minWriterVersion"))
    assert set(history[0]) <= set(spark.texts(f"DESCRIBE HISTORY {delta}")[0])
