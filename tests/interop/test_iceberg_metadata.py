"""Iceberg metadata as other writers leave it, and as other readers need it."""

import json
from uuid import UUID

import fastavro
import pytest

from engines import Nunatak, rows

T = "lake.db.t"


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "lake/db").mkdir(parents=True)
    return Nunatak(tmp_path / "warehouse", tmp_path / "lake")


def avro_files(shell, pattern):
    files = list((shell.lake / "db/t/metadata").glob(pattern))
    assert files
    return files


def edit_avro(path, edit):
    with path.open("rb") as file:
        reader = fastavro.reader(file)
        entries = list(reader)
    schema = json.loads(reader.metadata["avro.schema"])
    header = {key: value for key, value in reader.metadata.items() if not key.startswith("avro.")}
    for entry in entries:
        edit(entry)
    with path.open("wb") as file:
        fastavro.writer(file, schema, entries, metadata=header)


@pytest.mark.parametrize("kind", ["STRING", "INT", "DECIMAL(30, 2)", "DATE"])
def test_files_of_a_spec_whose_source_is_in_no_schema_can_change(shell, kind):
    value = "'2020-02-02'" if kind == "DATE" else "'12'"
    shell.sql(
        f"CREATE TABLE {T} (n INT, p {kind}) PARTITIONED BY (p)",
        f"INSERT INTO {T} VALUES (1, {value}), (2, {value}), (3, NULL), (4, NULL)",
        f"DELETE FROM {T} WHERE n = 4",
        f"ALTER TABLE {T} DROP PARTITION FIELD p",
        f"ALTER TABLE {T} DROP COLUMN p",
        f"INSERT INTO {T} VALUES (5)",
        f"VACUUM {T} RETAIN 0 HOURS",
    )
    # As Spark's expire_snapshots leaves it with clean_expired_metadata.
    path = shell.newest_metadata(T)
    metadata = json.loads(path.read_text())
    path.write_text(json.dumps(metadata | {"schemas": metadata["schemas"][-1:]}))
    shell.sql(f"UPDATE {T} SET n = 10 WHERE n = 1")
    assert shell.column(f"FROM {T} ORDER BY n") == [2, 3, 5, 10]
    shell.sql(f"CALL system.rewrite_manifests('{T}')", f"OPTIMIZE {T}")
    assert shell.column(f"FROM {T} ORDER BY n") == [2, 3, 5, 10]


