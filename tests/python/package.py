"""The installed Python package. `tests/interop/test_python.py` builds it, and starts these tests."""

import os
import signal
import subprocess
import sys
import threading
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nunatak

ENDLESS = "SELECT sum(value % 7) AS n FROM range(1000000000000000)"


@pytest.fixture
def db(tmp_path):
    with nunatak.connect(tmp_path) as connection:
        connection.sql("CREATE TABLE t (id BIGINT NOT NULL, name STRING)")
        yield connection


def rows(db):
    return db.sql("SELECT * FROM t ORDER BY id").fetchall()


def python(folder, program):
    return subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True, timeout=300)


NEWS = {"name": ["b", None], "id": [1, 2]}
SOURCES = {
    "pandas": lambda: pd.DataFrame(NEWS, index=[7, 3]),
    "pandas with a named index": lambda: pd.DataFrame(NEWS).set_index("id"),
    "polars": lambda: pl.DataFrame(NEWS),
    "lazy polars": lambda: pl.LazyFrame(NEWS),
    "table": lambda: pa.table(NEWS),
    "batch": lambda: pa.record_batch(NEWS),
    "generator": lambda: pa.RecordBatchReader.from_batches(pa.table(NEWS).schema, iter(pa.table(NEWS).to_batches(1))),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_any_frame_is_merged_and_appended(db, source):
    db.sql("INSERT INTO t VALUES (1, 'a'), (3, 'c')")
    db.register("news", source())
    db.sql("MERGE INTO t USING news ON t.id = news.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *")
    assert rows(db) == [(1, "b"), (2, None), (3, "c")]
    db.append("t", source())
    assert rows(db) == [(1, "b"), (1, "b"), (2, None), (2, None), (3, "c")]


def test_a_source_that_fails_commits_nothing(db):
    def batches():
        yield pa.record_batch(NEWS)
        raise ValueError("the feed broke")

    with pytest.raises(nunatak.Error, match="the feed broke"):
        db.append("t", pa.RecordBatchReader.from_batches(pa.table(NEWS).schema, batches()))
    with pytest.raises(nunatak.ProgrammingError, match="not list"):
        db.append("t", [1])
    assert rows(db) == []


def test_a_result_takes_each_form_any_number_of_times(db):
    result = db.sql("SELECT * FROM (VALUES (9007199254740993, '<b>'), (NULL, NULL)) v(n, s)")
    expected = {"n": [9007199254740993, None], "s": ["<b>", None]}
    assert pa.table(result).to_pydict() == result.to_arrow().to_pydict() == expected
    assert result.to_polars().to_dict(as_series=False) == expected
    assert result.to_pandas()["n"][0] == 9007199254740993
    assert repr(result) == "n                 s\n9007199254740993  <b>\nNULL              NULL\n2 rows"
    assert "<td>&lt;b&gt;</td>" in result._repr_html_()


def test_a_stream_computes_only_what_is_read(db):
    assert db.stream("SELECT * FROM range(1000000000000000)").read_next_batch().num_rows > 0
    failing = db.stream("SELECT CAST('x' || value AS INT) FROM range(100000)")
    for _ in range(2):
        with pytest.raises(nunatak.DataError):
            failing.read_all()
    reader = db.stream("SELECT 1 AS id")
    db.append("t", reader)
    with pytest.raises(nunatak.ProgrammingError, match="used before"):
        db.append("t", reader)
    assert rows(db) == [(1, None)]


@pytest.mark.parametrize("dialect", ["datafusion", "spark"])
def test_parameters_stay_values(tmp_path, dialect):
    values = [
        None,
        True,
        7,
        0.1,
        "'; -- \\",
        b"\0",
        Decimal("1.50"),
        date(2026, 1, 2),
        datetime(2026, 1, 2, tzinfo=UTC),
        [1],
    ]
    db = nunatak.connect(tmp_path, dialect=dialect)
    assert db.sql(f"SELECT {', '.join(f'? AS c{n}' for n in range(len(values)))}", values).fetchall() == [tuple(values)]
    assert db.sql("SELECT $b AS b, $a AS a", {"a": 1, "b": 3}).fetchall() == [(3, 1)]
    db.sql("CREATE TABLE `it's` (id BIGINT, name STRING)")
    assert db.append("`it's`", pa.table(NEWS)).fetchall()[0][0] == 2
    with pytest.raises(nunatak.ProgrammingError, match="has no value"):
        db.sql("SELECT ?, ?", [1])
    with pytest.raises(nunatak.ProgrammingError, match="and not 2"):
        db.sql("SELECT 1 IN (?)", [1, 2])
    assert db.sql("SELECT ? IS NULL AND ? IS NULL", [pd.NA, pd.NaT]).fetchall() == [(True,)]


def test_cursors_and_transactions(db, tmp_path):
    cursor = db.cursor()
    assert cursor.executemany("INSERT INTO t VALUES (?, ?)", [(1, "a"), (2, "b"), (3, None)]).rowcount == 3
    with pytest.raises(nunatak.IntegrityError):
        cursor.executemany("INSERT INTO t VALUES (?, ?)", [(4, "d"), (None, "e")])
    cursor.execute("SELECT * FROM t ORDER BY id")
    assert [own[:2] for own in cursor.description] == [("id", nunatak.NUMBER), ("name", nunatak.STRING)]
    assert (cursor.fetchone(), cursor.fetchmany(), list(cursor), cursor.fetchone()) == (
        (1, "a"),
        [(2, "b")],
        [(3, None)],
        None,
    )

    other = nunatak.connect(tmp_path, autocommit=False)
    other.sql("CREATE TABLE u (id INT)")
    assert other.execute("DELETE FROM t WHERE id > 1").rowcount == 2
    assert len(rows(db)) == 3
    db.sql("UPDATE t SET name = 'x'")
    with pytest.raises(nunatak.ConflictError):
        other.commit()
    other.sql("DELETE FROM t WHERE id = 3")
    other.commit()
    other.sql("DELETE FROM t")
    other.close()
    assert rows(db) == [(1, "x"), (2, "x")]
    with pytest.raises(nunatak.InterfaceError):
        other.sql("SELECT 1")


def test_an_error_has_the_class_of_its_kind(db, tmp_path):
    with pytest.raises(nunatak.NotFoundError) as caught:
        db.sql("SELECT * FROM absent")
    assert (caught.value.error_class, caught.value.sqlstate) == ("TABLE_OR_VIEW_NOT_FOUND", "42P01")
    with pytest.raises(nunatak.InvalidInputError):
        db.sql("SELEC 1")
    with pytest.raises(nunatak.PermissionDeniedError):
        nunatak.connect(tmp_path, read_only=True).sql("DELETE FROM t")


@pytest.mark.parametrize("statement", [ENDLESS, f"INSERT INTO t SELECT n, 'x' FROM ({ENDLESS})"])
def test_ctrl_c_from_another_thread_cancels(db, statement):
    # That thread can only run if the statement has released the GIL.
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        db.sql(statement)
    assert rows(db) == []


def test_a_deep_query_needs_none_of_pythons_stack(tmp_path):
    program = """
import threading, nunatak
def work():
    db = nunatak.connect()
    db.sql("CREATE TEMPORARY VIEW v AS SELECT " + " + ".join(["value"] * 500) + " AS n FROM range(1, 2)")
    print(db.sql("SELECT * FROM v").fetchall())
threading.stack_size(256 << 10)
threading.Thread(target=work).start()
"""
    result = python(tmp_path, program)
    assert (result.returncode, result.stdout) == (0, "[(500,)]\n"), result.stderr


def test_a_forked_process_is_refused_and_does_not_hang(tmp_path):
    result = python(
        tmp_path, "import os, nunatak\ndb = nunatak.connect()\nos.wait() if os.fork() else db.sql('SELECT 1')"
    )
    assert "method spawn" in result.stderr


def test_a_spark_job_changes_one_line(tmp_path):
    program = """
import urllib.error, urllib.request, nunatak
from pyspark.sql import functions as F
spark = nunatak.spark("lake")
spark.range(3).withColumn("twice", F.col("id") * 2).write.saveAsTable("t")
try:
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{spark.client._builder._port}/metrics")
except urllib.error.HTTPError as error:
    print(error.code)
"""
    result = python(tmp_path, program)
    assert (result.returncode, result.stdout) == (0, "401\n"), result.stderr
    assert nunatak.connect(tmp_path / "lake").sql("SELECT sum(twice) FROM t").fetchall() == [(6,)]


def test_the_wheel_installs_the_command(db, tmp_path):
    command = [
        Path(sys.executable).with_name("nunatak"),
        tmp_path,
        "--format",
        "csv",
        "-c",
        "FROM t",
        "-c",
        "FROM absent",
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stdout) == (1, "id,name\n")


def test_a_script_may_end_while_a_frame_is_registered(tmp_path):
    program = (
        "import nunatak, pandas\nwith nunatak.connect() as db: db.register('f', pandas.DataFrame({'n': [1.5] * 99}))"
    )
    assert [python(tmp_path, program).returncode for _ in range(5)] == [0] * 5
