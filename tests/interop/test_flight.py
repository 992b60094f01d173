"""Flight SQL, through ADBC's Python driver and Arrow's JDBC driver."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from adbc_driver_flightsql.dbapi import Error

from serving import serve

ROWS = pa.table(
    {
        "id": [1, 2],
        "name": ["it's", None],
        "price": pa.array([Decimal("1.50"), None], pa.decimal128(9, 2)),
        "day": [date(1969, 12, 31), None],
        "at": pa.array([datetime(2026, 1, 2, 3, tzinfo=UTC), None], pa.timestamp("us", "UTC")),
        "tags": [["a", None], None],
        "place": [{"city": "Oslo"}, None],
    }
)


@pytest.fixture
def cursor(server):
    with server.adbc() as link, link.cursor() as cursor:
        yield cursor


def test_a_bulk_load_keeps_its_values_in_each_mode(server, cursor):
    assert cursor.adbc_ingest("loaded", ROWS) == 2
    assert cursor.execute("FROM loaded ORDER BY id").fetch_arrow_table().to_pylist() == ROWS.to_pylist()
    with pytest.raises(Error, match="already exists"):
        cursor.adbc_ingest("loaded", ROWS)
    with pytest.raises(Error, match="does not exist"):
        cursor.adbc_ingest("absent", ROWS, "append")
    assert cursor.adbc_ingest("loaded", ROWS.select(["name", "id"]), "create_append") == 2
    assert server.shell.column("SELECT id FROM loaded ORDER BY id") == [1, 1, 2, 2]
    cursor.adbc_ingest("loaded", ROWS.select(["id"]), "replace", catalog_name="main", db_schema_name="default")
    assert server.shell.rows("FROM loaded ORDER BY id") == [(1,), (2,)]


def test_an_upload_that_breaks_off_commits_nothing(server):
    def batches():
        yield pa.record_batch({"id": [1]})
        server.wait_for("statements_running", 1)
        raise OSError("the source has failed")

    server.shell.sql("CREATE TABLE broken (id BIGINT)")
    upload = pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), batches())
    with server.adbc() as link, link.cursor() as cursor, pytest.raises(Error, match="the source has failed"):
        cursor.adbc_ingest("broken", upload, "append")
    server.wait_for("statements_running", 0)
    assert server.shell.rows("FROM broken") == []


@pytest.mark.parametrize("using", ["iceberg", "delta"])
def test_parameters_stay_values_and_many_rows_commit_together(server, cursor, using):
    name = f"bound_{using}"
    cursor.execute(f"CREATE TABLE {name} (id BIGINT NOT NULL, text STRING) USING {using}")
    cursor.executemany(f"INSERT INTO {name} VALUES (?, ?)", [(1, "'); DROP TABLE t; --"), (2, None)])
    with pytest.raises(Error, match="NOT_NULL"):
        cursor.executemany(f"INSERT INTO {name} VALUES (?, ?)", [(3, "lost"), (None, "wrong")])
    assert cursor.execute(f"SELECT text FROM {name} WHERE id = $1", (1,)).fetchall() == [("'); DROP TABLE t; --",)]
    # Its result is never fetched.
    cursor.execute(f"UPDATE {name} SET id = id + ? WHERE text IS NULL", (10,))
    assert server.shell.column(f"SELECT id FROM {name} ORDER BY id") == [1, 12]


def test_a_transaction_shows_its_rows_only_once_it_commits(server):
    with server.adbc(autocommit=False) as link, link.cursor() as cursor:
        cursor.execute("CREATE TABLE staged (id BIGINT)")
        cursor.execute("INSERT INTO staged VALUES (1)")
        link.rollback()
        with link.cursor() as loader:
            loader.adbc_ingest("staged", pa.table({"id": [2]}), "append")
        assert cursor.execute("FROM staged").fetchall() == [(2,)]
        assert server.shell.rows("FROM staged") == []
        with pytest.raises(Error, match="only rows"):
            cursor.execute("CREATE TABLE copied AS FROM staged")
        link.commit()
        cursor.execute("INSERT INTO staged VALUES (3)")
    assert server.shell.rows("FROM staged") == [(2,)]


def test_a_driver_can_repeat_a_statement_but_destroy_nothing_in_its_transactions(server):
    server.shell.sql("CREATE TABLE kept (id BIGINT)")
    with server.adbc(autocommit=False) as link, link.cursor() as cursor:
        for number in range(2):
            cursor.execute("INSERT INTO kept VALUES (?)", (number,))
            link.commit()
        for statement in ["DROP TABLE kept", "CREATE OR REPLACE TABLE kept AS SELECT 1 AS id", "COMMIT"]:
            with pytest.raises(Error, match="driver"):
                cursor.execute(statement)
    assert server.shell.column("FROM kept ORDER BY id") == [0, 1]


@pytest.mark.parametrize("statement", ["BEGIN", "USE default", "SET timezone = '+01:00'"])
def test_what_a_new_connection_would_lose_needs_cookies(server, cursor, statement):
    with pytest.raises(Error, match="keeps cookies"):
        cursor.execute(statement)
    with server.adbc(cookies=True) as link, link.cursor() as other:
        other.execute(statement)


def test_behind_a_proxy_only_the_cookie_joins_requests(tmp_path):
    with serve(tmp_path, "--behind-proxy") as server:
        with server.adbc(cookies=True) as link, link.cursor() as cursor:
            assert cursor.execute("SELECT ? + 1", (1,)).fetchall() == [(2,)]
        with server.adbc() as link, link.cursor() as cursor, pytest.raises(Error, match="with_cookie_middleware"):
            cursor.execute("SELECT 1").fetchall()


def test_a_query_can_be_cancelled(server, cursor):
    with ThreadPoolExecutor() as pool:
        endless = "SELECT count(*) FROM range(1000000000000) WHERE value % 7 = 8"
        query = pool.submit(lambda: cursor.execute(endless).fetchall())
        server.wait_for("statements_running", 1)
        cursor.adbc_cancel()
        assert query.exception(60)
    server.wait_for("statements_running", 0)


def test_a_tool_can_fill_its_tree(server):
    server.shell.sql(
        "CREATE NAMESPACE tree", "CREATE TABLE tree.t (id INT, s STRING)", "CREATE VIEW tree.v AS SELECT 1 AS n"
    )
    with server.adbc() as link:
        (catalog,) = link.adbc_get_objects(db_schema_filter="tr%").read_all().to_pylist()
        (schema,) = catalog["catalog_db_schemas"]
        tables = [
            (own["table_name"], own["table_type"], [column["column_name"] for column in own["table_columns"]])
            for own in schema["db_schema_tables"]
        ]
        assert (catalog["catalog_name"], schema["db_schema_name"]) == ("main", "tree")
        assert tables == [("t", "TABLE", ["id", "s"]), ("v", "VIEW", ["n"])]
        assert link.adbc_get_table_schema("t", db_schema_filter="tree").types == [pa.int32(), pa.string()]
        assert link.adbc_get_info()["vendor_name"] == "Nunatak"


def test_jdbc_lists_queries_binds_and_loads(server):
    command = ["java", "--add-opens=java.base/java.nio=ALL-UNNAMED", "-cp", os.environ["INTEROP_FLIGHT_JDBC"]]
    url = f"jdbc:arrow-flight-sql://127.0.0.1:{server.port}?useEncryption=false"
    source = Path(__file__).parent / "FlightJdbc.java"
    result = subprocess.run([*command, source, url, server.token], capture_output=True, text=True, timeout=300)
    assert result.stdout.splitlines() == [
        "deleted 2",
        "rows [2, it's 2, 3, it's 3]",
        "product Nunatak",
        "catalogs [main]",
        "schemas [jdbc]",
        "tables [people, TABLE]",
        "columns [id, BIGINT, name, VARCHAR]",
        "keys []",
    ], result.stderr
