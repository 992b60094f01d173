"""The procedures that create, copy and describe Iceberg tables, beside Spark's own."""

import csv
import json
import os
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from engines import properties, records
from test_procedures import call


def changed(engine, table, version, extra=None):
    engine.sql(
        f"CREATE TABLE {table} (id INT, part INT, n INT) PARTITIONED BY (part) {properties(version, extra=extra)}",
        f"INSERT INTO {table} VALUES (1, 0, 0), (2, 0, 0), (3, 1, 0), (4, 1, 0), (5, NULL, 0)",
        f"UPDATE {table} SET n = 1 WHERE id = 1",
        f"DELETE FROM {table} WHERE id = 3",
    )


@pytest.mark.parametrize("catalog", ["lake", "rest"])
def test_either_engine_publishes_what_the_other_staged(spark, nunatak, agree, table):
    changed(nunatak, table, 3, {"write.wap.enabled": "true"})
    query = f"SELECT id FROM {table} WHERE id > 5 ORDER BY id"
    for id in (6, 7):
        nunatak.sql(f"SET spark.wap.id = 'load-{id}'", f"INSERT INTO {table} VALUES ({id}, 0, 0)")
    spark.sql("SET spark.wap.id = load-8", f"INSERT INTO {table} VALUES (8, 0, 0)", "RESET spark.wap.id")
    assert agree(query) == []
    for engine, id in [(spark, 6), (nunatak, 8), (nunatak, 7)]:
        [moved] = call(engine, table, "publish_changes", f", wap_id => 'load-{id}'")
        assert list(moved) == ["source_snapshot_id", "current_snapshot_id"]
    assert agree(query) == [(6,), (7,), (8,)]
    assert "already has" in nunatak.error(f"CALL system.publish_changes('{table}', 'load-7')")
    assert "no snapshot has" in nunatak.error(f"CALL system.publish_changes('{table}', 'other')")
    assert "in a transaction" in nunatak.run("SET spark.wap.id = x", "BEGIN", f"DELETE FROM {table}").stderr


@pytest.mark.parametrize(
    "arguments", ["", ", identifier_columns => array('id')", ", options => map('start-snapshot-id', '$')"]
)
def test_a_changelog_view_has_sparks_rows(spark, nunatak, table, arguments, tmp_path):
    table = table[:60]
    spark.sql(f"CREATE TABLE {table} (id INT, n INT) {properties(2, 'copy-on-write')}")
    spark.sql(
        *(
            f"{verb} {table} {rest}"
            for verb, rest in [
                ("INSERT INTO", "VALUES (1, 0), (2, 0), (3, 0)"),
                ("UPDATE", "SET n = 1 WHERE id = 1"),
                ("DELETE FROM", "WHERE id = 2"),
            ]
        )
    )
    first = spark.column(f"SELECT snapshot_id FROM {table}.snapshots ORDER BY committed_at")[0]
    arguments = arguments.replace("$", str(first))
    create = f"CALL lake.system.create_changelog_view(table => '{table}', changelog_view => 'log'{arguments})"
    query, result = "SELECT * FROM log ORDER BY _change_ordinal, id, n", tmp_path / "result.parquet"
    spark.sql(create)
    nunatak.sql("SET nunatak.dialect = 'spark'", create, f"COPY ({query}) TO '{result}'")
    assert records(pq.ParquetFile(result).read()) == spark.records(query)


@pytest.mark.parametrize(("catalog", "version"), [("lake", 2), ("rest", 3)])
def test_partition_statistics_are_sparks(spark, nunatak, table, version):
    changed(spark, table, version)

    def computed(engine):
        [file] = call(engine, table, "compute_partition_stats")
        return pq.ParquetFile(file["partition_statistics_file"].removeprefix("file:")).read()

    theirs, ours = computed(spark), computed(nunatak)
    assert records(ours) == records(theirs)
    assert [field.metadata for field in ours.schema] == [field.metadata for field in theirs.schema]
    # Spark builds on the file that it finds.
    spark.sql(f"INSERT INTO {table} VALUES (6, 1, 0)")
    assert computed(spark)["data_record_count"].to_pylist() == [1, 3, 3]


