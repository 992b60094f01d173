"""Delta logs as other writers leave them, and what our commits keep true in them."""

import json
import subprocess
import time
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from engines import Nunatak


class Log:
    """Writes and reads a table's log without any engine."""

    def __init__(self, root):
        self.root, self.folder = root, root / "_delta_log"

    def commits(self):
        return sorted(self.folder.glob("*.json"))

    def append(self, *actions):
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / f"{len(self.commits()):020}.json").write_text("\n".join(map(json.dumps, actions)))

    def define(self, columns, *actions, features=(), reader_features=(), notes=None, by=(), settings=None):
        """`notes` annotate the first column."""
        fields = [{"name": name, "type": ty, "nullable": True, "metadata": {}} for name, ty in columns.items()]
        fields[0]["metadata"] = notes or {}
        protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": reader_features}
        protocol["writerFeatures"] = [*features, *reader_features]
        metadata = {"id": "foreign", "format": {"provider": "parquet", "options": {}}, "partitionColumns": by}
        metadata |= {"schemaString": json.dumps({"type": "struct", "fields": fields}), "configuration": settings or {}}
        self.append({"protocol": protocol}, {"metaData": metadata}, *actions)

    def add(self, name, rows, **partition):
        self.root.mkdir(exist_ok=True)
        pq.write_table(rows, self.root / name)
        file = {"path": name, "size": (self.root / name).stat().st_size, "partitionValues": partition}
        return {"add": file | {"modificationTime": 0, "dataChange": True}}

    def all(self, kind):
        actions = [json.loads(line) for file in self.commits() for line in file.read_text().splitlines()]
        return [action[kind] for action in actions if kind in action]

    def last(self, kind):
        return self.all(kind)[-1]


@pytest.fixture
def log(root):
    return Log(root)


@pytest.fixture
def shell(tmp_path):
    return Nunatak(tmp_path / "warehouse")


def test_decimal_partition_values_with_an_exponent(shell, log, delta):
    texts = ["0E-10", "1.5E-9", "-2E+3", "0.25"]
    files = [log.add(f"{n}.parquet", pa.table({"n": [n]}), p=text) for n, text in enumerate(texts)]
    log.define({"n": "long", "p": "decimal(20,10)"}, *files, by=["p"])
    assert shell.column(f"SELECT p FROM {delta} ORDER BY n") == list(map(Decimal, texts))
    assert shell.column(f"SELECT n FROM {delta} WHERE p = 0") == [0]


@pytest.mark.parametrize(("zone", "hour"), [("UTC", 12), ("Europe/Berlin", 10)])
def test_a_partition_time_without_an_offset_is_in_the_sessions_zone(shell, log, delta, zone, hour):
    texts = ["2023-07-01 12:00:00", "2023-07-01T12:00:00.000000Z"]
    files = [log.add(f"{n}.parquet", pa.table({"n": [n]}), p=text) for n, text in enumerate(texts)]
    log.define({"n": "long", "p": "timestamp"}, *files, by=["p"])
    shell.setup = [f"SET TIME ZONE '{zone}'"]
    assert shell.column(f"SELECT p FROM {delta} ORDER BY n") == [
        datetime(2023, 7, 1, each, tzinfo=UTC) for each in (hour, 12)
    ]


def test_null_partition_values_keep_their_keys(shell, log, delta):
    shell.sql(f"CREATE TABLE {delta} (n INT, p DATE, q INT) PARTITIONED BY (p, q)")
    shell.sql(f"INSERT INTO {delta} VALUES (1, NULL, 5), (2, NULL, 5), (3, NULL, 5)")
    shell.sql(f"DELETE FROM {delta} WHERE n = 2")
    shell.sql(f"RESTORE {delta} TO VERSION AS OF 1")
    files = log.all("add") + log.all("remove")
    assert [file["partitionValues"] for file in files] == [{"p": None, "q": "5"}] * 5


def test_days_of_the_julian_calendar_are_rebased(shell, log, delta):
    marks = {"org.apache.spark.version": "3.4.1", "org.apache.spark.legacyDateTime": ""}
    # The day before the Gregorian calendar began, which that calendar calls the 14th, and its first.
    days = pa.array([date(1582, 10, 14), date(1582, 10, 15), None])
    log.define({"d": "date"}, log.add("old.parquet", pa.table({"d": days}, metadata=marks)))
    assert shell.column(f"FROM {delta} ORDER BY d") == [date(1582, 10, 4), date(1582, 10, 15), None]


@pytest.mark.parametrize(("version", "content"), [(1, ""), (2, ""), (1, "\n")])
def test_an_empty_commit_is_damage(shell, log, delta, root, version, content):
    shell.sql(f"CREATE TABLE {delta} AS SELECT 0 AS n", *(f"INSERT INTO {delta} VALUES ({n})" for n in (1, 2)))
    log.commits()[version].write_text(content)
    for statement in [f"FROM {delta}", f"VACUUM {delta}", f"INSERT INTO {delta} VALUES (3)"]:
        assert "is empty" in shell.error(statement)
    assert len(list(root.glob("*.parquet"))) == 3


