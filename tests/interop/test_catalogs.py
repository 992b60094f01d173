"""What every type of catalog must do alike, and what a REST catalog does for our own suites and for other clients."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.catalog.rest import RestCatalog

from engines import properties, rows

SUITES = Path(__file__).parents[2] / "sql-tests"
every_catalog = pytest.mark.parametrize("catalog", ["main", "lake", "pg", "rest", "cloud"])
# A Hadoop catalog has no renames, views, namespace properties or commits of several tables.
full_catalogs = pytest.mark.parametrize("catalog", ["main", "pg", "rest"])


@pytest.fixture
def space(nunatak, table):
    """A namespace that no other test uses."""
    name = table.replace(".db.", ".")
    nunatak.sql(f"CREATE NAMESPACE {name}")
    return name


def listed(nunatak, statement, column):
    return [row[column] for row in nunatak.texts(statement)]


@every_catalog
def test_namespaces_nest_and_list_in_full(nunatak, spark, space):
    names = [f"n{n:02}" for n in range(12)]
    nunatak.sql(
        *(f"CREATE NAMESPACE {space}.{name}" for name in names),
        f"CREATE NAMESPACE {space}.n00.a.b",
        *(f"CREATE TABLE {space}.n00.a.b.{name} AS SELECT '{name}' AS name" for name in names),
    )
    assert [name.split(".")[-1] for name in listed(nunatak, f"SHOW NAMESPACES IN {space}", "namespace")] == names
    assert listed(nunatak, f"SHOW TABLES IN {space}.n00.a.b", "tableName") == names
    assert nunatak.rows(f"FROM {space}.N00.A.B.N11") == spark.rows(f"FROM {space}.n00.a.b.n11") == [("n11",)]
    assert "already exists" in nunatak.error(f"CREATE NAMESPACE {space}.n01")
    assert "not empty" in nunatak.error(f"DROP NAMESPACE {space}.n00.a.b")
    nunatak.sql(f"DROP NAMESPACE {space} CASCADE")
    assert "does not exist" in nunatak.error(f"SHOW TABLES IN {space}")


@every_catalog
def test_odd_names_stay_names(nunatak, space):
    for name in ["a b+c", "50%25", "x?y#z&w=1", "東京"]:
        nunatak.sql(f'CREATE NAMESPACE {space}."{name}"', f'CREATE TABLE {space}."{name}"."{name}" AS SELECT 1 AS n')
        assert listed(nunatak, f'SHOW TABLES IN {space}."{name}"', "tableName") == [name]
        assert nunatak.rows(f'FROM {space}."{name}"."{name}"') == [(1,)]


@every_catalog
def test_a_table_appears_whole_or_not_at_all_and_purges_its_files(nunatak, s3, space):
    assert "half" in nunatak.error(f"CREATE TABLE {space}.t AS SELECT raise_error('half') IS NULL AS x FROM range(1)")
    assert nunatak.texts(f"SHOW TABLES IN {space}") == []
    nunatak.sql(f"CREATE TABLE {space}.t AS FROM range(3)", f"CREATE OR REPLACE TABLE {space}.t AS SELECT 'x' AS s")
    assert "already exists" in nunatak.error(f"CREATE TABLE {space}.t (id INT)")
    assert nunatak.rows(f"FROM {space}.t") == [("x",)]
    files = nunatak.column(f"SELECT file_path FROM {space}.t.all_files")
    exists = s3.exists if space.startswith("cloud") else os.path.exists
    assert list(map(exists, files)) == [True, True]
    nunatak.sql(f"DROP TABLE {space}.t PURGE")
    assert not any(map(exists, files))
    assert "does not exist" in nunatak.error(f"FROM {space}.t")


@every_catalog
def test_no_writer_is_lost(nunatak, agree, table):
    nunatak.sql(f"CREATE TABLE {table} AS SELECT 0 AS n", f"ALTER TABLE {table} CREATE BRANCH side")
    scripts = [[f"UPDATE {name} SET n = n + 1"] * 4 for name in (table, table, f"{table}.branch_side")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda script: nunatak.sql(*script), scripts))
    assert agree(f"FROM {table}") == [(8,)]
    assert agree(f"SELECT n FROM {table} VERSION AS OF 'side'") == [(4,)]


@full_catalogs
def test_renames_views_and_properties(nunatak, spark, space):
    nunatak.sql(
        f"USE {space}",
        "CREATE TABLE old AS SELECT 1 AS n",
        "ALTER TABLE old RENAME TO t",
        "CREATE VIEW first AS SELECT n FROM t",
        "CREATE OR REPLACE VIEW first AS SELECT n + 1 AS m FROM t",
        "ALTER VIEW first RENAME TO v",
        "COMMENT ON VIEW v IS 'one more'",
        f"COMMENT ON NAMESPACE {space} IS 'ours'",
    )
    assert nunatak.records(f"FROM {space}.v") == [{"m": 2}]
    assert listed(spark, f"SHOW VIEWS IN {space}", "viewName") == ["v"]
    assert {"key": "comment", "value": "one more"} in nunatak.texts(f"SHOW TBLPROPERTIES {space}.v")
    for engine in (nunatak, spark):
        assert {"info_name": "Comment", "info_value": "ours"} in engine.texts(f"DESCRIBE NAMESPACE {space}")
    nunatak.sql(f"DROP VIEW {space}.v")
    assert nunatak.texts(f"SHOW VIEWS IN {space}") == []


@full_catalogs
def test_a_namespaces_location_holds_its_new_tables(nunatak, agree, space, tmp_path):
    nunatak.sql(f"CREATE NAMESPACE {space}.far LOCATION '{tmp_path}'", f"CREATE TABLE {space}.far.t AS SELECT 1 AS n")
    assert agree(f"SELECT file_path FROM {space}.far.t.files") == [(str(*tmp_path.glob("t*/data/*.parquet")),)]


@full_catalogs
def test_a_transaction_commits_two_tables(nunatak, agree, space):
    nunatak.sql(f"USE {space}", "CREATE TABLE a AS SELECT 5 AS n", "CREATE TABLE b AS SELECT 0 AS n")
    move = ["UPDATE a SET n = n - 1", "UPDATE b SET n = n + 1"]
    nunatak.sql(f"USE {space}", "BEGIN", *move, *move, "COMMIT", "BEGIN", *move, "ROLLBACK")
    assert agree(f"SELECT a.n AS a, b.n AS b FROM {space}.a, {space}.b") == [(3, 2)]


def test_statements_cross_catalogs(nunatak, agree):
    nunatak.sql(
        "CREATE TABLE lake.db.crossing AS SELECT value AS id, 'lake' AS origin FROM range(3)",
        "CREATE TABLE main.db.crossing AS SELECT id + 2 AS id, 'main' AS origin FROM lake.db.crossing",
        "CREATE TABLE rest.db.crossing AS FROM lake.db.crossing",
        """MERGE INTO rest.db.crossing t USING main.db.crossing s ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""",
    )
    joined = "SELECT id, r.origin FROM rest.db.crossing r JOIN lake.db.crossing USING (id) ORDER BY id"
    assert agree(joined) == [(0, "lake"), (1, "lake"), (2, "main")]


def test_a_table_of_another_catalog_is_registered(nunatak, agree, table):
    nunatak.sql(f"CREATE TABLE {table} AS FROM range(2)")
    nunatak.sql(f"CALL rest.system.register_table('db.registered', '{nunatak.newest_metadata(table)}')")
    assert agree("SELECT count(*) FROM rest.db.registered") == [(2,)]


@pytest.mark.parametrize("catalog", ["main"])
def test_a_registered_table_that_its_first_catalog_changed_is_not_cleaned(nunatak, table):
    nunatak.sql(f"CREATE TABLE {table} AS FROM range(2)")
    file = max(nunatak.column(f"SELECT file FROM {table}.metadata_log_entries"))
    nunatak.sql(f"CALL rest.system.register_table('db.twice', '{file}')")
    assert "gc.enabled is false" in nunatak.error("VACUUM rest.db.twice")
    nunatak.sql("ALTER TABLE rest.db.twice SET TBLPROPERTIES ('gc.enabled' = 'true')")
    nunatak.sql(f"INSERT INTO {table} VALUES (2)")
    for path in Path(file).parents[1].rglob("*"):
        os.utime(path, (0, 0))
    assert "another catalog may have committed" in nunatak.error("VACUUM rest.db.twice")
    assert nunatak.column(f"FROM {table} ORDER BY 1") == [0, 1, 2]


def test_our_suites_pass_on_rest_and_s3(nunatak, tmp_path):
    shutil.copytree(SUITES, tmp_path, dirs_exist_ok=True)
    chosen = [*tmp_path.glob("dml/v*.slt"), *(tmp_path / f"{name}.slt" for name in ("write_modes", "types"))]
    for file in chosen:
        name = f"cloud.suite_{file.stem}"
        setup = [nunatak.attach("cloud"), f"CREATE NAMESPACE {name}", f"USE {name}"]
        file.write_text("".join(f"statement ok\n{statement}\n\n" for statement in setup) + file.read_text())
        nunatak.sql("DROP NAMESPACE IF EXISTS cloud.merging CASCADE")
        result = subprocess.run([os.environ["NUNATAK"], "test", file], capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
    assert nunatak.texts("SHOW TABLES IN cloud.suite_v3_merge_on_read")


def test_four_engines_take_turns_through_rest_and_s3(nunatak, spark, duck, agree):
    table, url = "cloud.db.shared", nunatak.urls["cloud"]
    nunatak.sql(f"CREATE TABLE {table} {properties(2)} AS SELECT value AS id, 'nunatak' AS who FROM range(4)")
    assert {"served-by", "tenant", "created-at"} <= set(spark.load(table).properties())
    duck.execute(f"ATTACH '' AS cloud (TYPE iceberg, ENDPOINT '{url}', AUTHORIZATION_TYPE 'none')")
    python = RestCatalog("cloud", uri=url)

    spark.sql(f"UPDATE {table} SET who = 'spark' WHERE id = 0")
    nunatak.sql(f"DELETE FROM {table} WHERE id = 1")
    duck.execute(f"INSERT INTO {table} VALUES (4, 'duckdb'), (5, 'duckdb')")
    nunatak.sql(f"UPDATE {table} SET id = 6 WHERE id = 5")
    python.load_table("db.shared").append(pa.table({"id": [7, 8], "who": ["python"] * 2}))
    duck.execute(f"DELETE FROM {table} WHERE id = 2")
    nunatak.sql(f"DELETE FROM {table} WHERE id = 8")

    query = f"SELECT id, who FROM {table} ORDER BY id"
    expected = [(0, "spark"), (3, "nunatak"), (4, "duckdb"), (6, "duckdb"), (7, "python")]
    assert agree(query) == duck.execute(query).fetchall() == expected
    assert sorted(rows(python.load_table("db.shared").scan().to_arrow())) == expected
    duck.execute("DETACH cloud")


@pytest.mark.parametrize("catalog", ["rest"])
def test_a_server_takes_every_change_of_definition(nunatak, spark, agree, table):
    alter, call = f"ALTER TABLE {table}", f"CALL rest.system.%s('{table}'%s)"
    nunatak.sql(
        f"CREATE TABLE {table} (id INT, at TIMESTAMP) {properties(2, extra={'gone': 'soon'})}",
        f"INSERT INTO {table} VALUES (1, '2026-01-01')",
        f"{alter} ADD COLUMN note STRING",
        f"{alter} RENAME COLUMN note TO remark",
        f"{alter} RENAME COLUMN remark TO note",
        f"{alter} ADD PARTITION FIELD days(at)",
        f"{alter} WRITE ORDERED BY id DESC",
        f"{alter} UNSET TBLPROPERTIES ('gone')",
        f"{alter} SET TBLPROPERTIES ('format-version' = '3')",
        f"{alter} CREATE TAG kept RETAIN 7 DAYS",
        f"{alter} CREATE BRANCH side",
        f"INSERT INTO {table}.branch_side VALUES (2, '2026-01-02', 'two')",
        call % ("fast_forward", ", 'main', 'side'"),
        f"{alter} DROP BRANCH side",
        f"{alter} DROP PARTITION FIELD days(at)",
        call % ("compute_table_stats", ""),
    )
    assert agree(f"SELECT id, note FROM {table} ORDER BY id") == [(1, None), (2, "two")]
    refs = f"SELECT name, max_reference_age_in_ms FROM {table}.refs ORDER BY name"
    assert agree(refs) == [("kept", 7 * 86_400_000), ("main", None)]
    loaded = spark.load(table)
    assert (loaded.spec().isUnpartitioned(), loaded.sortOrder().isSorted()) == (True, True)
    assert (len(loaded.statisticsFiles()), "gone" in loaded.properties()) == (1, False)
