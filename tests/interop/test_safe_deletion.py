"""VACUUM and PURGE delete nothing that another catalog, a reader, a RESTORE or a retried load still needs."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from engines import Nunatak

FORMATS = ["iceberg", "delta"]
LOAD = "INSERT INTO t WITH ('idempotency-key' = 'monday') VALUES (5)"
CLAIM = "ALTER TABLE t SET TBLPROPERTIES ('gc.enabled' = 'true')"


@pytest.fixture
def shell(tmp_path):
    return Nunatak(tmp_path / "warehouse")


@pytest.fixture
def folder(shell):
    return shell.warehouse / "default/t"


def files(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def backdate(folder):
    for path in files(folder):
        os.utime(path, (0, 0))


def create(shell, kind, options=""):
    """Gives the first version, which holds a 1."""
    return shell.texts(f"CREATE TABLE t USING {kind} {options} AS SELECT 1 AS n")[0]["snapshot_id"]


def registered(folder, tmp_path, kind):
    """A second warehouse that has the table too."""
    other = Nunatak(tmp_path / "other")
    register = f"CALL system.register_table('t', '{folder}')"
    other.sql(register if kind == "iceberg" else f"CREATE TABLE t USING delta LOCATION '{folder}'")
    return other


@pytest.mark.parametrize("statement", ["VACUUM t RETAIN 0 HOURS", "DROP TABLE t PURGE"])
@pytest.mark.parametrize("kind", FORMATS)
def test_a_registered_table_deletes_nothing_until_it_is_claimed(shell, folder, tmp_path, kind, statement):
    create(shell, kind)
    shell.sql("INSERT OVERWRITE t VALUES (2)")
    before, other = files(folder), registered(folder, tmp_path, kind)
    assert "gc.enabled" in other.error(statement)
    assert files(folder) == before
    other.sql(CLAIM, statement)
    assert len(list(folder.rglob("*.parquet"))) == (1 if "VACUUM" in statement else 0)


@pytest.mark.parametrize("kind", FORMATS)
def test_the_first_owners_claim_does_not_pass_to_a_registered_table(shell, folder, tmp_path, kind):
    create(shell, kind, "TBLPROPERTIES ('gc.enabled' = 'true')")
    assert "gc.enabled" in registered(folder, tmp_path, kind).error("DROP TABLE t PURGE")
    assert shell.column("FROM t") == [1]


@pytest.mark.parametrize("kind", FORMATS)
def test_gc_enabled_false_outlasts_replace_and_restore(shell, folder, kind):
    first = create(shell, kind)
    shell.sql("ALTER TABLE t SET TBLPROPERTIES ('gc.enabled' = 'false')")
    for change in ["CREATE OR REPLACE TABLE t AS SELECT 2 AS n", f"RESTORE t TO VERSION AS OF {first}"]:
        shell.sql(change)
        before = files(folder)
        for statement in ["VACUUM t RETAIN 0 HOURS", "DROP TABLE t PURGE"]:
            assert "gc.enabled is false" in shell.error(statement)
        assert files(folder) == before
    shell.sql("DROP TABLE t")
    assert files(folder) == before


@pytest.mark.parametrize("kind", FORMATS)
def test_vacuum_spares_hidden_names_but_not_a_partitions(shell, folder, kind):
    shell.sql(f"CREATE TABLE t (n INT, _p INT) USING {kind} PARTITIONED BY (_p)", "INSERT INTO t VALUES (1, 1)")
    hidden = {folder / name for name in ["_stream=1/offsets", ".cache/a=1/b", "_SUCCESS"]}
    orphans = {folder / name for name in ["_p=2/lost.parquet", "lost.parquet"]}
    own = files(folder)
    for path in hidden | orphans:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    backdate(folder)
    shell.sql("VACUUM t")
    assert files(folder) == own | hidden


def test_vacuum_of_a_delta_table_stops_at_another_tables_metadata(shell, folder):
    create(shell, "delta")
    (folder / "metadata").mkdir()
    for name in ["metadata/v1.metadata.json", "theirs.parquet"]:
        (folder / name).touch()
    backdate(folder)
    before = files(folder)
    assert "another table's" in shell.error("VACUUM t")
    assert files(folder) == before


@pytest.mark.parametrize(
    ("kind", "mirror"), [("iceberg", "delta"), ("delta", "iceberg")], ids=["delta_mirror", "iceberg_mirror"]
)
def test_a_mirror_is_not_put_inside_another_table(shell, folder, kind, mirror):
    create(shell, "delta")
    shell.sql(f"CREATE TABLE source USING {kind} AS SELECT 1 AS n")
    call = f"CALL system.mirror(table => 'source', format => '{mirror}', location => '{folder}/mirror')"
    assert "inside the table" in shell.error(call)


def test_a_snapshots_age_counts_from_its_replacement(shell, folder):
    first = create(shell, "iceberg")
    (path,) = folder.glob("metadata/*.metadata.json")
    metadata = json.loads(path.read_text())
    for entry in metadata["snapshots"] + metadata["snapshot-log"]:
        entry["timestamp-ms"] -= 90 * 86_400_000
    path.write_text(json.dumps(metadata))
    shell.sql("INSERT OVERWRITE t VALUES (2)", "VACUUM t", "VACUUM t RETAIN 1 HOURS")
    assert shell.column(f"FROM t VERSION AS OF {first}") == [1]
    shell.sql("VACUUM t RETAIN 0 HOURS")
    assert len(list(folder.rglob("*.parquet"))) == 1


@pytest.mark.parametrize("kind", FORMATS)
def test_an_idempotency_key_outlives_vacuum(shell, kind):
    create(shell, kind)
    again = ["INSERT INTO t VALUES (0)", "VACUUM t RETAIN 0 HOURS", LOAD]
    shell.sql(LOAD, *again, "OPTIMIZE t", *again)
    assert shell.column("SELECT sum(n) FROM t") == [6]
    shell.sql("CREATE OR REPLACE TABLE t AS SELECT 100 AS n", LOAD)
    assert shell.column("SELECT sum(n) FROM t") == [105]


@pytest.mark.parametrize("between", [[], ["DELETE FROM t WHERE n = 5"]], ids=["at_once", "after_a_delete"])
@pytest.mark.parametrize("kind", FORMATS)
def test_an_idempotency_key_goes_and_returns_with_a_restore(shell, kind, between):
    first = create(shell, kind)
    loaded = shell.texts(LOAD)[0]["snapshot_id"]
    shell.sql(*between, f"RESTORE t TO VERSION AS OF {first}", LOAD)
    assert shell.column("SELECT sum(n) FROM t") == [6]
    shell.sql(f"RESTORE t TO VERSION AS OF {first}", f"RESTORE t TO VERSION AS OF {loaded}", LOAD)
    assert shell.column("SELECT sum(n) FROM t") == [6]


def test_restore_refuses_files_that_a_running_vacuum_has_yet_to_delete(shell, folder):
    create(shell, "delta")
    (data,) = folder.glob("*.parquet")
    content = data.read_bytes()
    shell.sql("INSERT OVERWRITE t VALUES (2)", "VACUUM t RETAIN 0 HOURS")
    assert not data.exists()
    data.write_bytes(content)
    assert "vacuumed" in shell.error("RESTORE t TO VERSION AS OF 0")


@pytest.mark.parametrize("kind", FORMATS)
def test_vacuum_racing_restore_leaves_a_whole_table(tmp_path, kind):
    for attempt in range(6):
        shell = Nunatak(tmp_path / str(attempt))
        create_many = f"CREATE TABLE t USING {kind} PARTITIONED BY (p) AS SELECT value AS n, value AS p FROM range(30)"
        first = shell.texts(create_many)[0]["snapshot_id"]
        shell.sql("INSERT OVERWRITE t VALUES (-1, 0)")
        with ThreadPoolExecutor() as pool:
            vacuum = pool.submit(shell.run, "VACUUM t RETAIN 0 HOURS")
            time.sleep(attempt * 0.004)
            is_restored = shell.run(f"RESTORE t TO VERSION AS OF {first}").returncode == 0
        assert is_restored or vacuum.result().returncode == 0
        assert shell.column("SELECT sum(n) FROM t") == [sum(range(30)) if is_restored else -1]