def test_a_commit_that_link_makes_and_calls_a_failure_keeps_its_files(shell, delta, tmp_path, monkeypatch):
    # NFS does so when it sends a request again whose reply was lost.
    source = """
        #include <errno.h>
        #include <string.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int linkat(int old_folder, const char *old, int new_folder, const char *new, int flags) {
            if (syscall(SYS_linkat, old_folder, old, new_folder, new, flags)) return -1;
            return strstr(new, "_delta_log") ? (errno = EEXIST, -1) : 0;
        }
    """
    subprocess.run(
        ["cc", "-xc", "-shared", "-fPIC", "-o", tmp_path / "link.so", "-"], input=source.encode(), check=True
    )
    shell.sql(f"CREATE TABLE {delta} AS VALUES (1), (2)")
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(tmp_path / "link.so"))
        shell.sql(f"UPDATE {delta} SET column1 = column1 * 10 WHERE column1 > 1", f"INSERT INTO {delta} VALUES (3)")
    assert shell.column(f"FROM {delta} ORDER BY 1") == [1, 3, 20]


STRINGS = {"type": "array", "elementType": "string", "containsNull": True}
NAMED = {"type": "struct", "fields": [{"name": "f", "type": STRINGS, "nullable": True, "metadata": {}}]}
PAIRS = {"type": "map", "keyType": "string", "valueType": "string", "valueContainsNull": True}


@pytest.mark.parametrize(
    ("ty", "declared", "value"),
    [
        ("string", "varchar(2)", "'{}'"),
        (STRINGS, "array<varchar(2)>", "['a', '{}']"),
        (NAMED, "struct<f:array<char(2)>>", "named_struct('f', ['{}'])"),
        (PAIRS, "map<string,varchar(2)>", "map(['any length'], ['{}'])"),
    ],
)
def test_declared_lengths_bind_at_every_depth(shell, log, delta, ty, declared, value):
    log.define({"c": ty}, notes={"__CHAR_VARCHAR_TYPE_STRING": declared})
    shell.sql(f"INSERT INTO {delta} VALUES ({value.format('äö')}), (NULL)")
    assert "too long" in shell.error(f"INSERT INTO {delta} VALUES ({value.format('abc')})")
    assert shell.column(f"SELECT count(*) FROM {delta}") == [2]


@pytest.mark.parametrize(
    ("change", "features"),
    [
        ("SET TBLPROPERTIES ('delta.feature.variantShredding' = 'supported')", {"variantShredding", "variantType"}),
        ("SET TBLPROPERTIES ('delta.feature.rowTracking' = 'supported')", {"rowTracking", "domainMetadata"}),
        ("ALTER COLUMN n SET NOT NULL", {"invariants"}),
        ("ADD COLUMN more INT", set()),
    ],
)
def test_an_alter_adds_just_the_features_that_it_needs(shell, log, delta, change, features):
    log.define({"n": "long"}, reader_features=["typeWidening-preview"], settings={"delta.enableTypeWidening": "true"})
    shell.sql(f"ALTER TABLE {delta} {change}")
    assert set(log.last("protocol")["writerFeatures"]) == features | {"typeWidening-preview"}


def test_clustering_ends_with_a_replace_and_returns_with_a_restore(shell, log, delta):
    def columns():
        return json.loads(log.last("domainMetadata")["configuration"])["clusteringColumns"]

    domain = {"domain": "delta.clustering", "configuration": '{"clusteringColumns":[["k"]]}', "removed": False}
    log.define({"k": "long"}, {"domainMetadata": domain}, features=["clustering", "domainMetadata"])
    replace = f"CREATE OR REPLACE TABLE {delta} (a INT, b INT) USING delta"
    assert "clustering" in shell.error(f"{replace} PARTITIONED BY (b)")
    shell.sql(replace)
    assert columns() == []
    shell.sql(f"RESTORE {delta} TO VERSION AS OF 0")
    assert columns() == [["k"]]


def test_a_restore_brings_back_a_dropped_feature(shell, log, delta):
    log.define({"n": "long"}, features=["checkConstraints"], settings={"delta.constraints.small": "n < 10"})
    log.define({"n": "long"})
    shell.sql(f"RESTORE {delta} TO VERSION AS OF 0")
    assert log.last("protocol")["writerFeatures"] == ["checkConstraints"]
    assert "small" in shell.error(f"INSERT INTO {delta} VALUES (10)")


