"""Spark Connect through the stock client: reads, writes, sessions and broken connections."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import date, datetime
from functools import reduce

import pandas as pd
import pyspark.errors as errors
import pyspark.sql.connect.functions as F
import pytest
from pyspark.sql.connect.functions import partitioning

FORMATS = ["iceberg", "delta"]


@pytest.fixture
def ours(server):
    with server.spark() as session:
        yield session


@pytest.fixture
def name(table):
    return table.rpartition(".")[2]


def rows(frame):
    return sorted((tuple(row) for row in frame.collect()), key=repr)


def pairs(session, *values):
    return session.createDataFrame(list(values), "id long, part string")


@pytest.mark.parametrize("using", FORMATS)
def test_save_as_table_in_each_mode(ours, name, using):
    def write(*values):
        return pairs(ours, *values).write.format(using)

    write((1, "a")).partitionBy("part").saveAsTable(name)
    with pytest.raises(errors.AnalysisException, match="ALREADY_EXISTS"):
        write((0, "z")).saveAsTable(name)
    write((0, "z")).mode("ignore").saveAsTable(name)
    pairs(ours, (2, "b")).select("part", "id").write.mode("append").saveAsTable(name)
    pairs(ours, (3, "c")).toDF("x", "y").write.insertInto(name)
    assert rows(ours.table(name)) == [(1, "a"), (2, "b"), (3, "c")]
    with pytest.raises(errors.AnalysisException, match="is partitioned by"):
        write((0, "z")).partitionBy("id").mode("append").saveAsTable(name)
    write((4, "b")).mode("overwrite").option("replaceWhere", "part = 'b'").saveAsTable(name)
    with pytest.raises(errors.PySparkException, match="part = 'b'"):
        write((5, "c")).mode("overwrite").option("replaceWhere", "part = 'b'").saveAsTable(name)
    write((6, "c")).option("partitionOverwriteMode", "dynamic").insertInto(name, overwrite=True)
    assert rows(ours.table(name)) == [(1, "a"), (4, "b"), (6, "c")]
    wider = pairs(ours, (7, "d")).withColumn("more", F.lit(1)).write.mode("append")
    with pytest.raises(errors.AnalysisException):
        wider.saveAsTable(name)
    wider.option("mergeSchema", True).saveAsTable(name)
    ours.table(name).where("id > 5").write.mode("overwrite").saveAsTable(name)
    assert rows(ours.table(name)) == [(6, "c", None), (7, "d", 1)]
    with pytest.raises(errors.UnsupportedOperationException, match="txnAppId"):
        write((8, "e")).mode("append").option("txnAppId", "job").saveAsTable(name)


@pytest.mark.parametrize("using", FORMATS)
def test_write_to_and_merge_into(ours, name, using):
    with pytest.raises(errors.AnalysisException, match="NOT_FOUND"):
        pairs(ours).writeTo(name).replace()
    pairs(ours, (1, "a"), (2, "b")).writeTo(name).using(using).partitionedBy("part").tableProperty("k", "v").create()
    pairs(ours, (3, "c")).writeTo(name).append()
    pairs(ours, (4, "a")).writeTo(name).overwritePartitions()
    pairs(ours, (5, "b")).writeTo(name).overwrite(F.col("part") == "b")
    assert rows(ours.table(name)) == [(3, "c"), (4, "a"), (5, "b")]
    source = pairs(ours, (3, "new"), (4, "gone"), (6, "f"))
    merge = source.mergeInto(name, source.id == F.col(f"{name}.id")).whenMatched(source.part == "gone").delete()
    merge = merge.whenMatched().update({"part": source.part}).whenNotMatched().insertAll()
    merge.whenNotMatchedBySource().update({"part": F.lit("left")}).merge()
    assert rows(ours.table(name)) == [(3, "new"), (5, "left"), (6, "f")]
    pairs(ours, (5, "s")).alias("s").mergeInto(name, F.expr(f"s.id = {name}.id")).whenMatched().updateAll().merge()
    assert rows(ours.table(name).where("id = 5")) == [(5, "s")]


def test_partition_transforms_and_time_travel(ours, name):
    first = ours.createDataFrame([(1, datetime(2026, 1, 1))], "id long, at timestamp")
    first.writeTo(name).partitionedBy(partitioning.days("at"), partitioning.bucket(4, "id")).createOrReplace()
    assert ours.table(f"{name}.partitions").select("partition.*").columns == ["at_day", "id_bucket"]
    snapshot = ours.table(f"{name}.snapshots").first().snapshot_id
    first.write.format("iceberg").mode("append").save(name)
    assert [
        ours.read.option("snapshot-id", snapshot).table(name).count(),
        ours.read.format("iceberg").load(name).count(),
    ] == [1, 2]


def test_spark_reads_a_delta_folder_and_its_feed_as_we_do(ours, spark, root):
    pairs(ours, (1, "a")).write.format("delta").option("delta.enableChangeDataFeed", "true").save(str(root))
    pairs(ours, (2, "b")).write.format("delta").mode("append").save(str(root))
    ours.sql(f"UPDATE delta.`{root}` SET part = :new WHERE id = 1", args={"new": "c"})
    for options in [{}, {"versionAsOf": 0}, {"readChangeFeed": True, "startingVersion": 1}]:
        mine, theirs = (
            rows(own.read.format("delta").options(**options).load(str(root)).drop("_commit_timestamp"))
            for own in (ours, spark.session)
        )
        assert mine == theirs
        assert mine


@pytest.mark.parametrize(("kind", "options"), [("parquet", {}), ("json", {}), ("csv", {"header": True, "sep": ";"})])
def test_spark_reads_the_files_that_we_write_in_each_mode(ours, spark, root, kind, options):
    schema = "n double, text string, day date, part string"

    def write(mode, *values):
        frame = ours.createDataFrame(list(values), schema)
        return frame.write.format(kind).options(**options).mode(mode).partitionBy("part")

    def found():
        mine, theirs = (
            rows(own.read.format(kind).options(**options).schema(schema).load(str(root)))
            for own in (ours, spark.session)
        )
        assert mine == theirs
        return mine

    a, b, c = (1.5, 'a "b"; c', date(2026, 1, 2), "x/y"), (None, "é", None, None), (float("inf"), None, None, "z")
    write("error", a, b).save(str(root))
    with pytest.raises(errors.AnalysisException, match="already exists"):
        write("error", c).save(str(root))
    write("ignore", c).save(str(root))
    write("append", a).save(str(root))
    assert found() == [a, a, b]
    write("overwrite", a, c).option("partitionOverwriteMode", "dynamic").save(str(root))
    assert found() == [a, b, c]
    again = ours.read.format(kind).options(**options).schema(schema).load(str(root)).where("part = 'z'")
    again.write.format(kind).options(**options).mode("overwrite").save(str(root))
    assert found() == [c]
    assert {file.suffix for file in root.iterdir()} == {"", f".{kind}"}


def test_overwriting_files_spares_a_table(ours, server, root):
    ours.range(1).write.format("delta").save(str(root))
    for folder in (root, server.shell.warehouse):
        with pytest.raises(errors.PySparkException, match="is not overwritten"):
            ours.range(1).write.mode("overwrite").parquet(str(folder))


@pytest.mark.parametrize("using", FORMATS)
def test_overwriting_files_spares_the_folders_inside_a_table(ours, server, name, using):
    pairs(ours, (1, "a")).write.format(using).partitionBy("part").saveAsTable(name)
    [(file,)] = ours.table(name).select(F.input_file_name()).collect()
    with pytest.raises(errors.PySparkException, match="is in the table at"):
        ours.range(1).write.mode("overwrite").parquet(file.rpartition("/")[0])
    assert rows(ours.table(name)) == [(1, "a")]


def test_the_arguments_of_sql_stay_values_and_belong_to_their_own_query(ours):
    first = ours.sql("SELECT :a + 1 AS n, :t AS t", args={"a": 2, "t": "'; --"})
    second = ours.sql("SELECT ? AS n, ? AS t", args=[7, None])
    assert rows(first.union(second).union(ours.sql("SELECT :a, 'x'", args={"a": 9}))) == [
        (3, "'; --"),
        (7, None),
        (9, "x"),
    ]


def test_a_view_can_be_replaced_by_a_dataframe_that_reads_it(ours):
    ours.range(3).createOrReplaceTempView("v")
    for _ in range(2):
        ours.table("v").selectExpr("id + 10 AS id").createOrReplaceTempView("v")
    ours.table("v").createTempView("kept")
    assert ours.catalog.dropTempView("v")
    assert rows(ours.sql("SELECT * FROM kept")) == [(20,), (21,), (22,)]


def test_what_is_random_is_fixed_by_a_cache_and_splits_share_no_row(ours):
    frame = ours.range(50).withColumn("key", F.expr("uuid()"))
    assert rows(frame) != rows(frame)
    for fixed in (frame.localCheckpoint(), frame.cache().select(frame.key)):
        assert rows(fixed) == rows(fixed)
    ours.range(100_000).selectExpr("id % 50000 AS id").write.saveAsTable("halves")
    one, other = (part.toPandas() for part in ours.table("halves").randomSplit([1.0, 3.0], 7))
    assert 24_000 < len(one) < 26_000
    assert sorted([*one.id, *other.id]) == sorted(2 * list(range(50_000)))


def test_pandas_goes_in_and_comes_back(ours):
    ours.conf.set("spark.sql.session.timeZone", "Asia/Kolkata")
    ours.conf.set("spark.sql.session.localRelationCacheThreshold", "1000")
    count = 250_000
    frame = pd.DataFrame({"id": range(count), "text": "é", "at": pd.Timestamp("2026-01-01 00:15")})
    remote = ours.createDataFrame(frame)
    assert remote.select(F.hour("at"), F.unix_seconds("at")).first() == (0, 1767206700)
    pd.testing.assert_frame_equal(remote.orderBy("id").toPandas(), frame, check_dtype=False)
    assert (remote.toArrow().num_rows, remote.orderBy("id").tail(1)[0].id) == (count, count - 1)


def test_long_chains_run_and_too_large_a_plan_is_refused(ours):
    frame = reduce(lambda frame, n: frame.withColumn(f"c{n % 5}", F.col("id") + n), range(150), ours.range(1))
    assert frame.first().c4 == 149
    with pytest.raises(errors.AnalysisException, match="TOO_COMPLEX"):
        reduce(lambda frame, _: frame.union(frame), range(12), ours.range(1)).count()


@pytest.mark.parametrize(
    ("exception", "text", "call"),
    [
        (errors.ParseException, "PARSE_SYNTAX_ERROR", lambda spark: spark.sql("SELEC 1")),
        (errors.AnalysisException, "TABLE_OR_VIEW_NOT_FOUND", lambda spark: spark.sql("SELECT * FROM absent")),
        (errors.ArithmeticException, "DIVIDE_BY_ZERO", lambda spark: spark.range(1).select(1 / F.col("id")).collect()),
        (
            errors.NumberFormatException,
            "CAST_INVALID_INPUT",
            lambda spark: spark.sql("SELECT int('é' || repeat('x', 99999))").show(),
        ),
        (errors.SparkRuntimeException, "éé", lambda spark: spark.sql("SELECT raise_error(repeat('é', 99999))").show()),
        (
            errors.UnsupportedOperationException,
            "Python UDFs",
            lambda spark: spark.range(1).select(F.udf(str)("id")).show(),
        ),
        (
            errors.UnsupportedOperationException,
            "streaming",
            lambda spark: spark.readStream.format("rate").load().show(),
        ),
        (
            errors.UnsupportedOperationException,
            "change answers",
            lambda spark: spark.conf.set("spark.sql.caseSensitive", True),
        ),
    ],
)
def test_an_error_is_of_pysparks_own_class(ours, exception, text, call):
    with pytest.raises(exception, match=text):
        call(ours)
    assert ours.range(2).count() == 2


@contextmanager
def fragile_link(port):
    """Yields the port of a relay, and a set of texts. It cuts the link once in place of a reply that follows each."""
    listener, triggers = socket.create_server(("127.0.0.1", 0)), set()

    def relay(source, target, is_armed, is_request):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                for text in [text for text in triggers if is_request and text in data]:
                    triggers.discard(text)
                    is_armed.set()
                if not is_request and is_armed.is_set() and len(data) > 100:
                    break
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        # A socket that is only shut keeps what it has not read, and its peer may go on waiting to write.
        source.close()

    def accept():
        with suppress(OSError):
            while True:
                client, server, is_armed = (
                    listener.accept()[0],
                    socket.create_connection(("127.0.0.1", port)),
                    threading.Event(),
                )
                for ends in [(client, server, is_armed, True), (server, client, is_armed, False)]:
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    with listener:
        yield listener.getsockname()[1], triggers


def test_a_client_attaches_again_and_no_write_runs_twice(server):
    with fragile_link(server.port) as (port, triggers), server.spark(port=port) as spark:
        spark.sql("CREATE TABLE once (id BIGINT)")
        triggers.add(b"INSERT INTO once")
        spark.sql("INSERT INTO once SELECT * FROM range(300000)")
        frame = spark.table("once").toDF("marker")
        assert frame.columns == ["marker"]
        triggers.add(b"marker")
        ids = frame.toArrow()["marker"].to_pylist()
    assert not triggers
    assert sorted(ids) == list(range(300_000))
    assert server.log.read_text().count("ReattachExecute") >= 2


@pytest.mark.parametrize("using", FORMATS)
def test_writes_that_conflict_run_again_from_their_plans(server, ours, name, using):
    ours.sql(f"CREATE TABLE {name} USING {using} AS SELECT 1 AS id, 0 AS n")

    def add(_):
        with server.spark() as spark:
            merge = spark.range(1, 2).alias("s").mergeInto(name, F.expr(f"s.id = {name}.id"))
            merge.whenMatched().update({"n": F.col("n") + 1}).merge()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(12)))
    assert rows(ours.table(name)) == [(1, 12)]


def test_overwriting_a_delta_tables_schema_keeps_its_properties_and_its_place(ours, name, root):
    ours.sql(f"CREATE TABLE {name} (id long, part string) USING delta PARTITIONED BY (part) TBLPROPERTIES (team = 'a')")
    pairs(ours, (1, "a")).write.insertInto(name)

    def writer():
        return ours.range(2).write.format("delta").mode("overwrite").option("overwriteSchema", True)

    with pytest.raises(errors.PySparkException, match="cannot be dynamic"):
        writer().option("partitionOverwriteMode", "dynamic").saveAsTable(name)
    with pytest.raises(errors.PySparkException, match="and not at the path"):
        writer().option("path", str(root)).saveAsTable(name)
    assert rows(ours.table(name)) == [(1, "a")]
    writer().saveAsTable(name)
    assert rows(ours.table(name)) == [(0,), (1,)]
    assert ("team", "a") in rows(ours.sql(f"SHOW TBLPROPERTIES {name}"))


def test_spark_reads_the_columns_of_a_folder_without_rows(ours, spark, root):
    pairs(ours).write.parquet(str(root))
    assert spark.session.read.parquet(str(root)).dtypes == [("id", "bigint"), ("part", "string")]


def test_a_view_and_a_table_may_share_a_name(ours, name):
    ours.range(1).createTempView(name)
    ours.range(5, 6).write.saveAsTable(name)
    ours.catalog.dropTempView(name)
    ours.table(name).selectExpr("id + 1 AS id").createTempView(name)
    assert rows(ours.table(name)) == [(6,)]
