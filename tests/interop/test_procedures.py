"""Our upkeep on tables that Spark shares, beside Spark's own."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from engines import Nunatak, properties


def call(engine, table, procedure, arguments=""):
    return engine.texts(f"CALL {table.split('.')[0]}.system.{procedure}(table => '{table}'{arguments})")


@pytest.mark.parametrize(("catalog", "version"), [("lake", 2), ("main", 3), ("rest", 2)])
def test_our_procedures_answer_as_sparks(spark, nunatak, agree, table, version):
    twin = f"{table}_twin"
    for name in (table, twin):
        spark.sql(
            f"CREATE TABLE {name} (id INT, part INT) PARTITIONED BY (part) {properties(version)}",
            *(f"INSERT INTO {name} SELECT id, id % 2 FROM range({n}, {n + 10})" for n in (0, 10, 20)),
            f"DELETE FROM {name} WHERE id % 5 = 0",
        )
    lineage = ", _row_id, _last_updated_sequence_number" if version == 3 else ""
    query = f"SELECT id{lineage} FROM {table} ORDER BY id"
    before = spark.rows(query)
    for procedure, arguments, compared in [
        ("rewrite_manifests", "", 2),
        ("rewrite_position_delete_files", ", options => map('rewrite-all', 'true')", 2),
        ("rewrite_data_files", ", options => map('min-input-files', '2'), where => 'part = 1'", 2),
        (
            "rewrite_data_files",
            ", strategy => 'sort', sort_order => 'id DESC', options => map('rewrite-all', 'true')",
            1,
        ),
        ("expire_snapshots", ", older_than => TIMESTAMP '2999-01-01 00:00:00'", 1),
    ]:
        (ours,), (theirs,) = call(nunatak, table, procedure, arguments), call(spark, twin, procedure, arguments)
        assert list(ours) == list(theirs)
        assert list(ours.values())[:compared] == list(theirs.values())[:compared], procedure
        assert agree(query) == before
    assert agree(f"SELECT count(*) FROM {table}.files") == [(2,)]
    summary = dict(spark.load(table).currentSnapshot().summary())
    assert (summary["total-records"], summary["total-position-deletes"]) == ("24", "0")
    spark.sql(f"DELETE FROM {table} WHERE id = 1")
    assert agree(query) == before[1:]


def test_distinct_counts_are_sparks(spark, nunatak, table):
    spark.sql(
        f"""CREATE TABLE {table} {properties(2)} AS SELECT id, CAST(id % 7 AS INT) AS i, CAST(id % 90 AS STRING) AS s,
        CAST(id % 11 AS DECIMAL(9, 2)) AS d, CAST(NULL AS DATE) AS nothing FROM range(20000)"""
    )

    def sketches():
        loaded = spark.load(table)
        (file,) = loaded.statisticsFiles()
        reader = spark.iceberg.puffin.Puffin.read(loaded.io().newInputFile(file.path()))
        reader = reader.withFileSize(file.fileSizeInBytes()).withFooterSize(file.fileFooterSizeInBytes()).build()
        found, blobs = {}, reader.readAll(reader.fileMetadata().blobs()).iterator()
        while blobs.hasNext():
            pair = blobs.next()
            content = bytes(spark.iceberg.util.ByteBuffers.toByteArray(pair.second()))
            found[pair.first().inputFields()[0]] = (int(pair.first().properties()["ndv"]), content)
        return found

    call(spark, table, "compute_table_stats")
    theirs = sketches()
    call(nunatak, table, "compute_table_stats")
    ours = sketches()
    assert ours.pop(1)[0] == pytest.approx(20000, rel=0.05)
    assert [count for count, _ in ours.values()] == [7, 90, 11, 0]
    assert [ours[column][1][16:] for column in (2, 3, 4)] == [theirs[column][1][16:] for column in (2, 3, 4)]


def test_spark_reads_the_files_that_we_add(spark, nunatak, agree, table, tmp_path):
    rows = pa.table({"id": [1, 2, 3], "point": [{"x": 1.5}, None, {"x": -2.0}], "region": ["a b", "a b", None]})
    pq.write_to_dataset(rows, tmp_path, partition_cols=["region"])
    spark.sql(f"CREATE TABLE {table} (region STRING, point STRUCT<x: DOUBLE>, id BIGINT) PARTITIONED BY (region)")
    added = call(nunatak, table, "add_files", f", source_table => '`parquet`.`{tmp_path}`'")
    assert added == [{"added_files_count": "2", "changed_partition_count": "2"}]
    assert agree(f"SELECT id, region, point.x FROM {table} ORDER BY id") == [
        (1, "a b", 1.5),
        (2, "a b", None),
        (3, None, -2),
    ]
    assert agree(f"SELECT id FROM {table} WHERE point.x < 0") == [(3,)]


@pytest.mark.parametrize("version", [2, 3])
def test_spark_writes_a_copy_that_we_relocated(spark, nunatak, agree, table, version):
    spark.sql(
        f"CREATE TABLE {table} {properties(version)} AS SELECT id FROM range(5)", f"DELETE FROM {table} WHERE id = 1"
    )
    folder, copy = nunatak.newest_metadata(table).parents[1], f"{table}_copy"
    shutil.move(folder, f"{folder}_copy")
    call(nunatak, copy, "relocate")
    spark.sql(f"DELETE FROM {copy} WHERE id = 2")
    assert agree(f"SELECT id FROM {copy} ORDER BY id") == [(0,), (3,), (4,)]
    assert not folder.exists()


@pytest.mark.parametrize("catalog", ["main"])
def test_spark_reads_a_transaction(spark, nunatak, agree, table):
    nunatak.sql(
        f"CREATE TABLE {table} AS SELECT value AS id FROM range(4); CREATE TABLE {table}_log (id BIGINT); BEGIN",
        f"INSERT INTO {table}_log WITH ('snapshot-property.job' = 'move') SELECT id FROM {table} WHERE id < 2",
        f"DELETE FROM {table} WHERE id = 0; DELETE FROM {table} WHERE id = 1",
        f"UPDATE {table}_log SET id = 9 WHERE id = 1; COMMIT",
    )
    assert agree(f"SELECT id, _row_id FROM {table} ORDER BY id") == [(2, 2), (3, 3)]
    assert agree(f"SELECT id, _row_id FROM {table}_log ORDER BY id") == [(0, 0), (9, 1)]
    assert spark.column(f"SELECT summary['job'] FROM {table}_log.snapshots WHERE operation = 'append'") == ["move"]


@pytest.mark.parametrize("catalog", ["main"])
def test_spark_and_nunatak_race(spark, nunatak, agree, table):
    retries = {"commit.retry.num-retries": 100, "commit.retry.min-wait-ms": 5, "commit.retry.max-wait-ms": 100}
    nunatak.sql(f"CREATE TABLE {table} {properties(3, extra=retries)} AS SELECT 0 AS id, 0 AS n")
    increment, is_over = f"UPDATE {table} SET n = n + 1 WHERE id = 0", False

    def keep_writing(first_id):
        turns = 0
        while not is_over:
            turns += 1
            Nunatak(nunatak.warehouse).sql(increment, f"INSERT INTO {table} VALUES ({first_id + turns}, 0)")
            # A release build would otherwise commit so often that Spark never finds a gap.
            time.sleep(0.25)
        return turns

    with ThreadPoolExecutor() as pool:
        writers, landed = [pool.submit(keep_writing, first_id) for first_id in (10_000, 20_000)], 0
        try:
            for turn in range(1, 9):
                spark.sql(f"INSERT INTO {table} VALUES ({turn}, 0)")
                try:
                    spark.sql(increment)
                    landed += 1
                except Exception as error:  # Py4J wraps it in more than one class
                    if "ValidationException" not in str(error):
                        raise
        finally:
            is_over = True
        ours = sum(writer.result() for writer in writers)
    assert ours >= 2
    rows = 1 + 8 + ours
    assert agree(f"SELECT sum(n), count(*), count(DISTINCT id), count(DISTINCT _row_id) FROM {table}") == [
        (landed + ours, rows, rows, rows)
    ]