@pytest.mark.parametrize("step", [1, -1])
def test_a_restore_hands_out_no_identity_twice(shell, log, delta, step):
    for count in (2, 50):
        notes = {"start": 0, "step": step, "allowExplicitInsert": False, "highWaterMark": count * step}
        notes = {f"delta.identity.{key}": value for key, value in notes.items()}
        log.define({"id": "long"}, features=["identityColumns"], notes=notes, settings={"count": str(count)})
    shell.sql(f"RESTORE {delta} TO VERSION AS OF 0")
    metadata = log.last("metaData")
    (field,) = json.loads(metadata["schemaString"])["fields"]
    assert (metadata["configuration"], field["metadata"]["delta.identity.highWaterMark"]) == ({"count": "2"}, 50 * step)


@pytest.mark.parametrize("retention", ["3 weeks", "INTERVAL 20 DAYS", "interval 2 weeks 6 days"])
def test_a_checkpoint_keeps_removes_for_a_retention_however_spelt(shell, log, delta, retention):
    ages = {"recent.parquet": 15, "old.parquet": 25}
    settings = {"delta.deletedFileRetentionDuration": retention, "delta.checkpointInterval": "2"}
    log.define({"n": "long"}, *(log.add(name, pa.table({"n": [1]})) for name in ages), settings=settings)
    for_days = {name: int(time.time() - days * 86_400) * 1000 for name, days in ages.items()}
    log.append(*({"remove": {"path": n, "deletionTimestamp": at, "dataChange": True}} for n, at in for_days.items()))
    shell.sql(f"INSERT INTO {delta} VALUES (2)")
    (checkpoint,) = log.folder.glob("*.checkpoint.parquet")
    assert [file["path"] for file in pq.read_table(checkpoint)["remove"].to_pylist() if file] == ["recent.parquet"]


def test_the_list_of_columns_with_statistics_follows_the_schema(shell, log, delta):
    key = "delta.dataSkippingStatsColumns"
    shell.sql(
        f"CREATE TABLE {delta} (a INT, b INT, s STRUCT<x: INT>)"
        f" TBLPROPERTIES ('delta.columnMapping.mode' = 'name', '{key}' = 'a, b, s.x')",
        f"ALTER TABLE {delta} RENAME COLUMN s TO r",
        f"ALTER TABLE {delta} DROP COLUMN a",
    )
    assert log.last("metaData")["configuration"][key] == "`b`,`r`.`x`"
    assert "not a column" in shell.error(f"ALTER TABLE {delta} SET TBLPROPERTIES ('{key}' = 'a')")


def test_statistics_outlive_a_checkpoint_that_has_them_only_as_structs(shell, log, delta):
    shell.sql(
        f"CREATE TABLE {delta} (n INT) TBLPROPERTIES ('delta.checkpointInterval' = '1',"
        " 'delta.checkpoint.writeStatsAsStruct' = 'true', 'delta.checkpoint.writeStatsAsJson' = 'false')",
        f"INSERT INTO {delta} VALUES (10), (20), (30), (40)",
    )
    shell.sql(f"DELETE FROM {delta} WHERE n = 20")
    shell.sql(f"RESTORE {delta} TO VERSION AS OF 1")
    stats = [json.loads(file["stats"]) for file in log.all("add")]
    assert [(each["numRecords"], each["minValues"], each["maxValues"]) for each in stats] == [
        (4, {"n": 10}, {"n": 40})
    ] * 3


@pytest.mark.parametrize("text", ["n > 0); DROP TABLE victim; SELECT (1", "n > 0) OR (true", "n > 0 --"])
def test_a_constraints_text_cannot_leave_its_brackets(shell, log, root, text):
    log.define({"n": "long"}, features=["checkConstraints"], settings={"delta.constraints.odd": text})
    shell.sql(f"CREATE TABLE t USING delta LOCATION '{root}'")
    assert "not one expression" in shell.error("SHOW CREATE TABLE t")


def test_an_iceberg_mirror_has_exact_bounds_where_the_log_rounds_them(shell, delta, tmp_path):
    shell.sql(
        f"CREATE TABLE {delta} (price DECIMAL(30, 3), at TIMESTAMP_LTZ)",
        f"INSERT INTO {delta} VALUES (-1.001, '1970-01-01 00:00:00.000007Z'), (2.5, '1970-01-01 00:00:01.000999Z')",
        f"CALL system.mirror(table => '{delta}', format => 'iceberg', location => '{tmp_path}/mirror')",
    )
    (manifest,) = (tmp_path / "mirror/metadata").glob("*-m*.avro")
    with manifest.open("rb") as file:
        (entry,) = fastavro.reader(file)
    for side, expected in [("lower_bounds", (-1001, 7)), ("upper_bounds", (2500, 1_000_999))]:
        price, at = (bound["value"] for bound in sorted(entry["data_file"][side], key=lambda bound: bound["key"]))
        assert (int.from_bytes(price, "big", signed=True), int.from_bytes(at, "little")) == expected
