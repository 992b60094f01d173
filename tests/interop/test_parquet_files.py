"""Plain Parquet files: their logical types, folders whose files differ, and footers that cannot be trusted."""

import math
import shutil
import struct
from datetime import date
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shells import Shell, edit_footer


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


def by_duckdb(shell, query, target="f.parquet"):
    duckdb.sql(f"COPY ({query}) TO '{shell.path(target)}'")


def add_files(column):
    return [f"CREATE TABLE t ({column})", "CALL system.add_files('t', '`parquet`.`d`')"]


def test_uuids_intervals_and_variants_keep_their_meaning(shell):
    key = "f81d4fae-7dec-11d0-a765-00a0c91e6bf6"
    by_duckdb(shell, f"SELECT UUID '{key}' AS u, INTERVAL '25 months 2 days' AS i, {{'n': 7}}::VARIANT AS v")
    query = f"SELECT u, CAST(DATE '2020-03-01' + i AS DATE), v:n::INT FROM 'f.parquet' WHERE u = '{key}'"
    assert shell.lines(query) == [f"{key},2022-04-03,7"]
    shell.lines("CREATE TABLE t (u UUID, v VARIANT)", "INSERT INTO t SELECT u, v FROM 'f.parquet'")
    assert shell.lines("SELECT u, v:n::INT FROM t") == [f"{key},7"]


@pytest.mark.parametrize("kind", ["geometry", "geography"])
def test_a_shape_stays_one_in_a_new_table(shell, tmp_path, kind):
    shell.lines(f"CREATE TABLE source (g {kind})", "INSERT INTO source VALUES ('POINT (3 4)')")
    shutil.copy(next(tmp_path.rglob("*.parquet")), tmp_path / "f.parquet")
    shell.lines("CREATE TABLE t AS FROM 'f.parquet'")
    assert shell.lines("DESCRIBE t")[0].startswith(f"g,{kind},")
    assert shell.lines("FROM t") == shell.lines("FROM source")


def test_columns_of_the_null_type_are_loaded(shell):
    shell.parquet("f.parquet", {"nothing": pa.nulls(3), "empty": [[], [], None]})
    shell.lines("CREATE TABLE t AS FROM 'f.parquet'")
    assert shell.lines("SELECT count(*), count(nothing), count(empty) FROM t") == ["3,0,2"]


def test_int96_loses_no_nanosecond(shell):
    def write(values):
        columns = {"t": pa.array(values, pa.timestamp("ns"))}
        shell.parquet("f.parquet", columns, use_deprecated_int96_timestamps=True, store_schema=False)

    write([10**18 + 5])
    shell.lines("CREATE TABLE t AS FROM 'f.parquet'")
    assert shell.lines("FROM t") == ["2001-09-09T01:46:40.000000005"]
    write([10**18] * 10_000 + [10**18 + 5])
    assert "columns =>" in shell.error("SELECT max(t) FROM 'f.parquet'")
    declared = "SELECT max(t) FROM read_parquet('f.parquet', columns => {'t': 'TIMESTAMP(9)'})"
    assert shell.lines(declared) == ["2001-09-09T01:46:40.000000005"]


def test_sparks_julian_days_keep_their_dates(shell):
    table = pa.table({"d": pa.array([-719_164, 0], pa.date32())}, metadata={"org.apache.spark.version": "2.4.8"})
    pq.write_table(table, shell.path("d/f.parquet"))
    assert shell.lines("FROM 'd' WHERE d = DATE '0001-01-01'") == ["0001-01-01"]
    assert "legacy calendar" in shell.error(*add_files("d DATE"))


def test_small_dictionaries_add_up_to_more_than_their_keys_can_count(shell):
    for part in range(4):
        names = pa.array(map(str, range(part * 90, part * 90 + 90)), pa.dictionary(pa.int8(), pa.string()))
        shell.parquet(f"d/{part}.parquet", {"name": names})
    assert len(set(shell.lines("SELECT name, count(*) FROM 'd' GROUP BY name", flags=["--threads=2"]))) == 360


def test_names_that_differ_in_case_are_one_column_unless_a_file_has_both(shell):
    shell.parquet("d/1.parquet", {"cost": [10], "s": [{"x": 1}]})
    shell.parquet("d/2.parquet", {"COST": [20], "S": [{"X": 2, "y": 3}]})
    assert shell.lines("SELECT cost, s.x, s.y FROM 'd' WHERE cost > 5 ORDER BY 1") == ["10,1,", "20,2,3"]
    shell.parquet("both.parquet", {"n": [1], "N": [2]})
    assert shell.lines("FROM 'both.parquet'") == ["1,2"]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([1], pa.int8()), [2**40], ["1", "1099511627776"]),
        ([-1], pa.array([2**64 - 1], pa.uint64()), ["-1", "18446744073709551615"]),
        (pa.array([0.5], pa.float32()), [2**24 + 1], ["0.5", "16777217.0"]),
        ([Decimal("0.125")], [Decimal("300.5")], ["0.125", "300.500"]),
        ([date(1970, 1, 1)], pa.array([1], pa.timestamp("ms")), ["1970-01-01T00:00:00", "1970-01-01T00:00:00.001"]),
    ],
)
def test_types_that_differ_in_width_are_widened(shell, first, second, expected):
    shell.parquet("d/1.parquet", {"x": first})
    shell.parquet("d/2.parquet", {"x": second})
    assert shell.lines("FROM 'd' ORDER BY x") == expected


@pytest.mark.parametrize(("other", "cause"), [(["1"], "different types"), ([0.5], "cannot hold it")])
def test_types_that_would_lose_a_value_are_not_joined(shell, other, cause):
    shell.parquet("d/1.parquet", {"x": [2**53 + 1]})
    shell.parquet("d/2.parquet", {"x": other})
    assert cause in shell.error("FROM 'd'")


