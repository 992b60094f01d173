"""Delta tables in the real Unity Catalog server, and a stand-in for what only Databricks or a cloud account shows."""

import json
import os
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from pyspark.sql.types import DataType, StructField

from engines import Nunatak
from servers import Proxy, Reply
from stores import BUCKET, KEYS, options
from unity import unity_server

FOLDERS = ["größe 日本", "größe", "a b", "100%", "a%20b", "a#b?c", "a+b=c"]
FOLDER_IDS = ["mixed", "letters", "space", "percent", "escape", "delimiters", "plus"]


@pytest.fixture(scope="module")
def unity(tmp_path_factory):
    with unity_server(tmp_path_factory.mktemp("unity")) as server:
        yield server


@pytest.fixture
def catalog(unity):
    """The server's name for a new catalog that has the schema `db`."""
    name = f"c{uuid.uuid4().hex}"
    unity.call("catalogs", {"name": name})
    unity.call("schemas", {"name": "db", "catalog_name": name})
    return name


@pytest.fixture
def shell(unity, catalog, tmp_path, monkeypatch):
    """It has the catalog as `uc`."""
    monkeypatch.setenv("NUNATAK", unity.wrap(os.environ["NUNATAK"]))
    return Nunatak(tmp_path / "warehouse", setup=[f"ATTACH '{unity.url}' AS uc (TYPE unity, catalog '{catalog}')"])


def entry(catalog, name, location, **changes):
    """What another engine would send to register a table with the one column `n`."""
    field = json.dumps({"name": "n", "type": "long", "nullable": True, "metadata": {}})
    column = {"name": "n", "type_text": "bigint", "type_name": "LONG", "type_json": field, "position": 0}
    place = {"name": name, "catalog_name": catalog, "schema_name": "db", "storage_location": location}
    return place | {"table_type": "EXTERNAL", "data_source_format": "DELTA", "columns": [column]} | changes


def tables(shell):
    return [row["tableName"] for row in shell.texts("SHOW TABLES IN uc.db")]


def schemas(shell):
    return [name for row in shell.texts("SHOW NAMESPACES IN uc") for name in row.values()]


def test_an_external_table_is_created_and_changed(unity, catalog, shell, root, delta):
    shell.sql(
        f"CREATE TABLE uc.db.t (id BIGINT NOT NULL COMMENT 'Key', p INT) PARTITIONED BY (p) COMMENT 'Ours'"
        f" LOCATION '{root}'",
        "INSERT INTO uc.db.t SELECT value, value % 2 FROM range(6)",
        "DELETE FROM uc.db.t WHERE id < 3",
        "UPDATE uc.db.t SET id = 30 WHERE id = 3",
        "MERGE INTO uc.db.t t USING (SELECT 7 AS id, 1 AS p) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *",
        "OPTIMIZE uc.db.t",
        "VACUUM uc.db.t",
    )
    for name in ("uc.db.t", delta):
        assert shell.column(f"SELECT id FROM {name} ORDER BY id") == [4, 5, 7, 30]
    assert shell.column("SELECT count(*) FROM uc.db.t VERSION AS OF 1") == [6]
    assert shell.column("SELECT min(snapshot_id) FROM uc.db.t.history") == [0]
    found = unity.call(f"tables/{catalog}.db.t")
    assert (found["table_type"], found["data_source_format"], found["comment"]) == ("EXTERNAL", "DELTA", "Ours")
    keys = ["name", "type_name", "nullable", "comment", "partition_index"]
    columns = [[column[key] for key in keys] for column in found["columns"]]
    assert columns == [["id", "LONG", False, "Key", None], ["p", "INT", True, None, 0]]


def test_a_table_that_exists_is_kept_or_replaced(shell, root, tmp_path):
    shell.sql(f"CREATE TABLE uc.db.t LOCATION '{root}' AS SELECT 1 AS n")
    assert "already exists" in shell.error(f"CREATE TABLE uc.db.t (n INT) LOCATION '{tmp_path}/other'")
    shell.sql(f"CREATE TABLE IF NOT EXISTS uc.db.t (n INT) LOCATION '{tmp_path}/other'")
    assert not (tmp_path / "other").exists()
    shell.sql("CREATE OR REPLACE TABLE uc.db.t AS SELECT 2 AS m", "ALTER TABLE uc.db.t ADD COLUMN s STRING")
    assert shell.records("FROM uc.db.t") == [{"m": 2, "s": None}]


