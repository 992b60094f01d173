"""What was written for Spark runs unchanged in the Spark dialect, and leaves what Spark would."""

import copy
import json
import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest

from engines import rows

JOB = Path(__file__).with_name("job.sql")
TABLES = ["daily_sales", "dim_customer", "events", "order_lines", "revenue_by_country", "tag_report", "visits"]

CUSTOMERS = """\
customer_id;full_name;email;phone;country;tier;changed_on
1;  ada   LOVELACE ;Ada@Example.com;+44 (20) 7946-0001;gb;gold;05/01/2024
2;"o'neil; pat";pat@example.com;N/A;ie;silver;17/01/2024
3;zoë müller;ZOE@example.com;030/123456;de;N/A;01/02/2024
4;li wei;li@example.com;555.0104;N/A;bronze;20/02/2024
2;"o'neil; pat";pat@example.com;N/A;us;gold;01/03/2024
3;zoë müller;zoe@example.com;030/123456;DE;N/A;01/03/2024
4;li wei;wei@example.com;555.0104;cn;bronze;02/03/2024
5;sam roe;sam@example.com;555 0105;us;bronze;01/03/2024
1;ada king;ada@example.com;N/A;fr;gold;09/03/2024
"""

PRODUCTS = """\
sku,category,weight_kg,launched
ACME-1,books,0.25,2021-06-01
ACME-2,toys,1.5,2022-11-15
ZED-3,"home, garden",12,2023-01-31
ZED-4,toys,,2020-02-29
"""