def test_a_folder_named_null_is_text_unless_duckdb_wrote_it(shell):
    for n, name in enumerate(["NULL", "__HIVE_DEFAULT_PARTITION__", "x"]):
        shell.parquet(f"hive/k={name}/f.parquet", {"n": [n]})
    assert shell.lines("SELECT k, k IS NULL FROM 'hive' ORDER BY n") == ["NULL,false", ",true", "x,false"]
    for n, name in enumerate(["NULL", "x"]):
        by_duckdb(shell, f"SELECT {n} AS n", f"duck/k={name}/f.parquet")
    assert shell.lines("SELECT n FROM 'duck' WHERE k IS NULL") == ["0"]


def test_a_folder_gives_its_key_to_the_files_that_lack_it(shell):
    shell.parquet("d/k=1/f.parquet", {"n": [10], "k": [1]})
    shell.parquet("d/k=2/f.parquet", {"n": [20]})
    assert shell.lines("SELECT n, k FROM 'd' ORDER BY n") == ["10,1", "20,2"]


def test_nan_lies_above_a_files_bounds(shell):
    shell.parquet("f.parquet", {"x": [1.0, math.nan]})
    assert shell.lines("FROM 'f.parquet' WHERE x > 2") == ["NaN"]
    external = "CREATE EXTERNAL TABLE e STORED AS PARQUET LOCATION 'f.parquet'"
    assert shell.lines(external, "FROM e WHERE x > 2") == ["NaN"]


def test_a_bloom_filter_hides_no_negative_zero(shell):
    by_duckdb(shell, "SELECT CAST(['-0.0', '-3'][range % 2 + 1] AS DOUBLE) AS x FROM range(200)")
    assert pq.read_metadata(shell.path("f.parquet")).row_group(0).column(0).bloom_filter_offset
    assert shell.lines("SELECT count(*) FROM 'f.parquet' WHERE x = 0") == ["100"]


def test_a_missing_null_count_is_not_zero(shell):
    file = shell.parquet("f.parquet", {"s": ["b", None, None, "y"]})
    # Thrift: field 3 of the statistics goes, so field 5 is a longer step away.
    edit_footer(file, (b"\x36\x04\x28\x01y", b"\x58\x01y"))
    assert shell.lines("SELECT count(*) FROM 'f.parquet' WHERE s IS NULL") == ["2"]
    assert shell.lines("SELECT count(s) FROM 'f.parquet'") == ["2"]


def test_the_row_groups_count_where_the_footer_says_no_rows(shell):
    file = shell.parquet("f.parquet", {"n": [5, 6]})
    edit_footer(file, (b"\x16\x04\x19\x1c\x19\x1c", b"\x16\x00\x19\x1c\x19\x1c"))
    assert pq.read_metadata(file).num_rows == 0
    assert (shell.lines("FROM 'f.parquet'"), shell.lines("SELECT count(*) FROM 'f.parquet'")) == (["5", "6"], ["2"])


def test_a_footers_field_of_another_type_is_skipped(shell):
    file = shell.parquet("f.parquet", {"n": [5, 6]}, use_dictionary=False)
    # Thrift: a list of one empty struct as field 15 of the chunk, which Parquet has as an integer.
    edit_footer(file, (b"\x15\x02\x00\x3c", b"\x15\x02\x00\x29\x1c\x00\x1c"))
    assert pq.read_table(file).num_rows == 2
    assert shell.lines("FROM 'f.parquet'") == ["5", "6"]


def test_old_arrows_bounds_of_decimals_are_ignored(shell):
    file = shell.parquet("d/f.parquet", {"p": pa.array(map(Decimal, [7, 200, 300]), pa.decimal128(4, 0))})
    writer = pq.read_metadata(file).created_by.encode()
    old = b"parquet-cpp version 1.5.1".ljust(len(writer))
    # Compared as signed bytes, 200 is the least.
    edit_footer(file, (writer, old), *((b"\x02\x00\x07" + end, b"\x02\x00\xc8" + end) for end in (b"\x16", b"\x11")))
    assert shell.lines("FROM 'd' WHERE p = 7") == ["7"]
    shell.lines(*add_files("p DECIMAL(4, 0)"), "DELETE FROM t WHERE p >= 200")
    assert shell.lines("FROM t") == ["7"]


@pytest.mark.parametrize(("version", "has_dictionary"), [("1.0", True), ("2.0", False)])
def test_a_page_that_fails_its_checksum_is_an_error(shell, version, has_dictionary):
    options = {"data_page_version": version, "use_dictionary": has_dictionary, "write_page_checksum": True}
    file = shell.parquet("d/f.parquet", {"n": [0, 555_555, 999_999]}, compression="none", **options)
    shell.lines(*add_files("n BIGINT"))
    assert shell.lines("SELECT sum(n) FROM 'd'") == ["1555554"]
    file.write_bytes(file.read_bytes().replace(struct.pack("<q", 555_555), struct.pack("<q", 555_556)))
    for source in ["'d'", "t"]:
        assert "checksum" in shell.error(f"SELECT sum(n) FROM {source}")


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("DECIMAL(10, 3)", pa.array([Decimal("4.5")], pa.decimal128(6, 1))),
        ("TIMESTAMP", pa.array([1000], pa.timestamp("ms"))),
        ("TIMESTAMP", pa.array([1000], pa.timestamp("ns"))),
        ("TIME", pa.array([1000], pa.time32("ms"))),
    ],
)
def test_add_files_refuses_what_other_engines_would_misread(shell, kind, values):
    shell.parquet("d/f.parquet", {"c": values})
    assert "load it with INSERT" in shell.error(*add_files(f"c {kind}"))
    assert shell.lines("FROM t") == []