def test_a_dropped_table_keeps_its_files_and_can_be_registered_again(shell, root):
    shell.sql(f"CREATE TABLE uc.db.t LOCATION '{root}' AS SELECT 1 AS n")
    assert "purge" in shell.error("DROP TABLE uc.db.t PURGE")
    shell.sql("DROP TABLE uc.db.t", "DROP TABLE IF EXISTS uc.db.t")
    assert tables(shell) == []
    assert "uc.db.t" in shell.error("DROP TABLE uc.db.t")
    shell.sql(f"CREATE TABLE uc.db.again USING delta LOCATION '{root}'")
    assert shell.column("FROM uc.db.again") == [1]


def test_a_schema_is_dropped_when_it_is_empty_or_by_cascade(unity, catalog, shell, root):
    unity.call("tables", entry(catalog, "t", str(root)))
    assert "not empty" in shell.error("DROP SCHEMA uc.db")
    shell.sql("CREATE SCHEMA uc.empty", "DROP SCHEMA uc.empty", "DROP SCHEMA IF EXISTS uc.empty")
    assert schemas(shell) == ["db"]
    shell.sql("DROP SCHEMA uc.db CASCADE")
    assert schemas(shell) == []


def test_a_schema_is_created_once(unity, catalog, shell, tmp_path):
    shell.sql(f"CREATE SCHEMA uc.sales COMMENT 'Ours' LOCATION '{tmp_path}/a b' WITH PROPERTIES ('team' = 'eu')")
    shell.sql("CREATE SCHEMA IF NOT EXISTS uc.sales")
    assert "already exists" in shell.error("CREATE SCHEMA uc.sales")
    found = unity.call(f"schemas/{catalog}.sales")
    assert (found["comment"], found["properties"]) == ("Ours", {"team": "eu"})
    assert found["storage_root"] == (tmp_path / "a b").as_uri()


def test_a_schema_is_described_as_the_server_has_it(unity, catalog, shell):
    unity.call("schemas", {"name": "sales", "catalog_name": catalog, "comment": "Theirs", "properties": {"team": "eu"}})
    described = shell.run("DESCRIBE NAMESPACE EXTENDED uc.sales").stdout
    assert "Theirs" in described
    assert "team" in described


@pytest.mark.parametrize("folder", FOLDERS, ids=FOLDER_IDS)
def test_our_location_reaches_the_server_as_a_uri(unity, catalog, shell, tmp_path, folder):
    shell.sql(f"CREATE TABLE uc.db.t LOCATION '{tmp_path / folder}' AS SELECT 1 AS n")
    location = urlsplit(unity.call(f"tables/{catalog}.db.t")["storage_location"])
    assert (location.scheme, unquote(location.path)) == ("file", str(tmp_path / folder))
    assert shell.column("FROM uc.db.t") == [1]


@pytest.mark.parametrize("folder", FOLDERS, ids=FOLDER_IDS)
def test_the_servers_location_is_read_as_a_uri(unity, catalog, shell, tmp_path, folder):
    path = f"delta.`{tmp_path / folder}`"
    unity.call("tables", entry(catalog, "t", (tmp_path / folder).as_uri()))
    shell.sql(f"CREATE TABLE {path} AS SELECT 1 AS n", "INSERT INTO uc.db.t VALUES (2)")
    assert shell.column(f"FROM {path} ORDER BY n") == [1, 2]


def test_a_table_that_the_server_refuses_leaves_its_folder_free(shell, root):
    assert "ame cannot contain" in shell.error(f"""CREATE TABLE uc.db."a b" LOCATION '{root}' AS SELECT 1 AS n""")
    shell.sql(f"CREATE TABLE uc.db.a_b LOCATION '{root}' AS SELECT 1 AS n")
    assert shell.column("FROM uc.db.a_b") == [1]


