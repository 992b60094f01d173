"""With default settings, nothing deletes another's files, loses a value or shows half a commit."""

import os
import subprocess
import time

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from shells import Shell


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.mark.parametrize("kind", ["iceberg", "delta"])
def test_a_new_table_refuses_a_folder_with_other_files(shell, kind):
    shell.path("d/notes.txt").write_text("mine")
    assert str(shell.path("d")) in shell.error(f"CREATE TABLE t (n INT) USING {kind} LOCATION '{shell.path('d')}'")
    assert os.listdir(shell.path("d")) == ["notes.txt"]


@pytest.mark.parametrize("clause", ["LOCATION '{}'", "TBLPROPERTIES ('write.data.path' = '{}')"])
def test_a_table_cannot_write_inside_another(shell, tmp_path, clause):
    shell.lines("CREATE TABLE outer_one AS SELECT 1 AS n")
    inside = tmp_path / "warehouse/default/outer_one/data/more"
    assert "outer_one" in shell.error(f"CREATE TABLE t {clause.format(inside)} AS SELECT 2 AS n")
    assert not list(inside.rglob("*.parquet"))


def test_upkeep_of_a_registered_table_spares_the_first_catalogs_files(shell, tmp_path):
    shell.lines("CREATE TABLE t AS SELECT 1 AS n")
    other = Shell(tmp_path, warehouse="other")
    other.lines(f"CALL system.register_table('t', '{max(tmp_path.rglob('*.metadata.json'))}')", "UPDATE t SET n = 2")
    for statement in ["VACUUM t RETAIN 0 HOURS", "DROP TABLE t PURGE"]:
        other.run(statement)
        assert shell.lines("FROM t") == ["1"]


def test_a_snapshots_age_counts_from_its_replacement(shell):
    shell.lines("CREATE TABLE t TBLPROPERTIES ('history.expire.max-snapshot-age-ms' = '3000') AS SELECT 1 AS n")
    (snapshot,) = shell.lines("SELECT snapshot_id FROM t.snapshots")
    time.sleep(3)
    shell.lines("UPDATE t SET n = 2", "VACUUM t")
    assert shell.lines(f"FROM t VERSION AS OF {snapshot}") == ["1"]


def test_an_idempotency_key_outlives_its_snapshot(shell):
    load = "INSERT INTO t WITH ('idempotency-key' = 'monday') VALUES (10)"
    shell.lines("CREATE TABLE t (n INT)", load, "INSERT INTO t VALUES (1)", "VACUUM t RETAIN 0 HOURS")
    assert shell.lines("SELECT count(*) FROM t.snapshots") == ["1"]
    shell.lines(load)
    assert shell.lines("SELECT sum(n) FROM t") == ["11"]


def test_an_erasure_leaves_no_value_in_a_dropped_column_unmentioned(shell, tmp_path):
    shell.lines("CREATE TABLE t AS SELECT 1 AS id, '555-0100' AS phone", "ALTER TABLE t DROP COLUMN phone")
    shell.lines("ALTER TABLE t ADD COLUMN phone STRING")
    result = shell.run("CALL system.erase(table => 't', where => 'phone = ''555-0100''', expire => true)")
    assert (result.returncode, shell.lines("FROM t")) == (0, ["1,"]), result.stderr
    holders = [file for file in tmp_path.rglob("*.parquet") if "555-0100" in str(pq.read_table(file))]
    assert [file for file in holders if file.name not in result.stdout] == []


def test_delta_refuses_an_empty_partition_value(shell):
    create = "CREATE TABLE t (k STRING, n INT) USING delta PARTITIONED BY (k)"
    assert "empty" in shell.error(create, "INSERT INTO t VALUES ('a', 1), ('', 2)")
    assert shell.lines("FROM t") == []


def test_files_use_only_encodings_that_older_sparks_read(shell, tmp_path):
    shell.lines("CREATE TABLE t AS SELECT value, value * 0.5::DOUBLE AS x, value || '' AS s FROM range(20000)")
    group = pq.read_metadata(next(tmp_path.rglob("*.parquet"))).row_group(0)
    assert {name for n in range(3) for name in group.column(n).encodings} <= {"PLAIN", "RLE", "RLE_DICTIONARY"}


def test_lz4_is_written_without_hadoops_frames(shell, tmp_path):
    shell.lines("CREATE TABLE t TBLPROPERTIES ('write.parquet.compression-codec' = 'lz4') AS SELECT 1 AS n")
    (file,) = tmp_path.rglob("*.parquet")
    with duckdb.connect() as duck:
        assert duck.sql(f"SELECT compression FROM parquet_metadata('{file}')").fetchall() == [("LZ4_RAW",)]


@pytest.mark.parametrize("suffix", ["-wal", "-shm", "-journal"])
def test_no_table_takes_the_place_of_sqlites_files(shell, tmp_path, suffix):
    shell.lines("CREATE TABLE t AS SELECT 1 AS n")
    shell.run(f"CREATE NAMESPACE catalog.`db{suffix}`", f"CREATE TABLE catalog.`db{suffix}`.u AS SELECT 2 AS n")
    assert (shell.lines("FROM t"), (tmp_path / f"warehouse/catalog.db{suffix}").is_dir()) == (["1"], False)


def test_a_sqlite_urls_options_are_no_part_of_the_files_name(shell, tmp_path):
    SqlCatalog("py", uri=f"sqlite:///{tmp_path}/py.db", warehouse=str(tmp_path)).create_namespace("found")
    attach = f"ATTACH 'sqlite:///{tmp_path}/py.db?timeout=5' AS py (TYPE sql, warehouse '{tmp_path}')"
    assert shell.lines(attach, "SHOW NAMESPACES IN py") == ["found"]


def test_a_scan_of_a_folder_does_not_guess_between_two_tables(shell, tmp_path):
    python = SqlCatalog("py", uri=f"sqlite:///{tmp_path}/py.db", warehouse=str(tmp_path))
    python.create_namespace("db")
    dropped = python.create_table("db.t", pa.schema({"n": pa.int64()}))
    dropped.append(pa.table({"n": [1]}))
    python.drop_table("db.t")
    table = python.create_table("db.t", pa.schema({"n": pa.int64()}))
    assert "metadata" in shell.error(f"FROM iceberg_scan('{table.location()}')")
    assert shell.lines(f"FROM iceberg_scan('{table.metadata_location}')") == []


def test_a_transaction_that_only_reads_sees_no_half_of_a_commit(shell, tmp_path):
    shell.lines("CREATE TABLE debit AS SELECT 1 AS n", "CREATE TABLE credit AS SELECT 1 AS n")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(shell.command, cwd=tmp_path, env=shell.environment, text=True, **pipes) as reader:
        print("BEGIN; FROM debit;", file=reader.stdin, flush=True)
        assert [reader.stdout.readline() for _ in range(2)] == ["n\n", "1\n"]
        shell.lines("BEGIN", "UPDATE debit SET n = 2", "UPDATE credit SET n = 2", "COMMIT")
        output, error = reader.communicate("FROM credit; COMMIT;", timeout=60)
    assert output == "n\n1\n" or (reader.returncode != 0 and "debit" in error), error