@pytest.mark.parametrize("version", [2, 3])
def test_a_copy_by_the_file_list_stands_alone(spark, nunatak, table, version):
    changed(spark, table, version)
    source, copy = nunatak.lake / "db" / table.split(".")[-1], f"{table}_copy"

    def copy_files(arguments=""):
        prefixes = f", source_prefix => '{source}', target_prefix => '{source}_copy'"
        [done] = call(nunatak, table, "rewrite_table_path", prefixes + arguments)
        pairs = list(csv.reader(Path(done["file_list_location"]).read_text().splitlines()))
        for old, new in pairs:
            Path(new).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(old, new)
        return done["latest_version"], {old for old, _ in pairs}

    first, files = copy_files()
    spark.sql(f"INSERT INTO {table} VALUES (6, 1, 0)")
    assert not files & copy_files(f", start_version => '{first}'")[1]
    nunatak.sql(f"VACUUM {table}")
    expected = spark.rows(f"SELECT * FROM {table} ORDER BY id")
    shutil.rmtree(source)
    spark.sql(f"INSERT INTO {copy} VALUES (7, 1, 0)")
    assert spark.rows(f"SELECT * FROM {copy} ORDER BY id") == [*expected, (7, 1, 0)]
    assert "source_prefix" in nunatak.error(f"CALL system.rewrite_table_path('{copy}', '/other', '/new')")


@pytest.mark.parametrize("catalog", ["main"])
def test_a_folder_becomes_a_table_in_both_ways(spark, nunatak, agree, table, root):
    query = "SELECT id, array(id) AS l, concat('p', id % 3) AS p FROM range(9)"
    spark.session.sql(query).write.partitionBy("p").parquet(str(root))
    files = set(root.rglob("*.parquet"))
    [made] = call(nunatak, f"{table}_trial", "snapshot", f", source_table => '`parquet`.`{root}`'")
    assert made == {"imported_files_count": str(len(files))}
    assert agree(f"SELECT * FROM {table}_trial ORDER BY id") == spark.rows(query)
    nunatak.sql(f"DELETE FROM {table}_trial")
    assert "gc.enabled" in nunatak.error(f"VACUUM {table}_trial RETAIN 0 HOURS")
    assert call(nunatak, table, "migrate", f", location => '{root}'") == [{"migrated_files_count": str(len(files))}]
    assert agree(f"SELECT * FROM {table} WHERE p = 'p1' ORDER BY id") == spark.rows(f"{query} WHERE id % 3 = 1")
    assert "holds a table" in nunatak.error(f"CALL system.migrate('{table}_again', location => '{root}')")


@pytest.mark.parametrize("catalog", ["lake", "rest"])
def test_old_specs_can_be_written_and_cleaned(spark, nunatak, agree, table):
    changed(nunatak, table, 2)
    expected = agree(f"SELECT id, n FROM {table} ORDER BY id")
    nunatak.sql(f"ALTER TABLE {table} DROP PARTITION FIELD part", f"ALTER TABLE {table} ADD COLUMN more INT")
    for spec in (1, 0, 1):
        options = f"map('rewrite-all', 'true', 'output-spec-id', '{spec}', 'remove-dangling-deletes', 'true')"
        call(nunatak, table, "rewrite_data_files", f", options => {options}")
        assert set(spark.column(f"SELECT spec_id FROM {table}.files")) == {spec}
    nunatak.sql(f"UPDATE {table} SET more = 1", f"OPTIMIZE {table}", f"INSERT INTO {table} (id) VALUES (9)")
    call(nunatak, table, "expire_snapshots", ", older_than => TIMESTAMP '2999-01-01', clean_expired_metadata => true")
    file = spark.column(f"SELECT file FROM {table}.metadata_log_entries")[-1]
    metadata = json.loads(Path(file.removeprefix("file:")).read_text())
    assert (len(metadata["partition-specs"]), len(metadata["schemas"])) == (1, 1)
    assert agree(f"SELECT id, n FROM {table} WHERE id < 9 ORDER BY id") == expected


def test_a_list_of_files_narrows_the_orphans(nunatak, table):
    changed(nunatak, table, 2)
    folder = nunatak.lake / "db" / table.split(".")[-1]
    listed, unlisted, live = folder / "a.parquet", folder / "b.parquet", next(folder.rglob("data/*/*.parquet"))
    for file in (listed, unlisted, live):
        file.touch()
        os.utime(file, (0, 0))
    values = ", ".join(f"('{file}', TIMESTAMP '2020-01-01')" for file in (listed, live))
    nunatak.sql(
        f"CREATE TEMPORARY VIEW found (file_path, last_modified) AS VALUES {values}",
        f"CALL system.remove_orphan_files('{table}', file_list_view => 'found', prefix_mismatch_mode => 'IGNORE')",
    )
    assert [file.exists() for file in (listed, unlisted, live)] == [False, True, True]