@pytest.mark.parametrize(
    "columns",
    [
        pytest.param(
            {
                "BOOLEAN": ("BOOLEAN", "boolean"),
                "INT": ("INT", "int"),
                "BIGINT": ("LONG", "bigint"),
                "FLOAT": ("FLOAT", "float"),
                "DOUBLE": ("DOUBLE", "double"),
                "DECIMAL(12, 3)": ("DECIMAL", "decimal(12,3)"),
                "STRING": ("STRING", "string"),
                "BINARY": ("BINARY", "binary"),
                "DATE": ("DATE", "date"),
                "TIMESTAMP": ("TIMESTAMP_NTZ", "timestamp_ntz"),
                "TIMESTAMPTZ": ("TIMESTAMP", "timestamp"),
                "VARIANT": ("VARIANT", "variant"),
            },
            id="plain",
        ),
        pytest.param(
            {
                "ARRAY<TIMESTAMP>": ("ARRAY", "array<timestamp_ntz>"),
                "MAP<STRING, ARRAY<DECIMAL(5, 2)>>": ("MAP", "map<string,array<decimal(5,2)>>"),
                "STRUCT<a: STRUCT<b: TIMESTAMPTZ, c: INT>>": ("STRUCT", "struct<a:struct<b:timestamp,c:int>>"),
            },
            id="nested",
        ),
        pytest.param(
            {
                "STRUCT<event_timestamp: BIGINT>": ("STRUCT", "struct<event_timestamp:bigint>"),
                'STRUCT<"a b": INT, "c:d": INT, "e.f": INT>': ("STRUCT", "struct<a b:int,c:d:int,e.f:int>"),
                'ARRAY<STRUCT<"g`h": INT, "Größe": INT, "1": INT>>': (
                    "ARRAY",
                    "array<struct<g`h:int,Größe:int,1:int>>",
                ),
            },
            id="odd names",
        ),
    ],
)
def test_spark_parses_the_types_of_our_columns(spark, unity, catalog, shell, root, columns):
    """`columns` has our types, each with its `type_name` and with Spark's text for it, which quotes no name."""
    listed = ", ".join(f'"c {position}" {kind}' for position, kind in enumerate(columns))
    shell.sql(f"CREATE TABLE uc.db.t ({listed}) LOCATION '{root}' TBLPROPERTIES ('delta.columnMapping.mode' = 'name')")
    found = unity.call(f"tables/{catalog}.db.t")["columns"]
    fields = [StructField.fromJson(json.loads(column["type_json"])) for column in found]
    assert [field.name for field in fields] == [column["name"] for column in found]
    described = [
        (column["type_name"], field.dataType.simpleString()) for column, field in zip(found, fields, strict=True)
    ]
    assert described == list(columns.values())
    parsed = [DataType.fromDDL(column["type_text"]).simpleString() for column in found]
    assert parsed == [text for _, text in columns.values()]


def test_every_page_of_a_listing_is_read(unity, catalog, shell, tmp_path):
    names = [f"n{number:03}" for number in range(105)]
    unity.call("schemas", *({"name": name, "catalog_name": catalog} for name in names))
    unity.call("tables", *(entry(catalog, name, str(tmp_path / name)) for name in names))
    for listing in ("schemas", "tables"):
        assert unity.call(f"{listing}?catalog_name={catalog}&schema_name=db")["next_page_token"]
    assert (schemas(shell), tables(shell)) == (["db", *names], names)


def test_a_managed_table_without_the_feature_is_only_read(unity, catalog, shell, tmp_path):
    place = {"name": "t", "catalog_name": catalog, "schema_name": "held"}
    unity.call("schemas", {"name": "held", "catalog_name": catalog, "storage_root": str(tmp_path / "held")})
    staged = unity.call("staging-tables", place)
    location, properties = staged["staging_location"], {"io.unitycatalog.tableId": staged["id"]}
    shell.sql(f"CREATE TABLE delta.`{urlsplit(location).path}` AS SELECT 1 AS n")
    unity.call("tables", entry(catalog, "t", location, table_type="MANAGED", properties=properties) | place)
    assert "managed table" in shell.error("DELETE FROM uc.held.t")
    assert shell.column("FROM uc.held.t") == [1]
    assert "give a LOCATION" in shell.error("CREATE TABLE uc.db.new (n INT)")


@pytest.fixture
def managed(unity, catalog, shell, tmp_path):
    """The folder of the catalog-managed table `uc.held.t`."""
    unity.call("schemas", {"name": "held", "catalog_name": catalog, "storage_root": str(tmp_path / "held")})
    shell.sql("CREATE TABLE uc.held.t AS SELECT 0 AS n, [map(['k'], [1])] AS nested")
    return Path(urlsplit(unity.call(f"tables/{catalog}.held.t")["storage_location"]).path)


def ratified(unity, catalog):
    return unity.call(f"delta/v1/catalogs/{catalog}/schemas/held/tables/t")