def events():
    """Some come twice, and some have no key, no customer, no readable time or a payload that is cut off."""
    chance = random.Random(1)
    agents = ["Shop/12.4 (iPhone)", "Shop/9.0 (Linux; Android 14)", "Mozilla/5.0", None]
    prices = {"ACME-1": 12.99, "ACME-2": 5.5, "ZED-3": 120, "ZED-4": 0.35, "GONE-5": 7.25}
    time = datetime(2024, 2, 28, 6, tzinfo=UTC)
    for number in range(150):
        time += timedelta(seconds=chance.choice([7, 95, 400, 11_000]), milliseconds=chance.randrange(1000))
        local = time.astimezone(timezone(timedelta(hours=chance.choice([-8, 0, 5.5]))))
        kind = chance.choice(["view", "View ", "cart", "purchase", "PURCHASE"])
        body = {"source": {"campaign": chance.choice(["spring", "leap day"])}} if number % 3 else {}
        if kind.lower() == "purchase":
            skus = chance.sample(list(prices), chance.randrange(4))
            body["items"] = [{"sku": sku, "qty": chance.randint(1, 5), "price": prices[sku]} for sku in skus]
            body["discount"] = chance.choice([None, 0.1, 0.25])
        stamps = [local.isoformat(timespec="milliseconds"), f"{local:%d/%b/%Y:%H:%M:%S %z}", "unknown"]
        event = {
            "event_id": f"e{number:03}" if number % 41 else None,
            "type": kind,
            "sent_at": chance.choice(stamps),
            "received_ms": int(time.timestamp()) * 1000 + 1500,
            "user": {"id": ["1", "2", "3", "4", "5", "guest"][number // 4 % 6], "agent": chance.choice(agents)},
            "url": "https://shop.example/p" + chance.choice(["", "?utm_source=mail&page=2", "?utm_source=ads&new"]),
            "tags": chance.sample(["Sale", "sale", "new", "gift", "", None], chance.randrange(4)),
            "payload": json.dumps(body) if number % 23 else '{"source": {"camp',
        }
        if number % 17 == 0:
            event["tags"].append("BOT")
        if number % 29 == 0:
            del event["tags"]
        yield event
        if number % 10 == 0:
            yield event | {"received_ms": event["received_ms"] + 2000, "tags": ["resent"]}


def write_inputs(folder):
    (folder / "customers.csv").write_text(CUSTOMERS, encoding="utf-8")
    (folder / "products.csv").write_text(PRODUCTS)
    (folder / "events").mkdir()
    lines = [f"{json.dumps(event)}\n" for event in events()]
    for part in range(2):
        (folder / "events" / f"part-{part}.json").write_text("".join(lines[part::2]))


def job(kind, namespace, folder):
    values = {"format": kind, "namespace": namespace, "input": str(folder)}
    return re.sub(r"\$\{(\w+)}", lambda found: values[found[1]], JOB.read_text())


def contents(spark, table):
    """The columns with their types, and the rows in no order."""
    frame = spark.session.table(table)
    return frame.dtypes, Counter(map(repr, rows(frame.toArrow())))


def columns(arrow):
    """To SQL both of Arrow's layouts of text are STRING."""
    return [(field.name, str(field.type).replace("string_view", "string")) for field in arrow.schema]


@pytest.fixture
def ours(nunatak):
    """Nunatak in the Spark dialect."""
    engine = copy.copy(nunatak)
    engine.options = ["--dialect", "spark"]
    return engine


@pytest.fixture
def theirs(spark):
    """A Spark whose settings, current namespace and temporary views do not reach other tests."""
    engine = copy.copy(spark)
    engine.session = spark.session.newSession()
    return engine


@pytest.mark.parametrize("kind", ["iceberg", "delta"])
def test_a_job_leaves_the_same_tables(ours, theirs, spark, tmp_path, kind):
    write_inputs(tmp_path)
    # Spark keeps Delta tables only in its own catalog, and finds ours by their folders.
    our_space = f"main.our_{kind}_job"
    their_space = "spark_catalog.their_job" if kind == "delta" else "main.their_job"
    ours.sql(job(kind, our_space, tmp_path))
    theirs.sql(*job(kind, their_space, tmp_path).removesuffix(";\n").split(";\n"))
    for engine, space in [(ours, our_space), (spark, their_space)]:
        assert sorted(row["tableName"] for row in engine.texts(f"SHOW TABLES IN {space}")) == TABLES

    for name in TABLES:
        ours_in_spark = f"{our_space}.{name}"
        if kind == "delta":
            (log,) = (ours.warehouse / "our_delta_job").glob(f"{name}*/_delta_log")
            ours_in_spark = f"delta.`{log.parent}`"
        our_columns, our_rows = contents(spark, ours_in_spark)
        their_columns, their_rows = contents(spark, f"{their_space}.{name}")
        assert their_rows, name
        assert our_columns == their_columns, name
        assert our_rows == their_rows, name


# Each of these means something else in the default dialect, or nothing.
VIEW = r"""
    SELECT id, CAST(ts AS BIGINT) AS seconds, id / 2 AS half, id DIV 2 AS whole, tags[1] AS tag, "id" AS word,
        date_format(ts, 'EEE dd MMM yyyy HH:mm') AS shown, concat('a\t', tags[0]) AS joined
    FROM %s"""
VIEW_ROWS = [
    (-3, -1, -1.5, -1, "d", "id", "Wed 31 Dec 1969 23:59", None),
    (7, 1709211909, 3.5, 3, "b", "id", "Thu 29 Feb 2024 13:05", "a\ta"),
]


def create_view(engine, table):
    engine.sql(
        f"CREATE TABLE {table} (id INT, ts TIMESTAMP, tags ARRAY<STRING>) USING iceberg",
        f"""INSERT INTO {table} VALUES (7, TIMESTAMP '2024-02-29 13:05:09.75', array('a', 'b')),
            (-3, TIMESTAMP '1969-12-31 23:59:59.5', array(NULL, 'd'))""",
        f"CREATE VIEW {table}_view AS {VIEW % table}",
    )
    return f"SELECT * FROM {table}_view ORDER BY id"


@pytest.mark.parametrize("catalog", ["main"])
def test_sparks_view_keeps_its_meaning_in_both_dialects(spark, nunatak, ours, table):
    query = create_view(spark, table)
    expected = spark.arrow(query)
    assert rows(expected) == VIEW_ROWS
    for engine in [nunatak, ours]:
        found = engine.arrow(query)
        assert rows(found) == VIEW_ROWS
        assert columns(found) == columns(expected)
    # The query around the view stays in its own dialect, where this is a column.
    assert nunatak.column(f'SELECT "id" FROM {table}_view ORDER BY 1') == [-3, 7]


@pytest.mark.parametrize("catalog", ["main"])
def test_spark_reads_our_view(spark, nunatak, ours, table):
    query = create_view(ours, table)
    assert spark.rows(query) == VIEW_ROWS
    assert spark.session.sql(query).dtypes == spark.session.sql(VIEW % table).dtypes
    assert nunatak.rows(query) == ours.rows(query) == VIEW_ROWS


def test_sparks_defaults_are_computed_in_its_dialect(spark, nunatak, ours, delta):
    defaults = """half DOUBLE DEFAULT 7 / 2, word STRING DEFAULT concat("a", 'b\\t'), day DATE DEFAULT current_date()"""
    feature = "'delta.feature.allowColumnDefaults' = 'supported'"
    spark.sql(f"CREATE TABLE {delta} (id INT, {defaults}) USING delta TBLPROPERTIES ({feature})")
    for n, engine in enumerate([nunatak, ours]):
        engine.sql(
            f"INSERT INTO {delta} (id) VALUES ({n}1)",
            f"INSERT INTO {delta} VALUES ({n}2, 0, 'x', NULL)",
            f"UPDATE {delta} SET half = DEFAULT, word = DEFAULT, day = DEFAULT WHERE id = {n}2",
            f"MERGE INTO {delta} USING (SELECT {n}3 AS k) ON id = k WHEN NOT MATCHED THEN INSERT (id) VALUES (k)",
        )
    spark.sql(f"INSERT INTO {delta} (id) VALUES (99)")
    found = spark.rows(f"SELECT half, word, current_date() - day <= INTERVAL 1 DAY FROM {delta}")
    assert found == [(3.5, "ab\t", True)] * 7


def test_sparks_constraints_hold_in_both_dialects(spark, nunatak, ours, delta):
    checks = {
        "shaped": r'code RLIKE "^[A-Z]+-\\d+$"',
        "numbered": "int(split(code, '-')[1]) DIV 10 <=> n",
        "on_weekday": "date_format(day, 'E') NOT IN ('Sat', 'Sun')",
    }
    spark.sql(
        f"CREATE TABLE {delta} (code STRING, n INT, day DATE) USING delta",
        *(f"ALTER TABLE {delta} ADD CONSTRAINT {name} CHECK ({check})" for name, check in checks.items()),
    )
    broken = {
        "shaped": "('a-15', 1, DATE '2024-03-01')",
        "numbered": "('A-15', NULL, DATE '2024-03-01')",
        "on_weekday": "('A-15', 1, DATE '2024-03-02')",
    }
    for n, engine in enumerate([nunatak, ours], 1):
        engine.sql(f"INSERT INTO {delta} VALUES ('A-{n}5', {n}, DATE '2024-03-01')")
        for name, row in broken.items():
            assert name in engine.error(f"INSERT INTO {delta} VALUES {row}")
        assert "numbered" in engine.error(f"UPDATE {delta} SET n = n + 1")
    assert spark.rows(f"SELECT code, n FROM {delta} ORDER BY n") == [("A-15", 1), ("A-25", 2)]


def test_table_changes_is_deltas(spark, ours, delta):
    spark.sql(
        f"CREATE TABLE {delta} (id INT, name STRING) USING delta TBLPROPERTIES (delta.enableChangeDataFeed = true)",
        f"INSERT INTO {delta} VALUES (1, 'a'), (2, 'b'), (3, 'c')",
        f"UPDATE {delta} SET name = 'B' WHERE id = 2",
        f"DELETE FROM {delta} WHERE id = 1",
        f"INSERT INTO {delta} VALUES (4, 'd')",
    )
    for bounds, versions in [("0", {1, 2, 3, 4}), ("3", {3, 4}), ("1, 3", {1, 2, 3}), ("2, 2", {2})]:
        changes, order = f"table_changes('{delta}', {bounds})", "ORDER BY _commit_version, id, _change_type"
        expected = spark.arrow(f"SELECT * FROM {changes} {order}")
        found = ours.arrow(f"SELECT * FROM {changes} {order}")
        assert found.schema.names == expected.schema.names
        assert [(name, kind.replace("+00:00", "UTC")) for name, kind in columns(found)] == columns(expected)
        assert set(found["_commit_version"].to_pylist()) == versions
        assert rows(found) == rows(expected)


@pytest.fixture(scope="module")
def listed(spark):
    spark.sql(
        "CREATE NAMESPACE main.listed",
        """CREATE TABLE main.listed.t (id BIGINT COMMENT 'key', tags ARRAY<STRING>, day DATE) USING iceberg
           PARTITIONED BY (day) TBLPROPERTIES ('quality' = 'gold')""",
    )


@pytest.mark.usefixtures("listed")
@pytest.mark.parametrize(
    ("statement", "row"),
    [
        ("DESCRIBE main.listed.t", ["id", "bigint", "key"]),
        ("SHOW TABLES IN main.listed", ["listed", "t", "false"]),
        ("SHOW COLUMNS IN main.listed.t", ["tags"]),
        ("SHOW NAMESPACES IN main", ["listed"]),
        ("SHOW TBLPROPERTIES main.listed.t", ["quality", "gold"]),
        ("SHOW TBLPROPERTIES main.listed.t ('quality')", ["quality", "gold"]),
    ],
)
def test_listings_have_sparks_columns(spark, ours, statement, row):
    expected = spark.session.sql(statement)
    assert row in [[str(value).lower() for value in found] for found in expected.collect()]
    assert dict(zip(expected.columns, row, strict=True)) in ours.texts(statement)