def test_each_vector_has_its_own_file_so_that_duckdb_counts_right(shell, duck):
    shell.sql(
        f"CREATE TABLE {T} PARTITIONED BY (p) AS SELECT value AS n, value / 5000 AS p FROM range(20000)",
        f"DELETE FROM {T} WHERE n % (p + 2) = 0",
    )
    assert shell.rows(f"SELECT count(*), count(DISTINCT file_path) FROM {T}.delete_files") == [(4, 4)]
    kept = [n for n in range(20000) if n % (n // 5000 + 2)]
    found = duck.sql(
        f"SELECT count(*), sum(n)::BIGINT AS n FROM iceberg_scan('{shell.newest_metadata(T)}') WHERE n > 0"
    )
    assert rows(found.to_arrow_table()) == [(len(kept), sum(kept))]


def test_only_key_metadata_with_content_means_encryption(shell):
    shell.sql(f"CREATE TABLE {T} AS SELECT 1 AS n")
    (manifest,) = avro_files(shell, "*-m*.avro")
    edit_avro(manifest, lambda entry: entry["data_file"].update(key_metadata=b""))
    assert shell.column(f"FROM {T}") == [1]
    edit_avro(manifest, lambda entry: entry["data_file"].update(key_metadata=b"key"))
    assert "encrypted" in shell.error(f"FROM {T}")


def test_the_name_mapping_learns_new_names_and_forgets_none(shell):
    def ids(mapping, prefix=""):
        for field in mapping:
            for name in field["names"]:
                yield prefix + name, field["field-id"]
                yield from ids(field.get("fields", []), f"{prefix}{name}.")

    mapping = [{"field-id": 1, "names": ["n"]}, {"field-id": 2, "names": ["s"]}]
    mapping[1]["fields"] = [{"field-id": 3, "names": ["x"]}]
    key = "schema.name-mapping.default"
    changes = ["RENAME COLUMN n TO m", "ADD COLUMN s.y INT", "RENAME COLUMN s.x TO z", "ADD COLUMN extra INT"]
    shell.sql(
        f"CREATE TABLE {T} (n INT, s STRUCT<x: INT>) TBLPROPERTIES ('{key}' = '{json.dumps(mapping)}')",
        *(f"ALTER TABLE {T} {change}" for change in changes),
    )
    mapping = json.loads(json.loads(shell.newest_metadata(T).read_text())["properties"][key])
    assert dict(ids(mapping)) == {"n": 1, "m": 1, "s": 2, "s.x": 3, "s.z": 3, "s.y": 4, "extra": 5}


def test_counts_that_leave_out_null_structs_prove_nothing(shell):
    def count_as_java(entry):
        for counts, value in [("value_counts", 2), ("null_value_counts", 0)]:
            entry["data_file"][counts] = [{"key": 3, "value": value}]

    shell.sql(
        f"CREATE TABLE {T} (n INT, s STRUCT<f: FLOAT>)",
        f"INSERT INTO {T} VALUES (1, NULL), (2, named_struct('f', 2)), (3, named_struct('f', 3))",
    )
    edit_avro(*avro_files(shell, "*-m*.avro"), count_as_java)
    assert shell.column(f"SELECT n FROM {T} WHERE s.f IS NULL") == [1]
    assert shell.column(f"SELECT count(s.f) FROM {T}") == [2]
    shell.sql(f"DELETE FROM {T} WHERE s.f < 100")
    assert shell.column(f"SELECT n FROM {T}") == [1]


@pytest.mark.parametrize("codec", ["lz4", "lz4_raw"])
def test_property_values_that_java_takes(shell, duck, codec):
    ages = ", ".join(f"'history.expire.max-{kind}-age-ms' = '0'" for kind in ("snapshot", "ref"))
    shell.sql(
        f"CREATE TABLE {T} (n INT) TBLPROPERTIES ('write.parquet.compression-codec' = '{codec}', {ages})",
        f"INSERT INTO {T} VALUES (1)",
        f"INSERT OVERWRITE {T} VALUES (2)",
        f"VACUUM {T}",
    )
    found = duck.sql(f"SELECT compression FROM parquet_metadata('{shell.lake}/db/t/data/*.parquet')").fetchall()
    assert (found, shell.column(f"FROM {T}")) == ([("LZ4_RAW",)], [2])


@pytest.mark.parametrize(
    ("low", "high", "has_bounds"),
    [(1, 2, True), (1, 1 << 127, False), (1, 1 << 63, False), (1 << 127, 3 << 126, True)],
    ids=["positive", "signs_of_high_halves", "signs_of_low_halves", "negative"],
)
def test_uuid_partitions_are_summarised_only_where_javas_order_agrees(shell, low, high, has_bounds):
    low, high = UUID(int=low), UUID(int=high)
    shell.sql(
        f"CREATE TABLE {T} (n INT, u UUID) PARTITIONED BY (u)", f"INSERT INTO {T} VALUES (1, '{low}'), (2, '{high}')"
    )
    with avro_files(shell, "snap-*.avro")[0].open("rb") as file:
        (manifest,) = fastavro.reader(file)
    bounds = manifest["partitions"] and [(each["lower_bound"], each["upper_bound"]) for each in manifest["partitions"]]
    assert bounds == ([(low.bytes, high.bytes)] if has_bounds else None)
    assert shell.column(f"SELECT n FROM {T} WHERE u = '{high}'") == [2]


@pytest.fixture
def mirrored(shell, duck, root):
    """Mirrors the table, and gives a function that reads the mirror in DuckDB, which goes by names."""

    def start(columns):
        shell.sql(
            f"CREATE TABLE {T} ({columns})",
            f"CALL system.mirror(table => '{T}', format => 'delta', location => '{root}')",
        )
        return lambda: rows(duck.sql(f"FROM delta_scan('{root}') ORDER BY 1").to_arrow_table())

    return start


def test_a_delta_mirror_follows_renamed_and_reused_names(shell, mirrored):
    read = mirrored("n INT, a INT, s STRUCT<x: INT>")
    shell.sql(
        f"INSERT INTO {T} VALUES (1, 10, named_struct('x', 100))",
        f"ALTER TABLE {T} RENAME COLUMN a TO b",
        f"ALTER TABLE {T} RENAME COLUMN s.x TO y",
        f"INSERT INTO {T} VALUES (2, 20, named_struct('y', 200))",
        f"ALTER TABLE {T} ADD COLUMN a INT",
        f"INSERT INTO {T} VALUES (3, 30, named_struct('y', 300), -3)",
    )
    expected = [(1, 10, {"y": 100}, None), (2, 20, {"y": 200}, None), (3, 30, {"y": 300}, -3)]
    assert read() == shell.rows(f"FROM {T} ORDER BY n") == expected
    shell.sql(f"OPTIMIZE {T}")
    assert read() == expected


def test_a_name_made_up_for_a_delta_mirror_is_no_other_columns(shell, mirrored):
    read = mirrored("col_3 INT, a INT")
    shell.sql(
        f"INSERT INTO {T} VALUES (1, 10)",
        f"ALTER TABLE {T} DROP COLUMN a",
        f"ALTER TABLE {T} ADD COLUMN a INT",
        f"INSERT INTO {T} VALUES (2, 20)",
    )
    assert read() == [(1, None), (2, 20)]


def test_files_from_before_a_rename_are_rewritten_before_a_delta_mirror(shell, duck, root):
    call = f"CALL system.mirror(table => '{T}', format => 'delta', location => '{root}')"
    shell.sql(f"CREATE TABLE {T} AS SELECT 1 AS a", f"ALTER TABLE {T} RENAME COLUMN a TO b")
    assert "rewrite_data_files" in shell.error(call)
    shell.sql(f"CALL system.rewrite_data_files('{T}', options => map('rewrite-all', 'true'))", call)
    assert duck.sql(f"SELECT b FROM delta_scan('{root}')").fetchall() == [(1,)]