def test_a_catalog_managed_table_changes_only_through_its_catalog(unity, catalog, shell, managed):
    shell.sql(
        *(f"INSERT INTO uc.held.t (n) VALUES ({n})" for n in range(1, 11)),
        "DELETE FROM uc.held.t WHERE n > 3",
        "ALTER TABLE uc.held.t ADD COLUMN s STRING",
        "ALTER TABLE uc.held.t SET TBLPROPERTIES ('a' = 'b', 'delta.enableChangeDataFeed' = 'true')",
        "ALTER TABLE uc.held.t UNSET TBLPROPERTIES ('a')",
        "UPDATE uc.held.t SET s = 'x' WHERE n = 1",
    )
    assert shell.rows("SELECT n, s FROM uc.held.t ORDER BY n") == [(0, None), (1, "x"), (2, None), (3, None)]
    assert shell.column("SELECT count(*) FROM uc.held.t VERSION AS OF 10") == [11]
    assert list((managed / "_delta_log").glob(f"{10:020}.checkpoint*"))
    known = ratified(unity, catalog)
    assert (known["latest-table-version"], known.get("commits", [])) == (15, [])
    assert [field["name"] for field in known["metadata"]["columns"]["fields"]] == ["n", "nested", "s"]
    properties = known["metadata"]["properties"]
    assert (properties.get("a"), properties["delta.feature.changeDataFeed"]) == (None, "supported")
    for statement, cause in [
        (f"FROM delta_scan('{managed}')", "only through its catalog"),
        (f"INSERT INTO delta.`{managed}` (n) VALUES (9)", "only through its catalog"),
        ("VACUUM uc.held.t", "only its catalog may"),
        ("OPTIMIZE uc.held.t", "only its catalog may"),
        ("ALTER TABLE uc.held.t UNSET TBLPROPERTIES ('delta.enableInCommitTimestamps')", "its catalog demands"),
        ("CREATE TABLE own (n INT) USING delta TBLPROPERTIES ('delta.feature.catalogManaged' = 'supported')", "only a"),
    ]:
        assert cause in shell.error(statement)


def test_writers_race_and_one_dies_before_it_publishes(unity, catalog, shell, managed):
    def insert(n):
        shell.sql(f"INSERT INTO uc.held.t (n) VALUES ({n})")

    def write_and_die(n):
        """It is killed as it links its commit into the log, which is the step after the catalog's answer."""
        version = ratified(unity, catalog)["latest-table-version"] + 1
        published = managed / "_delta_log" / f"{version:020}.json"
        trap = ["strace", "-f", "-o", os.devnull, "-P", published, "-e", "inject=link,linkat,renameat2:signal=KILL"]
        statements = [*shell.setup, f"INSERT INTO uc.held.t (n) VALUES ({n})"]
        command = [*trap, os.environ["NUNATAK"], shell.warehouse, *(w for own in statements for w in ["-c", own])]
        assert subprocess.run(command, capture_output=True, timeout=120, check=False).returncode != 0
        assert [commit["version"] for commit in ratified(unity, catalog)["commits"]] == [version]
        assert not published.exists()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(insert, range(1, 9)))
        write_and_die(9)
        assert shell.column("SELECT n FROM uc.held.t ORDER BY n") == list(range(10))
        list(pool.map(insert, range(10, 18)))
    assert shell.column("SELECT n FROM uc.held.t ORDER BY n") == list(range(18))
    assert sorted(int(file.stem) for file in (managed / "_delta_log").glob("*.json")) == list(range(18))


def test_what_cannot_be_read_is_refused_by_name_and_hides_nothing_else(unity, catalog, shell, root, tmp_path):
    unity.call(
        "tables",
        entry(catalog, "text", str(tmp_path / "text"), data_source_format="CSV"),
        entry(catalog, "seen", None, table_type="VIEW", data_source_format=None, view_definition="SELECT 1 AS n"),
    )
    shell.sql(f"CREATE TABLE uc.db.t LOCATION '{root}' AS SELECT 1 AS id")
    assert "format CSV" in shell.error("FROM uc.db.text")
    assert "type VIEW" in shell.error("FROM uc.db.seen")
    assert tables(shell) == ["seen", "t", "text"]
    assert "id" in shell.column("SELECT column_name FROM information_schema.columns WHERE table_catalog = 'uc'")


