"""Delta's writer features: Spark must see the same in a table that Nunatak changed as in one that it changed itself."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from engines import Nunatak, rows

FEED = "'delta.enableChangeDataFeed' = 'true'"
OPTIONAL = [
    "'delta.columnMapping.mode' = 'name'",
    "'delta.enableRowTracking' = 'true'",
    "'delta.enableInCommitTimestamps' = 'true'",
    "'delta.checkpointPolicy' = 'v2'",
]


@pytest.fixture
def ours(tmp_path):
    return Nunatak(tmp_path / "warehouse", setup=["SET nunatak.dialect = 'spark'"])


def quietly(engine, *statements):
    """A checkpoint or a checksum that cannot be written is only a warning."""
    result = engine.run(*statements)
    assert (result.returncode, result.stderr) == (0, ""), statements


def statements(choose):
    """Each changes a row, so that both engines commit it. `$` stands for the table."""
    k = choose.randrange(7)

    def new(start):
        return f"SELECT CAST(id AS INT) AS k, 'p' || id % 3 AS p, 1 AS n FROM range({start}, {start + 20})"

    all_of_them = [
        f"UPDATE $ SET n = n + 1 WHERE k % 7 = {k}",
        f"UPDATE $ SET p = 'p{k % 3}' WHERE k % 11 = {k}",
        f"DELETE FROM $ WHERE k % 13 = {k}",
        f"INSERT INTO $ (k, p) VALUES ({100 + k}, NULL)",
        f"MERGE INTO $ t USING ({new(50)}) s ON t.k = s.k WHEN MATCHED AND t.k % 5 = 0 THEN DELETE"
        " WHEN MATCHED THEN UPDATE SET n = t.n + s.n WHEN NOT MATCHED THEN INSERT (k, p, n) VALUES (s.k, s.p, s.n)",
    ]
    first = f"INSERT INTO $ (k, p, n) {new(0)} UNION ALL {new(20)} UNION ALL {new(40)}"
    return [first, *choose.sample(all_of_them, len(all_of_them)), f"DELETE FROM $ WHERE p = 'p{k % 3}'"]


@pytest.mark.parametrize("seed", range(3))
def test_twin_tables_have_the_same_rows_and_the_same_feed(ours, spark, tmp_path, seed):
    choose = random.Random(seed)
    settings = [FEED, "'delta.feature.allowColumnDefaults' = 'supported'", "'delta.checkpointInterval' = '3'"]
    settings += [f"'delta.enableDeletionVectors' = '{str(seed != 1).lower()}'"]
    settings += choose.sample(OPTIONAL, choose.randint(2, len(OPTIONAL)))
    layout = ["PARTITIONED BY (p)", "PARTITIONED BY (odd)", "CLUSTER BY (k, p)"][seed]
    columns = "k INT, p STRING, n INT DEFAULT (3 + 4), odd INT GENERATED ALWAYS AS (n % 2)"
    mine, theirs = (f"delta.`{tmp_path / name}`" for name in ["mine", "theirs"])
    create = f"CREATE TABLE $ ({columns}) USING delta {layout} TBLPROPERTIES ({', '.join(settings)})"
    script = [create, *statements(choose)]
    quietly(ours, *(statement.replace("$", mine) for statement in script))
    spark.sql(*(statement.replace("$", theirs) for statement in script))

    def feed(table):
        changes = f"table_changes('{table}', 0)"
        return f"SELECT _commit_version, _change_type, k, p, n, odd FROM {changes} ORDER BY 1, 2, 3, 4, 5"

    expected = spark.rows(feed(theirs))
    assert {"update_preimage", "update_postimage", "delete", "insert"} == {row[1] for row in expected}
    assert spark.rows(feed(mine)) == ours.rows(feed(mine)) == ours.rows(feed(theirs)) == expected

    quietly(ours, f"OPTIMIZE {mine}", f"VACUUM {mine}")
    more = "UPDATE $ SET n = n + 1 WHERE k % 2 = 0"
    spark.sql(*(more.replace("$", table) for table in [mine, theirs]), f"OPTIMIZE {mine}", f"VACUUM {mine}")
    everything = "SELECT * FROM $ ORDER BY k, n"
    expected_rows = spark.rows(everything.replace("$", theirs))
    assert spark.rows(everything.replace("$", mine)) == ours.rows(everything.replace("$", mine)) == expected_rows
    assert ours.rows(feed(mine))[: len(expected)] == expected


def test_delta_rs_reads_our_feed(ours, delta, root):
    quietly(
        ours,
        f"CREATE TABLE {delta} (k INT, p STRING) USING delta PARTITIONED BY (p)"
        f" TBLPROPERTIES ({FEED}, 'delta.enableDeletionVectors' = 'false')",
        f"INSERT INTO {delta} VALUES (1, 'a'), (2, 'a'), (3, 'b')",
        f"UPDATE {delta} SET p = 'b' WHERE k = 1",
        f"INSERT INTO {delta} REPLACE WHERE k >= 3 VALUES (4, 'c')",
        f"DELETE FROM {delta} WHERE p = 'a'",
    )
    feed = pa.table(DeltaTable(root).load_cdf(starting_version=2).read_all())
    assert sorted(rows(feed.select(["_commit_version", "_change_type", "k", "p"]))) == [
        (2, "update_postimage", 1, "b"),
        (2, "update_preimage", 1, "a"),
        (3, "delete", 3, "b"),
        (3, "insert", 4, "c"),
        (4, "delete", 2, "a"),
    ]


def test_racing_with_spark_gives_no_identity_twice(ours, spark, delta):
    quietly(ours, f"CREATE TABLE {delta} (id BIGINT GENERATED ALWAYS AS IDENTITY, who STRING) USING delta")

    def theirs():
        landed = 0
        for _ in range(4):
            try:
                spark.sql(f"INSERT INTO {delta} (who) SELECT 'spark' FROM range(10)")
                landed += 1
            except (PySparkException, Py4JJavaError) as error:
                # Spark does not try again when another writer has moved the high-water mark.
                if "METADATA_CHANGED" not in str(error):
                    raise
        return landed

    insert = f"INSERT INTO {delta} (who) SELECT 'nunatak' FROM range(10)"
    with ThreadPoolExecutor(3) as pool:
        running, ours_landed = pool.submit(theirs), 0
        while not running.done() and ours_landed < 40:
            ours_landed += len(list(pool.map(ours.sql, [insert] * 2)))
        total = 10 * (running.result() + ours_landed + 2)
    spark.sql(insert)
    ours.sql(insert)
    assert spark.rows(f"SELECT count(*), count(DISTINCT id) FROM {delta}") == [(total, total)]


def holds(file, value):
    if value in str(file) or (file.is_file() and value.encode() in file.read_bytes()):
        return True
    return file.suffix == ".parquet" and value in str(pq.ParquetFile(file).read().to_pylist())


@pytest.mark.parametrize("policy", ["classic", "v2"])
def test_an_erased_value_is_in_no_file(ours, spark, delta, root, policy):
    value = "zzsecret"
    settings = f"{FEED}, 'delta.checkpointInterval' = '2', 'delta.checkpointPolicy' = '{policy}'"
    quietly(
        ours,
        f"CREATE TABLE {delta} (k INT, s STRING, p STRING) USING delta PARTITIONED BY (p) TBLPROPERTIES ({settings})",
        f"INSERT INTO {delta} VALUES (1, '{value}', 'a'), (2, 'b', 'a'), (3, '{value}', '{value}'), (4, 'c', 'b')",
    )
    spark.sql(f"UPDATE {delta} SET k = k + 10 WHERE s = '{value}'")
    quietly(ours, f"DELETE FROM {delta} WHERE k = 11")
    assert sum(holds(file, value) for file in root.rglob("*")) > 8
    report = ours.texts(f"CALL system.erase(table => '{delta}', where => 's = \"{value}\"', expire => true)")
    assert {line["outcome"] for line in report} == {"rewritten", "removed"}
    assert [file for file in root.rglob("*") if holds(file, value)] == []
    spark.sql(f"INSERT INTO {delta} VALUES (5, 'd', 'a')")
    query = f"SELECT k FROM {delta} ORDER BY k"
    assert spark.column(query) == ours.column(query) == [2, 4, 5]
    assert "erased" in ours.error(f"SELECT * FROM {delta} VERSION AS OF 1")


def test_each_engine_leaves_alone_what_the_other_has_clustered(ours, spark, delta, root):
    def files():
        return set(ours.column(f"SELECT DISTINCT _file FROM {delta}"))

    def add(count):
        quietly(ours, f"INSERT INTO {delta} SELECT id % 300, id DIV 300 FROM range({count})")

    spark.sql(f"CREATE TABLE {delta} (x BIGINT, y BIGINT) USING delta CLUSTER BY (x, y)")
    add(90_000)
    add(90_000)
    spark.sql(f"OPTIMIZE {delta}")
    clustered = files()
    add(100)
    quietly(ours, f"OPTIMIZE {delta}")
    assert clustered < files()
    quietly(ours, f"ALTER TABLE {delta} CLUSTER BY (y)", f"OPTIMIZE {delta} FULL")
    clustered = files()
    assert spark.texts(f"DESCRIBE DETAIL {delta}")[0]["clusteringColumns"] == "['y']"
    spark.sql(f"OPTIMIZE {delta}")
    assert files() == clustered
    assert spark.column(f"SELECT count(*) FROM {delta}") == [180_100]


def test_our_checksum_has_the_totals_that_spark_counts(ours, spark, delta, root):
    def checksum(version):
        found = json.loads((root / "_delta_log" / f"{version:020}.crc").read_text())
        return {key: found[key] for key in ["numFiles", "tableSizeBytes", "numMetadata", "numProtocol"]}

    quietly(
        ours,
        f"CREATE TABLE {delta} USING delta PARTITIONED BY (p) AS SELECT id, id % 3 AS p FROM range(30)",
        f"DELETE FROM {delta} WHERE id = 1 OR p = 2",
        f"UPDATE {delta} SET id = -1 WHERE id = 4",
    )
    counted = checksum(2)
    spark.sql(f"ALTER TABLE {delta} SET TBLPROPERTIES ('a' = 'b')")
    for file in (root / "_delta_log").glob("*.crc"):
        file.unlink()
    spark.gateway.jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
    [detail] = spark.texts(f"DESCRIBE DETAIL {delta}")
    assert (counted["numFiles"], counted["tableSizeBytes"]) == (int(detail["numFiles"]), int(detail["sizeInBytes"]))


@pytest.mark.parametrize("using", ["delta", "iceberg"])
def test_fsck_takes_a_missing_file_out_of_the_table(ours, tmp_path, using):
    quietly(ours, f"CREATE TABLE t USING {using} PARTITIONED BY (p) AS SELECT id, id % 2 AS p FROM range(10)")
    [lost] = ours.column("SELECT DISTINCT _file FROM t WHERE p = 1")
    [file] = tmp_path.rglob(lost.rsplit("/", 1)[1])
    file.unlink()
    for statement in ["FSCK REPAIR TABLE t DRY RUN", "FSCK REPAIR TABLE t"]:
        assert file.name in ours.error("SELECT sum(id) FROM t")
        assert [(line["dataFilePath"], line["dataFileMissing"]) for line in ours.texts(statement)] == [(lost, "true")]
    assert ours.column("SELECT sum(id) FROM t") == [20]


@pytest.mark.parametrize("feature", ["deletionVectors", "typeWidening", "v2Checkpoint", "inCommitTimestamp"])
def test_a_dropped_feature_leaves_a_table_that_others_can_use(ours, spark, delta, root, feature):
    switches = {
        "deletionVectors": "'delta.enableDeletionVectors' = 'true'",
        "typeWidening": "'delta.enableTypeWidening' = 'true'",
        "v2Checkpoint": "'delta.checkpointPolicy' = 'v2'",
        "inCommitTimestamp": "'delta.enableInCommitTimestamps' = 'true'",
    }
    settings = {"deletionVectors": "'delta.enableDeletionVectors' = 'false'"} | {feature: switches[feature]}
    quietly(
        ours,
        f"CREATE TABLE {delta} (k INT) USING delta TBLPROPERTIES ({', '.join(settings.values())})",
        f"INSERT INTO {delta} VALUES (1), (2), (3)",
        f"DELETE FROM {delta} WHERE k = 2",
        *([f"ALTER TABLE {delta} ALTER COLUMN k TYPE BIGINT"] if feature == "typeWidening" else []),
        f"ALTER TABLE {delta} DROP FEATURE {feature}",
        f"INSERT INTO {delta} VALUES (4)",
    )
    assert DeltaTable(root).protocol().min_reader_version == 1
    assert sorted(DeltaTable(root).to_pyarrow_table(engine="datafusion")["k"].to_pylist()) == [1, 3, 4]
    spark.sql(f"INSERT INTO {delta} VALUES (5)")
    assert feature not in spark.texts(f"DESCRIBE DETAIL {delta}")[0]["tableFeatures"]
    for engine in (spark, ours):
        assert engine.column(f"SELECT k FROM {delta} ORDER BY k") == [1, 3, 4, 5]
        assert engine.column(f"SELECT k FROM {delta} VERSION AS OF 2 ORDER BY k") == [1, 3]


def test_we_write_a_table_whose_feature_spark_dropped(ours, spark, delta):
    spark.sql(
        f"CREATE TABLE {delta} USING delta TBLPROPERTIES ('delta.enableDeletionVectors' = 'true') AS SELECT 1 AS k",
        f"ALTER TABLE {delta} DROP FEATURE deletionVectors",
    )
    quietly(ours, f"INSERT INTO {delta} VALUES (2)", f"VACUUM {delta}")
    assert spark.column(f"SELECT k FROM {delta} ORDER BY k") == [1, 2]


@pytest.mark.parametrize("is_new", [True, False])
def test_iceberg_readers_follow_a_table_with_uniform(nunatak, spark, ours, is_new):
    name = f"uniform_{is_new}".lower()
    root, uniform = nunatak.lake / "db" / name, "'delta.universalFormat.enabledFormats' = 'iceberg'"
    delta, first = f"delta.`{root}`", uniform if is_new else "'delta.enableDeletionVectors' = 'false'"
    columns = "k INT, p STRING, m MAP<STRING, ARRAY<INT>>, at TIMESTAMP"
    quietly(
        ours,
        f"CREATE TABLE {delta} ({columns}) USING delta PARTITIONED BY (p) TBLPROPERTIES ({first})",
        f"INSERT INTO {delta} VALUES (1, 'a', map('x', array(1, 2)), '2026-01-01'), (2, 'b', NULL, NULL)",
        f"ALTER TABLE {delta} SET TBLPROPERTIES ({uniform})",
    )
    assert spark.column(f"SELECT k FROM lake.db.{name} ORDER BY k") == [1, 2]
    assert "deletion vectors" in ours.error(
        f"ALTER TABLE {delta} SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')"
    )
    quietly(
        ours,
        f"ALTER TABLE {delta} RENAME COLUMN k TO id",
        f"ALTER TABLE {delta} ADD COLUMN l ARRAY<STRING>",
        f"INSERT INTO {delta} VALUES (3, 'a', map('y', array(3)), NULL, array('z'))",
        f"DELETE FROM {delta} WHERE id = 2",
        f"VACUUM {delta} RETAIN 0 HOURS",
    )
    expected = ours.rows(f"SELECT * FROM {delta} ORDER BY id")
    assert [row[2] for row in expected] == [{"x": [1, 2]}, {"y": [3]}]
    for table in (delta, f"lake.db.{name}"):
        assert spark.rows(f"SELECT * FROM {table} ORDER BY id") == expected


def test_under_compat_v3_iceberg_has_the_vectors_and_the_row_ids(nunatak, spark, ours):
    delta = f"delta.`{nunatak.lake / 'db' / 'uniform_v3'}`"
    settings = "'delta.enableIcebergCompatV3' = 'true', 'delta.checkpointInterval' = '2'"
    spark.sql(
        f"CREATE TABLE {delta} (k BIGINT, l ARRAY<BIGINT>) USING delta"
        f" TBLPROPERTIES ({settings}, 'delta.enableDeletionVectors' = 'true')",
        f"INSERT INTO {delta} SELECT id, array(id) FROM range(6)",
        f"UPDATE {delta} SET l = NULL WHERE k = 1",
        f"OPTIMIZE {delta}",
    )
    quietly(
        ours,
        f"ALTER TABLE {delta} SET TBLPROPERTIES ('delta.universalFormat.enabledFormats' = 'iceberg')",
        f"UPDATE {delta} SET l = array(9) WHERE k = 2",
        f"DELETE FROM {delta} WHERE k = 3",
        f"INSERT INTO {delta} VALUES (7, NULL)",
    )
    expected = spark.rows(f"SELECT k, l, _metadata.row_id FROM {delta} ORDER BY k")
    assert [row[2] for row in expected[:-1]] == [0, 1, 2, 4, 5]
    assert spark.rows("SELECT k, l, _row_id FROM lake.db.uniform_v3 ORDER BY k") == expected
    assert "only a literal" in ours.error(f"ALTER TABLE {delta} ALTER COLUMN k SET DEFAULT abs(1)")
    new = f"delta.`{nunatak.lake / 'db' / 'uniform_v3_ours'}`"
    quietly(ours, f"CREATE TABLE {new} USING delta TBLPROPERTIES ({settings}) AS SELECT * FROM {delta}")
    spark.sql(f"DELETE FROM {new} WHERE k > 0")
    assert ours.rows(f"SELECT * FROM {new}") == [(0, [0])]


def test_a_log_compaction_file_is_neither_misread_nor_left_behind(ours, delta, root):
    settings = "'delta.checkpointInterval' = '4', 'delta.logRetentionDuration' = 'interval 0 seconds'"
    quietly(
        ours,
        f"CREATE TABLE {delta} (k INT) USING delta TBLPROPERTIES ({settings}, 'delta.enableDeletionVectors' = 'false')",
        *(f"INSERT INTO {delta} VALUES ({k})" for k in (1, 2)),
        f"DELETE FROM {delta} WHERE k = 1",
    )
    DeltaTable(root).compact_logs(1, 3)
    [compacted] = (root / "_delta_log").glob("*.compacted.json")
    assert ours.column(f"SELECT k FROM {delta}") == [2]
    assert ours.column(f"SELECT k FROM {delta} VERSION AS OF 2 ORDER BY k") == [1, 2]
    assert len(ours.texts(f"DESCRIBE HISTORY {delta}")) == 4
    quietly(ours, f"INSERT INTO {delta} VALUES (3)", f"VACUUM {delta}")
    assert not compacted.exists()
    assert ours.column(f"SELECT k FROM {delta} ORDER BY k") == [2, 3]


def test_a_converted_folder_is_a_table_for_spark(ours, spark, delta, root):
    query = "SELECT id, timestamp_seconds(id) AS at, array(id) AS l, CAST(id % 3 AS STRING) AS p FROM range(9)"
    spark.session.sql(query).write.partitionBy("p").parquet(str(root))
    convert = f"CONVERT TO DELTA parquet.`{root}` PARTITIONED BY (p STRING)"
    assert "named q=" in ours.error(convert.replace("(p ", "(q "))
    quietly(ours, convert, convert, f"DELETE FROM {delta} WHERE id = 4", f"VACUUM {delta} RETAIN 0 HOURS")
    everything = f"SELECT * FROM {delta} WHERE id > 0 ORDER BY id"
    assert spark.rows(everything) == ours.rows(everything) == spark.rows(f"{query} WHERE id NOT IN (0, 4) ORDER BY id")


def test_a_transaction_gives_a_true_feed_or_is_refused(ours, spark, delta):
    update, delete = f"UPDATE {delta} SET k = 0 WHERE k = 1", f"DELETE FROM {delta} WHERE k = 2"
    insert = f"INSERT INTO {delta} VALUES (9)"
    quietly(ours, f"CREATE TABLE {delta} USING delta TBLPROPERTIES ({FEED}) AS SELECT * FROM VALUES 1, 2, 3 AS v(k)")
    assert "only write of its transaction" in ours.run("BEGIN", update, insert, "COMMIT").stderr
    quietly(ours, "BEGIN", update, f"DELETE FROM {delta} WHERE k = 7", "COMMIT", "BEGIN", delete, insert, "COMMIT")
    assert spark.rows(f"SELECT _commit_version, _change_type, k FROM table_changes('{delta}', 1) ORDER BY 1, 2") == [
        (1, "update_postimage", 0),
        (1, "update_preimage", 1),
        (2, "delete", 2),
        (2, "insert", 9),
    ]


def test_a_cluster_writes_the_feed_and_the_generated_values(ours, spark, cluster, delta):
    columns = "id BIGINT GENERATED ALWAYS AS IDENTITY, k BIGINT, odd BIGINT GENERATED ALWAYS AS (k % 2)"
    remote = Nunatak(ours.warehouse).on(cluster)
    remote.sql(
        f"CREATE TABLE {delta} ({columns}) USING delta TBLPROPERTIES ({FEED})",
        f"INSERT INTO {delta} (k) SELECT value FROM range(100)",
        f"UPDATE {delta} SET k = k + 1001 WHERE k < 10",
        f"INSERT INTO {delta} (k) REPLACE WHERE k = 50 VALUES (50)",
    )
    assert spark.rows(f"SELECT count(DISTINCT id), count_if(odd = k % 2) FROM {delta}") == [(100, 100)]
    counts = f"SELECT _change_type, count(*), sum(k) FROM table_changes('{delta}', 2) GROUP BY 1 ORDER BY 1"
    assert spark.rows(counts) == [
        ("delete", 1, 50),
        ("insert", 1, 50),
        ("update_postimage", 10, 10055),
        ("update_preimage", 10, 45),
    ]