def test_a_table_that_cannot_be_read_can_be_dropped(unity, catalog, shell, root, tmp_path):
    text = entry(catalog, "text", str(tmp_path / "text"), data_source_format="CSV")
    unity.call("tables", entry(catalog, "lost", str(root)), text)
    shell.sql("DROP TABLE uc.db.lost", "DROP TABLE uc.db.text")
    assert tables(shell) == []


def test_what_the_server_lacks_is_named(unity, shell, root):
    assert "absent" in shell.error(f"ATTACH '{unity.url}' AS absent (TYPE unity)")
    assert "absent" in shell.error("FROM uc.db.absent")
    assert "absent" in shell.error(f"CREATE TABLE uc.absent.t (n INT) LOCATION '{root}'")
    assert not root.exists()


class Databricks:
    """It demands a token, vends keys to a bucket, and has the one schema `uc.db`."""

    def __init__(self):
        self.tables, self.vended, self.may_write = {}, set(), True

    def __call__(self, request):
        if request.headers["Authorization"] != "Bearer sesame":
            return Reply(401, {"error_code": "UNAUTHENTICATED", "message": "No such token."})
        path, body = urlsplit(request.path).path, json.loads(request.body or "{}")
        match [request.command, *path.removeprefix("/api/2.1/unity-catalog/").replace("uc.db.", "").split("/")]:
            case ["GET", "catalogs", "uc"] | ["GET", "schemas", "uc.db"]:
                return Reply(200)
            case ["GET", "schemas"]:
                return Reply(200, {"schemas": [{"name": "db"}]})
            case ["GET", "tables"]:
                return Reply(200, {"tables": list(self.tables.values())})
            case ["GET", "tables", name] if name in self.tables:
                return Reply(200, self.tables[name])
            case ["POST", "tables"]:
                self.tables[body["name"]] = body | {"table_id": str(uuid.uuid4())}
                return Reply(200, self.tables[body["name"]])
            case ["POST", "temporary-table-credentials" | "temporary-path-credentials"]:
                if body["operation"] != "READ" and not self.may_write:
                    return Reply(403, {"error_code": "PERMISSION_DENIED", "message": "MODIFY is not granted."})
                self.vended.add(body["operation"])
                keys = {"access_key_id": "key1", "secret_access_key": KEYS["key1"]}
                return Reply(200, {"aws_temp_credentials": keys, "expiration_time": int(time.time() + 3600) * 1000})
        return Reply(404, {"error_code": "NOT_FOUND", "message": f"Not found: {path}"})


@pytest.fixture
def databricks():
    return Databricks()


@pytest.fixture
def keyless(databricks, s3, tmp_path):
    """A shell that has no storage keys of its own, and has made the table `uc.db.t` in the bucket."""
    with Proxy(None) as server:
        server.rule = databricks
        place = {key: value for key, value in s3.properties().items() if "access-key" not in key}
        engine = Nunatak(
            tmp_path, setup=[f"ATTACH '{server.url}' AS uc (TYPE unity, token 'sesame', {options(place)})"]
        )
        engine.sql(f"CREATE TABLE uc.db.t LOCATION 's3://{BUCKET}/{uuid.uuid4().hex}' AS FROM range(6)")
        yield engine
        server.shutdown()


def test_a_bucket_is_reached_with_the_keys_that_a_grant_allows(databricks, keyless):
    keyless.sql("DELETE FROM uc.db.t WHERE value < 3")
    assert databricks.vended == {"PATH_CREATE_TABLE", "READ_WRITE"}
    databricks.may_write = False
    assert "MODIFY is not granted" in keyless.error("DELETE FROM uc.db.t")
    assert keyless.column("FROM uc.db.t ORDER BY value") == [3, 4, 5]


@pytest.mark.parametrize(
    ("addition", "cause"),
    [
        ({"row_filter": {"function_name": "uc.db.mine"}}, "row filter"),
        ({"columns": [{"name": "value", "mask": {"function_name": "uc.db.hide"}}]}, "column mask"),
        ({"table_type": "MANAGED", "properties": {"delta.feature.catalogOwned-preview": "supported"}}, "preview"),
    ],
    ids=["filter", "mask", "commits"],
)
def test_a_table_that_only_its_catalog_may_serve_is_refused(databricks, keyless, addition, cause):
    databricks.tables["t"] |= addition
    assert cause in keyless.error("FROM uc.db.t")
